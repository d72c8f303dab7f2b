"""Drowsiness: PERCLOS, blinks, yawns and repeated microsleeps."""

import math

from edge.monitoring.events import EventTracker
from edge.monitoring.rules import Rules
from edge.monitoring.timers import SlidingSum

_EYES_WINDOW_S = 60.0
_EPISODE_WINDOW_S = 300.0
_MIN_VISIBLE_S = 30.0
_VISIBLE_BATCH_S = 0.25
# `drowsy` ends below this fraction of the PERCLOS threshold.
_RECOVERY_FRACTION = 2 / 3


class FatigueEstimator:
    """The closure detector and the mouth analyzer add to the public sums."""

    def __init__(self, events: EventTracker) -> None:
        self._events = events
        self.closed_s = SlidingSum()
        self.blink_durations_s = SlidingSum()
        self.yawns = SlidingSum()
        self.microsleeps = SlidingSum()
        self.perclos_percent: float | None = None
        self.blinks_per_min: float | None = None
        self.blink_duration_s: float | None = None
        self._visible_s = SlidingSum()
        self._pending_visible_s = 0.0
        self._last_evidence_s = -math.inf

    def reset(self) -> None:
        """Discard the history, as for another driver."""
        for window in (self.closed_s, self.blink_durations_s, self.yawns, self.microsleeps, self._visible_s):
            window.clear()
        self._pending_visible_s = 0.0
        self.perclos_percent = self.blinks_per_min = self.blink_duration_s = None

    def compute_percent(self, rules: Rules) -> float | None:
        """Return the fatigue level, where 50 is the threshold of `drowsy`, or None if it is unknown."""
        ratio = max(self.yawns.total / rules.drowsy_yawns, self.microsleeps.total / rules.drowsy_microsleeps)
        if self.perclos_percent is None:
            return None if ratio < 1 else min(100.0, 50 * ratio)
        return min(100.0, 50 * max(ratio, self.perclos_percent / rules.drowsy_perclos_percent))

    def update_measures(self, t_s: float, visible_s: float) -> None:
        """Advance the windows to `t_s`. The eyes were visible for `visible_s` since the previous call."""
        self._pending_visible_s += visible_s
        if self._pending_visible_s >= _VISIBLE_BATCH_S:
            self._visible_s.add_amount(t_s, self._pending_visible_s)
            self._pending_visible_s = 0.0
        for window in (self.closed_s, self.blink_durations_s, self._visible_s):
            window.drop_expired(t_s, _EYES_WINDOW_S)
        self.yawns.drop_expired(t_s, _EPISODE_WINDOW_S)
        self.microsleeps.drop_expired(t_s, _EPISODE_WINDOW_S)
        total_visible_s = self._visible_s.total + self._pending_visible_s
        blink_count = len(self.blink_durations_s.items)
        is_known = total_visible_s >= _MIN_VISIBLE_S
        self.perclos_percent = min(100.0, 100 * self.closed_s.total / total_visible_s) if is_known else None
        self.blinks_per_min = 60 * blink_count / total_visible_s if is_known else None
        self.blink_duration_s = self.blink_durations_s.total / blink_count if blink_count else None

    def update_alert(self, t_s: float, are_eyes_visible: bool, may_start: bool, rules: Rules) -> None:
        """Start or end `drowsy`. Call it only while the face is visible, so that hiding it ends nothing."""
        perclos_percent = self.perclos_percent
        if reason := self._find_evidence(rules):
            self._last_evidence_s = t_s
            if may_start:
                self._events.start_event("drowsy", t_s, reason)
        elif perclos_percent is None:
            if t_s - self._last_evidence_s > _EPISODE_WINDOW_S:
                self._events.end_event("drowsy", "expired")
        elif are_eyes_visible and perclos_percent < _RECOVERY_FRACTION * rules.drowsy_perclos_percent:
            self._events.end_event("drowsy", "recovered")

    def _find_evidence(self, rules: Rules) -> str | None:
        if self.perclos_percent is not None and self.perclos_percent >= rules.drowsy_perclos_percent:
            return "perclos"
        if self.microsleeps.total >= rules.drowsy_microsleeps:
            return "microsleeps"
        return "yawns" if self.yawns.total >= rules.drowsy_yawns else None
