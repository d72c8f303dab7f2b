"""ICT-FaceKit's meshes (USC Institute for Creative Technologies, MIT licence), packed into one .npz file."""

import io
import json
import os
import zipfile
import zlib
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge.array_types import Floats, Indices
from edge.errors import DmsError
from edge.fileio.atomic import save_bytes
from edge.fileio.readers import read_text
from edge.system.cache import get_cache_directory

HEAD_PATH_VARIABLE = "DMS_HEAD_MODEL"
PACK_COMMANDS = "git clone --depth 1 https://github.com/ICT-VGL/ICT-FaceKit && dms-simulate pack ICT-FaceKit"

VERTEX_COUNT = 26719
# Each part's first vertex, from FaceKit's README. A polygon belongs to the part of its highest vertex index.
PART_FIRST_VERTICES = {
    "face": 0, "head_neck": 9409, "mouth_socket": 11248, "eye_socket_L": 13294, "eye_socket_R": 13678,
    "gums_tongue": 14062, "teeth": 17039, "sclera_L": 21451, "iris_L": 22221, "sclera_R": 23021, "iris_R": 23791,
    "lacrimal": 24591, "eye_blend": 24999, "eye_occlusion": 25047, "lashes_L": 25351, "lashes_R": 26035,
}  # fmt: skip

_NEUTRAL_FILE = "generic_neutral_mesh.obj"
_MAX_SOURCE_BYTES = 32 << 20
# FaceKit is in centimetres, with y up and z towards the viewer.
_TO_HEAD_AXES_MM = np.array([10.0, -10.0, -10.0])


@dataclass(frozen=True, eq=False)
class FaceKit:
    """Millimetres in head axes. `identity` and `expression` are offsets from `neutral`. Fields are the file's keys."""

    neutral: Floats
    identity: NDArray[np.float16]
    expression: NDArray[np.float16]
    expression_names: NDArray[np.str_]
    triangles: Indices
    triangle_part: Indices
    part_names: NDArray[np.str_]
    uv: Floats
    triangle_uvs: Indices
    landmarks68: Indices
    licence: NDArray[np.str_]


def get_default_head_path() -> Path:
    return Path(os.environ.get(HEAD_PATH_VARIABLE) or get_cache_directory() / "ict_head.npz")


def load_facekit(path: Path) -> FaceKit:
    if not path.is_file():
        raise DmsError(f"{path}: the head model does not exist. Create it with: {PACK_COMMANDS}")
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            facekit = FaceKit(**{field.name: archive[field.name] for field in fields(FaceKit)})
    except (KeyError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise DmsError(f"{path}: invalid head model ({error}). Create it again with: {PACK_COMMANDS}") from None
    _check_vertex_count(facekit.neutral, path)
    return facekit


def save_facekit(path: Path, facekit: FaceKit) -> None:
    content = io.BytesIO()
    np.savez_compressed(content, **vars(facekit))
    save_bytes(path, content.getvalue())


def pack_facekit(clone_directory: Path) -> FaceKit:
    """Read the OBJ files of a clone of ICT-FaceKit."""
    model_directory = clone_directory / "FaceXModel"
    neutral_path = model_directory / _NEUTRAL_FILE
    if not neutral_path.is_file():
        raise DmsError(
            f"{clone_directory} is not a clone of ICT-FaceKit: {neutral_path} is missing. Run: {PACK_COMMANDS}"
        )
    neutral = _read_positions(neutral_path)
    uv, corners = _read_triangles(neutral_path)
    identity_paths = sorted(model_directory.glob("identity*.obj"))
    expression_paths = sorted(set(model_directory.glob("*.obj")) - {neutral_path, *identity_paths})
    if not identity_paths or not expression_paths:
        raise DmsError(f"{model_directory} lacks identity or expression meshes. Clone ICT-FaceKit again.")
    identity, expression = (
        np.array([_read_positions(path) - neutral for path in paths], np.float16)
        for paths in (identity_paths, expression_paths)
    )
    part_starts = list(PART_FIRST_VERTICES.values())
    # Without the corneas, which are not on the eyeballs' spheres.
    scleras = (
        neutral[PART_FIRST_VERTICES[f"sclera_{side}"] : PART_FIRST_VERTICES[f"iris_{side}"]] for side in ("L", "R")
    )
    origin = np.mean([fit_sphere_center(points[points[:, 2] > points[:, 2].min() + 5]) for points in scleras], axis=0)
    return FaceKit(
        neutral=(neutral - origin).astype(np.float32),
        identity=identity,
        expression=expression,
        expression_names=np.array([path.stem for path in expression_paths]),
        triangles=corners[:, :3].astype(np.uint16),
        triangle_part=(np.searchsorted(part_starts, corners[:, 6], side="right") - 1).astype(np.uint8),
        part_names=np.array(list(PART_FIRST_VERTICES)),
        uv=uv.astype(np.float32),
        triangle_uvs=corners[:, 3:6].astype(np.uint16),
        landmarks68=_read_landmarks(model_directory / "vertex_indices.json"),
        licence=np.array(read_text(clone_directory / "LICENSE", _MAX_SOURCE_BYTES)),
    )


def fit_sphere_center(points: Floats) -> Floats:
    design = np.c_[2 * points, np.ones(len(points))]
    return np.linalg.lstsq(design, (points * points).sum(axis=1), rcond=None)[0][:3]


def _read_records(path: Path, keyword: str) -> list[list[str]]:
    lines = read_text(path, _MAX_SOURCE_BYTES).splitlines()
    return [line.split()[1:] for line in lines if line.startswith(f"{keyword} ")]


def _read_positions(path: Path) -> Floats:
    try:
        positions = np.array(_read_records(path, "v"), float).reshape(-1, 3) * _TO_HEAD_AXES_MM
    except ValueError:
        raise DmsError(f"{path}: invalid vertex line; expected `v X Y Z`. Clone ICT-FaceKit again.") from None
    _check_vertex_count(positions, path)
    return positions


def _read_triangles(path: Path) -> tuple[Floats, NDArray[Any]]:
    """Return the UVs, and each triangle's 3 vertex indices, 3 UV indices and highest index in its polygon."""
    rows = []
    try:
        uv = np.array(_read_records(path, "vt"), float)
        for polygon in _read_records(path, "f"):
            vertices, uvs = zip(*([int(index) - 1 for index in corner.split("/")] for corner in polygon), strict=True)
            rows += [
                (vertices[0], *vertices[first : first + 2], uvs[0], *uvs[first : first + 2], max(vertices))
                for first in range(1, len(polygon) - 1)
            ]
    except ValueError:
        rows = []
    if not rows:
        raise DmsError(f"{path}: invalid or missing polygons; expected `f V/VT V/VT V/VT`. Clone ICT-FaceKit again.")
    return uv, np.array(rows)


def _read_landmarks(path: Path) -> NDArray[Any]:
    try:
        return np.array(json.loads(read_text(path, _MAX_SOURCE_BYTES))["idx_to_landmark_verts"], np.uint16).reshape(68)
    except (KeyError, TypeError, ValueError):
        raise DmsError(f"{path}: expected 68 indices under idx_to_landmark_verts. Clone ICT-FaceKit again.") from None


def _check_vertex_count(positions: Floats, path: Path) -> None:
    if len(positions) != VERTEX_COUNT:
        raise DmsError(f"{path} has {len(positions)} vertices; expected {VERTEX_COUNT}. Run: {PACK_COMMANDS}")
