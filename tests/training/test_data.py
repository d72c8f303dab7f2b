"""Dataset loading, landmark imputation and the mean face."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from dms_training.data import load_data
from dms_training.landmark_imputation import impute_landmarks
from dms_training.shapes import fit_mean_face_mm
from edge import DmsError
from edge.bundle.manifest import load_bundle
from edge.geometry import landmarks, rotation
from tests.support import DATA_DIRECTORY, needs_data
from tests.training.support import write_labels


def test_fit_mean_face_from_noisy_projections_recovers_shape():
    expected_mm = load_bundle().mean_face_mm
    rng = np.random.default_rng(0)
    rotations = np.array([rotation.from_vss_deg(*angles_deg) for angles_deg in rng.normal(0, 20, (200, 3))])
    points_px = expected_mm @ rotations[:, :2].transpose(0, 2, 1) * rng.uniform(0.5, 2, (200, 1, 1))
    points_px += rng.uniform(0, 500, (200, 1, 2)) + rng.normal(0, 0.5, points_px.shape)
    assert fit_mean_face_mm(points_px, rotations) == pytest.approx(expected_mm, abs=0.5)


def test_labeled_face_when_mirrored_matches_tracker_on_mirrored_image(dataset_directory, tracker):
    faces = [face for face in load_data([dataset_directory]).train.faces if face.has_points]
    mirrored = max(faces, key=lambda face: face.off_axis_deg).to_mirrored()
    (detected,) = tracker.detect(mirrored.image)
    assert landmarks.compute_nme_percent(mirrored.points_px, detected.landmarks) < 5
    assert rotation.compute_geodesic_deg(mirrored.view_rotation, detected.view_rotation) < 6
    assert mirrored.irises_px == pytest.approx(detected.irises, abs=2)


def test_impute_landmarks_from_box_and_pose_matches_tracker(dataset_directory, tracker):
    faces = impute_landmarks(load_data([dataset_directory]).train.faces)
    errors_percent = [
        landmarks.compute_nme_percent(face.points_px, tracker.detect(face.image)[0].landmarks)
        for face in faces
        if not face.has_points
    ]
    assert len(errors_percent) > 10
    assert np.median(errors_percent) < 8


@needs_data
def test_impute_landmarks_from_profile_fiducials_matches_model_labels():
    faces = load_data([DATA_DIRECTORY / "train/cfp"]).train.faces
    profiles = [face for face in faces if face.has_points and face.fiducials_px is not None]
    references = {face.label.image: face for face in profiles[:50]}
    partly_unlabeled = [
        replace(face, point_weights=np.zeros(68)) if face.label.image in references else face for face in faces
    ]
    relative_errors = []
    for face in impute_landmarks(partly_unlabeled):
        if reference := references.get(face.label.image):
            face = face.to_mirrored() if face.is_mirrored else face
            error_px = np.linalg.norm(face.points_px - reference.points_px, axis=1).mean()
            relative_errors.append(error_px / reference.crop.side_px)
    assert len(relative_errors) > 40
    assert np.mean(relative_errors) < 0.035


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"image": "missing.png", "no_face": True}, "missing.png: No such file"),
        ({"image": "a.png"}, "has no training label"),
        ({"image": "a.png", "box": [0.1, 0.1, 0.9, 0.9]}, "in pixels"),
        ({"image": "a.png", "box": [10, 10, 50, 50]}, "no training face has 68 points"),
    ],
)
def test_load_data_with_unusable_row_names_cause(tmp_path, row, message):
    cv2.imwrite(str(tmp_path / "a.png"), np.zeros((64, 64), np.uint8))
    write_labels(tmp_path, [row])
    with pytest.raises(DmsError, match=message):
        impute_landmarks(load_data([tmp_path]).train.faces)
