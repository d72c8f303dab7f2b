import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dms_calibration.boards.view import BoardView
from dms_calibration.mount import compute_mount, observe_board, observe_head
from dms_calibration.pose_averaging import PoseObservation, SteadyPoseDetector
from dms_calibration.region import make_region_around_head, select_driver_face
from edge import DmsError
from edge.geometry import rotation
from tests.calibration.scenes import (
    CHESSBOARD,
    FISHEYE,
    PINHOLE,
    make_corner_grid,
    make_forward_board_pose,
    project_corners_px,
)
from tests.support import transform_image

CORNER_GRID = make_corner_grid(CHESSBOARD)


@given(
    st.sampled_from([PINHOLE, FISHEYE]),
    st.tuples(st.integers(-45, 45), st.integers(-30, 30), st.integers(-20, 20)),
    st.integers(0, 3),
    st.booleans(),
)
def test_compute_mount_from_board_is_independent_of_corner_numbering(lens, angles_deg, right_angle_count, mirrored):
    true_mount = rotation.from_vss_deg(*angles_deg)
    rotation_matrix, position = make_forward_board_pose(true_mount, 20)
    points_px = project_corners_px(
        lens, CHESSBOARD, (rotation_matrix @ rotation.make_z_rotation(right_angle_count * math.pi / 2), position)
    )
    mount = compute_mount(
        observe_board(BoardView(CORNER_GRID * (-1 if mirrored else 1, 1), points_px), lens.camera).rotation, "board"
    )
    yaw_deg, pitch_deg, roll_deg = angles_deg
    assert mount.yaw_deg == pytest.approx(yaw_deg, abs=0.05)
    assert mount.pitch_deg == pytest.approx(pitch_deg, abs=0.05)
    assert mount.roll_deg == pytest.approx(roll_deg, abs=0.05)


@pytest.mark.parametrize("roll_deg", [85, 180, -95])
def test_compute_mount_with_head_resolves_camera_roll(roll_deg):
    true_mount = rotation.from_vss_deg(-20, 10, roll_deg)
    observation = observe_board(
        BoardView(CORNER_GRID, project_corners_px(PINHOLE, CHESSBOARD, make_forward_board_pose(true_mount, 20))),
        PINHOLE.camera,
    )
    mount = compute_mount(observation.rotation, "board", true_mount.T @ rotation.from_vss_deg(25, -10, 8))
    assert rotation.compute_geodesic_deg(mount.camera_to_vehicle, true_mount) < 0.05


def test_observe_board_with_distant_board_raises():
    with pytest.raises(DmsError, match="closer"):
        observe_board(
            BoardView(CORNER_GRID, project_corners_px(PINHOLE, CHESSBOARD, make_forward_board_pose(np.eye(3), 90))),
            PINHOLE.camera,
        )


def test_observe_board_with_bent_board_raises():
    bent_px = project_corners_px(
        PINHOLE, CHESSBOARD, make_forward_board_pose(rotation.from_vss_deg(35, 0, 0)), bow=(1, 0)
    )
    with pytest.raises(DmsError, match="flat"):
        observe_board(BoardView(CORNER_GRID, bent_px), PINHOLE.camera)


def test_compute_mount_with_head_far_off_axis_raises():
    with pytest.raises(DmsError, match="faces 85° away"):
        compute_mount(rotation.from_vss_deg(85, 0, 0), "head")


def test_select_driver_face_by_side_ignores_rear_seat(tracker, front):
    (face,) = tracker.detect(transform_image(front, 0.5)[0])
    left, right, rear = (
        replace(
            face,
            landmarks=np.add(face.landmarks, (x_px, 0)),
            position_mm=face.position_mm * distance_factor,
        )
        for x_px, distance_factor in ((-150, 1), (150, 1.2), (260, 2.2))
    )
    assert select_driver_face([left, right, rear], "left") is right
    assert select_driver_face([left, right, rear], "right") is left
    driver = make_region_around_head(observe_head(right), "left", (640, 480))
    assert driver.contains_point(470 / 640, 0.5)
    assert not driver.contains_point(170 / 640, 0.5)


def find_first_steady_pose(get_yaw_deg, fps):
    steady_pose_detector = SteadyPoseDetector()
    rng = np.random.default_rng(0)
    for t_s in np.arange(0, 5, 1 / fps):
        yaw_deg = get_yaw_deg(t_s)
        head = yaw_deg is not None and rotation.from_vss_deg(*rng.normal((yaw_deg, 0, 0), 0.5))
        if steady_pose := steady_pose_detector.add_observation(
            t_s, None if yaw_deg is None else PoseObservation(head, np.zeros(4))
        ):
            return t_s, rotation.to_vss_deg(steady_pose.rotation)[0]
    return None


@pytest.mark.parametrize("fps", [5, 30])
def test_steady_pose_detector_after_motion_stops_returns_mean(fps):
    t_s, yaw_deg = find_first_steady_pose(lambda t_s: min(20 * t_s, 30), fps)
    assert 2.2 < t_s < 3
    assert yaw_deg == pytest.approx(30, abs=0.7)


@pytest.mark.parametrize("fps", [5, 30])
def test_steady_pose_detector_with_drift_returns_none(fps):
    assert find_first_steady_pose(lambda t_s: 6 * t_s, fps) is None


@pytest.mark.parametrize("fps", [5, 30])
def test_steady_pose_detector_with_gaps_returns_none(fps):
    assert find_first_steady_pose(lambda t_s: 0 if t_s % 1.2 < 0.6 else None, fps) is None
