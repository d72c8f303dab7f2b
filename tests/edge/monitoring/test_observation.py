from dataclasses import replace

import numpy as np
import pytest

from edge.bundle.manifest import load_bundle
from edge.face import Face
from edge.geometry import rotation
from edge.geometry.landmarks import compute_eye_centers
from edge.monitoring.observation import extract_observation


def make_face(head_deg=(0, 0, 0), eyes_deg=(0, 0), mouth_gap_mm=0):
    """Return the mean face under weak perspective, with eyeballs."""
    view = rotation.from_vss_deg(*head_deg)
    points_mm = load_bundle(None).mean_face_mm
    points_mm[66] = points_mm[62] + (0, mouth_gap_mm, 0)
    irises_mm = compute_eye_centers(points_mm) + (0, 0, 9) + rotation.from_vss_deg(*eyes_deg, 0) @ (0, 0, -12)
    points_px, irises_px = (300 + 1.7 * (mm @ view.T)[:, :2] for mm in (points_mm, irises_mm))
    return Face(points_px, view, view, np.array([0, 0, 600.0]), 1.0, (0.0, 0.0), (1.0, 1.0), irises_px)


@pytest.mark.parametrize("head_deg", [(0, 0, 0), (30, -10, 0), (-30, 10, 20), (10, 0, 180)])
@pytest.mark.parametrize("eyes_deg", [(0, 0), (20, 0), (-15, -20)])
def test_iris_direction_for_any_head_pose_is_relative_to_the_head(head_deg, eyes_deg):
    assert extract_observation(make_face(head_deg, eyes_deg)).iris_deg == pytest.approx(eyes_deg, abs=1)


@pytest.mark.parametrize("head_deg", [(40, 0, 0), (0, -30, 0), (-30, 10, 90)])
def test_mouth_aspect_ratio_does_not_depend_on_head_pose(head_deg):
    frontal = extract_observation(make_face(mouth_gap_mm=30)).mouth
    rotated = extract_observation(make_face(head_deg, mouth_gap_mm=30)).mouth
    assert rotated.aspect_ratio == pytest.approx(frontal.aspect_ratio, rel=0.03)


@pytest.mark.parametrize(("yaw_deg", "index"), [(30, 0), (0, None), (-30, 1)])
def test_near_eye_is_the_one_rotated_towards_the_camera(yaw_deg, index):
    assert extract_observation(make_face((yaw_deg, 0, 0))).near_eye_index == index


@pytest.mark.parametrize(
    ("error_deg", "has_pose", "is_precise"),
    [(None, True, True), (6, True, True), (11, True, False), (13, False, False), (np.nan, False, False)],
)
def test_pose_error_gates_pose_and_iris_but_not_closure(error_deg, has_pose, is_precise):
    observation = extract_observation(replace(make_face(), pose_error_deg=error_deg))
    assert (observation.axes is not None) == has_pose
    assert observation.is_pose_precise == is_precise
    assert (observation.iris_deg is not None) == is_precise
    assert observation.eyes_closed == (0, 0)


@pytest.mark.parametrize(
    ("closed", "visible", "expected"),
    [(0.6, 0.9, 0.6), (0.6, 0.6, None), (0.95, 0.6, 0.95), (0.1, 0.6, 0.1), (0.95, 0.4, None), (0.1, np.nan, None)],
)
def test_barely_visible_eye_counts_only_if_unambiguous(closed, visible, expected):
    face = replace(make_face(), eyes_closed=(closed, 0), eyes_visible=(visible, 1))
    assert extract_observation(face).eyes_closed[0] == expected


def test_nan_from_a_network_is_unknown():
    face = make_face()
    assert extract_observation(replace(face, rotation=np.full((3, 3), np.nan))).axes is None
    assert extract_observation(replace(face, irises=np.full((2, 2), np.nan))).iris_deg is None
    assert extract_observation(replace(face, eyes_closed=(np.nan, 0.9))).eyes_closed == (None, 0.9)
