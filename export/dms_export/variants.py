"""Builds a network's lower-precision variants, and checks each against the drift limits on held-out crops."""

import logging
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

import onnx
from onnx import ModelProto

from dms_common import onnx_graph
from dms_export import fp16, int8
from dms_export.activation_ranges import measure_activations
from dms_export.calibration_data import CropSplit
from dms_export.channel_equalization import equalize_channels
from dms_export.tensorrt_rules import find_violations
from edge.array_types import Image
from edge.autotune.drift import DRIFT_LIMITS, Drift, NetworkOutputs, compute_outputs, find_worst_drift, measure_drift
from edge.bundle.manifest import NetworkEntry, Variant
from edge.perception.face_network import FACE_LOGIT_OUTPUT

log = logging.getLogger(__name__)

_MAX_RANKING_CROP_COUNT = 48
# A variant with a larger fraction of its layers in FP32 gains too little to be included.
_MAX_FP32_LAYER_FRACTION = 0.5
# An output layer with less than this fraction of the weights stays in FP32. It is cheap to run, and no later layer
# attenuates its error.
_SMALL_LAYER_WEIGHT_FRACTION = 0.1
_MAX_CAUSE_LENGTH = 200

NodeConverter = Callable[[Collection[str]], ModelProto]
"""Takes node names, and returns a model in which those nodes run at a lower precision."""


@dataclass
class VariantResult:
    variant: Variant
    graph: bytes | None = None
    """The serialized graph, or None if the variant was rejected."""
    drift: Drift = field(default_factory=dict)
    sensitive_layers: list[str] = field(default_factory=list)
    """The layers that were kept in FP32 to reduce the drift."""
    rejection_reason: str = ""


def make_variants(fp32_graph: bytes, entry: NetworkEntry, split: CropSplit) -> list[VariantResult]:
    """Return the results for the fp16, int8 and int8_tensorrt variants of `fp32_graph`, in that order."""
    model = onnx.load_from_string(fp32_graph)
    builder = _VariantBuilder(model, entry, split)
    equalized_model = equalize_channels(model, builder.calibration_crops)
    statistics = measure_activations(equalized_model, builder.calibration_crops)
    converters: dict[Variant, NodeConverter] = {
        "fp16": partial(fp16.convert_to_fp16, model),
        "int8": partial(int8.quantize_for_cpu, equalized_model, statistics=statistics),
        "int8_tensorrt": partial(int8.quantize_for_tensorrt, equalized_model, statistics=statistics),
    }
    return [builder.build_variant(variant, convert_nodes) for variant, convert_nodes in converters.items()]


