"""The teacher's task, which uses the face network's examples."""

from dataclasses import replace
from typing import Any

import torch
from numpy.random import Generator
from torch import Tensor, nn

from dms_training.data import DataSplit
from dms_training.losses import compute_class_weights
from dms_training.networks.backbone import load_pretrained_weights
from dms_training.networks.teacher import TeacherNet
from dms_training.optimizer import create_optimizers
from dms_training.options import BackboneName, TrainingOptions
from dms_training.tasks.base import Batch
from dms_training.tasks.face import FaceTask, PhaseSettings
from edge.errors import DmsError

_TOKEN_CHANNELS: dict[BackboneName, int] = {"resnet18": 128, "resnet50": 256}
_BACKBONE_LEARNING_RATE = 1e-3


class TeacherTask(FaceTask):
    default_steps = 7000
    default_batch_size = 256
    network_factory = TeacherNet
    final_phase = PhaseSettings()

    def __init__(self, split: DataSplit, options: TrainingOptions) -> None:
        super().__init__(split, replace(options, loss="wing"))

    @property
    def network_kwargs(self) -> dict[str, Any]:
        return {"backbone": self.options.backbone, "channels": _TOKEN_CHANNELS[self.options.backbone]}

    def inherit_network_kwargs(self, inherited: dict[str, Any]) -> dict[str, Any]:
        if self.options.crop_px or self.options.prune:
            raise DmsError("--crop-px and --prune require a lean trunk, but --init has a teacher. Omit them.")
        return inherited

    def initialize_weights(self, network: Any) -> None:
        load_pretrained_weights(network.backbone, self.options.backbone)
        super().initialize_weights(network)

    def create_optimizers(self, network: nn.Module) -> list[torch.optim.Optimizer]:
        # The backbone uses AdamW, because Muon's update would take longer than its forward and backward passes.
        parameters = list(network.get_submodule("backbone").parameters())
        return [
            *create_optimizers(network, excluded=parameters),
            torch.optim.AdamW(parameters, _BACKBONE_LEARNING_RATE, betas=(0.9, 0.99), weight_decay=0.05, fused=True),
        ]

    def mine_hard_negatives(self, network: nn.Module, rng: Generator, step_count: int) -> list[Any]:
        return []  # The teacher is never used for tracking.

    def compute_loss(self, outputs: Batch, batch: Batch) -> Tensor:
        class_weights = compute_class_weights(batch)
        reweighted = {
            "point_weights": batch["point_weights"] * class_weights[:, None],
            "pose_weight": batch["pose_weight"] * class_weights,
        }
        return super().compute_loss(outputs, batch | reweighted)
