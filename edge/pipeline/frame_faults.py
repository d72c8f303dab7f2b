"""Detecting a frozen, black, covered or truncated frame from a sparse grid of its pixels."""

import math

import cv2
import numpy as np

from edge.array_types import Floats, Image
from edge.face import Face
from edge.fileio.images import to_grey
from edge.monitoring.engine import FaultCause

_GRID_SIZE = (32, 24)
_BLOCK_GRID_SIZE = (8, 6)
# Mean differences in grey levels. Even a still scene has noise, which a repeated frame lacks.
_MAX_REPEAT_DIFFERENCE = 0.03
# A frozen image that was compressed afterwards still changes a little at each key frame, for a short while.
_MAX_KEY_FRAME_DIFFERENCE = 2.5
_KEY_FRAME_SETTLING_S = 0.6
# Longer than the repeats that pad a slow camera up to a stream's rate.
_MIN_FREEZE_S = 0.15
_ROUTINE_CHECK_INTERVAL_S = 0.09
_MAX_DARK_LEVEL = 32
_MAX_FLAT_RANGE = 6
# This many of the brightest and of the darkest blocks are ignored, since a caption or a lamp may be among them.
_OUTLIER_BLOCK_COUNT = 4
# FFmpeg leaves the previous frame's pixels in the missing rows of a truncated JPEG, which can freeze the eyes open.
_MIN_STALE_S = 0.5
_NOSE_BRIDGE_INDEX = 27
# libjpeg fills those rows with one value. This many grid rows are a quarter of the frame.
_FILL_ROW_COUNT = 6
_FILL_LEVELS = range(_MAX_DARK_LEVEL, 240)


def _make_detail_projection() -> Floats:
    """Return the matrix that subtracts the best quadratic surface from the flattened blocks."""
    y, x = np.indices(_BLOCK_GRID_SIZE[::-1]).reshape(2, -1)
    basis = np.stack([np.ones_like(x), x, y, x * x, x * y, y * y], axis=1)
    return np.eye(len(basis)) - basis @ np.linalg.pinv(basis)


_DETAIL_PROJECTION = _make_detail_projection()


class FrameFaultDetector:
    def __init__(self) -> None:
        self._grid: Image = np.zeros((0, 0), np.uint8)
        self._frozen_grid = self._grid
        self._fault: FaultCause | None = None
        self._last_check_s = -math.inf
        self._last_change_s = 0.0
        self._last_frozen_s = -math.inf
        self._last_eye_rows_change_s = 0.0

    def detect_fault(self, image: Image, t_s: float, face: Face | None) -> FaultCause | None:
        """Return what is wrong with the frame at `t_s`, or None if it is valid."""
        # Sampling a frame costs a cache miss for each pixel, so a healthy stream is not checked at every frame. With
        # closed eyes it is, since a late detection would time a frozen blink as a closure.
        is_routine = face is not None and max(face.eyes_closed) < 0.5 and self._last_change_s == self._last_check_s
        if is_routine and self._fault is None and 0 < t_s - self._last_check_s < _ROUTINE_CHECK_INTERVAL_S:
            return None
        self._last_check_s = t_s
        self._fault = self._check_frame(image, t_s, face)
        return self._fault

    def _check_frame(self, image: Image, t_s: float, face: Face | None) -> FaultCause | None:
        previous_grid = self._grid
        self._grid = grid = cv2.resize(image, _GRID_SIZE, interpolation=cv2.INTER_NEAREST)
        if _compute_difference(grid, previous_grid) > _MAX_REPEAT_DIFFERENCE:
            self._last_change_s = t_s
        if t_s - self._last_change_s >= _MIN_FREEZE_S:
            self._last_frozen_s = t_s
            self._frozen_grid = grid
        if face is None and (fault := _classify_blank(to_grey(grid))):
            return fault
        is_settling = t_s - self._last_frozen_s < _KEY_FRAME_SETTLING_S
        is_frozen = is_settling and _compute_difference(grid, self._frozen_grid) < _MAX_KEY_FRAME_DIFFERENCE
        if is_frozen:
            return "frozen"
        if face is None or _have_eye_rows_changed(
            grid, previous_grid, face.landmarks.item(_NOSE_BRIDGE_INDEX, 1) / len(image)
        ):
            self._last_eye_rows_change_s = t_s
        return "truncated" if t_s - self._last_eye_rows_change_s >= _MIN_STALE_S else None


def _have_eye_rows_changed(grid: Image, previous_grid: Image, eye_y_fraction: float) -> bool:
    """Return whether any pixel differs in the rows from the eyes down."""
    row = min(max(int(eye_y_fraction * len(grid)), 0), len(grid) - _FILL_ROW_COUNT)
    return grid[row:].tobytes() != previous_grid[row:].tobytes()


def _classify_blank(grid: Image) -> FaultCause | None:
    """Return the fault of a frame that is featureless once its noise is averaged out, wholly or at the bottom."""
    blocks = cv2.resize(grid, _BLOCK_GRID_SIZE, interpolation=cv2.INTER_AREA).ravel()
    levels = sorted(blocks.tolist())
    # Light that leaks through a cover is shaded, but has no detail.
    for values in (levels, sorted(_DETAIL_PROJECTION.dot(blocks).tolist())):
        if values[-1 - _OUTLIER_BLOCK_COUNT] - values[_OUTLIER_BLOCK_COUNT] < _MAX_FLAT_RANGE:
            return "black" if levels[-1 - _OUTLIER_BLOCK_COUNT] < _MAX_DARK_LEVEL else "covered"
    min_level, max_level, _, _ = cv2.minMaxLoc(grid[-_FILL_ROW_COUNT:])
    return "truncated" if min_level == max_level and int(min_level) in _FILL_LEVELS else None


def _compute_difference(a: Image, b: Image) -> float:
    return cv2.norm(a, b, cv2.NORM_L1) / a.size if a.shape == b.shape else math.inf
