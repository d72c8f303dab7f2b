"""Datasets in memory, grouped into faces, eye crops and scenes with no face."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import cv2
import msgspec
import numpy as np

from dms_common.labels import LABELS_FILE, Label, find_datasets, read_labels
from edge.array_types import Floats, Image
from edge.errors import DmsError
from edge.fileio.images import read_image
from edge.geometry import landmarks, rotation
from edge.geometry.crop import Crop

CROP_MARGIN = 1.3
# A model-labelled pose's weight falls from 1 to 0 as the labeling models' disagreement crosses this range.
_POSE_SPREAD_RANGE_DEG = (8.0, 20.0)
_MIN_LABEL_EXTENT_PX = 4


class DepthMap(NamedTuple):
    """Depths over an upright square of the image, measured backwards from the ears in units of `side_px`."""

    x_px: float
    y_px: float
    side_px: float
    values: Floats


@dataclass
class LabeledFace:
    """One face in an image. A missing label has zero weight."""

    image: Image
    label: Label
    points_px: Floats
    point_weights: Floats
    view_rotation: Floats
    pose_weight: float
    box_px: Floats | None
    other_boxes_px: Floats  # (n, 2, 2): two corners of each other face in the image
    fiducials_px: Floats | None
    irises_px: Floats | None
    is_oversampled: bool = False  # whether it is from a `--footage` dataset
    is_mirrored: bool = False
    depth_map: DepthMap | None = None
    unrotated: "LabeledFace | None" = None  # the source of a synthetic head rotation

    @property
    def crop(self) -> Crop:
        """The crop to which the tracker converges."""
        return Crop.from_points(self.points_px, rotation.compute_twist_rad(self.view_rotation), CROP_MARGIN)

    @property
    def yaw_deg(self) -> float:
        """The yaw, which is positive when the face points to the left of the image."""
        return math.degrees(math.asin(np.clip(self.view_rotation[0, 2], -1, 1)))

    @property
    def off_axis_deg(self) -> float:
        return rotation.compute_off_axis_deg(self.view_rotation)

    @property
    def has_points(self) -> bool:
        return bool(self.point_weights.min() == 1)

    def to_right_facing(self) -> "LabeledFace":
        return self.to_mirrored() if self.yaw_deg > 0 else self

    def to_mirrored(self) -> "LabeledFace":
        max_x_px = self.image.shape[1] - 1

        def flip_points(points_px: Floats) -> Floats:
            return points_px * (-1, 1) + (max_x_px, 0)

        box_px = self.box_px
        if box_px is not None:
            box_px = landmarks.compute_bounding_box(flip_points(box_px.reshape(2, 2)))
        depth_map = self.depth_map
        if depth_map:
            depth_map = depth_map._replace(x_px=max_x_px - depth_map.x_px, values=depth_map.values[:, ::-1].copy())
        return replace(
            self,
            image=cv2.flip(self.image, 1),
            points_px=flip_points(self.points_px[landmarks.MIRROR_ORDER]),
            point_weights=self.point_weights[landmarks.MIRROR_ORDER],
            view_rotation=rotation.mirror_rotation(self.view_rotation),
            box_px=box_px,
            other_boxes_px=flip_points(self.other_boxes_px),
            fiducials_px=None if self.fiducials_px is None else flip_points(self.fiducials_px),
            irises_px=None if self.irises_px is None else flip_points(self.irises_px[::-1]),
            is_mirrored=not self.is_mirrored,
            depth_map=depth_map,
        )


@dataclass
class DataSplit:
    faces: list[LabeledFace] = field(default_factory=list)
    eyes: list[tuple[Image, bool]] = field(default_factory=list)  # an image of one eye, and whether it is closed
    scenes: list[Image] = field(default_factory=list)


@dataclass
class TrainingData:
    dataset_names: list[str]
    labels_crc: int
    train: DataSplit
    validation: DataSplit


def load_data(directories: Sequence[Path], oversampled_directories: Sequence[Path] = ()) -> TrainingData:
    """Load every dataset under both arguments. A dataset that is under both is loaded once, as oversampled."""
    oversampled = [dataset for directory in oversampled_directories for dataset in find_datasets(directory)]
    datasets = [dataset for directory in directories for dataset in find_datasets(directory)]
    datasets = [dataset for dataset in datasets if not any(map(dataset.samefile, oversampled))] + oversampled
    data = TrainingData([dataset.resolve().name for dataset in datasets], 0, DataSplit(), DataSplit())
    for dataset in datasets:
        for label in read_labels(dataset):
            data.labels_crc = zlib.crc32(msgspec.json.encode(label), data.labels_crc)
            image = read_image(dataset / label.image, grey=True)
            split = data.validation if label.is_held_out else data.train
            if label.no_face:
                split.scenes.append(image)
            elif label.points or label.model.points or label.box or label.model.box:
                split.faces.append(_build_face(image, label, dataset, dataset in oversampled))
            elif label.eyes_closed is not None:
                split.eyes.append((image, label.eyes_closed))
            else:
                raise DmsError(
                    f"{dataset / LABELS_FILE}: the row for {label.image} has no training label. "
                    "Add `points`, `box`, `eyes_closed` or `no_face`."
                )
    return data


def _build_face(image: Image, label: Label, dataset_directory: Path, is_oversampled: bool) -> LabeledFace:
    points_px = _to_optional_array(label.points or label.model.points)
    box_px = _to_optional_array(label.box or label.model.box)
    for key, coordinates in (("points", points_px), ("box", box_px)):
        if coordinates is None:
            continue
        if (extent_px := np.ptp(coordinates.reshape(-1, 2), axis=0).min()) < _MIN_LABEL_EXTENT_PX:
            raise DmsError(
                f"{dataset_directory / LABELS_FILE}: `{key}` of {label.image} spans {extent_px:g} pixels; expected at "
                f"least {_MIN_LABEL_EXTENT_PX}. Write coordinates in pixels, not as fractions of the image."
            )
    if pose := label.pose or label.model.pose:
        view_rotation = rotation.from_aflw_deg(*pose)
        pose_weight = 1.0 if label.pose else float(np.interp(label.model.pose_spread, _POSE_SPREAD_RANGE_DEG, (1, 0)))
    else:
        dx, dy = (1, 0) if points_px is None else points_px[45] - points_px[36]
        view_rotation = rotation.make_z_rotation(math.atan2(dy, dx))
        pose_weight = 0.0
    return LabeledFace(
        image=image,
        label=label,
        points_px=np.zeros((landmarks.LANDMARK_COUNT, 2)) if points_px is None else points_px,
        point_weights=np.full(landmarks.LANDMARK_COUNT, 0.0 if points_px is None else 1.0),
        view_rotation=view_rotation,
        pose_weight=pose_weight,
        box_px=box_px,
        other_boxes_px=np.array(label.other_faces or label.model.other_faces, float).reshape(-1, 2, 2),
        fiducials_px=_to_optional_array(label.fiducials),
        irises_px=_to_optional_array(label.irises or label.model.irises),
        is_oversampled=is_oversampled,
    )


def _to_optional_array(values: Sequence[object] | None) -> Floats | None:
    return None if values is None else np.array(values, float)
