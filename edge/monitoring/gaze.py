"""Where the driver looks: the head pose plus the iris direction, as angles from forward and as a zone of the cab."""

import math
from typing import Literal

from edge.monitoring.rules import Rules
from edge.monitoring.timers import ConditionTimer

Zone = Literal["road", "left_mirror", "right_mirror", "rear_mirror", "cluster", "console", "lap", "other"]

# A head this far below its forward pose lowers the eyelids enough for them to read as closed.
LOWERED_HEAD_DEG = -12.0

_ROAD_UP_DEG = 28.0
_IRIS_TIME_CONSTANT_S = 0.06
_MAX_IRIS_OFFSET_DEG = 35.0
_LOWERED_IRIS_DEG = -12.0
# The iris appears to drop just before any blink, so only a longer drop counts as a downward glance.
_MIN_LOWERED_IRIS_S = 0.25
# The resting direction is usable after the first of these, and is a mean over at most the second.
_MIN_REST_WEIGHT_S = 0.5
_MAX_REST_WEIGHT_S = 20.0
# Once it is usable, lower samples are left out of the resting direction: they are the start of a downward glance.
_MAX_REST_DROP_DEG = 8.0


def classify_zone(yaw_deg: float, pitch_deg: float, seat: str | None, rules: Rules) -> Zone:
    """Return the zone in a typical cab. If `seat` is None, the console and the rear mirror may be on either side."""
    lateral_deg = abs(yaw_deg)
    is_inboard = seat is None or (yaw_deg < 0) == (seat == "left")
    if pitch_deg < -rules.road_down_deg:
        if lateral_deg <= 20 or (pitch_deg < -50 and lateral_deg <= 60):
            return "lap" if pitch_deg < -30 else "cluster"
        return "console" if is_inboard and lateral_deg <= 60 else "other"
    if pitch_deg > _ROAD_UP_DEG:
        return "other"
    if lateral_deg <= rules.road_yaw_deg:
        return "road"
    if pitch_deg > 8:
        return "rear_mirror" if is_inboard and lateral_deg <= 55 else "other"
    if lateral_deg <= (80 if is_inboard else 65):
        return "left_mirror" if yaw_deg > 0 else "right_mirror"
    return "other"


def is_glance_timed(yaw_deg: float, pitch_deg: float, zone: Zone, rules: Rules) -> bool:
    """Return whether this gaze counts towards the distraction alerts."""
    return zone != "road" if rules.timed_glances == "off-road" else pitch_deg < -30 and abs(yaw_deg) <= 55


class IrisEstimator:
    """The eyes' rotation from their resting direction. It is zero while the irises cannot be read."""

    def __init__(self) -> None:
        self.yaw_deg = 0.0
        self.pitch_deg = 0.0
        self.is_lowered = False
        self._lowered_timer = ConditionTimer()
        self._rest_yaw_deg = 0.0
        self._rest_pitch_deg = 0.0
        self._rest_weight_s = 0.0

    def learn_rest(self, dt_s: float, iris_deg: tuple[float, float]) -> None:
        """Add a sample to the resting direction. Call it only while the driver looks at the road."""
        is_usable = self._rest_weight_s >= _MIN_REST_WEIGHT_S
        if not dt_s or (is_usable and iris_deg[1] < self._rest_pitch_deg - _MAX_REST_DROP_DEG):
            return
        self._rest_weight_s = min(self._rest_weight_s + dt_s, _MAX_REST_WEIGHT_S)
        alpha = dt_s / self._rest_weight_s
        self._rest_yaw_deg += alpha * (iris_deg[0] - self._rest_yaw_deg)
        self._rest_pitch_deg += alpha * (iris_deg[1] - self._rest_pitch_deg)

    def update(self, t_s: float, dt_s: float, iris_deg: tuple[float, float] | None) -> None:
        if iris_deg is None or self._rest_weight_s < _MIN_REST_WEIGHT_S:
            self.yaw_deg = self.pitch_deg = 0.0
        else:
            alpha = 1 - math.exp(-dt_s / _IRIS_TIME_CONSTANT_S)
            self.yaw_deg += alpha * (_clamp_offset_deg(iris_deg[0] - self._rest_yaw_deg) - self.yaw_deg)
            self.pitch_deg += alpha * (_clamp_offset_deg(iris_deg[1] - self._rest_pitch_deg) - self.pitch_deg)
        self.is_lowered = self._lowered_timer.update(t_s, self.pitch_deg < _LOWERED_IRIS_DEG) >= _MIN_LOWERED_IRIS_S

    def update_closed(self, is_head_lowered: bool) -> None:
        """Estimate the direction behind closed eyelids: down in a downward glance, and otherwise as it was."""
        if is_head_lowered or self.is_lowered:
            self.pitch_deg = min(self.pitch_deg, _LOWERED_IRIS_DEG)
        else:
            self.pitch_deg = max(self.pitch_deg, 0.0)


def _clamp_offset_deg(angle_deg: float) -> float:
    return max(-_MAX_IRIS_OFFSET_DEG, min(_MAX_IRIS_OFFSET_DEG, angle_deg))
