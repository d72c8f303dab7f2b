"""One detection of a board. It stores the corners and never the image."""

from dataclasses import dataclass

import cv2
import numpy as np

from edge.array_types import Floats
from edge.geometry.camera import Camera


@dataclass(frozen=True, eq=False)
class BoardView:
    grid: Floats  # (n, 2) each corner's column and row on the board
    points_px: Floats  # (n, 2)
    blur_px: float = 0.0  # the width of an edge
    name: str = ""

    @property
    def board_points(self) -> Floats:
        """The (n, 3) corners, in squares from their centroid. No angle depends on a square's physical size."""
        return np.c_[self.grid - self.grid.mean(axis=0), np.zeros(len(self.grid))]

    def measure_shift_px(self, other: "BoardView") -> float:
        """Return the median distance to the nearest corner of `other`, which may number its corners in reverse."""
        distances_px = np.linalg.norm(self.points_px[:, None] - other.points_px, axis=2)
        return float(np.median(distances_px.min(axis=1 if len(self.grid) <= len(other.grid) else 0)))

    def solve_pose(self, camera: Camera) -> tuple[Floats, Floats]:
        """Return the rotation from board to camera, and the position of the corners' centroid in squares."""
        return solve_pose_from_rays(self.board_points, camera.unproject_points(self.points_px))


def solve_pose_from_rays(board_points: Floats, rays: Floats) -> tuple[Floats, Floats]:
    # SQPnP is used because IPPE fails on a board that exactly faces the lens.
    rays = rays.astype(float)
    identity_intrinsics = (np.eye(3), np.zeros(4))
    try:
        _, rotation_vector, position = cv2.solvePnP(board_points, rays, *identity_intrinsics, flags=cv2.SOLVEPNP_SQPNP)
    except cv2.error:  # SQPnP rejects a board of very small apparent size
        _, rotation_vector, position = cv2.solvePnP(board_points, rays, *identity_intrinsics)
    rotation_vector, position = cv2.solvePnPRefineLM(
        board_points, rays, *identity_intrinsics, rotation_vector, position
    )
    return np.asarray(cv2.Rodrigues(rotation_vector)[0], float), np.asarray(position, float).ravel()
