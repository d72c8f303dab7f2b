"""Yawns, and the mouth movements that can explain closed eyes. Gaps are in nose lengths."""

import math

from edge.monitoring.events import EventTracker
from edge.monitoring.observation import MouthShape
from edge.monitoring.rules import Rules
from edge.monitoring.timers import ConditionTimer, SlidingSum, has_elapsed

# Speech reaches a gap of about 0.15, a laugh 0.2 to 0.7, and a yawn 0.5 to 1.5.
_YAWN_START_GAP = 0.45
_YAWN_END_GAP = 0.3
_YAWN_END_DELAY_S = 0.1
# A yawn is one slow opening. A gap that falls to this fraction of its peak before the yawn is confirmed is a syllable.
_SYLLABLE_FRACTION = 0.6
# A yawn opens the mouth downwards, while a laugh also pulls its corners apart. So a wider mouth must be taller.
_NARROW_WIDTH = 0.60
_NARROW_MIN_ASPECT_RATIO = 0.45
_WIDE_WIDTH = 0.68
_WIDE_MIN_ASPECT_RATIO = 0.60
_MIN_YAWN_SHAPE_S = 0.3

# An expression is a gap or a width well above this driver's resting one. Parted lips, and the landmarks that the
# network estimates behind a mask, are constant and so are not an expression.
_EXPRESSION_MIN_GAP = 0.2
_EXPRESSION_MIN_RISE = 0.12
_SMILE_MIN_GAP = 0.1
_SMILE_MIN_WIDENING = 0.04
_MAX_RESTING_GAP = 0.35
_RESTING_RISE_TIME_CONSTANT_S = 10.0
_RESTING_FALL_TIME_CONSTANT_S = 1.0
# The mouth closes for this long between the bursts of a laugh.
_EXPRESSION_GAP_S = 0.4
# Eyes that an expression has closed can stay so for this long after it.
_EXPRESSION_HOLD_S = 2.0


class MouthAnalyzer:
    def __init__(self, events: EventTracker, yawns: SlidingSum) -> None:
        """Each yawn adds 1 to `yawns`."""
        self._events = events
        self._yawns = yawns
        self._resting_gap: float | None = None
        self._resting_width: float | None = None
        self._last_expression_s = -math.inf
        self._narrow_timer = ConditionTimer()
        self._opened_s: float | None = None
        self._peak_gap = 0.0
        self._yawn_shape_s = 0.0

    def explains_closure(self, t_s: float, closure_onset_s: float) -> bool:
        """Return whether a yawn or a laugh explains, at `t_s`, a closure that began at `closure_onset_s`."""
        last_s = self._last_expression_s
        return closure_onset_s - last_s < _EXPRESSION_GAP_S and t_s - last_s < _EXPRESSION_HOLD_S

    def update(self, t_s: float, dt_s: float, mouth: MouthShape | None, rules: Rules) -> None:
        if mouth:
            self._update_expression(t_s, dt_s, mouth)
        gap = mouth.gap if mouth else 0.0
        if self._opened_s is None:
            if gap >= _YAWN_START_GAP:
                self._start_opening(t_s, gap)
        elif has_elapsed(self._narrow_timer.update(t_s, gap < _YAWN_END_GAP), _YAWN_END_DELAY_S):
            self._events.end_event("yawn", "recovered" if mouth else "unseen", self._narrow_timer.since_s)
            self._opened_s = None
        elif mouth and not self._events.is_active("yawn"):
            self._confirm_yawn(t_s, dt_s, self._opened_s, mouth, rules)

    def note_outage(self) -> None:
        """End a yawn, because the frames have stopped."""
        self._events.end_event("yawn", "unseen")
        self._opened_s = None

    def _start_opening(self, t_s: float, gap: float) -> None:
        self._opened_s = t_s
        self._peak_gap = gap
        self._yawn_shape_s = 0.0
        self._narrow_timer.reset()

    def _confirm_yawn(self, t_s: float, dt_s: float, opened_s: float, mouth: MouthShape, rules: Rules) -> None:
        self._peak_gap = max(self._peak_gap, mouth.gap)
        if mouth.gap < _SYLLABLE_FRACTION * self._peak_gap:
            self._opened_s = None
            return
        if has_yawn_shape(mouth):
            self._yawn_shape_s += dt_s
        is_held = mouth.gap >= _YAWN_END_GAP and has_elapsed(t_s - opened_s, rules.yawn_s)
        if is_held and has_elapsed(self._yawn_shape_s, _MIN_YAWN_SHAPE_S):
            self._events.start_event("yawn", opened_s)
            self._yawns.add_amount(t_s, 1)

    def _update_expression(self, t_s: float, dt_s: float, mouth: MouthShape) -> None:
        gap = mouth.gap
        resting_gap = gap if self._resting_gap is None else self._resting_gap
        time_constant_s = _RESTING_RISE_TIME_CONSTANT_S if gap > resting_gap else _RESTING_FALL_TIME_CONSTANT_S
        resting_gap += min(1.0, dt_s / time_constant_s) * (gap - resting_gap)
        self._resting_gap = resting_gap = min(resting_gap, _MAX_RESTING_GAP)
        resting_width = mouth.width if self._resting_width is None else self._resting_width
        resting_width += min(1.0, dt_s / _RESTING_RISE_TIME_CONSTANT_S) * (mouth.width - resting_width)
        self._resting_width = resting_width
        is_open = gap >= _EXPRESSION_MIN_GAP and gap >= resting_gap + _EXPRESSION_MIN_RISE
        is_smiling = gap >= _SMILE_MIN_GAP and mouth.width >= resting_width + _SMILE_MIN_WIDENING
        if is_open or is_smiling:
            self._last_expression_s = t_s


def has_yawn_shape(mouth: MouthShape) -> bool:
    weight = min(max((mouth.width - _NARROW_WIDTH) / (_WIDE_WIDTH - _NARROW_WIDTH), 0.0), 1.0)
    return mouth.aspect_ratio >= _NARROW_MIN_ASPECT_RATIO + weight * (_WIDE_MIN_ASPECT_RATIO - _NARROW_MIN_ASPECT_RATIO)
