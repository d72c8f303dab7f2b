"""Face verification accuracy: how well cosine similarity separates matching pairs from non-matching pairs."""

import math
from collections.abc import Sequence

import numpy as np

from dms_common.labels import Label
from edge.array_types import Floats

_THRESHOLDS = np.linspace(-1, 1, 401)
_FOLD_COUNT = 5


def compute_best_accuracy(matching_cosines: Floats, non_matching_cosines: Floats) -> float:
    """Return the balanced accuracy at the best threshold, or NaN if either array is empty."""
    if not len(matching_cosines) or not len(non_matching_cosines):
        return math.nan
    return float(_compute_balanced_accuracies(matching_cosines, non_matching_cosines).max())


def score_pairs(labels: Sequence[Label], embeddings: Floats) -> dict[str, float]:
    """Return the cross-validated balanced accuracy, in percent, of the frontal-frontal and frontal-profile pairs.

    `embeddings` has one unit vector for each of `labels`. An undetected face has a row of NaN, and all of its pairs
    count as errors.
    """
    _, subject_indices = np.unique([str(label.subject) for label in labels], return_inverse=True)
    fold_indices = subject_indices % _FOLD_COUNT
    is_frontal = np.array([label.view != "profile" for label in labels])
    is_match = subject_indices[:, None] == subject_indices
    cosines = embeddings @ embeddings.T
    # Values outside [-1, 1] are misclassified at every threshold.
    cosines = np.where(np.isnan(cosines), np.where(is_match, -2, 2), cosines)
    metrics = {}
    for view, has_view in (("frontal", is_frontal), ("profile", ~is_frontal)):
        pair_mask = is_frontal[:, None] & has_view & ~np.eye(len(labels), dtype=bool)
        fold_accuracies = []
        for fold_index in range(_FOLD_COUNT):
            # Each fold's subjects are scored at the threshold that is best for the subjects of the other folds.
            in_fold = fold_indices == fold_index
            test_mask = pair_mask & in_fold[:, None] & in_fold
            tuning_mask = pair_mask & ~in_fold[:, None] & ~in_fold
            if all((mask & is_match).any() and (mask & ~is_match).any() for mask in (test_mask, tuning_mask)):
                test_accuracies, tuning_accuracies = (
                    _compute_balanced_accuracies(cosines[mask & is_match], cosines[mask & ~is_match])
                    for mask in (test_mask, tuning_mask)
                )
                fold_accuracies.append(test_accuracies[tuning_accuracies.argmax()])
        if fold_accuracies:
            metrics[f"frontal_{view}_verified_percent"] = 100 * float(np.mean(fold_accuracies))
    return metrics


def _compute_balanced_accuracies(matching_cosines: Floats, non_matching_cosines: Floats) -> Floats:
    """Return the mean of the true-positive and true-negative rates at each of `_THRESHOLDS`."""
    false_negative_rates = np.searchsorted(np.sort(matching_cosines), _THRESHOLDS) / len(matching_cosines)
    true_negative_rates = np.searchsorted(np.sort(non_matching_cosines), _THRESHOLDS) / len(non_matching_cosines)
    return (1 - false_negative_rates + true_negative_rates) / 2
