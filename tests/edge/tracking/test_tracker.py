"""The shipped models on the portrait clip's rendered face, transformed by known amounts."""

import math
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
import pytest

from edge import DmsError, FaceTracker
from edge.bundle.manifest import load_bundle
from edge.bundle.sessions import SessionFactory
from edge.geometry import landmarks, rotation
from edge.geometry.crop import Crop
from edge.perception.detector import Detector, Proposal
from edge.perception.face_network import FaceNetwork
from tests.support import ASLEEP_S, LEFT_S, RIGHT_S, YAWN_S, make_pinhole_matrix, transform_image, write_profile

BLANK_IMAGE = np.full((480, 640, 3), 62, np.uint8)
BLINK_S = 0.95  # in the portrait clip
# Medium-confidence proposals on the portrait clip's empty background.
FALSE_PROPOSALS = [Proposal((Crop(30, 30 + 50 * index, 60),), 0.0) for index in range(4)]


def detect_single_face(tracker, image):
    (face,) = tracker.detect(image)
    return face


def compose_two_faces(image, scales, shifts_px):
    first, second = (
        transform_image(image, scale, (shift, 0))[0] for scale, shift in zip(scales, shifts_px, strict=True)
    )
    return np.where(cv2.absdiff(first, first[:1, :1] + np.zeros_like(first)) > 4, first, second)


def test_detect_frontal_face_returns_consistent_measurements(tracker, front):
    face = detect_single_face(tracker, front)
    assert face.landmarks.shape == (68, 2)
    assert face.rotation @ face.rotation.T == pytest.approx(np.eye(3))
    assert np.linalg.det(face.rotation) == pytest.approx(1)
    assert rotation.compute_geodesic_deg(face.rotation, np.eye(3)) < 7
    assert face.eye_states == ("open", "open")
    assert face.landmarks[36, 0] < face.irises[0, 0] < face.landmarks[39, 0] < face.landmarks[42, 0] < face.irises[1, 0]
    # The reference is the mean of the eyelid landmarks, because the eye corners are lower than the iris.
    assert face.irises == pytest.approx(face.landmarks[[[37, 38, 40, 41], [43, 44, 46, 47]]].mean(axis=1), abs=3)
    for x, y in face.irises.round().astype(int):
        assert front[y, x, 1] < np.percentile(front[y - 5 : y + 8, x - 15 : x + 16, 1], 30)


@pytest.mark.parametrize(("t_s", "sign"), [(LEFT_S, 1), (RIGHT_S, -1)])
def test_detect_nose_toward_image_right_gives_positive_yaw(tracker, portrait_at, t_s, sign):
    face = detect_single_face(tracker, portrait_at(t_s))
    assert sign * (face.landmarks[30, 0] - face.landmarks[[0, 16], 0].mean()) > 20
    assert 25 < sign * face.angles_deg[0] < 50


@pytest.mark.parametrize("clockwise_deg", [-40, -15, 25])
def test_detect_rotated_image_rotates_pose_and_landmarks(tracker, front, clockwise_deg):
    upright = detect_single_face(tracker, front)
    image, matrix = transform_image(front, clockwise_deg=clockwise_deg)
    face = detect_single_face(tracker, image)
    assert (
        rotation.compute_geodesic_deg(
            face.rotation, rotation.make_z_rotation(math.radians(clockwise_deg)) @ upright.rotation
        )
        < 1.5
    )
    # Clockwise in the image is towards the driver's left shoulder.
    assert face.angles_deg[2] == pytest.approx(-clockwise_deg, abs=2)
    assert face.landmarks == pytest.approx(upright.landmarks @ matrix[:, :2].T + matrix[:, 2], abs=2)


def test_update_full_roll_rotation_keeps_track(tracker, front):
    rolls_deg = [
        tracker.update(transform_image(front, clockwise_deg=4 * index)[0], index / 30).angles_deg[2]
        for index in range(91)
    ]
    # The five-frame moving average lags by two frames.
    expected_rolls_deg = -4 * (np.arange(91) - 2.0)
    assert np.abs(rotation.wrap_deg(rolls_deg - expected_rolls_deg))[4:].max() < 3


