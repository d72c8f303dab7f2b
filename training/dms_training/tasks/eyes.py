"""The eye network's task: closure, visibility and iris center."""

import math

import numpy as np
from numpy.random import Generator
from torch import Tensor, nn

from dms_training.augment import choose_item, degrade_image, overlay_ellipse, sample_clipped_normal, sample_texture
from dms_training.data import DataSplit
from dms_training.eye_labels import UNKNOWN, derive_closure_target, derive_visibility_target, has_sunglasses
from dms_training.networks.eyes import CROP_PX, EyeNet
from dms_training.options import TrainingOptions
from dms_training.pose_augmentation import rotate_head_randomly
from dms_training.tasks.base import Batch, Example, Task, average_loss, average_metric
from edge.array_types import Image
from edge.geometry.crop import Crop, LocalDistortion
from edge.perception.eyes import make_eye_crops, make_whole_image_crop

CROP_SIDE_IN_FACE = 0.27  # At this ratio, the eye spans a little over half of the crop's width.
_LOW_CONTRAST_STD = 14.0  # in grey levels


class EyeTask(Task):
    default_steps = 24_000
    default_batch_size = 128
    network_factory = EyeNet
    head_rotation_probability = 0.0  # `make_example` rotates faces itself, so that it includes those with closed eyes.

    def __init__(self, split: DataSplit, options: TrainingOptions) -> None:
        super().__init__(split, options)
        self._labeled_faces = [face for face in split.faces if face.label.eyes_closed is not None]
        self._blinking_faces = [
            face for face in split.faces if face.label.eyes_closed is None and derive_closure_target(face, 0) == 1
        ]
        self._sunglasses_faces = [face for face in split.faces if has_sunglasses(face)]

    def make_example(self, rng: Generator, augment: bool) -> Example:
        selector = rng.random()
        iris = np.full(2, UNKNOWN)
        if selector < 0.28 and self.split.eyes:
            image, is_closed = choose_item(rng, self.split.eyes)
            crop = make_whole_image_crop(image)
            pixels = (_jitter_crop(rng, crop) if augment else crop).extract_pixels(image, CROP_PX)
            is_published = True
            closed = float(is_closed)
            visible = 1.0
        else:
            groups = ((0.52, self._labeled_faces), (0.54, self._blinking_faces), (0.57, self._sunglasses_faces))
            group = next((faces for threshold, faces in groups if selector < threshold), None)
            face = choose_item(rng, group) if group else self.sample_face(rng)
            # Nearly all closed eyes in the data are frontal.
            if face.depth_map and rng.random() < 0.3:
                face = rotate_head_randomly(rng, face, max_angle_deg=50)
            eye_index = int(rng.integers(2))
            crop = make_eye_crops(face.crop, face.points_px, CROP_SIDE_IN_FACE)[eye_index]
            crop = _jitter_crop(rng, crop) if augment else crop
            pixels = crop.extract_pixels(face.image, CROP_PX)
            is_published = face.label.eyes_closed is not None
            closed = derive_closure_target(face, eye_index)
            visible = derive_visibility_target(face, eye_index)
            if face.irises_px is not None and closed == 0:
                iris = crop.from_image(face.irises_px[eye_index])
            if rng.random() < 0.04:  # Imitate wrong landmarks, with a crop of skin, nose or hair.
                x, y = choose_item(rng, ((0, 1), (0, 1.3), (0, -1.1), (0.7, 1.1), (-0.7, 1.1)))
                pixels = crop.make_subcrop(x, y, 1.0).extract_pixels(face.image, CROP_PX)
                visible = 0.0
        if rng.random() < 0.12:
            pixels = _occlude_eye(rng, pixels, self.split.scenes)
            visible = 0.0
        elif augment:
            pixels = _add_glasses_artifacts(rng, pixels)
        if visible != 1:
            closed = UNKNOWN
            iris = np.full(2, UNKNOWN)
        # Infrared crops already have low contrast, and further darkening and noise would erase the eyelids.
        if augment and (pixels.std() > _LOW_CONTRAST_STD or rng.random() < 0.35):
            pixels = degrade_image(rng, pixels)
        return {
            "pixels": pixels[None],
            "closed": closed,
            "visible": visible,
            "iris": iris,
            "is_published": float(is_published),
        }

    def compute_loss(self, outputs: Batch, batch: Batch) -> Tensor:
        state = outputs["state"]
        occluded = (batch["visible"] == 0).float()
        return (
            _compute_masked_cross_entropy(state[:, 0], batch["closed"])
            + 0.5 * _compute_masked_cross_entropy(state[:, 1], batch["visible"], 1 + occluded)
            + 2 * average_loss(*_compute_iris_errors(state, batch))
            # An occluded eye is neither open nor closed, so its closure probability is pulled towards 0.5.
            + 0.02 * average_loss(nn.functional.softplus(state[:, 0]) - state[:, 0] / 2, occluded)
        )

    def compute_metrics(self, outputs: Batch, batch: Batch) -> dict[str, float]:
        state = outputs["state"]
        predicted_closed, predicted_visible = (state[:, :2] > 0).float().unbind(1)
        closure_weights = batch["is_published"] * batch["closed"].isfinite().float()
        return {
            "closure_right": average_metric((predicted_closed == batch["closed"]).float(), closure_weights),
            "visible_seen": average_metric(predicted_visible, (batch["visible"] == 1).float()),
            "hidden_seen": average_metric(predicted_visible, (batch["visible"] == 0).float()),
            "iris_error": average_metric(*_compute_iris_errors(state, batch)),
        }


