"""Landmark refinement. Points are flattened to (n, 136), in `grid_sample`'s units of half a crop side."""

import torch
from torch import Tensor, nn
from torch.nn.functional import grid_sample, linear

from dms_training.networks.face import POINT_SCALE
from dms_training.networks.layers import OutputLinear, make_separable_conv

FEATURES_PER_POINT = 4  # the point's own x and y offsets, and two features for the other points' offsets
OFFSET_SCALE = 2 * POINT_SCALE


class RefinementStage(nn.Module):
    """Samples a feature map at each point and predicts offsets. An occluded point's offset comes from the others."""

    def __init__(self, in_channels: int, sampled_channels: int) -> None:
        super().__init__()
        self.features = make_separable_conv(in_channels, sampled_channels)
        # `cues_out` projects each point's sample to its point features, and `steps_out` maps those to the offsets.
        projection = torch.randn(68, sampled_channels, FEATURES_PER_POINT) / sampled_channels**0.5
        self.cues_out = nn.ParameterDict({"weight": projection})
        self.steps_out = OutputLinear(68 * FEATURES_PER_POINT, 136)
        for parameter in self.steps_out.parameters():
            nn.init.zeros_(parameter)
        self.skip_weight: Tensor
        skip_weight = torch.kron(torch.eye(68), torch.eye(2, FEATURES_PER_POINT)) / 2
        self.register_buffer("skip_weight", skip_weight, persistent=False)

    def forward(self, feature_map: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        """Return the refined points and the point features."""
        sampled = grid_sample(self.features(feature_map), points.detach().view(-1, 1, 68, 2), align_corners=False)
        point_features = (sampled * self.cues_out["weight"].permute(1, 2, 0)).sum(dim=1).flatten(1)
        weight = to_feature_major(self.steps_out.weight + self.skip_weight) * OFFSET_SCALE
        offsets = linear(point_features, weight, self.steps_out.bias * OFFSET_SCALE)
        return points + offsets, point_features


def to_feature_major(weight: Tensor) -> Tensor:
    """Reorder the columns of `weight` from (point, feature) order to (feature, point) order."""
    return weight.view(-1, 68, FEATURES_PER_POINT).mT.flatten(1)
