"""The measurement protocol: which worker processes run, and which frames they process in which order."""

import itertools
import platform
import statistics
import time
from contextlib import ExitStack, closing
from importlib.metadata import version

from dms_benchmarks.latency import metrics
from dms_benchmarks.latency.frame_blocks import FrameBlocks
from dms_benchmarks.latency.runner import BenchmarkRunner, RunnerConfig
from dms_benchmarks.latency.system_state import SystemStateMonitor
from dms_benchmarks.metric_types import Metrics

_MAX_NO_FACE_FRAME_COUNT = 120
_COLD_START_COUNT = 3
_RATIO_KEYS = (*metrics.PERCENTILES, "cold_start_s", "peak_memory_mb", "cpu_percent")


def measure_latency(
    config: RunnerConfig,
    peer_config: RunnerConfig | None,
    frame_blocks: FrameBlocks,
    max_frame_count: int,
    paced_frame_count: int,
) -> tuple[Metrics, dict[str, list[float]]]:
    """Return the report's measurements, and by runner name the latency in ms of each source frame after warm-up."""
    system_monitor = SystemStateMonitor(config.cores[0])
    configs = [config, peer_config] if peer_config else [config]
    cold_starts_s = _measure_cold_starts_s(configs, frame_blocks)
    with ExitStack() as stack:
        # Timing the stages adds overhead to each frame, so a separate process does it.
        stage_config = config._replace(options={**config.options, "with_stage_timing": True})
        stage_runner = stack.enter_context(closing(BenchmarkRunner(stage_config)))
        runners = [stack.enter_context(closing(BenchmarkRunner(runner_config))) for runner_config in configs]
        frame_intervals_s: list[float] = []
        for block in itertools.chain(
            frame_blocks.iter_blocks("startup", 1),  # ensures that no runner is timed while another is starting
            frame_blocks.iter_blocks("source", max_frame_count),
            frame_blocks.iter_blocks("no_face", min(max_frame_count, _MAX_NO_FACE_FRAME_COUNT)),
            frame_blocks.iter_blocks("paced", paced_frame_count),
            frame_blocks.iter_blocks("paced_no_face", paced_frame_count // 3),
        ):
            for runner in (stage_runner, *runners):
                runner.time_block(block)
                if block.phase == "source" and runner is runners[0]:
                    system_monitor.record_sample()
            if block.phase == "source":
                frame_intervals_s += [end_s - start_s for start_s, end_s in itertools.pairwise(block.timestamps_s)]
    frame_interval_ms = 1000 * statistics.median(frame_intervals_s or [1])
    results = {
        runner.name: metrics.summarize_timings(runner)
        | {"cold_start_s": cold_starts_s[runner.name]}
        | metrics.compute_breakdown(runner, stage_runner, frame_interval_ms)
        for runner in runners
    }
    report = {
        "machine": platform.machine(),
        "core": config.cores[0],
        "threads": len(config.cores),
        "frames": len(stage_runner.timings["source"]),
        "versions": {runner.name: runner.version or version(runner.name) for runner in runners},
        "conditions": system_monitor.build_report(),
        "noise": system_monitor.list_noise_warnings() + metrics.list_noise_warnings(runners[0], stage_runner),
        "results": results,
    }
    if peer_config:
        own_results, peer_results = results.values()
        report["ratio"] = {key: own_results[key] / peer_results[key] for key in _RATIO_KEYS if key in own_results}
    latencies_ms = {
        runner.name: [timing.latency_ms for timing in runner.timings["source"][metrics.WARM_UP_FRAME_COUNT :]]
        for runner in runners
    }
    return report, latencies_ms


def _measure_cold_starts_s(configs: list[RunnerConfig], frame_blocks: FrameBlocks) -> dict[str, float]:
    """Return, by runner name, the median time from starting a worker process to receiving its first result."""
    durations_s: dict[str, list[float]] = {config.name: [] for config in configs}
    (block,) = frame_blocks.iter_blocks("startup", 1)
    for config in configs * _COLD_START_COUNT:
        start_s = time.perf_counter()
        with closing(BenchmarkRunner(config)) as runner:
            runner.time_block(block)
            durations_s[config.name].append(time.perf_counter() - start_s)
    return {name: statistics.median(samples_s) for name, samples_s in durations_s.items()}