@pytest.mark.parametrize(("pan_deg", "tilt_deg"), [(35, 0), (-35, 0), (0, 25), (0, -25), (28, -20)])
def test_detect_rotated_wide_camera_rotates_pose_and_position(tmp_path, front, pan_deg, tilt_deg):
    size_px = (1400, 1000)
    wide_matrix = make_pinhole_matrix(550, *size_px)
    tracker = FaceTracker(camera=write_profile(tmp_path / "wide.yaml", wide_matrix, size_px))

    def detect_after_rotation(camera_rotation):
        homography = wide_matrix @ camera_rotation @ np.linalg.inv(make_pinhole_matrix(550))
        return detect_single_face(
            tracker, cv2.warpPerspective(front, homography, size_px, borderValue=front[0, 0].tolist())
        )

    camera_rotation = rotation.make_y_rotation(math.radians(pan_deg)) @ rotation.make_x_rotation(math.radians(tilt_deg))
    on_axis = detect_after_rotation(np.eye(3))
    off_axis = detect_after_rotation(camera_rotation)
    assert rotation.compute_geodesic_deg(off_axis.rotation, camera_rotation @ on_axis.rotation) < 2.5
    assert rotation.compute_geodesic_deg(off_axis.view_rotation, off_axis.rotation) > 20
    assert off_axis.position_mm == pytest.approx(camera_rotation @ on_axis.position_mm, abs=20)


@pytest.mark.parametrize("focal_px", [200, 230])
def test_update_face_outside_fisheye_model_returns_none(tmp_path, front, focal_px):
    profile = write_profile(
        tmp_path / "fisheye.yaml", make_pinhole_matrix(focal_px), distortion=(0, 0, 0, 0), model="equidistant"
    )
    tracker = FaceTracker(camera=profile)
    assert tracker.update(transform_image(front, 0.4, (-270, -190))[0], 0) is None
    assert tracker.update(transform_image(front, 0.4)[0], 0.1).position_mm[2] > 200


def test_detect_face_at_top_facing_lens_is_pitched_down(tracker, front):
    centered_face, top_face = (
        detect_single_face(tracker, transform_image(front, 0.6, (0, y_px))[0]) for y_px in (0, -150)
    )
    assert top_face.angles_deg[1] - centered_face.angles_deg[1] == pytest.approx(-15, abs=3)


def test_detect_position_matches_interocular_distance(tmp_path, front):
    tracker = FaceTracker(camera=write_profile(tmp_path / "camera.yaml", make_pinhole_matrix(800)))
    for scale in (0.5, 1.0):
        face = detect_single_face(tracker, transform_image(front, scale, (100, -40))[0])
        left_px, right_px = landmarks.compute_eye_centers(face.landmarks)
        z_mm = 800 * 63 / np.linalg.norm(right_px - left_px)
        x_mm, y_mm = ((left_px + right_px) / 2 - (319.5, 239.5)) * z_mm / 800
        assert face.position_mm == pytest.approx((x_mm, y_mm, z_mm), rel=0.08)


@pytest.mark.parametrize("size_px", [(640, 480), (1920, 1080), (540, 960), (161, 243), (2000, 400)])
@pytest.mark.parametrize("height_fraction", [1 / 8, 1 / 4, 1 / 2])
def test_detect_any_face_and_frame_size_finds_face(tracker, front, size_px, height_fraction):
    box = detect_single_face(tracker, front).box
    scale = height_fraction * size_px[1] / (box[3] - box[1])
    shift_px = 0.35 * (size_px[0] - height_fraction * size_px[1])
    image, matrix = transform_image(cv2.GaussianBlur(front, (0, 0), 0.4 / scale), scale, (shift_px, 0), size_px=size_px)
    expected = box.reshape(2, 2) @ matrix[:, :2].T + matrix[:, 2]
    assert detect_single_face(tracker, image).box == pytest.approx(
        expected.ravel(), abs=0.1 * height_fraction * size_px[1]
    )


def test_detect_face_larger_than_frame_finds_face(tracker, front):
    box = detect_single_face(tracker, transform_image(front, 3.2)[0]).box
    assert box[3] - box[1] > 480


def test_tracker_scene_without_face_finds_nothing(tracker):
    rng = np.random.default_rng(0)
    noise_images = [
        cv2.resize(rng.integers(0, 256, (n, n), np.uint8), (640, 480), interpolation=2) for n in (5, 20, 80, 480)
    ]
    checkerboard = np.kron(np.indices((8, 10)).sum(axis=0) % 2 * 255, np.ones((60, 60))).astype(np.uint8)
    for image in [
        BLANK_IMAGE,
        BLANK_IMAGE * 0,
        BLANK_IMAGE * 0 + 255,
        BLANK_IMAGE[:1, :1],
        BLANK_IMAGE[:1],
        BLANK_IMAGE[:, :1],
        checkerboard,
        *noise_images,
    ]:
        assert tracker.detect(image) == []
        assert tracker.update(image, 0) is None


def test_detect_grey_and_color_images_agree(tracker, front):
    expected = detect_single_face(tracker, front).landmarks
    grey = cv2.cvtColor(front, cv2.COLOR_BGR2GRAY)
    for image in (grey, grey[..., None], np.asfortranarray(grey), cv2.cvtColor(front, cv2.COLOR_BGR2BGRA)):
        assert detect_single_face(tracker, image).landmarks == pytest.approx(expected, abs=0.3)


