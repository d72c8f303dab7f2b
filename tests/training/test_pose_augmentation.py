"""Synthetic head rotations."""

import math

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dms_common.labels import Label
from dms_training.data import DepthMap, LabeledFace
from dms_training.pose_augmentation import rotate_head, rotate_head_randomly
from edge.bundle.manifest import load_bundle
from edge.bundle.sessions import SessionFactory
from edge.geometry import landmarks, rotation
from edge.perception.face_network import FaceNetwork
from tests.support import USER_CACHE

SIDE_PX = 400
RADIUS = 0.3


def make_hemisphere_face(x, y):
    """Return a black hemisphere with a white dot, and all 68 points, at (`x`, `y`) in crop units."""
    coordinates = (np.arange(64) + 0.5) / 64 - 0.5
    depths = -np.sqrt((RADIUS**2 - coordinates**2 - coordinates[:, None] ** 2).clip(0)).astype(np.float32)
    points_px = (np.resize([x, y], (68, 2)) + 0.5) * SIDE_PX - 0.5
    image = np.zeros((SIDE_PX, SIDE_PX), np.uint8)
    cv2.circle(image, (points_px[0] * 16).round().astype(int).tolist(), 5 * 16, 255, -1, cv2.LINE_AA, 4)
    return LabeledFace(
        image=image,
        label=Label(image=""),
        points_px=points_px,
        point_weights=np.ones(68),
        view_rotation=np.eye(3),
        pose_weight=1,
        box_px=None,
        other_boxes_px=np.zeros((0, 2, 2)),
        fiducials_px=None,
        irises_px=None,
        depth_map=DepthMap(199.5, 199.5, SIDE_PX, depths),
    )


@given(st.floats(-0.1, 0.1), st.floats(-0.1, 0.1), st.floats(-math.pi, math.pi), st.floats(0, 0.7), st.booleans())
def test_rotate_head_on_hemisphere_gives_consistent_labels(x, y, direction_rad, angle_rad, is_mirrored):
    source = make_hemisphere_face(x, y)
    face = rotate_head(source.to_mirrored() if is_mirrored else source, direction_rad, angle_rad)
    surface_point = (-x if is_mirrored else x, y, -math.sqrt(RADIUS**2 - x**2 - y**2))
    expected_px = ((face.view_rotation @ surface_point)[:2] + 0.5) * len(face.image) - 0.5
    moments = cv2.moments(face.image)
    centroid_px = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
    assert face.points_px[30] == pytest.approx(expected_px, abs=0.5)
    assert centroid_px == pytest.approx(expected_px, abs=0.8)


def test_rotate_head_past_silhouette_occludes_contour_points():
    face = rotate_head(make_hemisphere_face(0.26, 0.0), direction_rad=0.0, angle_rad=1.0)
    assert face.image.max() == 0
    assert face.point_weights[:17].max() == 0


@pytest.mark.slow
def test_rotate_head_with_mediapipe_depth_matches_face_network(training_split, tmp_path, monkeypatch):
    pytest.importorskip("scipy", reason="needs the [train] extra")
    from dms_training.depth import attach_depth_maps

    monkeypatch.setenv("XDG_CACHE_HOME", str(USER_CACHE))  # MediaPipe stays installed there between test runs.
    faces = training_split.faces[:60:4]
    attach_depth_maps(faces, tmp_path / "depths.npz")
    faces = [face for face in faces if face.depth_map]
    assert len(faces) >= 10

    rng = np.random.default_rng(0)
    network = FaceNetwork(load_bundle().face, SessionFactory().open)
    rotated_faces = [rotate_head_randomly(rng, face) for face in faces * 3]
    pose_errors_deg = []
    relative_point_errors = []
    for face in rotated_faces:
        prediction = network.predict_face(face.image, face.crop)
        pose_errors_deg.append(rotation.compute_geodesic_deg(prediction.view_rotation, face.view_rotation))
        errors_px = np.linalg.norm(prediction.points_px - face.points_px, axis=1)
        relative_point_errors.append(errors_px[landmarks.RIGID_INDICES].mean() / face.crop.side_px)
    assert np.mean([face.off_axis_deg for face in rotated_faces]) > 30
    assert np.mean(pose_errors_deg) < 7
    assert np.mean(relative_point_errors) < 0.025
