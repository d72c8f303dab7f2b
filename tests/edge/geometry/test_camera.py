import math

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge import DmsError
from edge.bundle.manifest import load_bundle
from edge.geometry import landmarks, rotation
from edge.geometry.camera import Camera
from edge.geometry.crop import NO_DISTORTION, Crop
from edge.geometry.position import PnpSolver
from tests.support import make_pinhole_matrix

BARREL_CAMERA = Camera("barrel", 640, 480, make_pinhole_matrix(380), np.array([-0.28, 0.08, 0.001, -0.001, 0]))
CAMERAS = [
    Camera("pinhole", 640, 480, make_pinhole_matrix(500), np.zeros(5)),
    BARREL_CAMERA,
    Camera("fisheye", 640, 480, make_pinhole_matrix(260), np.array([-0.02, 0.01, 0, 0]), fisheye=True),
]
MEAN_FACE_MM = load_bundle().mean_face_mm
cameras = st.sampled_from(CAMERAS)
ray_x = st.floats(-0.55, 0.55)
ray_y = st.floats(-0.4, 0.4)


def project_points(camera, points):
    function = cv2.fisheye.projectPoints if camera.fisheye else cv2.projectPoints
    pixels, _ = function(points.reshape(-1, 1, 3), np.zeros(3), np.zeros(3), camera.matrix, camera.distortion)
    return pixels.reshape(-1, 2)


@pytest.mark.parametrize(
    ("size_px", "edge_px", "expected_ray"),
    [
        ((640, 480), (639.5, 239.5), (math.tan(math.pi / 6), 0)),
        ((480, 640), (239.5, 639.5), (0, math.tan(math.pi / 6))),
    ],
    ids=["landscape", "portrait"],
)
def test_default_camera_spans_60_degrees_across_longer_side(size_px, edge_px, expected_ray):
    assert Camera.from_default_fov(*size_px).unproject_points(np.array([edge_px]))[0] == pytest.approx(expected_ray)


@given(cameras, ray_x, ray_y)
def test_local_view_of_square_facing_lens_gives_square_crop(camera, x, y):
    square = np.array([[0, 0], [-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])
    points_px = project_points(camera, np.c_[0.2 * square, np.ones(5)] @ rotation.align_z_to_ray(x, y).T)
    ray, distortion = camera.compute_local_view(*points_px[0], radius_px=20)
    assert ray == pytest.approx((x, y), abs=1e-4)
    crop_points = Crop(*points_px[0], 1.0, 0.0, distortion).from_image(points_px)
    # This is exact for a pinhole. Other lenses also bend the sides, which a homography cannot represent.
    tolerance = 0.02 if camera.distortion.any() else 1e-3
    assert crop_points / np.abs(crop_points[1:]).mean() / 2 == pytest.approx(square, abs=tolerance)


def test_local_view_of_unmeasured_lens_has_no_distortion():
    _, distortion = Camera.from_default_fov(640, 480).compute_local_view(600, 50, 40)
    assert distortion == NO_DISTORTION


@given(cameras, ray_x, ray_y, st.floats(400, 1500), st.floats(-100, 100), st.floats(-40, 40), st.floats(-180, 180))
def test_pnp_known_rotation_recovers_position(camera, x, y, z_mm, yaw, pitch, roll):
    position_mm = np.array([x, y, 1]) * z_mm
    head_to_camera = rotation.from_vss_deg(yaw, pitch, roll)
    points_px = project_points(camera, MEAN_FACE_MM @ head_to_camera.T + position_mm)
    assert PnpSolver(MEAN_FACE_MM).solve_position_mm(camera, points_px, head_to_camera) == pytest.approx(
        position_mm, abs=0.5
    )


@given(cameras, ray_x, ray_y, st.floats(-70, 70), st.floats(-40, 40), st.floats(-180, 180), st.floats(-15, 15))
def test_pnp_inexact_initial_rotation_recovers_rotation(camera, x, y, yaw, pitch, roll, error_deg):
    head_to_camera = rotation.align_z_to_ray(x, y) @ rotation.from_vss_deg(yaw, pitch, roll)
    points_px = project_points(camera, MEAN_FACE_MM @ head_to_camera.T + np.array([x, y, 1]) * 700)
    initial = head_to_camera @ rotation.from_vss_deg(error_deg, -error_deg, error_deg)
    assert (
        rotation.compute_geodesic_deg(
            PnpSolver(MEAN_FACE_MM).solve_rotation(camera, points_px, initial), head_to_camera
        )
        < 0.1
    )


def test_mean_face_has_human_size_and_faces_camera():
    eyes_mm = landmarks.compute_eye_centers(MEAN_FACE_MM)
    assert eyes_mm == pytest.approx(np.array([[-31.5, 0, 0], [31.5, 0, 0]]), abs=0.1)
    assert -50 < MEAN_FACE_MM[30, 2] < -30
    assert 100 < MEAN_FACE_MM[8, 1] < 130


def test_rescale_same_aspect_ratio_keeps_rays():
    expected_ray = BARREL_CAMERA.unproject_points(np.array([[100.0, 50.0]]))
    rescaled = BARREL_CAMERA.rescale_to(1280, 960)
    assert rescaled.unproject_points(np.array([[200.5, 100.5]])) == pytest.approx(expected_ray, abs=1e-5)


def test_rescale_different_aspect_ratio_raises():
    with pytest.raises(DmsError, match="640×480 images, but these are 1280×720"):
        BARREL_CAMERA.rescale_to(1280, 720)


def test_unproject_nan_pixel_returns_nan_ray():
    assert np.isnan(Camera.from_default_fov(640, 480).unproject_points(np.full((1, 2), np.nan))).all()
