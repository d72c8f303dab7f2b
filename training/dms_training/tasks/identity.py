"""The identity network's task: AM-Softmax on pairs, plus the cross-pose pair loss (Wang) in the final phase."""

import math
from collections import defaultdict
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from torch import Tensor, nn

from dms_common.verification import compute_best_accuracy
from dms_training.augment import choose_item, degrade_image, overlay_ellipse, sample_clipped_normal, sample_texture
from dms_training.data import CROP_MARGIN, DataSplit, LabeledFace
from dms_training.networks.identity import CROP_PX, IDENTITY_CROP_MARGIN, IdentityNet
from dms_training.occluders import add_random_occluder
from dms_training.options import TrainingOptions
from dms_training.pose_augmentation import rotate_head_randomly
from dms_training.tasks.base import Batch, Example, Task, average_loss, sample_weighted_index
from edge.array_types import Image

# AM-Softmax's scale and margin are lower than published, to suit this network's small capacity.
_SOFTMAX_SCALE = 16.0
_SOFTMAX_MARGIN = 0.15
_PAIR_MARGIN = 0.2
_PAIR_WEIGHT = 10.0
_MAX_FRONTAL_DEG = 30.0
_MIN_PROFILE_DEG = 45.0
_MAX_SUBJECT_WEIGHT = 14  # A subject's sampling weight is its image count, up to this limit.
_ZOOM = CROP_MARGIN / IDENTITY_CROP_MARGIN  # relative to the face network's crop


