"""Batched, differentiable counterparts of `edge.geometry.rotation`. Angles follow VSS and are in radians."""

import math

import torch
from torch import Tensor, nn

BIN_COUNT = 66
_BIN_WIDTH_RAD = math.radians(3)


def rotation_from_6d(columns: Tensor) -> Tensor:
    """Convert (n, 6) column pairs to (n, 3, 3) rotation matrices by Gram-Schmidt orthonormalization."""
    x = nn.functional.normalize(columns[:, :3], dim=1)
    y = nn.functional.normalize(columns[:, 3:] - (x * columns[:, 3:]).sum(1, keepdim=True) * x, dim=1)
    return torch.stack([x, y, torch.linalg.cross(x, y)], dim=2)


def rotation_from_angles(angles_rad: Tensor) -> Tensor:
    """Convert (n, 3) yaw, pitch and roll to (n, 3, 3) rotation matrices."""
    sy, sp, sr = (-angles_rad).sin().unbind(1)
    cy, cp, cr = angles_rad.cos().unbind(1)
    entries = (
        cy * cr + sy * sp * sr, sy * sp * cr - cy * sr, sy * cp,
        cp * sr, cp * cr, -sp,
        cy * sp * sr - sy * cr, sy * sr + cy * sp * cr, cy * cp,
    )  # fmt: skip
    return torch.stack(entries, dim=1).view(-1, 3, 3)


def compute_geodesic_deg(first: Tensor, second: Tensor) -> Tensor:
    return torch.rad2deg(2 * ((first - second).flatten(1).norm(dim=1) / math.sqrt(8)).clamp(max=1).asin())


def compute_bin_expectation_rad(logits: Tensor) -> Tensor:
    centers_rad = (torch.arange(BIN_COUNT, device=logits.device) - (BIN_COUNT - 1) / 2) * _BIN_WIDTH_RAD
    return (logits.softmax(dim=-1) * centers_rad).sum(dim=-1)


def to_bin_indices(angles_rad: Tensor) -> Tensor:
    return (angles_rad / _BIN_WIDTH_RAD + BIN_COUNT / 2).floor().clamp(0, BIN_COUNT - 1).long()
