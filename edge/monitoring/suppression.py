"""The budget for eye closures that have another explanation than sleep."""

from typing import Literal

from edge.monitoring.timers import has_elapsed

SuppressionCause = Literal["downward_glance", "laugh", "expression", "one_eye"]

# Seconds of budget that one second of open eyes restores, for each cause. This bounds the fraction of the time that the
# cause can suppress. Downward glances are also timed as distraction. A laugh is an expression with one eye still open.
_RECOVERY_RATES: dict[SuppressionCause, float] = {
    "downward_glance": 0.7,
    "laugh": 0.5,
    "expression": 0.2,
    "one_eye": 0.05,
}


class SuppressionBudget:
    """Leaky buckets that bound suppression over all closures, so that brief reopening does not renew it.

    A cause fills its own bucket and those that recover faster, so alternating between causes gains nothing.
    """

    def __init__(self) -> None:
        self._levels_s = dict.fromkeys(_RECOVERY_RATES, 0.0)
        self._is_empty = True

    def charge_closure(self, cause: SuppressionCause, dt_s: float, allowance_s: float) -> bool:
        """Charge `dt_s` of closure to the budget. Return False if it is exhausted, so that `cause` does not apply."""
        self._is_empty = False
        is_within_budget = True
        for bucket, rate in _RECOVERY_RATES.items():
            if rate >= _RECOVERY_RATES[cause]:
                self._levels_s[bucket] = level_s = min(self._levels_s[bucket] + dt_s, allowance_s)
                is_within_budget &= not has_elapsed(level_s, allowance_s)
        return is_within_budget

    def credit_open_time(self, open_s: float) -> None:
        if not self._is_empty:
            for bucket, rate in _RECOVERY_RATES.items():
                self._levels_s[bucket] = max(0.0, self._levels_s[bucket] - rate * open_s)
            self._is_empty = not any(self._levels_s.values())
