"""Losses of the face networks. Each returns one value per point or per face; points are in crop units."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from dms_training.options import LossName
from dms_training.rotations import compute_bin_expectation_rad, rotation_from_6d, to_bin_indices
from dms_training.tasks.base import Batch

# The Wing loss's w = 10 and ε = 2 are in pixels of a 256-pixel crop.
_WING_W = 10 / 256
_WING_EPSILON = 2 / 256


def compute_distance_loss(outputs: Batch, batch: Batch) -> Tensor:
    return (outputs["points"] - batch["points"]).norm(dim=2)


def compute_wing_loss(outputs: Batch, batch: Batch) -> Tensor:
    """Return the Wing loss (Feng et al.), which has a larger gradient for small errors than L1 has."""
    error = (outputs["points"] - batch["points"]).abs()
    offset = _WING_W - _WING_W * math.log1p(_WING_W / _WING_EPSILON)
    # The factor matches its gradient to that of the distance loss at a trained network's typical error.
    return 0.4 * torch.where(error < _WING_W, _WING_W * torch.log1p(error / _WING_EPSILON), error - offset).sum(dim=2)


def compute_pfld_loss(outputs: Batch, batch: Batch) -> Tensor:
    """Return the squared error, weighted by the auxiliary network's angle error and by class rarity (Guo et al.)."""
    angle_weights = (1 - torch.cos(outputs["angles"] - batch["angles"])).sum(dim=1)
    angle_weights = torch.where(batch["pose_weight"] > 0, angle_weights, angle_weights.detach().mean())
    weights = angle_weights * compute_class_weights(batch)
    squared_error = (outputs["points"] - batch["points"]).square().sum(dim=2) * weights[:, None]
    # Both factors shrink during training, so without rescaling the pose and confidence losses would dominate.
    return squared_error * (compute_distance_loss(outputs, batch).mean() / squared_error.mean() / 2).detach()


POINT_LOSSES: dict[LossName, Callable[[Batch, Batch], Tensor]] = {
    "distance": compute_distance_loss,
    "wing": compute_wing_loss,
    "pfld": compute_pfld_loss,
}


def compute_class_weights(batch: Batch) -> Tensor:
    """Return, for each face, the sum of its classes' inverse frequencies in `batch`, scaled to a mean of 1."""
    weights = (batch["classes"] / batch["classes"].sum(dim=0).clamp(min=1)).sum(dim=1)
    return weights / weights.mean()


def compute_pose_loss(outputs: Batch, batch: Batch) -> Tensor:
    if "bins" not in outputs:
        return (rotation_from_6d(outputs["rotation"]) - batch["rotation"]).flatten(1).norm(dim=1)
    # As in Ruiz et al., this is the cross-entropy plus 0.1 times the expectation's error in degrees.
    cross_entropy = nn.functional.cross_entropy(outputs["bins"].mT, to_bin_indices(batch["angles"]), reduction="none")
    error_deg = torch.rad2deg(compute_bin_expectation_rad(outputs["bins"]) - batch["angles"]).abs()
    return 0.1 * (cross_entropy + 0.1 * error_deg).mean(dim=1)
