"""Runs the tracker, and the methods that it is compared with, on a dataset or a video."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.progress import track

from dms_benchmarks.accuracy.datasets import Dataset
from dms_benchmarks.accuracy.predictions import (
    EYES_CLOSED_THRESHOLD,
    Prediction,
    convert_faces,
    predict_on_rotated_image,
    predict_with_mediapipe,
    predict_with_pnp,
)
from dms_benchmarks.accuracy.scoring import (
    ImageResult,
    find_matching_index,
    is_eye_crop,
    is_scorable_image,
    score_images,
)
from dms_benchmarks.accuracy.stress import check_occluded_eyes, iter_degradations, measure_jitter_deg
from dms_benchmarks.metric_types import Metrics
from dms_common.face_mesh.client import FaceMeshClient
from dms_common.labels import Label
from dms_common.verification import score_pairs
from edge import FaceTracker
from edge.bundle.manifest import Bundle
from edge.bundle.sessions import RuntimeConfig, SessionFactory
from edge.capture import open_source
from edge.fileio.images import read_image
from edge.geometry.position import PnpSolver
from edge.perception.embedding import EMBEDDING_LENGTH
from edge.perception.eyes import EyeNetwork

_MAX_JITTER_IMAGE_COUNT = 60
_MAX_VERIFICATION_IMAGE_COUNT = 3000  # the number of pairs is quadratic in this count
_STRESS_METRIC_KEYS = ("found_percent", "nme_percent", "mae_deg", "within_10_deg_percent", "eyes_right_percent")


def evaluate_dataset(
    tracker: FaceTracker,
    dataset: Dataset,
    bundle: Bundle,
    face_mesh: FaceMeshClient | None = None,
    external_predictions: Mapping[str, Mapping[str, list[Prediction]]] | None = None,
    include_rotated: bool = False,
) -> Metrics:
    """Return the metrics of `tracker`, with those of each other method under the key "others".

    `external_predictions` maps the name of a method to its predictions by image name.
    """
    tracker_results: list[ImageResult] = []
    other_results: dict[str, list[ImageResult]] = defaultdict(list)
    solver = PnpSolver(bundle.mean_face_mm)
    labels = list(filter(is_scorable_image, dataset.labels))
    has_poses = any(label.pose for label in labels)
    rng = np.random.default_rng(0)
    for label in _show_progress(labels, "scoring"):
        image = read_image(dataset.image_directory / label.image)
        faces = tracker.detect(image)
        tracker_results.append((label, convert_faces(faces)))
        if has_poses:
            other_results["PnP"].append((label, [predict_with_pnp(face, image, solver) for face in faces]))
        if include_rotated:
            other_results["rotated"].append((label, predict_on_rotated_image(tracker, image, rng.uniform(0, 360))))
        if face_mesh:
            other_results["MediaPipe"].append((label, predict_with_mediapipe(face_mesh, image)))
        for method_name, predictions_by_image in (external_predictions or {}).items():
            other_results[method_name].append((label, predictions_by_image.get(label.image, [])))
    metrics = score_images(tracker_results) if tracker_results else {}
    metrics |= _evaluate_eye_crops(tracker, dataset, bundle)
    if other_results:
        metrics["others"] = {method_name: score_images(results) for method_name, results in other_results.items()}
    return metrics


def evaluate_stress(tracker: FaceTracker, dataset: Dataset) -> Metrics:
    """Return the accuracy at each degradation level, the detection rate of occluded eyes, and the pose jitter."""
    labels = [label for label in dataset.labels if is_scorable_image(label) and not label.no_face]
    results_by_level: dict[tuple[str, float], list[ImageResult]] = defaultdict(list)
    occlusion_detections: list[bool] = []
    jitters_deg: list[float] = []
    jitter_stride = len(labels) // _MAX_JITTER_IMAGE_COUNT + 1
    rng = np.random.default_rng(0)
    for index, label in enumerate(_show_progress(labels, "stress testing")):
        image = read_image(dataset.image_directory / label.image)
        for curve_name, level, degrade_image in iter_degradations():
            faces = tracker.detect(degrade_image(image, label, rng))
            results_by_level[curve_name, level].append((label, convert_faces(faces)))
        occlusion_detections += check_occluded_eyes(tracker, image, label, rng)
        if index % jitter_stride == 0 and (jitter_deg := measure_jitter_deg(tracker, image, rng)) is not None:
            jitters_deg.append(jitter_deg)
    curves: dict[str, list[Metrics]] = defaultdict(list)
    for (curve_name, level), results in results_by_level.items():
        scores = score_images(results)
        curves[curve_name].append({"level": level} | {key: scores[key] for key in _STRESS_METRIC_KEYS if key in scores})
    metrics: Metrics = {"stress": curves} if curves else {}
    if occlusion_detections:
        metrics["hidden_eyes_unseen_percent"] = 100 * float(np.mean(occlusion_detections))
    if jitters_deg:
        metrics["still_deviation_deg"] = float(np.mean(jitters_deg))
    return metrics


def evaluate_identity(tracker: FaceTracker, dataset: Dataset) -> Metrics:
    """Return the face verification accuracy on the rows of `dataset` that have a `subject`."""
    labels = [label for label in dataset.labels if is_scorable_image(label) and label.subject is not None]
    labels = labels[:_MAX_VERIFICATION_IMAGE_COUNT]
    embeddings = np.full((len(labels), EMBEDDING_LENGTH), np.nan)
    for label_index, label in enumerate(_show_progress(labels, "embedding")):
        image = read_image(dataset.image_directory / label.image)
        faces = tracker.detect(image)
        if (face_index := find_matching_index(label, convert_faces(faces))) is not None:
            embeddings[label_index] = tracker.embedding(image, faces[face_index])
    return score_pairs(labels, embeddings) if labels else {}


def evaluate_video(tracker: FaceTracker, path: Path) -> Metrics:
    tracker.reset()
    with closing(open_source(str(path.absolute()))) as source:
        is_tracked = [tracker.update(frame.image, frame.t_s) is not None for frame in source]
    return {"frames": len(is_tracked), "tracked_percent": 100 * sum(is_tracked) / len(is_tracked)}


def _evaluate_eye_crops(tracker: FaceTracker, dataset: Dataset, bundle: Bundle) -> Metrics:
    if not (labels := list(filter(is_eye_crop, dataset.labels))):
        return {}
    is_correct = []
    with closing(SessionFactory({"eyes": RuntimeConfig(*tracker.backends["eyes"])})) as sessions:
        eye_network = EyeNetwork(bundle.eyes, sessions.open)
        for label in labels:
            probability = eye_network.predict_closed_probability(read_image(dataset.image_directory / label.image))
            is_correct.append((probability >= EYES_CLOSED_THRESHOLD) == label.eyes_closed)
    return {"eye_crops": len(labels), "eye_crops_right_percent": 100 * float(np.mean(is_correct))}


def _show_progress(labels: Sequence[Label], description: str) -> Iterable[Label]:
    """Iterate over `labels`, with a progress bar if standard error is a terminal."""
    console = Console(stderr=True)
    return track(labels, description, console=console, transient=True, disable=not console.is_terminal)
