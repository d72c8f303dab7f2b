"""Depth maps of near-frontal faces, from MediaPipe's 3D mesh. `pose_augmentation` needs them to rotate a head."""

import io
import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from dms_common.face_mesh.client import FaceMeshClient
from dms_training.data import DepthMap, LabeledFace
from edge.fileio.atomic import save_bytes
from edge.geometry.crop import Crop

log = logging.getLogger(__name__)

_REGION_TO_CROP_RATIO = 1.7
_MAP_PX = 64
_MESH_INPUT_PX = 256
_QUANTIZATION_SCALE = 256  # Depths are cached as int8, with this many levels per region side.
_MAX_OFF_AXIS_DEG = 35.0
_MAX_FACES_PER_SUBJECT = 6
_MAX_FACE_COUNT = 8000
_MESH_TO_IBUG = {33: 36, 263: 45, 4: 30, 152: 8}
_MESH_EAR_INDICES = [234, 454]
_BACKGROUND_DEPTH = 0.15  # in region sides behind the ears


def attach_depth_maps(faces: Sequence[LabeledFace], cache_path: Path) -> None:
    """Set `depth_map` on the suitable `faces`. `cache_path` stores the maps between runs on the same labels."""
    selected = _select_faces(faces)
    if not selected:
        return
    regions = [Crop(face.crop.x_px, face.crop.y_px, _REGION_TO_CROP_RATIO * face.crop.side_px) for face in selected]
    if not cache_path.exists():
        log.info("estimating the depth maps of %d faces with MediaPipe", len(selected))
        with closing(FaceMeshClient(max_face_count=1)) as client:
            maps = [_estimate_depth_map(client, face, region) for face, region in zip(selected, regions, strict=True)]
        buffer = io.BytesIO()
        np.savez_compressed(buffer, maps=np.array(maps))
        save_bytes(cache_path, buffer.getvalue())
    for face, region, quantized in zip(selected, regions, np.load(cache_path)["maps"], strict=True):
        if quantized.any():
            depths = quantized.astype(np.float32) / _QUANTIZATION_SCALE
            face.depth_map = DepthMap(region.x_px, region.y_px, region.side_px, depths)


def _select_faces(faces: Sequence[LabeledFace]) -> list[LabeledFace]:
    subject_counts: Counter[object] = Counter()
    selected = []
    for face in faces:
        is_fully_labeled = face.has_points and face.pose_weight == 1
        if is_fully_labeled and face.off_axis_deg < _MAX_OFF_AXIS_DEG and not face.other_boxes_px.size:
            subject = face.label.subject or id(face)
            subject_counts[subject] += 1
            if subject_counts[subject] <= _MAX_FACES_PER_SUBJECT:
                selected.append(face)
    # Faces with published points or eye-closure labels are scarce, so they have priority.
    selected.sort(key=lambda face: face.label.points is None and face.label.eyes_closed is None)
    return selected[:_MAX_FACE_COUNT]


def _estimate_depth_map(client: FaceMeshClient, face: LabeledFace, region: Crop) -> NDArray[np.int8]:
    """Return the quantized depths of `region`, or zeros if MediaPipe finds no mesh that matches `face`."""
    from scipy.interpolate import griddata

    empty_map = np.zeros((_MAP_PX, _MAP_PX), np.int8)
    meshes = client.find_meshes(region.extract_pixels(face.image, _MESH_INPUT_PX))
    if not len(meshes):
        return empty_map
    mesh = (meshes[0] + (0.5, 0.5, 0)) / _MESH_INPUT_PX - (0.5, 0.5, 0)  # in the region's crop units
    residuals = mesh[list(_MESH_TO_IBUG), :2] - region.from_image(face.points_px[list(_MESH_TO_IBUG.values())])
    if np.linalg.norm(residuals, axis=1).max() > 0.03:
        return empty_map
    mesh = mesh - (0, 0, mesh[_MESH_EAR_INDICES, 2].mean())
    # The mesh ends at the face's boundary. Two rings of increasing depth around it approximate the hair and neck.
    boundary = mesh[np.ravel(cv2.convexHull(mesh[:, :2].astype(np.float32), returnPoints=False))]
    center = boundary.mean(axis=0) * (1, 1, 0)
    inner_ring = center + (boundary - center) * (1.13, 1.13, 0.45) + (0, 0, 0.04)
    outer_ring = center + (boundary - center) * (1.4, 1.4, 0) + (0, 0, _BACKGROUND_DEPTH)
    vertices = np.concatenate([mesh, inner_ring, outer_ring])
    coordinates = (np.arange(_MAP_PX) + 0.5) / _MAP_PX - 0.5
    grid = tuple(np.meshgrid(coordinates, coordinates))
    depths = griddata(vertices[:, :2], vertices[:, 2], grid, fill_value=_BACKGROUND_DEPTH)
    return (depths * _QUANTIZATION_SCALE).round().clip(-127, 127).astype(np.int8)
