"""Guides the user through the lens step: decides when to capture, and which view to request next."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dms_calibration.boards.detection import is_sharp
from dms_calibration.boards.view import BoardView
from dms_calibration.lens.coverage import COVERAGE_GRID, count_views_per_cell, find_trackable_cells
from dms_calibration.lens.view_similarity import BoardPlacement, estimate_placement
from edge.geometry.camera import Camera

_STILL_DURATION_S = 0.3
_MAX_MOTION_FRACTION = 0.005  # of the frame's longer side
_MIN_EXTENT = 0.1
_MIN_TILT_SINE = 0.3  # the sine of about 17°

_ZONE_NAMES = (
    *("top left corner", "top edge", "top right corner"),
    *("left edge", "middle", "right edge"),
    *("bottom left corner", "bottom edge", "bottom right corner"),
)
_ZONE_ORDER = (4, 0, 1, 2, 5, 8, 7, 6, 3)  # the center, then clockwise around the border
# Maps the board edge that is further from the lens to the resulting direction of the board's normal.
_TILT_DIRECTIONS = {"left": (1, 0), "right": (-1, 0), "top": (0, 1), "bottom": (0, -1)}


class WizardHint(NamedTuple):
    text: str
    zone: int | None = None  # the row-major index of the requested cell in a 3×3 grid


class CaptureFilter:
    """Accepts the views that are large, still, sharp and unlike those already captured."""

    def __init__(self, size_px: tuple[int, int]) -> None:
        self._size_px = size_px
        self._window: deque[tuple[float, BoardView]] = deque()

    def get_rejection_reason(
        self, view: BoardView | None, t_s: float, captured: Sequence[BoardPlacement]
    ) -> str | None:
        """Return None if `view` should be captured. Otherwise return the hint, which is "" to show the next goal."""
        window = self._window
        if view is None:
            window.clear()
            return "" if captured else "Show the board to the camera"
        window.append((t_s, view))
        while len(window) > 2 and t_s - window[1][0] >= _STILL_DURATION_S:
            window.popleft()
        placement = estimate_placement(view, self._size_px)
        if placement.extent < _MIN_EXTENT:
            return "Bring the board closer"
        if any(map(placement.is_similar_to, captured)):
            return ""
        motion_px = max(view.measure_shift_px(earlier) for _, earlier in window)
        if t_s - window[0][0] < _STILL_DURATION_S or motion_px > _MAX_MOTION_FRACTION * max(self._size_px):
            return "Hold it still"
        return None if is_sharp(view, self._size_px) else "It is blurred: add light, or hold it further away"


def suggest_next_view(views: Sequence[BoardView], placements: Sequence[BoardPlacement], camera: Camera) -> WizardHint:
    """Request, in order of priority, an empty zone of the frame, a missing tilt, or the least covered zone."""
    cells = find_trackable_cells(camera)
    column_count, row_count = COVERAGE_GRID
    rows, columns = np.divmod(cells, column_count)
    zones = rows * 3 // row_count * 3 + columns * 3 // column_count
    is_covered = count_views_per_cell(views, camera.size_px)[cells] > 0
    coverage_by_zone = {zone: float(is_covered[zones == zone].mean()) for zone in _ZONE_ORDER if (zones == zone).any()}
    missing_tilts = [
        edge
        for edge, direction in _TILT_DIRECTIONS.items()
        if all(np.dot(placement.normal[:2], direction) < _MIN_TILT_SINE for placement in placements)
    ]
    empty_zones = [zone for zone, fraction in coverage_by_zone.items() if fraction < 0.3]
    # Tilts are also requested early, because the lens cannot be solved without them.
    if missing_tilts and views and (not empty_zones or len(missing_tilts) > 2):
        return WizardHint(f"Tilt it, with the {missing_tilts[0]} edge away from the camera")
    if empty_zones:
        return WizardHint(f"Move it to the {_ZONE_NAMES[empty_zones[0]]}", empty_zones[0])
    zone = min(coverage_by_zone, key=coverage_by_zone.__getitem__, default=4)
    if coverage_by_zone.get(zone, 1) < 0.7:
        return WizardHint(f"Tilt it, and reach further into the {_ZONE_NAMES[zone]}", zone)
    return WizardHint("Bring it close, and tilt it a new way")
