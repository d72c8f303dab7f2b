"""INT8 Q/DQ quantization, in one format for CPUs and one for TensorRT. Neither runs well on the other's backend."""

from collections.abc import Collection
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, numpy_helper
from onnxruntime.quantization import CalibrationMethod, QDQQuantizer, QuantType, TensorsData
from onnxruntime.quantization.registry import QDQRegistry, QLinearOpsRegistry

from dms_common import onnx_graph
from dms_export.activation_ranges import ActivationStatistics

# The outputs of these operators have too wide a dynamic range for 8 bits, or ONNX Runtime has no fast integer kernel.
_EXCLUDED_OP_TYPES = {"InstanceNormalization", "LayerNormalization", "BatchNormalization", "Softmax"}
_DEFAULT_GEMM_ATTRIBUTES = {"alpha": 1, "beta": 1, "transA": 0}


def quantize_for_cpu(model: ModelProto, node_names: Collection[str], statistics: ActivationStatistics) -> ModelProto:
    """Quantize the nodes in `node_names` with unsigned activations and signed weights.

    That combination is the fastest on x86, and ARM also has kernels for it.
    """
    # Without VNNI, x86 adds pairs of products in 16 bits, which can overflow with 8-bit weights but not with 7-bit
    # ones. Depthwise kernels widen their operands first, so their weights keep all 8 bits.
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    depthwise_weight_names = [
        node.input[1]
        for node in model.graph.node
        if node.op_type == "Conv" and node.name in node_names and node.input[1] in weights
        if list(weights[node.input[1]].dims[:2]) == [onnx_graph.get_attribute(node, "group", 1), 1]
    ]
    return _quantize_model(
        model,
        node_names,
        statistics,
        reduce_range=True,
        activation_qType=QuantType.QUInt8,
        op_types_to_quantize=list({*QDQRegistry, *QLinearOpsRegistry} - _EXCLUDED_OP_TYPES),
        extra_options={
            "TensorQuantOverrides": {name: [{"axis": 0, "reduce_range": False}] for name in depthwise_weight_names},
            # The dense kernels can output floats at no extra cost.
            "OpTypesToExcludeOutputQuantization": onnx_graph.DENSE_OP_TYPES,
        },
    )


def quantize_for_tensorrt(
    model: ModelProto, node_names: Collection[str], statistics: ActivationStatistics
) -> ModelProto:
    """Quantize the nodes in `node_names` symmetrically, with float biases.

    Only the inputs of weighted layers get Q/DQ nodes, because TensorRT fuses the other nodes into those layers.
    """
    return _quantize_model(
        model,
        node_names,
        statistics,
        reduce_range=False,
        activation_qType=QuantType.QInt8,
        op_types_to_quantize=onnx_graph.WEIGHTED_OP_TYPES,
        extra_options={
            "ActivationSymmetric": True,
            "QuantizeBias": False,
            "OpTypesToExcludeOutputQuantization": onnx_graph.WEIGHTED_OP_TYPES,
        },
    )


def _quantize_model(
    model: ModelProto, node_names: Collection[str], statistics: ActivationStatistics, **quantizer_options: Any
) -> ModelProto:
    """Quantize `model` once to measure the rounding error of its weights, and again with corrected biases."""

    def run_quantizer(float_model: ModelProto) -> ModelProto:
        # This is `quantize_static` without its calibration, which the search for sensitive layers would repeat.
        with onnx_graph.suppress_library_logs():
            quantizer = QDQQuantizer(
                onnx_graph.copy_model(float_model),
                per_channel=True,
                weight_qType=QuantType.QInt8,
                tensors_range=TensorsData(CalibrationMethod.MinMax, dict(statistics.ranges)),
                nodes_to_quantize=[],
                nodes_to_exclude=[node.name for node in model.graph.node if node.name not in node_names],
                **quantizer_options,
            )
            quantizer.quantize_model()
        quantizer.model.topological_sort()
        return quantizer.model.model

    corrected_model = _correct_biases(model, run_quantizer(model), statistics)
    return onnx_graph.shorten_names(run_quantizer(corrected_model))


def _correct_biases(model: ModelProto, quantized_model: ModelProto, statistics: ActivationStatistics) -> ModelProto:
    """Return a copy of `model` whose biases compensate for the rounded weights of `quantized_model`.

    Rounded weights shift a layer's mean output, which would offset all landmarks in the same direction.
    """
    model = onnx_graph.copy_model(model)
    constants = {
        tensor.name: numpy_helper.to_array(tensor)
        for tensor in (*model.graph.initializer, *quantized_model.graph.initializer)
    }
    producers = {node.output[0]: node for node in quantized_model.graph.node}
    quantized_nodes = {node.name: node for node in quantized_model.graph.node}
    for node in filter(_supports_bias_correction, model.graph.node):
        dequantize_node = producers.get(quantized_nodes[node.name].input[1])
        if dequantize_node is None or not all(name in constants for name in node.input[1:] if name):
            continue
        # Both weight tensors are rearranged to [output channels, input channels, *kernel].
        output_axis = onnx_graph.get_attribute(dequantize_node, "axis", 1)
        float_weights = np.moveaxis(constants[node.input[1]], output_axis, 0)
        integer_weights = np.moveaxis(constants[dequantize_node.input[0]], output_axis, 0)
        weight_error = (integer_weights.T * constants[dequantize_node.input[1]]).T - float_weights
        weight_error = weight_error.reshape(*weight_error.shape[:2], -1).sum(axis=2)
        channels_per_group = weight_error.shape[1]
        group_count = onnx_graph.get_attribute(node, "group", 1)
        mean_input = statistics.means[node.input[0]].swapaxes(0, 1)
        mean_input = mean_input.reshape(group_count, channels_per_group, -1).mean(axis=2, keepdims=True)
        output_shift = (weight_error.reshape(group_count, -1, channels_per_group) @ mean_input).ravel()
        bias = (constants[node.input[2]].ravel() if any(node.input[2:]) else 0) - output_shift
        node.input[2:] = [f"{node.name}/bias"]
        model.graph.initializer.append(numpy_helper.from_array(bias.astype(np.float32), node.input[2]))
    return onnx_graph.replace_nodes(model, model.graph.node)


def _supports_bias_correction(node: NodeProto) -> bool:
    return node.op_type in ("Conv", "Gemm") and all(
        onnx_graph.get_attribute(node, name, default) == default for name, default in _DEFAULT_GEMM_ATTRIBUTES.items()
    )
