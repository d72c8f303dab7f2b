"""Classifying the eyelids as open or closed, against this driver's own open eyes."""

from typing import Literal

from edge.monitoring.observation import Observation

EyelidState = Literal["open", "closed", "one_closed", "unseen"]

# The baseline is frozen after this much open time, since a running one would follow drooping eyelids.
_BASELINE_LEARNING_S = 60.0
_HYSTERESIS = 0.1
# An eye that has been open for less than this, as under a patch, is ignored while the other is open and blinks.
_MIN_OPEN_S = 0.3
# A rise of the closure probability by this much above the baseline is an eyelid movement, even if it is no full blink.
_MOVEMENT_THRESHOLD = 0.3


class _Eye:
    __slots__ = ("baseline", "is_closed", "is_lowered", "movement_count", "open_s")

    def __init__(self) -> None:
        self.baseline = 0.0  # the closure probability of this eye when it is open; narrow eyes read high
        self.open_s = 0.0
        self.is_closed = False
        self.is_lowered = False
        self.movement_count = 0

    def classify_closure(self, probability: float | None, dt_s: float) -> bool | None:
        """Return whether the eye is closed, or None if it cannot be seen."""
        if probability is None:
            return None
        threshold = (1 + self.baseline) / 2
        self.is_closed = probability >= (threshold - _HYSTERESIS if self.is_closed else threshold)
        is_lowered = self.is_closed or probability >= self.baseline + _MOVEMENT_THRESHOLD
        if is_lowered and not self.is_lowered:
            self.movement_count += 1
        self.is_lowered = is_lowered
        if not self.is_closed and dt_s and self.open_s < _BASELINE_LEARNING_S:
            self.open_s += dt_s
            self.baseline += (min(probability, 0.5) - self.baseline) * dt_s / self.open_s
        return self.is_closed


class EyelidClassifier:
    def __init__(self) -> None:
        self._eyes = _Eye(), _Eye()

    @property
    def movement_count(self) -> int:
        """How many times either eyelid has been seen to drop. It does not change for a photograph."""
        return self._eyes[0].movement_count + self._eyes[1].movement_count

    def classify_eyelids(self, dt_s: float, observation: Observation) -> EyelidState:
        is_left_closed = self._eyes[0].classify_closure(observation.eyes_closed[0], dt_s)
        is_right_closed = self._eyes[1].classify_closure(observation.eyes_closed[1], dt_s)
        if is_left_closed is None and is_right_closed is None:
            return "unseen"
        if not is_left_closed and not is_right_closed:
            return "open"
        if is_left_closed is not False and is_right_closed is not False:
            return "closed"
        closed_index = 0 if is_left_closed else 1
        if self._eyes[closed_index].open_s < _MIN_OPEN_S:
            # Until it blinks, the other may be a sleeper's eye that is misread as open.
            return "open" if self._eyes[1 - closed_index].movement_count else "unseen"
        # Glare can make a closed far eye read as open, so the near eye decides. Otherwise it may be a squint.
        return "closed" if closed_index == observation.near_eye_index else "one_closed"
