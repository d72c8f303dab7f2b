"""Playback of a recording in real time."""

import time
from collections.abc import Iterator

from edge.capture.source import TICK_S, Source, Tick, TickSource


class PacedSource(TickSource):
    """Delivers each frame of `source` no earlier than its timestamp, counted from the start of iteration.

    No frame is dropped. After a delay, frames follow without a pause until they are on schedule again; with
    `catch_up=False` the schedule moves instead, so that playback is never faster than real time.
    """

    def __init__(self, source: Source, catch_up: bool = True) -> None:
        self.fps = source.fps
        self.frame_count = source.frame_count
        self._source = source
        self._catch_up = catch_up

    def iter_ticks(self) -> Iterator[Tick]:
        origin_s = time.monotonic()
        for image, t_s in self._source:
            while (wait_s := origin_s + t_s - time.monotonic()) > 2 * TICK_S:
                time.sleep(TICK_S)
                yield Tick(None, time.monotonic() - origin_s)
            if wait_s > 0:
                time.sleep(wait_s)
            elif not self._catch_up:
                origin_s -= wait_s
            yield Tick(image, t_s)

    def close(self) -> None:
        self._source.close()
