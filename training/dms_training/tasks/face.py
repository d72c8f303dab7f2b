"""The face network's task: points, rotation, and a confidence that is low on misaligned crops."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from dms_training.augment import (
    blend_images,
    choose_item,
    degrade_image,
    make_coverage_mask,
    overlay_ellipse,
    sample_clipped_normal,
    sample_log_uniform,
    sample_patch,
    sample_texture,
)
from dms_training.checkpoint import load_checkpoint
from dms_training.data import DataSplit, LabeledFace
from dms_training.losses import POINT_LOSSES, compute_pose_loss
from dms_training.mining import BackgroundRegion, HardNegativeMiner
from dms_training.networks.face import CROP_PX, initialize_point_layers
from dms_training.networks.trunks import create_face_network
from dms_training.occluders import add_random_occluder
from dms_training.options import Role, TrainingOptions
from dms_training.pruning import transfer_pruned_weights
from dms_training.rotations import compute_geodesic_deg, rotation_from_6d
from dms_training.tasks.base import Batch, Example, Task, average_loss, average_metric, compute_sampling_weights
from edge.array_types import Image
from edge.errors import DmsError
from edge.geometry import landmarks, rotation
from edge.geometry.crop import Crop, LocalDistortion

_MAX_MINING_CANDIDATE_COUNT = 60_000
_PRUNING_EXAMPLE_COUNT = 1000
_DEFAULT_LEAN_CROP_PX = 96


class PhaseSettings(NamedTuple):
    """The fraction of each kind of example, and the confidence loss's weight, in one phase of a run."""

    negative_fraction: float = 0.11
    # The detector and fast head motion give large jitter, but most crops come from the previous frame's points.
    large_jitter_fraction: float = 0.2
    occluded_fraction: float = 0.25
    degraded_fraction: float = 1.0
    confidence_weight: float = 0.06


