import math

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnxruntime.quantization import quantize_static

from dms_export.tensorrt_rules import find_violations
from edge.bundle.manifest import load_bundle
from tests.export.support import BUNDLED_ROLES, load_bundled_graph, update_initializer

SCALE_INDEX = 1
ZERO_POINT_INDEX = 2


class CalibrationCropReader:
    """Supplies `crops` through the interface that `quantize_static` expects."""

    def __init__(self, crops):
        self._inputs = ({"pixels": crop} for crop in crops)

    def get_next(self):
        return next(self._inputs, None)


def find_first_node(model, op_type, has_constant_input=False):
    constant_names = {tensor.name for tensor in model.graph.initializer}
    return next(
        node
        for node in model.graph.node
        if node.op_type == op_type and (node.input[0] in constant_names) == has_constant_input
    )


def find_weight_dequantizer(model):
    return find_first_node(model, "DequantizeLinear", has_constant_input=True)


def update_activation_scale(model, transform):
    update_initializer(model, find_first_node(model, "QuantizeLinear").input[SCALE_INDEX], transform)


def update_activation_zero_point(model, transform):
    update_initializer(model, find_first_node(model, "QuantizeLinear").input[ZERO_POINT_INDEX], transform)


def update_weight_zero_point(model, transform):
    update_initializer(model, find_weight_dequantizer(model).input[ZERO_POINT_INDEX], transform)


def replace_op_type(model, old_op_type, new_op_type):
    find_first_node(model, old_op_type).op_type = new_op_type


def cast_input_to_int32(model):
    find_first_node(model, "Cast").attribute[0].i = TensorProto.INT32


def make_batch_size_dynamic(model):
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"


@pytest.mark.parametrize("role", BUNDLED_ROLES)
@pytest.mark.parametrize("variant", ["fp32", "fp16", "int8_tensorrt"])
def test_find_violations_bundled_graph_yields_nothing(role, variant):
    model = load_bundled_graph(role, variant)
    onnx.checker.check_model(model, full_check=True)
    assert list(find_violations(model)) == []


@pytest.mark.parametrize(
    ("modify_model", "expected_message"),
    [
        (lambda model: update_activation_zero_point(model, lambda value: value + 3), "zero point must be 0"),
        (lambda model: update_activation_zero_point(model, lambda value: value.astype(np.uint8)), "not uint8"),
        (lambda model: update_weight_zero_point(model, lambda value: value.astype(np.int32)), "bias"),
        (lambda model: update_activation_scale(model, lambda scale: scale * 0), "scale must be positive"),
        (lambda model: update_activation_scale(model, lambda scale: scale * math.inf), "scale must be positive"),
        (lambda model: update_activation_scale(model, lambda scale: np.tile(scale, 2)), "one scale"),
        (lambda model: find_first_node(model, "QuantizeLinear").input.pop(), "must be constants"),
        (lambda model: find_weight_dequantizer(model).ClearField("attribute"), "along their output channels"),
        (lambda model: replace_op_type(model, "Conv", "QLinearConv"), "no QLinearConv"),
        (lambda model: replace_op_type(model, "Conv", "ConvInteger"), "no ConvInteger"),
        (lambda model: replace_op_type(model, "DequantizeLinear", "Relu"), "only a DequantizeLinear"),
        (cast_input_to_int32, "not cast directly to float"),
        (make_batch_size_dynamic, "no fixed shape"),
    ],
)
def test_find_violations_modified_graph_reports_violated_rule(modify_model, expected_message):
    model = load_bundled_graph("eyes", "int8_tensorrt")
    modify_model(model)
    assert expected_message in " ".join(find_violations(model))


def test_find_violations_default_quantizer_output_reports_zero_point_and_bias(tmp_path, eye_crops):
    quantized_path = tmp_path / "quantized.onnx"
    quantize_static(load_bundle().eyes.get_path(), quantized_path, CalibrationCropReader(eye_crops.calibration[:5]))
    violations = " ".join(find_violations(onnx.load(quantized_path)))
    assert "zero point must be 0" in violations
    assert "bias must stay in float" in violations
