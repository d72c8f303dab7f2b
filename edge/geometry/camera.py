"""A camera's lens model."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import cv2
import numpy as np

from edge.array_types import Floats
from edge.errors import DmsError
from edge.geometry import rotation
from edge.geometry.crop import NO_DISTORTION, LocalDistortion

DistortionModel = Literal["plumb_bob", "rational_polynomial", "equidistant"]

ASSUMED_FIELD_OF_VIEW_DEG = 60.0  # across the longer side, as for a typical webcam
MAX_RAY_ANGLE_DEG = 80.0

# OpenCV's default of five iterations leaves an error of several pixels at the edge of a wide lens.
_UNDISTORT_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 1e-4)
# OpenCV 5 merged undistortPointsIter into undistortPoints.
_undistort_points = getattr(cv2, "undistortPointsIter", cv2.undistortPoints)
_MAX_RAY_TANGENT = math.tan(math.radians(MAX_RAY_ANGLE_DEG))
_STENCIL_OFFSETS = ((0, 0), (-1, 0), (1, 0), (0, -1), (0, 1))


@dataclass(frozen=True, eq=False)
class Camera:
    name: str
    width_px: int
    height_px: int
    matrix: Floats
    distortion: Floats
    fisheye: bool = False
    measured: bool = True

    @classmethod
    def from_default_fov(cls, width_px: int, height_px: int) -> "Camera":
        focal_px = max(width_px, height_px) / 2 / math.tan(math.radians(ASSUMED_FIELD_OF_VIEW_DEG / 2))
        matrix = np.array([[focal_px, 0, (width_px - 1) / 2], [0, focal_px, (height_px - 1) / 2], [0, 0, 1]])
        return cls("the assumed camera", width_px, height_px, matrix, np.zeros(4), measured=False)

    @property
    def size_px(self) -> tuple[int, int]:
        return self.width_px, self.height_px

    @property
    def distortion_model(self) -> DistortionModel:
        """The name of the model in ROS."""
        if self.fisheye:
            return "equidistant"
        return "rational_polynomial" if len(self.distortion) == 8 else "plumb_bob"

    def rescale_to(self, width_px: int, height_px: int) -> "Camera":
        """Return the camera with the same field of view at another resolution."""
        scale_x = width_px / self.width_px
        scale_y = height_px / self.height_px
        if not math.isclose(scale_x, scale_y, rel_tol=0.01):
            raise DmsError(
                f"{self.name} is for {self.width_px}×{self.height_px} images, but these are {width_px}×{height_px}, "
                "which is another aspect ratio. Use a profile calibrated in this capture mode."
            )
        # Pixel centers are at integer coordinates, so the image's corner is at -0.5.
        scaling = np.array([[scale_x, 0, (scale_x - 1) / 2], [0, scale_y, (scale_y - 1) / 2], [0, 0, 1]])
        return replace(self, width_px=width_px, height_px=height_px, matrix=scaling @ self.matrix)

    def unproject_points(self, points_px: Floats) -> Floats:
        """Return the x and y, at z = 1, of the rays through the (n, 2) `points_px`."""
        points = points_px.reshape(-1, 1, 2)
        if self._pinhole_inverse is not None:
            return np.asarray(cv2.transform(points, self._pinhole_inverse), float).reshape(-1, 2)
        if self.fisheye:
            return np.reshape(cv2.fisheye.undistortPoints(points, self.matrix, self.distortion), (-1, 2))
        return np.reshape(
            _undistort_points(points, self.matrix, self.distortion, R=None, P=None, criteria=_UNDISTORT_CRITERIA),
            (-1, 2),
        )

    @cached_property
    def _pinhole_inverse(self) -> Floats | None:
        """The inverse camera matrix, or None with distortion. Applying it is several times faster than undistorting."""
        if self.fisheye or self.distortion.any():
            return None
        (fx, _, cx), (_, fy, cy), _ = self.matrix.tolist()
        return np.array([[1 / fx, 0, -cx / fx], [0, 1 / fy, -cy / fy]])

    def compute_local_view(
        self, x_px: float, y_px: float, radius_px: float
    ) -> tuple[tuple[float, float], LocalDistortion] | None:
        """Return the ray through a pixel, and the lens distortion within `radius_px` of it.

        Return None where the lens model is invalid: near 90° off-axis, or where its polynomial is not monotonic.
        """
        # The lens model is valid only inside the image, where it was calibrated.
        radius_px = min(radius_px, self.width_px / 4, self.height_px / 4)
        x_px = min(max(x_px, 0), self.width_px)
        y_px = min(max(y_px, 0), self.height_px)
        if not self.measured:  # an assumed lens would add distortion as often as it removed it
            ((x, y),) = self.unproject_points(np.array((x_px, y_px), float)).tolist()
            return (x, y), NO_DISTORTION
        (x, y), *neighbor_rays = self.unproject_points(
            np.array([(x_px + u * radius_px, y_px + v * radius_px) for u, v in _STENCIL_OFFSETS], float)
        ).tolist()
        if not all(math.hypot(*ray) < _MAX_RAY_TANGENT for ray in neighbor_rays):
            return None
        # Project the neighbors into a camera aimed along the ray, as complex numbers.
        (r00, r01, r02), (r10, r11, r12), (r20, r21, r22) = rotation.align_z_to_ray(x, y).tolist()
        left, right, up, down = (
            complex(u * r00 + v * r10 + r20, u * r01 + v * r11 + r21) / (u * r02 + v * r12 + r22)
            for u, v in neighbor_rays
        )
        horizontal = right - left
        vertical = down - up
        area = (horizontal.conjugate() * vertical).imag
        if not area > 0:
            return None
        adjugate = (vertical.imag, -vertical.real, -horizontal.imag, horizontal.real)
        xx, xy, yx, yy = (element / math.sqrt(area) for element in adjugate)
        # If one side spans a wider angle than the other, a network would mistake the keystone for a head rotation.
        taper_x, taper_y = ((abs(b) - abs(a)) / (abs(b) + abs(a)) / radius_px for a, b in ((left, right), (up, down)))
        return (x, y), LocalDistortion(xx, xy, yx, yy, taper_x * xx + taper_y * yx, taper_x * xy + taper_y * yy)
