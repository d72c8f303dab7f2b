"""Loads a third-party landmark or pose model from an ONNX file, and converts it to a network of a bundle."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx
from onnx import ModelProto, TensorProto, helper

from dms_common import onnx_graph
from dms_common.landmark_layouts import LAYOUTS, find_layouts
from dms_export.conventions import (
    ANGLE_NAMES,
    INPUT_FIELDS,
    OUTPUT_FIELDS,
    Conventions,
    OutputMapping,
    make_output_mapping,
    to_option_name,
)
from dms_export.graph_wrapper import INPUT_NAME, OUTPUT_NAME, wrap_model
from dms_export.model_signature import InputSignature, format_shapes, infer_input_signature, infer_output_signature
from edge.backends.base import Tensors
from edge.bundle.manifest import MAX_MODEL_BYTES, compute_checksum
from edge.bundle.writer import NewNetwork
from edge.errors import DmsError
from edge.fileio.readers import read_bytes

_MIN_OPSET = 13  # This is the first opset with per-channel Q/DQ.
_MIN_IR_VERSION = 4  # Earlier versions require every initializer to be listed as an input.
_MAX_CAUSE_LENGTH = 300


class ExternalModel:
    def __init__(self, path: Path, options: Mapping[str, Any]) -> None:
        """Load and validate the ONNX file at `path`, and raise DmsError if it is unsupported or `options` do not apply.

        `options` contains only what the user specified: `size`, `outputs`, or fields of `Conventions`.
        """
        self.path = path
        self._specified_fields = {name: value for name, value in options.items() if name not in ("size", "outputs")}
        self._sha256 = compute_checksum(read_bytes(path, MAX_MODEL_BYTES))
        model = _load_model(path)
        self.input = infer_input_signature(path, model.graph, options.get("size"))
        _set_static_float_input(model, self.input)
        self._model = _upgrade_opset(path, model)
        self.outputs = infer_output_signature(path, self._run_on_noise(), options.get("outputs"))
        self.conventions = self._resolve_conventions()

    @property
    def role(self) -> Literal["landmarks", "pose"]:
        return "landmarks" if self.outputs.kind == "points" else "pose"

    @property
    def applicable_fields(self) -> list[str]:
        """The names of the fields of `Conventions` that affect this model."""
        unused_fields = set()
        if not self.input.is_color:
            unused_fields.add("channels")
        if self.input.is_uint8:
            unused_fields.update(("mean", "std"))
        return [name for name in (*INPUT_FIELDS, *OUTPUT_FIELDS[self.outputs.kind]) if name not in unused_fields]

    def describe_interface(self) -> dict[str, str]:
        """Return the model's tensors and conventions, as fields for the report and for the manifest's provenance."""
        samples = self.outputs.samples
        options = {name: self.conventions.format_option(name) for name in self.applicable_fields}
        description = {
            "input": f"{self.input.name} {list(self.input.shape)}",
            "outputs": f"{format_shapes(samples, self.outputs.names)}, read as {self.outputs.kind}",
            "ignored": format_shapes(samples, (name for name in samples if name not in self.outputs.names)),
            "given": " ".join(option for name, option in options.items() if name in self._specified_fields),
            "assumed": " ".join(option for name, option in options.items() if name not in self._specified_fields),
        }
        return {key: text for key, text in description.items() if text}

    def make_output_mapping(self, conventions: Conventions) -> OutputMapping:
        return make_output_mapping(conventions, self.outputs.kind, self.input.size_px)

    def build_raw_graph(self, conventions: Conventions) -> ModelProto:
        """Return a graph that preprocesses pixels according to `conventions`, and outputs one row of raw values."""
        return wrap_model(self._model, self.input, self.outputs, conventions)

    def build_network(self) -> NewNetwork:
        """Return the FP32 network for a bundle, with the declared conventions built into its graph."""
        mapping = self.make_output_mapping(self.conventions)
        model = wrap_model(self._model, self.input, self.outputs, self.conventions, mapping)
        description = {
            "input": {
                "name": INPUT_NAME,
                "pixels": "bgr_uint8" if self.input.is_color else "grey_uint8",
                "height_px": self.input.size_px,
                "width_px": self.input.size_px,
            },
            "outputs": {OUTPUT_NAME: mapping.meaning},
            "crop_margin": self.conventions.margin,
            "provenance": {"file": self.path.name, "sha256": self._sha256, **self.describe_interface()},
        }
        graph = onnx_graph.serialize_model(onnx_graph.simplify_model(model))
        return NewNetwork(self.role, description, {"fp32": graph})

    def _run_on_noise(self) -> Tensors:
        problem = f"does not run on one {self.input.size_px}×{self.input.size_px} image"
        remedy = "Export it with standard operators and a batch size of 1, or set a different --size."
        with _wrap_library_errors(self.path, problem, remedy):
            noise = np.random.default_rng(0).random(self.input.shape, np.float32)
            return onnx_graph.create_session(self._model).run({self.input.name: noise})

    def _resolve_conventions(self) -> Conventions:
        """Return the inferred defaults, overridden by the fields that the user specified."""
        for name in self._specified_fields:
            if name not in self.applicable_fields:
                color = "color" if self.input.is_color else "grey"
                dtype = "uint8" if self.input.is_uint8 else "float"
                raise DmsError(
                    f"{to_option_name(name)} does not apply to {self.path}, which takes {color} {dtype} pixels and "
                    f"outputs {self.outputs.kind}. Remove the option."
                )
        defaults = self._infer_default_conventions()
        conventions = replace(defaults, **self._specified_fields)
        point_count = LAYOUTS[defaults.layout].point_count
        valid_layouts = find_layouts(point_count)
        if conventions.layout not in valid_layouts:
            raise DmsError(
                f"--layout: invalid value {conventions.layout!r} for {self.path}, which outputs {point_count} points; "
                f"expected {' or '.join(valid_layouts)}."
            )
        return conventions

    def _infer_default_conventions(self) -> Conventions:
        """Infer the landmark layout and point order from the output's shape, or the angle order from output names."""
        output_names = self.outputs.names
        if self.outputs.kind == "points":
            points = self.outputs.samples[output_names[0]]
            is_planar = points.squeeze().shape[0] == 2
            return Conventions(layout=find_layouts(points.size // 2)[0], point_order="planar" if is_planar else "xy")
        angles = tuple(angle for name in output_names for angle in ANGLE_NAMES if angle in name.lower())
        if len(output_names) == 3 and sorted(angles) == sorted(ANGLE_NAMES):
            return Conventions(angles=angles)
        return Conventions()


def _load_model(path: Path) -> ModelProto:
    """Load the model at `path` with its external data, and reject it if it is empty or quantized."""
    with _wrap_library_errors(path, "is not an ONNX file, or is corrupt", "Export the model to ONNX again."):
        model = onnx.load(path, format="protobuf", load_external_data=False)
    with _wrap_library_errors(
        path, "stores its weights in an external data file that cannot be read", "Copy that file to the same directory."
    ):
        onnx.load_external_data_for_model(model, str(path.parent))
    if not model.graph.node:
        raise DmsError(f"{path} is empty, or is not an ONNX file. Export the model to ONNX again.")
    if any("Quantize" in node.op_type for node in model.graph.node):
        raise DmsError(f"{path} is already quantized. Use the original FP32 model.")
    return model


def _set_static_float_input(model: ModelProto, signature: InputSignature) -> None:
    """Give the input of `model` the static shape of `signature`, and clear the shapes that depend on the old one.

    A uint8 input becomes a float input with the same values, because TensorRT allows uint8 only at a graph's boundary.
    """
    graph = model.graph
    del graph.input[:], graph.value_info[:]
    graph.input.append(helper.make_tensor_value_info(signature.name, TensorProto.FLOAT, signature.shape))
    for output in graph.output:
        output.type.tensor_type.ClearField("shape")


def _upgrade_opset(path: Path, model: ModelProto) -> ModelProto:
    with _wrap_library_errors(path, f"cannot be converted to opset {_MIN_OPSET}", "Export it with a later opset."):
        model.ir_version = max(model.ir_version, _MIN_IR_VERSION)
        version = max(opset.version for opset in model.opset_import if opset.domain in ("", "ai.onnx"))
        return onnx.version_converter.convert_version(model, _MIN_OPSET) if version < _MIN_OPSET else model


@contextmanager
def _wrap_library_errors(path: Path, problem: str, remedy: str) -> Iterator[None]:
    """Convert any exception to a one-line DmsError that states `path`, `problem`, the cause and `remedy`."""
    try:
        yield
    except Exception as error:  # The exceptions of protobuf, onnx and ONNX Runtime share no base class.
        cause = " ".join(str(error).split())[:_MAX_CAUSE_LENGTH]
        raise DmsError(f"{path} {problem} ({cause}). {remedy}") from None
