"""Progress reporting for long-running commands."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)

ProgressCallback = Callable[[str, int, int], None]  # stage name, completed count, total count


def ignore_progress(stage: str, completed_count: int, total_count: int) -> None:
    """Discard a progress report. This is the default `ProgressCallback`."""


@contextmanager
def display_progress() -> Iterator[ProgressCallback]:
    """Yield a callback that draws bars on a terminal, and otherwise logs a line at each 25%."""
    if not sys.stderr.isatty():
        logged_quarters: set[tuple[str, int]] = set()

        def log_progress(stage: str, completed_count: int, total_count: int) -> None:
            if (quarter := (stage, min(4, 4 * completed_count // total_count))) not in logged_quarters:
                logged_quarters.add(quarter)
                log.info("%s: %d%%", stage, 25 * quarter[1])

        yield log_progress
        return

    import rich.console
    import rich.progress

    with rich.progress.Progress(console=rich.console.Console(file=sys.stderr), transient=True) as bars:
        tasks: dict[str, rich.progress.TaskID] = {}

        def update_bar(stage: str, completed_count: int, total_count: int) -> None:
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage)
            bars.update(tasks[stage], completed=completed_count, total=total_count)

        yield update_bar
