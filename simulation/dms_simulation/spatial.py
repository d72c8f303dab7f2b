"""Vectors, directions and 4×4 transforms, in the axes of docs/geometry.md."""

import math

import numpy as np
from numpy.typing import ArrayLike

from edge.array_types import Floats


def normalize_vectors(vectors: ArrayLike) -> Floats:
    array = np.asarray(vectors)
    return array / np.sqrt(np.einsum("...i,...i", array, array) + 1e-12)[..., None]


def apply_smoothstep(start: float, end: float, values: ArrayLike) -> Floats:
    """Map `start` to 0 and `end` to 1, with zero slope at both."""
    fraction = np.clip((np.asarray(values) - start) / (end - start), 0, 1)
    return fraction * fraction * (3 - 2 * fraction)


def convert_angles_to_direction(yaw_deg: float, pitch_deg: float) -> Floats:
    """Return the unit vector that a head with these reported (VSS) angles faces along."""
    yaw, pitch = math.radians(yaw_deg), math.radians(pitch_deg)
    return np.array([math.sin(yaw) * math.cos(pitch), -math.sin(pitch), -math.cos(yaw) * math.cos(pitch)])


def convert_direction_to_angles(direction: Floats) -> tuple[float, float]:
    """Return yaw and pitch in degrees: the inverse of `convert_angles_to_direction`."""
    x, y, z = direction.tolist()
    return math.degrees(math.atan2(x, -z)), math.degrees(math.atan2(-y, math.hypot(x, z)))


def build_transform(rotation: Floats | None = None, translation: ArrayLike = (0, 0, 0)) -> Floats:
    transform = np.eye(4)
    if rotation is not None:
        transform[:3, :3] = rotation
    transform[:3, 3] = translation
    return transform


def build_pivot_transform(rotation: Floats, pivot: Floats) -> Floats:
    return build_transform(rotation, pivot - rotation @ pivot)


def transform_points(transform: Floats, points: ArrayLike) -> Floats:
    return np.asarray(points) @ transform[:3, :3].T + transform[:3, 3]


def build_perpendicular_basis(direction: Floats) -> Floats:
    """Return a rotation whose third row is the unit vector `direction`."""
    x, y, z = direction.tolist()
    sign = math.copysign(1.0, z)
    scale = -1 / (sign + z)
    mixed = x * y * scale
    return np.array([(1 + sign * x * x * scale, sign * mixed, -sign * x), (mixed, sign + y * y * scale, -y), (x, y, z)])
