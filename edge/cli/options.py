"""The options shared by all commands that run the networks."""

import argparse
from pathlib import Path

from edge.autotune.selection import AUTO
from edge.backends import BACKENDS, MAX_THREADS
from edge.bundle.sessions import PRECISIONS
from edge.cli.runner import make_integer_parser


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--models", type=Path, metavar="BUNDLE", help="model bundle (default: the bundled models)")
    default_help = "(default: auto, the fastest whose outputs are correct)"
    parser.add_argument("--backend", choices=(AUTO, *BACKENDS), default=AUTO, help=f"inference backend {default_help}")
    parser.add_argument(
        "--precision",
        choices=(AUTO, *PRECISIONS),
        default=AUTO,
        help=f"numeric precision of the networks {default_help}",
    )


def add_threads_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--threads",
        type=make_integer_parser(1, MAX_THREADS),
        default=1,
        help="CPU threads for each network (default: 1)",
    )
