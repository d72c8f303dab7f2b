"""A head's orientation and position."""

from typing import NamedTuple

from edge.array_types import Floats
from edge.geometry import rotation


class Pose(NamedTuple):
    view_rotation: Floats
    ray: tuple[float, float]  # the line of sight, at z = 1
    position_mm: Floats


def to_camera_rotation(view_rotation: Floats, ray: tuple[float, float]) -> Floats:
    """Convert `view_rotation`, which is relative to a camera aimed along `ray`, to the real camera's axes."""
    return rotation.align_z_to_ray(*ray).dot(view_rotation)
