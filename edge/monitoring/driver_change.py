"""Detecting that another person has taken the seat. The face template stays in memory, and is never written.

The template is a set of samples, because a small network's embedding varies with pose and lighting.
"""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from edge.array_types import Floats
from edge.face import Face
from edge.monitoring.observation import Observation

# The cosine similarity at which a sample matches the template, against the angle between their poses.
_POSE_DISTANCES_DEG = (8.0, 16.0, 30.0)
_MATCH_COSINES = (0.68, 0.5, 0.28)
# Nobody changes seats while being tracked, so an unbroken track needs less similarity: the lighting may have changed.
_UNBROKEN_TRACK_MATCH_COSINE = 0.35
# Mismatched samples must be this similar to their mean to show one new person.
_CONSISTENCY_COSINE = 0.6
# A matching sample joins the template only if it is less similar than this.
_NOVELTY_COSINE = 0.9
_SAMPLE_INTERVAL_S = 1.5
_FAST_SAMPLE_INTERVAL_S = 0.19
_ENROLLMENT_SAMPLE_COUNT = 4
# Collecting these takes a second, which a passing hand or shadow does not last.
_CHANGE_SAMPLE_COUNT = 6
_MAX_TEMPLATE_SIZE = 32
_STRICT_SAMPLE_COUNT = 40  # after a break in the track
_MISMATCH_TIMEOUT_S = 10.0
_MIN_CONFIDENCE = 0.9
_MAX_OFF_AXIS_COSINE = math.cos(math.radians(50))
_MAX_MOUTH_GAP = 0.3
_MIN_CHIN_TO_BROW_PX = 32
# A face that moves by this fraction of its height between two frames has broken the track.
_MAX_STEP_FRACTION = 0.15


class FaceSample(NamedTuple):
    t_s: float
    embedding: Floats
    direction: Floats  # the head's z axis, relative to the line of sight


class DriverChangeDetector:
    def __init__(self) -> None:
        self._template: deque[FaceSample] = deque(maxlen=_MAX_TEMPLATE_SIZE)
        self._mismatched_samples: list[FaceSample] = []
        self._remaining_strict_count = 0
        self._last_sample_s = -math.inf
        self._points_px: list[list[float]] = []  # the chin and the top of the nose in the previous frame

    def should_sample(self, t_s: float, face: Face | None, observation: Observation | None) -> bool:
        """Return whether to embed this frame. Call it for every frame, so that it notices breaks in the track."""
        previous_px = self._points_px
        if face is None or observation is None:
            self._points_px = []
            self._remaining_strict_count = _STRICT_SAMPLE_COUNT
            return False
        self._points_px = face.landmarks[[8, 27]].tolist()
        height_px = math.dist(*self._points_px)
        if previous_px and max(map(math.dist, previous_px, self._points_px)) > _MAX_STEP_FRACTION * height_px:
            self._remaining_strict_count = _STRICT_SAMPLE_COUNT
        is_uncertain = (
            self._mismatched_samples or self._remaining_strict_count or len(self._template) < _ENROLLMENT_SAMPLE_COUNT
        )
        is_due = t_s - self._last_sample_s >= (_FAST_SAMPLE_INTERVAL_S if is_uncertain else _SAMPLE_INTERVAL_S)
        if not (is_due and height_px > _MIN_CHIN_TO_BROW_PX and _is_suitable(face, observation)):
            return False
        self._last_sample_s = t_s
        return True

    def add_sample(self, sample: FaceSample) -> bool:
        """Return whether `sample` completes the evidence for a new driver, who then becomes the template."""
        if not np.isfinite(sample.embedding).all():
            return False
        if len(self._template) < _ENROLLMENT_SAMPLE_COUNT:
            self._remaining_strict_count = 0
            self._template.append(sample)
            return False
        cosine, distance_deg = self._compare_with_template(sample)
        min_cosine = float(np.interp(distance_deg, _POSE_DISTANCES_DEG, _MATCH_COSINES))
        self._remaining_strict_count = max(0, self._remaining_strict_count - 1)
        if cosine < (min_cosine if self._remaining_strict_count else min(min_cosine, _UNBROKEN_TRACK_MATCH_COSINE)):
            return self._add_mismatch(sample)
        self._mismatched_samples = []
        if cosine >= _MATCH_COSINES[0]:
            self._remaining_strict_count = 0
        if not self._remaining_strict_count and cosine < _NOVELTY_COSINE:
            self._template.append(sample)
        return False

    def _compare_with_template(self, sample: FaceSample) -> tuple[float, float]:
        """Return the best cosine among the template's samples that are nearest in pose, and their pose distance."""
        _, embeddings, directions = map(np.array, zip(*self._template, strict=True))
        distances_deg = np.degrees(np.arccos((directions @ sample.direction).clip(-1, 1)))
        is_near = distances_deg <= distances_deg.min() + _POSE_DISTANCES_DEG[0]
        return float((embeddings[is_near] @ sample.embedding).max()), float(distances_deg.min())

    def _add_mismatch(self, sample: FaceSample) -> bool:
        recent = [other for other in self._mismatched_samples if sample.t_s - other.t_s < _MISMATCH_TIMEOUT_S]
        self._mismatched_samples = [*recent, sample][-_CHANGE_SAMPLE_COUNT:]
        embeddings = np.array([other.embedding for other in self._mismatched_samples])
        mean = embeddings.mean(axis=0)
        is_consistent = (embeddings @ mean).min() >= _CONSISTENCY_COSINE * np.linalg.norm(mean)
        if len(embeddings) < _CHANGE_SAMPLE_COUNT or not is_consistent:
            return False
        self._template = deque(self._mismatched_samples, _MAX_TEMPLATE_SIZE)
        self._mismatched_samples = []
        self._remaining_strict_count = 0
        return True


def _is_suitable(face: Face, observation: Observation) -> bool:
    """Return False for sunglasses, a yawn or a profile, which make one person's embedding resemble another's."""
    return (
        face.confidence > _MIN_CONFIDENCE
        and observation.axes is not None
        and face.view_rotation[2, 2] > _MAX_OFF_AXIS_COSINE
        and "open" in face.eye_states
        and (observation.mouth is None or observation.mouth.gap < _MAX_MOUTH_GAP)
    )
