"""Bundles in every released format load without loss.

The format 2 bundle was written by release 0.4.0, with stub graphs that have the real input and output shapes.
The format 1 manifest is that of the first bundled models. Their graphs are too large to keep.
"""

import json
import shutil

import msgspec
import pytest
import yaml

from edge import FaceTracker
from edge.bundle.manifest import DEFAULT_BUNDLE_DIRECTORY, ROLES, compute_checksum, load_bundle, read_manifest
from edge.bundle.writer import save_bundle
from tests.support import ROOT, edit_manifest

FORMAT_1_DIRECTORY = ROOT / "tests/fixtures/bundle_format_1"
FORMAT_2_DIRECTORY = ROOT / "tests/fixtures/release_0_4_0/bundle"


@pytest.mark.parametrize("directory", [FORMAT_1_DIRECTORY, FORMAT_2_DIRECTORY], ids=["format-1", "format-2"])
def test_read_manifest_in_released_format_keeps_every_value(directory):
    expected = yaml.safe_load((directory / "manifest.yaml").read_text())
    assert json.loads(msgspec.json.encode(read_manifest(directory))) == expected


def test_load_bundle_in_format_1_exposes_the_stored_values():
    bundle = load_bundle(FORMAT_1_DIRECTORY)
    assert [model.role for model in bundle.models] == ["detector", "face", "eyes"]
    assert {model.directory for model in bundle.models} == {FORMAT_1_DIRECTORY}
    assert bundle.detector.entry.stride_px == 8
    assert bundle.detector.entry.outputs == {"grid": "face_crop_grid"}
    assert bundle.face.entry.crop_margin == 1.3
    assert bundle.face.entry.input.width_px == 112
    assert bundle.face.get_path().name == "face-1cd59cf3.onnx"
    assert bundle.eyes.entry.crop_side_in_face == 0.27
    assert bundle.mean_face_mm[0].tolist() == [-73.0, 5.3, 50.1]
    assert bundle.mean_face_mm[67].tolist() == [-7.8, 69.7, -21.1]


def test_tracker_with_format_1_bundle_runs_its_network(tmp_path, tracker, front):
    def keep_only_eyes(manifest):
        for section in ("detector", "face", "mean_face_mm"):
            del manifest[section]
        manifest["eyes"]["files"]["fp32"]["sha256"] = compute_checksum(graph)

    graph = load_bundle().eyes.read_graph()  # its inputs and outputs are unchanged since format 1
    directory = shutil.copytree(FORMAT_1_DIRECTORY, tmp_path / "bundle")
    (directory / "eyes-3c4963de.onnx").write_bytes(graph)
    edit_manifest(directory, keep_only_eyes)
    (face,) = FaceTracker(models=directory, backend="onnxruntime", precision="fp32").detect(front)
    assert face.eyes_closed == tracker.detect(front)[0].eyes_closed


def test_load_bundle_in_format_2_exposes_the_stored_values():
    bundle = load_bundle(FORMAT_2_DIRECTORY, identity=True)
    assert DEFAULT_BUNDLE_DIRECTORY not in {model.directory for model in bundle.models}
    assert list(bundle.eyes.variants) == ["fp32", "fp16", "int8", "int8_tensorrt"]
    assert bundle.identity.entry.crop_margin == 1.05
    assert bundle.landmarks.entry.crop_margin == 1.2
    assert bundle.landmarks.entry.input.is_color
    assert bundle.pose.entry.crop_margin == 1.5
    assert bundle.mean_face_mm.tolist() == [[index - 34, index % 7 * 10, index % 5 * 5] for index in range(68)]


def test_tracker_with_format_2_bundle_opens_every_network():
    tracker = FaceTracker(models=FORMAT_2_DIRECTORY, backend="onnxruntime", precision="fp32", identity=True)
    assert tuple(tracker.backends) == ROLES


def test_save_bundle_over_format_2_bundle_keeps_every_file(tmp_path):
    directory = shutil.copytree(FORMAT_2_DIRECTORY, tmp_path / "bundle")
    assert tuple(save_bundle(directory, [], licence=None)) == ROLES
    assert {path.name: path.read_bytes() for path in directory.iterdir()} == {
        path.name: path.read_bytes() for path in FORMAT_2_DIRECTORY.iterdir()
    }
