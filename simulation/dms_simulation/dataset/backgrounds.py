"""Backgrounds for face crops: parts of a rendered cab, and procedural clutter."""

import cv2
import numpy as np

from dms_simulation.seeds import sample_log_uniform
from edge.array_types import Image


def crop_background(rng: np.random.Generator, source: Image, size_px: int) -> Image:
    """Return a random rotated and magnified square of `source`."""
    height, width = source.shape[:2]
    center = rng.uniform(0.3, 0.7, 2) * (width, height)
    matrix = cv2.getRotationMatrix2D(center.tolist(), rng.normal(0, 10), size_px / height * rng.uniform(1.2, 3))
    matrix[:, 2] = matrix[:, 2] + size_px / 2 - center
    return cv2.warpAffine(source, matrix, (size_px, size_px), borderMode=cv2.BORDER_REFLECT)


def draw_clutter(rng: np.random.Generator, size_px: int) -> Image:
    """Return BGR gradients, polygons, lines, discs and texture at random scales."""
    saturation = rng.random() ** 2

    def sample_colors(*shape: int) -> Image:
        gray = rng.uniform(10, 245, (*shape, 1))
        return (gray + saturation * (rng.uniform(0, 255, (*shape, 3)) - gray)).astype(np.uint8)

    image = cv2.resize(sample_colors(3, 3), (size_px, size_px), interpolation=cv2.INTER_CUBIC)
    for color in sample_colors(int(sample_log_uniform(rng, 2, 40))).tolist():
        extent_px = sample_log_uniform(rng, 0.03, 0.6) * size_px
        corners = (rng.uniform(0, size_px, 2) + rng.normal(0, extent_px, (4, 2))).astype(np.int32)
        shape = rng.integers(3)
        if shape == 0:
            cv2.fillConvexPoly(image, corners, color, cv2.LINE_AA)
        elif shape == 1:
            cv2.polylines(image, [corners], False, color, int(rng.integers(1, 3 + size_px // 24)), cv2.LINE_AA)
        else:
            cv2.circle(
                image, (int(corners[0, 0]), int(corners[0, 1])), int(extent_px / 3), color, cv2.FILLED, cv2.LINE_AA
            )
    rows, columns = (int(sample_log_uniform(rng, 4, 96)) for _ in range(2))
    texture_weight = 0.45 * rng.random() ** 2
    texture = cv2.resize(sample_colors(rows, columns), (size_px, size_px))
    image = cv2.addWeighted(image, 1 - texture_weight, texture, texture_weight, 0)
    return cv2.GaussianBlur(image, (0, 0), sample_log_uniform(rng, 0.3, 2.5) * size_px / 192)
