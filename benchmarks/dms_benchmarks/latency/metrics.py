"""Statistics of the frame timings."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from dms_benchmarks.latency.frame_blocks import BLOCK_FRAME_COUNT, Phase
from dms_benchmarks.latency.runner import BenchmarkRunner, FrameTiming
from dms_benchmarks.latency.stages import STAGES
from dms_benchmarks.metric_types import Metrics
from edge import DmsError

Pacing = Literal["back_to_back", "paced"]
FrameKind = Literal["tracked", "searching"]

WARM_UP_FRAME_COUNT = 10
PHASES_BY_PACING: dict[Pacing, tuple[Phase, ...]] = {
    "back_to_back": ("source", "no_face"),
    "paced": ("paced", "paced_no_face"),
}
PERCENTILES = {"p50_ms": 50, "p90_ms": 90, "p99_ms": 99, "max_ms": 100}

_MAX_RUN_QUEUE_WAIT_FRACTION = 0.05
_MAX_BLOCK_VARIATION_RATIO = 1.25


def summarize_timings(runner: BenchmarkRunner) -> Metrics:
    """Return the latency percentiles, peak memory and tracked percentage of `runner` in the "source" phase."""
    timings = runner.timings["source"]
    if len(timings) <= WARM_UP_FRAME_COUNT:
        raise DmsError(
            f"{len(timings)} frames are too few to time; expected more than the {WARM_UP_FRAME_COUNT} warm-up frames. "
            "Increase --frames, or use a longer --source."
        )
    return _compute_percentiles([timing.latency_ms for timing in timings[WARM_UP_FRAME_COUNT:]]) | {
        "peak_memory_mb": runner.peak_memory_mb,
        "tracked_percent": 100 * sum(timing.has_face for timing in timings) / len(timings),
    }


def compute_breakdown(runner: BenchmarkRunner, stage_runner: BenchmarkRunner, frame_interval_ms: float) -> Metrics:
    """Return the latencies of `runner` by pacing and frame kind, and its CPU usage at `frame_interval_ms` per frame.

    If `stage_runner` ran the same library as `runner`, the result includes the latency of each stage.
    """
    breakdown: Metrics = {}
    for pacing in PHASES_BY_PACING:
        breakdown[pacing] = {
            kind: {"frames": len(timings), "whole": _compute_percentiles([timing.latency_ms for timing in timings])}
            for kind, timings in _group_by_frame_kind(runner, stage_runner, pacing).items()
        }
        if runner.name == stage_runner.name:
            for kind, timings in _group_by_frame_kind(stage_runner, stage_runner, pacing).items():
                breakdown[pacing][kind]["stages"] = _summarize_stages(timings)
    if paced_timings := runner.timings["paced"]:
        mean_cpu_ms = float(np.mean([timing.cpu_ms for timing in paced_timings]))
        breakdown["cpu_percent"] = 100 * mean_cpu_ms / frame_interval_ms
    return breakdown


def list_noise_warnings(runner: BenchmarkRunner, stage_runner: BenchmarkRunner) -> list[str]:
    """Return a message for each indication in the timings that background load affected them."""
    warnings = []
    wait_fraction = runner.run_queue_wait_ms / sum(timing.latency_ms for timing in runner.timings["source"])
    if wait_fraction > _MAX_RUN_QUEUE_WAIT_FRACTION:
        warnings.append(f"other processes used the benchmark's core for {min(wait_fraction, 1):.0%} of the time")
    # The eye network's workload does not depend on the image, so any variation in its latency is noise.
    eye_latencies_ms = [
        timing.stage_times_ms["eyes"] for timing in stage_runner.timings["source"] if "eyes" in timing.stage_times_ms
    ]
    block_medians_ms = [
        np.median(eye_latencies_ms[start : start + BLOCK_FRAME_COUNT])
        for start in range(0, len(eye_latencies_ms), BLOCK_FRAME_COUNT)
    ]
    if len(block_medians_ms) > 2:
        variation_ratio = np.divide(*np.percentile(block_medians_ms, (90, 10)))
        if variation_ratio > _MAX_BLOCK_VARIATION_RATIO:
            warnings.append(f"the latency of a constant workload varied by {variation_ratio:.2f}× during the run")
    return warnings


def _compute_percentiles(times_ms: Sequence[float]) -> dict[str, float]:
    return dict(zip(PERCENTILES, np.percentile(times_ms, list(PERCENTILES.values())).tolist(), strict=True))


def _group_by_frame_kind(
    runner: BenchmarkRunner, stage_runner: BenchmarkRunner, pacing: Pacing
) -> dict[FrameKind, list[FrameTiming]]:
    """Group the timings of `runner`, omitting empty groups.

    A frame is "searching" if the detector ran on it in `stage_runner`, so every runner's groups hold the same frames.
    """
    groups: dict[FrameKind, list[FrameTiming]] = {"tracked": [], "searching": []}
    for phase in PHASES_BY_PACING[pacing]:
        timing_pairs = list(zip(runner.timings[phase], stage_runner.timings[phase], strict=True))
        for timing, stage_timing in timing_pairs[WARM_UP_FRAME_COUNT if phase == "source" else 0 :]:
            groups["searching" if "detector" in stage_timing.stage_times_ms else "tracked"].append(timing)
    return {kind: timings for kind, timings in groups.items() if timings}


def _summarize_stages(timings: list[FrameTiming]) -> dict[str, dict[str, float]]:
    """Return the percentiles of each stage that ran on any of the frames, and of the time outside all stages."""
    summary = {
        stage: _compute_percentiles([timing.stage_times_ms.get(stage, 0.0) for timing in timings])
        for stage in STAGES
        if any(stage in timing.stage_times_ms for timing in timings)
    }
    remainders_ms = [timing.latency_ms - sum(timing.stage_times_ms.values()) for timing in timings]
    return summary | {"the rest": _compute_percentiles(remainders_ms)}
