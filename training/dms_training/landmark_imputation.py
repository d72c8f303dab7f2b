"""Landmark imputation for faces that have no points, nearly all of which are profiles.

The tracker derives its next crop from its predicted points, so it can track a profile only if it was trained on
profile points. A 3D shape is rotated to the face's pose, then aligned to its fiducials or, failing those, to its box.
"""

from dataclasses import replace

import numpy as np

from dms_training.data import LabeledFace
from dms_training.shapes import fit_shape
from edge.array_types import Floats
from edge.errors import DmsError
from edge.geometry import landmarks, rotation
from edge.geometry.crop import Crop

# The iBUG index of each CFP profile fiducial, for a face that points to the right of the image.
_FIDUCIAL_TO_IBUG = {
    0: 0, 8: 8, 9: 17, 10: 19, 11: 21, 12: 36, 13: 37, 14: 38, 15: 39, 16: 41, 17: 40,
    18: 27, 21: 30, 22: 33, 24: 31, 25: 48, 26: 51, 27: 62, 28: 57, 29: 66,
}  # fmt: skip
_MIN_PROFILE_YAW_DEG = 30.0
_MIN_EXAMPLE_COUNT = 20
_FIDUCIAL_WEIGHT = 0.9
_INTERPOLATED_WEIGHT = 0.5
_BOX_ALIGNED_WEIGHT = 0.25


def impute_landmarks(faces: list[LabeledFace]) -> list[LabeledFace]:
    """Return `faces` with their missing points imputed. Faces for which that is impossible are omitted."""
    labeled = [face for face in faces if face.has_points]
    if not labeled:
        raise DmsError("no training face has 68 points. Add a dataset with `points`.")
    with_pose = [face.to_right_facing() for face in labeled if face.pose_weight]
    unlabeled = [face.to_right_facing() for face in faces if not face.has_points and face.pose_weight]
    if len(with_pose) < _MIN_EXAMPLE_COUNT:
        return labeled

    # The contour points slide over the far cheek as the head rotates, so profiles use a separate shape.
    profiles = [face for face in with_pose if face.yaw_deg < -_MIN_PROFILE_YAW_DEG]
    frontal_shape = _fit_shape_to_faces(with_pose)
    profile_shape = _fit_shape_to_faces(profiles) if len(profiles) >= _MIN_EXAMPLE_COUNT else frontal_shape

    def project_template(face: LabeledFace) -> Floats:
        shape = profile_shape if face.yaw_deg < -_MIN_PROFILE_YAW_DEG else frontal_shape
        return shape @ face.view_rotation[:2].T

    fiducial_aligned = [
        _align_to_fiducials(face, project_template(face)) for face in unlabeled if face.fiducials_px is not None
    ]
    examples = [face for face in with_pose + fiducial_aligned if face.box_px is not None]
    if len(examples) < _MIN_EXAMPLE_COUNT:
        return labeled + fiducial_aligned
    # Frontal faces would dominate an unweighted regression, which is mostly applied to profiles.
    weights = np.array([[0.1 + face.off_axis_deg / 30] for face in examples])
    coefficients = np.linalg.lstsq(
        weights * [_compute_pose_features(face) for face in examples],
        weights * [_locate_points_in_box(face) for face in examples],
        rcond=None,
    )[0]
    box_aligned = [
        _align_to_box(face, project_template(face), coefficients) for face in unlabeled if face.fiducials_px is None
    ]
    return labeled + fiducial_aligned + box_aligned


def _fit_shape_to_faces(faces: list[LabeledFace]) -> Floats:
    return fit_shape(np.array([face.points_px for face in faces]), np.array([face.view_rotation for face in faces]))


def _align_to_fiducials(face: LabeledFace, template: Floats) -> LabeledFace:
    """Fit a similarity transform from `template` to the fiducials, then interpolate its residuals."""
    assert face.fiducials_px is not None
    indices = list(_FIDUCIAL_TO_IBUG.values())
    targets_px = face.fiducials_px[list(_FIDUCIAL_TO_IBUG)]
    # With points as complex numbers, a similarity transform is a first-degree polynomial.
    complex_template = template @ (1, 1j)
    scale, shift = np.polyfit(complex_template[indices], targets_px @ (1, 1j), 1)
    fitted = scale * complex_template + shift
    points_px = np.stack([fitted.real, fitted.imag], axis=1)
    distances = np.abs(fitted[:, None] - fitted[indices]) / np.ptp(points_px, axis=0).max()
    kernel = np.exp(-((distances / 0.2) ** 2))
    points_px += kernel @ np.linalg.solve(kernel[indices] + 0.1 * np.eye(len(indices)), targets_px - points_px[indices])
    weights = np.full(landmarks.LANDMARK_COUNT, _INTERPOLATED_WEIGHT)
    weights[indices] = _FIDUCIAL_WEIGHT
    return replace(face, points_px=points_px, point_weights=weights)


def _make_box_crop(face: LabeledFace) -> Crop:
    assert face.box_px is not None
    return Crop.from_points(face.box_px.reshape(2, 2), 0.0, 1.0)


def _compute_pose_features(face: LabeledFace) -> Floats:
    return np.append(face.view_rotation[:2], (face.view_rotation[2, 2], 1.0))


def _locate_points_in_box(face: LabeledFace) -> tuple[float, float, float]:
    """Return the x, y and side of the points' bounding square, in the crop units of the face's box."""
    points = _make_box_crop(face).from_image(face.points_px)
    square = Crop.from_points(points, rotation.compute_twist_rad(face.view_rotation), 1.0)
    return square.x_px, square.y_px, square.side_px


def _align_to_box(face: LabeledFace, template: Floats, coefficients: Floats) -> LabeledFace:
    """Move `template` to the square within the face's box that `coefficients` predict from the pose."""
    roll_rad = rotation.compute_twist_rad(face.view_rotation)
    x, y, side = _compute_pose_features(face) @ coefficients
    square = _make_box_crop(face).make_subcrop(x, y, side, roll_rad)
    points_px = square.to_image(Crop.from_points(template, roll_rad, 1.0).from_image(template))
    return replace(face, points_px=points_px, point_weights=np.full(landmarks.LANDMARK_COUNT, _BOX_ALIGNED_WEIGHT))
