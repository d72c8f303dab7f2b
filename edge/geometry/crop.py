"""Square crops of an image. Crop units run from -0.5 to 0.5 across the crop."""

import math
from typing import Any, NamedTuple

import cv2
import numpy as np

from edge.array_types import Floats, Image
from edge.fileio.images import to_bgr, to_grey

# Above this many image pixels per crop pixel, bilinear interpolation aliases enough to add jitter.
_MAX_BILINEAR_SCALE = 4.0


class LocalDistortion(NamedTuple):
    """The lens distortion around one position in the image.

    A point at offset (x, y) in a camera aimed at that position has, in this image, the offset
    (xx·x + xy·y, yx·x + yy·y) / (1 + keystone_x·x + keystone_y·y), all in pixels.
    """

    xx: float = 1.0
    xy: float = 0.0
    yx: float = 0.0
    yy: float = 1.0
    keystone_x: float = 0.0
    keystone_y: float = 0.0


NO_DISTORTION = LocalDistortion()


class Crop:
    """A square, rotated clockwise by `roll_rad`, as a camera aimed at its center would see it."""

    __slots__ = ("_homography", "distortion", "roll_rad", "side_px", "x_px", "y_px")

    def __init__(
        self,
        x_px: float,
        y_px: float,
        side_px: float,
        roll_rad: float = 0.0,
        distortion: LocalDistortion = NO_DISTORTION,
    ) -> None:
        self.x_px = x_px
        self.y_px = y_px
        self.side_px = side_px
        self.roll_rad = roll_rad
        self.distortion = distortion
        cos, sin = side_px * math.cos(roll_rad), side_px * math.sin(roll_rad)
        xx, xy, yx, yy, keystone_x, keystone_y = distortion
        g = keystone_x * cos + keystone_y * sin
        h = keystone_y * cos - keystone_x * sin
        # This maps crop units to pixels, in row-major order, without the final 1. Scalars are faster than numpy here.
        self._homography = (
            xx * cos + xy * sin + x_px * g, xy * cos - xx * sin + x_px * h, x_px,
            yx * cos + yy * sin + y_px * g, yy * cos - yx * sin + y_px * h, y_px,
            g, h,
        )  # fmt: skip

    @classmethod
    def from_points(cls, points: Floats, roll_rad: float, margin: float) -> "Crop":
        """Return the square at `roll_rad` whose side is `margin` times the longer side of the box around `points`."""
        cos, sin = math.cos(roll_rad), math.sin(roll_rad)
        xs, ys = np.array(((cos, sin), (-sin, cos))).dot(points.T).tolist()
        x0, y0, x1, y1 = min(xs), min(ys), max(xs), max(ys)
        x = (x0 + x1) / 2 + 0 * sum(xs)  # the sum propagates NaN, which min and max can skip
        y = (y0 + y1) / 2
        return cls(cos * x - sin * y, sin * x + cos * y, margin * max(x1 - x0, y1 - y0), roll_rad)

    def make_subcrop(self, x: float, y: float, side: float, roll_rad: float = 0.0) -> "Crop":
        """Return the image crop for a square whose `x`, `y` and `side` are in this crop's units."""
        return Crop(*self.to_image_point(x, y), self.side_px * side, self.roll_rad + roll_rad, self.distortion)

    def with_distortion(self, distortion: LocalDistortion) -> "Crop":
        return Crop(self.x_px, self.y_px, self.side_px, self.roll_rad, distortion)

    def compute_distance_px(self, other: "Crop") -> float:
        return math.hypot(self.x_px - other.x_px, self.y_px - other.y_px)

    def to_image_point(self, x: float, y: float) -> tuple[float, float]:
        a, b, c, d, e, f, g, h = self._homography
        w = g * x + h * y + 1
        return (a * x + b * y + c) / w, (d * x + e * y + f) / w

    def to_image(self, points: Floats) -> Floats:
        return _transform_points(points, self._build_matrix())

    def from_image(self, points_px: Floats) -> Floats:
        return _transform_points(points_px, np.linalg.inv(self._build_matrix()))

    def extract_pixels(self, image: Image, size_px: int, is_color: bool = False) -> Image:
        """Return the crop in grey, or in BGR if `is_color`. The cost does not depend on the size of `image`."""
        is_supersampled = self.side_px > _MAX_BILINEAR_SCALE * size_px
        # Both methods read four image pixels per crop pixel. Sixteen would evict the networks from the CPU cache.
        warp_size_px = 2 * size_px if is_supersampled else size_px
        interpolation = cv2.INTER_NEAREST if is_supersampled else cv2.INTER_LINEAR
        a, b, c, d, e, f, g, h = self._homography
        step = 1 / warp_size_px
        origin = 0.5 / warp_size_px - 0.5  # the center of the first pixel, in crop units
        rows = [[a * step, b * step, c + (a + b) * origin], [d * step, e * step, f + (d + e) * origin]]
        if g or h:
            rows.append([g * step, h * step, 1 + (g + h) * origin])
        warp = cv2.warpPerspective if g or h else cv2.warpAffine
        flags = interpolation | cv2.WARP_INVERSE_MAP
        pixels = warp(image, np.array(rows), (warp_size_px, warp_size_px), flags=flags, borderMode=cv2.BORDER_REPLICATE)
        pixels = to_bgr(pixels) if is_color else to_grey(pixels)
        return cv2.resize(pixels, (size_px, size_px), interpolation=cv2.INTER_AREA) if is_supersampled else pixels

    def _build_matrix(self) -> Floats:
        return np.array((*self._homography, 1.0)).reshape(3, 3)


def _transform_points(points: Floats, homography: Floats) -> Floats:
    transformed: Any = cv2.perspectiveTransform(np.asarray(points, float).reshape(-1, 1, 2), homography)
    return transformed.reshape(points.shape)
