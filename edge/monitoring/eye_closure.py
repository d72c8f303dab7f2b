"""Blinks, microsleep and sleep.

    open ──► brief ──► sustained ──► open
               ▲ │         ▲
               │ ▼         │ the budget is exhausted
             suppressed ───┘

A closure is `brief` until it has outlasted a blink, and `suppressed` while it has another explanation. One that has
outlasted a blink goes on while the eyes, the face or the frames are missing, until the eyes are seen to open.
"""

import math
from typing import Literal

from edge.monitoring.events import EndReason, EventTracker
from edge.monitoring.eyelids import EyelidState
from edge.monitoring.fatigue import FatigueEstimator
from edge.monitoring.rules import Rules
from edge.monitoring.suppression import SuppressionBudget, SuppressionCause
from edge.monitoring.timers import RECOVERY_S, ConditionTimer, has_elapsed

ClosureState = Literal["open", "brief", "suppressed", "sustained"]

MAX_BLINK_S = 0.5
_MIN_BLINK_S = 0.05
_MIN_SUSTAINED_S = MAX_BLINK_S + 0.01
# Eyes read as closed at the start of any reach to the floor, so a downward glance goes on unseen only after this long.
_MIN_CARRIED_GLANCE_S = 1.5
# A shorter reopening is a misread frame, and does not end a closure.
_MIN_REOPENING_S = 0.15
# A closure that does not go on unseen is discarded after this long.
_UNSEEN_TIMEOUT_S = 2.0
# Between a closed frame and one that is not, at most this much time counts as closed.
_MAX_TRANSITION_S = 0.1


