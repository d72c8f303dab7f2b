"""Run with -s for the figures in docs/benchmarks.md."""

from dataclasses import replace

import numpy as np
import pytest

from dms_calibration.boards.board import parse_board
from dms_calibration.boards.detection import find_board
from dms_calibration.lens.models import LENS_MODELS, get_lens_model
from dms_calibration.lens.solver import solve_lens
from dms_calibration.lens.view_collection import collect_views
from edge import DmsError
from tests.calibration import scenes
from tests.calibration.scenes import CHARUCO, CHESSBOARD, PINHOLE, compute_direction_error_deg, generate_views
from tests.support import DATA_DIRECTORY, needs_data

LENSES = {"pinhole": PINHOLE, "fisheye": scenes.FISHEYE, "rational": scenes.RATIONAL}


def compute_focal_error_percent(true_lens, lens):
    return 100 * abs(lens.camera.matrix[0, 0] / true_lens.focal_px - 1)


def detect_rendered_views(true_lens, board, count, seed, noise=2.0):
    board_poses = scenes.generate_poses(true_lens, board, count, seed)
    views = (
        find_board(scenes.render_board(true_lens, board, pose, 99 * seed + index, noise), board)
        for index, pose in enumerate(board_poses)
    )
    return [view for view in views if view]


@pytest.mark.parametrize("name", LENS_MODELS)
def test_lens_model_jacobians_match_finite_differences(name):
    model = LENS_MODELS[name]
    camera = LENSES[name].camera
    parameters = np.r_[camera.matrix[[0, 1, 0, 1], [0, 1, 2, 2]], camera.distortion]
    points = np.array([[0.3, -0.2, 1.1], [-2.0, 1.0, 4.0]])
    points_px, parameter_jacobian, point_jacobian = model.project(parameters, points)
    assert points_px == pytest.approx(LENSES[name].project(points))
    step = 1e-7 * np.arange(1, len(parameters) + 1)
    shift = np.array([1e-7, -2e-7, 3e-7])
    displacement_px = model.project(parameters + step, points + shift).points_px - points_px
    assert displacement_px == pytest.approx(parameter_jacobian @ step + point_jacobian @ shift, rel=1e-3)


@pytest.mark.parametrize("board", [CHESSBOARD, CHARUCO], ids=lambda board: board.kind)
@pytest.mark.parametrize("name", LENSES)
def test_solve_lens_on_rendered_boards_recovers_lens_and_model(name, board):
    true_lens = LENSES[name]
    lens = solve_lens(views := detect_rendered_views(true_lens, board, 20, seed=1), true_lens.size_px)
    print(f"\n{name}, {board.kind}: focal length off by {compute_focal_error_percent(true_lens, lens):.3f}%")
    assert compute_focal_error_percent(true_lens, lens) < 0.5
    assert compute_direction_error_deg(true_lens, lens.camera, views) < 0.15
    assert get_lens_model(lens.camera).name == name


