"""3D face shapes recovered from 2D points and poses, under weak perspective."""

import logging
from collections.abc import Sequence

import numpy as np

from dms_training.data import LabeledFace
from edge.array_types import Floats
from edge.geometry import landmarks

log = logging.getLogger(__name__)

# This is the adult mean. It sets the scale of every position that the tracker reports.
PUPIL_DISTANCE_MM = 63.0
_MIN_FACE_COUNT = 100
_MIN_ROTATED_FACE_COUNT = 10
_MIN_OFF_AXIS_DEG = 20


def fit_shape(points: Floats, rotations: Floats) -> Floats:
    """Return the (68, 3) shape, of arbitrary scale, that best fits (n, 68, 2) `points` at (n, 3, 3) `rotations`."""
    centered = points - points[:, landmarks.RIGID_INDICES].mean(axis=1, keepdims=True)
    projections = rotations[:, :2]
    scales = np.linalg.norm(centered[:, landmarks.RIGID_INDICES], axis=(1, 2))
    for _ in range(10):
        observed = (centered / scales[:, None, None]).transpose(0, 2, 1).reshape(-1, landmarks.LANDMARK_COUNT)
        shape: Floats = np.linalg.lstsq(projections.reshape(-1, 3), observed, rcond=None)[0].T
        projected = shape[landmarks.RIGID_INDICES] @ projections.transpose(0, 2, 1)
        scales = (projected * centered[:, landmarks.RIGID_INDICES]).sum(axis=(1, 2)) / (projected**2).sum(axis=(1, 2))
    return shape


def fit_mean_face_mm(points: Floats, rotations: Floats) -> Floats:
    """Return a symmetric mean face in head axes, with its origin midway between the eyes."""
    shape = fit_shape(points, rotations)
    shape = (shape + shape[landmarks.MIRROR_ORDER] * (-1, 1, 1)) / 2
    eye_centers = landmarks.compute_eye_centers(shape)
    pupil_distance = np.linalg.norm(eye_centers[0] - eye_centers[1])
    face_mm: Floats = (shape - eye_centers.mean(axis=0)) * PUPIL_DISTANCE_MM / pupil_distance
    return face_mm


def estimate_mean_face_mm(faces: Sequence[LabeledFace]) -> list[list[float]] | None:
    """Return the mean of `faces` in the manifest's format, or None if too few have both points and a pose."""
    faces = [face for face in faces if face.has_points and face.pose_weight == 1]
    rotated_faces = [face for face in faces if face.off_axis_deg > _MIN_OFF_AXIS_DEG]
    if len(faces) < _MIN_FACE_COUNT or len(rotated_faces) < _MIN_ROTATED_FACE_COUNT:
        log.warning(
            "cannot estimate a mean 3D face: %d faces have both `points` and `pose`, %d of them rotated by over %d°; "
            "expected at least %d and %d",
            len(faces),
            len(rotated_faces),
            _MIN_OFF_AXIS_DEG,
            _MIN_FACE_COUNT,
            _MIN_ROTATED_FACE_COUNT,
        )
        return None
    points_px = np.array([face.points_px for face in faces])
    face_mm = fit_mean_face_mm(points_px, np.array([face.view_rotation for face in faces]))
    return (face_mm.round(1) + 0.0).tolist()  # Adding 0.0 converts -0.0 to 0.0.
