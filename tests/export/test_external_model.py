import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from dms_common import onnx_graph
from dms_common.landmark_layouts import LAYOUTS
from dms_export.tensorrt_rules import find_violations
from edge import DmsError, FaceTracker
from edge.bundle.manifest import load_bundle
from edge.bundle.writer import save_bundle
from edge.geometry import landmarks, rotation
from edge.geometry.camera import Camera
from edge.geometry.position import PnpSolver
from tests.export.stub_models import INPUT_NAME, MARGIN_OPTION, STUB_CASES, StubModel
from tests.export.support import load_external_model
from tests.support import LEFT_S, transform_image


def create_tracker(bundle_directory, *models):
    save_bundle(bundle_directory, [model.build_network() for model in models], None)
    return FaceTracker(models=bundle_directory, backend="onnxruntime", precision="fp32")


def serialize_single_node_model(input_shapes, op_type="Identity", data_type=TensorProto.FLOAT):
    inputs = [helper.make_tensor_value_info(f"x{index}", data_type, shape) for index, shape in enumerate(input_shapes)]
    output = helper.make_tensor_value_info("y", data_type, None)
    graph = helper.make_graph([helper.make_node(op_type, ["x0"], ["y"])], "single_node", inputs, [output])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7).SerializeToString()


@pytest.fixture(scope="module")
def rotated_image(portrait_at):
    image, _ = transform_image(portrait_at(LEFT_S), clockwise_deg=25)
    return image


@pytest.fixture
def external_data_model_path(tmp_path):
    """A model whose weights are in the file "model.data" beside it."""
    path = StubModel().add_points_output().save_to(tmp_path / "model.onnx")
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="model.data")
    return path


@pytest.mark.parametrize("case_name", STUB_CASES)
def test_tracker_with_correct_conventions_matches_bundled_models(tmp_path, tracker, rotated_image, case_name):
    case = STUB_CASES[case_name]
    path = case.build_model().save_to(tmp_path / "model.onnx")
    model = load_external_model(path, f"{MARGIN_OPTION} {case.required_options}")
    (face,) = create_tracker(tmp_path / "bundle", model).detect(rotated_image)
    (expected_face,) = tracker.detect(rotated_image)
    expected_rotation = expected_face.rotation
    if model.role == "landmarks":  # Without a pose network, the tracker solves the pose from the landmarks.
        camera = Camera.from_default_fov(rotated_image.shape[1], rotated_image.shape[0])
        solver = PnpSolver(load_bundle().mean_face_mm)
        expected_rotation = solver.solve_rotation(camera, expected_face.landmarks, expected_face.rotation)
    assert landmarks.compute_nme_percent(face.landmarks, expected_face.landmarks) < 1.5
    assert rotation.compute_geodesic_deg(face.rotation, expected_rotation) < 1.5
    assert face.eye_states == expected_face.eye_states


@pytest.mark.parametrize(
    "convert_image",
    [lambda bgr: bgr[..., 1], lambda bgr: bgr[..., :1], lambda bgr: bgr[..., [0, 1, 2, 2]]],
    ids=["2d_grey", "1_channel", "4_channels"],
)
def test_tracker_with_landmark_and_pose_models_uses_both_on_any_image_format(tmp_path, rotated_image, convert_image):
    # The zero angles and the offset points distinguish this model's results from those of the face network.
    path = (
        StubModel().add_angles_output(factors=(0, 0, 0)).add_points_output(offset=0.6).save_to(tmp_path / "model.onnx")
    )
    landmark_model = load_external_model(path, MARGIN_OPTION)
    pose_model = load_external_model(path, f"{MARGIN_OPTION} --outputs pose")
    external_tracker = create_tracker(tmp_path / "bundle", landmark_model, pose_model)
    (face,) = external_tracker.detect(convert_image(rotated_image).copy())
    (default_face,) = FaceTracker().detect(rotated_image)
    yaw_deg, pitch_deg, _ = rotation.to_aflw_deg(face.view_rotation)
    assert yaw_deg == pytest.approx(0, abs=1e-3)
    assert pitch_deg == pytest.approx(0, abs=1e-3)
    assert np.linalg.norm((face.landmarks - default_face.landmarks).mean(axis=0)) > 20
    assert external_tracker.update(np.full_like(rotated_image, 90), 0) is None


