"""Synthetic occluders: sunglasses, glare, face masks, hands and ellipses. Points are in crop units."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from dms_training.augment import blend_images, choose_item, overlay_ellipse, sample_texture
from edge.array_types import Floats, Image
from edge.geometry import landmarks

_LOWER_FACE_INDICES = [2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 29, 30]


def add_random_occluder(rng: Generator, pixels: Image, points: Floats, scenes: Sequence[Image]) -> Image:
    selector = rng.random()
    fill = sample_texture(rng, scenes, len(pixels))
    if selector < 0.14:  # sunglasses
        return _draw_lenses(rng, pixels, points, fill // 5, 1.0)
    if selector < 0.24:  # glare
        return _draw_lenses(rng, pixels, points, 255 - fill // 4, rng.uniform(0.4, 1))
    if selector < 0.46:
        fill = fill if rng.random() < 0.6 else np.full_like(pixels, rng.integers(256))
        return _draw_face_mask(rng, pixels, points, fill)
    if selector < 0.64:
        return _draw_hand(rng, pixels, points)
    center = rng.uniform(-0.45, 0.45, 2)
    size = rng.uniform((0.1, 0.2), (0.35, 0.7))
    return overlay_ellipse(pixels, fill, center.tolist(), size.tolist(), rng.uniform(0, 180))


def _draw_lenses(rng: Generator, pixels: Image, points: Floats, fill: Image, scale: float) -> Image:
    eye_centers = landmarks.compute_eye_centers(points)
    width = max(0.1, rng.uniform(0.65, 0.95) * float(np.linalg.norm(eye_centers[0] - eye_centers[1])))
    size = (scale * width, scale * rng.uniform(0.14, 0.21))
    for center in eye_centers + rng.normal(0, 0.05 * (1 - scale), 2):
        pixels = overlay_ellipse(pixels, fill, center.tolist(), size, 0.0)
    return pixels


def _draw_face_mask(rng: Generator, pixels: Image, points: Floats, fill: Image) -> Image:
    corners = points[_LOWER_FACE_INDICES] + rng.normal(0, 0.015, (len(_LOWER_FACE_INDICES), 2))
    if rng.random() < 0.3:  # A scarf or the steering wheel's rim also hides the jaw line.
        left_y, right_y = points[30, 1] + rng.uniform(-0.08, 0.12) + rng.normal(0, 0.03, 2)
        half_width = rng.uniform(0.35, 0.6)
        corners = np.array([[-half_width, left_y], [half_width, right_y], [half_width, 0.5], [-half_width, 0.5]])
    mask = np.zeros_like(pixels)
    cv2.fillConvexPoly(mask, cv2.convexHull(((corners + 0.5) * len(pixels)).astype(np.int32)), (255,))
    return blend_images(pixels, fill, cv2.blur(mask, (3, 3)))


def _draw_hand(rng: Generator, pixels: Image, points: Floats) -> Image:
    """Draw four fingers and a palm at about the grey level of the face."""
    size_px = len(pixels)
    result = pixels.copy()
    middle = slice(size_px // 3, -size_px // 3)
    skin_level = float(np.median(pixels[middle, middle])) * rng.uniform(0.8, 1.25)
    anchor = points[choose_item(rng, (57, 57, 51, 30, 4, 12, 36, 45))]
    fingertips_px = (anchor + 0.5 + rng.normal(0, 0.05, 2)) * size_px
    direction_rad = rng.uniform(-0.3, math.pi + 0.3)
    direction = np.array([math.cos(direction_rad), math.sin(direction_rad)])
    finger_width_px = size_px * rng.uniform(0.07, 0.1)

    def draw_shaded_line(start_px: Floats, length: float, width_px: float) -> None:
        end_px = start_px + direction * length * size_px
        start, end = (tuple(point.astype(int).tolist()) for point in (start_px, end_px))
        for gain, thickness_px in ((0.6, width_px), (0.85, 0.8 * width_px), (1.0, 0.5 * width_px)):
            cv2.line(result, start, end, (gain * skin_level,), max(1, round(thickness_px)), cv2.LINE_AA)

    draw_shaded_line(fingertips_px + direction * 0.45 * size_px, 0.6, 4 * finger_width_px)
    for offset in (-1.5, -0.5, 0.5, 1.5):
        lateral_px = direction[::-1] * (-1, 1) * offset * finger_width_px
        draw_shaded_line(fingertips_px + lateral_px + direction * abs(offset) * 0.04 * size_px, 0.3, finger_width_px)
    return result
