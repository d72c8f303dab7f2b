"""The `bench-latency` command line."""

import argparse
import logging
import os
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from dms_benchmarks.cli_options import add_common_options, add_peer_and_plot_options, check_output_options, write_json
from dms_benchmarks.latency.frame_blocks import FrameBlocks
from dms_benchmarks.latency.measurement import measure_latency
from dms_benchmarks.latency.regression import compute_changes, describe_mismatches, read_baseline
from dms_benchmarks.latency.report import print_changes, print_report, print_sweep, save_plot
from dms_benchmarks.latency.runner import RunnerConfig
from dms_benchmarks.latency.sweep import run_sweep, select_best_options
from dms_benchmarks.metric_types import PROJECT_NAME, Metrics
from dms_common.face_mesh.environment import ensure_mediapipe_python
from edge import DmsError, FaceTracker
from edge.capture import DEMO_CLIP
from edge.cli.options import add_threads_option
from edge.cli.runner import make_integer_parser, run_command
from edge.fileio.redaction import redact_credentials

log = logging.getLogger(__name__)

EXIT_OVER_BUDGET = 3

# Change this name whenever the clip changes, so that --compare warns about a baseline from another clip.
_DEMO_CLIP_NAME = "the rendered demo clip"


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="bench-latency", description="Measure the latency of a frame, from the decoded image to the driver state."
    )
    parser.add_argument(
        "--source", nargs="+", action="extend", help="video sources, as for `dms run` (default: the demo clip)"
    )
    parser.add_argument(
        "--frames",
        type=make_integer_parser(1),
        default=1000,
        help="maximum number of frames from each source (default: %(default)s)",
    )
    parser.add_argument(
        "--paced",
        type=make_integer_parser(0),
        default=150,
        help="number of frames to process at the source's frame rate (default: %(default)s)",
    )
    parser.add_argument("--core", type=make_integer_parser(0), help="CPU core to run on (default: the last)")
    add_threads_option(parser)
    parser.add_argument(
        "--sweep", action="store_true", help="first select the best backend, precision and thread count"
    )
    parser.add_argument("--compare", type=Path, metavar="FILE", help="an earlier --json report to use as the baseline")
    parser.add_argument(
        "--budget",
        type=make_integer_parser(0),
        default=10,
        metavar="PERCENT",
        help=f"exit with status {EXIT_OVER_BUDGET} if p50, p90 or peak memory exceeds the baseline by more than "
        "PERCENT (default: %(default)s)",
    )
    add_common_options(parser)
    add_peer_and_plot_options(parser)
    parser.set_defaults(handler=_run_benchmark)
    return run_command(parser, argv)


def _run_benchmark(args: argparse.Namespace) -> int:
    check_output_options(args, [*(args.source or ()), args.compare])
    baseline = read_baseline(args.compare) if args.compare else None
    cores = _list_cores_by_preference(args.core, args.threads)
    models_path = str(args.models) if args.models else None
    runtime_options = {"backend": args.backend, "precision": args.precision, "threads": args.threads}
    config = RunnerConfig(PROJECT_NAME, Path(sys.executable), cores, {"models": models_path, **runtime_options})
    report: Metrics = {"sources": [redact_credentials(source) for source in args.source or [_DEMO_CLIP_NAME]]}
    with closing(FrameBlocks(args.source or [str(DEMO_CLIP)], models_path)) as frame_blocks:
        if args.sweep:
            report["sweep"] = list(run_sweep(config, frame_blocks, args.frames))
            report["best"] = runtime_options = select_best_options(report["sweep"])
            print_sweep(report["sweep"], runtime_options)
        config = config.with_runtime_options(runtime_options)
        # Creating the tracker here reports invalid options directly, and caches the result of `auto` for the workers.
        with closing(FaceTracker(**config.options)) as tracker:
            report["backends"] = tracker.backends
        peer_config = None
        if args.against:
            peer_config = RunnerConfig(args.against, args.peer_python or ensure_mediapipe_python(), config.cores)
        metrics, latencies_ms = measure_latency(
            config, peer_config, frame_blocks, args.frames, min(args.paced, args.frames)
        )
    report |= metrics
    print_report(report)
    changes = compute_changes(baseline, report) if baseline else []
    print_changes(changes, args.budget)
    if baseline and (mismatches := describe_mismatches(baseline, report)):
        log.warning(
            "%s was measured with %s, so the results may not be comparable", args.compare, " and ".join(mismatches)
        )
    if args.json:
        write_json(args.json, report)
    if args.plots:
        save_plot(args.plots, latencies_ms, report["results"][PROJECT_NAME]["back_to_back"])
    return EXIT_OVER_BUDGET if any(change.percent > args.budget for change in changes) else 0


def _list_cores_by_preference(preferred_core: int | None, thread_count: int) -> list[int]:
    """Return the available cores in the order in which threads use them: `preferred_core`, then descending."""
    available_cores = sorted(os.sched_getaffinity(0))
    if preferred_core not in (None, *available_cores):
        raise DmsError(
            f"--core: core {preferred_core} is not available; expected one of {', '.join(map(str, available_cores))}."
        )
    if thread_count > len(available_cores):
        raise DmsError(
            f"--threads: invalid value {thread_count}; expected at most {len(available_cores)}, "
            "because each thread needs its own core."
        )
    return sorted(available_cores, key=lambda core: (core != preferred_core, -core))
