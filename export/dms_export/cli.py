"""The `dms-export` command."""

import argparse
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from dms_export.conventions import ANGLE_NAMES, AXIS_NAMES, CHOICES, Conventions, to_option_name
from edge.cli.runner import make_integer_parser, make_number_parser, run_command
from edge.system.extras import require_extra

_GENERAL_ARGUMENTS = ("model", "images", "out", "licence", "handler")


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    if arguments[:1] == ["engine"]:
        return run_command(_build_engine_parser(), arguments[1:])
    return run_command(build_export_parser(), arguments)


def build_export_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="dms-export",
        description="Convert a trained model to a validated FP32, FP16 and INT8 model bundle.",
        epilog="`dms-export engine [BUNDLE]` builds TensorRT engines on the device.",
    )
    parser.add_argument(
        "model", type=Path, metavar="MODEL", help="an ONNX file, a checkpoint, a `dms-train fit` directory, or a bundle"
    )
    parser.add_argument(
        "--images",
        required=True,
        nargs="+",
        action="extend",
        type=Path,
        metavar="DIR",
        help="videos, or directories of images or videos, with faces similar to those that the camera will capture",
    )
    parser.add_argument(
        "--out",
        required=True,
        type=Path,
        metavar="BUNDLE",
        help="the output directory; an existing bundle in it keeps its other networks",
    )
    parser.add_argument("--licence", help="the licence of the weights, which is recorded in the manifest")
    parser.set_defaults(handler=_run_export)
    _add_onnx_options(parser)
    return parser


def get_onnx_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return the options in `args` that describe an ONNX file. Only those that the user specified are present."""
    return {name: value for name, value in vars(args).items() if name not in _GENERAL_ARGUMENTS}


def _add_onnx_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "conventions of an ONNX file",
        "If a value starts with a minus sign, attach it with =, as in --angles=-yaw,pitch,roll.",
        argument_default=argparse.SUPPRESS,
    )
    group.add_argument(
        "--outputs", nargs="+", metavar="NAME", help="the outputs to use (default: inferred from their shapes)"
    )
    group.add_argument(
        "--size", type=make_integer_parser(8, 1024), metavar="PX", help="side length of a dynamic input (default: 112)"
    )

    def add_convention(
        name: str, description: str, parse: Callable[[str], object] = str, metavar: str | None = None
    ) -> None:
        default = "inferred from the point count" if name == "layout" else Conventions().format_value(name)
        help_text = f"{description} (default: {default})"
        group.add_argument(to_option_name(name), type=parse, choices=CHOICES.get(name), metavar=metavar, help=help_text)

    add_convention("channels", "channel order of a color input")
    add_convention("mean", "subtracted from pixel values of 0 to 255", _make_per_channel_parser(-1e4, 1e4), "V[,V,V]")
    add_convention("std", "divides pixel values after that subtraction", _make_per_channel_parser(1e-4, 1e4), "V[,V,V]")
    add_convention("margin", "ratio of the crop's side to the landmarks' bounding box", make_number_parser(0.5, 5), "V")
    add_convention("layout", "landmark numbering scheme")
    add_convention("point_order", "coordinate order; planar is all x values, then all y values")
    add_convention("point_units", "coordinate range across the crop: 0 to 1, -0.5 to 0.5, -1 to 1, or pixels")
    add_convention(
        "angles",
        "order of the Euler angles; prefix an angle with - if its positive direction is not image-left (yaw), "
        "up (pitch) or clockwise (roll)",
        _make_signed_names_parser(ANGLE_NAMES, allow_any_order=True),
        "A,B,C",
    )
    add_convention("angle_units", "unit of the Euler angles")
    add_convention("euler", "rotation order of the Euler angles; AFLW2000 uses pitch-first")
    add_convention(
        "axes",
        "axis signs of a 6D or matrix output, relative to right, down and forward",
        _make_signed_names_parser(AXIS_NAMES, allow_any_order=False),
        "X,Y,Z",
    )
    add_convention("direction", "source and target frames of a 6D or matrix output")


def _build_engine_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="dms-export engine", description="Build, validate and time a bundle's TensorRT engines on the device."
    )
    parser.add_argument(
        "models", nargs="?", type=Path, metavar="BUNDLE", help="the bundle directory (default: the bundled models)"
    )
    parser.set_defaults(handler=_run_engine_build)
    return parser


def _run_export(args: argparse.Namespace) -> None:
    require_extra("export", "onnx", "onnxslim")
    from dms_export.pipeline import export_model

    export_model(args.model, args.images, args.out, args.licence, get_onnx_options(args))


def _run_engine_build(args: argparse.Namespace) -> None:
    from dms_export.engine import build_engines

    build_engines(args.models)


def _make_per_channel_parser(minimum: float, maximum: float) -> Callable[[str], tuple[float, ...]]:
    """Return an argparse type that accepts one or three numbers between `minimum` and `maximum`."""

    def parse_values(text: str) -> tuple[float, ...]:
        if text.count(",") not in (0, 2):
            raise argparse.ArgumentTypeError(
                f"invalid value {text!r}; expected one number, or three comma-separated numbers"
            )
        return tuple(map(make_number_parser(minimum, maximum), text.split(",")))

    return parse_values


def _make_signed_names_parser(names: tuple[str, ...], allow_any_order: bool) -> Callable[[str], tuple[str, ...]]:
    """Return an argparse type that accepts `names`, comma-separated, each with an optional minus sign."""

    def parse_names(text: str) -> tuple[str, ...]:
        signed_names = tuple(name.strip().lower() for name in text.split(","))
        unsigned_names = tuple(name.removeprefix("-") for name in signed_names)
        is_valid = sorted(unsigned_names) == sorted(names) if allow_any_order else unsigned_names == names
        if not is_valid:
            order = "any" if allow_any_order else "this"
            raise argparse.ArgumentTypeError(
                f"invalid value {text!r}; expected {','.join(names)} in {order} order, each with an optional - prefix"
            )
        return signed_names

    return parse_names
