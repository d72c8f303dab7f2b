"""Wraps an external graph in the preprocessing and postprocessing nodes that give it a bundle's interface."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto, helper, numpy_helper

from dms_common import onnx_graph
from dms_export.conventions import BIN_COUNT, Conventions, OutputMapping
from dms_export.model_signature import InputSignature, OutputSignature
from edge.array_types import Floats

# Exported graphs and their manifests store these names.
INPUT_NAME = "dms/pixels"
OUTPUT_NAME = "dms/answer"


def wrap_model(
    model: ModelProto,
    input_signature: InputSignature,
    output_signature: OutputSignature,
    conventions: Conventions,
    mapping: OutputMapping | None = None,
) -> ModelProto:
    """Return a copy of `model` that takes uint8 pixels as `INPUT_NAME`, and has the single output `OUTPUT_NAME`.

    Without `mapping`, that output is one row of the model's raw values, with each set of angle bins reduced to its
    expected bin index. With it, the output is those values after `mapping`.
    """
    builder = _WrapperGraphBuilder(model)
    image = _add_preprocessing(builder, input_signature, conventions)
    builder.add_original_nodes(input_signature.name, image)
    output = _add_output_flattening(builder, output_signature)
    if mapping is not None:
        output = builder.add_node("Gather", output, mapping.indices, axis=1)
        output = builder.add_node("Mul", output, mapping.scale)
        output = builder.add_node("Add", output, mapping.offset)
    return builder.build_model(output)


class _WrapperGraphBuilder:
    """Builds a graph from the nodes and initializers of `model`, with new nodes before and after them."""

    def __init__(self, model: ModelProto) -> None:
        self._model = onnx_graph.copy_model(model)
        self._graph = self._model.graph
        self._original_nodes = list(model.graph.node)
        del self._graph.node[:], self._graph.input[:], self._graph.output[:]

    def add_input(self, shape: Sequence[int]) -> None:
        self._graph.input.append(helper.make_tensor_value_info(INPUT_NAME, TensorProto.UINT8, shape))

    def add_node(self, op_type: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        """Append a node and return the name of its output. Each of `inputs` is a tensor name or a constant."""
        output_name = f"dms/{len(self._graph.node)}"
        input_names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        self._graph.node.append(helper.make_node(op_type, input_names, [output_name], **attributes))
        return output_name

    def add_original_nodes(self, input_name: str, source_name: str) -> None:
        """Append the original nodes, and connect their input `input_name` to the tensor `source_name`."""
        self._graph.node.extend([helper.make_node("Identity", [source_name], [input_name]), *self._original_nodes])

    def build_model(self, source_name: str) -> ModelProto:
        """Return the finished model, whose output is the tensor `source_name`."""
        self._graph.node.append(helper.make_node("Identity", [source_name], [OUTPUT_NAME]))
        self._graph.output.append(helper.make_tensor_value_info(OUTPUT_NAME, TensorProto.FLOAT, None))
        return onnx.shape_inference.infer_shapes(self._model, data_prop=True)

    def _add_constant(self, values: NDArray[Any]) -> str:
        name = f"dms/constant{len(self._graph.initializer)}"
        dtype = np.int64 if values.dtype.kind == "i" else np.float32
        self._graph.initializer.append(numpy_helper.from_array(values.astype(dtype), name))
        return name


def _add_preprocessing(builder: _WrapperGraphBuilder, signature: InputSignature, conventions: Conventions) -> str:
    """Convert the device's pixels, which are NHWC BGR or NCHW grey, to the model's input. Return that tensor's name."""
    size_px = signature.size_px
    builder.add_input((1, size_px, size_px, 3) if signature.is_color else (1, 1, size_px, size_px))
    image = builder.add_node("Cast", INPUT_NAME, to=TensorProto.FLOAT)
    if signature.is_color:
        image = builder.add_node("Transpose", image, perm=(0, 3, 1, 2))
        if conventions.channels == "rgb":
            image = builder.add_node("Gather", image, np.array([2, 1, 0]), axis=1)
    if not signature.is_uint8:
        image = builder.add_node("Sub", image, _to_channel_tensor(conventions.mean, signature.is_color))
        image = builder.add_node("Mul", image, 1 / _to_channel_tensor(conventions.std, signature.is_color))
    if signature.is_channels_last:
        image = builder.add_node("Transpose", image, perm=(0, 2, 3, 1))
    return image


def _add_output_flattening(builder: _WrapperGraphBuilder, signature: OutputSignature) -> str:
    """Concatenate the model's outputs into one row, and reduce any angle bins. Return that tensor's name."""
    rows = [builder.add_node("Reshape", name, np.array([1, -1])) for name in signature.names]
    row = builder.add_node("Cast", builder.add_node("Concat", *rows, axis=1), to=TensorProto.FLOAT)
    if signature.kind != "bins":
        return row
    bins = builder.add_node("Reshape", row, np.array([1, 3, BIN_COUNT]))
    sample_bins = np.reshape([signature.samples[name] for name in signature.names], (3, BIN_COUNT))
    are_logits = sample_bins.min() < 0 or not np.allclose(sample_bins.sum(axis=1), 1, atol=1e-3)
    if are_logits:  # Other models already end in a softmax.
        bins = builder.add_node("Softmax", bins, axis=-1)
    weighted_indices = builder.add_node("Mul", bins, np.arange(float(BIN_COUNT)))
    return builder.add_node("ReduceSum", weighted_indices, np.array([2]), keepdims=0)


def _to_channel_tensor(values: Sequence[float], is_color: bool) -> Floats:
    """Reshape per-channel `values` to broadcast over an NCHW image. A grey image uses their mean."""
    return np.reshape(values if is_color else np.mean(values), (1, -1, 1, 1))
