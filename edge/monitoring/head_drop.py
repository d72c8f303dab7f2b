"""A head that hangs down with no open eye in view. It applies at any speed and under any preset."""

from collections.abc import Sequence

from edge.monitoring.eyelids import EyelidState
from edge.monitoring.rules import Rules
from edge.monitoring.timers import RECOVERY_S, ConditionTimer, has_elapsed

_DROPPED_HEAD_DEG = -20.0
# A shorter drop is an ordinary glance, which does not go on through a camera outage.
_MIN_ESTABLISHED_S = 1.5


class HeadDropDetector:
    def __init__(self) -> None:
        self.unresponsive_onset_s: float | None = None
        self._dropped_timer = ConditionTimer()
        self._raised_timer = ConditionTimer()
        self._observed_s = 0.0

    def update(self, t_s: float, head_deg: Sequence[float] | None, eyelids: EyelidState, rules: Rules) -> None:
        """While `head_deg` is None, a head that was dropped stays so."""
        is_down = head_deg[1] < _DROPPED_HEAD_DEG if head_deg else self._dropped_timer.since_s is not None
        is_dropped = is_down and eyelids != "open"
        dropped_s = self._dropped_timer.update(t_s, is_dropped)
        if head_deg:
            self._observed_s = dropped_s
        if self.unresponsive_onset_s is None and has_elapsed(dropped_s, rules.unresponsive_s):
            self.unresponsive_onset_s = self._dropped_timer.since_s
        if has_elapsed(self._raised_timer.update(t_s, not is_dropped and head_deg is not None), RECOVERY_S):
            self.unresponsive_onset_s = None

    def note_outage(self) -> None:
        """Note that the frames have stopped."""
        if self._observed_s < _MIN_ESTABLISHED_S:
            self._dropped_timer.reset()
