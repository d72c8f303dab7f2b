"""Repeated playback of a recording."""

from collections.abc import Callable, Iterator
from contextlib import closing

from edge.capture.source import Frame, Source


class ReplaySource(Source):
    """Delivers the recording that `open_recording` returns, reopening it at each end if `loop` is true.

    Timestamps keep increasing from one pass to the next. The iterator owns the open recording, so `close` does nothing
    and is safe on any thread.
    """

    def __init__(self, open_recording: Callable[[], Source], loop: bool = True) -> None:
        """Open the recording once, so that an invalid one raises DmsError here."""
        self._open_recording = open_recording
        self._loop = loop
        with closing(open_recording()) as recording:
            self.fps = recording.fps

    def __iter__(self) -> Iterator[Frame]:
        offset_s = 0.0
        while True:
            with closing(self._open_recording()) as recording:
                for image, t_s in recording:
                    yield Frame(image, offset_s + t_s)
                offset_s += t_s + 1 / recording.fps
            if not self._loop:
                return
