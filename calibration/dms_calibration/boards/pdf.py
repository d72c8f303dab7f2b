"""Renders a board as a PDF at true scale."""

import io

import numpy as np

from dms_calibration.boards.board import CalibrationBoard, render_marker_cells
from edge.errors import DmsError

PAPER_SIZES_MM = {"a4": (297.0, 210.0), "letter": (279.4, 215.9), "a3": (420.0, 297.0), "a2": (594.0, 420.0)}

# Printers cannot reach the edge, detection needs a white border, and the caption needs a line.
_HORIZONTAL_MARGIN_MM = 10.0
_VERTICAL_MARGIN_MM = 17.0
_POINTS_PER_MM = 72 / 25.4


def render_board_pdf(board: CalibrationBoard, paper: str = "a4") -> bytes:
    from reportlab.pdfgen.canvas import Canvas

    page_width_mm, page_height_mm = _select_page_size_mm(board, paper)
    width_mm, height_mm = (count * board.square_mm for count in board.squares)
    left_mm = (page_width_mm - width_mm) / 2
    top_mm = (page_height_mm + height_mm) / 2

    file = io.BytesIO()
    page = Canvas(file, (page_width_mm * _POINTS_PER_MM, page_height_mm * _POINTS_PER_MM), invariant=True)
    page.setTitle(f"Calibration board {board.name}")
    page.setViewerPreference("PrintScaling", "None")
    page.scale(_POINTS_PER_MM, _POINTS_PER_MM)
    # All squares form one path, so that no hairline appears between a marker's cells.
    black_path = page.beginPath()
    for x_mm, y_mm, side_mm in _list_black_squares(board):
        black_path.rect(left_mm + x_mm, top_mm - y_mm - side_mm, side_mm, side_mm)
    page.drawPath(black_path, stroke=0, fill=1, fillMode=1)

    options = f"--board {board.name} --square-mm {board.square_mm:g}"
    if board.kind == "charuco":
        options += f" --dictionary {board.dictionary}"
    page.setFont("Helvetica", 2.8)
    page.setFillGray(0.35)
    instruction = f"Print at 100%. The pattern must measure {width_mm:g} × {height_mm:g} mm."
    page.drawCentredString(page_width_mm / 2, 7, f"{instruction}     {options}")
    page.save()
    return file.getvalue()


def _select_page_size_mm(board: CalibrationBoard, paper: str) -> tuple[float, float]:
    """Return the width and height of `paper` in the orientation of `board`. Raise if the board does not fit."""
    columns, rows = board.squares
    width_mm, height_mm = PAPER_SIZES_MM[paper] if columns >= rows else PAPER_SIZES_MM[paper][::-1]
    max_square_mm = min((width_mm - 2 * _HORIZONTAL_MARGIN_MM) / columns, (height_mm - 2 * _VERTICAL_MARGIN_MM) / rows)
    if board.square_mm > max_square_mm:
        raise DmsError(
            f"{board.name} with {board.square_mm:g} mm squares does not fit on {paper.title()} paper. "
            f"Choose larger paper, or squares of up to {int(max_square_mm)} mm."
        )
    return width_mm, height_mm


def _list_black_squares(board: CalibrationBoard) -> list[tuple[float, float, float]]:
    """Return each square's left, top and side, in millimeters from the board's top left corner."""
    side_mm = board.square_mm
    inset_mm = (board.square_mm - board.marker_mm) / 2
    squares = [(column * side_mm, row * side_mm, side_mm) for column, row in board.iter_white_squares(white_first=True)]
    if board.kind == "charuco":
        for marker_id, (column, row) in enumerate(board.iter_white_squares()):
            cells = render_marker_cells(board.dictionary, marker_id)
            cell_mm = board.marker_mm / len(cells)
            squares += [
                (column * side_mm + inset_mm + x * cell_mm, row * side_mm + inset_mm + y * cell_mm, cell_mm)
                for y, x in np.argwhere(cells == 0).tolist()
            ]
    return squares
