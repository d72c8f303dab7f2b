"""`dms-export MODEL`: checks a model, converts it, measures its variants, and writes the bundle last."""

import logging
import math
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx

from dms_export.calibration_data import CalibrationData, ReferenceFace, read_calibration_data
from dms_export.convention_check import check_external_model, check_native_network
from dms_export.report import print_network_report
from dms_export.sources import ModelSource, read_model_source
from dms_export.tensorrt_rules import find_violations
from dms_export.variants import VariantResult, make_variants
from edge.array_types import Image
from edge.autotune.probe import measure_median_times_ms
from edge.backends.onnx_runtime import OnnxRuntimeSession
from edge.bundle.manifest import load_bundle
from edge.bundle.writer import NewNetwork, read_manifest_or_empty, save_bundle
from edge.errors import DmsError

log = logging.getLogger(__name__)


def export_model(
    model_path: Path,
    image_paths: Sequence[Path],
    output_directory: Path,
    licence: str | None,
    onnx_options: Mapping[str, Any],
) -> None:
    """Export the networks at `model_path` to the bundle in `output_directory`, which is unchanged if a step fails."""
    _check_output_directory(output_directory)
    source = read_model_source(model_path, onnx_options)
    data = _collect_calibration_data(image_paths, source.networks)
    check_results = _check_conventions(source, data.reference_faces)
    face_count = len(data.recorded_inputs)
    log.info(
        "found a face in %d of %d images; half are used for calibration, and half to measure drift",
        face_count,
        data.image_count,
    )
    interface = source.external_model.describe_interface() if source.external_model else {}
    for network in source.networks:
        split = data.split_crops(network.role)
        results = make_variants(network.graphs["fp32"], network.entry, split)
        network.graphs |= {result.variant: result.graph for result in results if result.graph}
        export_record: dict[str, Any] = {**check_results[network.role], "images": face_count}
        export_record.update((result.variant, _build_variant_record(result)) for result in results)
        network.description["provenance"] = network.description["provenance"] | {"export": export_record}
        details = interface | check_results[network.role]
        if violation := next(find_violations(onnx.load_from_string(network.graphs["fp32"])), None):
            details["unsupported by TensorRT"] = violation
        print_network_report(network, details, results, _measure_cpu_latencies_ms(network, split.held_out))
    kept_roles = save_bundle(output_directory, source.networks, licence, source.mean_face_mm)
    kept_note = f", and kept its existing networks: {', '.join(kept_roles)}" if kept_roles else ""
    log.info("wrote %s%s", output_directory, kept_note)


def _check_output_directory(directory: Path) -> None:
    """Raise DmsError now, instead of after the conversion, if a bundle cannot be written to `directory`."""
    existing_path = next(path for path in (directory, *directory.absolute().parents) if path.exists())
    if not existing_path.is_dir():
        raise DmsError(f"{existing_path} is a file. Set --out to a directory.")
    if not os.access(existing_path, os.W_OK):
        raise DmsError(f"cannot write to {existing_path}. Set --out to a writable directory.")
    read_manifest_or_empty(directory)  # This raises if the existing manifest is invalid.


def _collect_calibration_data(image_paths: Sequence[Path], networks: Sequence[NewNetwork]) -> CalibrationData:
    """Run a temporary bundle of `networks` on `image_paths`, so that the crops are those that the device will use."""
    has_identity = any(network.role == "identity" for network in networks)
    with tempfile.TemporaryDirectory() as directory:
        save_bundle(Path(directory), networks, None)
        return read_calibration_data(image_paths, load_bundle(Path(directory), quiet=True, identity=has_identity))


def _check_conventions(source: ModelSource, faces: Sequence[ReferenceFace]) -> dict[str, dict[str, str]]:
    """Run the convention check on every network of `source`, and return the results by role."""
    if source.external_model:
        return {source.external_model.role: check_external_model(source.external_model, faces)}
    return {network.role: check_native_network(network, faces) for network in source.networks}


def _measure_cpu_latencies_ms(network: NewNetwork, crops: Sequence[Image]) -> dict[str, float]:
    sessions: dict[str, OnnxRuntimeSession] = {
        variant: OnnxRuntimeSession(graph) for variant, graph in network.graphs.items() if variant != "int8_tensorrt"
    }
    return measure_median_times_ms(sessions, network.entry.input.name, crops)


def _build_variant_record(result: VariantResult) -> str | dict[str, Any]:
    """Return the value that the manifest stores for `result` under `provenance.export`."""
    if result.rejection_reason:
        return f"left out: {result.rejection_reason}"
    drift = {metric: round(value, 4) for metric, value in result.drift.items() if math.isfinite(value)}
    return {"drift": drift, "sensitive_layers": result.sensitive_layers}
