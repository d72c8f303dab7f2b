"""Layers that the networks share."""

import torch
from torch import Tensor, nn

# In grey levels squared. It stops standardization from amplifying the sensor noise of a blank crop.
NOISE_FLOOR_VARIANCE = 4.0


class Standardize(nn.Module):
    """Converts uint8 pixels to zero mean and unit variance per image, which removes the effect of exposure."""

    def forward(self, pixels: Tensor) -> Tensor:
        return nn.functional.instance_norm(pixels.to(torch.float32), eps=NOISE_FLOOR_VARIANCE)


class OutputLayer(nn.Module):
    """Marks a layer that produces predictions. `create_optimizers` assigns its weights to AdamW, not to Muon."""


class OutputLinear(nn.Linear, OutputLayer):
    pass


class OutputConv2d(nn.Conv2d, OutputLayer):
    pass


def make_conv(
    in_channels: int, out_channels: int, kernel_size: int = 1, stride: int = 1, groups: int = 1, relu: bool = True
) -> nn.Sequential:
    """Return a convolution, batch norm and optional ReLU, which are fused into one kernel on export."""
    layers = nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel_size, stride, kernel_size // 2, groups=groups, bias=False),
        nn.BatchNorm2d(out_channels),
    )
    return layers.append(nn.ReLU(inplace=True)) if relu else layers


def make_separable_conv(in_channels: int, out_channels: int, stride: int = 1) -> nn.Sequential:
    """Return MobileNet's 3×3 depthwise-separable convolution."""
    depthwise = make_conv(in_channels, in_channels, 3, stride, groups=in_channels)
    return nn.Sequential(depthwise, make_conv(in_channels, out_channels))


class Bottleneck(nn.Module):
    """MobileNetV2's inverted bottleneck."""

    def __init__(self, in_channels: int, out_channels: int, expansion: float, stride: int = 1) -> None:
        super().__init__()
        hidden_channels = round(in_channels * expansion)
        self.has_residual = stride == 1 and in_channels == out_channels
        projection = make_conv(hidden_channels, out_channels, relu=False)
        self.body = nn.Sequential(
            make_conv(in_channels, hidden_channels),
            make_conv(hidden_channels, hidden_channels, 3, stride, groups=hidden_channels),
            projection,
        )
        if self.has_residual:
            # Initializing the block near the identity lets a short run converge.
            nn.init.constant_(projection.get_parameter("1.weight"), 0.2)

    def forward(self, features: Tensor) -> Tensor:
        output: Tensor = self.body(features)
        return features + output if self.has_residual else output
