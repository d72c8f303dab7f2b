"""Utilities that simplify, edit, inspect and serialize ONNX graphs."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np
import onnx
import onnxslim
from onnx import AttributeProto, ModelProto, NodeProto, numpy_helper

from edge.backends.onnx_runtime import OnnxRuntimeSession

DENSE_OP_TYPES = ("Gemm", "MatMul")
WEIGHTED_OP_TYPES = ("Conv", "ConvTranspose", *DENSE_OP_TYPES)
_ACTIVATION_OP_TYPES = ("Relu", "Clip")
# Smaller weights do not affect the outputs, but their products are subnormal, which is many times slower on a CPU.
_MIN_WEIGHT_MAGNITUDE = 1e-12

Layers = dict[str, list[str]]
"""Maps the name of a layer to the names of its nodes."""


def simplify_model(model: ModelProto) -> ModelProto:
    """Fold constants, fuse batch normalization, remove unused branches, zero negligible weights and name every node."""
    with suppress_library_logs():
        model = onnxslim.slim(model)
    for tensor in model.graph.initializer:
        values = numpy_helper.to_array(tensor)
        if values.dtype == np.float32 and values.size > 1:  # A scalar may be an epsilon, which must stay nonzero.
            is_significant = np.abs(values) >= _MIN_WEIGHT_MAGNITUDE
            tensor.CopyFrom(numpy_helper.from_array(values * is_significant, tensor.name))
    for index, node in enumerate(model.graph.node):
        node.name = f"{node.op_type}_{index}"
    return model


def serialize_model(model: ModelProto) -> bytes:
    """Serialize `model` without its metadata, in which exporters store stack traces that contain local paths."""
    model = copy_model(model)
    graph = model.graph
    graph.ClearField("value_info")
    messages: list[Any] = [model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer]
    for message in messages:
        message.ClearField("metadata_props")
        message.ClearField("doc_string")
    used_domains = {node.domain for node in graph.node} | {""}
    opsets = [opset for opset in model.opset_import if opset.domain in used_domains]
    model.ClearField("opset_import")
    model.opset_import.extend(opsets)
    model.ir_version = onnx.helper.find_min_ir_version_for(opsets, ignore_unknown=True)
    content: bytes = model.SerializeToString()
    return content


def create_session(model: ModelProto, disable_optimizations: bool = False) -> OnnxRuntimeSession:
    """Open `model` on the CPU. With `disable_optimizations`, every node runs as written, and none is fused."""
    return OnnxRuntimeSession(serialize_model(model), disable_optimizations)


def copy_model(model: ModelProto) -> ModelProto:
    duplicate = ModelProto()
    duplicate.CopyFrom(model)
    return duplicate


def replace_nodes(model: ModelProto, nodes: Sequence[NodeProto]) -> ModelProto:
    """Return a copy of `model` that consists of `nodes`, without the nodes and initializers that no output needs."""
    required_tensors = {output.name for output in model.graph.output}
    required_nodes = []
    for node in reversed(nodes):
        if required_tensors.intersection(node.output):
            required_nodes.append(node)
            required_tensors.update(node.input)
    result = copy_model(model)
    del result.graph.node[:], result.graph.initializer[:], result.graph.value_info[:]
    result.graph.node.extend(reversed(required_nodes))
    result.graph.initializer.extend(tensor for tensor in model.graph.initializer if tensor.name in required_tensors)
    return result


def shorten_names(model: ModelProto) -> ModelProto:
    """Return a copy of `model` with short names for its internal tensors and its Q/DQ nodes.

    The quantizer's long names make up a fifth of a small graph's file. Other nodes keep their names.
    """
    model = replace_nodes(model, model.graph.node)
    graph = model.graph
    if any(attribute.type == AttributeProto.GRAPH for node in graph.node for attribute in node.attribute):
        return model  # A subgraph refers to the outer graph's tensors by name.
    new_names = {name: name for name in ("", *(tensor.name for tensor in (*graph.input, *graph.output)))}
    for node in graph.node:
        for tensor_names in (node.input, node.output):
            tensor_names[:] = [new_names.setdefault(name, f"~{len(new_names):x}") for name in tensor_names]
        if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
            node.name = node.output[0]
    for tensor in graph.initializer:
        tensor.name = new_names[tensor.name]
    return model


def find_layers(model: ModelProto) -> Layers:
    """Return the layers that may run at a lower precision. A layer is a node together with its activation.

    They extend from the first weighted nodes to the last. The nodes outside that range preprocess pixels or decode
    outputs, and unweighted nodes after a dense layer may operate on coordinates. Both kinds are cheap and need full
    precision, so they are excluded and stay in FP32.
    """
    inner_nodes = _find_reachable_nodes(model, "downstream") & _find_reachable_nodes(model, "upstream")
    consumers = map_consumers(model)
    layers: Layers = {}
    layer_by_output: dict[str, str] = {}
    tensors_after_dense: set[str] = set()
    for node in model.graph.node:
        follows_dense = node.op_type not in WEIGHTED_OP_TYPES and not tensors_after_dense.isdisjoint(node.input)
        if follows_dense or node.op_type in DENSE_OP_TYPES:
            tensors_after_dense.update(node.output)
        is_activation = node.op_type in _ACTIVATION_OP_TYPES
        if is_activation and node.input[0] in layer_by_output and len(consumers[node.input[0]]) == 1:
            layers[layer_by_output[node.input[0]]].append(node.name)
        elif node.name in inner_nodes and not follows_dense:
            layers[node.name] = [node.name]
            layer_by_output[node.output[0]] = node.name
    return layers


def map_consumers(model: ModelProto) -> dict[str, list[NodeProto]]:
    """Map each tensor name to the nodes that take it as an input. Any other name maps to an empty list."""
    consumers = defaultdict(list)
    for node in model.graph.node:
        for name in node.input:
            consumers[name].append(node)
    return consumers


def get_attribute(node: NodeProto, name: str, default: Any) -> Any:
    values = (onnx.helper.get_attribute_value(attribute) for attribute in node.attribute if attribute.name == name)
    return next(values, default)


@contextmanager
def suppress_library_logs() -> Iterator[None]:
    """Disable logging up to WARNING, because the ONNX tools log advice for their own users to the root logger."""
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


def _find_reachable_nodes(model: ModelProto, direction: Literal["downstream", "upstream"]) -> set[str]:
    """Return the names of the weighted nodes, and of all nodes that can be reached from one in `direction`."""
    is_downstream = direction == "downstream"
    node_names: set[str] = set()
    reached_tensors: set[str] = set()
    for node in model.graph.node if is_downstream else reversed(model.graph.node):
        incoming, outgoing = (node.input, node.output) if is_downstream else (node.output, node.input)
        if node.op_type in WEIGHTED_OP_TYPES or reached_tensors.intersection(incoming):
            node_names.add(node.name)
            reached_tensors.update(filter(None, outgoing))
    return node_names
