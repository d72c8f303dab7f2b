"""External models with known outputs: the bundled face network, wrapped in the interfaces of public models."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from edge.bundle.manifest import load_bundle

FACE_MARGIN = 1.3  # This is the crop margin of the bundled face network.
MARGIN_OPTION = f"--margin={FACE_MARGIN}"
INPUT_NAME = "input.1"

_INPUT_SIZE_PX = 112
_PORTRAIT_CROP_STD = 39  # This is the standard deviation of the grey levels in a crop of the portrait clip.
_IMAGENET_MEAN = (123.675, 116.28, 103.53)
_IMAGENET_STD = (58.395, 57.12, 57.375)
_GREY_WEIGHTS = {"grey": [1], "bgr": [0.114, 0.587, 0.299], "rgb": [0.299, 0.587, 0.114]}
_ANGLE_NAMES = ("yaw", "pitch", "roll")
_NOSE_TIP_INDEX = 30

# Each value is (point count, indices of iBUG's 68 points). The indices were transcribed from each layout's published
# diagram, independently of the table under test.
_OUTLINE_INDICES = range(0, 33, 2)
_LIP_INDICES_OF_106 = range(84, 104)
_LAYOUTS = {
    "ibug": (68, list(range(68))),
    "wflw": (98, [
        *_OUTLINE_INDICES, 33, 34, 35, 36, 37, 42, 43, 44, 45, 46, *range(51, 60),
        60, 61, 63, 64, 65, 67, 68, 69, 71, 72, 73, 75, *range(76, 96),
    ]),
    "lapa": (106, [
        *_OUTLINE_INDICES, 33, 34, 35, 36, 37, 42, 43, 44, 45, 46, 51, 52, 53, 54, 58, 59, 60, 61, 62,
        66, 67, 69, 70, 71, 73, 75, 76, 78, 79, 80, 82, *_LIP_INDICES_OF_106,
    ]),
    "sensetime": (106, [*_OUTLINE_INDICES, *range(33, 64), *_LIP_INDICES_OF_106]),
}  # fmt: skip


class StubModel:
    """Builds a model in the style of old exporters: opset 9, a dynamic batch size, and weights listed as inputs.

    The tensors "points" and "rotation" hold the face network's results. Each `add_*_output` method returns `self`.
    """

    def __init__(self, channels="bgr", mean=(0,), std=(255,), channels_last=False, size=_INPUT_SIZE_PX):
        face_network = load_bundle().face
        face_model = onnx.load(face_network.get_path())
        self._nodes = []
        self._weights = list(face_model.graph.initializer)
        self._outputs = []
        self._last_dimensions = {
            tensor.name: tensor.type.tensor_type.shape.dim[-1].dim_value
            for tensor in onnx.shape_inference.infer_shapes(face_model).graph.value_info
        }
        channel_count = 1 if channels == "grey" else 3
        shape = ["n", size, size, channel_count] if channels_last else ["n", channel_count, size, size]
        self._input = helper.make_tensor_value_info(INPUT_NAME, TensorProto.FLOAT, shape)

        image = self.add_node("Transpose", INPUT_NAME, perm=(0, 3, 1, 2)) if channels_last else INPUT_NAME
        image = self.add_node("Mul", image, np.reshape(std, (-1, 1, 1)))
        image = self.add_node("Add", image, np.reshape(mean, (-1, 1, 1)))
        image = self.add_node("Mul", image, np.reshape(_GREY_WEIGHTS[channels], (-1, 1, 1)))
        grey = self.add_node("ReduceSum", image, axes=[1])
        resize_matrix = cv2.resize(np.eye(_INPUT_SIZE_PX), (face_network.entry.input.width_px, _INPUT_SIZE_PX))
        grey = self.add_node("MatMul", resize_matrix.T, self.add_node("MatMul", grey, resize_matrix))

        # Public models do not standardize each crop, so a wrong normalization must degrade this model's outputs too.
        _, standardize_node, *body_nodes = face_model.graph.node
        centered = self.add_node(
            "Div", self.add_node("Sub", grey, self.add_node("ReduceMean", grey)), _PORTRAIT_CROP_STD
        )
        variance = self.add_node("ReduceMean", self.add_node("Mul", centered, centered))
        self.add_node("Mul", centered, self.add_node("Mul", variance, variance), name=standardize_node.output[0])
        for node in body_nodes:
            self._add_as_opset_9(node)
        # PFLD also outputs a feature map.
        self.add_output(next(node for node in body_nodes if node.op_type == "Add").output[0])

    def add_node(self, op_type, *inputs, name=None, **attributes):
        """Append a node and return the name of its output. Each of `inputs` is a tensor name or a constant."""
        input_names = [value if isinstance(value, str) else self._add_constant(value, op_type) for value in inputs]
        output_name = name or f"t{len(self._nodes)}"
        self._nodes.append(helper.make_node(op_type, input_names, [output_name], **attributes))
        return output_name

    def add_output(self, tensor, name=None):
        output_name = self.add_node("Identity", tensor, name=name)
        self._outputs.append(helper.make_tensor_value_info(output_name, TensorProto.FLOAT, None))
        return self

    def add_points_output(self, layout="ibug", scale=1.0, offset=0.5, shape=(1, -1), order="xy", name="landmarks"):
        point_count, ibug_indices = _LAYOUTS[layout]
        source_indices = np.full(point_count, _NOSE_TIP_INDEX)  # The points that iBUG lacks repeat the nose tip.
        source_indices[ibug_indices] = range(68)
        points = self.add_node("Gather", "points", source_indices, axis=1)
        points = self.add_node("Add", self.add_node("Mul", points, scale), offset)
        if order == "yx":
            points = self.add_node("Gather", points, [1, 0], axis=2)
        elif order == "planar":
            points = self.add_node("Transpose", points, perm=(0, 2, 1))
        return self.add_output(self.add_node("Reshape", points, shape), name)

    def add_angles_output(self, order=(0, 1, 2), factors=(1, 1, 1), yaw_first=False):
        angles_deg = self.add_node("Gather", self._add_euler_angles_deg(yaw_first), order, axis=1)
        return self.add_output(self.add_node("Mul", angles_deg, factors), "pose")

    def add_bins_output(self, angle_names=_ANGLE_NAMES, softmax=False):
        """Add one output of Hopenet's 66 bins for each of `angle_names`."""
        angles_deg = self._add_euler_angles_deg(yaw_first=False)
        for name in angle_names:
            angle_deg = self.add_node("Gather", angles_deg, [_ANGLE_NAMES.index(name)], axis=1)
            distance_deg = self.add_node("Sub", angle_deg, np.arange(66) * 3 - 99)
            logits = self.add_node("Mul", self.add_node("Mul", distance_deg, distance_deg), -0.02)
            self.add_output(self.add_node("Softmax", logits) if softmax else logits, f"fc_{name}")
        return self

    def add_sixdrepnet_output(self, as_matrix):
        """Add 6DRepNet's rotation, which is Rz(roll) · Ry(yaw) · Rx(pitch) of the AFLW2000 angles."""
        axis_flip = np.diag([1, -1, -1])
        matrix = self.add_node("MatMul", self.add_node("MatMul", axis_flip, self._add_transposed_rotation()), axis_flip)
        rotation_6d = self.add_node("Gather", self.add_node("Flatten", matrix), [0, 3, 6, 1, 4, 7], axis=1)
        return self.add_output(matrix if as_matrix else rotation_6d, "pose")

    def add_opencv_6d_output(self):
        return self.add_output("rotation", "pose")

    def save_to(self, path):
        """Write the model to `path`, and return `path`."""
        weight_inputs = [
            helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims) for tensor in self._weights
        ]
        graph = helper.make_graph(self._nodes, "stub", [self._input, *weight_inputs], self._outputs, self._weights)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 9)], ir_version=3), path)
        return path

    def _add_transposed_rotation(self):
        """Add the transpose of the rotation matrix that the 6D tensor "rotation" represents."""
        x_axis = self._add_normalization(self.add_node("Gather", "rotation", [0, 1, 2], axis=1))
        second_column = self.add_node("Gather", "rotation", [3, 4, 5], axis=1)
        z_axis = self._add_normalization(self._add_cross_product(x_axis, second_column))
        y_axis = self._add_cross_product(z_axis, x_axis)
        return self.add_node("Reshape", self.add_node("Concat", x_axis, y_axis, z_axis, axis=1), [1, 3, 3])

    def _add_normalization(self, vector):
        return self.add_node("Div", vector, self.add_node("ReduceL2", vector, axes=[1]))

    def _add_cross_product(self, left, right):
        left_yzx = self.add_node("Gather", left, [1, 2, 0], axis=1)
        left_zxy = self.add_node("Gather", left, [2, 0, 1], axis=1)
        right_yzx = self.add_node("Gather", right, [1, 2, 0], axis=1)
        right_zxy = self.add_node("Gather", right, [2, 0, 1], axis=1)
        return self.add_node(
            "Sub", self.add_node("Mul", left_yzx, right_zxy), self.add_node("Mul", left_zxy, right_yzx)
        )

    def _add_euler_angles_deg(self, yaw_first):
        """Add a tensor of yaw, pitch and roll."""
        column_major_matrix = self.add_node("Flatten", self._add_transposed_rotation())

        def add_element(row, column):
            return self.add_node("Gather", column_major_matrix, [3 * column + row], axis=1)

        def add_arctangent(numerator, denominator):
            return self.add_node("Atan", self.add_node("Div", numerator, denominator))

        if yaw_first:
            yaw = add_arctangent(add_element(0, 2), add_element(2, 2))
            pitch = self.add_node("Asin", add_element(1, 2))
            roll = add_arctangent(add_element(1, 0), add_element(1, 1))
        else:
            yaw = self.add_node("Asin", add_element(0, 2))
            pitch = add_arctangent(add_element(1, 2), add_element(2, 2))
            roll = add_arctangent(self.add_node("Neg", add_element(0, 1)), add_element(0, 0))
        return self.add_node("Mul", self.add_node("Concat", yaw, pitch, roll, axis=1), 180 / np.pi)

    def _add_constant(self, values, op_type):
        name = f"c{len(self._weights)}"
        dtype = np.int64 if op_type in ("Gather", "Reshape") else np.float32
        self._weights.append(numpy_helper.from_array(np.array(values, dtype), name))
        return name

    def _add_as_opset_9(self, node):
        """Append the opset 9 equivalent of `node`."""
        (output_name,) = node.output
        if node.op_type == "GridSample":
            self._add_grid_sample(*node.input, output_name)
        elif node.op_type == "Resize":
            self.add_node("Upsample", node.input[0], [1, 1, 2, 2], name=output_name)
        elif node.op_type == "ReduceSum":
            self.add_node("ReduceSum", node.input[0], name=output_name, axes=[1], keepdims=0)
        else:
            inputs = list(node.input)
            if node.op_type == "Gemm" and len(inputs) == 2:  # Opset 9 requires a bias.
                inputs.append(np.zeros(self._last_dimensions[output_name]))
            attributes = {
                attribute.name: helper.get_attribute_value(attribute)
                for attribute in node.attribute
                if attribute.name not in ("allowzero", "training_mode")  # Later opsets introduced these.
            }
            self.add_node(node.op_type, *inputs, name=output_name, **attributes)

    def _add_grid_sample(self, image, grid, output_name):
        """Add bilinear sampling, as a sum of pixels weighted by a triangular kernel around each point of `grid`."""
        size_px = self._last_dimensions[image]

        def add_kernel_weights(axis):
            coordinates = self.add_node("Reshape", self.add_node("Gather", grid, [axis], axis=3), [1, 68])
            coordinates_px = self.add_node("Mul", coordinates, size_px / 2)
            pixel_centers_px = np.arange(size_px)[:, None] - (size_px - 1) / 2
            distance_px = self.add_node("Abs", self.add_node("Sub", coordinates_px, pixel_centers_px))
            return self.add_node("Relu", self.add_node("Sub", 1, distance_px))

        weighted_pixels = self.add_node("Mul", self.add_node("Unsqueeze", image, axes=[4]), add_kernel_weights(0))
        rows = self.add_node("ReduceSum", weighted_pixels, axes=[3], keepdims=0)
        self.add_node("ReduceSum", self.add_node("Mul", rows, add_kernel_weights(1)), axes=[2], name=output_name)


