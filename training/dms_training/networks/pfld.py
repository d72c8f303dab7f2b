"""PFLD (Guo et al.), with a MobileNet head for pose and confidence on the same trunk."""

import torch
from torch import Tensor, nn

from dms_training.networks.face import HEAD_FEATURE_COUNT, POINT_SCALE, FaceNet, scale_channels
from dms_training.networks.layers import Bottleneck, make_conv, make_separable_conv
from dms_training.options import PoseHeadName

_FINE_BLOCK_COUNT = 7  # the trunk's leading blocks, up to the last one with a 28×28 output


class PfldNet(FaceNet):
    """`s1`, `s2` and `s3` compute the paper's three feature scales."""

    def __init__(self, width: float = 0.25, pose_head: PoseHeadName = "6d", auxiliary: bool = False) -> None:
        fine_channels = scale_channels(16, width)
        coarse_channels = 2 * fine_channels
        super().__init__(fine_channels, 16 * 14 * 14 + 32 * 7 * 7 + 64, pose_head, auxiliary)
        self.trunk = nn.Sequential(
            make_conv(1, fine_channels, 3, 2),
            make_conv(fine_channels, fine_channels, 3, groups=fine_channels),
            Bottleneck(fine_channels, fine_channels, 2, stride=2),
            *(Bottleneck(fine_channels, fine_channels, 2) for _ in range(4)),
            Bottleneck(fine_channels, coarse_channels, 2, stride=2),
            *(Bottleneck(coarse_channels, coarse_channels, 4) for _ in range(6)),
        )
        self.s1 = Bottleneck(coarse_channels, 16, 2)
        self.s2 = make_conv(16, 32, 3, 2)
        self.s3 = nn.Sequential(nn.Linear(32 * 7 * 7, 64), nn.ReLU())
        self.head = nn.Sequential(
            make_separable_conv(coarse_channels, 64, 2),
            make_separable_conv(64, 64),
            make_separable_conv(64, 96, 2),
            nn.Conv2d(96, 96, 4, groups=96),
            nn.Flatten(),
            nn.Linear(96, HEAD_FEATURE_COUNT),
            nn.ReLU(),
        )

    def forward(self, crop: Tensor) -> dict[str, Tensor]:
        fine_features = self.trunk[:_FINE_BLOCK_COUNT](self.standardize(crop))
        features = self.trunk[_FINE_BLOCK_COUNT:](fine_features)
        s1 = self.s1(features)
        s2 = self.s2(s1).flatten(1)
        shape_code = self.shape_code(torch.cat([s1.flatten(1), s2, self.s3(s2)], dim=1))
        points = (self.points_out(shape_code) * POINT_SCALE).view(-1, 68, 2)
        return {"points": points, **self.apply_heads(self.head(features), fine_features)}
