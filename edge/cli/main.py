"""The `dms` command.

Each subcommand imports its dependencies only when it is invoked, so that `dms doctor` starts even if they are
broken, and `dms status` responds quickly.
"""

import argparse
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from edge.cli.daemon import add_daemon_commands
from edge.cli.runner import make_integer_parser, run_command


class _LazyParser(argparse.ArgumentParser):
    """A parser that calls `add_arguments` only when it is used, for arguments whose choices need heavy imports."""

    def __init__(self, add_arguments: Callable[[argparse.ArgumentParser], None] | None = None, **options: Any) -> None:
        super().__init__(**options)
        self._add_arguments = add_arguments

    def parse_known_args(self, *args: Any, **kwargs: Any) -> Any:
        if self._add_arguments:
            self._add_arguments(self)
            self._add_arguments = None
        return super().parse_known_args(*args, **kwargs)


def main(argv: Sequence[str] | None = None) -> int:
    try:
        return run_command(_build_parser(), argv)
    except ImportError as error:
        print(f"dms: error: {error}. Run `dms doctor` for a suggested fix.", file=sys.stderr)
        return 1


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="dms", description="Monitor a driver for sleep and distraction.")
    parser_class: type[argparse.ArgumentParser] = _LazyParser
    commands = parser.add_subparsers(required=True, metavar="COMMAND", parser_class=parser_class)
    commands.add_parser(
        "run", help="track the driver in a camera, stream or recording", add_arguments=_add_run_arguments
    )
    commands.add_parser("demo", help="track a synthetic face; needs no camera", add_arguments=_add_demo_arguments)
    add_daemon_commands(commands)

    report = commands.add_parser("report", help="write an HTML timeline of trips")
    report.add_argument("source", type=Path, metavar="SOURCE", help="an event store, or a JSON Lines file")
    report.add_argument(
        "--out", type=Path, default=Path("report.html"), metavar="FILE", help="output file (default: %(default)s)"
    )
    report.add_argument(
        "--trips",
        type=make_integer_parser(1, 1000),
        default=20,
        metavar="N",
        help="number of most recent trips to include (default: %(default)s)",
    )
    report.set_defaults(handler=_handle_report)

    doctor = commands.add_parser("doctor", help="check this machine's libraries, GPU, cameras and permissions")
    doctor.add_argument("--models", type=Path, metavar="BUNDLE", help="model bundle (default: the bundled models)")
    doctor.set_defaults(handler=_handle_doctor)
    return parser


def _add_run_arguments(parser: argparse.ArgumentParser) -> None:
    from edge.cli.run import add_run_arguments

    add_run_arguments(parser)


def _add_demo_arguments(parser: argparse.ArgumentParser) -> None:
    from edge.cli.run import add_demo_arguments

    add_demo_arguments(parser)


def _handle_doctor(args: argparse.Namespace) -> None:
    from edge.cli.doctor import print_report

    print_report(args.models)


def _handle_report(args: argparse.Namespace) -> None:
    from edge.report import write_report

    write_report(args.source, args.out, args.trips)