def test_update_still_face_does_not_drift(tracker, portrait_at):
    image = portrait_at(LEFT_S)
    boxes = np.array([tracker.update(image, index / 30).box for index in range(60)])
    assert np.ptp(boxes[5:], axis=0).max() < 0.5


def test_update_after_lost_track_resets_filter(tracker, portrait_at):
    for index in range(5):
        tracker.update(portrait_at(LEFT_S), index / 30)
    assert tracker.update(BLANK_IMAGE, 5 / 30) is None
    unfiltered_face = FaceTracker().update(portrait_at(RIGHT_S), 0)
    assert tracker.update(portrait_at(RIGHT_S), 6 / 30).angles_deg == pytest.approx(unfiltered_face.angles_deg)


def test_update_face_jump_reacquires_in_same_frame(tracker, front):
    for index, x_px in enumerate([-200, 200, -200]):
        assert tracker.update(transform_image(front, 0.7, (x_px, 0))[0], index / 30).box[::2].mean() == pytest.approx(
            320 + x_px, abs=15
        )


def test_update_single_frame_blink_is_not_filtered(tracker, portrait_at, front):
    for index in range(5):
        assert max(tracker.update(front, index / 30).eyes_closed) < 0.2
    assert min(tracker.update(portrait_at(BLINK_S), 5 / 30).eyes_closed) > 0.8
    assert max(tracker.update(front, 6 / 30).eyes_closed) < 0.2


@pytest.mark.parametrize(("t_s", "state"), [(ASLEEP_S, "closed"), (YAWN_S, "open"), (LEFT_S, "open")])
def test_detect_portrait_frame_returns_expected_eye_states(tracker, portrait_at, t_s, state):
    assert detect_single_face(tracker, portrait_at(t_s)).eye_states == (state, state)


@pytest.mark.parametrize("grey_level", [20, 150])
def test_detect_covered_image_left_eye_is_first_and_unseen(tracker, front, grey_level):
    x_px, y_px = (
        landmarks.compute_eye_centers(detect_single_face(tracker, front).landmarks)[0].round().astype(int).tolist()
    )
    cv2.ellipse(front, (x_px, y_px), (28, 22), 0, 0, 360, (grey_level,) * 3, -1)
    assert detect_single_face(tracker, front).eye_states == ("unseen", "open")


def test_update_eye_outside_frame_is_unseen(tracker, front):
    eye_x_px = landmarks.compute_eye_centers(detect_single_face(tracker, front).landmarks)[0, 0]
    for index, shift_px in enumerate(np.linspace(0, -eye_x_px - 6, 40)):
        face = tracker.update(transform_image(front, 1, (shift_px, 0))[0], index / 30)
    assert face.eye_states[0] == "unseen"


def test_detect_two_faces_returns_both_and_keeps_track(tracker, front):
    one_face_image, _ = transform_image(front, 0.5, (-200, 0))
    two_face_image = compose_two_faces(front, (0.5, 0.9), (-200, 120))
    tracker.update(one_face_image, 0)
    assert [round(face.box[::2].mean(), -2) for face in tracker.detect(two_face_image)] == [400, 100]
    assert tracker.update(two_face_image, 1 / 30).box[2] < 200


def test_tracker_without_profile_warns_once(tracker, front, caplog):
    tracker.update(front, 0)
    tracker.detect(front[:400])
    assert caplog.text.count("assuming a 60° field of view") == 1


@pytest.mark.parametrize(
    ("image", "t", "message"),
    [
        (None, 0, "NoneType"),
        (BLANK_IMAGE.astype(np.float32), 0, "float32"),
        (BLANK_IMAGE[:0], 0, r"\(0, 640, 3\)"),
        (BLANK_IMAGE.transpose(2, 0, 1), 0, r"\(3, 480, 640\).*uint8"),
        (np.zeros((2, 20_000), np.uint8), 0, "16384"),
        (BLANK_IMAGE, math.nan, "seconds"),
        (BLANK_IMAGE, None, "seconds"),
    ],
)
def test_update_invalid_argument_raises_with_cause(tracker, image, t, message):
    with pytest.raises(DmsError, match=message):
        tracker.update(image, t)


def test_tracker_unknown_backend_raises_with_valid_names():
    with pytest.raises(DmsError, match=r"'coral'.*onnxruntime"):
        FaceTracker(backend="coral")


@pytest.mark.skipif(find_spec("tensorrt") is not None, reason="needs a machine without TensorRT")
def test_tracker_unavailable_explicit_backend_raises_instead_of_falling_back():
    with pytest.raises(DmsError, match=r"(?i)tensorrt"):
        FaceTracker(backend="tensorrt")
    assert {backend for backend, _ in FaceTracker(precision="fp32").backends.values()} == {"onnxruntime"}