class EyeClosureDetector:
    def __init__(self, events: EventTracker, fatigue: FatigueEstimator) -> None:
        self._events = events
        self._fatigue = fatigue
        self._budget = SuppressionBudget()
        self._open_timer = ConditionTimer()
        self.state: ClosureState = "open"
        self.onset_s = 0.0
        self.is_alerting = False
        self.unresponsive_onset_s: float | None = None
        self._was_closed = False
        self._was_head_sideways = False
        self._cause: SuppressionCause | None = None
        self._last_closed_s = -math.inf
        self._last_open_s = -math.inf
        self._closed_s = 0.0  # how long the eyes have been closed in this closure
        self._counted_s = 0.0  # the part of that since the last suppression
        self._charged_s = 0.0  # the part of it that the suppression budget has paid for
        self._perclos_s = 0.0  # the part of it that PERCLOS has not yet received
        self._timer_start_s = 0.0  # of a sustained closure
        self._is_repeated = False  # whether it began before the eyes had recovered from the previous one
        self._is_blink_reported = False
        self._is_microsleep_reported = False

    def is_blinking(self, t_s: float) -> bool:
        """Return whether the current closure began with fully reopened eyes, and could still be a blink."""
        is_short = t_s - self._last_open_s <= MAX_BLINK_S
        return self.state != "open" and is_short and not (self._is_repeated or self.is_alerting)

    def update(
        self,
        t_s: float,
        dt_s: float,
        eyelids: EyelidState,
        cause: SuppressionCause | None,
        is_head_sideways: bool,
        rules: Rules,
    ) -> None:
        """Process a frame. `cause` is what else could explain closed eyes in it."""
        is_closed = eyelids in ("closed", "one_closed")
        if self._was_closed and self.state != "open":
            self._accumulate_closed_time(t_s, dt_s if is_closed else min(dt_s, _MAX_TRANSITION_S))
        self._was_closed = is_closed
        open_s = self._open_timer.update(t_s, eyelids == "open")
        if eyelids == "open":
            self._last_open_s = t_s
            self._budget.credit_open_time(dt_s)
            self._process_open(t_s, open_s)
        elif is_closed:
            self._was_head_sideways = is_head_sideways
            self._process_closed(t_s, cause, rules)
        else:
            self.extrapolate_closure(t_s, rules)

    def extrapolate_closure(self, t_s: float, rules: Rules) -> None:
        """Advance to `t_s` without evidence about the eyes."""
        if self._open_timer.since_s is not None:  # the frames stopped while the eyes were open
            return
        if self.state == "open" and self.is_alerting:  # the eyes were lost before the recovery was complete
            self._start_closure(t_s)
        if self._is_carried():
            if self._cause and self.state == "suppressed" and not self._was_closed:
                self._closed_s = t_s - self.onset_s
                self._try_suppression(self._cause, rules)
                self._perclos_s = 0.0  # PERCLOS covers only the time in which the eyes are seen
            self._advance_timer(t_s, rules)
        elif t_s - self._last_closed_s >= _UNSEEN_TIMEOUT_S:
            self.state = "open"

    def note_outage(self) -> None:
        """Note that the frames have stopped for too long to interpolate between them."""
        if self._open_timer.since_s is not None:
            self.state = "open"
        self._open_timer.reset()
        self._was_closed = False

    def end_alerts(self, reason: EndReason, until_s: float | None = None) -> None:
        self._events.end_event("sleep", reason, until_s)
        self._events.end_event("microsleep", reason, until_s)
        self.state = "open"
        self.is_alerting = False
        self.unresponsive_onset_s = None

    def _is_carried(self) -> bool:
        """Return whether the current closure goes on while it cannot be seen."""
        if self.is_alerting:
            return True
        # Eyes read as closed at the oblique angle at which a rotating head is lost. That is timed as a glance.
        if self.state == "open" or self._was_head_sideways:
            return False
        if self.state == "suppressed":
            return self._closed_s >= (_MIN_CARRIED_GLANCE_S if self._cause == "downward_glance" else _MIN_SUSTAINED_S)
        return self.state == "sustained" or self._counted_s >= _MIN_SUSTAINED_S

    def _start_closure(self, t_s: float) -> None:
        self.state = "sustained" if self.is_alerting else "brief"
        self.onset_s = self._timer_start_s = t_s
        self._closed_s = self._counted_s = self._charged_s = self._perclos_s = 0.0
        self._is_repeated = t_s - self._last_closed_s < RECOVERY_S
        self._is_blink_reported = self._is_microsleep_reported = False

    def _accumulate_closed_time(self, t_s: float, dt_s: float) -> None:
        self._closed_s += dt_s
        if self.state != "suppressed":
            self._counted_s += dt_s
            self._perclos_s += dt_s
        # PERCLOS measures slow closures, so a closure counts once it has outlasted a blink, alone or in a series.
        if self._perclos_s and (self._counted_s > MAX_BLINK_S or self._is_repeated):
            self._fatigue.closed_s.add_amount(t_s, self._perclos_s)
            self._perclos_s = 0.0

    def _process_closed(self, t_s: float, cause: SuppressionCause | None, rules: Rules) -> None:
        if self.state == "open":
            self._start_closure(t_s)
        self._last_closed_s = t_s
        self._cause = cause
        if self.state == "suppressed" and cause is None:
            self.state = "brief"
        # A head or a jaw that drops after the eyes have closed is a sign of sleep, so `cause` applies only before that.
        if cause and self.state != "sustained" and self._counted_s <= MAX_BLINK_S:
            self._try_suppression(cause, rules)
        self._advance_timer(t_s, rules)

    def _try_suppression(self, cause: SuppressionCause, rules: Rules) -> None:
        # A blink needs no explanation, so it costs nothing, even if one eye is a frame behind the other.
        is_chargeable = self._closed_s > MAX_BLINK_S or self._is_repeated
        charge_s = self._closed_s - self._charged_s if is_chargeable else 0.0
        self._charged_s += charge_s
        is_within_budget = self._budget.charge_closure(cause, charge_s, rules.closure_allowance_s)
        self.state = "suppressed" if is_within_budget else "brief"
        # Without budget, the whole closure counts from its onset.
        self._counted_s = self._perclos_s = 0.0 if is_within_budget else self._closed_s

    def _advance_timer(self, t_s: float, rules: Rules) -> None:
        if self.state == "brief" and self._counted_s >= min(_MIN_SUSTAINED_S, rules.microsleep_s - _MIN_BLINK_S):
            self.state = "sustained"
            self._timer_start_s = t_s - self._counted_s
        if self.state == "sustained":
            self._raise_alerts(t_s, rules)

    def _process_open(self, t_s: float, open_s: float) -> None:
        if self.state != "open":
            self._report_blink(t_s)
            if has_elapsed(open_s, _MIN_REOPENING_S):
                self.state = "open"
        if self.is_alerting and has_elapsed(open_s, RECOVERY_S):
            self.end_alerts("recovered", self._open_timer.since_s)

    def _report_blink(self, t_s: float) -> None:
        duration_s = t_s - self.onset_s
        # A slow closure is a blink only if it was seen throughout, and had no other explanation.
        is_blink = duration_s <= MAX_BLINK_S or has_elapsed(self._counted_s, duration_s)
        if is_blink and has_elapsed(duration_s, _MIN_BLINK_S) and not (self._is_blink_reported or self.is_alerting):
            self._events.start_event("blink", self.onset_s)
            self._events.end_event("blink", "recovered")
            self._fatigue.blink_durations_s.add_amount(t_s, duration_s)
        self._is_blink_reported = True

    def _raise_alerts(self, t_s: float, rules: Rules) -> None:
        duration_s = t_s - self._timer_start_s
        if has_elapsed(duration_s, rules.microsleep_s):
            self.is_alerting = True
            self._events.start_event("microsleep", self.onset_s)
            if not self._is_microsleep_reported:
                self._is_microsleep_reported = True
                self._fatigue.microsleeps.add_amount(t_s, 1)
        if has_elapsed(duration_s, rules.sleep_s):
            self._events.start_event("sleep", self.onset_s)
        is_unresponsive = self.is_alerting and has_elapsed(t_s - self.onset_s, rules.unresponsive_s)
        if is_unresponsive and self.unresponsive_onset_s is None:
            self.unresponsive_onset_s = self.onset_s
