"""The `dms-simulate` command."""

import argparse
import os
import re
from collections.abc import Sequence
from pathlib import Path

from dms_simulation.choices import LIGHTING_KINDS, MOUNT_NAMES
from dms_simulation.head.facekit import (
    HEAD_PATH_VARIABLE,
    PACK_COMMANDS,
    get_default_head_path,
    pack_facekit,
    save_facekit,
)
from dms_simulation.seeds import BENCHMARK_SEEDS, TRAINING_SEEDS
from edge.cli.runner import make_integer_parser, make_number_parser, run_command
from edge.fileio.atomic import check_output_paths, wrap_write_errors
from edge.profiles.profile import read_profile
from edge.system.extras import require_extra

# At about 3 kB a row, more would exceed the size of labels.jsonl that training reads.
MAX_IMAGE_COUNT = 600_000
DEFAULT_DRIVER_SEED = BENCHMARK_SEEDS[3]
_MIN_SIDE_PX, _MAX_SIDE_PX = 64, 4096


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(_build_parser(), argv)


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="dms-simulate", description="Render drivers with exact labels.", epilog=f"First run: {PACK_COMMANDS}"
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    head_help = f"the packed head model (default: ${HEAD_PATH_VARIABLE}, or else ict_head.npz in the cache directory)"

    pack = commands.add_parser("pack", help="pack the head model from a clone of ICT-FaceKit", epilog=PACK_COMMANDS)
    pack.add_argument("clone", type=Path, metavar="CLONE", help="the clone's directory")
    pack.add_argument("--out", type=Path, metavar="FILE", default=get_default_head_path(), help=head_help)
    pack.set_defaults(handler=_pack_head)

    dataset = commands.add_parser("dataset", help="render labelled face images; run it again to resume or extend")
    dataset.add_argument("--count", type=make_integer_parser(1, MAX_IMAGE_COUNT), required=True, help="images in total")
    dataset.add_argument(
        "--out", type=Path, metavar="DIRECTORY", required=True, help="receives labels.jsonl and images/"
    )
    dataset.add_argument(
        "--size",
        type=make_integer_parser(_MIN_SIDE_PX, 1024),
        default=192,
        metavar="PX",
        help="the images' side (default: 192)",
    )
    dataset.add_argument(
        "--first-driver",
        type=make_integer_parser(0, TRAINING_SEEDS[-1]),
        default=0,
        metavar="SEED",
        help="drivers have consecutive seeds from this one (default: 0)",
    )
    dataset.add_argument("--lighting", nargs="+", choices=LIGHTING_KINDS, default=LIGHTING_KINDS, help="default: all")
    dataset.add_argument("--camera", type=Path, metavar="PROFILE", help="render through this camera profile's lens")
    dataset.add_argument(
        "--jobs",
        type=make_integer_parser(1, 1024),
        default=len(os.sched_getaffinity(0)),
        help="processes (default: one for each core)",
    )
    dataset.set_defaults(handler=_render_dataset)

    scenario = commands.add_parser("scenario", help="render a scenario as a video, with its event labels")
    scenario.add_argument("scenario", metavar="NAME", help="a shipped scenario, or a YAML file")
    scenario.add_argument("--out", type=Path, metavar="VIDEO", required=True, help=".mp4, .mov, .mkv or .avi")
    scenario.add_argument("--labels", type=Path, metavar="CSV", help="default: the video's name, ending in .csv")
    scenario.add_argument(
        "--driver",
        type=make_integer_parser(0, BENCHMARK_SEEDS[-1]),
        default=DEFAULT_DRIVER_SEED,
        metavar="SEED",
        help="default: %(default)s",
    )
    scenario.add_argument("--mount", choices=MOUNT_NAMES, help="default: the profile's, or else dashboard")
    scenario.add_argument("--lighting", choices=LIGHTING_KINDS, default="day", help="default: day")
    scenario.add_argument("--seat", choices=("left", "right"), help="default: the profile's, or else left")
    scenario.add_argument(
        "--duration",
        type=make_number_parser(0.1, 7200),
        metavar="SECONDS",
        help="the total, reached by changing the final drive step",
    )
    scenario.add_argument("--fps", type=make_number_parser(1, 120), default=30.0, help="default: 30")
    scenario.add_argument("--size", type=_parse_size, metavar="WxH", help="default: the profile's, or else 640x480")
    scenario.add_argument("--camera", type=Path, metavar="PROFILE", help="use this profile's lens, mount and seat")
    scenario.add_argument("--save-profile", type=Path, metavar="FILE", help="write the true camera profile")
    scenario.set_defaults(handler=_render_scenario)

    for command in (dataset, scenario):
        command.add_argument("--head", type=Path, metavar="FILE", default=get_default_head_path(), help=head_help)
    commands.add_parser("list", help="list the shipped scenarios").set_defaults(handler=_print_scenarios)
    return parser


