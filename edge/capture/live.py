"""Cameras and network streams."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2

from edge.array_types import Image
from edge.capture.infrared import RawGreyConverter
from edge.capture.presets import FOURCCS, CameraMode
from edge.capture.source import TICK_S, Frame, Tick, TickSource, sanitize_fps
from edge.capture.source_names import make_missing_camera_error
from edge.errors import DmsError
from edge.fileio.redaction import redact_credentials

TIMEOUT_S = 10.0
# A read fails at an undecodable frame just as at the end of a stream. On a dead stream, reads either fail at once,
# which reaches the count within milliseconds, or block until a timeout, which exceeds the duration.
_MAX_FAILED_READ_COUNT = 100
_MAX_FAILURE_DURATION_S = 5.0
_PIXEL_FORMATS_BY_FOURCC = {cv2.VideoWriter.fourcc(*code): name for name, code in FOURCCS.items()}

ImageConverter = Callable[[Image], Image]


class LiveSource(TickSource):
    """Reads images on a background thread and keeps only the newest, so that a slow consumer never lags behind."""

    is_live = True

    def __init__(
        self,
        read_image: Callable[[], Image | None],
        name: str,
        fps: float,
        release: Callable[[], None] = lambda: None,
        timeout_s: float = TIMEOUT_S,
    ) -> None:
        """Start calling `read_image`, which blocks until the next image and returns None if the read fails.

        Isolated failures are skipped, and persistent ones end the source. The same thread then calls `release`.
        `name` appears in errors, so it must contain no password.
        """
        self.fps = fps
        self._name = name
        self._timeout_s = timeout_s
        self._condition = threading.Condition()
        self._newest_frame: Frame | None = None
        self._has_ended = False
        self._has_delivered = False
        self._last_frame_s = time.monotonic()
        self._thread = threading.Thread(
            target=self._run_read_loop, args=(read_image, release), name="capture", daemon=True
        )
        self._thread.start()

    def iter_ticks(self) -> Iterator[Tick]:
        while (frame := self.poll_frame(self._timeout_s)) is None:
            pass
        origin_s = frame.t_s
        while True:
            yield Tick(frame.image, frame.t_s - origin_s) if frame else Tick(None, time.monotonic() - origin_s)
            frame = self.poll_frame(self._timeout_s)

    def poll_frame(self, stall_timeout_s: float) -> Frame | None:
        """Return the newest frame, stamped by the monotonic clock, or None if none arrives within `TICK_S`.

        Raises DmsError if the source has ended, or if its last frame is older than `stall_timeout_s`. Until the first
        frame, the constructor's `timeout_s` applies instead.
        """
        with self._condition:
            if self._newest_frame is None and not self._has_ended:
                self._condition.wait(TICK_S)
            frame = self._newest_frame
            self._newest_frame = None
            has_ended = self._has_ended
        if frame:
            self._has_delivered = True
            self._last_frame_s = frame.t_s
            return frame
        timeout_s = stall_timeout_s if self._has_delivered else self._timeout_s
        if has_ended or time.monotonic() - self._last_frame_s > timeout_s:
            problem = "has stopped delivering frames" if self._has_delivered else "delivers no frames"
            raise DmsError(f"{self._name} {problem}. Check its connection, and that no other program is using it.")
        return None

    def close(self) -> None:
        self._has_ended = True
        # The process can crash if the thread is still inside OpenCV when Python exits.
        self._thread.join(self._timeout_s)

    def _run_read_loop(self, read_image: Callable[[], Image | None], release: Callable[[], None]) -> None:
        failed_read_count = 0
        last_success_s = time.monotonic()
        try:
            while not self._has_ended:
                image = read_image()
                now_s = time.monotonic()
                if image is None:
                    failed_read_count += 1
                    if failed_read_count >= _MAX_FAILED_READ_COUNT or now_s - last_success_s > _MAX_FAILURE_DURATION_S:
                        break
                    continue
                failed_read_count = 0
                last_success_s = now_s
                with self._condition:
                    self._newest_frame = Frame(image, now_s)
                    self._condition.notify()
        finally:
            with self._condition:
                self._has_ended = True
                self._condition.notify()
            release()


def open_device(path: Path, mode: CameraMode) -> LiveSource:
    """Open the V4L2 device at `path`, requesting `mode`."""
    if not path.exists():
        raise make_missing_camera_error(path)
    if not os.access(path, os.R_OK | os.W_OK):
        raise DmsError(f"no permission to use {path}. Run `sudo usermod -aG video $USER`, then log in again.")
    capture = cv2.VideoCapture(str(path.resolve()), cv2.CAP_V4L2)
    # The order matters: the available sizes depend on the pixel format, and the frame rates on the size.
    if mode.pixel_format:
        capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*FOURCCS[mode.pixel_format]))
    if mode.size_px:
        capture.set(cv2.CAP_PROP_FRAME_WIDTH, mode.size_px[0])
        capture.set(cv2.CAP_PROP_FRAME_HEIGHT, mode.size_px[1])
    if mode.fps:
        capture.set(cv2.CAP_PROP_FPS, mode.fps)
    _check_opened(capture, str(path), "Check that it is a camera, and that no other program is using it.")
    actual_format = _PIXEL_FORMATS_BY_FOURCC.get(int(capture.get(cv2.CAP_PROP_FOURCC)))
    if mode.pixel_format not in (None, actual_format):
        capture.release()
        raise DmsError(
            f"{path} does not support the pixel format {mode.pixel_format}. "
            f"List its formats with: v4l2-ctl -d {path} --list-formats"
        )
    convert = None
    if actual_format in ("grey", "y10", "y12", "y16"):
        capture.set(cv2.CAP_PROP_CONVERT_RGB, 0)
        size_px = int(capture.get(cv2.CAP_PROP_FRAME_WIDTH)), int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT))
        convert = RawGreyConverter(size_px, is_16_bit=actual_format != "grey")
    return _start_capture(capture, str(path), convert)


def open_url(url: str) -> LiveSource:
    timeout_ms = int(TIMEOUT_S * 1000)
    parameters = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, timeout_ms, cv2.CAP_PROP_READ_TIMEOUT_MSEC, timeout_ms]
    # Each additional decoder thread adds one frame of latency. OpenCV 4.6 lacks this property.
    if hasattr(cv2, "CAP_PROP_N_THREADS"):
        parameters += [cv2.CAP_PROP_N_THREADS, 1]
    capture = cv2.VideoCapture(url, cv2.CAP_FFMPEG, parameters)
    name = redact_credentials(url)
    _check_opened(capture, name, "Check the address, the password and the network.")
    return _start_capture(capture, name)


def open_pipeline(pipeline: str) -> LiveSource:
    """Open a GStreamer pipeline, appending a BGR appsink if `pipeline` has none."""
    if not cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
        raise DmsError(
            "this OpenCV build has no GStreamer support, which a pipeline requires. "
            "Use the system's OpenCV: see docs/devices.md."
        )
    if "appsink" not in pipeline:
        pipeline += " ! videoconvert ! video/x-raw,format=BGR ! appsink max-buffers=1 drop=true sync=false"
    capture = cv2.VideoCapture(pipeline, cv2.CAP_GSTREAMER)
    name = f"the pipeline `{redact_credentials(pipeline)}`"
    _check_opened(capture, name, "Test it with gst-launch-1.0.")
    return _start_capture(capture, name)


def _check_opened(capture: cv2.VideoCapture, name: str, remedy: str) -> None:
    if not capture.isOpened():
        raise DmsError(f"cannot open {name}. {remedy}")


def _start_capture(capture: cv2.VideoCapture, name: str, convert: ImageConverter | None = None) -> LiveSource:
    def read_image() -> Image | None:
        try:
            succeeded, image = capture.read()
            if not succeeded:
                return None
            return convert(image) if convert else image
        except (cv2.error, ValueError):  # Some drivers raise when unplugged, and `convert` does on a truncated buffer.
            return None

    return LiveSource(read_image, name, sanitize_fps(capture.get(cv2.CAP_PROP_FPS)), capture.release)
