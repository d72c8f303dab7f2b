import importlib.util
import io
import shutil
from contextlib import redirect_stdout
from pathlib import Path
from typing import NamedTuple

import cv2
import msgspec
import numpy as np
import pytest

from dms_export.cli import main
from edge import FaceTracker
from edge.bundle import writer
from edge.bundle.manifest import DEFAULT_BUNDLE_DIRECTORY, load_bundle, read_manifest
from tests import environments
from tests.benchmarks.support import score_dataset
from tests.export.stub_models import MARGIN_OPTION, StubModel
from tests.support import DATA_DIRECTORY, PORTRAIT_CLIP, needs_data, parse_records, run_dms

ALL_VARIANTS = {"fp32", "fp16", "int8", "int8_tensorrt"}


class ExternalExport(NamedTuple):
    source_directory: Path
    bundle_directory: Path
    landmarks_report: str
    pose_report: str


def run_export(*args):
    return main([str(arg) for arg in args])


def capture_export_report(*args):
    with redirect_stdout(io.StringIO()) as stdout:
        exit_status = run_export(*args)
    assert exit_status == 0
    return stdout.getvalue()


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def save_pfld_model(directory):
    return StubModel().add_points_output("wflw").save_to(directory / "[pfld].onnx")


@pytest.fixture
def existing_bundle(tmp_path):
    return shutil.copytree(DEFAULT_BUNDLE_DIRECTORY, tmp_path / "existing")


@pytest.fixture(scope="module")
def external_export(tmp_path_factory, image_directory):
    """An external landmark model and an external pose model, exported one after the other to one new bundle."""
    source_directory = tmp_path_factory.mktemp("external")
    bundle_directory = source_directory / "new/bundle"
    pose_path = StubModel().add_bins_output().save_to(source_directory / "pose.onnx")
    common_args = ("--images", image_directory, "--out", bundle_directory)
    landmarks_report = capture_export_report(save_pfld_model(source_directory), *common_args, "--licence", "MIT")
    pose_report = capture_export_report(pose_path, *common_args, MARGIN_OPTION, "--licence", "Apache-2.0")
    return ExternalExport(source_directory, bundle_directory, landmarks_report, pose_report)


@pytest.fixture(scope="module")
def portrait_records():
    return parse_records(run_dms("run", PORTRAIT_CLIP, "--jsonl", "-").stdout)


@pytest.mark.slow
def test_export_external_models_reports_conventions_and_metrics(external_export):
    report = external_export.landmarks_report
    assert "assumed: --channels=bgr --mean=0 --std=255 --margin=1.2 --layout=wflw" in report
    for expected_text in ("landmarks [1, 196]", "ignored: ", "size, MB", "latency", "drift: points"):
        assert expected_text in report
    assert "given: --margin=1.3" in external_export.pose_report


@pytest.mark.slow
def test_export_two_external_models_writes_one_bundle(external_export):
    manifest = read_manifest(external_export.bundle_directory)
    bundle = load_bundle(external_export.bundle_directory)
    assert manifest.licence == "MIT; Apache-2.0"
    assert manifest.face is None
    assert set(bundle.landmarks.variants) == ALL_VARIANTS
    assert set(bundle.pose.variants) == ALL_VARIANTS


@pytest.mark.slow
def test_export_external_model_writes_stable_provenance_keys(external_export):
    provenance = read_manifest(external_export.bundle_directory).pose.provenance
    assert set(provenance) == {"file", "sha256", "input", "outputs", "ignored", "given", "assumed", "export", "licence"}
    assert set(provenance["export"]) == {"check", "images", "fp16", "int8", "int8_tensorrt"}
    assert set(provenance["export"]["int8"]) == {"drift", "sensitive_layers"}
    assert set(provenance["export"]["int8"]["drift"]) == {"rotation, °"}


@pytest.mark.slow
def test_export_external_models_stores_no_local_path(external_export):
    for content in read_files(external_export.bundle_directory).values():
        assert str(external_export.source_directory).encode() not in content


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["auto", "int8"])
def test_dms_run_with_exported_external_models_matches_bundled_yaw(external_export, portrait_records, precision):
    bundle_directory = external_export.bundle_directory
    result = run_dms("run", PORTRAIT_CLIP, "--models", bundle_directory, "--precision", precision, "--jsonl", "-")
    assert "has no face, so the bundled one is used" in result.stderr
    yaw_errors_deg = [
        abs(record["face"]["yaw_deg"] - expected_record["face"]["yaw_deg"])
        for record, expected_record in zip(parse_records(result.stdout), portrait_records, strict=True)
    ]
    assert np.mean(yaw_errors_deg) < 1


@pytest.mark.slow
def test_tensorrt_with_exported_external_models_builds_gpu_variants(external_export):
    bundle = load_bundle(external_export.bundle_directory)
    expected_results = {
        str(model.get_path(variant)): True
        for model in (bundle.landmarks, bundle.pose)
        for variant in ("fp32", "fp16", "int8_tensorrt")
    }
    assert environments.build_with_tensorrt_rtx(expected_results) == expected_results


@pytest.mark.slow
def test_export_bundle_in_place_replaces_graphs_and_keeps_user_files(existing_bundle, image_directory):
    shutil.copy(load_bundle().eyes.get_path(), existing_bundle / "user.onnx")
    assert run_export(existing_bundle, "--images", image_directory, "--out", existing_bundle) == 0
    bundle = load_bundle(existing_bundle, identity=True)
    graph_filenames = {model.get_path(variant).name for model in bundle.models for variant in model.variants}
    assert set(read_files(existing_bundle)) == {*graph_filenames, "manifest.yaml", "user.onnx"}
    assert bundle.face.get_path("int8").name != load_bundle().face.get_path("int8").name
    assert read_manifest(existing_bundle).mean_face_mm == read_manifest(DEFAULT_BUNDLE_DIRECTORY).mean_face_mm


