"""Temporal filtering of a head's pose."""

import numpy as np

from edge.errors import DmsError
from edge.geometry import rotation
from edge.geometry.pose import Pose
from edge.tracking.vector_filters import FILTERS, FilterName

DEFAULT_FILTER: FilterName = "moving-average"
DEFAULT_WINDOW = 5
MAX_WINDOW = 1000
# After a longer gap, earlier frames do not predict the current pose, so the filter is reset.
MAX_GAP_S = 0.5
# In this unit, position has about the same noise as rotation in radians.
_POSITION_UNIT_MM = 500.0


class PoseFilter:
    """Rotations are filtered as matrix columns, which have no discontinuity at ±180°."""

    def __init__(self, name: str = DEFAULT_FILTER, window: int = DEFAULT_WINDOW) -> None:
        if name not in FILTERS:
            raise DmsError(f"filter: invalid value {name!r}; expected one of {', '.join(FILTERS)}.")
        if not isinstance(window, int) or not 1 <= window <= MAX_WINDOW:
            raise DmsError(f"window: invalid value {window!r}; expected an integer from 1 to {MAX_WINDOW} (frames).")
        self._create_filter = FILTERS[name]
        self._window = window
        self.reset()

    def reset(self) -> None:
        self._filter = self._create_filter(self._window)
        self._last_t_s = -np.inf

    def update(self, pose: Pose, t_s: float) -> Pose:
        dt_s = t_s - self._last_t_s
        if not 0 <= dt_s <= MAX_GAP_S:
            self.reset()
        self._last_t_s = t_s
        x_axis, y_axis, _ = pose.view_rotation.T.tolist()
        values = [*x_axis, *y_axis, *pose.ray, *[mm / _POSITION_UNIT_MM for mm in pose.position_mm.tolist()]]
        # A low-resolution clock can give two frames the same timestamp.
        *rotation_6d, ray_x, ray_y, x, y, z = self._filter.update(values, max(dt_s, 1e-3))
        position_mm = np.array([x * _POSITION_UNIT_MM, y * _POSITION_UNIT_MM, z * _POSITION_UNIT_MM])
        return Pose(rotation.from_6d(rotation_6d), (ray_x, ray_y), position_mm)
