"""The detector's task, whose examples are composites of faces and scenes."""

import math

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from dms_training.augment import (
    blend_images,
    degrade_image,
    make_coverage_mask,
    overlay_ellipse,
    sample_log_uniform,
    sample_texture,
)
from dms_training.data import LabeledFace
from dms_training.networks.detector import STRIDE_PX, DetectorNet
from dms_training.tasks.base import Batch, Example, Task, average_loss, average_metric
from edge.array_types import Image
from edge.geometry.crop import Crop
from edge.perception.detector import ROLL_CLASS_COUNT

_CANVAS_PX = 128
_GRID_SIZE = _CANVAS_PX // STRIDE_PX
_CELL_CENTERS_PX = (np.mgrid[:_GRID_SIZE, :_GRID_SIZE][::-1] + 0.5) * STRIDE_PX - 0.5
# A face's crop side is about 16 pixels at an eighth of the canvas height, and 270 at twice the canvas height.
_MIN_CROP_SIDE_PX = 13.0
_MAX_CROP_SIDE_PX = 300.0


class DetectorTask(Task):
    default_steps = 26_000
    default_batch_size = 32
    network_factory = DetectorNet
    head_rotation_probability = 0.12

    def make_example(self, rng: Generator, augment: bool) -> Example:
        canvas = sample_texture(rng, self.split.scenes, _CANVAS_PX)
        if rng.random() < 0.5:  # Paste a patch with no face, so that pasting artifacts do not predict a face.
            distractor = _sample_canvas_crop(rng, sample_log_uniform(rng, _MIN_CROP_SIDE_PX, 60))
            left, top, size_px = _compute_paste_region(distractor)
            patch = sample_texture(rng, self.split.scenes, size_px)
            _paste_patch(rng, canvas, patch, left, top, distractor, elliptical=True)
        targets: list[Crop] = []
        ignored: list[Crop] = []
        attempt_count = 0 if rng.random() < 0.12 else int(rng.integers(1, 6))
        for attempt_index in range(attempt_count):
            max_side_px = _MAX_CROP_SIDE_PX if attempt_index == 0 else 50
            target = _sample_canvas_crop(rng, sample_log_uniform(rng, _MIN_CROP_SIDE_PX, max_side_px))
            if all(target.compute_distance_px(other) > 0.55 * other.side_px + target.side_px for other in targets):
                ignored += self._paste_face(rng, canvas, self.sample_face(rng), target, is_first=not targets)
                targets.append(target)
        if rng.random() < 0.25:  # Imitate the padding beside a narrow frame.
            padding_start_px = int(rng.integers(64, _CANVAS_PX))
            canvas[:, padding_start_px:] = 0
            ignored += [target for target in targets if target.x_px >= padding_start_px]
            targets = [target for target in targets if target.x_px < padding_start_px]
        pixels = degrade_image(rng, canvas) if augment else canvas
        return {"pixels": pixels[None], **_encode_targets(targets, ignored)}

    def compute_loss(self, outputs: Batch, batch: Batch) -> Tensor:
        grid = outputs["turned_grid"]
        face_weights = batch["face_weights"]
        logit = grid[:, 0]
        score = logit.sigmoid()
        positive_loss = -nn.functional.logsigmoid(logit) * (1 - score) * face_weights
        negative_loss = -nn.functional.logsigmoid(-logit) * score**2 * batch["background"]
        crop_loss = 2 * (grid[:, 1:4] - batch["crop"]).abs().sum(1)
        crop_loss += 0.6 * nn.functional.cross_entropy(grid[:, 4:], batch["roll_classes"], reduction="none")
        classification_loss = (positive_loss.sum() + 0.5 * negative_loss.sum()) / face_weights.sum().clamp(min=1)
        return classification_loss + average_loss(crop_loss, face_weights)

    def compute_metrics(self, outputs: Batch, batch: Batch) -> dict[str, float]:
        grid = outputs["turned_grid"]
        face_weights = batch["face_weights"]
        detected = (grid[:, 0] > 0).float()
        crop_error = grid[:, 1:4] - batch["crop"]
        is_roll_correct = batch["roll_classes"].gather(1, grid[:, 4:].argmax(1, keepdim=True))[:, 0] > 0
        return {
            "face_cells_found": average_metric(detected, face_weights),
            "false_cells_per_image": float((detected * batch["background"]).sum() / len(grid)),
            "centre_error": average_metric(torch.hypot(crop_error[:, 0], crop_error[:, 1]), face_weights),
            "log_side_error": average_metric(crop_error[:, 2].abs(), face_weights),
            "turn_right": average_metric(is_roll_correct.float(), face_weights * detected),
        }

    def _paste_face(self, rng: Generator, canvas: Image, face: LabeledFace, target: Crop, is_first: bool) -> list[Crop]:
        """Paste `face` at `target`, and return the canvas crops of the other faces in its image."""
        fills_canvas = is_first and rng.random() < 0.6
        left, top, size_px = (0, 0, _CANVAS_PX) if fills_canvas else _compute_paste_region(target)
        half_size_px = (size_px - 1) / 2
        x, y = target.from_image(np.array([left + half_size_px, top + half_size_px])).tolist()
        face_crop = face.crop
        source_crop = face_crop.make_subcrop(x, y, size_px / target.side_px, -target.roll_rad)
        blur_px = int(face_crop.side_px / target.side_px / 4) * 2 + 1
        pixels = source_crop.extract_pixels(cv2.blur(face.image, (blur_px, blur_px)), size_px)
        pixels = cv2.convertScaleAbs(pixels, alpha=sample_log_uniform(rng, 0.4, 1.3))
        if (occluder_selector := rng.random()) < 0.24:
            center = rng.uniform(-0.35, 0.35, 2)
            size = rng.uniform(0.15, 0.5, 2)
            if occluder_selector < 0.09:  # a face mask or a scarf
                center = face_crop.from_image(face.points_px[57]).astype(float)
                size = rng.uniform((0.55, 0.3), (0.9, 0.5))
            center_in_patch = ((target.to_image(center) - (left, top)) / size_px - 0.5).tolist()
            fill = sample_texture(rng, self.split.scenes, size_px)
            size *= target.side_px / size_px
            pixels = overlay_ellipse(pixels, fill, center_in_patch, size.tolist(), math.degrees(target.roll_rad))
        if rng.random() < 0.7:
            background = canvas[top : top + size_px, left : left + size_px]
            pixels = blend_images(background, pixels, make_coverage_mask(face.image, source_crop, size_px))
        _paste_patch(rng, canvas, pixels, left, top, target, elliptical=not fills_canvas)
        return [Crop.from_points(target.to_image(face_crop.from_image(box)), 0.0, 1.5) for box in face.other_boxes_px]


