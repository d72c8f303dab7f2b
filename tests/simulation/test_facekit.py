import json

import numpy as np
import pytest

from dms_simulation.cli import main
from dms_simulation.head.facekit import PART_FIRST_VERTICES, VERTEX_COUNT, load_facekit
from edge.errors import DmsError


def write_obj(path, positions_cm, extra_lines=()):
    path.write_text("\n".join(["# comment", *(f"v {x} {y} {z}" for x, y, z in positions_cm.tolist()), *extra_lines]))


@pytest.fixture
def clone(tmp_path):
    """FaceKit's layout, with eyeballs of 1.5 cm radius about (±3, 4, 8) cm and every other vertex at (1, 2, 3) cm."""
    directory = tmp_path / "clone" / "FaceXModel"
    directory.mkdir(parents=True)
    positions = np.tile([1.0, 2, 3], (VERTEX_COUNT, 1))
    for side, x_cm in (("L", 3), ("R", -3)):
        start, end = PART_FIRST_VERTICES[f"sclera_{side}"], PART_FIRST_VERTICES[f"iris_{side}"]
        directions = np.random.default_rng(0).normal(size=(end - start, 3))
        positions[start:end] = (x_cm, 4, 8) + 1.5 * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    polygons = ["vt 0 0", "vt 1 0", "vt 1 1", "vt 0 1", "f 1/1 2/2 3/3 4/4", "f 17040/3 17041/2 17042/1"]
    write_obj(directory / "generic_neutral_mesh.obj", positions, polygons)
    write_obj(directory / "identity000.obj", positions + np.array([0.1, 0, 0]))
    write_obj(directory / "jawOpen.obj", positions + np.array([0, -0.5, 0.2]))
    (directory / "vertex_indices.json").write_text(json.dumps({"idx_to_landmark_verts": list(range(68))}))
    (directory.parent / "LICENSE").write_text("MIT License")
    return directory.parent


def test_pack_converts_to_head_axes_in_millimetres(clone, tmp_path):
    assert main(["pack", str(clone), "--out", str(tmp_path / "new" / "head.npz")]) == 0
    facekit = load_facekit(tmp_path / "new" / "head.npz")
    assert facekit.neutral[0] == pytest.approx([10, 20, 50], abs=1e-3)
    assert facekit.identity[0, 0].tolist() == [1, 0, 0]
    assert facekit.expression[0, 0].tolist() == [0, 5, -2]
    assert facekit.expression_names.tolist() == ["jawOpen"]
    assert facekit.triangles.tolist() == [[0, 1, 2], [0, 2, 3], [17039, 17040, 17041]]
    assert facekit.triangle_uvs.tolist() == [[0, 1, 2], [0, 2, 3], [2, 1, 0]]
    assert facekit.part_names[facekit.triangle_part].tolist() == ["face", "face", "teeth"]
    assert facekit.licence == "MIT License"


@pytest.mark.parametrize(
    ("file_name", "content", "expected_message"),
    [
        ("jawOpen.obj", "v 1 2 3\n", "has 1 vertices; expected 26719"),
        ("jawOpen.obj", "v 1 2 x\n", "invalid vertex line"),
        ("vertex_indices.json", "{}", "idx_to_landmark_verts"),
    ],
)
def test_pack_with_damaged_file_names_it(clone, tmp_path, capsys, file_name, content, expected_message):
    (clone / "FaceXModel" / file_name).write_text(content)
    assert main(["pack", str(clone), "--out", str(tmp_path / "head.npz")]) == 1
    error = capsys.readouterr().err
    assert file_name in error
    assert expected_message in error
    assert not (tmp_path / "head.npz").exists()


def test_pack_without_clone_gives_clone_command(tmp_path, capsys):
    assert main(["pack", str(tmp_path), "--out", str(tmp_path / "head.npz")]) == 1
    assert "git clone" in capsys.readouterr().err


@pytest.mark.parametrize("command", [["dataset", "--count", "1"], ["scenario", "yawn"]])
def test_render_without_head_gives_pack_command_and_writes_nothing(tmp_path, capsys, command):
    assert main([*command, "--out", str(tmp_path / "out.mp4"), "--head", str(tmp_path / "missing.npz")]) == 1
    assert "dms-simulate pack" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("content", [b"", b"not an archive", b"PK\x05\x06" + bytes(18)])
def test_load_facekit_with_invalid_archive_raises(tmp_path, content):
    (tmp_path / "head.npz").write_bytes(content)
    with pytest.raises(DmsError, match="invalid head model"):
        load_facekit(tmp_path / "head.npz")
