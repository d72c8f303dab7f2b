"""The public Python API for alerts."""

import math
from collections.abc import Mapping
from numbers import Real
from os import PathLike

import numpy as np

from edge.array_types import Image
from edge.autotune.selection import AUTO
from edge.capture.source import Tick
from edge.errors import DmsError
from edge.fileio.settings_parser import convert_settings
from edge.monitoring.events import Event
from edge.monitoring.rules import Rules
from edge.monitoring.standby import VehicleSignals
from edge.pipeline.processor import FrameProcessor, FrameResult
from edge.profiles.profile import Profile
from edge.tracking.pose_filter import DEFAULT_FILTER, DEFAULT_WINDOW
from edge.tracking.tracker import FaceTracker, check_timestamp

# A coarse clock can give a few frames the same timestamp.
_MAX_REPEATED_TIMESTAMP_COUNT = 30


class DriverMonitor:
    """Tracks the driver in a video and raises alerts. Use one for each camera, from one thread at a time.

    `rules` maps keys of the configuration's `rules` section to values. The other arguments are `FaceTracker`'s, and
    `identity=True` enables the `driver_changed` event.
    """

    def __init__(
        self,
        camera: str | PathLike[str] | Profile | None = None,
        models: str | PathLike[str] | None = None,
        backend: str = AUTO,
        *,
        precision: str = AUTO,
        filter: str = DEFAULT_FILTER,
        window: int = DEFAULT_WINDOW,
        seat: str | None = None,
        identity: bool = False,
        threads: int = 1,
        rules: Mapping[str, object] | None = None,
    ) -> None:
        self._rules = convert_settings({} if rules is None else rules, Rules, "rules")
        self._tracker = FaceTracker(
            camera,
            models,
            backend,
            precision=precision,
            filter=filter,
            window=window,
            seat=seat,
            identity=identity,
            threads=threads,
        )
        self._processor = FrameProcessor(self._tracker, self._rules)
        self._profile = self._tracker.profile
        self._last_t_s = -math.inf
        self._repeat_count = 0

    @property
    def tracker(self) -> FaceTracker:
        """The underlying tracker, for its `profile`, `seat`, `driver_choice` and `backends`."""
        return self._tracker

    def update(
        self, image: Image | None, t: float, *, speed_kmh: float | None = None, ignition: bool | None = None
    ) -> FrameResult:
        """Process a BGR or grey frame taken at `t` seconds. Pass `image=None` while the camera delivers nothing.

        `speed_kmh` and `ignition` apply to this frame only. An unknown speed, None or NaN, counts as moving.
        """
        t_s = check_timestamp(t)
        if t_s < self._last_t_s:
            raise DmsError(
                f"t is {t_s:g}, earlier than the previous frame's {self._last_t_s:g}. "
                "Use a monotonic clock, or call finish() before another video."
            )
        self._repeat_count = self._repeat_count + 1 if t_s == self._last_t_s else 0
        if self._repeat_count > _MAX_REPEATED_TIMESTAMP_COUNT:
            raise DmsError(
                f"t has been {t_s:g} for {self._repeat_count} frames, so no alert can be timed. "
                "Pass each frame's own time in seconds, such as index / fps or time.monotonic()."
            )
        vehicle = _make_vehicle_signals(speed_kmh, ignition)
        if self._tracker.profile is not self._profile:  # the angles now have another reference
            self._profile = self._tracker.profile
            self._processor.change_camera()
        ((_, result),) = self._processor.process_ticks((Tick(image, t_s),), lambda _: vehicle)
        self._last_t_s = t_s
        return result

    def finish(self) -> tuple[Event, ...]:
        """End the run and return an end event for each active alert. The next `update` starts a new run."""
        events = self._processor.engine.stop()
        self._tracker.reset()
        self._processor = FrameProcessor(self._tracker, self._rules)
        self._last_t_s = -math.inf
        return tuple(events)

    def close(self) -> None:
        """Release the GPU now. Otherwise that happens when the monitor is garbage-collected."""
        self._tracker.close()


def _make_vehicle_signals(speed_kmh: object, ignition: object) -> VehicleSignals:
    if speed_kmh is not None and (isinstance(speed_kmh, bool) or not isinstance(speed_kmh, (float, Real))):
        raise DmsError(f"speed_kmh: invalid value {speed_kmh!r}; expected a number in km/h, or None if unknown.")
    if ignition is not None and not (isinstance(ignition, (int, np.bool_, np.integer)) and ignition in (0, 1)):
        raise DmsError(f"ignition: invalid value {ignition!r}; expected True, False, or None if unknown.")
    known_speed_kmh = float(speed_kmh) if speed_kmh is not None and math.isfinite(speed_kmh) else None
    return VehicleSignals(known_speed_kmh, None if ignition is None else bool(ignition))