class _VariantBuilder:
    """Converts as many layers of the FP32 `model` as the drift limits allow."""

    def __init__(self, model: ModelProto, entry: NetworkEntry, split: CropSplit) -> None:
        self._entry = entry
        small_output_layers = _find_small_output_layers(model)
        self._layers = {
            name: nodes for name, nodes in onnx_graph.find_layers(model).items() if name not in small_output_layers
        }
        self.calibration_crops = self._select_face_crops(model, split.calibration)
        ranking_stride = math.ceil(len(self.calibration_crops) / _MAX_RANKING_CROP_COUNT)
        self._ranking_crops = self.calibration_crops[::ranking_stride]
        self._held_out_crops = split.held_out
        self._expected_held_out_outputs = self._run_model(model, "fp32", self._held_out_crops)
        self._expected_ranking_outputs = self._run_model(model, "fp32", self._ranking_crops)

    def build_variant(self, variant: Variant, convert_nodes: NodeConverter) -> VariantResult:
        try:
            return self._convert_within_drift_limits(variant, convert_nodes)
        except Exception as error:  # External graphs cause arbitrary library errors, and the FP32 graph is still valid.
            cause = " ".join(str(error).split())[:_MAX_CAUSE_LENGTH]
            return VariantResult(variant, rejection_reason=f"the conversion failed ({cause})")

    def _convert_within_drift_limits(self, variant: Variant, convert_nodes: NodeConverter) -> VariantResult:
        """Keep increasingly many of the most sensitive layers in FP32, until the drift is within its limits."""
        max_fp32_count = int(_MAX_FP32_LAYER_FRACTION * len(self._layers))
        ranked_layers: list[str] = []
        fp32_count = 0
        while True:
            fp32_layers = ranked_layers[:fp32_count]
            model = convert_nodes(self._get_node_names(layer for layer in self._layers if layer not in fp32_layers))
            outputs = self._run_model(model, variant, self._held_out_crops)
            drift = measure_drift(self._expected_held_out_outputs, outputs)
            metric, limit_ratio = find_worst_drift(drift)
            if math.isnan(drift[metric]) or limit_ratio <= 1 or fp32_count >= max_fp32_count:
                break
            ranked_layers = ranked_layers or self._rank_layers(variant, convert_nodes)
            fp32_count = min(fp32_count + 1 + fp32_count // 2, max_fp32_count)

        result = VariantResult(variant, drift=drift, sensitive_layers=fp32_layers)
        if math.isnan(drift[metric]):
            result.rejection_reason = (
                f'the held-out images contain no sample on which to measure "{metric}". Add such images with --images'
            )
        elif limit_ratio > 1:
            result.rejection_reason = (
                f'with its {fp32_count} most sensitive layers in FP32, its drift in "{metric}" is still '
                f"{drift[metric]:.3g}, and the limit is {DRIFT_LIMITS[metric]:g}"
            )
        elif variant == "int8_tensorrt" and (violation := next(find_violations(model), None)):
            result.rejection_reason = f"TensorRT would reject it ({violation})"
        else:
            result.graph = onnx_graph.serialize_model(model)
        return result

    def _rank_layers(self, variant: Variant, convert_nodes: NodeConverter) -> list[str]:
        """Return the layers in descending order of the drift that each causes when only it is converted."""
        log.info("%s exceeds a drift limit; measuring the sensitivity of its %d layers", variant, len(self._layers))

        def measure_sensitivity(layer: str) -> float:
            outputs = self._run_model(convert_nodes(self._get_node_names([layer])), variant, self._ranking_crops)
            drift = measure_drift(self._expected_ranking_outputs, outputs)
            return sum(value / DRIFT_LIMITS[metric] for metric, value in drift.items() if not math.isnan(value))

        return sorted(self._layers, key=measure_sensitivity, reverse=True)

    def _select_face_crops(self, model: ModelProto, crops: list[Image]) -> list[Image]:
        """Return the `crops` that `model` classifies as faces, or all of them if it has no face logit.

        Other crops cause extreme activations. Clipping those is harmless, which the held-out crops verify.
        """
        logits = self._run_model(model, "fp32", crops).get(FACE_LOGIT_OUTPUT)
        if logits is None:
            return crops
        return [crop for crop, logit in zip(crops, logits, strict=True) if logit > 0]

    def _get_node_names(self, layers: Iterable[str]) -> set[str]:
        return {node_name for layer in layers for node_name in self._layers[layer]}

    def _run_model(self, model: ModelProto, variant: Variant, crops: Sequence[Image]) -> NetworkOutputs:
        """Compute the outputs of `model` on the CPU. A GPU variant runs unoptimized, to reproduce its arithmetic."""
        if variant == "fp16":
            model = fp16.force_fp16_rounding(model)
        session = onnx_graph.create_session(model, disable_optimizations=variant in ("fp16", "int8_tensorrt"))
        return compute_outputs(session, self._entry, crops)


def _find_small_output_layers(model: ModelProto) -> set[str]:
    """Return the names of the weighted nodes that have few weights and that no other weighted node follows."""
    weight_counts = {tensor.name: math.prod(tensor.dims) for tensor in model.graph.initializer}
    max_weight_count = _SMALL_LAYER_WEIGHT_FRACTION * sum(weight_counts.values())
    tensors_before_weighted: set[str] = set()
    node_names = set()
    for node in reversed(model.graph.node):
        is_weighted = node.op_type in onnx_graph.WEIGHTED_OP_TYPES
        precedes_weighted = not tensors_before_weighted.isdisjoint(node.output)
        if is_weighted and not precedes_weighted and weight_counts.get(node.input[1], 0) < max_weight_count:
            node_names.add(node.name)
        if is_weighted or precedes_weighted:
            tensors_before_weighted.update(node.input)
    return node_names
