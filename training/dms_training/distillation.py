"""Inference with a trained teacher, for `dms-train label` and for distillation."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from dms_training.checkpoint import get_checkpoint_path, load_checkpoint, load_weights
from dms_training.data import LabeledFace
from dms_training.loop import select_device
from dms_training.networks.teacher import TeacherNet
from edge.array_types import Floats, Image
from edge.geometry import landmarks, rotation
from edge.geometry.crop import Crop, LocalDistortion

log = logging.getLogger(__name__)

# Test-time augmentation: predictions are averaged over these views, each a scale, a roll and a mirror sign.
_VIEWS = ((0.96, -0.06, 1), (1.04, 0.06, 1), (0.96, 0.06, -1), (1.04, -0.06, -1))
_FACES_PER_BATCH = 32


class TeacherPrediction(NamedTuple):
    points_px: Floats
    view_rotation: Floats
    spread_deg: float  # the disagreement between the views' rotations
    is_face: bool


class TeacherPredictor:
    def __init__(self, teacher_path: Path) -> None:
        """`teacher_path` is a checkpoint file or the run directory that contains it."""
        path = teacher_path if teacher_path.is_file() else get_checkpoint_path(teacher_path, "teacher")
        self._device = select_device()
        self._network = TeacherNet(**load_checkpoint(path, "teacher").network_kwargs)
        checkpoint = load_weights(self._network, path, "teacher")
        self.data_names = checkpoint.data_names + checkpoint.inherited_data_names
        self._network.eval().to(self._device)

    @torch.no_grad()
    def predict_faces(self, faces: Sequence[tuple[Image, Crop]]) -> Iterator[TeacherPrediction]:
        size_px = self._network.crop_px
        for start in range(0, len(faces), _FACES_PER_BATCH):
            batch = faces[start : start + _FACES_PER_BATCH]
            views = [(image, _make_view_crop(crop, *view)) for image, crop in batch for view in _VIEWS]
            pixels = torch.from_numpy(np.array([crop.extract_pixels(image, size_px)[None] for image, crop in views]))
            outputs = {name: tensor.cpu().numpy() for name, tensor in self._network(pixels.to(self._device)).items()}
            for first_row in range(0, len(views), len(_VIEWS)):
                rows = range(first_row, first_row + len(_VIEWS))
                decoded = [
                    _decode_view(views[row][1], outputs["points"][row], outputs["rotation"][row]) for row in rows
                ]
                rotations = [view_rotation for _, view_rotation in decoded]
                mean_rotation = rotation.average_rotations(rotations)
                yield TeacherPrediction(
                    points_px=np.mean([points_px for points_px, _ in decoded], axis=0),
                    view_rotation=mean_rotation,
                    spread_deg=2 * max(rotation.compute_geodesic_deg(mean_rotation, matrix) for matrix in rotations),
                    is_face=bool(outputs["confidence"][rows].mean() > 0),
                )


def distill_labels(teacher: TeacherPredictor, faces: Sequence[LabeledFace]) -> None:
    """Average the model labels of `faces` with the teacher's predictions, in place. Published labels are unchanged."""
    log.info("labeling %d faces with the teacher", len(faces))
    predictions = teacher.predict_faces([(face.image, face.crop) for face in faces])
    for face, prediction in zip(faces, predictions, strict=True):
        if not prediction.is_face:
            continue
        if face.label.points is None:
            alpha = 1 - face.point_weights[:, None] / 2  # The less reliable a point is, the more the teacher counts.
            face.points_px = alpha * prediction.points_px + (1 - alpha) * face.points_px
            face.point_weights = np.maximum(face.point_weights, 0.6)
        if face.label.pose is None:
            face.view_rotation = rotation.average_rotations(
                [prediction.view_rotation, face.pose_weight * face.view_rotation]
            )
            face.pose_weight = max(face.pose_weight, 0.5)


def _make_view_crop(crop: Crop, scale: float, roll_rad: float, mirror_sign: int) -> Crop:
    view_roll_rad = mirror_sign * crop.roll_rad + roll_rad
    return Crop(crop.x_px, crop.y_px, scale * crop.side_px, view_roll_rad, LocalDistortion(xx=mirror_sign))


def _decode_view(crop: Crop, points: Floats, rotation_6d: Floats) -> tuple[Floats, Floats]:
    """Return the image points and the view rotation, with the roll and mirroring of `crop` undone."""
    points_px = crop.to_image(points)
    view_rotation = rotation.make_z_rotation(crop.roll_rad) @ rotation.from_6d(rotation_6d.tolist())
    if crop.distortion.xx < 0:
        return points_px[landmarks.MIRROR_ORDER], rotation.mirror_rotation(view_rotation)
    return points_px, view_rotation
