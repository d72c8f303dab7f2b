"""The description of a printed calibration board."""

import re
from collections.abc import Iterator
from typing import Any, Literal

import cv2
import msgspec

from edge.array_types import Image
from edge.errors import DmsError

BoardKind = Literal["charuco", "chessboard"]

DEFAULT_BOARD = "charuco:7x5"
DEFAULT_DICTIONARY = "DICT_4X4_250"
DEFAULT_SQUARE_MM = {"charuco": 35.0, "chessboard": 25.0}  # the default boards then fit A4 and Letter
MAX_SQUARES_PER_SIDE = 40

_DEFAULT_MARKER_RATIO = 0.7


class CalibrationBoard(msgspec.Struct, frozen=True):
    """A board's geometry. The field names are stored in wizard drafts.

    As in OpenCV, `columns` and `rows` count the inner corners of a chessboard, and the squares of a ChArUco board.
    """

    kind: BoardKind
    columns: int
    rows: int
    square_mm: float
    marker_mm: float
    dictionary: str

    @property
    def name(self) -> str:
        return f"{self.kind}:{self.columns}x{self.rows}"

    @property
    def squares(self) -> tuple[int, int]:
        extra = 1 if self.kind == "chessboard" else 0
        return self.columns + extra, self.rows + extra

    def iter_white_squares(self, white_first: bool = False) -> Iterator[tuple[int, int]]:
        """Yield the column and row of each white square, in order of marker ID."""
        columns, rows = self.squares
        parity = 0 if white_first else 1
        return ((column, row) for row in range(rows) for column in range(columns) if (column + row) % 2 == parity)


def parse_board(
    name: str = DEFAULT_BOARD,
    square_mm: float | None = None,
    marker_mm: float | None = None,
    dictionary: str | None = None,
) -> CalibrationBoard:
    match = re.fullmatch(r"(charuco|chessboard)\s*:\s*(\d{1,4})\s*[x×]\s*(\d{1,4})", name.strip().lower())
    if not match:
        raise DmsError(
            f"invalid board {name!r}; expected a form such as chessboard:9x6 (inner corners) or charuco:7x5 (squares)."
        )
    kind: BoardKind = "charuco" if match[1] == "charuco" else "chessboard"
    columns = int(match[2])
    rows = int(match[3])
    min_side = 4 if kind == "charuco" else 3
    if not min_side <= min(columns, rows) <= max(columns, rows) <= MAX_SQUARES_PER_SIDE:
        raise DmsError(
            f"invalid board size {name}; expected each side to be from {min_side} to {MAX_SQUARES_PER_SIDE}."
        )
    square_mm = DEFAULT_SQUARE_MM[kind] if square_mm is None else square_mm
    if not 2 <= square_mm <= 1000:
        raise DmsError(f"invalid square size {square_mm:g} mm; expected a length in millimetres, from 2 to 1000.")
    marker_mm = _DEFAULT_MARKER_RATIO * square_mm if marker_mm is None else marker_mm
    if not 0.3 * square_mm <= marker_mm <= 0.9 * square_mm:
        raise DmsError(f"invalid marker size {marker_mm:g} mm; expected 30% to 90% of {square_mm:g} mm.")
    dictionary = "DICT_" + (dictionary or DEFAULT_DICTIONARY).strip().upper().removeprefix("DICT_")
    board = CalibrationBoard(kind, columns, rows, square_mm, marker_mm, dictionary)
    if kind == "charuco" and (marker_count := len(get_marker_dictionary(dictionary).bytesList)) < columns * rows // 2:
        raise DmsError(f"{dictionary} has {marker_count} markers, too few for {board.name}. Choose DICT_4X4_1000.")
    return board


def get_marker_dictionary(name: str) -> Any:
    if not hasattr(cv2, "aruco"):
        raise DmsError("this OpenCV has no ArUco module, which a ChArUco board needs. Use a chessboard.")
    if not hasattr(cv2.aruco, name):
        raise DmsError(f"OpenCV has no marker dictionary {name!r}. Use a name such as {DEFAULT_DICTIONARY}.")
    return cv2.aruco.getPredefinedDictionary(getattr(cv2.aruco, name))


def render_marker_cells(dictionary: str, marker_id: int) -> Image:
    """Return an image of the marker with one pixel for each cell, including the black border."""
    markers = get_marker_dictionary(dictionary)
    draw_marker = getattr(cv2.aruco, "generateImageMarker", None) or cv2.aruco.drawMarker  # type: ignore[attr-defined]
    return draw_marker(markers, marker_id, markers.markerSize + 2)
