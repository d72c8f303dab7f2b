"""Optimizers: Muon for the hidden layers that mix channels, and AdamW for all other parameters."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from dms_training.networks.layers import OutputLayer
from dms_training.options import DEFAULT_LEARNING_RATE

_WEIGHT_DECAY = 0.03


class Muon(torch.optim.Optimizer):
    """Momentum with orthogonalized updates (Jordan et al.).

    `torch.optim.Muon` accepts no convolution kernels, and computes in bfloat16, which most CPUs emulate.
    """

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            # Weights of one shape are updated as a batch, because kernel launches dominate the time on a GPU.
            weights_by_shape = defaultdict(list)
            for weight in group["params"]:
                weights_by_shape[weight.shape].append(weight)
            for weights in weights_by_shape.values():
                self._update_weights(weights, group["lr"], group["weight_decay"])

    def _update_weights(self, weights: list[Any], learning_rate: float, weight_decay: float) -> None:
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["momentum"] = torch.zeros_like(weight)
        gradients = [weight.grad for weight in weights]
        momenta = [self.state[weight]["momentum"] for weight in weights]
        torch._foreach_lerp_(momenta, gradients, 0.07)
        updates = _orthogonalize_matrices(torch.stack(torch._foreach_lerp(gradients, momenta, 0.93)).flatten(2))
        step_size = learning_rate * 2 * max(1, updates.shape[1] / updates.shape[2]) ** 0.5
        torch._foreach_mul_(weights, 1 - learning_rate * weight_decay)
        torch._foreach_sub_(weights, updates.reshape(-1, *weights[0].shape).unbind(), alpha=step_size)


def _orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Apply five Newton-Schulz iterations, which bring every singular value near 1."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    iterate: Tensor = (matrices.mT if is_tall else matrices) / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = iterate @ iterate.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        iterate = torch.baddbmm(iterate, polynomial, iterate, beta=3.4445)
    return iterate.mT if is_tall else iterate


def create_optimizers(network: nn.Module, excluded: Iterable[nn.Parameter] = ()) -> list[torch.optim.Optimizer]:
    """Return Muon and AdamW for the parameters of `network` that are not in `excluded`.

    Checkpoints store optimizer state by index, so each parameter's group and its order in that group must not change.
    """
    excluded = set(excluded)
    output_layers = [layer for layer in network.modules() if isinstance(layer, OutputLayer)]
    output_parameters = {parameter for layer in output_layers for parameter in layer.parameters()}
    muon_weights = []
    adamw_weights = []
    undecayed_parameters = []
    for parameter in network.parameters():
        if parameter in excluded:
            continue
        if parameter.ndim == 1:  # biases and normalization gains
            undecayed_parameters.append(parameter)
        elif parameter.ndim in (2, 4) and parameter.shape[1] > 1 and parameter not in output_parameters:
            muon_weights.append(parameter)
        else:
            adamw_weights.append(parameter)
    groups = [
        {"params": adamw_weights, "weight_decay": _WEIGHT_DECAY},
        {"params": undecayed_parameters, "weight_decay": 0.0},
    ]
    return [
        Muon(muon_weights, DEFAULT_LEARNING_RATE, _WEIGHT_DECAY),
        torch.optim.AdamW(groups, DEFAULT_LEARNING_RATE, betas=(0.9, 0.99), fused=True),
    ]


def set_learning_rate(optimizers: list[torch.optim.Optimizer], step: int, step_count: int, peak_rate: float) -> None:
    """Apply a short warm-up, then linear decay to zero. Each optimizer's own base rate is scaled by the same factor."""
    warmup_step_count = min(200, step_count // 10) + 1
    factor = peak_rate / DEFAULT_LEARNING_RATE * min(1, (step + 1) / warmup_step_count) * (1 - step / step_count)
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            group["lr"] = optimizer.defaults["lr"] * factor
