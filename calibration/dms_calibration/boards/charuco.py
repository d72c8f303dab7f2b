"""Detects a ChArUco board, which may be partly hidden or out of the frame.

OpenCV is used only to detect the markers. Its own corner detector changed interface in 4.7, misplaces the corners
of some boards in 4.6, and is half a pixel off in most releases.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any

import cv2
import msgspec
import numpy as np

from dms_calibration.boards.board import MAX_SQUARES_PER_SIDE, CalibrationBoard, get_marker_dictionary
from dms_calibration.boards.corners import CoarseCorners, sample_brightness
from edge.array_types import Floats, Image

MarkerCorners = dict[int, Floats]  # marker ID: its (4, 2) corners, clockwise from the top left

_DICTIONARY_FAMILIES = ("DICT_4X4_1000", "DICT_5X5_1000", "DICT_6X6_1000", "DICT_7X7_1000", "DICT_ARUCO_ORIGINAL")
_MIN_MARKER_COUNT = 5


def find_corners(grey: Image, board: CalibrationBoard) -> CoarseCorners | None:
    markers = _detect_markers(grey, board.dictionary)
    # One out-of-range marker ID can be a decoding error. More than one indicates a larger board.
    if sum(marker_id >= (board.columns * board.rows + 1) // 2 for marker_id in markers) > 1:
        return None
    corners = _find_best_layout_corners(markers, board)
    if len(corners) < 0.7 * len(markers):  # with the wrong layout, few markers have adjacent markers
        return None
    return _select_unoccluded_corners(grey, np.array(corners)) if corners else None


def identify_board(grey: Image, expected: CalibrationBoard) -> CalibrationBoard | None:
    """Infer the ChArUco board in `grey`, or return None. The row count is correct only if all rows are visible."""
    markers_by_dictionary = {
        name: _detect_markers(grey, name) for name in dict.fromkeys((expected.dictionary, *_DICTIONARY_FAMILIES))
    }
    dictionary = max(markers_by_dictionary, key=lambda name: len(markers_by_dictionary[name]))
    markers = markers_by_dictionary[dictionary]
    if len(markers) < _MIN_MARKER_COUNT:
        return None
    candidates = [
        msgspec.structs.replace(
            expected, kind="charuco", columns=columns, rows=MAX_SQUARES_PER_SIDE, dictionary=dictionary
        )
        for columns in range(3, MAX_SQUARES_PER_SIDE + 1)
    ]
    board = max(candidates, key=lambda board: len(_find_best_layout_corners(markers, board)))
    if len(corners := _find_best_layout_corners(markers, board)) < _MIN_MARKER_COUNT:
        return None
    return msgspec.structs.replace(board, rows=int(max(corner[1] for corner in corners)) + 2)


def _detect_markers(grey: Image, dictionary: str) -> MarkerCorners:
    corners, marker_ids, _ = _get_marker_detector(dictionary)(grey)
    if marker_ids is None:
        return {}
    return {
        int(marker_id): np.reshape(quad, (4, 2)).astype(float)
        for marker_id, quad in zip(np.ravel(marker_ids), corners, strict=True)
    }


@cache
def _get_marker_detector(dictionary: str) -> Any:
    aruco: Any = cv2.aruco
    markers = get_marker_dictionary(dictionary)
    if hasattr(aruco, "ArucoDetector"):
        return aruco.ArucoDetector(markers).detectMarkers
    return lambda grey: aruco.detectMarkers(grey, markers)  # OpenCV 4.6


def _find_best_layout_corners(markers: MarkerCorners, board: CalibrationBoard) -> list[list[float]]:
    # Before OpenCV 4.6, a board with an even number of rows began with a white square.
    layouts = (False, True) if board.rows % 2 == 0 else (False,)
    return max((list(_iter_corners_between_markers(markers, board, white_first)) for white_first in layouts), key=len)


def _iter_corners_between_markers(
    markers: MarkerCorners, board: CalibrationBoard, white_first: bool
) -> Iterator[list[float]]:
    """Yield each corner that lies midway along the gap between two diagonally adjacent markers.

    Each item holds the corner's column and row, its x and y, half of the gap vector, and half of the corresponding
    vector along the other diagonal.
    """
    markers_by_square = {
        square: markers[marker_id]
        for marker_id, square in enumerate(board.iter_white_squares(white_first))
        if marker_id in markers
    }
    for (column, row), upper in markers_by_square.items():
        for column_step, near_index in ((1, 2), (-1, 3)):
            if (lower := markers_by_square.get((column + column_step, row + 1))) is None:
                continue
            far_index = near_index - 2
            diagonal = (upper[near_index] - upper[far_index] + lower[near_index] - lower[far_index]) / 2
            gap = lower[far_index] - upper[near_index]
            gap_ratio = gap @ diagonal / (diagonal @ diagonal)
            if 0.05 < gap_ratio < 2 and np.linalg.norm(gap - gap_ratio * diagonal) < 0.25 * np.linalg.norm(diagonal):
                other_diagonal = (
                    upper[near_index - 1] - upper[far_index - 1] + lower[near_index - 1] - lower[far_index - 1]
                ) / 2
                yield [
                    column + min(column_step, 0),
                    row,
                    *(upper[near_index] + gap / 2),
                    *(gap / 2),
                    *(gap_ratio * other_diagonal / 2),
                ]


def _select_unoccluded_corners(grey: Image, corners: Floats) -> CoarseCorners:
    """Keep the corners that are white towards both markers and black on the other diagonal, unlike occluded ones."""
    grid, points_px, to_white, to_black = corners.reshape(-1, 4, 2).swapaxes(0, 1)
    probe_offsets_px = 0.55 * np.stack([to_white, -to_white, to_black, -to_black], axis=1)
    intensities = sample_brightness(grey, points_px[:, None] + probe_offsets_px)
    contrast = intensities[:, :2].min(axis=1) - intensities[:, 2:].max(axis=1)
    is_unoccluded = contrast > np.maximum(0.35 * np.ptp(intensities, axis=1), 0.25 * np.median(contrast))
    return CoarseCorners(
        grid[is_unoccluded], points_px[is_unoccluded], 0.68 * np.abs(to_white[is_unoccluded]).max(axis=1)
    )
