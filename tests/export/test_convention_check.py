import re

import numpy as np
import pytest

from dms_export.convention_check import check_external_model
from edge import DmsError
from edge.bundle.manifest import load_bundle
from tests.export.stub_models import FACE_MARGIN, MARGIN_OPTION, STUB_CASES, StubModel
from tests.export.support import load_external_model


@pytest.fixture
def faces(calibration_data):
    """A subset of the reference faces, which keeps the check fast."""
    return calibration_data.reference_faces[:6]


@pytest.mark.slow
@pytest.mark.parametrize("case_name", [name for name, case in STUB_CASES.items() if case.required_options])
def test_check_wrong_conventions_suggests_required_options(tmp_path, calibration_data, case_name):
    case = STUB_CASES[case_name]
    model = load_external_model(case.build_model().save_to(tmp_path / "model.onnx"), MARGIN_OPTION)
    with pytest.raises(DmsError, match=f"The suggested fix is `{re.escape(case.required_options)}`"):
        check_external_model(model, calibration_data.reference_faces[:8])


@pytest.mark.slow
@pytest.mark.parametrize("case_name", STUB_CASES)
def test_check_correct_conventions_passes(tmp_path, calibration_data, case_name):
    case = STUB_CASES[case_name]
    path = case.build_model().save_to(tmp_path / "model.onnx")
    model = load_external_model(path, f"{MARGIN_OPTION} {case.required_options}")
    assert "off by" in check_external_model(model, calibration_data.reference_faces[:8])["check"]


def test_check_approximate_margin_passes(tmp_path, faces):
    model = load_external_model(StubModel().add_points_output().save_to(tmp_path / "model.onnx"))
    assert model.conventions.margin != FACE_MARGIN
    assert "off by" in check_external_model(model, faces)["check"]


def test_check_wrong_margin_suggests_nearby_margin(tmp_path, faces):
    model = load_external_model(StubModel().add_points_output().save_to(tmp_path / "model.onnx"), "--margin=2.6")
    with pytest.raises(DmsError, match=r"fix is `--margin=1\.[25]`"):
        check_external_model(model, faces)


def test_check_uint8_input_passes(faces):
    model = load_external_model(load_bundle().face.get_path(), f"{MARGIN_OPTION} --point-units=centred")
    assert "off by" in check_external_model(model, faces)["check"]


def test_check_constant_output_fails_without_suggestion(tmp_path, calibration_data, faces):
    mean_points = np.mean([face.box.from_image(face.points_px) for face in calibration_data.reference_faces], axis=0)
    stub = StubModel()
    stub.add_output(stub.add_node("Add", stub.add_node("Mul", "points", 1e-6), mean_points / FACE_MARGIN + 0.5))
    model = load_external_model(stub.save_to(tmp_path / "model.onnx"), MARGIN_OPTION)
    with pytest.raises(DmsError, match="no common convention fixes that"):
        check_external_model(model, faces)


@pytest.mark.parametrize(
    ("build_model", "expected_message"),
    [
        (lambda: StubModel().add_angles_output(factors=[0.65] * 3), r"yaw changes by 0\.6"),
        (lambda: StubModel().add_angles_output(factors=(1, 0, 1)), r"pitch changes by -?0\.0"),
        (lambda: StubModel().add_points_output(scale=1.13), r"faces are 1\.1\d× their true size"),
    ],
    ids=["attenuated_angles", "constant_pitch", "enlarged_points"],
)
def test_check_invalid_gain_with_small_mean_error_fails(tmp_path, faces, build_model, expected_message):
    model = load_external_model(build_model().save_to(tmp_path / "model.onnx"), MARGIN_OPTION)
    with pytest.raises(DmsError, match=expected_message):
        check_external_model(model, faces)


def test_check_pose_model_on_frontal_faces_requests_rotated_heads(tmp_path, calibration_data):
    frontal_faces = [face._replace(view_rotation=np.eye(3)) for face in calibration_data.reference_faces]
    model = load_external_model(StubModel().add_angles_output().save_to(tmp_path / "model.onnx"))
    with pytest.raises(DmsError, match="Add --images of heads rotated"):
        check_external_model(model, frontal_faces)
