"""The `dms-train` command. It imports torch only after the arguments have been validated."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from dms_training.options import (
    DEFAULT_LEARNING_RATE,
    BackboneName,
    LossName,
    PoseHeadName,
    Role,
    TrainingOptions,
    TrunkName,
)
from edge.cli.runner import make_integer_parser, make_number_parser, run_command
from edge.errors import DmsError
from edge.system.extras import require_extra

_DEFAULT_ROLES = ("face", "detector", "eyes")


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="dms-train", description="Train the networks of a model bundle.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    _add_fit_arguments(commands.add_parser("fit", help="train networks; repeat the command to resume"))
    _add_label_arguments(commands.add_parser("label", help="label your own video with the teacher; stores the frames"))
    _add_bundle_arguments(commands.add_parser("bundle", help="write an FP32 bundle, without dms-export's checks"))
    return run_command(parser, argv)


def _add_data_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data", nargs="+", type=Path, metavar="DATA", help="a directory with labels.jsonl, or a parent of several"
    )


def _add_fit_arguments(parser: argparse.ArgumentParser) -> None:
    _add_data_argument(parser)
    parser.add_argument("--out", required=True, type=Path, metavar="RUN", help="output directory for the checkpoints")
    parser.add_argument(
        "--only",
        nargs="+",
        choices=get_args(Role),
        default=_DEFAULT_ROLES,
        help=f"networks to train (default: {' '.join(_DEFAULT_ROLES)})",
    )
    parser.add_argument("--steps", type=make_integer_parser(1), help="batches per network (default: sized for a CPU)")
    parser.add_argument("--batch", type=make_integer_parser(2, 4096), help="batch size (default: sized for a CPU)")
    parser.add_argument(
        "--reuse", type=make_integer_parser(1, 64), default=1, help="uses of each example, for a GPU (default: 1)"
    )
    parser.add_argument(
        "--trunk", choices=get_args(TrunkName), default="lean", help="trunk of the face network (default: lean)"
    )
    parser.add_argument(
        "--width", type=make_number_parser(0.1, 4), default=0.25, help="width multiplier of the trunk (default: 0.25)"
    )
    parser.add_argument(
        "--crop-px",
        type=int,
        choices=range(64, 161, 16),
        metavar="N",
        help="input size of the lean trunk (default: 96, or that of --init)",
    )
    parser.add_argument("--prune", action="store_true", help="prune the lean trunk's bottleneck channels, for speed")
    parser.add_argument(
        "--loss", choices=get_args(LossName), default="distance", help="landmark loss (default: distance)"
    )
    parser.add_argument(
        "--pose-head", choices=get_args(PoseHeadName), default="6d", help="rotation representation (default: 6d)"
    )
    parser.add_argument(
        "--backbone", choices=get_args(BackboneName), default="resnet50", help="teacher backbone (default: resnet50)"
    )
    parser.add_argument("--no-turns", action="store_true", help="disable synthetic head rotations and MediaPipe")
    parser.add_argument("--no-pair-loss", action="store_true", help="train the identity network with AM-Softmax only")
    parser.add_argument("--teacher", type=Path, metavar="RUN", help="refine the model-labelled faces with this teacher")
    parser.add_argument("--seed", type=make_integer_parser(0), default=0, help="random seed (default: 0)")
    parser.add_argument("--init", type=Path, metavar="RUN", help="initialize the weights from an earlier run")
    parser.add_argument(
        "--rate", type=make_number_parser(1e-6, 0.1), help="peak learning rate (default: 0.004; 0.0005 with --init)"
    )
    parser.add_argument(
        "--footage",
        nargs="+",
        type=Path,
        default=[],
        metavar="DATA",
        help="datasets from `label`, whose faces are oversampled",
    )
    parser.add_argument("--threads", type=make_integer_parser(1), help="CPU threads (default: all)")
    parser.add_argument(
        "--workers", type=make_integer_parser(0), default=0, help="processes that prepare batches, for a GPU"
    )
    parser.set_defaults(handler=_run_fit)


def _add_label_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", type=Path, metavar="FOOTAGE", help="a video or a directory of images")
    parser.add_argument("--teacher", required=True, type=Path, metavar="RUN", help="directory that contains teacher.pt")
    parser.add_argument("--out", required=True, type=Path, metavar="DATA", help="new directory for the dataset")
    parser.add_argument(
        "--every",
        type=make_number_parser(0, 3600),
        default=0.2,
        metavar="SECONDS",
        help="interval between stored frames (default: 0.2)",
    )
    parser.add_argument(
        "--models", type=Path, metavar="BUNDLE", help="bundle that finds the faces (default: the bundled models)"
    )
    parser.set_defaults(handler=_run_label)


def _add_bundle_arguments(parser: argparse.ArgumentParser) -> None:
    _add_data_argument(parser)
    parser.add_argument("--run", required=True, type=Path, help="directory of checkpoints")
    parser.add_argument("--out", required=True, type=Path, metavar="BUNDLE", help="output directory")
    parser.add_argument("--licence", help="licence terms of the training data")
    parser.set_defaults(handler=_run_bundle)


def _run_fit(args: argparse.Namespace) -> None:
    if (args.crop_px or args.prune) and args.trunk != "lean":
        raise DmsError(f"--crop-px and --prune require --trunk lean, not {args.trunk}. Omit them, or omit --trunk.")
    require_extra("train", "torch")
    from dms_training.fit import fit_networks

    options = TrainingOptions(
        width=args.width,
        loss=args.loss,
        pose_head=args.pose_head,
        backbone=args.backbone,
        batch=args.batch,
        trunk=args.trunk,
        pair_loss=not args.no_pair_loss,
        reuse=args.reuse,
        crop_px=args.crop_px,
        prune=args.prune,
        # At the full learning rate, a short fine-tuning run would degrade the initial weights.
        rate=args.rate or DEFAULT_LEARNING_RATE / (8 if args.init else 1),
        turns=not args.no_turns,
        distilling=bool(args.teacher),
        footage_sets=len(args.footage),
    )
    fit_networks(
        args.data,
        args.out,
        oversampled_directories=args.footage,
        roles=args.only,
        steps=args.steps,
        seed=args.seed,
        init_directory=args.init,
        thread_count=args.threads,
        worker_count=args.workers,
        options=options,
        teacher_path=args.teacher,
    )


def _run_label(args: argparse.Namespace) -> None:
    require_extra("train", "torch")
    from dms_training.labeling import label_sources

    label_sources(args.sources, args.teacher, args.out, args.every, args.models)


def _run_bundle(args: argparse.Namespace) -> None:
    require_extra("train", "torch", "onnx", "onnxscript", "onnxslim")
    from dms_training.onnx_export import write_bundle

    write_bundle(args.data, args.run, args.out, args.licence)
