"""The client of one latency worker process."""

import json
import os
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from dms_benchmarks.latency import worker
from dms_benchmarks.latency.frame_blocks import FrameBlock, Phase
from dms_common.worker_process import WorkerProcess


class FrameTiming(NamedTuple):
    latency_ms: float
    cpu_ms: float
    """The CPU time of all threads, including the work between frames."""
    has_face: bool
    stage_times_ms: dict[str, float]


class RunnerConfig(NamedTuple):
    name: str
    """The library to benchmark: "edge-dms" or "mediapipe"."""
    python_path: Path
    cores: list[int]
    options: Mapping[str, Any] = {}
    """The keyword arguments of `worker.load_edge_dms`."""

    def with_runtime_options(self, runtime_options: Mapping[str, Any]) -> "RunnerConfig":
        """Return a copy with the backend, precision and threads of `runtime_options`, and one core per thread."""
        return self._replace(
            cores=self.cores[: runtime_options["threads"]], options={**self.options, **runtime_options}
        )


class BenchmarkRunner(WorkerProcess):
    """Starts a worker that is pinned to `config.cores`, and accumulates its timings."""

    def __init__(self, config: RunnerConfig) -> None:
        self.version = ""
        self.timings: dict[Phase, list[FrameTiming]] = defaultdict(list)
        self.peak_memory_mb = 0.0
        self.run_queue_wait_ms = 0.0
        command = [str(config.python_path), worker.__file__, config.name, json.dumps(config.options)]
        original_affinity = os.sched_getaffinity(0)
        os.sched_setaffinity(0, config.cores)  # the worker and all of its threads inherit this affinity
        try:
            super().__init__(config.name, command)
        finally:
            os.sched_setaffinity(0, original_affinity)

    def time_block(self, block: FrameBlock) -> None:
        request = {
            "block_path": block.path,
            "timestamps_s": block.timestamps_s,
            "starts_video": block.starts_video,
            "is_paced": block.is_paced,
        }
        line = self.send_request(json.dumps(request).encode() + b"\n").readline()
        if not line.startswith(b'{"timings"'):
            raise self.kill_and_build_error()
        response = json.loads(line)
        self.version = response["version"]
        self.peak_memory_mb = response["peak_memory_mb"]
        self.timings[block.phase] += [FrameTiming(**timing) for timing in response["timings"]]
        if block.phase == "source":
            self.run_queue_wait_ms += response["run_queue_wait_ms"]
