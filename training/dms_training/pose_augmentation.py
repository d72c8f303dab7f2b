"""Synthetic head rotations. The applied rotation is exact, so large angles get labels as accurate as frontal ones.

Any out-of-plane rotation is a yaw once the image is suitably rolled. Under orthographic projection a yaw moves pixels
only along their rows, so rendering it with self-occlusion takes one running maximum and one remap.
"""

import math
from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from dms_training.data import LabeledFace
from edge.array_types import Floats
from edge.geometry import rotation
from edge.geometry.crop import Crop

_IMAGE_PX = 224
_GRID_SIZE = 96
_GRID_COORDINATES = ((np.arange(_GRID_SIZE) + 0.5) / _GRID_SIZE - 0.5).astype(np.float32)
# The background stays fixed. If it were foreshortened with the head, the network could read the angle from it.
_HEAD_MASK = np.interp(np.hypot(_GRID_COORDINATES, _GRID_COORDINATES[:, None]), (0.36, 0.5), (1, 0)).astype(np.float32)
_ROW_OFFSETS = 2.0 * np.arange(_GRID_SIZE)[:, None]  # These separate the rows, so that one `np.interp` covers them all.
_ROWS_PX = np.repeat(np.arange(_IMAGE_PX, dtype=np.float32)[:, None], _IMAGE_PX, axis=1)
_FULL_IMAGE_CROP = Crop((_IMAGE_PX - 1) / 2, (_IMAGE_PX - 1) / 2, _IMAGE_PX)
_IS_CONTOUR_POINT = np.arange(68) < 17
# Rotated points have weights below 1, because their depth is estimated.
_INNER_POINT_WEIGHT = 0.85
_CONTOUR_POINT_WEIGHT = 0.4


def rotate_head_randomly(rng: Generator, face: LabeledFace, max_angle_deg: float = 65.0) -> LabeledFace:
    """Rotate `face`, but never towards the camera: the image lacks the side that would become visible."""
    if rng.random() < 0.4:  # mostly pitch
        direction_rad = rng.choice((-1, 1)) * math.pi / 2 + rng.normal(0, 0.4)
        angle_deg = rng.uniform(10, 0.6 * max_angle_deg)
    else:  # mostly yaw
        direction_rad = rng.choice((0, math.pi)) + rng.normal(0, 0.3)
        angle_deg = rng.uniform(15, max_angle_deg)
    direction_rad += rotation.compute_twist_rad(face.view_rotation)
    nose_x, nose_y, _ = -face.view_rotation[:, 2]
    if nose_x * math.cos(direction_rad) + nose_y * math.sin(direction_rad) < -0.15:
        direction_rad += math.pi
    return rotate_head(face, direction_rad, math.radians(angle_deg))


def rotate_head(face: LabeledFace, direction_rad: float, angle_rad: float) -> LabeledFace:
    """Return `face` rotated by `angle_rad` towards `direction_rad`, which is clockwise from the image's x axis."""
    depth_map = face.depth_map
    assert depth_map
    region = Crop(depth_map.x_px, depth_map.y_px, depth_map.side_px, direction_rad)
    map_px = len(depth_map.values)
    center_px = (map_px - 1) / 2
    depths = Crop(center_px, center_px, map_px, direction_rad).extract_pixels(depth_map.values, _GRID_SIZE)
    displacements = _GRID_COORDINATES * (math.cos(angle_rad) - 1) - depths * math.sin(angle_rad)
    rotated_x = _GRID_COORDINATES + _HEAD_MASK * displacements
    # Nearer surfaces move further, and occlude the surfaces that they pass.
    visible_x = np.maximum.accumulate(rotated_x, axis=1)
    source_x = np.interp(
        _GRID_COORDINATES + _ROW_OFFSETS, (visible_x + _ROW_OFFSETS).ravel(), np.tile(_GRID_COORDINATES, _GRID_SIZE)
    ).astype(np.float32)
    linear_px, nearest_px = (
        cv2.resize((source_x + 0.5) * _IMAGE_PX - 0.5, (_IMAGE_PX, _IMAGE_PX), interpolation=interpolation)
        for interpolation in (cv2.INTER_LINEAR, cv2.INTER_NEAREST_EXACT)
    )
    # Interpolating across an occlusion boundary would draw a thin line of the occluded surface.
    columns_px = np.where(cv2.absdiff(linear_px, nearest_px) > 3, nearest_px, linear_px)
    pixels = region.extract_pixels(face.image, _IMAGE_PX)
    image = cv2.remap(pixels, columns_px, _ROWS_PX, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)

    points = region.from_image(face.points_px)
    rotated_points_x = _sample_grid(rotated_x, points)
    visible_points_x = _sample_grid(visible_x, points)
    # Contour points are labeled on the visible silhouette, so an occluded one has no known position.
    is_occluded = _IS_CONTOUR_POINT & (visible_points_x > rotated_points_x + 0.005)
    points[:, 0] = np.where(is_occluded, visible_points_x, rotated_points_x)
    irises_px = None
    if face.irises_px is not None:
        irises = region.from_image(face.irises_px)
        irises[:, 0] = _sample_grid(rotated_x, irises)
        irises_px = _FULL_IMAGE_CROP.to_image(irises)
    applied_rotation = rotation.make_y_rotation(-angle_rad) @ rotation.make_z_rotation(-direction_rad)
    return replace(
        face,
        image=image,
        points_px=_FULL_IMAGE_CROP.to_image(points),
        point_weights=np.where(is_occluded, 0, np.where(_IS_CONTOUR_POINT, _CONTOUR_POINT_WEIGHT, _INNER_POINT_WEIGHT)),
        view_rotation=applied_rotation @ face.view_rotation,
        irises_px=irises_px,
        box_px=None,
        fiducials_px=None,
        depth_map=None,
        unrotated=face,
    )


def _sample_grid(grid: Floats, points: Floats) -> Floats:
    """Interpolate `grid` at `points`, which are in crop units."""
    positions = ((points[None] + 0.5) * _GRID_SIZE - 0.5).astype(np.float32)
    return np.ravel(cv2.remap(grid, positions[..., 0], positions[..., 1], cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE))
