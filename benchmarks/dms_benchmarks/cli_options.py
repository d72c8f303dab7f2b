"""The command-line options that the benchmarks share, and the output files that those options select."""

import argparse
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from edge.cli.options import add_model_options
from edge.errors import DmsError
from edge.fileio.atomic import check_output_paths, save_bytes, wrap_write_errors, write_atomically
from edge.system.extras import require_extra

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def add_common_options(parser: argparse.ArgumentParser) -> None:
    add_model_options(parser)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the report to FILE as JSON")


def add_peer_and_plot_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--against", choices=["mediapipe"], help="also benchmark this library, which is installed on first use"
    )
    parser.add_argument(
        "--peer-python", type=Path, metavar="PYTHON", help="a Python interpreter that already has the --against library"
    )
    add_plot_option(parser)


def add_plot_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--plots", type=Path, metavar="FILE", help=f"also plot the results to FILE ({', '.join(_PLOT_SUFFIXES)})"
    )


def check_output_options(args: argparse.Namespace, input_paths: Iterable[str | Path | None]) -> None:
    """Validate `--json` and `--plots`, so that an invalid path fails before a long benchmark instead of after it."""
    if args.plots:
        require_extra("plots", "matplotlib")
        if args.plots.suffix.lower() not in _PLOT_SUFFIXES:
            raise DmsError(
                f"--plots: invalid file name {args.plots}; expected one of the suffixes {', '.join(_PLOT_SUFFIXES)}."
            )
    check_output_paths([args.json, args.plots], [*input_paths, args.models])
    for path in filter(None, (args.json, args.plots)):
        if not path.parent.is_dir():
            raise DmsError(
                f"cannot write {path}: the directory {path.parent} does not exist. Create it, or choose another path."
            )


def save_figure(path: Path, figure: Any) -> None:
    """Write the matplotlib `figure` to `path` atomically, in the format of its suffix."""
    with write_atomically(path) as temporary_path, wrap_write_errors(path):
        figure.savefig(temporary_path, dpi=120)


def write_json(path: Path, report: object) -> None:
    save_bytes(path, msgspec.json.format(msgspec.json.encode(report)) + b"\n")
