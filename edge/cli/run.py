"""The arguments and the handler of `dms run` and `dms demo`."""

import argparse
import sys
from contextlib import closing
from pathlib import Path

import cv2

from edge.capture import DEMO_CLIP, open_source
from edge.capture.image_files import ImageFiles
from edge.capture.paced import PacedSource
from edge.capture.source import DEFAULT_FPS, FPS_RANGE
from edge.cli.options import add_model_options, add_threads_option
from edge.cli.run_loop import process_source
from edge.cli.runner import make_integer_parser, make_number_parser
from edge.config import Config, TrackerSettings, read_config
from edge.fileio.atomic import check_output_paths
from edge.pipeline.processor import FrameProcessor
from edge.profiles.lookup import load_profile_for_source
from edge.tracking.driver_selector import SIDES
from edge.tracking.pose_filter import DEFAULT_FILTER, DEFAULT_WINDOW
from edge.tracking.vector_filters import FILTERS


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    _add_tracking_options(parser)
    parser.add_argument(
        "source",
        metavar="SOURCE",
        help="video file, image directory, camera index, /dev path, preset, URL or GStreamer pipeline",
    )
    parser.add_argument(
        "--fps",
        type=make_number_parser(*FPS_RANGE),
        default=DEFAULT_FPS,
        help="frame rate of an image directory (default: %(default)g)",
    )
    parser.set_defaults(handler=_handle_run, is_demo=False)


def add_demo_arguments(parser: argparse.ArgumentParser) -> None:
    _add_tracking_options(parser)
    parser.set_defaults(handler=_handle_run, source=str(DEMO_CLIP), fps=DEFAULT_FPS, is_demo=True)


def _add_tracking_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--jsonl", type=Path, metavar="FILE", help="write a JSON object per frame and event; - for standard output"
    )
    parser.add_argument(
        "--overlay", type=Path, metavar="FILE", help="write an annotated video (.mp4, .mov, .mkv, .avi)"
    )
    parser.add_argument(
        "--camera",
        type=Path,
        metavar="FILE",
        help="camera profile (default: the one saved for this camera, or a 60° lens)",
    )
    parser.add_argument("--seat", choices=SIDES, help="the driver's side of the vehicle (default: the central face)")
    parser.add_argument(
        "--config", type=Path, metavar="FILE", help="read the rules and the seat from a daemon configuration"
    )
    parser.add_argument(
        "--driver-change", action="store_true", help="detect a driver change, using a face template kept in memory"
    )
    add_model_options(parser)
    add_threads_option(parser)
    parser.add_argument("--filter", choices=FILTERS, default=DEFAULT_FILTER, help="pose filter (default: %(default)s)")
    parser.add_argument(
        "--window",
        type=make_integer_parser(1),
        default=DEFAULT_WINDOW,
        metavar="FRAMES",
        help="length of the moving average (default: %(default)s)",
    )


def _handle_run(args: argparse.Namespace) -> None:
    # The crops are too small to benefit from OpenCV's thread pool.
    cv2.setNumThreads(1)
    check_output_paths([args.jsonl, args.overlay], [args.source, args.camera, args.models, args.config])
    config = read_config(args.config) if args.config else Config()
    tracker_settings = TrackerSettings(
        models=args.models,
        backend=args.backend,
        precision=args.precision,
        filter=args.filter,
        window=args.window,
        threads=args.threads,
        driver_change=args.driver_change or config.tracker.driver_change,
    )
    profile = load_profile_for_source(args.source, args.camera)
    # On a terminal, the demo plays in real time so that the status line is readable.
    is_paced = args.is_demo and sys.stderr.isatty()
    # Open the source first, so that an invalid name is reported before any engine is built.
    with (
        closing(open_source(args.source, args.fps, profile.capture_size_px if profile else None)) as source,
        closing(tracker_settings.build_tracker(profile, args.seat or config.seat)) as tracker,
    ):
        process_source(
            PacedSource(source) if is_paced else source,
            FrameProcessor(tracker, config.rules),
            args.jsonl,
            args.overlay,
            are_frames_independent=isinstance(source, ImageFiles) and args.filter == "none",
        )
