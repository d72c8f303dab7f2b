"""Conversion of checkpoints to FP32 ONNX networks, for `dms-export` and `dms-train bundle`."""

import logging
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from dms_common import onnx_graph
from dms_training.checkpoint import Checkpoint, get_checkpoint_path, load_checkpoint, load_weights
from dms_training.data import CROP_MARGIN, load_data
from dms_training.networks.detector import STRIDE_PX, DetectorNet
from dms_training.networks.eyes import EyeNet
from dms_training.networks.identity import IDENTITY_CROP_MARGIN, IdentityNet
from dms_training.networks.trunks import create_face_network
from dms_training.options import Role
from dms_training.shapes import estimate_mean_face_mm
from dms_training.tasks.eyes import CROP_SIDE_IN_FACE
from edge.backends.onnx_runtime import OnnxRuntimeSession
from edge.bundle.writer import NewNetwork, save_bundle
from edge.errors import DmsError
from edge.perception.detector import ROTATED_GRID_OUTPUT
from edge.perception.embedding import EMBEDDING_OUTPUT
from edge.perception.eyes import EYE_STATE_OUTPUT
from edge.perception.face_network import FACE_LOGIT_OUTPUT, LOG_ERROR_OUTPUT, POINTS_OUTPUT, ROTATION_6D_OUTPUT

log = logging.getLogger(__name__)

_INPUT_NAME = "pixels"
_DETECTOR_INPUT_PX = (128, 224)  # height and width
_OPSET = 18  # TensorRT 10.3 and the ONNX Runtime of older boards both support it.


class _ExportSpec(NamedTuple):
    network_factory: Callable[..., Any]
    batch_size: int
    outputs: dict[str, str]  # each output's name, and its meaning in the manifest
    geometry: dict[str, float]  # further fields of the manifest entry


_EXPORT_SPECS: dict[Role, _ExportSpec] = {
    "detector": _ExportSpec(DetectorNet, 1, {"turned_grid": ROTATED_GRID_OUTPUT}, {"stride_px": STRIDE_PX}),
    "face": _ExportSpec(
        create_face_network,
        1,
        {
            "points": POINTS_OUTPUT,
            "rotation": ROTATION_6D_OUTPUT,
            "confidence": FACE_LOGIT_OUTPUT,
            "error": LOG_ERROR_OUTPUT,
        },
        {"crop_margin": CROP_MARGIN},
    ),
    "eyes": _ExportSpec(EyeNet, 2, {"state": EYE_STATE_OUTPUT}, {"crop_side_in_face": CROP_SIDE_IN_FACE}),
    "identity": _ExportSpec(IdentityNet, 1, {"embedding": EMBEDDING_OUTPUT}, {"crop_margin": IDENTITY_CROP_MARGIN}),
}


class _OutputSelector(nn.Module):
    """Returns the outputs of `network` that `output_names` lists, in that order."""

    def __init__(self, network: nn.Module, output_names: list[str]) -> None:
        super().__init__()
        self.net = network
        self.output_names = output_names

    def forward(self, pixels: torch.Tensor) -> list[torch.Tensor]:
        outputs = self.net(pixels)
        return [outputs[name] for name in self.output_names]


def write_bundle(data_directories: Sequence[Path], run_path: Path, bundle_directory: Path, licence: str | None) -> None:
    networks, _ = export_checkpoints(run_path)
    save_bundle(bundle_directory, networks, licence, estimate_mean_face_mm(load_data(data_directories).train.faces))
    sizes = ", ".join(f"{network.role} ({len(network.graphs['fp32']) / 1e6:.2f} MB)" for network in networks)
    log.info("wrote %s: %s", bundle_directory, sizes)


def export_checkpoints(run_path: Path) -> tuple[list[NewNetwork], list[list[float]] | None]:
    """Export the checkpoint, or directory of checkpoints, at `run_path`. Return the networks and the mean face."""
    candidates = [run_path] if run_path.is_file() else [get_checkpoint_path(run_path, role) for role in _EXPORT_SPECS]
    checkpoints = {path: load_checkpoint(path) for path in candidates if path.exists()}
    if not checkpoints:
        raise DmsError(f"{run_path} contains no checkpoint. Pass the --out directory of `dms-train fit`, or one file.")
    mean_faces_mm = (checkpoint.mean_face_mm for checkpoint in checkpoints.values())
    networks = [_export_checkpoint(path, checkpoint) for path, checkpoint in checkpoints.items()]
    return networks, next(filter(None, mean_faces_mm), None)


def _export_checkpoint(path: Path, checkpoint: Checkpoint) -> NewNetwork:
    if checkpoint.role not in _EXPORT_SPECS:
        raise DmsError(
            f"{path} has the role {checkpoint.role!r}, which does not run on the device. "
            f"Pass a checkpoint of one of these roles: {', '.join(_EXPORT_SPECS)}."
        )
    spec = _EXPORT_SPECS[checkpoint.role]
    network = spec.network_factory(**checkpoint.network_kwargs).eval().requires_grad_(False)
    load_weights(network, path, checkpoint.role)
    height_px, width_px = _DETECTOR_INPUT_PX if checkpoint.role == "detector" else (network.crop_px, network.crop_px)
    if checkpoint.step < checkpoint.steps:
        log.warning("%s has completed only %d of its %d steps", path, checkpoint.step, checkpoint.steps)
    description = {
        "input": {"name": _INPUT_NAME, "pixels": "grey_uint8", "height_px": height_px, "width_px": width_px},
        "outputs": dict(spec.outputs),
        **spec.geometry,
        "provenance": {
            "made_by": "dms-train",
            "data": sorted({*checkpoint.data_names, *checkpoint.inherited_data_names}),
            "steps": checkpoint.step,
            "seed": checkpoint.seed,
            "validation": {name: round(value, 4) for name, value in checkpoint.validation_metrics.items()},
        },
    }
    selector = _OutputSelector(network, list(spec.outputs)).eval()
    graph = _convert_to_onnx(selector, (spec.batch_size, 1, height_px, width_px))
    return NewNetwork(checkpoint.role, description, {"fp32": graph})


def _convert_to_onnx(network: _OutputSelector, input_shape: tuple[int, int, int, int]) -> bytes:
    """Return `network` as serialized ONNX, after checking that ONNX Runtime's outputs match torch's."""
    pixels = np.random.default_rng(0).integers(0, 256, input_shape, np.uint8)
    with warnings.catch_warnings(), onnx_graph.suppress_library_logs():
        warnings.simplefilter("ignore", FutureWarning)
        program = torch.onnx.export(
            network,
            (torch.from_numpy(pixels),),
            input_names=[_INPUT_NAME],
            output_names=network.output_names,
            opset_version=_OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    graph = onnx_graph.serialize_model(onnx_graph.simplify_model(program.model_proto))
    outputs = OnnxRuntimeSession(graph).run({_INPUT_NAME: pixels})
    for name, expected in zip(network.output_names, network(torch.from_numpy(pixels)), strict=True):
        if not np.allclose(outputs[name], expected.numpy(), rtol=1e-3, atol=1e-3):
            raise DmsError(f"the exported output {name!r} differs from torch's. Upgrade torch and onnxruntime.")
    return graph
