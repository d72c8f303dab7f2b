"""The teacher: HSN (Xu and Liu), hierarchical self-attention over a ResNet's last three stages."""

import torch
from torch import Tensor, nn

from dms_training.networks.backbone import create_backbone
from dms_training.networks.face import CROP_PX, make_rotation_layer
from dms_training.networks.layers import OutputLinear, Standardize, make_conv
from dms_training.networks.refinement import OFFSET_SCALE, RefinementStage
from dms_training.options import BackboneName

_INPUT_PX = 128
_GRID_SIZE = 4  # the side of the last stage's feature map
_TOKENS_PER_CELL = 4 * 4 + 2 * 2 + 1  # from the three stages, within one cell of the last
_SHAPE_CODE_LENGTH = 120
_REFINEMENT_CHANNELS = 48


class TeacherNet(nn.Module):
    """Maps a grey crop to `points`, `rotation` and `confidence`, as `FaceNet` does. It refines HSN's points."""

    crop_px = CROP_PX

    def __init__(self, backbone: BackboneName = "resnet50", channels: int = 256) -> None:
        super().__init__()
        self.standardize = Standardize()
        self.backbone = create_backbone(backbone)
        fine_channels, *stage_channels = self.backbone.feature_info.channels()
        self.project = nn.ModuleList(make_conv(count, channels, relu=False) for count in stage_channels)
        # `places` is the positional embedding. Without it, pooling would discard the positions that landmarks need.
        self.places = nn.Parameter(0.3 * torch.randn(_GRID_SIZE**2, _TOKENS_PER_CELL, channels))
        self.attention = nn.TransformerEncoderLayer(channels, 4, 2 * channels, 0.0, batch_first=True, norm_first=True)
        self.shape_code = nn.Linear(channels, _SHAPE_CODE_LENGTH, bias=False)
        self.points_out = OutputLinear(_SHAPE_CODE_LENGTH, 136)
        self.rotation_out = make_rotation_layer(channels)
        self.confidence_out = OutputLinear(channels, 1)
        self.looks = _RefinementPyramid(channels, fine_channels)

    def forward(self, crop: Tensor) -> dict[str, Tensor]:
        image = nn.functional.interpolate(self.standardize(crop), _INPUT_PX, mode="bilinear")
        with torch.autocast("cuda", torch.bfloat16, enabled=crop.is_cuda):
            fine_features, *stages = self.backbone(image)
            stages = [projection(stage).float() for projection, stage in zip(self.project, stages, strict=True)]
        tokens = torch.cat([_group_tokens_by_cell(stage) for stage in stages], dim=2) + self.places
        pooled = self.attention(tokens.flatten(0, 1)).view(len(crop), -1, tokens.shape[-1]).mean(dim=1)
        initial_points = self.points_out(self.shape_code(pooled)) * OFFSET_SCALE
        estimates = self.looks(fine_features.float(), stages, initial_points)
        points = (torch.stack(estimates, dim=1) / 2).view(len(crop), -1, 68, 2)
        return {
            "points": points[:, -1],
            "intermediate_points": points[:, :-1],
            "rotation": self.rotation_out(pooled),
            "confidence": self.confidence_out(pooled),
        }


class _RefinementPyramid(nn.Module):
    """Three refinement stages, on feature maps of 8×8, 16×16 and 32×32 cells."""

    def __init__(self, channels: int, fine_channels: int) -> None:
        super().__init__()
        self.context = make_conv(channels, _REFINEMENT_CHANNELS, relu=False)
        self.detail = make_conv(fine_channels, _REFINEMENT_CHANNELS, relu=False)
        self.each = nn.ModuleList(
            RefinementStage(count, _REFINEMENT_CHANNELS) for count in (channels, channels, _REFINEMENT_CHANNELS)
        )

    def forward(self, fine_features: Tensor, stages: list[Tensor], initial_points: Tensor) -> list[Tensor]:
        """Return `initial_points` followed by each refinement stage's points."""
        features_8 = stages[1] + _upsample_features(stages[2])
        features_16 = stages[0] + _upsample_features(features_8)
        features_32 = self.detail(fine_features) + _upsample_features(self.context(features_16))
        estimates = [initial_points]
        for refinement, features in zip(self.each, (features_8, features_16, features_32), strict=True):
            points, _ = refinement(features, estimates[-1])
            estimates.append(points)
        return estimates


def _upsample_features(features: Tensor) -> Tensor:
    return nn.functional.interpolate(features, scale_factor=2.0, mode="bilinear")


def _group_tokens_by_cell(stage: Tensor) -> Tensor:
    """Reshape `stage` from (batch, channel, height, width) to (batch, cell, token, channel)."""
    batch_size, channels, side, _ = stage.shape
    cells = stage.reshape(batch_size, channels, _GRID_SIZE, side // _GRID_SIZE, _GRID_SIZE, side // _GRID_SIZE)
    return cells.permute(0, 2, 4, 3, 5, 1).reshape(batch_size, _GRID_SIZE**2, -1, channels)
