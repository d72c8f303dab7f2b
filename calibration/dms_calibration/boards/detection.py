"""Detects either kind of board in an image, and identifies a board that differs from the expected one."""

import cv2
import numpy as np

from dms_calibration.boards import charuco, chessboard
from dms_calibration.boards.board import CalibrationBoard
from dms_calibration.boards.corners import CoarseCorners, measure_edge_width_px, refine_corners
from dms_calibration.boards.view import BoardView
from edge.array_types import Floats, Image
from edge.fileio.images import to_grey

MIN_CORNER_COUNT = 8

# The search runs on a smaller copy, and on a larger one if that fails. Corners are measured at full size.
_SEARCH_SIDES_PX = {"chessboard": (720, 1440), "charuco": (1280, 2560)}
_MIN_IMAGE_SIDE_PX = 32


def find_board(image: Image, board: CalibrationBoard, name: str = "", retry_larger: bool = True) -> BoardView | None:
    """Return the view of `board` in `image`, or None. `retry_larger` repeats a failed search at a higher resolution."""
    grey = to_grey(image)
    if min(grey.shape) < _MIN_IMAGE_SIDE_PX:
        return None
    find_corners = charuco.find_corners if board.kind == "charuco" else chessboard.find_corners
    for max_side_px in _SEARCH_SIDES_PX[board.kind][: 2 if retry_larger else 1]:
        downscaled, scale = _downscale_image(grey, max_side_px)
        if coarse := find_corners(downscaled, board):
            coarse = CoarseCorners(
                coarse.grid, (coarse.points_px + 0.5) * scale - 0.5, coarse.clearance_px * scale.min()
            )
            points_px = refine_corners(grey, coarse)
            is_measured = np.isfinite(points_px[:, 0])
            grid = coarse.grid[is_measured]
            points_px = points_px[is_measured]
            if _can_determine_pose(grid):
                return BoardView(grid, points_px, measure_edge_width_px(grey, grid, points_px), name)
        if downscaled is grey:
            break
    return None


def identify_other_board(image: Image, board: CalibrationBoard) -> str | None:
    """Return the name of the board that `image` appears to show, or None if that is `board` or there is none."""
    grey, _ = _downscale_image(to_grey(image), 1280)
    if min(grey.shape) < _MIN_IMAGE_SIDE_PX:
        return None
    if hasattr(cv2, "aruco") and (detected := charuco.identify_board(grey, board)):
        # A lower row count can result from a partial view.
        is_same_layout = (
            board.kind == detected.kind
            and board.columns == detected.columns
            and board.dictionary == detected.dictionary
        )
        return None if is_same_layout and detected.rows <= board.rows else f"{detected.name} with {detected.dictionary}"
    size = chessboard.detect_board_size(grey)
    if size is None or (board.kind == "chessboard" and sorted(size) == sorted((board.columns, board.rows))):
        return None
    return "chessboard:{}x{}".format(*size)


def is_sharp(view: BoardView, size_px: tuple[int, int]) -> bool:
    return view.blur_px <= max(5.0, max(size_px) / 220)


def _downscale_image(grey: Image, max_side_px: int) -> tuple[Image, Floats]:
    """Return `grey` reduced to at most `max_side_px`, and the x and y factors that restore its full size."""
    factor = -(-max(grey.shape) // max_side_px)  # an integer factor is several times faster
    if factor == 1:
        return grey, np.ones(2)
    size = max(1, grey.shape[1] // factor), max(1, grey.shape[0] // factor)
    return cv2.resize(grey, size, interpolation=cv2.INTER_AREA), np.divide(grey.shape[::-1], size)


def _can_determine_pose(grid: Floats) -> bool:
    """Return whether `grid` constrains a pose. Nearly collinear corners leave the rotation about their line free."""
    return len(grid) >= MIN_CORNER_COUNT and bool(np.linalg.eigvalsh(np.cov(grid.T))[0] > 0.2)
