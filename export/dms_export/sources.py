"""Reads the MODEL argument of `dms-export`: checkpoints, a bundle, or a third-party ONNX file."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import onnx

from dms_common import onnx_graph
from dms_export.conventions import to_option_name
from dms_export.external_model import ExternalModel
from edge.bundle.manifest import (
    MANIFEST_FILE,
    list_manifest_models,
    load_bundle,
    read_manifest,
    resolve_bundle_directory,
)
from edge.bundle.sessions import SessionFactory
from edge.bundle.writer import NewNetwork
from edge.errors import DmsError
from edge.perception.face_finder import FaceFinder
from edge.system.extras import require_extra

_CHECKPOINT_SUFFIXES = (".pt", ".pth", ".ckpt", ".tar")


@dataclass
class ModelSource:
    networks: list[NewNetwork]
    """The networks to export, each with only a simplified FP32 graph."""
    external_model: ExternalModel | None = None
    """The third-party model from which the single network was built, if the source is an ONNX file."""
    mean_face_mm: Any = None


def read_model_source(path: Path, onnx_options: Mapping[str, Any]) -> ModelSource:
    """Read the networks at `path`. `onnx_options` must be empty unless `path` is an ONNX file."""
    if not path.exists():
        raise DmsError(
            f"{path} does not exist. Set MODEL to an ONNX file, a checkpoint, a `dms-train fit` directory or a bundle."
        )
    bundle_directory = resolve_bundle_directory(path)
    is_bundle = (bundle_directory / MANIFEST_FILE).is_file()
    if not (is_bundle or path.is_dir() or path.suffix.lower() in _CHECKPOINT_SUFFIXES):
        external_model = ExternalModel(path, onnx_options)
        return ModelSource([external_model.build_network()], external_model)
    if onnx_options:
        option_name = to_option_name(next(iter(onnx_options)))
        raise DmsError(
            f"{option_name} applies only to ONNX files, and {path} defines its own conventions. Remove the option."
        )
    return _read_bundle(bundle_directory) if is_bundle else _read_checkpoints(path)


def _read_bundle(directory: Path) -> ModelSource:
    # Constructing a FaceFinder validates each graph against the manifest.
    FaceFinder(load_bundle(directory, quiet=True), SessionFactory().open)
    manifest = read_manifest(directory)
    networks = []
    for model in list_manifest_models(manifest, directory):
        description = {key: value for key, value in msgspec.to_builtins(model.entry).items() if key != "files"}
        description["provenance"] = {"licence": manifest.licence} | description["provenance"]
        graph = onnx_graph.serialize_model(onnx_graph.simplify_model(onnx.load_from_string(model.read_graph())))
        networks.append(NewNetwork(model.role, description, {"fp32": graph}))
    if not networks:
        raise DmsError(f"{directory / MANIFEST_FILE} lists no networks. Set MODEL to a bundle that has at least one.")
    return ModelSource(networks, mean_face_mm=manifest.mean_face_mm)


def _read_checkpoints(path: Path) -> ModelSource:
    require_extra("train", "torch", "onnxscript")
    from dms_training.onnx_export import export_checkpoints

    networks, mean_face_mm = export_checkpoints(path)
    return ModelSource(networks, mean_face_mm=mean_face_mm)
