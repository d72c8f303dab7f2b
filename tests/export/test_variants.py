import numpy as np
import pytest
from onnx import numpy_helper

from dms_common import onnx_graph
from dms_export import int8
from dms_export.activation_ranges import measure_activations
from dms_export.channel_equalization import equalize_channels
from dms_export.variants import make_variants
from edge.autotune.drift import compute_outputs, find_worst_drift
from edge.bundle.manifest import load_bundle
from tests.export.support import BUNDLED_ROLES, get_initializer, load_bundled_graph, update_initializer

OUTLIER_GAIN = 2e5


def list_convolutions(model):
    return [node for node in model.graph.node if node.op_type == "Conv"]


def scale_initializer(model, name, factors, axis):
    def scale_values(values):
        return np.moveaxis(np.moveaxis(values, axis, -1) * factors, -1, axis).astype(np.float32)

    update_initializer(model, name, scale_values)


def scale_output_channels(model, convolution, factors):
    for name in convolution.input[1:]:
        scale_initializer(model, name, factors, axis=0)


def scale_input_channels(model, convolution, factors):
    is_depthwise = onnx_graph.get_attribute(convolution, "group", 1) > 1
    scale_initializer(model, convolution.input[1], factors, axis=0 if is_depthwise else 1)


def build_eye_model_with_outlier_channels(convolution_indices):
    """Scale up every fourth output channel of these convolutions, and compensate in the next convolution.

    The FP32 function is unchanged, but neither FP16 nor INT8 can represent the tensors between the two.
    """
    model = load_bundled_graph("eyes")
    convolutions = list_convolutions(model)
    for index in convolution_indices:
        channel_count = get_initializer(model, convolutions[index].input[1]).dims[0]
        factors = np.where(np.arange(channel_count) % 4, 1, OUTLIER_GAIN)
        scale_output_channels(model, convolutions[index], factors)
        scale_input_channels(model, convolutions[index + 1], 1 / factors)
    return model


def make_eye_variants(model, split):
    results = make_variants(onnx_graph.serialize_model(model), load_bundle().eyes.entry, split)
    assert [result.variant for result in results] == ["fp16", "int8", "int8_tensorrt"]
    return {result.variant: result for result in results}


def compute_eye_states(session, crops):
    """Return one row for each eye in `crops`. Its first column is the logit of the eye being closed."""
    return np.concatenate([session.run({"pixels": crop})["state"] for crop in crops])


def test_make_variants_one_sensitive_layer_keeps_it_in_fp32(eye_crops):
    model = build_eye_model_with_outlier_channels([3])
    for result in make_eye_variants(model, eye_crops).values():
        assert result.graph, result.rejection_reason
        _, limit_ratio = find_worst_drift(result.drift)
        assert limit_ratio <= 1
        assert list_convolutions(model)[4].name in result.sensitive_layers
        assert len(result.sensitive_layers) <= 4


def test_make_variants_too_many_sensitive_layers_rejects_variant_with_reason(eye_crops):
    results = make_eye_variants(build_eye_model_with_outlier_channels(range(0, 10, 2)), eye_crops)
    for variant in ("fp16", "int8"):
        assert results[variant].graph is None
        assert "most sensitive layers in FP32, its drift" in results[variant].rejection_reason


def test_make_variants_no_closed_eyes_held_out_rejects_every_variant(eye_crops):
    model = load_bundled_graph("eyes")
    session = onnx_graph.create_session(model)
    open_eye_crops = [crop for crop in eye_crops.held_out if compute_eye_states(session, [crop])[:, 0].max() < 0]
    for result in make_eye_variants(model, eye_crops._replace(held_out=open_eye_crops)).values():
        assert result.graph is None
        assert "closed probability" in result.rejection_reason


@pytest.mark.parametrize("role", BUNDLED_ROLES)
def test_equalize_channels_bundled_graph_changes_weights_but_not_outputs(calibration_data, role):
    split = calibration_data.split_crops(role)
    original_model = load_bundled_graph(role)
    equalized_model = equalize_channels(load_bundled_graph(role), split.calibration[::20])
    tensor_pairs = zip(original_model.graph.initializer, equalized_model.graph.initializer, strict=True)
    assert np.mean([original != equalized for original, equalized in tensor_pairs]) > 0.6

    entry = getattr(load_bundle(), role).entry
    expected_outputs = compute_outputs(onnx_graph.create_session(original_model), entry, split.held_out[::20])
    outputs = compute_outputs(onnx_graph.create_session(equalized_model), entry, split.held_out[::20])
    for meaning, expected_values in expected_outputs.items():
        assert outputs[meaning] == pytest.approx(expected_values, abs=1e-3)


def test_split_crops_portrait_clip_returns_disjoint_halves(calibration_data):
    split = calibration_data.split_crops("detector")
    assert set(map(id, split.calibration)).isdisjoint(map(id, split.held_out))
    assert abs(len(split.calibration) - len(split.held_out)) < 8


def test_split_crops_consecutive_frames_stay_in_one_half(calibration_data):
    split = calibration_data.split_crops("detector")
    for crop, inputs in zip(split.calibration[:30], calibration_data.recorded_inputs[:30], strict=True):
        assert crop is inputs["detector"][0]


@pytest.mark.parametrize("role", BUNDLED_ROLES)
def test_bundled_int8_weights_on_x86_cannot_saturate_int16_sums(role):
    model = load_bundled_graph(role, "int8")
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    producers = {node.output[0]: node for node in model.graph.node}
    ungrouped_weights = [
        constants[producers[node.input[1]].input[0]]
        for node in model.graph.node
        if node.op_type in onnx_graph.WEIGHTED_OP_TYPES and node.input[1] in producers
        if onnx_graph.get_attribute(node, "group", 1) == 1
    ]
    assert len(ungrouped_weights) > 5
    max_weight = max(np.abs(weights.astype(int)).max() for weights in ungrouped_weights if weights.shape[1] > 1)
    assert 2 * 255 * max_weight < 2**15  # x86 adds two products of a uint8 activation and a weight in an int16.


@pytest.mark.parametrize(("variant", "max_size_ratio"), [("fp16", 0.55), ("int8", 0.35), ("int8_tensorrt", 0.35)])
def test_bundled_face_variant_size_meets_target(variant, max_size_ratio):
    face_network = load_bundle().face
    assert face_network.get_path(variant).stat().st_size <= max_size_ratio * face_network.get_path().stat().st_size


def test_quantize_for_cpu_excluded_layer_stays_fp32_in_optimized_session(eye_crops):
    """By default, ONNX Runtime's optimizer quantizes a float layer whose two neighbors are quantized."""
    model = load_bundled_graph("eyes")
    excluded_layer = list_convolutions(model)[3]
    scale_output_channels(model, excluded_layer, np.geomspace(1e-3, 1, 32))
    layers = onnx_graph.find_layers(model)
    del layers[excluded_layer.name]
    node_names = {node_name for layer in layers.values() for node_name in layer}
    quantized_model = int8.quantize_for_cpu(model, node_names, measure_activations(model, eye_crops.calibration))
    optimized_session = onnx_graph.create_session(quantized_model)
    unoptimized_session = onnx_graph.create_session(quantized_model, disable_optimizations=True)
    states = compute_eye_states(optimized_session, eye_crops.held_out)
    expected_states = compute_eye_states(unoptimized_session, eye_crops.held_out)
    assert np.median(np.abs(states - expected_states)) < 0.01
