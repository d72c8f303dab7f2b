"""Measures which parts of the frame the board views cover."""

import math
from collections.abc import Sequence

import numpy as np

from dms_calibration.boards.view import BoardView
from dms_calibration.lens.models import compute_directions
from edge.array_types import Floats, Indices
from edge.geometry.camera import MAX_RAY_ANGLE_DEG, Camera

COVERAGE_GRID = (9, 6)  # columns and rows


def compute_cell_indices(points_px: Floats, size_px: tuple[int, int], grid: tuple[int, int] = COVERAGE_GRID) -> Indices:
    """Return the row-major index of the cell that contains each of `points_px`."""
    column, row = np.clip((points_px + 0.5) / size_px * grid, 0, np.subtract(grid, 1)).astype(np.intp).T
    return row * grid[0] + column


def compute_cell_centers_px(size_px: tuple[int, int]) -> Floats:
    return (np.indices(COVERAGE_GRID[::-1])[::-1].reshape(2, -1).T + 0.5) / COVERAGE_GRID * size_px - 0.5


def count_views_per_cell(views: Sequence[BoardView], size_px: tuple[int, int]) -> Indices:
    counts = np.zeros(math.prod(COVERAGE_GRID), np.intp)
    for view in views:
        counts[np.unique(compute_cell_indices(view.points_px, size_px))] += 1
    return counts


def find_trackable_cells(camera: Camera) -> Indices:
    """Return the cells in which a face can be tracked. A fisheye's corners are outside them, and often black."""
    if not camera.fisheye:
        return np.arange(math.prod(COVERAGE_GRID))
    off_axis_px = np.linalg.norm(compute_cell_centers_px(camera.size_px) - camera.matrix[:2, 2], axis=1)
    # The fitted coefficients are not used, because they are invalid outside the area that the board covered.
    return np.flatnonzero(off_axis_px / camera.matrix[0, 0] < math.radians(MAX_RAY_ANGLE_DEG))


def compute_coverage(views: Sequence[BoardView], camera: Camera) -> float:
    is_covered = count_views_per_cell(views, camera.size_px)[find_trackable_cells(camera)] > 0
    return float(is_covered.mean()) if len(is_covered) else 0.0


def compute_non_invertible_fraction(camera: Camera) -> float:
    """Return the fraction of the trackable cells in which the lens model gives no direction."""
    centers_px = compute_cell_centers_px(camera.size_px)[find_trackable_cells(camera)]
    return float(np.isnan(compute_directions(camera, centers_px)[:, 0]).mean()) if len(centers_px) else 1.0
