"""Channel pruning of a trained network's bottlenecks, with least-squares reconstruction of their outputs."""

import torch
from torch import Tensor, nn

from dms_training.networks.layers import Bottleneck

_RIDGE = 1e-6  # This keeps the covariance invertible when a channel is constant.


@torch.no_grad()
def transfer_pruned_weights(source: nn.Module, target: nn.Module, pixels: Tensor) -> None:
    """Load `target` from `source`, which differs only by wider bottlenecks. `pixels` are representative inputs."""
    weights = source.state_dict()
    covariances = {}
    means = {}

    def record_statistics(layer: nn.Module, _: object, output: Tensor) -> None:
        activations = output.transpose(0, 1).flatten(1).double()
        covariances[layer] = activations.cov()
        means[layer] = activations.mean(dim=1)

    depthwise_layers = {name: block.body[1] for name, block in source.named_modules() if isinstance(block, Bottleneck)}
    for layer in depthwise_layers.values():
        layer.register_forward_hook(record_statistics)
    source.eval()(pixels)

    for name, layer in depthwise_layers.items():
        projection_key = f"{name}.body.2.0.weight"
        norm_name = f"{name}.body.2.1"
        projection = weights[projection_key].flatten(1).double()
        gains = weights[f"{norm_name}.weight"] / weights[f"{norm_name}.running_var"].sqrt()
        channel_count = target.get_parameter(projection_key).shape[1]
        kept_indices, refitted = _select_channels(projection, gains[:, None], covariances[layer], channel_count)
        for key, value in weights.items():
            if key.startswith((f"{name}.body.0.", f"{name}.body.1.")) and value.ndim:
                weights[key] = value[kept_indices]
        weights[projection_key] = refitted[..., None, None]
        mean_key = f"{norm_name}.running_mean"
        weights[mean_key] = weights[mean_key] + refitted @ means[layer][kept_indices] - projection @ means[layer]
    target.load_state_dict(weights)


def _select_channels(
    projection: Tensor, gains: Tensor, covariance: Tensor, channel_count: int
) -> tuple[list[int], Tensor]:
    """Return the indices of the `channel_count` channels to keep, and `projection` refitted to them by least squares.

    Each iteration removes the channel whose loss adds the least reconstruction error.
    """
    kept_indices = list(range(len(covariance)))
    covariance = covariance + _RIDGE * torch.eye(len(kept_indices))
    while True:
        precision = torch.linalg.inv(covariance[kept_indices][:, kept_indices])
        refitted = projection @ covariance[:, kept_indices] @ precision
        if len(kept_indices) == channel_count:
            return kept_indices, refitted
        removal_errors = (refitted * gains).square().sum(dim=0) / precision.diag()
        del kept_indices[int(removal_errors.argmin())]
