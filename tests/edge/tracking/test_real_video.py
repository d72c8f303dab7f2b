"""The shipped models on real video and photos."""

from contextlib import closing
from functools import cache

import cv2
import numpy as np
import pytest

from dms_common.labels import read_labels
from edge import FaceTracker
from edge.capture import open_source
from edge.fileio.images import read_image
from edge.geometry import rotation
from tests.support import DATA_DIRECTORY, needs_data

pytestmark = needs_data
CABIN_CLIPS = ["cabin_glances.avi", "cabin_yawn.avi"]
CLIPS = [*CABIN_CLIPS, "eyes_shut.mp4", "look_away.mp4", "talking_1.mpg", "talking_2.mpg"]


@cache
def track_clip(clip, *, is_degraded):
    """Return (t_s, face) for each frame. A degraded clip is mirrored, grey, dim and noisy."""
    tracker = FaceTracker()
    rng = np.random.default_rng(0)

    def degrade_image(image):
        grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)[:, ::-1] / 5
        return (grey + 2 * rng.standard_normal(grey.shape, np.float32)).clip(0, 255).astype(np.uint8)

    with closing(open_source(str(DATA_DIRECTORY / "video" / clip))) as source:
        return [(t_s, tracker.update(degrade_image(image) if is_degraded else image, t_s)) for image, t_s in source]


def get_faces_between(clip, start_s, end_s):
    return [face for t_s, face in track_clip(clip, is_degraded=False) if start_s <= t_s <= end_s]


@pytest.mark.parametrize("clip", CLIPS)
@pytest.mark.parametrize("is_degraded", [False, True], ids=["original", "degraded"])
def test_update_real_clip_tracks_99_percent_of_frames(clip, is_degraded):
    assert np.mean([face is not None for _, face in track_clip(clip, is_degraded=is_degraded)]) >= 0.99


def test_eye_states_during_closure_and_blinks_are_closed():
    assert all(face.eye_states == ("closed", "closed") for face in get_faces_between("eyes_shut.mp4", 4.7, 8.6))
    assert all(face.eye_states == ("open", "open") for face in get_faces_between("eyes_shut.mp4", 1.3, 1.7))
    for blink_s in (0.8, 2.1, 3.2):
        assert any(
            face.eye_states == ("closed", "closed")
            for face in get_faces_between("eyes_shut.mp4", blink_s - 0.3, blink_s + 0.3)
        )


@pytest.mark.parametrize("grey_level", [30, 160])
def test_update_covered_face_loses_track(tracker, grey_level):
    with closing(open_source(str(DATA_DIRECTORY / "video/cabin_yawn.avi"))) as source:
        image, _ = next(iter(source))
    x0, y0, x1, y1 = tracker.update(image, 0).box.tolist()
    cv2.ellipse(image, (((x0 + x1) / 2, (y0 + y1) / 2), (1.3 * (x1 - x0), 1.4 * (y1 - y0)), 0), (grey_level,) * 3, -1)
    assert tracker.update(image, 1 / 30) is None


@pytest.mark.parametrize("clip", CABIN_CLIPS)
def test_detect_cabin_with_face_masked_out_finds_nothing(tracker, clip):
    with closing(open_source(str(DATA_DIRECTORY / "video" / clip))) as source:
        for (image, _), (_, face) in zip(source, track_clip(clip, is_degraded=False), strict=True):
            x0, y0, x1, y1 = (face.box + np.array([-70, -70, 70, 70])).clip(0).astype(int).tolist()
            image[y0:y1, x0:x1] = image.mean(axis=(0, 1))
            assert tracker.detect(image) == []


def test_eye_states_of_alert_driver_are_open():
    assert np.mean(["open" in face.eye_states for _, face in track_clip("cabin_glances.avi", is_degraded=False)]) > 0.9


def test_eye_states_during_side_window_glance_are_unseen():
    glance_faces = get_faces_between("cabin_glances.avi", 9.7, 10.3)
    assert {face.eye_states for face in glance_faces} == {("unseen", "unseen")}


def test_yaw_for_look_to_drivers_right_is_negative():
    assert max(face.angles_deg[0] for face in get_faces_between("look_away.mp4", 1.2, 3.3)) < -35


def test_landmarks_during_yawn_show_open_mouth():
    def compute_mouth_opening(face):
        lip_gap_px = np.linalg.norm(face.landmarks[62] - face.landmarks[66])
        nose_length_px = np.linalg.norm(face.landmarks[27] - face.landmarks[33])
        return lip_gap_px / nose_length_px

    yawn_openings = map(compute_mouth_opening, get_faces_between("cabin_yawn.avi", 5.5, 7.5))
    resting_openings = map(compute_mouth_opening, get_faces_between("cabin_yawn.avi", 0, 3))
    assert min(yawn_openings) > 2 * max(resting_openings)


def test_update_still_profile_face_does_not_drift():
    directory = DATA_DIRECTORY / "train/cfp"
    tracker = FaceTracker(filter="none")
    drifts = []
    for label in [label for label in read_labels(directory) if label.is_held_out and abs(label.model.pose[0]) > 60]:
        image = read_image(directory / label.image)
        tracker.reset()
        faces = [tracker.update(image, index / 30) for index in range(30)]
        if faces[0]:
            boxes = np.array([face.box if face else [np.inf] * 4 for face in faces])
            drifts.append(np.abs(boxes - boxes[0]).max() / (boxes[0, 3] - boxes[0, 1]))
    assert len(drifts) > 25
    assert np.mean(np.array(drifts) < 0.1) >= 0.95


def test_pitch_of_real_faces_is_positive_upward():
    directory = DATA_DIRECTORY / "test/aflw2000_half"
    tracker = FaceTracker()
    for sign in (1, -1):
        labels = [label for label in read_labels(directory) if abs(label.pose[0]) < 20 and sign * label.pose[1] > 15]
        faces = [face for label in labels for face in tracker.detect(read_image(directory / label.image))[:1]]
        assert sign * np.median([rotation.to_vss_deg(face.view_rotation)[1] for face in faces]) > 12
