"""The latency worker: it times one library in a separate process, so that peak memory is measured per library.

Each JSON request on standard input names a file of frames, and the response has the timing of each frame.

MediaPipe's interpreter also runs this file as a script. This project is not installed there, and this directory comes
first on `sys.path`, so no module in it may have the name of a standard library module.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import cv2
import numpy as np

_MAX_PACING_DELAY_S = 0.2

FramePreparer = Callable[[Any, float, bool], Callable[[], bool]]
"""Receives a BGR image, its timestamp in seconds and whether it starts a video, and does the untimed preparation.
Returns the function to time, which returns whether it found a face."""

# The time spent in each stage during the current frame. It stays empty without stage timing.
_stage_times_ms: dict[str, float] = {}


@contextmanager
def load_edge_dms(with_stage_timing: bool = False, **tracker_options: Any) -> Iterator[FramePreparer]:
    from edge import FaceTracker
    from edge.capture.source import Tick
    from edge.monitoring.rules import Rules
    from edge.pipeline.processor import FrameProcessor

    with ExitStack() as stack:
        if with_stage_timing:
            from dms_benchmarks.latency.stages import time_stages

            stack.enter_context(time_stages(_stage_times_ms))
        tracker = FaceTracker(**tracker_options)
        processor = FrameProcessor(tracker, Rules())
        results = processor.process_ticks(())

        def prepare_frame(bgr: Any, t_s: float, starts_video: bool) -> Callable[[], bool]:
            nonlocal processor, results
            next(results, None)  # the previous frame's deferred checks run between frames, as in the daemon
            if starts_video:
                tracker.reset()
                processor = FrameProcessor(tracker, Rules())
            results = processor.process_ticks([Tick(bgr, t_s)])
            return lambda: next(results)[1].face is not None

        yield prepare_frame


@contextmanager
def load_mediapipe() -> Iterator[FramePreparer]:
    import mediapipe

    with mediapipe.solutions.face_mesh.FaceMesh(max_num_faces=1, refine_landmarks=False) as face_mesh:

        def prepare_frame(bgr: Any, t_s: float, starts_video: bool) -> Callable[[], bool]:
            # This is MediaPipe's best case: the color conversion is not timed, and it does not copy a read-only image.
            rgb = cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB if bgr.ndim == 3 else cv2.COLOR_GRAY2RGB)
            rgb.flags.writeable = False
            return lambda: bool(face_mesh.process(rgb).multi_face_landmarks)

        yield prepare_frame


def read_peak_memory_mb() -> float:
    # getrusage is unsuitable, because a child process inherits its parent's ru_maxrss.
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1024 / 1e6


def _read_run_queue_wait_s() -> float:
    """Return the total time for which the main thread has been runnable while another task had its core."""
    path = Path("/proc/self/schedstat")
    return int(path.read_text().split()[1]) / 1e9 if path.exists() else 0.0


def _time_block(
    prepare_frame: FramePreparer, block_path: str, timestamps_s: list[float], starts_video: bool, is_paced: bool
) -> list[dict[str, Any]]:
    """Return the fields of a `runner.FrameTiming` for each frame. Neither time includes loading the image."""
    timings = []
    block_start_s = time.monotonic()
    with Path(block_path).open("rb") as block_file:
        for index, t_s in enumerate(timestamps_s):
            cpu_start_s = time.process_time()
            if is_paced:
                delay_s = block_start_s + t_s - timestamps_s[0] - time.monotonic()
                time.sleep(min(max(0, delay_s), _MAX_PACING_DELAY_S))
            load_start_s = time.thread_time()
            image = np.load(block_file)
            load_cpu_s = time.thread_time() - load_start_s
            process_frame = prepare_frame(image, t_s, starts_video and index == 0)
            _stage_times_ms.clear()
            start_ns = time.perf_counter_ns()
            has_face = process_frame()
            latency_ms = (time.perf_counter_ns() - start_ns) / 1e6
            timings.append(
                {
                    "latency_ms": latency_ms,
                    "cpu_ms": 1000 * (time.process_time() - cpu_start_s - load_cpu_s),
                    "has_face": has_face,
                    "stage_times_ms": dict(_stage_times_ms),
                }
            )
    return timings


def serve_requests(library_name: str, options_json: str) -> None:
    # Libraries print to standard output, so responses use a duplicate of it, and it is redirected to standard error.
    response_stream = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    load_library = load_mediapipe if library_name == "mediapipe" else load_edge_dms
    with load_library(**json.loads(options_json)) as prepare_frame:
        version = getattr(sys.modules.get(library_name), "__version__", "")
        cv2.setNumThreads(1)
        for line in sys.stdin:
            initial_wait_s = _read_run_queue_wait_s()
            response = {
                "timings": _time_block(prepare_frame, **json.loads(line)),
                "run_queue_wait_ms": 1000 * (_read_run_queue_wait_s() - initial_wait_s),
                "peak_memory_mb": read_peak_memory_mb(),
                "version": version,
            }
            print(json.dumps(response), file=response_stream, flush=True)


if __name__ == "__main__":
    serve_requests(*sys.argv[1:])
