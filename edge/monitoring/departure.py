"""Deciding whether a driver who is no longer visible moved out of view, or was covered.

A fast look over the shoulder loses the track before the head has left the road zone, so the zone alone cannot tell.
"""

import math
from collections import deque
from collections.abc import Sequence
from typing import Literal, NamedTuple

from edge.monitoring.observation import Observation
from edge.monitoring.timers import has_elapsed

Departure = Literal["sideways", "downward"]

_HISTORY_S = 0.8
# The movement must already show this long before the last frame. One displaced frame is an occluder arriving.
_MIN_MOVEMENT_S = 0.1
_MIN_ROTATION_DEG = 10.0
_MIN_TRANSLATION_MM = 30.0
_USUAL_POSITION_TIME_CONSTANT_S = 4.0
_MIN_EARLY_FRACTION = 0.3
# Distance is estimated from the face's size, which is noisier than its position in the image.
_DEPTH_WEIGHT = 0.5


class _Sample(NamedTuple):
    t_s: float
    yaw_deg: float
    pitch_deg: float
    offset_mm: float  # of the nose from its usual position


class DepartureDetector:
    def __init__(self) -> None:
        self._samples: deque[_Sample] = deque()
        self._usual_position: tuple[float, float, float] | None = None  # x and y in pixels, and the distance in mm

    def add_sample(self, t_s: float, head_deg: Sequence[float], observation: Observation) -> None:
        """Record a frame. A partly hidden face is left out, because its pose drifts without any movement."""
        samples = self._samples
        if observation.is_pose_precise:
            offset_mm = self._update_offset_mm(t_s - samples[-1].t_s if samples else 0.0, observation)
            samples.append(_Sample(t_s, head_deg[0], head_deg[1], offset_mm))
        while samples and t_s - samples[0].t_s > _HISTORY_S:
            samples.popleft()

    def pop_departure(self) -> Departure | None:
        """Return the direction in which the head was moving away in the recorded frames, and discard them."""
        if not self._samples:
            return None
        samples = list(self._samples)
        self._samples.clear()
        last = samples[-1]
        first = max(samples, key=lambda each: _measure_movement(each, last))
        early = next((each for each in reversed(samples) if has_elapsed(last.t_s - each.t_s, _MIN_MOVEMENT_S)), last)
        if not first.t_s < early.t_s < last.t_s:
            return None
        if _measure_movement(first, last) < 1 or _measure_movement(first, early) < _MIN_EARLY_FRACTION:
            return None
        drop_deg = first.pitch_deg - last.pitch_deg
        return "downward" if drop_deg > max(_MIN_ROTATION_DEG / 2, abs(last.yaw_deg - first.yaw_deg)) else "sideways"

    def _update_offset_mm(self, dt_s: float, observation: Observation) -> float:
        x_px, y_px = observation.nose_px
        distance_mm = observation.distance_mm
        usual_x_px, usual_y_px, usual_distance_mm = self._usual_position or (x_px, y_px, distance_mm)
        dx_px, dy_px, dz_mm = x_px - usual_x_px, y_px - usual_y_px, distance_mm - usual_distance_mm
        alpha = min(1.0, dt_s / _USUAL_POSITION_TIME_CONSTANT_S)
        self._usual_position = usual_x_px + alpha * dx_px, usual_y_px + alpha * dy_px, usual_distance_mm + alpha * dz_mm
        return math.hypot(observation.mm_per_px * math.hypot(dx_px, dy_px), _DEPTH_WEIGHT * dz_mm)


def _measure_movement(start: _Sample, end: _Sample) -> float:
    """Return the outward rotation or translation, whichever is the larger fraction of its threshold."""
    rotation_deg = math.hypot(end.yaw_deg, end.pitch_deg) - math.hypot(start.yaw_deg, start.pitch_deg)
    return max(rotation_deg / _MIN_ROTATION_DEG, (end.offset_mm - start.offset_mm) / _MIN_TRANSLATION_MM)
