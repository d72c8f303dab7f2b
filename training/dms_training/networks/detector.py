"""A single-shot face detector: a small feature pyramid with one output grid."""

import math

import torch
from torch import Tensor, nn

from dms_training.networks.layers import Bottleneck, OutputConv2d, Standardize, make_conv, make_separable_conv
from edge.perception.detector import ROLL_CLASS_COUNT

STRIDE_PX = 8
_TYPICAL_SIDE_CELLS = 6.0


class DetectorNet(nn.Module):
    """Maps a grey image to a grid of face crops and roll classes, in the layout that `edge.perception.detector` reads.

    The numbers in attribute and variable names are strides in pixels.
    """

    def __init__(self) -> None:
        super().__init__()
        self.standardize = Standardize()
        self.to_8 = nn.Sequential(
            make_conv(1, 8, 3, 2),
            make_conv(8, 16, 3, 2),
            make_separable_conv(16, 32),
            make_separable_conv(32, 48, 2),
            make_separable_conv(48, 48),
        )
        self.to_16 = nn.Sequential(
            make_separable_conv(48, 64, 2), make_separable_conv(64, 64), make_separable_conv(64, 64)
        )
        # This stage's receptive field covers a face that is larger than the frame.
        self.to_32 = nn.Sequential(
            make_separable_conv(64, 96, 2),
            make_separable_conv(96, 96),
            make_separable_conv(96, 96),
            make_separable_conv(96, 64),
        )
        self.merge_16 = nn.Sequential(make_separable_conv(64, 64), make_separable_conv(64, 48))
        self.merge_8 = nn.Sequential(make_separable_conv(48, 48), make_separable_conv(48, 32))
        # These blocks add the capacity for faces at any roll. Creating them earlier changes a seed's initial weights.
        self.to_8.append(Bottleneck(48, 48, 2))
        self.to_16.extend([Bottleneck(64, 64, 2), Bottleneck(64, 64, 2)])
        self.grid_out = OutputConv2d(32, 4 + ROLL_CLASS_COUNT, 1)
        with torch.no_grad():
            self.grid_out.weight.mul_(0.1)
            self.grid_out.get_parameter("bias")[:4] = torch.tensor([-4.0, 0, 0, math.log(_TYPICAL_SIDE_CELLS)])

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        features_8 = self.to_8(self.standardize(image))
        features_16 = self.to_16(features_8)
        features_16 = self.merge_16(features_16 + nn.functional.interpolate(self.to_32(features_16), scale_factor=2.0))
        features_8 = self.merge_8(features_8 + nn.functional.interpolate(features_16, scale_factor=2.0))
        return {"turned_grid": self.grid_out(features_8)}  # Bundles store this key as the ONNX output's name.
