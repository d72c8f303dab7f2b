"""Averages the pose of a head or board over a steady interval."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edge.array_types import Floats
from edge.geometry import rotation

STEADY_DURATION_S = 1.0

_MIN_FRAME_COUNT = 3
_MAX_JITTER_DEG = 2.0  # RMS: a still head jitters by up to 1.5°
_MAX_DRIFT_DEG = 1.5  # between the two halves of the interval
_MAX_GAP_S = 0.3


class PoseObservation(NamedTuple):
    """The rotation and bounding box of a head or board."""

    rotation: Floats  # to camera axes
    box_px: Floats  # x0, y0, x1, y1

    @property
    def center_px(self) -> Floats:
        return (self.box_px[:2] + self.box_px[2:]) / 2


class SteadyPoseDetector:
    def __init__(self) -> None:
        self._window: deque[tuple[float, PoseObservation]] = deque()

    def add_observation(self, t_s: float, observation: PoseObservation | None) -> PoseObservation | None:
        """Return the mean pose if the last second was steady, or else None. `observation` is None for a miss."""
        window = self._window
        if observation is None:
            if window and t_s - window[-1][0] > _MAX_GAP_S:
                window.clear()
            return None
        window.append((t_s, observation))
        while len(window) > _MIN_FRAME_COUNT and t_s - window[1][0] >= STEADY_DURATION_S:
            window.popleft()
        if len(window) < _MIN_FRAME_COUNT or t_s - window[0][0] < STEADY_DURATION_S:
            return None
        return average_if_steady([observation for _, observation in window])


def average_if_steady(observations: Sequence[PoseObservation]) -> PoseObservation | None:
    """Return the mean of `observations`, or None if their jitter or drift exceeds its limit."""
    rotations = [observation.rotation for observation in observations]
    half_count = (len(observations) + 1) // 2
    mean_rotation = rotation.average_rotations(rotations)
    jitter_deg = np.sqrt(np.mean([rotation.compute_geodesic_deg(matrix, mean_rotation) ** 2 for matrix in rotations]))
    drift_deg = rotation.compute_geodesic_deg(
        rotation.average_rotations(rotations[:half_count]), rotation.average_rotations(rotations[-half_count:])
    )
    if jitter_deg > _MAX_JITTER_DEG or drift_deg > _MAX_DRIFT_DEG:
        return None
    return PoseObservation(mean_rotation, np.mean([observation.box_px for observation in observations], axis=0))
