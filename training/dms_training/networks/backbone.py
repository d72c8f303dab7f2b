"""The teacher's ResNet backbone, from timm."""

from typing import Any

import torch
from torch import nn

from dms_training.options import BackboneName
from edge.errors import DmsError
from edge.system.extras import require_extra


def create_backbone(name: BackboneName) -> Any:
    """Return an untrained network that maps a grey image to the feature maps of its four stages."""
    # Use torch's default initialization, so that a seed gives the same teacher whatever timm's own initializers draw.
    with torch.random.fork_rng(devices=[]):
        backbone = _create_timm_model(name, pretrained=False)
    for layer in backbone.modules():
        if isinstance(layer, nn.Conv2d):
            layer.reset_parameters()
    # Pretrained edge and texture filters transfer to faces, and training them would make each step 50% slower.
    for layer in (backbone.conv1, backbone.bn1, backbone.layer1):
        layer.requires_grad_(False)
    return backbone


def load_pretrained_weights(backbone: nn.Module, name: BackboneName) -> None:
    try:
        pretrained = _create_timm_model(name, pretrained=True)
    except Exception as error:  # the hub's client raises many exception types
        raise DmsError(
            f"cannot download timm/{name}.a1_in1k from huggingface.co ({type(error).__name__}). "
            "Check the network connection."
        ) from None
    backbone.load_state_dict(pretrained.state_dict())


def _create_timm_model(name: BackboneName, pretrained: bool) -> Any:
    require_extra("train", "timm")
    import timm  # It is slow to import, and only the teacher needs it.

    return timm.create_model(
        f"{name}.a1_in1k", pretrained=pretrained, in_chans=1, features_only=True, out_indices=(1, 2, 3, 4)
    )
