"""The simulated camera and vehicle that drive the daemon, and the measurements taken between frames."""

import itertools
import resource
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

from dms_benchmarks.latency.worker import read_peak_memory_mb
from edge.array_types import Image
from edge.capture import Frame, Source, open_source
from edge.capture.live import LiveSource
from edge.capture.paced import PacedSource
from edge.capture.reconnecting import ReconnectingSource
from edge.capture.replay import ReplaySource
from edge.fileio.images import to_grey

_FPS = 30
_WARM_UP_FRAME_COUNT = 150
_SOAK_WARM_UP_FRACTION = 0.01
_MAX_SOAK_CLIP_S = 25  # includes the whole demo clip, whose microsleep is near its end

Measurements = dict[str, float]


class SimulatedVehicle:
    """Sends a J1939 speed of 80 km/h on the virtual CAN bus `channel`, until the process exits."""

    def __init__(self, channel: str) -> None:
        self.cpu_s = 0.0  # the CPU time of its thread
        threading.Thread(target=self._run_send_loop, args=(channel,), daemon=True).start()

    def _run_send_loop(self, channel: str) -> None:
        import can

        speed_frame = can.Message(arbitration_id=0x18FEF100, data=[0xFF, 0, 80, *[0xFF] * 5])
        with can.Bus(channel, "virtual") as bus:
            while True:
                bus.send(speed_frame)
                while bus.recv(0):  # Unread frames would accumulate, and count as memory growth.
                    pass
                self.cpu_s = time.thread_time()
                time.sleep(0.1)


class _FixedRateSource(Source):
    """Stamps `images` at `_FPS`, whatever the rate of their recording."""

    def __init__(self, images: Iterable[Image]) -> None:
        self._images = images

    def __iter__(self) -> Iterator[Frame]:
        return (Frame(image, index / _FPS) for index, image in enumerate(self._images))


class RealTimeSource(Source):
    """Delivers the video at `path` in a loop as a camera would, and measures the daemon over `frame_count` frames.

    `measurements` is filled when iteration ends. It excludes the CPU time of video decoding and of `vehicle`.
    """

    def __init__(self, path: Path, frame_count: int, vehicle: SimulatedVehicle) -> None:
        self.measurements: Measurements = {}
        self.origin_s = 0.0  # the monotonic time of the timestamp 0
        self._measured_frame_count = frame_count
        self._vehicle = vehicle
        self._camera_cpu_s = 0.0
        images = (frame.image for frame in ReplaySource(lambda: open_source(str(path))))
        self._paced_frames = iter(PacedSource(_FixedRateSource(images), catch_up=False))
        self._camera = ReconnectingSource(lambda: LiveSource(self._read_image, str(path), _FPS), lambda _: None)

    def __iter__(self) -> Iterator[Frame]:
        self._camera.start()
        self.origin_s = time.monotonic()
        frames = iter(self._camera)
        yield from itertools.islice(frames, _WARM_UP_FRAME_COUNT)
        start_cpu_s = self._get_daemon_cpu_s()
        start_loop_cpu_s = time.thread_time()  # This generator runs on the thread of the daemon's main loop.
        start_s = time.monotonic()
        frame_count = self._measured_frame_count
        yield from itertools.islice(frames, frame_count)
        loop_cpu_s = time.thread_time() - start_loop_cpu_s
        background_cpu_s = self._get_daemon_cpu_s() - start_cpu_s - loop_cpu_s
        elapsed_s = time.monotonic() - start_s
        self.measurements = {
            "frames": frame_count,
            "fps": frame_count / elapsed_s,
            # The loop's part is scaled to `_FPS`, so that frames dropped on a busy machine do not lower the result.
            "cpu_percent": 100 * (_FPS * loop_cpu_s / frame_count + background_cpu_s / elapsed_s),
            "loop_ms": 1000 * loop_cpu_s / frame_count,
            "peak_memory_mb": read_peak_memory_mb(),
        }

    def close(self) -> None:
        self._camera.close()

    def _read_image(self) -> Image:
        image = next(self._paced_frames).image
        self._camera_cpu_s = time.thread_time()
        return image

    def _get_daemon_cpu_s(self) -> float:
        return time.process_time() - self._camera_cpu_s - self._vehicle.cpu_s


class SoakSource(Source):
    """Delivers the video at `path` in a loop without pacing, and measures memory growth over `frame_count` frames.

    Every twentieth pass is black, so that camera faults and face searches are exercised too.
    """

    def __init__(self, path: Path, frame_count: int) -> None:
        self.measurements: Measurements = {}
        self._measured_frame_count = frame_count
        with closing(open_source(str(path))) as source:
            self._clip = [to_grey(frame.image) for frame in itertools.islice(source, _MAX_SOAK_CLIP_S * _FPS)]

    def __iter__(self) -> Iterator[Frame]:
        images = itertools.cycle(19 * self._clip + [np.zeros_like(self._clip[0])] * len(self._clip))
        frames = iter(_FixedRateSource(image.copy() for image in images))
        frame_count = self._measured_frame_count
        yield from itertools.islice(frames, max(_WARM_UP_FRAME_COUNT, round(_SOAK_WARM_UP_FRACTION * frame_count)))
        start_memory_mb = _read_resident_memory_mb()
        yield from itertools.islice(frames, frame_count)
        self.measurements = {"frames": frame_count, "growth_mb": _read_resident_memory_mb() - start_memory_mb}


def _read_resident_memory_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6
