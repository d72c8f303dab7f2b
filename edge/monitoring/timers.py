"""Timers and accumulators. They count seconds, never frames."""

from collections import deque

# A timestamp that is early by rounding must not delay an alert by a whole frame.
_TIMESTAMP_TOLERANCE_S = 0.015
# How long a driver must be observed to have recovered before an alert ends.
RECOVERY_S = 0.5


def has_elapsed(elapsed_s: float, threshold_s: float) -> bool:
    return elapsed_s >= threshold_s - _TIMESTAMP_TOLERANCE_S


class ConditionTimer:
    """Measures how long a condition has been true without interruption."""

    __slots__ = ("since_s",)

    def __init__(self) -> None:
        self.since_s: float | None = None

    def update(self, t_s: float, condition: bool) -> float:
        """Return the seconds since `condition` became true, or 0 if it is false."""
        if not condition:
            self.since_s = None
            return 0.0
        if self.since_s is None:
            self.since_s = t_s
        return t_s - self.since_s

    def reset(self) -> None:
        self.since_s = None


class AbsenceTimer:
    """Measures how long something has been missing. A brief detection does not restart the count."""

    # While it is missing, the accumulated presence decays at this rate.
    _PRESENCE_DECAY = 0.25

    def __init__(self) -> None:
        self.since_s: float | None = None
        self.missing_s = 0.0  # the sum of `dt_s` since `since_s`
        self.last_missing_s = 0.0
        self._present_s = 0.0

    def update(self, t_s: float, dt_s: float, is_missing: bool) -> None:
        if is_missing:
            self.last_missing_s = max(t_s, self.last_missing_s)
        if self.since_s is None:
            self.since_s = t_s if is_missing else None
            return
        self.missing_s += dt_s
        self._present_s = max(0.0, self._present_s + (-self._PRESENCE_DECAY * dt_s if is_missing else dt_s))
        if has_elapsed(self._present_s, RECOVERY_S):
            self.since_s = None
            self.missing_s = self._present_s = 0.0


class SlidingSum:
    """The sum of timestamped amounts over a sliding window."""

    def __init__(self) -> None:
        self.items: deque[tuple[float, float]] = deque()  # (t_s, amount), oldest first
        self.total = 0.0

    def add_amount(self, t_s: float, amount: float) -> None:
        self.items.append((t_s, amount))
        self.total += amount

    def drop_expired(self, t_s: float, window_s: float) -> None:
        """Drop the amounts that were added `window_s` or more before `t_s`."""
        items = self.items
        while items and items[0][0] <= t_s - window_s:
            amount = items.popleft()[1]
            self.total = self.total - amount if items else 0.0

    def clear(self) -> None:
        self.items.clear()
        self.total = 0.0
