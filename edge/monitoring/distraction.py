"""Glances away from the road: one long, or many short.

    none ──► away ──► out_of_view
      │  ◄──  │           │
      └───────┼──────────►│  the head was moving away when it was lost
              ◄───────────┘

A glance that is `out_of_view` goes on until the driver is seen again.
"""

from typing import Literal

from edge.monitoring.events import EndReason, EventTracker
from edge.monitoring.rules import Rules
from edge.monitoring.timers import RECOVERY_S, ConditionTimer, SlidingSum, has_elapsed

GlanceState = Literal["none", "away", "out_of_view"]

# A shorter return does not end a glance: it is noise, or the eyes sweeping across the road.
_MIN_RETURN_S = 0.2
# A glance is established once precise poses have shown it for this long.
_MIN_ESTABLISHED_S = 0.15
# A glance that is not established is discarded once the gaze has been unknown for this long.
_UNKNOWN_TIMEOUT_S = 1.0


class DistractionDetector:
    def __init__(self, events: EventTracker) -> None:
        self._events = events
        self.state: GlanceState = "none"
        self.unresponsive_onset_s: float | None = None
        self.percent = 0.0  # 100 at either threshold
        self._road_timer = ConditionTimer()
        self._return_timer = ConditionTimer()
        self._away_s = SlidingSum()
        self._last_t_s: float | None = None
        self._last_away_s = 0.0
        self._is_counting = False
        self._precise_since_s: float | None = None
        self._is_established = False
        self._timer_start_s: float | None = None
        self._warned_s: float | None = None

    @property
    def is_alerting(self) -> bool:
        return self._events.is_active("long_distraction") or self._events.is_active("short_distraction")

    def update(
        self, t_s: float, is_away: bool, is_on_road: bool, is_precise: bool, limit_s: float | None, rules: Rules
    ) -> None:
        """Process a frame with a known gaze. `limit_s` is the longest glance, or None if no warning may start."""
        road_s = self._road_timer.update(t_s, is_on_road)
        return_s = self._return_timer.update(t_s, not is_away)
        if is_away:
            self.state = "away"
            self._last_away_s = t_s
            if is_precise:
                self._precise_since_s = t_s if self._precise_since_s is None else self._precise_since_s
                self._is_established |= has_elapsed(t_s - self._precise_since_s, _MIN_ESTABLISHED_S)
        elif self.state != "none" and has_elapsed(return_s, _MIN_RETURN_S):
            self._end_glance()
        self._advance_timers(t_s, is_away, limit_s, rules)
        if has_elapsed(road_s, RECOVERY_S):
            self._events.end_event("long_distraction", "recovered", self._road_timer.since_s)
            self.unresponsive_onset_s = None
        if has_elapsed(road_s, rules.short_distraction_reset_s):
            self._events.end_event("short_distraction", "recovered", self._road_timer.since_s)
            self._away_s.clear()

    def extrapolate_glance(self, t_s: float, has_departed: bool, limit_s: float | None, rules: Rules) -> None:
        """Advance to `t_s` with an unknown gaze. `has_departed` says that the head was lost while it moved away."""
        self._road_timer.reset()
        self._return_timer.reset()
        if has_departed or (self.state == "away" and (self._is_established or self.is_alerting)):
            self.state = "out_of_view"
            self._is_established = True
        elif self.state == "away" and t_s - self._last_away_s > _UNKNOWN_TIMEOUT_S:
            self._end_glance()
        self._advance_timers(t_s, self.state == "out_of_view", limit_s, rules)

    def pause_timers(self, t_s: float) -> None:
        """Stop the timers from the previous update to `t_s`, without resetting them."""
        if self._timer_start_s is not None and self._last_t_s is not None:
            self._timer_start_s += t_s - self._last_t_s
        self._last_t_s = t_s
        self._road_timer.reset()
        self._return_timer.reset()

    def end_alerts(self, reason: EndReason) -> None:
        self._events.end_event("long_distraction", reason)
        self._events.end_event("short_distraction", reason)
        self.unresponsive_onset_s = None
        self._is_counting = False
        self._away_s.clear()
        self._end_glance()

    def _end_glance(self) -> None:
        self.state = "none"
        self._is_established = False
        self._precise_since_s = self._timer_start_s = self._warned_s = None

    def _advance_timers(self, t_s: float, is_away: bool, limit_s: float | None, rules: Rules) -> None:
        if self._is_counting and self._last_t_s is not None:
            self._away_s.add_amount(t_s, t_s - self._last_t_s)
        self._last_t_s = t_s
        self._away_s.drop_expired(t_s, rules.short_distraction_window_s)
        self._is_counting = is_away and limit_s is not None
        if limit_s is None:
            self._timer_start_s = None
            self._away_s.clear()
            self.percent = 0.0
            return
        if is_away and self._timer_start_s is None:
            self._timer_start_s = t_s
        summed_fraction = self._away_s.total / rules.short_distraction_s if rules.short_distraction_s else 0.0
        glance_s = 0.0 if self._timer_start_s is None else t_s - self._timer_start_s
        self.percent = 100 * min(1.0, max(summed_fraction, glance_s / limit_s))
        if is_away:
            self._raise_alerts(t_s, glance_s, limit_s, rules)

    def _raise_alerts(self, t_s: float, glance_s: float, limit_s: float, rules: Rules) -> None:
        if has_elapsed(glance_s, limit_s):
            self._events.start_event("long_distraction", t_s - glance_s)
        is_sum_reached = rules.short_distraction_s and has_elapsed(self._away_s.total, rules.short_distraction_s)
        if is_sum_reached and not self._events.is_active("long_distraction"):
            first_t_s, first_amount_s = self._away_s.items[0]
            self._events.start_event("short_distraction", first_t_s - first_amount_s)
        if self._warned_s is None and self.is_alerting:
            self._warned_s = t_s
        is_unheeded = self._warned_s is not None and has_elapsed(t_s - self._warned_s, rules.unheeded_warning_s)
        if is_unheeded and self.unresponsive_onset_s is None:
            self.unresponsive_onset_s = t_s - glance_s
