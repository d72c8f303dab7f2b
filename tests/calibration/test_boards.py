import shutil
import subprocess

import cv2
import numpy as np
import pytest

from dms_calibration.boards.board import parse_board
from dms_calibration.boards.detection import find_board, identify_other_board, is_sharp
from dms_calibration.boards.pdf import render_board_pdf
from edge import DmsError
from tests.calibration.scenes import (
    CHARUCO,
    CHESSBOARD,
    FISHEYE,
    PINHOLE,
    generate_poses,
    make_corner_grid,
    project_corners_px,
    render_board,
)
from tests.support import run_calibrate

for_each_board_kind = pytest.mark.parametrize("board", [CHESSBOARD, CHARUCO], ids=lambda board: board.kind)


def render_sample_view(board, **options):
    (pose,) = generate_poses(PINHOLE, board, 1, seed=3)
    return render_board(PINHOLE, board, pose, **options), project_corners_px(PINHOLE, board, pose)


@for_each_board_kind
@pytest.mark.parametrize("lens", [PINHOLE, FISHEYE], ids=["pinhole", "fisheye"])
def test_find_board_on_rendered_views_locates_corners_accurately(lens, board):
    errors_px = []
    for pose in generate_poses(lens, board, 5):
        view = find_board(render_board(lens, board, pose), board)
        expected_px = project_corners_px(lens, board, pose)
        errors_px += [min(point - expected_px, key=np.linalg.norm) for point in view.points_px]
    assert len(errors_px) > 0.95 * 5 * len(expected_px)
    assert np.abs(errors_px).max() < 0.4
    assert np.abs(np.mean(errors_px, axis=0)).max() < 0.03


def test_find_board_with_occluded_charuco_keeps_corner_numbering():
    image, expected_px = render_sample_view(CHARUCO)
    cv2.circle(image, expected_px[8].round().astype(int).tolist(), 7, 140, -1)
    view = find_board(image[:, : round(expected_px[:, 0].max()) - 25], CHARUCO)
    corner_indices = (view.grid @ (1, 6)).astype(int)
    assert 12 <= len(corner_indices) < 23
    assert 8 not in corner_indices
    assert view.points_px == pytest.approx(expected_px[corner_indices], abs=0.3)


@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.parametrize("name", ["charuco:8x6", "charuco:7x6"])
def test_find_board_with_even_rows_reads_both_opencv_layouts(name, legacy):
    image, expected_px = render_sample_view(board := parse_board(name), legacy=legacy)
    view = find_board(image, board)
    assert view.points_px[np.lexsort(view.grid.T)] == pytest.approx(expected_px, abs=0.3)


@pytest.mark.parametrize(
    ("actual_board", "given_name", "expected_name"),
    [
        *((CHESSBOARD, name, "chessboard:9x6") for name in ("chessboard:8x6", "chessboard:10x7", "charuco:7x5")),
        *((CHARUCO, name, "charuco:7x5") for name in ("charuco:5x7", "charuco:7x4", "charuco:9x5", "chessboard:9x6")),
    ],
)
def test_find_board_with_wrong_board_fails_and_actual_board_is_identified(actual_board, given_name, expected_name):
    image, _ = render_sample_view(actual_board)
    assert find_board(image, parse_board(given_name)) is None
    assert identify_other_board(image, parse_board(given_name)).startswith(expected_name)
    assert identify_other_board(image, actual_board) is None


@for_each_board_kind
def test_is_sharp_with_blur_on_one_axis_is_false(board):
    image, _ = render_sample_view(board)
    assert is_sharp(find_board(image, board), PINHOLE.size_px)
    blurred_view = find_board(cv2.blur(image, (1, 7)), board)
    assert blurred_view is None or not is_sharp(blurred_view, PINHOLE.size_px)


@for_each_board_kind
def test_find_board_without_board_returns_none(board, front):
    noise = np.random.default_rng(0).integers(0, 256, (120, 160), np.uint8)
    for image in (front, noise, noise * 0, noise[:1], noise[:, :9]):
        assert find_board(image, board) is None


@for_each_board_kind
@pytest.mark.skipif(not shutil.which("pdftoppm"), reason="needs poppler-utils")
@pytest.mark.parametrize(("paper", "page_mm"), [("A4", (210, 297)), ("letter", (215.9, 279.4))])
def test_board_command_on_each_paper_prints_true_to_scale(tmp_path, board, paper, page_mm):
    assert run_calibrate("board", "--board", board.name, "--paper", paper, cwd=tmp_path).returncode == 0
    subprocess.run(["pdftoppm", "-r", "127", "-gray", "-singlefile", "board.pdf", "page"], cwd=tmp_path, check=True)
    page = cv2.imread(str(tmp_path / "page.pgm"), cv2.IMREAD_GRAYSCALE)  # 5 pixels per millimeter
    assert np.divide(page.shape, 5) == pytest.approx(page_mm, abs=0.3)
    view = find_board(page, board)
    assert len(view.grid) == len(make_corner_grid(board))
    assert np.ptp(view.points_px, axis=0) / 5 == pytest.approx(np.ptp(view.grid, axis=0) * board.square_mm, abs=0.25)


def test_render_board_pdf_with_oversized_board_raises():
    with pytest.raises(DmsError, match=r"does not fit on A4 paper.*up to 25 mm"):
        render_board_pdf(parse_board("chessboard:9x6", 40))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["9x6"], r"chessboard:9x6 \(inner corners\)"),
        (["chessboard:2x900"], "from 3 to 40"),
        (["chessboard:9x6", 0.025], "in millimetres"),
        (["chessboard:9x6", float("nan")], "in millimetres"),
        (["charuco:7x5", 20, 25], "30% to 90%"),
        (["charuco:7x5", None, None, "5x5"], "no marker dictionary"),
        (["charuco:20x20", None, None, "4x4_50"], "too few"),
    ],
)
def test_parse_board_with_invalid_arguments_raises(arguments, message):
    with pytest.raises(DmsError, match=message):
        parse_board(*arguments)
