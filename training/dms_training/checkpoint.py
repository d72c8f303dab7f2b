"""The checkpoint file: a network's weights, their provenance, and the state that resuming needs."""

import io
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from dms_training.options import Role
from edge.errors import DmsError
from edge.fileio.atomic import save_bytes

_TRAINING_ONLY_PREFIX = "scaffold."
# The file's key for each `Checkpoint` field whose name differs from it.
_STORED_KEYS = {
    "network_kwargs": "design",
    "options": "method",
    "validation_metrics": "validation",
    "hard_negatives": "mined",
    "weights": "network",
    "optimizer_states": "optimisers",
}
# These entries of the file's "design" identify the current architectures. They are not constructor arguments.
_ARCHITECTURE_MARKERS: dict[Role, dict[str, Any]] = {
    "face": {"error": True},
    "detector": {"turns": 8},
    "eyes": {},
    "identity": {"plain": True},
    "teacher": {"looks": True},
}


@dataclass
class Checkpoint:
    role: Role
    steps: int  # the planned length of the run
    seed: int
    data_names: list[str]
    inherited_data_names: list[str]  # The terms of the initial weights' and the teacher's datasets apply too.
    labels_crc: int = 0
    network_kwargs: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)  # the fields of `TrainingOptions`
    step: int = 0  # the number of completed steps
    validation_metrics: dict[str, float] = field(default_factory=dict)
    mean_face_mm: list[list[float]] | None = None
    hard_negatives: list[Any] | None = None
    weights: dict[str, Tensor] = field(default_factory=dict)
    optimizer_states: list[dict[str, Any]] = field(default_factory=list)


def get_checkpoint_path(run_directory: Path, role: Role) -> Path:
    return run_directory / f"{role}.pt"


def save_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    fields = vars(checkpoint) | {"network_kwargs": checkpoint.network_kwargs | _ARCHITECTURE_MARKERS[checkpoint.role]}
    buffer = io.BytesIO()
    torch.save({_STORED_KEYS.get(name, name): value for name, value in fields.items()}, buffer)
    save_bytes(path, buffer.getvalue())


def load_checkpoint(path: Path, expected_role: Role | None = None) -> Checkpoint:
    if not path.is_file():
        raise DmsError(f"{path} does not exist. Pass the --out directory of `dms-train fit`.")
    field_names = {key: name for name, key in _STORED_KEYS.items()}
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
        checkpoint = Checkpoint(**{field_names.get(key, key): value for key, value in content.items()})
        markers = _ARCHITECTURE_MARKERS[checkpoint.role]
    except Exception:  # torch raises many exception types for a damaged file
        raise DmsError(
            f"{path} is damaged, or is not a dms-train checkpoint. Restore it, or pass another tool's model as ONNX."
        ) from None
    if expected_role not in (None, checkpoint.role):
        raise DmsError(
            f"{path} has the role {checkpoint.role!r}; expected {expected_role!r}. Pass a checkpoint of that role."
        )
    stored_markers = {key: checkpoint.network_kwargs.pop(key, None) for key in markers}
    if stored_markers != markers or (checkpoint.role == "face" and "trunk" not in checkpoint.network_kwargs):
        raise _make_unsupported_architecture_error(path, checkpoint.role)
    return checkpoint


def load_weights(network: nn.Module, path: Path, role: Role, resuming: bool = False) -> Checkpoint:
    """Load the weights at `path` into `network`. Training-only parameters are loaded only if `resuming`."""
    checkpoint = load_checkpoint(path, role)
    training_only = {key: value for key, value in network.state_dict().items() if key.startswith(_TRAINING_ONLY_PREFIX)}
    weights = checkpoint.weights if resuming else drop_training_only_weights(checkpoint.weights)
    try:
        network.load_state_dict(training_only | weights)
    except RuntimeError:
        raise _make_unsupported_architecture_error(path, role) from None
    return checkpoint


def drop_training_only_weights(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    return {key: value for key, value in weights.items() if not key.startswith(_TRAINING_ONLY_PREFIX)}


def _make_unsupported_architecture_error(path: Path, role: Role) -> DmsError:
    remedy = "Train it again" if role == "teacher" else "Train it again, or export it to a bundle with edge-dms 0.4.0"
    return DmsError(f"{path}: unsupported {role} network architecture; expected that of 0.4.0 or later. {remedy}.")
