"""The values that the rules need from a face. They are Python scalars, because numpy is slow on so few."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edge.face import Face

Axes = Sequence[Sequence[float]]  # a head's x, y and z axes: the columns of its rotation

# Above this expected error, one gaze zone cannot be told from the next.
MAX_POSE_ERROR_DEG = 12.0
# Above this, part of the face is usually hidden, and the landmarks near the occluder are displaced.
MAX_PRECISE_POSE_ERROR_DEG = 7.0
# Between 0.5 and this visibility, as behind tinted glasses, an eye counts only if its reading is unambiguous.
_CLEAR_EYE_VISIBILITY = 0.75
_AMBIGUOUS_CLOSURE_RANGE = (0.25, 0.85)

# The four eye corners, the two ends of the nose, the inner lips and the mouth corners.
_LANDMARK_INDICES = np.array([36, 39, 42, 45, 27, 33, 62, 66, 48, 54])
# An average adult's dimensions. The iris of an eye that looks ahead lies 3 mm in front of the eye's corners.
_EYE_SPAN_MM = 88.0
_NOSE_LENGTH_MM = 50.0
_EYEBALL_RADIUS_MM = 12.0
_EYEBALL_DEPTH_MM = 9.0
_NEAR_EYE_MIN_YAW_SINE = math.sin(math.radians(25))
_MOUTH_MAX_OFF_AXIS_COSINE = math.cos(math.radians(65))


class MouthShape(NamedTuple):
    gap: float  # between the inner lips, in nose lengths
    aspect_ratio: float  # that gap over the mouth's width, corrected for foreshortening
    width: float  # over the distance between the outer eye corners


class Observation(NamedTuple):
    """One frame's evidence about the driver. None stands for a feature that cannot be seen."""

    axes: Axes | None
    is_vehicle_frame: bool  # whether `axes` are in the vehicle's frame, not the camera's
    is_pose_precise: bool
    sight_line: Sequence[float]  # the unit vector from the camera to the face, in head axes
    nose_px: Sequence[float]  # unfiltered, so it shows a movement before the pose does
    mm_per_px: float  # at the face
    distance_mm: float  # along the camera's axis
    eyes_closed: tuple[float | None, float | None]  # probabilities, image-left eye first
    near_eye_index: int | None  # the eye that a rotated head presents to the camera
    iris_deg: tuple[float, float] | None  # the eyes' rotation within the head: positive is left and up
    mouth: MouthShape | None


def extract_observation(face: Face) -> Observation:
    points_px = face.landmarks.take(_LANDMARK_INDICES, 0).tolist()
    view_axes = face.view_rotation.T.tolist()
    axes = (face.rotation if face.vehicle_rotation is None else face.vehicle_rotation).T.tolist()
    error_deg = face.pose_error_deg or 0.0
    # The comparisons are written so that NaN counts as unknown.
    has_pose = math.isfinite(sum(axes[2])) and error_deg <= MAX_POSE_ERROR_DEG
    is_pose_precise = has_pose and error_deg <= MAX_PRECISE_POSE_ERROR_DEG
    sight_line = view_axes[0][2], view_axes[1][2], view_axes[2][2]
    left_closed, right_closed = face.eyes_closed
    left_visible, right_visible = face.eyes_visible
    has_iris = (
        left_visible >= _CLEAR_EYE_VISIBILITY and left_closed < 0.5,
        right_visible >= _CLEAR_EYE_VISIBILITY and right_closed < 0.5,
    )
    iris_deg = None
    if is_pose_precise and True in has_iris:
        iris_deg = _estimate_iris_deg(points_px, face.irises.tolist(), has_iris, view_axes)
    return Observation(
        axes=axes if has_pose else None,
        is_vehicle_frame=face.vehicle_rotation is not None,
        is_pose_precise=is_pose_precise,
        sight_line=sight_line,
        nose_px=points_px[5],
        mm_per_px=_estimate_mm_per_px(points_px),
        distance_mm=face.position_mm.item(2),
        eyes_closed=(_gate_closure(left_closed, left_visible), _gate_closure(right_closed, right_visible)),
        near_eye_index=int(sight_line[0] < 0) if abs(sight_line[0]) > _NEAR_EYE_MIN_YAW_SINE else None,
        iris_deg=iris_deg,
        mouth=_measure_mouth(points_px, sight_line) if has_pose else None,
    )


def _gate_closure(closed: float, visible: float) -> float | None:
    """Return the probability `closed`, or None if the eye cannot be read."""
    if visible >= _CLEAR_EYE_VISIBILITY:
        return closed if closed >= 0 else None
    low, high = _AMBIGUOUS_CLOSURE_RANGE
    return closed if visible >= 0.5 and (closed < low or closed > high) else None


def _estimate_mm_per_px(points_px: Sequence[list[float]]) -> float:
    """Return the scale from the eye span or the nose, whichever is less foreshortened."""
    eye_span_px_per_mm = math.dist(points_px[0], points_px[3]) / _EYE_SPAN_MM
    return 1 / (max(eye_span_px_per_mm, math.dist(points_px[4], points_px[5]) / _NOSE_LENGTH_MM) or math.inf)


def _measure_mouth(points_px: Sequence[list[float]], sight_line: Sequence[float]) -> MouthShape | None:
    x, y, z = sight_line
    nose_px = math.dist(points_px[4], points_px[5])
    width_px = math.dist(points_px[8], points_px[9])
    eye_span_px = math.dist(points_px[0], points_px[3])
    if not (z > _MOUTH_MAX_OFF_AXIS_COSINE and nose_px > 0 and width_px > 0 and eye_span_px > 0):
        return None
    gap_px = math.dist(points_px[6], points_px[7])
    foreshortening = math.hypot(y, z) / math.hypot(x, z)
    return MouthShape(gap_px / nose_px, foreshortening * gap_px / width_px, width_px / eye_span_px)


def _estimate_iris_deg(
    corners_px: Sequence[list[float]], irises_px: list[list[float]], has_iris: tuple[bool, bool], view_axes: Axes
) -> tuple[float, float] | None:
    """Convert the irises' offset from the eye corners to a direction, taking the eyeball as a sphere behind them."""
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = view_axes
    x_px = y_px = 0.0
    for eye_index in (0, 1):
        if has_iris[eye_index]:
            ax, ay = corners_px[2 * eye_index]
            bx, by = corners_px[2 * eye_index + 1]
            x_px += irises_px[eye_index][0] - (ax + bx) / 2
            y_px += irises_px[eye_index][1] - (ay + by) / 2
    span_px = math.dist(corners_px[0], corners_px[3])
    if not (span_px > 0 and math.isfinite(x_px + y_px)):
        return None
    mm_per_px = _EYE_SPAN_MM * math.hypot(xx, xy) / span_px / has_iris.count(True)
    x = (x_px * mm_per_px - _EYEBALL_DEPTH_MM * zx) / _EYEBALL_RADIUS_MM
    y = (y_px * mm_per_px - _EYEBALL_DEPTH_MM * zy) / _EYEBALL_RADIUS_MM
    z = -math.sqrt(max(0.1, 1 - x * x - y * y))
    left = x * xx + y * xy + z * xz
    down = x * yx + y * yy + z * yz
    back = x * zx + y * zy + z * zz
    return math.degrees(math.atan2(left, -back)), math.degrees(math.atan2(-down, math.hypot(left, back)))
