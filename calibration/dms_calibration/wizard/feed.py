"""The wizard's frames: a camera that is reopened when it fails, or a recording that is played in a loop."""

import threading
import time
from collections.abc import Callable, Iterator

from edge.array_types import Image
from edge.capture import Frame, Source, open_source
from edge.capture.paced import PacedSource
from edge.capture.reconnecting import ReconnectingSource
from edge.capture.replay import ReplaySource
from edge.errors import DmsError

_FAULT_PAUSE_S = 2.0
_STILL_IMAGE_DURATION_S = 1.5  # This is long enough for the wizard to accept the board as stationary.
_REPEAT_INTERVAL_S = 0.1


class FrameFeed:
    def __init__(self, name: str, size_px: tuple[int, int] | None) -> None:
        """Open the source `name`, requesting `size_px` from a camera.

        The first frame is read here, so that a source that never works raises DmsError instead of giving a blank page.
        """
        self.fps: float | None = None  # None for a recording
        self._name = name
        self._requested_size_px = size_px
        self._stop_requested = threading.Event()
        self._camera_problem: str | None = None
        first_source = self._open_source()
        try:
            height_px, width_px = next(iter(first_source)).image.shape[:2]
        except BaseException:
            first_source.close()
            raise
        self.size_px = width_px, height_px
        self._source: Source
        if first_source.is_live:
            self.fps = round(first_source.fps, 2)
            open_cameras = [first_source]  # The first connection reuses it, because opening a camera is slow.
            self._source = ReconnectingSource(
                lambda: open_cameras.pop() if open_cameras else self._open_source(), self._set_camera_problem
            )
            self._source.start()
        else:
            first_source.close()
            self._source = PacedSource(_RepeatedFrames(ReplaySource(self._open_source)), catch_up=False)

    def deliver_frames(self, on_frame: Callable[[Frame], None], on_fault: Callable[[str], None]) -> None:
        """Pass frames to `on_frame` and error messages to `on_fault` until `stop` is called.

        The frames' timestamps are those of the monotonic clock.
        """
        while not self._stop_requested.is_set():
            try:
                for image, _ in self._source.iter_ticks():
                    if self._stop_requested.is_set():
                        return
                    if image is not None:
                        self._check_size(image)
                        on_frame(Frame(image, time.monotonic()))
                    elif problem := self._camera_problem:
                        on_fault(problem)
            except DmsError as error:  # The frame size has changed, or the recording is damaged.
                on_fault(str(error))
                if isinstance(self._source, ReconnectingSource):
                    self._source.request_reconnect(error)
                self._stop_requested.wait(_FAULT_PAUSE_S)

    def stop(self) -> None:
        self._stop_requested.set()

    def close(self) -> None:
        self._source.close()

    def _open_source(self) -> Source:
        return open_source(self._name, 1 / _STILL_IMAGE_DURATION_S, self._requested_size_px)

    def _set_camera_problem(self, problem: str | None) -> None:
        self._camera_problem = problem

    def _check_size(self, image: Image) -> None:
        height_px, width_px = image.shape[:2]
        if (width_px, height_px) != self.size_px:
            raise DmsError(
                f"the frame size changed from {self.size_px[0]}×{self.size_px[1]} to {width_px}×{height_px}. "
                "Use one capture mode throughout."
            )


class _RepeatedFrames(Source):
    """Repeats each frame of a slow `source` about every `_REPEAT_INTERVAL_S`, with evenly spaced timestamps."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._repeat_count = max(1, round(1 / source.fps / _REPEAT_INTERVAL_S))
        self.fps = source.fps * self._repeat_count

    def __iter__(self) -> Iterator[Frame]:
        images = (frame.image for frame in self._source for _ in range(self._repeat_count))
        return (Frame(image, index / self.fps) for index, image in enumerate(images))
