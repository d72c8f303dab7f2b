"""The `bench-alerts` command line."""

import argparse
import logging
import os
import re
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import msgspec

from dms_benchmarks.alerts.evaluation import (
    ClipResult,
    EvaluationSettings,
    Job,
    RecordingJob,
    TrackedJob,
    VideoJob,
    evaluate_jobs,
)
from dms_benchmarks.alerts.labels import read_labels
from dms_benchmarks.alerts.matching import DEFAULT_TOLERANCE_S
from dms_benchmarks.alerts.plots import save_plots
from dms_benchmarks.alerts.report import print_report
from dms_benchmarks.alerts.summary import build_report
from dms_benchmarks.alerts.tracking import compute_tracker_key
from dms_benchmarks.cli_options import add_common_options, add_plot_option, check_output_options, write_json
from dms_benchmarks.metric_types import Metrics
from edge import DmsError, __version__
from edge.autotune.selection import AUTO
from edge.cli.runner import make_integer_parser, make_number_parser, run_command
from edge.config import Config, TrackerSettings, read_config
from edge.fileio.atomic import wrap_write_errors
from edge.geometry.vehicle import Side
from edge.pipeline.recording import RECORDING_SUFFIXES
from edge.profiles.profile import read_profile
from edge.system.cache import get_cache_directory
from edge.system.extras import require_extra
from edge.tracking.driver_selector import SIDES

log = logging.getLogger(__name__)

_DEFAULT_DRIVER_COUNT = 24
_DEFAULT_FPS = 10.0
_SIMULATION_OPTIONS = ("subset", "scenario", "drivers", "fps", "calibrated", "shard", "head")
_CLIP_OPTIONS = ("camera", "seat")


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="bench-alerts",
        description="Measure each event's recall, delay and false alerts, on labelled clips or on simulated drivers.",
    )
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument(
        "labels",
        nargs="?",
        type=Path,
        metavar="LABELS.csv",
        help="a table with the columns clip, event, start_s and end_s; a clip is a video or a JSON Lines recording",
    )
    source.add_argument("--simulate", action="store_true", help="score rendered drivers in the shipped scenarios")
    parser.add_argument(
        "--config", type=Path, metavar="FILE", help="read the rules, the seat and the tracker from a configuration"
    )
    parser.add_argument(
        "--tolerance",
        type=make_number_parser(0, 10),
        default=DEFAULT_TOLERANCE_S,
        metavar="SECONDS",
        help="how far outside a label its alert may start (default: %(default)g)",
    )
    add_common_options(parser)
    add_plot_option(parser)
    parser.add_argument("--jobs", type=make_integer_parser(1, 1024), metavar="N", help="processes (default: all cores)")
    cache = parser.add_mutually_exclusive_group()
    cache.add_argument(
        "--cache", type=Path, metavar="DIRECTORY", help="cached tracking (default: ~/.cache/edge-dms/tracking)"
    )
    cache.add_argument("--no-cache", action="store_true", help="neither read nor write cached tracking")
    clips = parser.add_argument_group("with LABELS.csv")
    clips.add_argument("--camera", type=Path, metavar="FILE", help="the videos' camera profile (default: a 60° lens)")
    clips.add_argument("--seat", choices=SIDES, help="the driver's side of the vehicle (default: the central face)")
    _add_simulation_options(parser)
    parser.set_defaults(handler=_run_benchmark)
    return run_command(parser, argv)


def _add_simulation_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("with --simulate")
    group.add_argument("--subset", action="store_true", help="run each scenario once, which takes a few minutes")
    group.add_argument("--scenario", nargs="+", metavar="NAME", help="run only these shipped scenarios")
    group.add_argument(
        "--drivers", type=make_integer_parser(1, 1000), metavar="N", help=f"drivers (default: {_DEFAULT_DRIVER_COUNT})"
    )
    group.add_argument("--fps", type=make_number_parser(10, 60), help=f"frame rate (default: {_DEFAULT_FPS:g})")
    group.add_argument("--calibrated", action="store_true", help="give the monitor the true lens, mount and region")
    group.add_argument("--shard", type=_parse_shard, metavar="I/N", help="run only shard I of N, counted from 1")
    group.add_argument("--head", type=Path, metavar="FILE", help="the packed head model (default: as for dms-simulate)")


def _parse_shard(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d{1,4})/(\d{1,4})", text)) or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError(f"invalid value {text!r}; expected I/N with I from 1 to N, such as 2/4")
    return int(match[1]), int(match[2])