class FaceTask(Task):
    default_steps = 46_000
    default_batch_size = 48
    network_factory: ClassVar[Callable[..., nn.Module]] = create_face_network
    head_rotation_probability = 0.25
    # The final phase emphasizes rejecting non-faces, and landmark precision, which only clean images train.
    final_phase = PhaseSettings(
        negative_fraction=0.25,
        large_jitter_fraction=0.15,
        occluded_fraction=0.15,
        degraded_fraction=0.6,
        confidence_weight=0.25,
    )

    def __init__(self, split: DataSplit, options: TrainingOptions) -> None:
        super().__init__(split, options)
        self._miner = HardNegativeMiner(split)
        self._hard_negatives: list[BackgroundRegion] = []
        self._crop_px = self.network_kwargs.get("crop_px", CROP_PX)
        self._phase = PhaseSettings()

    @property
    def network_kwargs(self) -> dict[str, Any]:
        options = self.options
        kwargs: dict[str, Any] = {
            "trunk": options.trunk,
            "width": options.width,
            "pose_head": options.pose_head,
            "auxiliary": options.loss == "pfld",
        }
        if options.trunk == "lean":
            kwargs["crop_px"] = _DEFAULT_LEAN_CROP_PX
        return kwargs | self._get_lean_overrides()

    def inherit_network_kwargs(self, inherited: dict[str, Any]) -> dict[str, Any]:
        if self.options.loss == "pfld" and not inherited.get("auxiliary"):
            raise DmsError("--loss pfld requires an auxiliary network, which --init lacks. Choose another --loss.")
        overrides = self._get_lean_overrides()
        if overrides and inherited["trunk"] != "lean":
            raise DmsError(
                f"--crop-px and --prune require a lean trunk, but --init has {inherited['trunk']}. Omit them."
            )
        return inherited | overrides

    def adapt_to_network(self, network: Any) -> None:
        self._crop_px = network.crop_px

    def initialize_weights(self, network: Any) -> None:
        rng = np.random.default_rng(0)
        faces = (self.sample_face(rng) for _ in range(3000))
        shapes = np.array([self._jitter_crop(rng, face.crop).from_image(face.points_px) for face in faces])
        initialize_point_layers(network.shape_code, network.points_out, torch.tensor(shapes))

    def load_initial_weights(self, network: Any, path: Path, role: Role) -> None:
        if not self.options.prune:
            super().load_initial_weights(network, path, role)
            return
        source = create_face_network(**load_checkpoint(path).network_kwargs | {"crop_px": network.crop_px})
        super().load_initial_weights(source, path, role)
        self.adapt_to_network(source)
        rng = np.random.default_rng(0)
        pixels = np.array([self.make_example(rng, augment=True)["pixels"] for _ in range(_PRUNING_EXAMPLE_COUNT)])
        transfer_pruned_weights(source, network, torch.from_numpy(pixels))

    def mine_hard_negatives(self, network: Any, rng: Generator, step_count: int) -> list[BackgroundRegion]:
        return self._miner.mine_regions(network, rng, min(20 * step_count, _MAX_MINING_CANDIDATE_COUNT))

    def start_final_phase(self, hard_negatives: list[BackgroundRegion]) -> None:
        self._hard_negatives = hard_negatives
        self._phase = self.final_phase
        # Model-labelled points train the approximate shape, but published points should determine the final one.
        self._cumulative_face_weights = np.cumsum(compute_sampling_weights(self.split.faces, published_weight=10.0))

    def make_example(self, rng: Generator, augment: bool) -> Example:
        face = self.sample_face(rng)
        is_face = rng.random() > self._phase.negative_fraction
        is_occluded = augment and rng.random() < self._phase.occluded_fraction
        crop = self._jitter_crop(rng, face.crop) if augment else face.crop
        points = crop.from_image(face.points_px)
        rotation_in_crop = rotation.make_z_rotation(-crop.roll_rad) @ face.view_rotation
        if not is_face:
            pixels = self._sample_negative(rng, face)
        elif augment:
            pixels = self._extract_with_random_background(rng, face, crop)
            pixels = add_random_occluder(rng, pixels, points, self.split.scenes) if is_occluded else pixels
        else:
            pixels = crop.extract_pixels(face.image, self._crop_px)
        if augment and rng.random() < self._phase.degraded_fraction:
            pixels = degrade_image(rng, pixels)
        yaw_deg, pitch_deg, roll_deg = rotation.to_vss_deg(rotation_in_crop)
        return {
            "pixels": pixels[None],
            "points": points,
            "point_weights": face.point_weights if is_face else np.zeros_like(face.point_weights),
            "is_published": float(is_face and face.label.points is not None),
            "rotation": rotation_in_crop,
            "angles": np.radians((yaw_deg, pitch_deg, roll_deg)),
            "pose_weight": face.pose_weight if is_face else 0.0,
            "label_error_deg": 0.0 if face.label.pose else face.label.model.pose_spread,
            # These are PFLD's classes: profile, frontal, head up, head down, expression and occlusion.
            "classes": (
                abs(yaw_deg) > 30,
                abs(yaw_deg) <= 30,
                pitch_deg > 15,
                pitch_deg < -15,
                face.label.model.jaw_open > 0.2,
                is_occluded,
            ),
            "is_face": float(is_face),
        }

    def compute_loss(self, outputs: Batch, batch: Batch) -> Tensor:
        confidence_loss = nn.functional.binary_cross_entropy_with_logits(outputs["confidence"][:, 0], batch["is_face"])
        total = (
            average_loss(POINT_LOSSES[self.options.loss](outputs, batch), batch["point_weights"])
            + 0.15 * average_loss(compute_pose_loss(outputs, batch), batch["pose_weight"])
            + self._phase.confidence_weight * confidence_loss
        )
        if "intermediate_points" in outputs:
            distances = (outputs["intermediate_points"] - batch["points"][:, None]).norm(dim=3).sum(dim=1)
            total = total + 0.25 * average_loss(distances, batch["point_weights"])
        if "error" not in outputs:  # The teacher does not predict its pose error.
            return total
        # The true error combines the error against the label with the label's own. This loss is minimal at its mean.
        expected_error_deg = torch.hypot(_compute_pose_error_deg(outputs, batch).detach(), batch["label_error_deg"])
        log_error = outputs["error"][:, 0]
        uncertainty_loss = expected_error_deg * torch.exp(-log_error.clamp(min=-1)) + log_error.abs()
        return total + 0.003 * average_loss(uncertainty_loss, (batch["pose_weight"] > 0).float())

    def compute_metrics(self, outputs: Batch, batch: Batch) -> dict[str, float]:
        pairs = zip(outputs["points"].numpy(), batch["points"].numpy(), strict=True)
        nme_percent = torch.tensor([landmarks.compute_nme_percent(*pair) for pair in pairs])
        error_deg = _compute_pose_error_deg(outputs, batch)
        accepted = (outputs["confidence"][:, 0] > 0).float()
        return {
            "nme": average_metric(nme_percent, batch["is_published"]),
            "geodesic_deg": average_metric(error_deg, batch["pose_weight"]),
            "turned_geodesic_deg": average_metric(error_deg, batch["pose_weight"] * batch["classes"][:, 0]),
            "faces_accepted": average_metric(accepted, batch["is_face"]),
            "others_accepted": average_metric(accepted, 1 - batch["is_face"]),
        }

    def _get_lean_overrides(self) -> dict[str, Any]:
        """Return the network arguments that `--crop-px` and `--prune` set."""
        overrides: dict[str, Any] = {}
        if self.options.crop_px:
            overrides["crop_px"] = self.options.crop_px
        if self.options.prune:
            overrides["pruned"] = True
        return overrides

    def _jitter_crop(self, rng: Generator, crop: Crop) -> Crop:
        is_large = rng.random() < self._phase.large_jitter_fraction
        shift_std, log_side_std, roll_std_rad = (0.08, 0.16, 0.35) if is_large else (0.03, 0.06, 0.12)
        x, y, log_side, roll, log_aspect = sample_clipped_normal(rng, 5)
        aspect = math.exp(0.02 * log_aspect)
        crop = crop.make_subcrop(shift_std * x, shift_std * y, math.exp(log_side_std * log_side), roll_std_rad * roll)
        # Imitate the residual perspective of a nearby wide-angle lens that has no camera profile.
        keystone_x, keystone_y = (rng.normal(0, 0.06, 2) / crop.side_px).tolist() if rng.random() < 0.15 else (0.0, 0.0)
        return crop.with_distortion(LocalDistortion(aspect, 0, 0, 1 / aspect, keystone_x, keystone_y))

    def _extract_with_random_background(self, rng: Generator, face: LabeledFace, crop: Crop) -> Image:
        """Extract `crop` with a random border: some datasets are tightly cropped, which must not predict the pose."""
        image = face.image
        if rng.random() < 0.15:
            box_px = landmarks.compute_bounding_box(face.points_px)
            box_px += face.crop.side_px * rng.uniform(-0.1, 0.25, 4) * (-1, -1, 1, 1)
            left, top, right, bottom = box_px.clip(0).astype(int).tolist()
            if image[top:bottom, left:right].size:
                image = image[top:bottom, left:right]
                crop = Crop(crop.x_px - left, crop.y_px - top, crop.side_px, crop.roll_rad, crop.distortion)
        pixels = crop.extract_pixels(image, self._crop_px)
        if rng.random() < 0.5:
            return pixels
        is_black = rng.random() < 0.25
        background = np.zeros_like(pixels) if is_black else sample_texture(rng, self.split.scenes, self._crop_px)
        return blend_images(background, pixels, make_coverage_mask(image, crop, self._crop_px))

    def _sample_negative(self, rng: Generator, face: LabeledFace) -> Image:
        """Return a crop that the network must reject: a background, an occluded face, or `face` badly aligned."""
        if self._hard_negatives and rng.random() < 0.4:
            image, crop = self._miner.resolve_region(choose_item(rng, self._hard_negatives))
            return self._jitter_crop(rng, crop).with_distortion(crop.distortion).extract_pixels(image, self._crop_px)
        selector = rng.random()
        if selector < 0.4 and self.split.scenes:
            return sample_patch(rng, choose_item(rng, self.split.scenes), self._crop_px, min_side_ratio=0.08)
        if selector < 0.45:
            return sample_texture(rng, (), self._crop_px)
        if selector < 0.53:  # an occluded face, with the hair and shoulders visible
            pixels = self._jitter_crop(rng, face.crop).extract_pixels(face.image, self._crop_px)
            fill = sample_texture(rng, self.split.scenes, self._crop_px)
            return overlay_ellipse(pixels, fill, (0, 0), rng.uniform(0.85, 1.2, 2).tolist(), 0.0)
        direction_rad = rng.uniform(0, 2 * math.pi)
        if selector < 0.6:  # the neck and chest, where a collar or a badge can resemble facial features
            direction_rad = rng.normal(math.pi / 2, 0.4)
            shift = rng.uniform(0.55, 1.0)
            side = sample_log_uniform(rng, 0.35, 1.1)
            roll_rad = rng.normal(0, 0.3)
        elif selector < 0.75:  # a crop beside the face
            shift = rng.uniform(0.5, 1.1)
            side = sample_log_uniform(rng, 0.5, 1.1)
            roll_rad = rng.normal(0, 0.4)
        elif selector < 0.84:  # a small part of the face
            shift = rng.uniform(0, 0.4)
            side = sample_log_uniform(rng, 0.2, 0.42)
            roll_rad = rng.normal(0, 0.4)
        elif selector < 0.88:  # a crop that is much too large
            shift = rng.uniform(0, 0.6)
            side = sample_log_uniform(rng, 2.6, 4.0)
            roll_rad = rng.normal(0, 0.4)
        else:  # a sideways or upside-down face
            shift = rng.uniform(0, 0.1)
            side = 1.0
            roll_rad = rng.uniform(0.45, 1.55) * math.pi
        crop = face.crop.make_subcrop(shift * math.cos(direction_rad), shift * math.sin(direction_rad), side, roll_rad)
        return crop.extract_pixels(face.image, self._crop_px)


def _compute_pose_error_deg(outputs: Batch, batch: Batch) -> Tensor:
    return compute_geodesic_deg(rotation_from_6d(outputs["rotation"]), batch["rotation"])
