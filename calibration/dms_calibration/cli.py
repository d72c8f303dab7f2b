"""The `dms-calibrate` command."""

import argparse
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from dms_calibration import commands
from dms_calibration.boards.board import DEFAULT_BOARD, DEFAULT_DICTIONARY
from dms_calibration.boards.pdf import PAPER_SIZES_MM
from dms_calibration.lens.models import LENS_MODELS
from edge.cli.options import add_model_options
from edge.cli.runner import make_integer_parser, run_command

_SOURCE_HELP = "camera index, /dev path, URL, GStreamer pipeline, video or image directory"
_OUT_HELP = "profile to write or update"


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="dms-calibrate",
        description="Calibrate a camera's lens, its mount in the vehicle, and a linear correction of head angles.",
        epilog="Start with `dms-calibrate wizard SOURCE`. The other commands are its steps, one at a time.",
    )
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def add_command(name: str, handler: Callable[[argparse.Namespace], None], summary: str) -> argparse.ArgumentParser:
        command = subparsers.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        command.set_defaults(handler=handler)
        return command

    wizard = add_command("wizard", commands.run_wizard, "serve a page that guides you through every step")
    wizard.add_argument("source", metavar="SOURCE", help=_SOURCE_HELP)
    _add_file_option(
        wizard, "--out", f"{_OUT_HELP} (default: where it is found for this camera; camera.yaml for a recording)"
    )
    wizard.add_argument(
        "--host", default="127.0.0.1", help="address to listen on; a non-loopback address requires a token"
    )
    wizard.add_argument("--port", type=make_integer_parser(0, 65535), default=8470, help="(default: %(default)s)")
    wizard.add_argument("--size", type=_parse_size, metavar="WxH", help="capture mode to request from a V4L2 camera")
    _add_board_options(wizard)
    add_model_options(wizard)

    board = add_command("board", commands.write_board, "write a printable board, true to scale")
    _add_board_options(board)
    board.add_argument("--paper", type=str.lower, choices=PAPER_SIZES_MM, default="a4", help="(default: %(default)s)")
    _add_file_option(board, "--out", "PDF to write (default: board.pdf)", default=Path("board.pdf"))

    intrinsics = add_command("intrinsics", commands.calibrate_lens, "calibrate the lens from images of a board")
    intrinsics.add_argument("input_path", type=Path, metavar="DIRECTORY_OR_VIDEO")
    _add_board_options(intrinsics)
    intrinsics.add_argument("--model", choices=LENS_MODELS, help="lens model (default: the best on held-out views)")
    _add_output_options(intrinsics)

    mount = add_command(
        "mount", commands.calibrate_mount, "measure the camera's rotation in the vehicle, and set the driver's region"
    )
    mount.add_argument("source", nargs="?", metavar="SOURCE", help=f"{_SOURCE_HELP}; omit it to set only the region")
    _add_file_option(mount, "--camera", "profile to update (default: the one saved for this camera)")
    mount.add_argument(
        "--from",
        dest="method",
        choices=("board", "head"),
        default="board",
        help="what faces straight ahead; a head is less accurate (default: %(default)s)",
    )
    mount.add_argument("--drive", choices=("left", "right"), help="the driver's side of the vehicle")
    mount.add_argument(
        "--region", type=_parse_region, metavar="X0,Y0,X1,Y1", help="driver's region, as frame fractions"
    )
    _add_board_options(mount)
    add_model_options(mount)

    correction = add_command("correction", commands.calibrate_correction, "fit true against measured head angles")
    correction.add_argument("samples", type=Path, metavar="SAMPLES.csv")
    _add_file_option(correction, "--camera", "profile to update (default: only report the fit)")
    _add_file_option(correction, "--plot", "write the errors before and after, as SVG")
    _add_bundle_option(correction, "that measured the samples")

    show = add_command("show", commands.show_profile, "print a profile's contents and its quality grades")
    show.add_argument("profile", metavar="FILE_OR_SOURCE", help="a calibration file, or a camera that has a profile")
    _add_bundle_option(show, "that will use it")

    import_command = add_command(
        "import", commands.import_calibration, "make a profile from a ROS, OpenCV or Kalibr file"
    )
    import_command.add_argument("file", type=Path, metavar="FILE")
    import_command.add_argument("--cam", metavar="NAME", help="camera of a Kalibr chain (default: the first)")
    import_command.add_argument(
        "--size", type=_parse_size, metavar="WxH", help="image size, if an OpenCV file has none"
    )
    import_command.add_argument(
        "--model", choices=("pinhole", "fisheye"), help="lens model of a 4-coefficient OpenCV file"
    )
    _add_output_options(import_command)
    return run_command(parser, argv)


def _add_file_option(parser: argparse.ArgumentParser, flag: str, help_text: str, default: Path | None = None) -> None:
    parser.add_argument(flag, type=Path, metavar="FILE", default=default, help=help_text)


def _add_output_options(parser: argparse.ArgumentParser) -> None:
    _add_file_option(parser, "--out", f"{_OUT_HELP} (default with --source: where it is found for that camera)")
    parser.add_argument("--source", help="the camera that the profile is for, as `dms run` takes it")
    _add_bundle_option(parser, "that will use it")


def _add_bundle_option(parser: argparse.ArgumentParser, help_clause: str) -> None:
    parser.add_argument(
        "--models", type=Path, metavar="BUNDLE", help=f"the bundle {help_clause} (default: the bundled one)"
    )


def _add_board_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the board")
    group.add_argument(
        "--board",
        metavar="KIND:CxR",
        help=f"chessboard:9x6 counts inner corners, and charuco:7x5 squares (default: {DEFAULT_BOARD})",
    )
    group.add_argument("--square-mm", type=float, metavar="MM", help="square side (default: 35 ChArUco, 25 chessboard)")
    group.add_argument("--marker-mm", type=float, metavar="MM", help="ChArUco marker side (default: 0.7 of a square)")
    group.add_argument("--dictionary", metavar="NAME", help=f"ChArUco dictionary (default: {DEFAULT_DICTIONARY})")


def _parse_size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([1-9]\d{1,4})[x×]([1-9]\d{1,4})", text.lower())):
        raise argparse.ArgumentTypeError(f"invalid size {text!r}; expected a width and height, such as 1280x720")
    return int(match[1]), int(match[2])


def _parse_region(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"invalid region {text!r}; expected four numbers, such as 0.4,0,1,1") from None
