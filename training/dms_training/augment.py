"""Random augmentation of grey uint8 images: lighting, blur, noise and occlusion."""

import math
from collections.abc import Sequence
from typing import TypeVar

import cv2
import numpy as np
from numpy.random import Generator

from edge.array_types import Image
from edge.geometry.crop import Crop, LocalDistortion

T = TypeVar("T")
_NORMALIZED_LEVELS = np.arange(256) / 255


def choose_item(rng: Generator, items: Sequence[T]) -> T:
    return items[int(rng.integers(len(items)))]


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def sample_clipped_normal(rng: Generator, count: int) -> list[float]:
    """Return `count` standard normal values, clipped to 2.5 standard deviations."""
    return rng.standard_normal(count).clip(-2.5, 2.5).tolist()


def sample_crop(rng: Generator, image: Image, min_side_ratio: float, max_side_ratio: float = 1.0) -> Crop:
    """Return a random square crop. `min_side_ratio` and `max_side_ratio` are relative to the image's shorter side."""
    height_px, width_px = image.shape
    side_px = min(height_px, width_px) * sample_log_uniform(rng, min_side_ratio, max_side_ratio)
    x_px, y_px = (rng.uniform(0.4 * side_px, extent_px - 0.4 * side_px) for extent_px in (width_px, height_px))
    roll_rad = rng.normal(0, 0.15) + rng.choice(4, p=(0.7, 0.1, 0.1, 0.1)) * math.pi / 2
    mirror = LocalDistortion(xx=choose_item(rng, (-1.0, 1.0)))
    return Crop(x_px, y_px, side_px, roll_rad, mirror)


def sample_patch(rng: Generator, image: Image, size_px: int, min_side_ratio: float = 0.15) -> Image:
    return sample_crop(rng, image, min_side_ratio).extract_pixels(image, size_px)


def sample_texture(rng: Generator, scenes: Sequence[Image], size_px: int) -> Image:
    """Return a square image with no face: a patch of one of `scenes`, or smooth random shading."""
    if scenes and rng.random() < 0.6:
        return sample_patch(rng, choose_item(rng, scenes), size_px)
    cell_count = int(sample_log_uniform(rng, 2, 12))
    levels = rng.uniform(0, 255) + rng.normal(0, sample_log_uniform(rng, 1, 60), (cell_count, cell_count))
    return cv2.resize(levels.clip(0, 255).astype(np.uint8), (size_px, size_px), interpolation=cv2.INTER_CUBIC)


def overlay_ellipse(
    pixels: Image, fill: Image, center: Sequence[float], size: Sequence[float], angle_deg: float
) -> Image:
    """Return the square image `pixels` with an ellipse taken from `fill`. `center` and `size` are in crop units."""
    side_px = len(pixels)
    mask = np.zeros_like(pixels)
    x_px, y_px = ((coordinate + 0.5) * side_px for coordinate in center)
    cv2.ellipse(mask, ((x_px, y_px), (size[0] * side_px, size[1] * side_px), angle_deg), 255, -1)
    return blend_images(pixels, fill, cv2.blur(mask, (3, 3)))


def make_coverage_mask(image: Image, crop: Crop, size_px: int) -> Image:
    """Return a mask of the part of `crop` that lies inside `image`."""
    mask = np.zeros_like(image)
    mask[1:-1, 1:-1] = 255
    return crop.extract_pixels(mask, size_px)


def blend_images(background: Image, foreground: Image, mask: Image) -> Image:
    alpha = mask.astype(np.float32) / 255
    return cv2.blendLinear(foreground, background, alpha, 1 - alpha)


def degrade_image(rng: Generator, pixels: Image) -> Image:
    """Apply a random subset of uneven lighting, shadow, blur, infrared tone, low gain, noise and JPEG compression."""
    height_px, width_px = pixels.shape
    if rng.random() < 0.35:
        illumination = cv2.resize(np.exp(rng.normal(0, 0.35, (3, 3))).astype(np.float32), (width_px, height_px))
        pixels = cv2.multiply(pixels, illumination, dtype=cv2.CV_8U)
    if rng.random() < 0.08:
        pixels = _add_shadow(rng, pixels)
    if (blur_selector := rng.random()) < 0.2:
        scale = rng.uniform(0.25, 0.8) if width_px > 64 else rng.uniform(0.4, 0.9)
        downscaled = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        pixels = cv2.resize(downscaled, (width_px, height_px))
    elif blur_selector < 0.28:
        pixels = _add_motion_blur(rng, pixels, choose_item(rng, (3, 5, 7)) if width_px > 64 else 3)
    elif blur_selector < 0.3 and width_px > 64:
        pixels = cv2.GaussianBlur(pixels, (0, 0), rng.uniform(1.2, 2.6))
    if rng.random() < 0.08:
        pixels = _simulate_infrared(rng, pixels)
    gain = sample_log_uniform(rng, 0.12, 0.6) if rng.random() < 0.15 else rng.uniform(0.8, 1.2)
    tone_curve = 255 * gain * _NORMALIZED_LEVELS ** math.exp(rng.normal(0, 0.3))
    pixels = cv2.LUT(pixels, tone_curve.round().clip(0, 255).astype(np.uint8))
    if rng.random() < (0.75 if gain < 0.6 else 0.22):  # Dark images are more often noisy.
        noise = rng.standard_normal(pixels.shape, np.float32) * np.float32(rng.uniform(1, 7) * gain**0.25)
        pixels = cv2.add(pixels, noise, dtype=cv2.CV_8U)
    if rng.random() < 0.1:
        _, jpeg = cv2.imencode(".jpg", pixels, (cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(30, 80))))
        decoded = cv2.imdecode(jpeg, cv2.IMREAD_GRAYSCALE)
        assert decoded is not None
        pixels = decoded
    return pixels


def _add_shadow(rng: Generator, pixels: Image) -> Image:
    """Add a hard-edged shadow, such as a sun visor or a pillar casts."""
    darkened = cv2.convertScaleAbs(pixels, alpha=rng.uniform(0.25, 0.65))
    center = rng.uniform(-0.5, 0.5, 2).tolist()
    size = (rng.uniform(0.2, 1.2), 4.0)
    return overlay_ellipse(pixels, darkened, center, size, rng.uniform(0, 180))


def _add_motion_blur(rng: Generator, pixels: Image, length_px: int) -> Image:
    kernel = np.zeros((length_px, length_px), np.float32)
    direction_rad = rng.normal(0, 0.8)
    x, y = (round(length_px // 2 * (1 + component)) for component in (math.cos(direction_rad), math.sin(direction_rad)))
    cv2.line(kernel, (x, y), (length_px - 1 - x, length_px - 1 - y), (1,))
    return cv2.filter2D(pixels, -1, kernel / kernel.sum())


def _simulate_infrared(rng: Generator, pixels: Image) -> Image:
    """Imitate an illuminator at the camera: bright, low-contrast skin, lighter irises and hair, and dark borders."""
    brightened = cv2.LUT(pixels, (255 * _NORMALIZED_LEVELS ** rng.uniform(0.35, 0.7)).astype(np.uint8))
    border_gain = rng.uniform(0.35, 0.9)
    falloff = np.array([border_gain, 1, 1, border_gain], np.float32)
    return cv2.multiply(brightened, cv2.resize(np.outer(falloff, falloff), pixels.shape[::-1]), dtype=cv2.CV_8U)