def test_tracker_startup_does_not_import_tools_or_display_libraries():
    """Import contracts check direct imports. This checks transitive imports, and those that must stay lazy."""
    code = "import sys, edge.cli.main, edge.cli.run; edge.FaceTracker(); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "onnx", "scipy", "flask", "rich", "jinja2"} & set(modules)
    assert not [module for module in modules if module.startswith("dms_")]


def test_tracker_two_threads_returns_same_landmarks(tracker, front):
    (face,) = FaceTracker(precision="fp32", threads=2).detect(front)
    assert face.landmarks == pytest.approx(detect_single_face(tracker, front).landmarks, abs=0.01)


def test_tracker_zero_threads_raises():
    with pytest.raises(DmsError, match=r"threads\D+0\b"):
        FaceTracker(threads=0)


@pytest.mark.parametrize("path_type", [str, Path])
def test_profile_setter_with_path_applies_that_profile(tmp_path, tracker, front, path_type):
    path = write_profile(tmp_path / "camera.yaml", make_pinhole_matrix(800))
    expected = FaceTracker(path, backend="onnxruntime", precision="fp32").update(front, 0)
    assert tracker.update(front, 0).position_mm[2] < 0.8 * expected.position_mm[2]
    tracker.profile = path_type(path)
    assert tracker.profile.camera.matrix == pytest.approx(make_pinhole_matrix(800))
    assert tracker.update(front, 1 / 30).position_mm == pytest.approx(expected.position_mm)


def test_profile_setter_with_missing_path_raises_and_keeps_profile(tmp_path, tracker):
    tracker.profile = write_profile(tmp_path / "camera.yaml", make_pinhole_matrix(800))
    previous_profile = tracker.profile
    with pytest.raises(DmsError, match=r"missing\.yaml"):
        tracker.profile = tmp_path / "missing.yaml"
    assert tracker.profile is previous_profile


def test_update_only_false_proposals_bounds_inferences_per_frame(tracker, front, monkeypatch):
    monkeypatch.setattr(Detector, "propose_faces", lambda *_, **__: FALSE_PROPOSALS)
    inference_counts = []
    predict_face = FaceNetwork.predict_face

    def count_inference(*arguments):
        inference_counts[-1] += 1
        return predict_face(*arguments)

    monkeypatch.setattr(FaceNetwork, "predict_face", count_inference)
    for index in range(60):
        inference_counts.append(0)
        assert tracker.update(front, index / 30) is None
    first_count, *later_counts = inference_counts
    assert len(FALSE_PROPOSALS) <= first_count < 2 * len(FALSE_PROPOSALS)
    assert max(later_counts) == 1
    assert all(later_counts[:5]), "a face that was just lost must be searched for in every frame"
    assert 0 < np.mean(later_counts[-30:]) < 0.4


def test_update_face_among_false_proposals_is_found_within_one_second(tracker, front, monkeypatch):
    face_crop = Crop.from_points(detect_single_face(tracker, front).landmarks, 0.0, 1.3)
    proposals = list(FALSE_PROPOSALS)
    monkeypatch.setattr(Detector, "propose_faces", lambda *_, **__: proposals)
    assert not any(tracker.update(front, index / 30) for index in range(60))
    proposals.append(Proposal((face_crop,), 0.0))
    assert any(tracker.update(front, index / 30) for index in range(60, 90))


def test_detect_proposal_on_part_of_face_finds_whole_face(tracker, front, monkeypatch):
    expected = detect_single_face(tracker, front)
    partial_crop = Crop.from_points(expected.landmarks, 0.0, 1.3).make_subcrop(0, 0, 0.5)
    monkeypatch.setattr(Detector, "propose_faces", lambda *_, **__: [Proposal((partial_crop,), 0.0)])
    assert detect_single_face(tracker, front).landmarks == pytest.approx(expected.landmarks, abs=2)


@pytest.mark.parametrize("is_portrait", [False, True])
def test_propose_faces_mirrored_returns_same_position_and_roll(front, is_portrait):
    image, _ = transform_image(front[:, 100:], clockwise_deg=50)
    image = cv2.rotate(image, cv2.ROTATE_90_CLOCKWISE) if is_portrait else image
    detector = Detector(load_bundle().detector, SessionFactory().open)
    crop = detector.propose_faces(image)[0].crops[0]
    mirrored_crop = detector.propose_faces(image, mirrored=True)[0].crops[0]
    assert mirrored_crop.compute_distance_px(crop) < 0.15 * crop.side_px
    assert np.cos(mirrored_crop.roll_rad - crop.roll_rad) > 0.85
