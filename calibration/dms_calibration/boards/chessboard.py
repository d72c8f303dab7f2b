"""Detects a plain chessboard, which must be fully visible."""

import cv2
import numpy as np

from dms_calibration.boards.board import CalibrationBoard
from dms_calibration.boards.corners import CoarseCorners, sample_brightness
from edge.array_types import Floats, Image

_FAST_FLAGS = cv2.CALIB_CB_ADAPTIVE_THRESH | cv2.CALIB_CB_FAST_CHECK


def find_corners(grey: Image, board: CalibrationBoard) -> CoarseCorners | None:
    if (lattice_px := _find_lattice_px(grey, board)) is None:
        return None
    orientations = [np.rot90(lattice_px, rotation_count) for rotation_count in range(4)]
    # OpenCV can return a part of a larger board.
    if any(_has_further_row(grey, orientation) for orientation in orientations):
        return None
    row_steps_px, column_steps_px = (np.asarray(np.gradient(lattice_px, axis=axis)) for axis in (0, 1))
    area = np.abs(column_steps_px[..., 0] * row_steps_px[..., 1] - column_steps_px[..., 1] * row_steps_px[..., 0])
    min_spacing_px = area / np.maximum(np.linalg.norm(column_steps_px, axis=2), np.linalg.norm(row_steps_px, axis=2))
    grid = np.indices((board.rows, board.columns))[::-1].reshape(2, -1).T.astype(float)
    return CoarseCorners(grid, lattice_px.reshape(-1, 2), 0.35 * min_spacing_px.ravel())


def detect_board_size(grey: Image) -> tuple[int, int] | None:
    """Return the inner corner counts of any chessboard in `grey`, the larger first, or None."""
    found, _, layout = cv2.findChessboardCornersSBWithMeta(grey, (3, 3), cv2.CALIB_CB_LARGER)
    return (max(layout.shape), min(layout.shape)) if found else None


def _find_lattice_px(grey: Image, board: CalibrationBoard) -> Floats | None:
    """Return (rows, columns, 2) corners. The second detector is slower, but tolerates glare and a thin border."""
    for find_chessboard, flags in (
        (cv2.findChessboardCorners, _FAST_FLAGS),
        (cv2.findChessboardCornersSB, cv2.CALIB_CB_EXHAUSTIVE),
    ):
        found, corners = find_chessboard(grey, (board.columns, board.rows), flags=flags)
        if found and _is_smooth(lattice_px := np.asarray(corners, float).reshape(board.rows, board.columns, 2)):
            return lattice_px
    return None


def _is_smooth(lattice_px: Floats) -> bool:
    """Return whether consecutive steps along `lattice_px` are similar. A misplaced corner makes them differ."""
    steps, step_changes = (
        [np.linalg.norm(np.diff(lattice_px, order, axis), axis=2) for axis in (0, 1)] for order in (1, 2)
    )
    return all(step_change.max() < 0.4 * np.median(step) for step, step_change in zip(steps, step_changes, strict=True))


def _has_further_row(grey: Image, lattice_px: Floats) -> bool:
    """Return whether another row of squares lies beyond the one outside the first row of `lattice_px`."""
    edge, inner = ((row[1:] + row[:-1]) / 2 for row in lattice_px[:2])
    intensities = sample_brightness(grey, edge + np.array([-0.5, 1.2])[:, None, None] * (edge - inner))
    # Alternate rows have the same colors, so on a further row the differences between adjacent squares would match.
    inner_differences, outer_differences = np.diff(intensities, axis=1)
    return bool(np.mean(outer_differences * inner_differences > 0.5 * inner_differences**2) > 0.7)
