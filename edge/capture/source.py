"""The interface that every source of frames implements."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

from edge.array_types import Image

DEFAULT_FPS = 30.0
FPS_RANGE = (0.1, 500.0)
TICK_S = 0.15  # The interval of empty ticks. It exceeds the frame interval at 10 fps.


class Frame(NamedTuple):
    image: Image
    t_s: float  # since the first frame


class Tick(NamedTuple):
    """A frame, or only a timestamp (`image=None`) while a live source delivers no frames."""

    image: Image | None
    t_s: float


class Source(ABC):
    """Iteration yields frames with increasing timestamps, and raises DmsError if the source fails."""

    is_live = False
    fps = DEFAULT_FPS
    frame_count: int | None = None  # an estimate, for progress display

    @abstractmethod
    def __iter__(self) -> Iterator[Frame]: ...

    def iter_ticks(self) -> Iterator[Tick]:
        """Yield each frame and, while a live source delivers none, an empty tick every `TICK_S`."""
        return map(Tick._make, self)

    def close(self) -> None:  # noqa: B027
        """Release the file or device."""


class TickSource(Source):
    """A source that runs in real time. It implements `iter_ticks`, and iteration omits the empty ticks."""

    @abstractmethod
    def iter_ticks(self) -> Iterator[Tick]: ...

    def __iter__(self) -> Iterator[Frame]:
        return (Frame(image, t_s) for image, t_s in self.iter_ticks() if image is not None)


def sanitize_fps(reported_fps: float) -> float:
    """Replace an implausible `reported_fps`. Devices and containers report 0, NaN or their clock rate for "unknown"."""
    return reported_fps if FPS_RANGE[0] <= reported_fps <= FPS_RANGE[1] else DEFAULT_FPS
