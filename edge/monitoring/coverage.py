"""The notices that say that the driver cannot be monitored: `driver_unseen` and `eyes_unseen`."""

from edge.monitoring.events import EventTracker
from edge.monitoring.eyelids import EyelidState
from edge.monitoring.observation import Observation
from edge.monitoring.rules import Rules
from edge.monitoring.timers import AbsenceTimer, has_elapsed

# The driving time after which a forward pose that has not settled is reported.
_MAX_UNSETTLED_S = 60.0


class CoverageMonitor:
    def __init__(self, events: EventTracker) -> None:
        self._events = events
        self._eyelid_movement_count = 0
        self._motionless_s = 0.0  # the time with open eyes since an eyelid last moved
        self.reset_absences()

    def reset_absences(self) -> None:
        self._pose_missing = AbsenceTimer()
        self._eyes_missing = AbsenceTimer()

    def update_eyes(self, t_s: float, dt_s: float, eyelids: EyelidState, movement_count: int, rules: Rules) -> None:
        """Process a frame with a face. `movement_count` rises with each eyelid movement."""
        is_missing = eyelids == "unseen"
        self._eyes_missing.update(t_s, dt_s, is_missing)
        if self._eyes_missing.since_s is None:
            self._events.end_event("eyes_unseen", "recovered", self._eyes_missing.last_missing_s)
        elif is_missing and has_elapsed(self._eyes_missing.missing_s, rules.eyes_unseen_s):
            self._events.start_event("eyes_unseen", self._eyes_missing.since_s)
        if movement_count > self._eyelid_movement_count:
            self._motionless_s = 0.0
        elif eyelids == "open":
            self._motionless_s += dt_s
        self._eyelid_movement_count = movement_count

    def update_driver(
        self, t_s: float, dt_s: float, observation: Observation | None, unsettled_s: float, rules: Rules
    ) -> None:
        """Process any tick. `unsettled_s` is the driving time without a settled forward pose."""
        is_missing = observation is None or observation.axes is None
        timer = self._pose_missing
        timer.update(t_s, dt_s, is_missing)
        if is_missing and timer.since_s is not None and has_elapsed(t_s - timer.since_s, rules.driver_unseen_s):
            self._events.start_event("driver_unseen", timer.since_s, "pose_uncertain" if observation else "no_face")
        elif has_elapsed(self._motionless_s, rules.no_blink_s):
            self._events.start_event("driver_unseen", t_s - self._motionless_s, "no_blink")
        elif unsettled_s >= _MAX_UNSETTLED_S:
            self._events.start_event("driver_unseen", t_s - unsettled_s, "forward_unknown")
        elif timer.since_s is None:
            was_just_missing = t_s - timer.last_missing_s < rules.driver_unseen_s
            self._events.end_event("driver_unseen", "recovered", timer.last_missing_s if was_just_missing else None)

    def start_outage(self, last_frame_s: float) -> None:
        """Count the driver as unseen since `last_frame_s`."""
        self._pose_missing.update(last_frame_s, 0.0, True)
