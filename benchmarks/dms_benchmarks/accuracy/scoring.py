"""Scores predictions against a dataset's published labels.

An undetected face has an infinite error. It counts as a failure in every percentage, and is excluded from every mean.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dms_benchmarks.accuracy.predictions import Prediction
from dms_benchmarks.metric_types import Metrics
from dms_common.labels import Label
from edge.array_types import Floats
from edge.geometry import landmarks, rotation

ImageResult = tuple[Label, Sequence[Prediction]]
"""The label of an image, and all faces that a method predicted in it."""
_FieldPairs = Sequence[tuple[Any, Any]]
"""For each image, the true value of one field, and the `Prediction` that has that field or None."""

# The threshold is low because datasets use different bounding box conventions.
_MIN_IOU = 0.3
_FAILURE_NME_PERCENT = 10
_POSE_AUC_LIMIT_DEG = 30
_YAW_BIN_EDGES_DEG = (0, 30, 60, 100)
_MIN_ERROR_ESTIMATE_COUNT = 20
_OUTER_EYE_CORNER_INDICES = [36, 45]


def is_eye_crop(label: Label) -> bool:
    return label.eyes_closed is not None and compute_label_box(label) is None and not label.no_face


def is_scorable_image(label: Label) -> bool:
    """Return whether `label` either locates a face or states that the image has none."""
    return label.no_face or compute_label_box(label) is not None


def compute_label_box(label: Label) -> Floats | None:
    coordinates = label.points or label.points_3d_projected or label.box or label.model.points or label.model.box
    return landmarks.compute_bounding_box(np.reshape(coordinates, (-1, 2))) if coordinates else None


def find_matching_index(label: Label, predictions: Sequence[Prediction]) -> int | None:
    """Return the index of the prediction with the highest IoU with `label`, or None if that is below `_MIN_IOU`."""
    label_box = compute_label_box(label)
    ious = [
        1 if prediction.box is None or label_box is None else _compute_iou(prediction.box, label_box)
        for prediction in predictions
    ]
    return int(np.argmax(ious)) if max(ious, default=0) >= _MIN_IOU else None


def score_images(results: Iterable[ImageResult]) -> Metrics:
    """Return the detection metrics, and the metrics of each field that is both labelled and predicted."""
    matches = []
    for label, predictions in results:
        index = find_matching_index(label, predictions)
        matches.append((label, None if index is None else predictions[index]))
    metrics: Metrics = {"images": len(matches)}
    if is_false_positive := [prediction is not None for label, prediction in matches if label.no_face]:
        metrics["false_face_percent"] = _compute_percent(is_false_positive)
    face_matches = [(label, prediction) for label, prediction in matches if not label.no_face]
    if face_matches:
        metrics["found_percent"] = _compute_percent([prediction is not None for _, prediction in face_matches])
    for label_field, prediction_field, score_field in (
        ("points", "points_px", _score_points),
        ("pose", "view_rotation", _score_poses),
        ("eyes_closed", "eyes_closed", _score_eye_states),
    ):
        pairs = [
            (truth, prediction if prediction and getattr(prediction, prediction_field) is not None else None)
            for label, prediction in face_matches
            if (truth := getattr(label, label_field)) is not None
        ]
        if any(prediction for _, prediction in pairs):
            metrics |= score_field(pairs)
    return metrics


def _score_points(pairs: _FieldPairs) -> Metrics:
    nmes_percent = np.full(len(pairs), math.inf)
    eye_line_errors_deg = np.full(len(pairs), math.inf)
    for index, (true_points_px, prediction) in enumerate(pairs):
        if prediction:
            nmes_percent[index] = landmarks.compute_nme_percent(prediction.points_px, np.array(true_points_px))
            eye_line_ratio = _compute_eye_line(prediction.points_px) / _compute_eye_line(true_points_px)
            eye_line_errors_deg[index] = abs(np.angle(eye_line_ratio, deg=True))
    return {
        "nme_percent": _compute_finite_mean(nmes_percent),
        "eye_line_error_deg": _compute_finite_mean(eye_line_errors_deg),
        "nme_auc_percent": _compute_auc_percent(nmes_percent, _FAILURE_NME_PERCENT),
        "failure_percent": _compute_percent(nmes_percent > _FAILURE_NME_PERCENT),
        "points_ced": _compute_ced(nmes_percent, _FAILURE_NME_PERCENT),
    }


def _compute_eye_line(points_px: ArrayLike) -> complex:
    """Return the vector between the outer eye corners, as a complex number."""
    start_px, end_px = np.asarray(points_px)[_OUTER_EYE_CORNER_INDICES]
    return (end_px - start_px) @ (1, 1j)


def _score_poses(pairs: _FieldPairs) -> Metrics:
    axis_errors_deg = np.full((len(pairs), 3), math.inf)
    geodesic_errors_deg = np.full(len(pairs), math.inf)
    in_plane_errors_deg = np.full(len(pairs), math.inf)
    error_estimates = []
    for index, (true_angles_deg, prediction) in enumerate(pairs):
        if not prediction:
            continue
        true_rotation = rotation.from_aflw_deg(*true_angles_deg)
        angle_differences_deg = np.subtract(rotation.to_aflw_deg(prediction.view_rotation), true_angles_deg)
        axis_errors_deg[index] = np.abs(rotation.wrap_deg(angle_differences_deg))
        geodesic_errors_deg[index] = rotation.compute_geodesic_deg(prediction.view_rotation, true_rotation)
        twist_rad = rotation.compute_twist_rad(prediction.view_rotation @ true_rotation.T)
        in_plane_errors_deg[index] = abs(np.degrees(twist_rad))
        if prediction.pose_error_deg:
            error_estimates.append((prediction.pose_error_deg, geodesic_errors_deg[index]))
    return {
        "mae_deg": _compute_finite_mean(axis_errors_deg),
        **{
            f"{axis_name}_mae_deg": _compute_finite_mean(axis_errors_deg[:, axis_index])
            for axis_index, axis_name in enumerate(("yaw", "pitch", "roll"))
        },
        "geodesic_deg": _compute_finite_mean(geodesic_errors_deg),
        "in_plane_error_deg": _compute_finite_mean(in_plane_errors_deg),
        "geodesic_p90_deg": float(np.percentile(geodesic_errors_deg[np.isfinite(geodesic_errors_deg)], 90)),
        **{f"within_{limit}_deg_percent": _compute_percent(geodesic_errors_deg <= limit) for limit in (5, 10, 15)},
        "pose_auc_percent": _compute_auc_percent(geodesic_errors_deg, _POSE_AUC_LIMIT_DEG),
        "pose_ced": _compute_ced(geodesic_errors_deg, _POSE_AUC_LIMIT_DEG),
        **_score_yaw_bins(np.abs([yaw_deg for (yaw_deg, _, _), _ in pairs]), geodesic_errors_deg),
        **_score_error_estimates(error_estimates),
    }


def _score_yaw_bins(absolute_yaws_deg: Floats, geodesic_errors_deg: Floats) -> Metrics:
    metrics = {}
    for min_yaw_deg, max_yaw_deg in itertools.pairwise(_YAW_BIN_EDGES_DEG):
        bin_errors_deg = geodesic_errors_deg[(min_yaw_deg <= absolute_yaws_deg) & (absolute_yaws_deg < max_yaw_deg)]
        key_prefix = f"yaw_{min_yaw_deg}_to_{max_yaw_deg}"
        if np.isfinite(bin_errors_deg).any():
            metrics[f"{key_prefix}_geodesic_deg"] = _compute_finite_mean(bin_errors_deg)
        if bin_errors_deg.size:
            metrics[f"{key_prefix}_within_15_deg_percent"] = _compute_percent(bin_errors_deg <= 15)
    return metrics


def _score_error_estimates(error_pairs_deg: list[tuple[float, float]]) -> Metrics:
    """Return the Spearman correlation of the (estimated, true) pose errors, and their means by estimated quintile."""
    if len(error_pairs_deg) < _MIN_ERROR_ESTIMATE_COUNT:
        return {}
    ranks = np.argsort(np.argsort(error_pairs_deg, axis=0), axis=0)
    quintiles = np.array_split(np.array(sorted(error_pairs_deg)), 5)
    return {
        "stated_error_rank_correlation": float(np.asarray(np.corrcoef(ranks.T))[0, 1]),
        "stated_error_curve": [quintile.mean(axis=0).tolist() for quintile in quintiles],
    }


def _score_eye_states(pairs: _FieldPairs) -> Metrics:
    is_correct = [prediction is not None and prediction.eyes_closed == is_closed for is_closed, prediction in pairs]
    return {"eyes_right_percent": _compute_percent(is_correct)}


def _compute_percent(values: Any) -> float:
    """Return the mean of `values`, which are booleans or fractions, in percent."""
    return 100 * float(np.mean(values))


def _compute_finite_mean(errors: Floats) -> float:
    return float(errors[np.isfinite(errors)].mean())


def _compute_auc_percent(errors: Floats, max_error: float) -> float:
    """Return the normalized area under the cumulative error distribution, from 0 to `max_error`."""
    return _compute_percent(1 - np.minimum(errors, max_error) / max_error)


def _compute_ced(errors: Floats, max_error: float) -> list[list[float]]:
    """Return the cumulative error distribution, as pairs of a threshold and the percentage of `errors` within it."""
    thresholds = np.linspace(0, max_error, 51).tolist()
    return [[round(threshold, 2), _compute_percent(errors <= threshold)] for threshold in thresholds]


def _compute_iou(box_a: Floats, box_b: Floats) -> float:
    """Return the intersection over union of two (x0, y0, x1, y1) boxes."""
    intersection_area = np.prod((np.minimum(box_a[2:], box_b[2:]) - np.maximum(box_a[:2], box_b[:2])).clip(0))
    union_area = np.prod(box_a[2:] - box_a[:2]) + np.prod(box_b[2:] - box_b[:2]) - intersection_area
    return float(intersection_area / union_area)
