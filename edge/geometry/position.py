"""Solves for the head's position and rotation by perspective-n-point (PnP) on a mean face."""

import math

import cv2
import numpy as np

from edge.array_types import Floats, Indices
from edge.geometry import landmarks
from edge.geometry.camera import Camera

# The outline halves the error of a frontal face, but it slides over the far cheek as the head rotates.
_INDICES_WITH_OUTLINE = np.r_[0:5, 12:48, 50:53]
_INDICES_WITHOUT_OUTLINE = np.r_[17:68]
_OUTLINE_FADE_DEG = (25.0, 45.0)


class PnpSolver:
    def __init__(self, mean_face_mm: Floats) -> None:
        self._rigid_mm = np.c_[mean_face_mm[landmarks.RIGID_INDICES], np.ones(len(landmarks.RIGID_INDICES))]
        self._rigid_sums_mm = self._rigid_mm.sum(axis=0).tolist()
        self._face_mm = mean_face_mm

    def solve_position_mm(self, camera: Camera, points_px: Floats, head_to_camera: Floats) -> Floats:
        """Return the mean face's origin in camera axes.

        With the rotation known, PnP is linear, and has none of the flipped solutions that it has
        in profile: each point p gives ray · (p_z + t_z) = p_xy + t_xy.
        """
        rays = camera.unproject_points(points_px.take(landmarks.RIGID_INDICES, axis=0))
        # Least squares, from sums over the unrotated points. It takes two small matrix products; the rest is scalar.
        (ux, uy, uz, sum_u), (vx, vy, vz, sum_v) = rays.T.dot(self._rigid_mm).tolist()
        (uux, uuy, uuz, sum_uu), (vvx, vvy, vvz, sum_vv) = (rays * rays).T.dot(self._rigid_mm).tolist()
        (a, b, c), (d, e, f), (g, h, i) = head_to_camera.tolist()
        x, y, z, count = self._rigid_sums_mm
        sum_dx = a * x + b * y + c * z - g * ux - h * uy - i * uz
        sum_dy = d * x + e * y + f * z - g * vx - h * vy - i * vz
        cross_term = (
            a * ux + b * uy + c * uz + d * vx + e * vy + f * vz - g * (uux + vvx) - h * (uuy + vvy) - i * (uuz + vvz)
        )
        determinant = count * (sum_uu + sum_vv) - sum_u**2 - sum_v**2
        z_mm = (count * cross_term - sum_u * sum_dx - sum_v * sum_dy) / (determinant or math.nan)
        return np.array(((sum_u * z_mm - sum_dx) / count, (sum_v * z_mm - sum_dy) / count, z_mm))

    def solve_rotation(self, camera: Camera, points_px: Floats, initial: Floats) -> Floats:
        """Return the head-to-camera rotation from `points_px`. Starting at `initial` avoids PnP's flipped solutions."""
        position_mm = self.solve_position_mm(camera, points_px, initial)
        rays = camera.unproject_points(points_px)
        # Relative to `initial` the corrections are small, so their rotation vectors can be blended linearly.
        rotated_mm = self._face_mm @ initial.T

        def solve_correction(indices: Indices) -> Floats:
            initial_guess = np.zeros((3, 1)), position_mm[:, None].copy()
            vector, _ = cv2.solvePnPRefineVVS(
                rotated_mm[indices], rays[indices], np.eye(3), np.zeros(4), *initial_guess
            )
            return np.asarray(vector, float)

        off_axis_cosine = np.clip(initial[:, 2] @ position_mm / np.linalg.norm(position_mm), -1, 1)
        outline_weight = np.interp(np.degrees(np.arccos(off_axis_cosine)), _OUTLINE_FADE_DEG, (1, 0))
        with_outline = solve_correction(_INDICES_WITH_OUTLINE)
        without_outline = solve_correction(_INDICES_WITHOUT_OUTLINE)
        vector = outline_weight * with_outline + (1 - outline_weight) * without_outline
        return cv2.Rodrigues(vector)[0] @ initial
