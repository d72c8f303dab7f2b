"""Checks an ONNX graph against TensorRT's constraints, without a GPU."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, TensorProto, numpy_helper

from dms_common import onnx_graph

_QUANTIZE_OP_TYPE = "QuantizeLinear"
_DEQUANTIZE_OP_TYPE = "DequantizeLinear"


def find_violations(model: ModelProto) -> Iterator[str]:
    """Yield a description of each violation of TensorRT's constraints in `model`."""
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    consumers = onnx_graph.map_consumers(model)
    for graph_input in model.graph.input:
        tensor_type = graph_input.type.tensor_type
        if any(dimension.dim_value < 1 for dimension in tensor_type.shape.dim):
            yield f"the input {graph_input.name} has no fixed shape"
        if tensor_type.elem_type == TensorProto.UINT8 and not all(map(_is_cast_to_float, consumers[graph_input.name])):
            yield f"the uint8 input {graph_input.name} is not cast directly to float"
    for node in model.graph.node:
        if node.op_type.startswith(("QLinear", "DynamicQuantize")) or node.op_type.endswith("Integer") or node.domain:
            yield f"{node.name}: TensorRT has no {node.op_type} operator"
        elif _get_cast_type(node) == TensorProto.UINT8:
            yield f"{node.name}: uint8 is allowed only at the network's inputs and outputs"
        elif node.op_type in (_QUANTIZE_OP_TYPE, _DEQUANTIZE_OP_TYPE):
            yield from (f"{node.name}: {violation}" for violation in _find_qdq_violations(node, constants, consumers))


def _get_cast_type(node: NodeProto) -> int | None:
    """Return the data type to which `node` casts, or None if it is not a Cast node."""
    return onnx_graph.get_attribute(node, "to", None) if node.op_type == "Cast" else None


def _is_cast_to_float(node: NodeProto) -> bool:
    return _get_cast_type(node) in (TensorProto.FLOAT, TensorProto.FLOAT16)


def _find_qdq_violations(
    node: NodeProto, constants: Mapping[str, NDArray[Any]], consumers: Mapping[str, list[NodeProto]]
) -> Iterator[str]:
    # The zero point is an optional input. `weights` is None if the node's data input is an activation.
    weights, scale, zero_point = (constants.get(name) for name in (*node.input, "")[:3])
    if scale is None or zero_point is None:
        yield "its scale and zero point must be constants"
        return
    if not (np.isfinite(scale) & (scale > 0)).all():
        yield "its scale must be positive and finite"
    if zero_point.dtype == np.int32:
        yield "a bias must stay in float"
    elif zero_point.dtype != np.int8:
        yield f"its quantized type must be int8, not {zero_point.dtype}"
    if zero_point.any():
        yield "its zero point must be 0"
    output_name = node.output[0]
    if node.op_type == _QUANTIZE_OP_TYPE:
        for consumer in consumers[output_name]:
            is_dequantize = consumer.op_type == _DEQUANTIZE_OP_TYPE
            if not is_dequantize or not np.array_equal(constants.get(consumer.input[1], ()), scale):
                yield "only a DequantizeLinear with the same scale may consume its output"
    elif scale.size > 1:
        scale_axis = onnx_graph.get_attribute(node, "axis", 1)
        layers = [consumer for consumer in consumers[output_name] if consumer.op_type in onnx_graph.WEIGHTED_OP_TYPES]
        if weights is None and any(consumer.input[0] == output_name for consumer in consumers[output_name]):
            yield "an activation must have one scale"
        elif any(scale_axis not in _get_output_channel_axes(layer, weights) for layer in layers):
            yield "weights must be scaled along their output channels"


def _get_output_channel_axes(layer: NodeProto, weights: NDArray[Any] | None) -> tuple[int, ...]:
    """Return the values of `axis` that denote the output channels of the `weights` of `layer`."""
    if layer.op_type == "MatMul":
        return (-1, 1) if weights is None else (-1, weights.ndim - 1)
    return (0,) if layer.op_type == "Conv" or onnx_graph.get_attribute(layer, "transB", 0) else (1,)
