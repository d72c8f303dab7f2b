"""Frame processing that recovers from a failing tracker."""

import logging
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress

from edge.capture.source import Tick
from edge.config import TrackerSettings
from edge.daemon.status import InferenceStatistics
from edge.geometry.vehicle import Side
from edge.monitoring.rules import Rules
from edge.pipeline.processor import FrameProcessor, FrameResult, VehicleReader
from edge.profiles.profile import Profile

log = logging.getLogger(__name__)

_MIN_REBUILD_BACKOFF_S = 0.5
_MAX_REBUILD_BACKOFF_S = 30.0
_RECOVERY_S = 2.0  # The problem is cleared after this long without a failure.
_MAX_PROBLEM_LENGTH = 500


class TrackerSupervisor:
    """Runs a `FrameProcessor`, and rebuilds its tracker with backoff while it fails. Use it from one thread."""

    def __init__(self, settings: TrackerSettings, rules: Rules) -> None:
        self._settings = settings
        self._profile: Profile | None = None
        self._seat: Side | None = None
        self.processor = FrameProcessor(settings.build_tracker(), rules, self._record_failure)
        self._frame_count = 0
        self._processing_s = 0.0
        self._error_count = 0
        self._problem: str | None = None
        self._driver_choice = InferenceStatistics().driver_choice
        self._last_failure_s = -math.inf
        self._next_rebuild_s = math.inf
        self._backoff_s = _MIN_REBUILD_BACKOFF_S

    def get_statistics(self) -> InferenceStatistics:
        return InferenceStatistics(
            frame_count=self._frame_count,
            processing_s=self._processing_s,
            error_count=self._error_count,
            problem=self._problem,
            driver_choice=self._driver_choice,
        )

    def set_profile_and_seat(self, profile: Profile | None, seat: Side | None) -> None:
        """Apply whichever has changed. A reconnection loads an equal `profile`, which must not reset learned state."""
        if profile is not self._profile:
            if not are_profiles_equal(profile, self._profile):
                log.info("camera profile: %s", profile.camera.name if profile else "none")
                self.processor.tracker.profile = profile
                self.processor.change_camera()
            self._profile = profile
        if seat != self._seat:
            self.processor.tracker.seat = self._seat = seat

    def process_ticks(self, ticks: Iterable[Tick], read_vehicle: VehicleReader) -> Iterator[tuple[Tick, FrameResult]]:
        """Yield each tick with its result, as `FrameProcessor.process_ticks` does."""
        for tick, result in self.processor.process_ticks(map(self._rebuild_tracker_if_due, ticks), read_vehicle):
            if tick.image is not None:
                self._frame_count += 1
                self._processing_s += result.processing_s
                if self._last_failure_s != tick.t_s:
                    self._record_success(tick.t_s)
            yield tick, result

    def close(self) -> None:
        with suppress(Exception):  # A GPU that has failed may also fail to close.
            self.processor.tracker.close()

    def _rebuild_tracker_if_due(self, tick: Tick) -> Tick:
        if tick.image is None or tick.t_s < self._next_rebuild_s:
            return tick
        self._backoff_s = min(2 * self._backoff_s, _MAX_REBUILD_BACKOFF_S)
        self._next_rebuild_s = tick.t_s + self._backoff_s
        self.close()
        try:
            self.processor.tracker = self._settings.build_tracker(self._profile, self._seat)
        except Exception as error:  # The backends' exceptions share no base class.
            self._record_failure(tick.t_s, error)
        return tick

    def _record_success(self, t_s: float) -> None:
        self._next_rebuild_s = math.inf
        if self._problem and t_s - self._last_failure_s > _RECOVERY_S:
            self._problem = None
            self._backoff_s = _MIN_REBUILD_BACKOFF_S
            log.info("inference: working")
        self._driver_choice = self.processor.tracker.driver_choice

    def _record_failure(self, t_s: float, error: Exception) -> None:
        self._error_count += 1
        self._last_failure_s = t_s
        self._next_rebuild_s = min(self._next_rebuild_s, t_s + self._backoff_s)
        if not self._problem:
            self._problem = " ".join(str(error).split())[:_MAX_PROBLEM_LENGTH] or type(error).__name__
            log.warning("inference: %s", self._problem)


def are_profiles_equal(first: Profile | None, second: Profile | None) -> bool:
    return _to_comparable(first) == _to_comparable(second)


def _to_comparable(profile: Profile | None) -> object:
    if profile is None:
        return None
    lens = profile.camera.size_px, profile.camera.matrix.tolist(), profile.camera.distortion.tolist()
    return lens, profile.identity, profile.capture_mode, profile.mount, profile.driver, profile.correction
