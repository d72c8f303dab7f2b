"""Training targets for one eye, derived from a face's labels. Each target is 1, 0 or `UNKNOWN`."""

import math

import numpy as np

from dms_training.data import LabeledFace
from edge.geometry import landmarks

UNKNOWN = math.nan

# Thresholds on the ratio of eye brightness to nose brightness. Deep shadow lies between them.
_MAX_SUNGLASSES_RATIO = 0.4
_MIN_VISIBLE_RATIO = 0.6


def derive_closure_target(face: LabeledFace, eye_index: int) -> float:
    """Return the published label, or else the state on which the model-labelled blink score and the eyelids agree."""
    if face.label.eyes_closed is not None:
        return float(face.label.eyes_closed)
    if face.unrotated:
        return derive_closure_target(face.unrotated, eye_index)
    if not _has_labeled_outline(face, eye_index):
        return UNKNOWN
    outline_px = face.points_px[landmarks.EYE_SLICES[eye_index]]
    gap_px = np.linalg.norm(outline_px[1:3] - outline_px[5:3:-1], axis=1).mean()
    if face.label.model.blink is None:
        return 0.0 if gap_px > 0.03 * face.crop.side_px else UNKNOWN
    blink_score = face.label.model.blink[1 - eye_index if face.is_mirrored else eye_index]
    width_px = np.linalg.norm(outline_px[0] - outline_px[3])
    if blink_score > 0.65 and gap_px < 0.13 * width_px:
        return 1.0
    return 0.0 if blink_score < 0.35 or (blink_score < 0.45 and gap_px > 0.18 * width_px) else UNKNOWN


def derive_visibility_target(face: LabeledFace, eye_index: int) -> float:
    # This angle is positive when the head's rotation moves the eye away from the camera.
    averted_deg = math.degrees(math.asin(np.clip(face.view_rotation[2, 0], -1, 1))) * (1 if eye_index else -1)
    if face.unrotated:
        return derive_visibility_target(face.unrotated, eye_index) if averted_deg < 45 else UNKNOWN
    if face.label.eyes_closed is not None:
        return 1.0
    if averted_deg > 60:
        return 0.0
    x_px, y_px = landmarks.compute_eye_centers(face.points_px)[eye_index]
    is_in_image = 0 <= x_px < face.image.shape[1] and 0 <= y_px < face.image.shape[0]
    if averted_deg > 45 or not is_in_image or not _has_labeled_outline(face, eye_index):
        return UNKNOWN
    ratio = _measure_eye_brightness_ratio(face)
    if ratio > _MIN_VISIBLE_RATIO:
        return 1.0
    return 0.0 if ratio < _MAX_SUNGLASSES_RATIO else UNKNOWN


def has_sunglasses(face: LabeledFace) -> bool:
    return face.has_points and _measure_eye_brightness_ratio(face) < _MAX_SUNGLASSES_RATIO


def _has_labeled_outline(face: LabeledFace, eye_index: int) -> bool:
    """Return whether the eye's points were labeled rather than imputed."""
    return bool(face.point_weights[landmarks.EYE_SLICES[eye_index]].min() > 0.8)


def _measure_eye_brightness_ratio(face: LabeledFace) -> float:
    crop = face.crop
    points = crop.from_image(face.points_px)

    def measure_level(x: float, y: float, side: float, quantile: float) -> int:
        pixels = crop.make_subcrop(x, y, side).extract_pixels(face.image, 16)
        return int(np.sort(pixels, axis=None)[int(pixels.size * quantile)])

    eye_level = max(measure_level(x, y + 0.02, 0.13, 0.75) for x, y in landmarks.compute_eye_centers(points).tolist())
    nose_level = measure_level(points[30, 0], points[30, 1], 0.2, 0.5)
    return eye_level / max(nose_level, 1)
