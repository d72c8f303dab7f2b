"""A camera in the cab: its lens, its mount and its projection."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from dms_simulation.choices import MountName
from dms_simulation.scene.cab import get_outboard_sign
from dms_simulation.spatial import build_transform, convert_direction_to_angles, transform_points
from edge.array_types import Floats
from edge.geometry.camera import Camera
from edge.geometry.vehicle import Mount, Side

FACE_CENTER_MM = np.array([0.0, 35.0, 0.0])
_WINDOW_MARGIN_PX = 12
# From the eyes of a driver in the left seat.
_MOUNT_POSITIONS_MM = {
    "column": (0, 215, -620),
    "dashboard": (-290, 150, -680),
    "mirror": (-320, -95, -540),
    "a-pillar": (330, 45, -580),
}


@dataclass(frozen=True, eq=False)
class Viewpoint:
    camera: Camera
    camera_to_vehicle: Floats
    position_mm: Floats

    @property
    def vehicle_to_camera(self) -> Floats:
        """The 4×4 transform."""
        return build_transform(self.camera_to_vehicle.T, -self.position_mm @ self.camera_to_vehicle)

    def project_points(self, points_mm: Floats) -> Floats:
        """Return the pixels of (n, 3) points in vehicle axes, which must be in front of the camera."""
        points = transform_points(self.vehicle_to_camera, points_mm).reshape(-1, 1, 3)
        project = cv2.fisheye.projectPoints if self.camera.fisheye else cv2.projectPoints
        pixels = project(points, np.zeros(3), np.zeros(3), self.camera.matrix, self.camera.distortion)[0]
        return np.reshape(pixels, (-1, 2))

    def find_window(self, points_mm: Floats) -> tuple[int, int, int, int] | None:
        """Return left, top, right and bottom of the pixels that contain the points, or None if that is empty."""
        points = transform_points(self.vehicle_to_camera, points_mm)
        rays = points[:, :2] / np.maximum(points[:, 2:], 1)
        # A lens model may fold over outside the frame, so rays stop just past the frame's corners.
        rays *= np.minimum(1, self._max_ray_radius / np.maximum(np.linalg.norm(rays, axis=1, keepdims=True), 1e-9))
        pixels = self.project_points(self.position_mm + np.c_[rays, np.ones(len(rays))] @ self.camera_to_vehicle.T)
        bounds = [pixels.min(axis=0) - _WINDOW_MARGIN_PX, pixels.max(axis=0) + _WINDOW_MARGIN_PX]
        left, top, right, bottom = np.clip(bounds, 0, self.camera.size_px).astype(int).ravel().tolist()
        return (left, top, right, bottom) if right > left and bottom > top else None

    @cached_property
    def _max_ray_radius(self) -> float:
        corners_px = np.array([(0, 0), (1, 0), (0, 1), (1, 1)], float) * self.camera.size_px
        return 1.05 * float(np.linalg.norm(self.camera.unproject_points(corners_px), axis=1).max())

    def crop(self, left_px: float, top_px: float, size_px: tuple[int, int], scale: float = 1.0) -> "Viewpoint":
        """Return the view of the window whose first pixel is at (`left_px`, `top_px`), magnified by `scale`."""
        matrix = np.array([[scale, 0, -scale * left_px], [0, scale, -scale * top_px], [0, 0, 1]]) @ self.camera.matrix
        return replace(self, camera=replace(self.camera, width_px=size_px[0], height_px=size_px[1], matrix=matrix))


def create_pinhole_camera(size_px: tuple[int, int], field_of_view_deg: float) -> Camera:
    """Return a camera without distortion that spans `field_of_view_deg` across the image's longer side."""
    width_px, height_px = size_px
    focal_px = max(size_px) / 2 / math.tan(math.radians(field_of_view_deg / 2))
    matrix = np.array([[focal_px, 0, (width_px - 1) / 2], [0, focal_px, (height_px - 1) / 2], [0, 0, 1]])
    return Camera("the simulated camera", width_px, height_px, matrix, np.zeros(5))


def sample_mount_position(rng: np.random.Generator, name: MountName, seat: Side) -> Floats:
    """The spread stands for different cabs and seat adjustments."""
    return (_MOUNT_POSITIONS_MM[name] + rng.uniform(-1, 1, 3) * (20, 30, 60)) * (get_outboard_sign(seat), 1, 1)


def aim_mount(position_mm: Floats, target_mm: Floats, roll_deg: float = 0.0) -> Mount:
    yaw_deg, pitch_deg = convert_direction_to_angles(position_mm - target_mm)
    return Mount(round(yaw_deg, 2), round(pitch_deg, 2), round(roll_deg, 2))