def _run_benchmark(args: argparse.Namespace) -> None:
    for option in _CLIP_OPTIONS if args.simulate else _SIMULATION_OPTIONS:
        if getattr(args, option):
            raise DmsError(
                f"--{option} applies only with {'LABELS.csv' if args.simulate else '--simulate'}. Remove it."
            )
    config = read_config(args.config) if args.config else Config()
    tracker = msgspec.structs.replace(
        config.tracker,
        models=args.models or config.tracker.models,
        backend=config.tracker.backend if args.backend == AUTO else args.backend,
        precision=config.tracker.precision if args.precision == AUTO else args.precision,
        threads=1,
    )
    if args.shard and (args.no_cache or AUTO in (tracker.backend, tracker.precision)):
        raise DmsError(
            "--shard needs the cache, and the same networks on every machine. "
            "Pass --backend and --precision, such as onnxruntime and fp32, and do not pass --no-cache."
        )
    jobs, simulation = _plan_simulation(args) if args.simulate else (_plan_clips(args, args.seat or config.seat), None)
    settings = EvaluationSettings(config.rules, args.tolerance, tracker, "", None)
    tracker_description = None
    if any(isinstance(job, TrackedJob) for job in jobs):
        tracker_description = _describe_tracker(tracker, args.camera)
        cache_directory = None if args.no_cache else _create_cache_directory(args.cache)
        settings = EvaluationSettings(
            config.rules, args.tolerance, tracker, compute_tracker_key(tracker), cache_directory
        )
    results = evaluate_jobs(jobs, settings, args.jobs or _count_cores())
    if tracker_description:
        _log_tracking(results)
    report = {
        "simulated": args.simulate,
        "version": __version__,
        **build_report(results),
        "tolerance_s": args.tolerance,
        "rules": config.rules,
        "tracker": tracker_description,
        "simulation": simulation,
    }
    if args.json:
        write_json(args.json, report)
    if args.plots:
        save_plots(args.plots, report)
    print_report(report)


def _plan_clips(args: argparse.Namespace, seat: Side | None) -> Sequence[Job]:
    files = read_labels(args.labels)
    check_output_options(args, [args.labels, args.config, args.camera, *(file.path for file in files)])
    job_types = [RecordingJob if Path(file.name).suffix.lower() in RECORDING_SUFFIXES else VideoJob for file in files]
    if VideoJob not in job_types and (args.camera or args.models or args.backend != AUTO or args.precision != AUTO):
        raise DmsError(
            f"{args.labels} names only recordings, which are already tracked. "
            "Remove --camera, --models, --backend and --precision."
        )
    return [job_type(file, seat, args.camera) for job_type, file in zip(job_types, files, strict=True)]


def _plan_simulation(args: argparse.Namespace) -> tuple[Sequence[Job], Metrics]:
    require_extra("simulate", "moderngl", "scipy")
    from dms_benchmarks.alerts import simulated

    check_output_options(args, [args.config, args.head])
    driver_count, fps = args.drivers or _DEFAULT_DRIVER_COUNT, args.fps or _DEFAULT_FPS
    simulator_key = simulated.compute_simulator_key(args.head)
    jobs = simulated.build_matrix(driver_count, fps, args.calibrated, args.head, simulator_key)
    if args.subset:
        jobs = simulated.select_subset(jobs)
    if args.scenario:
        if unknown_names := set(args.scenario) - {job.scenario_name for job in jobs}:
            raise DmsError(f"--scenario: {min(unknown_names)!r} is not shipped. `dms-simulate list` prints the names.")
        jobs = [job for job in jobs if job.scenario_name in args.scenario]
    if args.shard:
        if args.shard[1] > len(jobs):
            raise DmsError(f"--shard: there are {args.shard[1]} shards for {len(jobs)} clips. Use fewer shards.")
        jobs = simulated.select_shard(jobs, *args.shard)
    description = {"fps": fps, "size_px": simulated.SIZE_PX, "driver_count": len({job.seed for job in jobs})}
    return jobs, description | {"calibrated": args.calibrated, "subset": args.subset, "shard": args.shard}


def _describe_tracker(settings: TrackerSettings, profile_path: Path | None) -> Metrics:
    """Open the networks once, so that errors, warnings and the backend selection precede the workers."""
    with closing(settings.build_tracker(read_profile(profile_path) if profile_path else None)) as tracker:
        return {"backends": tracker.backends, "filter": settings.filter, "window": settings.window}


def _create_cache_directory(directory: Path | None) -> Path:
    directory = directory or get_cache_directory() / "tracking"
    with wrap_write_errors(directory):
        directory.mkdir(0o700, parents=True, exist_ok=True)  # entries describe faces
    if not os.access(directory, os.W_OK):
        raise DmsError(f"the cache {directory} is not writable. Pass another --cache, or --no-cache.")
    return directory


def _count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _log_tracking(results: Sequence[ClipResult]) -> None:
    tracked = [result for result in results if result.tracking_cpu_s is not None]
    message = f"tracked {len(tracked)} of {len(results)} clips"
    if frame_count := sum(result.score.frame_count for result in tracked):
        cpu_s = sum(result.tracking_cpu_s or 0.0 for result in tracked)
        message += f": {frame_count:,} frames, at {1000 * cpu_s / frame_count:.1f} ms of CPU time each"
    log.info("%s", message)