def _parse_size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,9})[x×](\d{1,9})", text.lower())
    if not match or not all(_MIN_SIDE_PX <= int(side) <= _MAX_SIDE_PX for side in match.groups()):
        raise argparse.ArgumentTypeError(
            f"invalid size {text!r}; expected WIDTHxHEIGHT, each from {_MIN_SIDE_PX} to {_MAX_SIDE_PX}"
        )
    return int(match[1]), int(match[2])


def _pack_head(args: argparse.Namespace) -> None:
    facekit = pack_facekit(args.clone)
    with wrap_write_errors(args.out):
        args.out.parent.mkdir(parents=True, exist_ok=True)
    save_facekit(args.out, facekit)
    print(f"Wrote {args.out}: {len(facekit.identity)} identity shapes and {len(facekit.expression)} expressions.")


def _render_dataset(args: argparse.Namespace) -> None:
    require_extra("simulate", "moderngl", "scipy")
    from dms_simulation.dataset.faces import ImageOptions
    from dms_simulation.dataset.writer import DatasetJob, write_dataset

    kinds = tuple(kind for kind in LIGHTING_KINDS if kind in args.lighting)
    options = ImageOptions(args.size, kinds, read_profile(args.camera).camera if args.camera else None)
    added_count = write_dataset(DatasetJob(args.out, args.head, options, args.first_driver), args.count, args.jobs)
    if added_count:
        print(f"Added {added_count} images; {args.out} has {args.count}.")
    else:
        print(f"{args.out} already has at least {args.count} images.")


def _render_scenario(args: argparse.Namespace) -> None:
    require_extra("simulate", "moderngl", "scipy")
    from dms_simulation.scenarios import Clip, ClipOptions
    from dms_simulation.scenarios.writer import write_clip

    labels_path = args.labels or args.out.parent / f"{args.out.stem}.csv"
    check_output_paths(
        [args.out, labels_path, args.save_profile],
        [args.camera, args.head, Path(args.scenario) if Path(args.scenario).is_file() else None],
    )
    options = ClipOptions(
        mount=args.mount,
        lighting=args.lighting,
        seat=args.seat,
        duration_s=args.duration,
        fps=args.fps,
        size_px=args.size,
        profile=read_profile(args.camera) if args.camera else None,
        head_path=args.head,
    )
    clip = Clip(args.scenario, args.driver, options)
    write_clip(clip, args.out, labels_path, args.save_profile)
    print(f"Wrote {args.out} ({clip.duration_s:.1f} s) and {labels_path}.")


def _print_scenarios(_: argparse.Namespace) -> None:
    require_extra("simulate", "moderngl", "scipy")
    from dms_simulation.scenarios import list_scenarios, load_scenario

    for name in list_scenarios():
        scenario = load_scenario(name)
        print(f"{name:<26}{scenario.duration_s:>5.1f} s  {scenario.description}")