@pytest.mark.parametrize(
    "build_model",
    [lambda: StubModel().add_points_output(scale=np.nan), lambda: StubModel().add_angles_output(factors=[np.inf] * 3)],
    ids=["nan_points", "infinite_angles"],
)
def test_tracker_with_nonfinite_outputs_returns_no_face(tmp_path, front, build_model):
    model = load_external_model(build_model().save_to(tmp_path / "model.onnx"))
    assert create_tracker(tmp_path / "bundle", model).update(front, 0) is None


def test_build_network_uint8_input_satisfies_tensorrt_rules():
    model = load_external_model(load_bundle().face.get_path(), f"{MARGIN_OPTION} --point-units=centred")
    assert list(find_violations(onnx.load_from_string(model.build_network().graphs["fp32"]))) == []


@pytest.mark.parametrize(("channels", "expected_means"), [("bgr", [1, 0.2, 0]), ("rgb", [0, 0.2, 1])])
def test_build_raw_graph_color_input_uses_declared_channel_order(tmp_path, channels, expected_means):
    stub = StubModel(channels)
    stub.add_output(stub.add_node("ReduceMean", INPUT_NAME, axes=[2, 3], keepdims=0))
    model = load_external_model(stub.save_to(tmp_path / "model.onnx"), f"--channels={channels}")
    blue_image = np.full((1, 112, 112, 3), (255, 51, 0), np.uint8)
    outputs = onnx_graph.create_session(model.build_raw_graph(model.conventions)).run({"dms/pixels": blue_image})
    assert outputs["dms/answer"][0] == pytest.approx(expected_means, abs=1e-3)


@pytest.mark.parametrize("layout_name", LAYOUTS)
def test_layout_ibug_indices_are_68_distinct_valid_indices(layout_name):
    layout = LAYOUTS[layout_name]
    assert len(layout.ibug_indices) == 68
    assert len(set(layout.ibug_indices)) == 68
    assert set(layout.ibug_indices) <= set(range(layout.point_count))


@pytest.mark.parametrize(
    ("make_content", "expected_message"),
    [
        (lambda: b"", "is empty"),
        (lambda: b"version https://git-lfs.github.com/spec/v1\n", "is not an ONNX file"),
        (lambda: load_bundle().face.read_graph()[:-999], "is corrupt"),
        (lambda: load_bundle().face.read_graph("int8"), "already quantized"),
        (lambda: serialize_single_node_model([[1, 3, 64, 64]] * 2), "has 2 inputs"),
        (lambda: serialize_single_node_model([[1, 3, 64, 48]]), r"input shape \[1, 3, 64, 48\].*square"),
        (lambda: serialize_single_node_model([[1, 136]]), r"input shape \[1, 136\]"),
        (lambda: serialize_single_node_model([None]), r"input shape \[\]"),
        (lambda: serialize_single_node_model([[1, 3, 64, 64]], data_type=TensorProto.FLOAT16), "takes float16"),
        (lambda: serialize_single_node_model([[1, 3, 64, 64]], op_type="UnknownOp"), "does not run.*UnknownOp"),
        (lambda: serialize_single_node_model([[1, 3, 64, 64]]), r"outputs: y \[1, 3, 64, 64\].*68, 98 or 106"),
    ],
)
def test_load_unsupported_file_names_file_and_cause(tmp_path, make_content, expected_message):
    path = tmp_path / "model.onnx"
    path.write_bytes(make_content())
    with pytest.raises(DmsError, match=rf"model\.onnx .*{expected_message}"):
        load_external_model(path)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ("", "ambiguous outputs.*Select 1 of them with --outputs"),
        ("--outputs coarse --angles=yaw,roll,pitch", "--angles does not apply"),
        ("--outputs coarse --layout=wflw", "--layout: invalid value 'wflw'.*68 points; expected ibug"),
        ("--outputs coarse --size=96", "takes only 112×112"),
        ("--outputs fine", "no output named 'fine'"),
    ],
)
def test_load_mismatched_options_names_cause(tmp_path, options, expected_message):
    path = StubModel().add_points_output(name="coarse").add_points_output().save_to(tmp_path / "model.onnx")
    with pytest.raises(DmsError, match=expected_message):
        load_external_model(path, options)


def test_load_external_data_embeds_weights(external_data_model_path):
    assert len(load_external_model(external_data_model_path).build_network().graphs["fp32"]) > 500_000


def test_load_missing_external_data_names_remedy(external_data_model_path):
    external_data_model_path.with_name("model.data").unlink()
    with pytest.raises(DmsError, match="Copy that file to the same directory"):
        load_external_model(external_data_model_path)
