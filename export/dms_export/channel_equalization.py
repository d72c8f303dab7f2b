"""Cross-layer equalization: a rescaling of channels that reduces the quantization error of activations."""

from collections.abc import Mapping, Sequence

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, numpy_helper

from dms_common import onnx_graph
from dms_export.activation_ranges import iter_activations
from edge.array_types import Floats, Image

# Equalization is partial, so that a channel with a small range on the calibration crops keeps headroom for others.
_EQUALIZATION_EXPONENT = 0.75
_MAX_RANGE_RATIO = 16
_SCALE_PRESERVING_OP_TYPES = ("Relu", "Add")


def equalize_channels(model: ModelProto, crops: Sequence[Image]) -> ModelProto:
    """Return a model that computes the same function, in which channels with a small range on `crops` are scaled up.

    All channels of a quantized tensor share one step size. The rounding noise of that step makes landmarks jitter,
    and makes them differ between CPUs.
    """
    model = onnx_graph.copy_model(model)
    peaks = _measure_channel_peaks(model, crops)
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    producers = {name: node for node in model.graph.node for name in node.output}
    consumers = onnx_graph.map_consumers(model)
    output_names = {output.name for output in model.graph.output}

    for group in _find_scale_groups(model):
        if not all(name in producers and name in peaks and name not in output_names for name in group):
            continue
        if any(peaks[name].shape != peaks[group[0]].shape for name in group):
            continue
        group_producers = [producers[name] for name in group]
        group_consumers = [node for name in group for node in consumers[name]]
        if not all(_can_rescale(node, weights, consumers) for node in group_producers + group_consumers):
            continue
        producing_convs = [node for node in group_producers if node.op_type == "Conv"]
        consuming_convs = [node for node in group_consumers if node.op_type == "Conv"]
        peak = np.max([peaks[node.input[0]] for node in consuming_convs] or [peaks[group[0]]], axis=0)
        relative_range = np.maximum(peak / (peak.max() or 1), 1 / _MAX_RANGE_RATIO) ** _EQUALIZATION_EXPONENT
        for node in producing_convs:
            for name in node.input[1:]:
                _scale_tensor(weights[name], 1 / relative_range)
        for node in consuming_convs:
            kernel = weights[node.input[1]]
            group_count = onnx_graph.get_attribute(node, "group", 1)
            _scale_tensor(kernel, relative_range.reshape(group_count, -1).repeat(kernel.dims[0] // group_count, 0))
    return model


def _measure_channel_peaks(model: ModelProto, crops: Sequence[Image]) -> dict[str, Floats]:
    """Return the largest magnitude of each channel of every NCHW tensor, by tensor name."""
    peaks: dict[str, Floats] = {}
    for name, values in iter_activations(model, crops):
        if values.ndim == 4:
            peaks[name] = np.maximum(peaks.get(name, 0), np.abs(values).max(axis=(0, 2, 3)))
    return peaks


def _find_scale_groups(model: ModelProto) -> list[list[str]]:
    """Group each convolution's output with all tensors that must have the same per-channel scales."""
    groups = {node.output[0]: {node.output[0]} for node in model.graph.node if node.op_type == "Conv"}
    for node in model.graph.node:
        if node.op_type in _SCALE_PRESERVING_OP_TYPES and not groups.keys().isdisjoint(node.input):
            merged_group = {member for name in (*node.input, *node.output) for member in groups.get(name, {name})}
            groups |= dict.fromkeys(merged_group, merged_group)
    return sorted(map(list, {tuple(sorted(group)) for group in groups.values()}))


def _can_rescale(node: NodeProto, weights: Mapping[str, TensorProto], consumers: Mapping[str, list[NodeProto]]) -> bool:
    """Return whether `node` preserves per-channel scales, or is a convolution with constant, unshared weights."""
    if node.op_type != "Conv":
        return node.op_type in _SCALE_PRESERVING_OP_TYPES
    return all(name in weights and len(consumers[name]) == 1 for name in node.input[1:])


def _scale_tensor(tensor: TensorProto, factors: Floats) -> None:
    """Multiply `tensor` in place by `factors`, which are aligned with its leading axes."""
    values = numpy_helper.to_array(tensor)
    scaled_values = values * factors.reshape(factors.shape + (1,) * (values.ndim - factors.ndim))
    tensor.CopyFrom(numpy_helper.from_array(scaled_values.astype(np.float32), tensor.name))
