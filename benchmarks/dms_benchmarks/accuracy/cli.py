"""The `bench-accuracy` command line."""

import argparse
import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from dms_benchmarks.accuracy.datasets import Dataset, read_dataset
from dms_benchmarks.accuracy.evaluation import evaluate_dataset, evaluate_identity, evaluate_stress, evaluate_video
from dms_benchmarks.accuracy.predictions import read_predictions
from dms_benchmarks.accuracy.report import print_metrics, save_plots
from dms_benchmarks.accuracy.scoring import is_eye_crop, is_scorable_image
from dms_benchmarks.cli_options import add_common_options, add_peer_and_plot_options, check_output_options, write_json
from dms_common.face_mesh.client import FaceMeshClient
from dms_common.labels import LABELS_FILE, find_datasets, read_labels
from edge import DmsError, FaceTracker
from edge.bundle.manifest import load_bundle
from edge.cli.runner import run_command
from edge.fileio.readers import VIDEO_SUFFIXES

log = logging.getLogger(__name__)

_MAX_MEDIAPIPE_FACE_COUNT = 5


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="bench-accuracy",
        description="Measure FaceTracker's accuracy on labelled images, and the percentage of video frames it tracks.",
    )
    parser.add_argument(
        "paths",
        nargs="+",
        type=Path,
        metavar="PATH",
        help="a dataset directory (labels.jsonl, AFLW2000, 300W, WFLW or BIWI), a video, "
        "or a directory of videos or of labels.jsonl datasets",
    )
    parser.add_argument("--held-out", action="store_true", help="score only the rows that dms-train excludes")
    parser.add_argument(
        "--stress", action="store_true", help="also score under blur, low resolution, low brightness and occlusion"
    )
    parser.add_argument("--rotated", action="store_true", help="also score each image rotated by a random angle")
    parser.add_argument(
        "--identity", action="store_true", help="also score face verification, on datasets that label the subject"
    )
    parser.add_argument(
        "--predictions",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="also score another tool's predictions, given in the labels.jsonl format",
    )
    add_common_options(parser)
    add_peer_and_plot_options(parser)
    parser.set_defaults(handler=_run_benchmark)
    return run_command(parser, argv)


def _run_benchmark(args: argparse.Namespace) -> None:
    inputs = dict(_expand_paths(args.paths))
    dataset_count = sum(dataset is not None for dataset in inputs.values())
    if args.predictions and dataset_count != 1:
        raise DmsError(f"--predictions requires exactly one dataset, but PATH has {dataset_count}. Specify only one.")
    check_output_options(args, [*inputs, *args.predictions])
    report = {}
    with ExitStack() as stack:
        tracker = FaceTracker(
            models=args.models, backend=args.backend, precision=args.precision, identity=args.identity
        )
        stack.enter_context(closing(tracker))
        bundle = load_bundle(args.models, quiet=True)
        face_mesh = None
        if args.against:
            face_mesh = stack.enter_context(closing(FaceMeshClient(_MAX_MEDIAPIPE_FACE_COUNT, args.peer_python)))
        for path, dataset in inputs.items():
            if dataset is None:
                metrics = evaluate_video(tracker, path)
            else:
                dataset = _select_scorable_rows(path, dataset, args.held_out)
                if not dataset.labels:
                    continue
                image_names = {label.image for label in dataset.labels}
                external_predictions = {str(file): read_predictions(file, image_names) for file in args.predictions}
                metrics = evaluate_dataset(tracker, dataset, bundle, face_mesh, external_predictions, args.rotated)
                if args.identity:
                    metrics |= evaluate_identity(tracker, dataset)
                if args.stress:
                    metrics |= evaluate_stress(tracker, dataset)
            report[str(path)] = metrics
            print_metrics(str(path), metrics)
    if not report:
        raise DmsError("PATH has no rows that can be scored. Specify a dataset of faces or eyes, or a video.")
    if args.json:
        write_json(args.json, report)
    if args.plots and not save_plots(args.plots, report):
        raise DmsError(
            f"cannot plot {args.plots}: the results have no curves. "
            "Specify a dataset that labels points or poses, or add --stress."
        )


def _select_scorable_rows(path: Path, dataset: Dataset, held_out_only: bool) -> Dataset:
    candidates = [label for label in dataset.labels if label.is_held_out or not held_out_only]
    labels = [label for label in candidates if is_scorable_image(label) or is_eye_crop(label)]
    if skipped_count := len(candidates) - len(labels):
        log.info("%s: skipping %d rows with no points, box, eyes_closed or no_face", path, skipped_count)
    return dataset._replace(labels=labels)


def _expand_paths(paths: list[Path]) -> Iterator[tuple[Path, Dataset | None]]:
    """Yield the path of each video or dataset in `paths`, with its dataset, or with None if it is a video."""
    for path in paths:
        video_paths = [file for file in sorted(path.glob("[!.]*")) if file.suffix.lower() in VIDEO_SUFFIXES]
        if path.is_file():
            yield path, None
        elif video_paths and not (path / LABELS_FILE).exists():
            yield from ((video_path, None) for video_path in video_paths)
        elif dataset := read_dataset(path):
            yield path, dataset
        else:
            yield from ((directory, Dataset(directory, read_labels(directory))) for directory in find_datasets(path))
