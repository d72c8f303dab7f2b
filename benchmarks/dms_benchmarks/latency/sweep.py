"""`--sweep`: times each backend, precision and thread count sequentially, since a board lacks the memory for all."""

import logging
from collections.abc import Iterator
from contextlib import closing

from dms_benchmarks.latency.frame_blocks import FrameBlocks
from dms_benchmarks.latency.metrics import summarize_timings
from dms_benchmarks.latency.runner import BenchmarkRunner, RunnerConfig
from dms_benchmarks.metric_types import Metrics
from edge import DmsError, FaceTracker
from edge.autotune.selection import AUTO, list_installed_backends, select_fastest
from edge.bundle.sessions import PRECISIONS, REFERENCE_CONFIG

log = logging.getLogger(__name__)

_MAX_FRAME_COUNT = 300
_CPU_THREAD_COUNTS = (1, 2, 4, 8)


def run_sweep(base_config: RunnerConfig, frame_blocks: FrameBlocks, max_frame_count: int) -> Iterator[Metrics]:
    """Yield the timing summary of each combination of runtime options, with those options under "choice".

    `base_config.cores` lists all available cores in order of preference. A backend or precision other than "auto" in
    `base_config.options` stays fixed.
    """
    requested = base_config.options
    backends = list_installed_backends() if requested["backend"] == AUTO else [requested["backend"]]
    precisions = [AUTO, *PRECISIONS] if requested["precision"] == AUTO else [requested["precision"]]
    cpu_thread_counts = [count for count in _CPU_THREAD_COUNTS if count <= len(base_config.cores)]
    for backend in backends:
        for precision in precisions:
            try:
                FaceTracker(models=requested["models"], backend=backend, precision=precision).close()
            except DmsError as error:
                log.warning("skipping %s %s: %s", backend, precision, error)
                continue
            for thread_count in cpu_thread_counts if backend == REFERENCE_CONFIG.backend else [1]:
                runtime_options = {"backend": backend, "precision": precision, "threads": thread_count}
                with closing(BenchmarkRunner(base_config.with_runtime_options(runtime_options))) as runner:
                    for block in frame_blocks.iter_blocks("source", min(max_frame_count, _MAX_FRAME_COUNT)):
                        runner.time_block(block)
                yield {"choice": runtime_options, **summarize_timings(runner)}


def select_best_options(sweep_results: list[Metrics]) -> Metrics:
    """Return the fastest options. Among results of similar speed, prefer fewer threads and then higher precision."""
    results_by_preference = sorted(sweep_results, key=lambda result: result["choice"]["threads"])
    best_result = select_fastest(results_by_preference, lambda result: result["p50_ms"])
    if best_result is None:
        raise DmsError("--sweep: no combination of backend and precision works. Run `dms doctor` for a suggested fix.")
    return best_result["choice"]