def _sample_canvas_crop(rng: Generator, side_px: float) -> Crop:
    border_px = min(0.15 * side_px, 0.3 * _CANVAS_PX)
    x_px, y_px = rng.uniform(border_px, _CANVAS_PX - 1 - border_px, 2).tolist()
    return Crop(x_px, y_px, side_px, rng.uniform(-math.pi, math.pi) if rng.random() < 0.8 else rng.normal(0, 0.25))


def _compute_paste_region(crop: Crop) -> tuple[int, int, int]:
    """Return the left, top and size of a square around `crop` that lies inside the canvas."""
    size_px = min(_CANVAS_PX, round(2.4 * crop.side_px))
    left, top = (min(max(round(center - size_px / 2), 0), _CANVAS_PX - size_px) for center in (crop.x_px, crop.y_px))
    return left, top, size_px


def _paste_patch(
    rng: Generator, canvas: Image, patch: Image, left: int, top: int, crop: Crop, elliptical: bool
) -> None:
    """Copy `patch` onto `canvas`. If `elliptical`, copy only a random ellipse around `crop`."""
    region = canvas[top : top + len(patch), left : left + len(patch)]
    if elliptical:
        center = (np.array([crop.x_px - left, crop.y_px - top]) + 0.5) / len(patch) - 0.5
        size = rng.uniform((1.0, 1.3), (2.0, 2.2)) * crop.side_px / len(patch)
        patch = overlay_ellipse(region, patch, center.tolist(), size.tolist(), math.degrees(crop.roll_rad))
    region[:] = patch


def _encode_targets(targets: list[Crop], ignored: list[Crop]) -> Example:
    """Encode the grid's targets. Each target's center cells have a total weight of 1; nearby cells are ignored."""
    face_weights = np.zeros((_GRID_SIZE, _GRID_SIZE))
    background = np.ones((_GRID_SIZE, _GRID_SIZE))
    crops = np.zeros((3, _GRID_SIZE, _GRID_SIZE))
    roll_classes = np.zeros((ROLL_CLASS_COUNT, _GRID_SIZE, _GRID_SIZE))
    for face in targets + ignored:
        offset_px = np.array([face.x_px, face.y_px])[:, None, None] - _CELL_CENTERS_PX
        distance_px = np.hypot(*offset_px)
        background[distance_px < max(0.3 * face.side_px, 1.1 * STRIDE_PX)] = 0
        if face in targets:
            is_center = distance_px <= max(0.14 * face.side_px, distance_px.min())
            face_weights[is_center] = 1 / is_center.sum()
            crops[:2, is_center] = offset_px[:, is_center] / face.side_px
            crops[2, is_center] = math.log(face.side_px / STRIDE_PX)
            # The roll's probability is interpolated between the two nearest classes.
            class_offsets = face.roll_rad / math.tau * ROLL_CLASS_COUNT - np.arange(ROLL_CLASS_COUNT)
            wrapped_offsets = (class_offsets + ROLL_CLASS_COUNT / 2) % ROLL_CLASS_COUNT - ROLL_CLASS_COUNT / 2
            roll_classes[:, is_center] = (1 - np.abs(wrapped_offsets)).clip(0)[:, None]
    return {"face_weights": face_weights, "background": background, "crop": crops, "roll_classes": roll_classes}
