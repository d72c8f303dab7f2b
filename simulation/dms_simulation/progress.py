"""Progress of a long render: a bar on a terminal, and otherwise a log line at intervals."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

_LOG_INTERVAL_S = 30.0


@contextmanager
def report_progress(unit: str, total_count: int, initial_count: int = 0) -> Iterator[Callable[[int], None]]:
    """Yield a function that takes the number of items that have just been completed."""
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task_id = progress.add_task(unit, total=total_count, completed=initial_count)
        start_s = time.monotonic()
        next_log_s = start_s + _LOG_INTERVAL_S

        def advance_progress(count: int) -> None:
            nonlocal next_log_s
            progress.advance(task_id, count)
            if not console.is_terminal and time.monotonic() > next_log_s:
                next_log_s = time.monotonic() + _LOG_INTERVAL_S
                completed_count = progress.tasks[0].completed
                rate_per_s = (completed_count - initial_count) / (time.monotonic() - start_s)
                console.out(f"{completed_count:.0f} of {total_count} {unit}, {rate_per_s:.0f} a second")

        yield advance_progress
