"""Reference faces under known rotations and mirroring, and the error of a network's outputs on them.

Rotation and mirroring alone cannot distinguish a head that faces left and up from one that faces right and down.
The bundled face network therefore measures each face once, upright, and the known transforms are applied to that.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dms_export.calibration_data import ReferenceFace
from dms_export.conventions import ANGLE_NAMES
from edge.array_types import Floats, Image
from edge.geometry import landmarks, rotation
from edge.geometry.crop import Crop, LocalDistortion
from edge.perception.external_networks import ROTATION_DECODERS
from edge.perception.face_network import POINTS_OUTPUT

# Each transform is (clockwise rotation in degrees, is mirrored). Public models are trained on rotations of up to 30°.
_TRANSFORMS = ((0, False), (20, False), (-20, False), (10, True), (-15, True))
# Two accurate models differ by about half of these limits. A model that ignores its input exceeds them by far.
_MAX_POINT_ERROR_PERCENT = 6.0
_MAX_ROTATION_ERROR_DEG = 14.0
# A gain is the change in a model's output per unit change in the true value.
_MIN_SIZE_GAIN = 0.9
_MAX_SIZE_GAIN = 1.1
_MIN_ANGLE_GAIN = 0.7
_MAX_ANGLE_GAIN = 1.4
# The gain of an angle is estimated only if the standard deviation of its true values exceeds this.
_MIN_ANGLE_STD_DEG = 4.0


class ReferenceView(NamedTuple):
    """A transformed face box, with the outputs that are expected for it."""

    image: Image
    box: Crop
    expected_points: Floats
    """The landmarks in the coordinates of `box`."""
    expected_rotation: Floats


def make_reference_views(faces: Sequence[ReferenceFace]) -> list[ReferenceView]:
    return [
        _make_view(face, clockwise_deg, is_mirrored) for face in faces for clockwise_deg, is_mirrored in _TRANSFORMS
    ]


def extract_inputs(views: Sequence[ReferenceView], margin: float, size_px: int, is_color: bool) -> list[Image]:
    """Return one network input for each view, in NHWC layout if `is_color`, and in NCHW layout otherwise."""
    crops = (view.box.make_subcrop(0, 0, margin).extract_pixels(view.image, size_px, is_color) for view in views)
    return [crop[None] if is_color else crop[None, None] for crop in crops]


def compute_error_ratio(meaning: str, outputs: Floats, views: Sequence[ReferenceView], margin: float) -> float:
    """Return the mean error of `outputs` on `views`, divided by its limit. A ratio of up to 1 is acceptable."""
    if not np.isfinite(outputs).all():
        return math.inf
    if meaning == POINTS_OUTPUT:
        distances = np.linalg.norm(outputs * margin - np.array([view.expected_points for view in views]), axis=2)
        return 100 * float(distances.mean()) / _MAX_POINT_ERROR_PERCENT
    errors_deg = [
        rotation.compute_geodesic_deg(predicted_rotation, view.expected_rotation)
        for predicted_rotation, view in zip(_decode_rotations(meaning, outputs), views, strict=True)
    ]
    return float(np.mean(errors_deg)) / _MAX_ROTATION_ERROR_DEG


def describe_error(meaning: str, error_ratio: float) -> str:
    if meaning == POINTS_OUTPUT:
        return f"its points are off by {error_ratio * _MAX_POINT_ERROR_PERCENT:.1f}% of the face"
    return f"its rotation is off by {error_ratio * _MAX_ROTATION_ERROR_DEG:.1f}°"


def describe_invalid_gain(meaning: str, outputs: Floats, views: Sequence[ReferenceView], margin: float) -> str | None:
    """Describe the first gain of `outputs` that is out of range, or return None if all gains are valid.

    A small mean error can hide outputs that are all too small, or an angle that is constant.
    """
    if meaning == POINTS_OUTPUT:
        expected_size = np.std([view.expected_points for view in views], axis=1).mean()
        gain = float(np.std(outputs * margin, axis=1).mean() / expected_size)
        if _MIN_SIZE_GAIN < gain < _MAX_SIZE_GAIN:
            return None
        return f"its faces are {gain:.2f}× their true size; expected {_MIN_SIZE_GAIN}× to {_MAX_SIZE_GAIN}×"
    predicted_angles_deg = np.array([rotation.to_aflw_deg(matrix) for matrix in _decode_rotations(meaning, outputs)])
    expected_angles_deg = np.array([rotation.to_aflw_deg(view.expected_rotation) for view in views])
    for name, expected_deg, predicted_deg in zip(
        ANGLE_NAMES, expected_angles_deg.T, predicted_angles_deg.T, strict=True
    ):
        if expected_deg.std() > _MIN_ANGLE_STD_DEG:
            gain = np.polyfit(expected_deg, predicted_deg, 1)[0]
            if not _MIN_ANGLE_GAIN < gain < _MAX_ANGLE_GAIN:
                return (
                    f"its {name} changes by {gain:.2f}° per degree of true {name}; "
                    f"expected {_MIN_ANGLE_GAIN}° to {_MAX_ANGLE_GAIN}°"
                )
    return None


def _make_view(face: ReferenceFace, clockwise_deg: float, is_mirrored: bool) -> ReferenceView:
    x_sign = -1 if is_mirrored else 1
    roll_rad = x_sign * face.box.roll_rad - math.radians(clockwise_deg)
    box = Crop(face.box.x_px, face.box.y_px, face.box.side_px, roll_rad, LocalDistortion(xx=x_sign))
    points_px = face.points_px[landmarks.MIRROR_ORDER] if is_mirrored else face.points_px
    head_rotation = rotation.mirror_rotation(face.view_rotation) if is_mirrored else face.view_rotation
    return ReferenceView(
        face.image, box, box.from_image(points_px), rotation.make_z_rotation(-roll_rad) @ head_rotation
    )


def _decode_rotations(meaning: str, outputs: Floats) -> list[Floats]:
    _, decode_rotation = ROTATION_DECODERS[meaning]
    return [decode_rotation(row) for row in outputs.tolist()]
