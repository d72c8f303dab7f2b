"""Drift: the difference between a network's outputs and those of its FP32 graph, and the limits on it."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from edge.array_types import Floats, Image
from edge.backends.base import Session
from edge.bundle.manifest import NetworkEntry
from edge.geometry.rotation import compute_geodesic_deg
from edge.perception.detector import GRID_OUTPUT, MIN_LOGIT, ROTATED_GRID_OUTPUT
from edge.perception.embedding import EMBEDDING_OUTPUT
from edge.perception.external_networks import ROTATION_DECODERS
from edge.perception.eyes import EYE_STATE_OUTPUT
from edge.perception.face_network import FACE_LOGIT_OUTPUT, LOG_ERROR_OUTPUT, POINTS_OUTPUT

# Keyed by the output type that the manifest declares, with the batches of all inputs concatenated.
NetworkOutputs = Mapping[str, Floats]
# Keyed by metric name. A value is NaN if the inputs contained no sample to which the metric applies.
Drift = dict[str, float]

# `dms-export` stores these metric names in a manifest's provenance.
DRIFT_LIMITS = {
    "points, % of face": 0.4,
    "rotation, °": 0.7,
    "expected error, %": 10.0,
    "face probability": 0.03,
    "cell probability": 0.05,
    "crop, % of side": 3.0,
    "closed probability": 0.03,
    "open probability": 0.03,
    "visible probability": 0.03,
    "iris, % of crop": 1.0,
    "embedding, °": 8.0,
}


def compute_outputs(session: Session, entry: NetworkEntry, inputs: Sequence[Image]) -> NetworkOutputs:
    results = [session.run({entry.input.name: pixels}) for pixels in inputs]
    return {
        output_type: np.concatenate([result[name] for result in results]) for name, output_type in entry.outputs.items()
    }


def measure_drift(reference: NetworkOutputs, candidate: NetworkOutputs) -> Drift:
    """Return the mean error of `candidate` against `reference` for each metric; infinity for a non-finite output."""
    # The landmarks and pose of a crop without a face are never used, so those rows are excluded.
    face_rows = reference[FACE_LOGIT_OUTPUT][:, 0] > 0 if FACE_LOGIT_OUTPUT in reference else slice(None)
    drift: Drift = {}
    for output_type, expected in reference.items():
        rows = face_rows if output_type != FACE_LOGIT_OUTPUT else slice(None)
        is_finite = np.isfinite(candidate[output_type]).all()
        actual = candidate[output_type] if is_finite else expected
        for metric, errors in _compute_errors(output_type, expected[rows], actual[rows]):
            if not is_finite:
                drift[metric] = math.inf
            else:
                drift[metric] = float(errors.mean()) if errors.size else math.nan
    return drift


def find_worst_drift(drift: Drift) -> tuple[str, float]:
    """Return the metric in `drift` with the highest ratio to its limit, and that ratio. NaN counts as infinity."""
    ratios = {
        metric: math.inf if math.isnan(value) else value / DRIFT_LIMITS[metric] for metric, value in drift.items()
    }
    return max(ratios.items(), key=lambda item: item[1])


def _compute_errors(output_type: str, expected: Floats, actual: Floats) -> Iterator[tuple[str, Floats]]:
    """Yield the name and the per-sample errors of each metric that applies to `output_type`."""
    if output_type == POINTS_OUTPUT:
        face_size = np.ptp(expected, axis=1).max(axis=1, keepdims=True)
        yield "points, % of face", 100 * np.linalg.norm(actual - expected, axis=2) / face_size
    elif output_type in ROTATION_DECODERS:
        decode_rotation = ROTATION_DECODERS[output_type][1]
        errors_deg = [
            compute_geodesic_deg(decode_rotation(actual_row), decode_rotation(expected_row))
            for actual_row, expected_row in zip(actual.tolist(), expected.tolist(), strict=True)
        ]
        yield "rotation, °", np.array(errors_deg)
    elif output_type == LOG_ERROR_OUTPUT:
        yield "expected error, %", 100 * np.abs(actual - expected)
    elif output_type == FACE_LOGIT_OUTPUT:
        yield "face probability", _compute_probability_errors(expected, actual)
    elif output_type in (GRID_OUTPUT, ROTATED_GRID_OUTPUT):
        is_proposed = np.maximum(expected[:, 0], actual[:, 0]) > MIN_LOGIT
        yield "cell probability", _compute_probability_errors(expected[:, 0], actual[:, 0])[is_proposed]
        yield "crop, % of side", 100 * np.linalg.norm((actual - expected)[:, 1:4], axis=1)[is_proposed]
    elif output_type == EMBEDDING_OUTPUT:
        cosines = (actual * expected).sum(axis=1) / np.linalg.norm(actual, axis=1) / np.linalg.norm(expected, axis=1)
        yield "embedding, °", np.degrees(np.arccos(np.nan_to_num(cosines).clip(-1, 1)))
    elif output_type == EYE_STATE_OUTPUT:
        # Closed eyes have a separate metric, because they are rare and matter most.
        is_closed = expected[:, 0] > 0
        is_visible = expected[:, 1] > 0
        closure_errors = _compute_probability_errors(expected[:, 0], actual[:, 0])
        yield "closed probability", closure_errors[is_visible & is_closed]
        yield "open probability", closure_errors[is_visible & ~is_closed]
        yield "visible probability", _compute_probability_errors(expected[:, 1], actual[:, 1])
        yield "iris, % of crop", 100 * np.linalg.norm((actual - expected)[is_visible & ~is_closed, 2:], axis=1)


def _compute_probability_errors(expected_logits: Floats, actual_logits: Floats) -> Floats:
    """Return the absolute difference between the sigmoids, computed with tanh to avoid overflow."""
    return np.abs(np.tanh(actual_logits / 2) - np.tanh(expected_logits / 2)) / 2