def test_export_rejected_model_leaves_bundle_unchanged(tmp_path, existing_bundle, image_directory, capsys):
    model_path = StubModel().add_angles_output(factors=(1, 1, -1)).save_to(tmp_path / "model.onnx")
    assert run_export(model_path, "--images", image_directory, "--out", existing_bundle, MARGIN_OPTION) == 1
    assert "`--angles=yaw,pitch,-roll`" in capsys.readouterr().err
    assert read_files(existing_bundle) == read_files(DEFAULT_BUNDLE_DIRECTORY)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("{tmp}/missing.onnx --images {images} --out {tmp}/bundle", "missing.onnx does not exist"),
        ("{model} --images {tmp}/missing --out {tmp}/bundle", "missing is not a file or directory"),
        ("{model} --images {tmp}/empty --out {tmp}/bundle", "contains no images or videos"),
        ("{model} --images {tmp}/no_faces --out {tmp}/bundle", "only 0 of the 1 images"),
        ("{model} --images {model} --out {tmp}/bundle", "not a video"),
        ("{model} --images {images} --out {model}", "is a file"),
        ("{model} --images {images} --out {model}/bundle", "is a file"),
        ("{default_bundle} --images {images} --out {tmp}/bundle --std=1", "--std applies only to ONNX files"),
        ("engine {tmp}/empty", "not a model bundle"),
    ],
)
def test_export_invalid_input_prints_one_line_and_writes_nothing(
    tmp_path, image_directory, capsys, arguments, expected_message
):
    (tmp_path / "empty").mkdir()
    (tmp_path / "no_faces").mkdir()
    (tmp_path / "no_faces/cycle").symlink_to(".")
    cv2.imwrite(str(tmp_path / "no_faces/1.JPG"), np.zeros((90, 120), np.uint8))
    command_line = arguments.format(
        tmp=tmp_path, model=save_pfld_model(tmp_path), images=image_directory, default_bundle=DEFAULT_BUNDLE_DIRECTORY
    )
    assert run_export(*command_line.split()) == 1
    (error_line,) = capsys.readouterr().err.splitlines()
    assert expected_message in error_line
    assert not (tmp_path / "bundle").exists()


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("--std", "0"),
        ("--mean", "1,2"),
        ("--mean", "nan"),
        ("--angles", "yaw,yaw,roll"),
        ("--axes", "y,x,z"),
        ("--margin", "x"),
    ],
)
def test_export_invalid_option_value_names_option_and_value(capsys, option, value):
    with pytest.raises(SystemExit):
        run_export("model", "--images", "images", "--out", "out", f"{option}={value}")
    error_line = capsys.readouterr().err.splitlines()[-1]
    assert f"argument {option}: " in error_line
    assert repr(value) in error_line
    assert "parse_" not in error_line  # argparse's fallback message names the parser function.


def test_export_missing_extra_prints_install_command(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    assert run_export("model", "--images", tmp_path, "--out", tmp_path) == 1
    assert 'pip install ".[export]"' in capsys.readouterr().err


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), KeyboardInterrupt()])
@pytest.mark.parametrize("failing_filename_part", ["fp16", "manifest"])
def test_save_bundle_write_failure_leaves_bundle_unchanged(existing_bundle, monkeypatch, error, failing_filename_part):
    original_save_bytes = writer.save_bytes

    def save_bytes_or_fail(path, content):
        if failing_filename_part in path.name:
            raise error
        original_save_bytes(path, content)

    monkeypatch.setattr(writer, "save_bytes", save_bytes_or_fail)
    network = writer.NewNetwork("eyes", msgspec.to_builtins(load_bundle().eyes.entry), {"fp32": b"a", "fp16": b"b"})
    with pytest.raises(type(error)):
        writer.save_bundle(existing_bundle, [network], None)
    assert read_files(existing_bundle) == read_files(DEFAULT_BUNDLE_DIRECTORY)


def test_save_bundle_replaced_network_replaces_only_its_licence(existing_bundle):
    eyes = load_bundle().eyes
    network = writer.NewNetwork("eyes", msgspec.to_builtins(eyes.entry), {"fp32": eyes.read_graph()})
    for licence in ("GPL", "MIT"):
        writer.save_bundle(existing_bundle, [network], licence)
    assert read_manifest(existing_bundle).licence == f"{read_manifest(DEFAULT_BUNDLE_DIRECTORY).licence}; MIT"


def test_default_bundle_every_network_has_all_variants_and_export_record():
    for model in load_bundle().models:
        assert set(model.variants) == ALL_VARIANTS
        assert ALL_VARIANTS - {"fp32"} < set(model.entry.provenance["export"])


@needs_data
@pytest.mark.slow
@pytest.mark.parametrize(
    ("dataset", "metric", "tolerance"), [("300w_common", "nme_percent", 0.1), ("aflw2000_half", "mae_deg", 0.15)]
)
def test_default_bundle_at_int8_matches_fp32_accuracy(dataset, metric, tolerance):
    dataset_directory = DATA_DIRECTORY / "test" / dataset
    fp32_scores = score_dataset(FaceTracker(backend="onnxruntime", precision="fp32"), dataset_directory)
    int8_scores = score_dataset(FaceTracker(backend="onnxruntime", precision="int8"), dataset_directory)
    assert abs(int8_scores[metric] - fp32_scores[metric]) <= tolerance
    assert int8_scores["found_percent"] >= fp32_scores["found_percent"] - 0.5
