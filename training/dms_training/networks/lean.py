"""The lean trunk: PFLD with fewer bottlenecks, smaller maps, and two refinement stages for its multi-scale layer."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, linear

from dms_training.networks.face import CROP_PX, HEAD_FEATURE_COUNT, FaceNet, scale_channels
from dms_training.networks.layers import Bottleneck, make_conv, make_separable_conv
from dms_training.networks.refinement import FEATURES_PER_POINT, OFFSET_SCALE, RefinementStage, to_feature_major
from dms_training.options import PoseHeadName

_FINAL_CHANNELS = 32
_SHAPE_GAIN = 10.0  # This scales the points to the range of the point features, with which they share an INT8 scale.


class LeanNet(FaceNet):
    """The numbers in names are map sizes for a 112-pixel crop. Weights trained at one `crop_px` load at any other."""

    def __init__(
        self,
        width: float = 0.25,
        pose_head: PoseHeadName = "6d",
        auxiliary: bool = False,
        crop_px: int = CROP_PX,
        pruned: bool = False,
    ) -> None:
        channels_28, channels_14, channels_7, channels_4 = (scale_channels(count, width) for count in (24, 40, 64, 96))
        super().__init__(channels_28, HEAD_FEATURE_COUNT, pose_head, auxiliary)
        self.crop_px = crop_px

        def make_block(
            in_channels: int, out_channels: int, expansion: float, pruned_channels: int, stride: int = 1
        ) -> Bottleneck:
            if pruned:
                expansion = min(expansion, pruned_channels / in_channels)
            return Bottleneck(in_channels, out_channels, expansion, stride)

        self.to_28 = nn.Sequential(make_conv(1, channels_28, 7, 4), Bottleneck(channels_28, channels_28, 2))
        self.to_14 = nn.Sequential(
            make_separable_conv(channels_28, channels_14, 2),
            *(make_block(channels_14, channels_14, 2, channels_7) for _ in range(2)),
        )
        # `whole` computes the global features.
        self.whole = nn.Sequential(
            make_block(channels_14, channels_7, 2, channels_7, stride=2),
            *(make_block(channels_7, channels_7, 3, channels_4) for _ in range(2)),
            make_block(channels_7, channels_4, 2, channels_4, stride=2),
            make_block(channels_4, channels_4, 3, channels_4),
            make_conv(channels_4, _FINAL_CHANNELS),
            nn.Flatten(),
            dense_block := _make_dense_block(_FINAL_CHANNELS * math.ceil(crop_px / 32) ** 2),
        )
        dense_block[0].register_load_state_dict_pre_hook(_resample_dense_weights)  # type: ignore[no-untyped-call]
        self.context = make_conv(channels_14, channels_28, relu=False)
        self.coarse = RefinementStage(channels_14, 24)
        self.fine = RefinementStage(channels_28, 16)
        self.geometry = _make_dense_block(68 * (FEATURES_PER_POINT + 2))

    def forward(self, crop: Tensor) -> dict[str, Tensor]:
        # Constant scales and permutations are applied to weights, not activations, so that the export folds them.
        features_28 = self.to_28(self.standardize(crop))
        features_14 = self.to_14(features_28)
        global_features = self.whole(features_14)
        shape_weight = self.points_out.weight @ self.shape_code.weight * OFFSET_SCALE
        initial_points = linear(global_features, shape_weight, self.points_out.bias * OFFSET_SCALE)
        coarse_points, point_features = self.coarse(features_14, initial_points)
        points, _ = self.fine(features_28 + interpolate(self.context(features_14), scale_factor=2.0), coarse_points)
        geometry_features = self._encode_geometry(point_features, points)
        return {
            "points": (points / 2).view(-1, 68, 2),
            "intermediate_points": (torch.stack([initial_points, coarse_points], dim=1) / 2).view(-1, 2, 68, 2),
            **self.apply_heads(global_features + geometry_features, features_28),
        }

    def _encode_geometry(self, point_features: Tensor, points: Tensor) -> Tensor:
        """Apply `self.geometry`, with its weights for `points` centered so that it ignores their translation."""
        dense_layer, *remaining_layers = self.geometry
        weight = dense_layer.get_parameter("weight")
        feature_weight = weight[:, : 68 * FEATURES_PER_POINT]
        point_weight = weight[:, 68 * FEATURES_PER_POINT :].view(HEAD_FEATURE_COUNT, 68, 2)
        centered_weight = (point_weight - point_weight.mean(dim=1, keepdim=True)).flatten(1)
        inputs = torch.cat([point_features, points.detach() * _SHAPE_GAIN], dim=1)
        features = linear(inputs, torch.cat([to_feature_major(feature_weight), centered_weight], dim=1))
        for layer in remaining_layers:
            features = layer(features)
        return features


def _resample_dense_weights(layer: nn.Linear, state_dict: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Resample the weights in `state_dict` from the feature-map size that they were trained at to that of `layer`."""
    if (stored := state_dict.get(prefix + "weight")) is not None:
        stored_side = math.isqrt(stored.shape[1] // _FINAL_CHANNELS)
        side = math.isqrt(layer.in_features // _FINAL_CHANNELS)
        maps = stored.reshape(HEAD_FEATURE_COUNT, _FINAL_CHANNELS, stored_side, stored_side)
        resampled = nn.functional.adaptive_avg_pool2d(maps, side)
        state_dict[prefix + "weight"] = resampled.flatten(1) * (stored_side / side) ** 2


def _make_dense_block(in_features: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(in_features, HEAD_FEATURE_COUNT, bias=False), nn.BatchNorm1d(HEAD_FEATURE_COUNT), nn.ReLU()
    )
