"""What the face networks share: the crop size, the output heads and the initialization of the point layers."""

import torch
from torch import Tensor, nn

from dms_training.networks.layers import OutputLinear, Standardize, make_conv
from dms_training.options import PoseHeadName
from dms_training.rotations import BIN_COUNT, compute_bin_expectation_rad, rotation_from_angles

CROP_PX = 112  # PFLD's input size
HEAD_FEATURE_COUNT = 128
# Points need much finer updates than the optimizer's step size, so their layer's output is scaled down by this.
POINT_SCALE = 0.01
_SHAPE_CODE_LENGTH = 64


class FaceNet(nn.Module):
    """Maps a grey crop to a dictionary of outputs.

    They are `points` in crop units, a 6D `rotation`, a `confidence` logit, and `error`, the log of the expected pose
    error in degrees. Two more exist only for the losses: `bins` if `pose_head` is "bins", and, if `auxiliary` is set,
    the `angles` that PFLD's auxiliary network predicts from the highest-resolution features.
    """

    crop_px = CROP_PX

    def __init__(self, fine_channels: int, shape_feature_count: int, pose_head: PoseHeadName, auxiliary: bool) -> None:
        super().__init__()
        self.standardize = Standardize()
        # These two factorize one dense layer, because face shapes span far fewer than 136 dimensions.
        self.shape_code = nn.Linear(shape_feature_count, _SHAPE_CODE_LENGTH, bias=False)
        self.points_out = OutputLinear(_SHAPE_CODE_LENGTH, 136)
        if pose_head == "bins":
            self.rotation_out = OutputLinear(HEAD_FEATURE_COUNT, 3 * BIN_COUNT)
        else:
            self.rotation_out = make_rotation_layer(HEAD_FEATURE_COUNT)
        self.confidence_out = OutputLinear(HEAD_FEATURE_COUNT, 1)
        self.error_out = OutputLinear(HEAD_FEATURE_COUNT, 1)
        self.auxiliary = _make_auxiliary_network(fine_channels) if auxiliary else None

    def apply_heads(self, head_features: Tensor, fine_features: Tensor) -> dict[str, Tensor]:
        outputs = {"rotation": self.rotation_out(head_features), "confidence": self.confidence_out(head_features)}
        if self.rotation_out.out_features == 3 * BIN_COUNT:
            outputs["bins"] = outputs["rotation"].view(-1, 3, BIN_COUNT)
            matrices = rotation_from_angles(compute_bin_expectation_rad(outputs["bins"]))
            outputs["rotation"] = matrices.mT.flatten(1)[:, :6]
        outputs["error"] = self.error_out(head_features)
        if self.auxiliary:
            outputs["angles"] = self.auxiliary(fine_features)
        return outputs


def scale_channels(base_channels: int, width: float) -> int:
    """Scale `base_channels`, the count at width 0.25, and round to the inference kernels' block size of 8."""
    return max(8, 8 * round(base_channels * width / 2))


@torch.no_grad()
def make_rotation_layer(in_features: int) -> OutputLinear:
    """Return a 6D rotation layer whose initial output is near the identity."""
    layer = OutputLinear(in_features, 6)
    layer.weight.mul_(0.1)
    layer.bias.copy_(torch.tensor([1.0, 0, 0, 0, 1, 0]))
    return layer


@torch.no_grad()
def initialize_point_layers(code_layer: nn.Linear, output_layer: nn.Linear, points: Tensor) -> None:
    """Make the layers output the mean of the (n, 68, 2) `points`, with their principal components as the code axes."""
    shapes = points.flatten(1) / POINT_SCALE
    variances, axes = torch.linalg.eigh(shapes.T.cov())
    deviations = variances[-output_layer.in_features :].clamp(min=1e-6).sqrt()
    output_layer.bias.copy_(shapes.mean(0))
    output_layer.weight.copy_(axes[:, -output_layer.in_features :] * deviations * 0.4)
    code_layer.weight.zero_()


def _make_auxiliary_network(in_channels: int) -> nn.Sequential:
    return nn.Sequential(
        make_conv(in_channels, 128, 3, 2),
        make_conv(128, 128, 3),
        make_conv(128, 32, 3, 2).append(nn.AdaptiveAvgPool2d(7)),
        nn.Flatten(),
        nn.Linear(32 * 7 * 7, 128),
        nn.BatchNorm1d(128),
        nn.ReLU(),
        nn.Linear(128, 32),
        nn.Linear(32, 3),
    )
