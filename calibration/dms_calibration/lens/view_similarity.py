"""Compares board views, to exclude those that add no information."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from dms_calibration.boards.view import BoardView
from dms_calibration.lens.models import compute_angles_between_deg
from edge.array_types import Floats
from edge.geometry import rotation
from edge.geometry.camera import Camera


class BoardPlacement(NamedTuple):
    """The approximate position, size and orientation of a board."""

    center: Floats  # x and y, as fractions of the frame
    extent: float  # the square root of the fraction of the frame that its corners span
    normal: Floats  # into the board, relative to the line of sight

    def is_similar_to(self, other: "BoardPlacement") -> bool:
        return bool(
            math.dist(self.center, other.center) < 0.1
            and abs(math.log(self.extent / other.extent)) < 0.25
            and compute_angles_between_deg(self.normal, other.normal) < 12
        )


def estimate_placement(view: BoardView, size_px: tuple[int, int]) -> BoardPlacement:
    """Estimate the placement with the default lens, so that it does not change as the calibration improves."""
    board_to_camera, (x, y, z) = view.solve_pose(Camera.from_default_fov(*size_px))
    normal = rotation.align_z_to_ray(x / z, y / z).T @ board_to_camera[:, 2]
    area_px = cv2.contourArea(cv2.convexHull(np.ascontiguousarray(view.points_px, np.float32)))
    extent = math.sqrt(max(area_px, 1) / math.prod(size_px))
    return BoardPlacement(view.points_px.mean(axis=0) / size_px, extent, normal * np.sign(normal[2]))