def _occlude_eye(rng: Generator, pixels: Image, scenes: list[Image]) -> Image:
    fill = sample_texture(rng, scenes, CROP_PX)
    selector = rng.random()
    if selector < 0.3:  # a dark lens
        fill = fill // int(rng.integers(4, 12))
    elif selector < 0.5:  # glare, which may leave the eye's corners visible
        center = rng.normal(0, 0.04, 2)
        size = rng.uniform((0.55, 0.4), (1.2, 0.9))
        glare = 255 - fill // int(rng.integers(2, 8))
        return overlay_ellipse(pixels, glare, center.tolist(), size.tolist(), rng.normal(0, 15))
    center = rng.normal(0, 0.05, 2)
    size = rng.uniform((0.8, 0.65), (1.6, 1.5))
    return overlay_ellipse(pixels, fill, center.tolist(), size.tolist(), rng.normal(0, 15))


def _add_glasses_artifacts(rng: Generator, pixels: Image) -> Image:
    """Sometimes add a spectacle rim or specular highlights. The eye stays visible."""
    selector = rng.random()
    if selector < 0.15:
        rim = np.full_like(pixels, rng.integers(10, 90) if rng.random() < 0.75 else rng.integers(150, 255))
        center = rng.normal(0, 0.08, 2).tolist()
        size = rng.uniform((1, 0.55), (1.5, 1))
        angle_deg = rng.normal(0, 8)
        with_rim = overlay_ellipse(pixels, rim, center, (size + rng.uniform(0.04, 0.16)).tolist(), angle_deg)
        return overlay_ellipse(with_rim, pixels, center, size.tolist(), angle_deg)
    if selector < 0.27:
        for _ in range(rng.integers(1, 4)):
            center = rng.uniform(-0.4, 0.4, 2).tolist()
            size = rng.uniform(0.05, 0.2, 2)
            pixels = overlay_ellipse(pixels, np.full_like(pixels, 250), center, size.tolist(), 0.0)
    return pixels


def _jitter_crop(rng: Generator, crop: Crop) -> Crop:
    x, y, log_side, roll = sample_clipped_normal(rng, 4)
    # Sampling a wider region narrows the eye, as a head rotation does.
    x_scale = rng.uniform(1, 1.7) if rng.random() < 0.3 else 1.0
    crop = crop.make_subcrop(0.07 * x, 0.07 * y, math.exp(0.12 * log_side), 0.15 * roll)
    mirror_sign = choose_item(rng, (-1.0, 1.0))
    distortion = LocalDistortion(xx=mirror_sign * x_scale)
    return Crop(crop.x_px, crop.y_px, crop.side_px, mirror_sign * crop.roll_rad, distortion)


def _compute_masked_cross_entropy(logits: Tensor, targets: Tensor, weights: Tensor | float = 1.0) -> Tensor:
    """Return the mean binary cross-entropy over the `targets` that are not `UNKNOWN`."""
    smoothed_targets = 0.01 + 0.98 * targets.nan_to_num()  # Some labels are wrong.
    losses = nn.functional.binary_cross_entropy_with_logits(logits, smoothed_targets, reduction="none")
    return average_loss(losses, targets.isfinite().float() * weights)


def _compute_iris_errors(state: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """Return the errors, and weights that are 1 for labeled irises and 0 for the rest."""
    errors = (state[:, 2:] - batch["iris"].nan_to_num()).norm(dim=1)
    return errors, batch["iris"][:, 0].isfinite().float()