class StubCase(NamedTuple):
    build_model: Callable[[], StubModel]
    required_options: str = ""
    """The options with which the model's conventions differ from the defaults."""


STUB_CASES = {
    "pfld": StubCase(lambda: StubModel().add_points_output()),
    "98_points_with_angles": StubCase(lambda: StubModel().add_angles_output().add_points_output("wflw")),
    "106_points_grey_input": StubCase(lambda: StubModel("grey").add_points_output("lapa", shape=(1, 106, 2))),
    "106_points_sensetime": StubCase(lambda: StubModel().add_points_output("sensetime"), "--layout=sensetime"),
    "channels_last_dynamic_size": StubCase(lambda: StubModel(channels_last=True, size="side").add_points_output()),
    "planar_inferred_from_shape": StubCase(lambda: StubModel().add_points_output(order="planar", shape=(1, 2, 68))),
    "planar_flat": StubCase(lambda: StubModel().add_points_output(order="planar"), "--point-order=planar"),
    "yx_in_pixels": StubCase(
        lambda: StubModel().add_points_output(scale=112, offset=56, order="yx"), "--point-order=yx --point-units=pixels"
    ),
    "signed_input_and_points": StubCase(
        lambda: StubModel(mean=[127.5], std=[127.5]).add_points_output(scale=2, offset=0),
        "--mean=127.5 --std=127.5 --point-units=signed",
    ),
    "unnormalized_input": StubCase(lambda: StubModel(std=[1]).add_points_output(), "--std=1"),
    "euler_angles": StubCase(lambda: StubModel().add_angles_output()),
    "radians_pitch_yaw_roll": StubCase(
        lambda: StubModel().add_angles_output(order=(1, 0, 2), factors=np.radians([1, 1, 1])),
        "--angles=pitch,yaw,roll --angle-units=radians",
    ),
    "negated_yaw": StubCase(lambda: StubModel().add_angles_output(factors=(-1, 1, 1)), "--angles=-yaw,pitch,roll"),
    "negated_pitch": StubCase(lambda: StubModel().add_angles_output(factors=(1, -1, 1)), "--angles=yaw,-pitch,roll"),
    "negated_roll": StubCase(lambda: StubModel().add_angles_output(factors=(1, 1, -1)), "--angles=yaw,pitch,-roll"),
    # Rotating and mirroring the image cannot reveal this pair of signs without a reference pose.
    "negated_yaw_and_pitch": StubCase(
        lambda: StubModel().add_angles_output(factors=(-1, -1, 1)), "--angles=-yaw,-pitch,roll"
    ),
    "yaw_first_euler_order": StubCase(lambda: StubModel().add_angles_output(yaw_first=True), "--euler=yaw-first"),
    "hopenet": StubCase(
        lambda: StubModel(mean=_IMAGENET_MEAN, std=_IMAGENET_STD).add_bins_output(),
        "--mean=123.675,116.28,103.53 --std=58.395,57.12,57.375",
    ),
    "softmax_bins_ordered_by_name": StubCase(
        lambda: StubModel().add_bins_output(("roll", "yaw", "pitch"), softmax=True)
    ),
    "sixdrepnet_6d": StubCase(lambda: StubModel().add_sixdrepnet_output(as_matrix=False)),
    "sixdrepnet_matrix": StubCase(lambda: StubModel().add_sixdrepnet_output(as_matrix=True)),
    "6d_in_opencv_axes": StubCase(
        lambda: StubModel().add_opencv_6d_output(), "--axes=x,y,z --direction=head-to-camera"
    ),
}
