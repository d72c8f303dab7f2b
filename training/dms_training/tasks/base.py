"""The interface between the training loop and one network's examples, loss and metrics."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from dms_training.augment import choose_item
from dms_training.checkpoint import load_weights
from dms_training.data import DataSplit, LabeledFace
from dms_training.optimizer import create_optimizers
from dms_training.options import Role, TrainingOptions
from dms_training.pose_augmentation import rotate_head_randomly
from edge.array_types import Floats

Example = dict[str, Any]  # The values are arrays and scalars, and "pixels" is the network's input.
Batch = dict[str, Tensor]


class Task(ABC):
    """Generates examples from a data split, and scores a network's outputs on them."""

    default_steps: ClassVar[int]
    default_batch_size: ClassVar[int]
    network_factory: ClassVar[Callable[..., nn.Module]]
    head_rotation_probability: ClassVar[float]  # applies in `sample_face`, if any face has a depth map

    def __init__(self, split: DataSplit, options: TrainingOptions) -> None:
        self.split = split
        self.options = options
        self.batch_size = options.batch or self.default_batch_size
        self._rotatable_faces = [face for face in split.faces if face.depth_map]
        self._cumulative_face_weights = np.cumsum(compute_sampling_weights(split.faces, published_weight=4.0))

    @property
    def network_kwargs(self) -> dict[str, Any]:
        """The arguments of `network_factory`. Checkpoints store them, so do not rename them."""
        return {}

    @property
    def training_only_kwargs(self) -> dict[str, Any]:
        """Further arguments, for parameters that only this run's loss needs. A finished checkpoint has neither."""
        return {}

    @property
    def unmet_requirement(self) -> str | None:
        """A description of what the split lacks for this task, or None if it is sufficient."""
        return None

    def inherit_network_kwargs(self, inherited: dict[str, Any]) -> dict[str, Any]:
        """Return the network's arguments for a run initialized from a checkpoint whose arguments are `inherited`."""
        return inherited

    def adapt_to_network(self, network: Any) -> None:  # noqa: B027
        """Match the examples to the input size of `network`."""

    def initialize_weights(self, network: Any) -> None:  # noqa: B027
        """Initialize a network that is not loaded from a checkpoint."""

    def load_initial_weights(self, network: Any, path: Path, role: Role) -> None:
        """Initialize `network` from another run's checkpoint at `path`."""
        load_weights(network, path, role)

    def create_optimizers(self, network: nn.Module) -> list[torch.optim.Optimizer]:
        return create_optimizers(network)

    @abstractmethod
    def make_example(self, rng: Generator, augment: bool) -> Example:
        """Return one random example. `augment` is False for validation."""

    @abstractmethod
    def compute_loss(self, outputs: Batch, batch: Batch) -> Tensor: ...

    @abstractmethod
    def compute_metrics(self, outputs: Batch, batch: Batch) -> dict[str, float]:
        """Return the validation metrics. Checkpoints and manifests store their names."""

    def mine_hard_negatives(self, network: nn.Module, rng: Generator, step_count: int) -> list[Any]:
        """Return inputs that `network` misclassifies at the start of the final phase. Checkpoints store them."""
        return []

    def start_final_phase(self, hard_negatives: list[Any]) -> None:  # noqa: B027
        """Change the distribution of examples, or the loss, for the end of the run."""

    def sample_face(self, rng: Generator) -> LabeledFace:
        should_rotate = bool(self._rotatable_faces) and rng.random() < self.head_rotation_probability
        if should_rotate:
            face = choose_item(rng, self._rotatable_faces)
        else:
            face = self.split.faces[sample_weighted_index(rng, self._cumulative_face_weights)]
        face = face.to_mirrored() if rng.random() < 0.5 else face
        return rotate_head_randomly(rng, face) if should_rotate else face


def sample_weighted_index(rng: Generator, cumulative_weights: Floats) -> int:
    return int(np.searchsorted(cumulative_weights, rng.random() * cumulative_weights[-1]))


def average_loss(values: Tensor, weights: Tensor) -> Tensor:
    """Return the weighted mean of `values`, or zero if all `weights` are zero."""
    return (values * weights).sum() / weights.sum().clamp(min=1e-6)


def average_metric(values: Tensor, weights: Tensor) -> float:
    """Return the weighted mean of `values`, or NaN if all `weights` are zero."""
    return float((values * weights).sum() / weights.sum())


def compute_sampling_weights(faces: list[LabeledFace], published_weight: float) -> Floats:
    """Weight faces up for published points, rotated heads and open mouths, and down for frequent subjects."""
    subject_counts = Counter(face.label.subject for face in faces if face.label.subject is not None)
    weights = np.array(
        [
            (published_weight if face.label.points else 1.0)
            * float(np.interp(face.off_axis_deg, (15, 60), (1, 4)))
            * (1 + 2 * face.label.model.jaw_open)
            / max(1.0, subject_counts.get(face.label.subject or "", 0) / 50) ** 0.5
            for face in faces
        ]
    )
    is_oversampled = np.array([face.is_oversampled for face in faces], bool)
    if is_oversampled.any() and not is_oversampled.all():
        # Give these faces half of the total weight; otherwise thousands of other faces would outnumber them.
        weights[is_oversampled] *= weights[~is_oversampled].sum() / weights[is_oversampled].sum()
    return weights