class IdentityTask(Task):
    default_steps = 14_000
    default_batch_size = 32
    network_factory = IdentityNet
    head_rotation_probability = 0.0  # `make_example` rotates the second face of a pair itself.

    def __init__(self, split: DataSplit, options: TrainingOptions) -> None:
        super().__init__(split, options)
        faces_by_subject = defaultdict(list)
        for face in split.faces:
            # The subjects of `--footage` datasets are time spans, not people.
            if face.label.subject is not None and not face.is_oversampled:
                faces_by_subject[face.label.subject].append(face)
        self._subject_faces = [faces for faces in faces_by_subject.values() if len(faces) > 1]
        self._frontal_faces = [
            [face for face in faces if abs(face.yaw_deg) < _MAX_FRONTAL_DEG] for faces in self._subject_faces
        ]
        self._profile_faces = [
            [face for face in faces if abs(face.yaw_deg) > _MIN_PROFILE_DEG] for faces in self._subject_faces
        ]
        subject_weights = [min(len(faces), _MAX_SUBJECT_WEIGHT) for faces in self._subject_faces]
        self._cumulative_subject_weights = np.cumsum(subject_weights, dtype=float)
        self._uses_pair_loss = False

    @property
    def unmet_requirement(self) -> str | None:
        if (subject_count := len(self._subject_faces)) < 2:
            return f"expected at least two people with a `subject` and two images each, but found {subject_count}"
        return None

    @property
    def training_only_kwargs(self) -> dict[str, Any]:
        return {"subject_count": len(self._subject_faces)}

    def start_final_phase(self, hard_negatives: list[Any]) -> None:
        self._uses_pair_loss = self.options.pair_loss

    def make_example(self, rng: Generator, augment: bool) -> Example:
        subject_index = sample_weighted_index(rng, self._cumulative_subject_weights)
        faces = self._subject_faces[subject_index]
        first = choose_item(rng, self._frontal_faces[subject_index] or faces)
        prefers_profile = rng.random() < 0.6
        profiles = [face for face in self._profile_faces[subject_index] if face is not first] if prefers_profile else []
        second = choose_item(rng, profiles or [face for face in faces if face is not first])
        is_real_profile = abs(second.yaw_deg) > _MIN_PROFILE_DEG
        if augment and second.depth_map and rng.random() < 0.35:
            second = rotate_head_randomly(rng, second)
        is_profile = is_real_profile or second.off_axis_deg > _MIN_PROFILE_DEG
        return {
            "pixels": [self._extract_face(rng, face, augment) for face in (first, second)],
            "subject_index": subject_index,
            "is_cross_pose": float(abs(first.yaw_deg) < _MAX_FRONTAL_DEG and is_profile),
        }

    def compute_loss(self, outputs: Batch, batch: Batch) -> Tensor:
        subject_indices = batch["subject_index"].long().repeat_interleave(2)
        cosines = outputs["cosines"]
        margins = _SOFTMAX_MARGIN * nn.functional.one_hot(subject_indices, cosines.shape[1])
        softmax_loss = nn.functional.cross_entropy(_SOFTMAX_SCALE * (cosines - margins), subject_indices)
        if not self._uses_pair_loss:
            return softmax_loss
        return softmax_loss + _PAIR_WEIGHT * compute_pair_loss(outputs["embedding"], batch)

    def compute_metrics(self, outputs: Batch, batch: Batch) -> dict[str, float]:
        similarities, is_same_subject = _compute_similarities(outputs["embedding"], batch)
        is_cross_pose = batch["is_cross_pose"] == 1
        metrics = {}
        for name, selected in (("frontal_right", ~is_cross_pose), ("cross_pose_right", is_cross_pose)):
            cosines = similarities[selected][:, selected]
            is_match = is_same_subject[selected][:, selected]
            metrics[name] = compute_best_accuracy(cosines.diagonal().numpy(), cosines[~is_match].numpy())
        return metrics

    def _extract_face(self, rng: Generator, face: LabeledFace, augment: bool) -> Image:
        """Return the face's crop. Augmentation is light, because the network's capacity is already the limit."""
        crop = face.crop.make_subcrop(0, 0, 1 / _ZOOM)
        if not augment:
            return crop.extract_pixels(face.image, CROP_PX)
        x, y, log_side, roll = sample_clipped_normal(rng, 4)
        crop = crop.make_subcrop(0.018 * x, 0.018 * y, math.exp(0.03 * log_side), 0.04 * roll)
        pixels = crop.extract_pixels(face.image, CROP_PX)
        if rng.random() < 0.25:  # Replace the background, which in a cab is the same for every driver.
            background = sample_texture(rng, self.split.scenes, CROP_PX)
            size = rng.uniform((0.8, 0.95), (1.1, 1.3))
            pixels = overlay_ellipse(background, pixels, (0, -0.05), (_ZOOM * size).tolist(), 0.0)
        if rng.random() < 0.05:
            pixels = add_random_occluder(rng, pixels, crop.from_image(face.points_px), self.split.scenes)
        pixels = cv2.flip(pixels, 1) if rng.random() < 0.5 else pixels
        return degrade_image(rng, pixels) if rng.random() < 0.6 else pixels


def compute_pair_loss(embeddings: Tensor, batch: Batch) -> Tensor:
    """Return a triplet loss over the cross-pose pairs, with each face of a pair as the anchor in turn.

    The positive is the pair's other face. The negative is the most similar other subject in the positive's pose.
    """
    similarities, is_same_subject = _compute_similarities(embeddings, batch)
    pair_weights = batch["is_cross_pose"]
    negatives = similarities.masked_fill(is_same_subject | (pair_weights[:, None] * pair_weights == 0), -1)
    hinges = [(negatives.amax(dim=axis) - similarities.diagonal() + _PAIR_MARGIN).relu() for axis in (0, 1)]
    return average_loss((hinges[0] + hinges[1]) / 2, pair_weights)


def _compute_similarities(embeddings: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """Return the cosine of each pair's first face with each pair's second face, and whether their subjects match."""
    first, second = nn.functional.normalize(embeddings).view(-1, 2, embeddings.shape[1]).unbind(1)
    return first @ second.T, batch["subject_index"][:, None] == batch["subject_index"]
