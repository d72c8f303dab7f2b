"""Conversion to FP16. The inputs and outputs keep their types, so the device runs the result like an FP32 graph."""

from collections.abc import Collection

import numpy as np
import onnx
from onnx import ModelProto, TensorProto, helper, numpy_helper

from dms_common import onnx_graph

_FP16_SUFFIX = "/fp16"
# These operators specify their own output type, or contain a subgraph.
_EXCLUDED_OP_TYPES = {"Cast", "Constant", "ConstantOfShape", "Range", "If", "Loop", "Scan"}


def convert_to_fp16(model: ModelProto, node_names: Collection[str]) -> ModelProto:
    """Return a copy of `model` in which the nodes in `node_names` run in FP16.

    Casts are inserted only where FP16 and FP32 nodes meet. The libraries' converters also cast between two FP32 nodes.
    """
    model = onnx.shape_inference.infer_shapes(model)
    graph = model.graph
    weights = {tensor.name: tensor for tensor in graph.initializer if tensor.data_type == TensorProto.FLOAT}
    float_tensors = set(weights) | {
        tensor.name
        for tensor in (*graph.value_info, *graph.output)
        if tensor.type.tensor_type.elem_type == TensorProto.FLOAT
    }
    converted_tensors: set[str] = set()
    nodes = []
    for node in graph.node:
        if node.name not in node_names or node.op_type in _EXCLUDED_OP_TYPES:
            nodes.append(node)
            continue
        # The scales of a Resize node are FP32 at any precision.
        for index, name in enumerate(node.input[:1] if node.op_type == "Resize" else node.input):
            if name not in float_tensors:
                continue
            fp16_name = name + _FP16_SUFFIX
            if name not in converted_tensors:
                if name in weights:
                    with np.errstate(over="ignore"):  # The drift check detects a layer whose weights overflow.
                        values = numpy_helper.to_array(weights[name]).astype(np.float16)
                    graph.initializer.append(numpy_helper.from_array(values, fp16_name))
                else:
                    nodes.append(helper.make_node("Cast", [name], [fp16_name], to=TensorProto.FLOAT16))
                converted_tensors.add(name)
            node.input[index] = fp16_name
        nodes.append(node)
        for index, name in enumerate(node.output):
            if name in float_tensors:
                converted_tensors.add(name)
                node.output[index] = name + _FP16_SUFFIX
                nodes.append(helper.make_node("Cast", [node.output[index]], [name], to=TensorProto.FLOAT))
    return onnx_graph.replace_nodes(model, nodes)


def force_fp16_rounding(model: ModelProto) -> ModelProto:
    """Return a copy of `model`, for measuring drift, that rounds the output of every FP16 node to FP16.

    A CPU without FP16 kernels would otherwise pass FP32 values from one node to the next.
    """
    nodes = []
    for node in onnx_graph.copy_model(model).graph.node:
        nodes.append(node)
        for index, name in enumerate(node.output):
            if name.endswith(_FP16_SUFFIX):
                node.output[index] = f"{name}/unrounded"
                nodes.append(helper.make_node("Identity", [node.output[index]], [name]))
    return onnx_graph.replace_nodes(model, nodes)
