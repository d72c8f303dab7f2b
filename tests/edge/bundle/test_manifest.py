import shutil

import pytest

from edge import DmsError, FaceTracker
from edge.bundle.manifest import DEFAULT_BUNDLE_DIRECTORY, compute_checksum, load_bundle
from tests.support import edit_manifest


@pytest.fixture
def bundle_directory(tmp_path):
    return shutil.copytree(DEFAULT_BUNDLE_DIRECTORY, tmp_path / "bundle")


def test_bundle_with_missing_sections_uses_the_bundled_models(bundle_directory, tracker, front):
    edit_manifest(
        bundle_directory, lambda manifest: [manifest.pop(name) for name in ("detector", "eyes", "mean_face_mm")]
    )
    for path in (bundle_directory, str(bundle_directory / "manifest.yaml")):
        (face,) = FaceTracker(models=path, backend="onnxruntime", precision="fp32").detect(front)
        assert face.angles_deg == tracker.detect(front)[0].angles_deg


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda path: path.unlink(), "No such file"),
        (lambda path: path.write_bytes(b""), "checksum"),
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), "checksum"),
    ],
)
def test_bundle_with_corrupt_graph_names_the_file(bundle_directory, corrupt, message):
    corrupt(load_bundle(bundle_directory).face.get_path())
    with pytest.raises(DmsError, match=f"face.*onnx.*{message}"):
        FaceTracker(models=bundle_directory, precision="fp32")


def test_bundle_with_non_onnx_file_names_the_file(bundle_directory):
    (bundle_directory / "other.onnx").write_bytes(b"not a graph")
    edit_manifest(
        bundle_directory,
        lambda manifest: manifest["face"]["files"].update(
            fp32={"path": "other.onnx", "sha256": compute_checksum(b"not a graph")}
        ),
    )
    with pytest.raises(DmsError, match=r"other\.onnx cannot be loaded"):
        FaceTracker(models=bundle_directory)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda manifest: manifest.update(format_version=3, new_key=1), "Upgrade edge-dms"),
        (lambda manifest: manifest.update(Face=manifest.pop("face")), "unknown field `Face`"),
        (lambda manifest: manifest["face"].update(crop_margin="wide"), r"face\.crop_margin"),
        (lambda manifest: manifest["face"]["input"].update(width_px=64), r"needs 'pixels' as uint8 \[1, 1, 96, 64\]"),
        (lambda manifest: manifest["face"]["outputs"].pop("rotation"), "no output .* means rotation_6d_in_crop"),
        (
            lambda manifest: manifest["eyes"].update(files=manifest["face"]["files"]),
            r"needs 'pixels' as uint8 \[2, 1, 32, 32\]",
        ),
        (lambda manifest: manifest["face"]["input"].update(pixels="bgr_uint8"), "only `landmarks` and `pose`"),
        (lambda manifest: manifest["mean_face_mm"].pop(), "mean_face_mm"),
        (lambda manifest: manifest.clear(), "format_version"),
    ],
)
def test_bundle_with_invalid_manifest_names_the_problem(bundle_directory, change, message):
    edit_manifest(bundle_directory, change)
    with pytest.raises(DmsError, match=message):
        FaceTracker(models=bundle_directory)


def test_manifest_with_quoted_format_version_loads(bundle_directory):
    edit_manifest(bundle_directory, lambda manifest: manifest.update(format_version="2"))
    assert load_bundle(bundle_directory).face.entry == load_bundle().face.entry


def test_bundle_path_without_manifest_raises(tmp_path):
    with pytest.raises(DmsError, match="not a model bundle"):
        FaceTracker(models=tmp_path / "missing")


def test_bundled_models_contain_no_build_machine_paths():
    for path in DEFAULT_BUNDLE_DIRECTORY.iterdir():
        assert b"site-packages" not in path.read_bytes()