@pytest.mark.slow
@pytest.mark.parametrize("source", ["rendered boards", "boards that flex"])
def test_solve_lens_uncertainty_covers_error_at_stated_confidence(source):
    direction_ratios = []
    focal_ratios = []
    for seed in range(100):
        true_lens = (PINHOLE, scenes.FISHEYE)[seed % 2]
        count = (8, 12, 20)[seed % 3]
        if source == "rendered boards":
            views = detect_rendered_views(true_lens, (CHESSBOARD, CHARUCO)[seed // 2 % 2], count, seed, noise=6)
        else:
            views = generate_views(true_lens, count, seed, flex=0.02)
        lens = solve_lens(views, true_lens.size_px)
        direction_ratios.append(
            compute_direction_error_deg(true_lens, lens.camera, views) / lens.quality.uncertainty_deg
        )
        focal_ratios.append(compute_focal_error_percent(true_lens, lens) / lens.quality.focal_uncertainty_percent)
    for name, ratios in (("direction", np.array(direction_ratios)), ("focal length", np.array(focal_ratios))):
        print(f"\n{source}, {name}: covered {np.mean(ratios <= 1):.0%}; by half of it {np.mean(ratios <= 0.5):.0%}")
        assert np.mean(ratios <= 1) >= 0.9
        assert np.mean(ratios <= 0.5) <= 0.9  # a bound that is far too wide would cover everything


def test_solve_lens_with_outlier_views_rejects_them():
    views = generate_views(PINHOLE, 20)
    rng = np.random.default_rng(0)
    views[2] = replace(views[2], points_px=rng.permutation(views[2].points_px))
    views[7] = replace(views[7], points_px=views[7].points_px + rng.normal(0, 1.5, (54, 2)))
    views[11] = replace(views[11], points_px=np.roll(views[11].points_px, 1, axis=0))
    views[15].points_px[20] += 6  # a single outlier corner does not reject its view
    lens = solve_lens(views, PINHOLE.size_px)
    assert [view.name for view in lens.rejected] == ["2", "7", "11"]
    assert lens.quality.rms_px < 0.22
    assert compute_focal_error_percent(PINHOLE, lens) < 0.3


@pytest.mark.parametrize("name", LENSES)
@pytest.mark.parametrize("tilt_deg", [0, 4])
def test_solve_lens_with_frontal_views_raises(name, tilt_deg):
    with pytest.raises(DmsError, match="Tilt the board"):
        solve_lens(generate_views(LENSES[name], 15, tilt_deg=tilt_deg, frontal=True), PINHOLE.size_px)


def test_solve_lens_with_too_few_views_raises():
    with pytest.raises(DmsError, match="too few views of the board: 4"):
        solve_lens(generate_views(PINHOLE, 4), PINHOLE.size_px)


def test_solve_lens_with_misordered_corners_raises():
    rng = np.random.default_rng(0)
    views = [
        replace(view, points_px=view.points_px.reshape(6, 9, 2).swapaxes(0, 1).reshape(-1, 2))
        for view in generate_views(PINHOLE, 8)
    ]
    for invalid_views in (views, [replace(view, points_px=rng.uniform(0, 480, (54, 2))) for view in views]):
        with pytest.raises(DmsError, match="Check the board's size"):
            solve_lens(invalid_views, PINHOLE.size_px)


@pytest.mark.parametrize("focal_px", [220, 1500, 4000])
def test_solve_lens_with_extreme_focal_length_converges(focal_px):
    true_lens = scenes.GroundTruthLens((640, 480), focal_px, (0, 0, 0, 0, 0))
    lens = solve_lens(generate_views(true_lens, 20, noise_px=0.05), true_lens.size_px)
    assert compute_focal_error_percent(true_lens, lens) < 1


def test_solve_lens_with_300_views_uses_all():
    lens = solve_lens(generate_views(PINHOLE, 300), PINHOLE.size_px)
    assert lens.quality.views == 300
    assert compute_focal_error_percent(PINHOLE, lens) < 0.1


def calibrate_real_images(directory, board):
    lens = solve_lens(*collect_views(DATA_DIRECTORY / "calibration" / directory, board))
    print(f"\n{directory}: {get_lens_model(lens.camera).name}, fx {lens.camera.matrix[0, 0]:.2f}, {lens.quality}")
    return lens


@needs_data
def test_solve_lens_on_opencv_chessboard_images_matches_opencv():
    lens = calibrate_real_images("chessboard", CHESSBOARD)
    assert lens.camera.matrix[0, 0] == pytest.approx(535.92, rel=0.01)
    assert lens.quality.rms_px < 0.45
    assert lens.quality.views == 13


@needs_data
def test_solve_lens_on_real_fisheye_images_selects_fisheye():
    lens = calibrate_real_images("fisheye", parse_board("chessboard:9x6", 24.23))
    assert lens.camera.fisheye
    assert lens.quality.rms_px < 0.5
    assert lens.quality.views >= 17


@needs_data
def test_solve_lens_on_opencv_charuco_images_reports_high_uncertainty():
    lens = calibrate_real_images("charuco", parse_board("charuco:5x7", 40, 20, "DICT_6X6_250"))
    assert lens.quality.views == 5  # one of the six images is a duplicate
    assert lens.quality.rms_px < 0.45
    # The board has the same orientation in all of the images.
    assert 100 * abs(lens.camera.matrix[0, 0] / 452.5 - 1) < lens.quality.focal_uncertainty_percent
    assert lens.quality.uncertainty_deg > 2
