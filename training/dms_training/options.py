"""The options of `dms-train fit`. This module does not import torch, so the argument parser can use it."""

from dataclasses import dataclass
from typing import Literal

Role = Literal["face", "detector", "eyes", "identity", "teacher"]
TrunkName = Literal["lean", "pfld"]
LossName = Literal["distance", "wing", "pfld"]
PoseHeadName = Literal["6d", "bins"]
BackboneName = Literal["resnet50", "resnet18"]

DEFAULT_LEARNING_RATE = 4e-3


@dataclass(frozen=True)
class TrainingOptions:
    """Each task reads the options that apply to it. Checkpoints store the field names, so do not rename them."""

    width: float = 0.25
    loss: LossName = "distance"
    pose_head: PoseHeadName = "6d"
    backbone: BackboneName = "resnet50"
    batch: int | None = None  # None selects the task's default batch size.
    trunk: TrunkName = "lean"
    pair_loss: bool = True
    reuse: int = 1
    crop_px: int | None = None
    prune: bool = False
    rate: float = DEFAULT_LEARNING_RATE  # the peak learning rate
    turns: bool = True  # whether to use synthetic head rotations
    # No task reads these two. They are stored so that a resumed run is checked against them.
    distilling: bool = False
    footage_sets: int = 0
