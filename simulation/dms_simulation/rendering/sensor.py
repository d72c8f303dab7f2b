"""The image sensor: blur, exposure, tone curve and noise."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray

from dms_simulation.choices import LightingKind
from dms_simulation.seeds import sample_log_uniform
from dms_simulation.spatial import apply_smoothstep
from edge.array_types import Image

_NOISE_RANGES = {"day": (0.8, 3.5), "sun": (0.6, 2.5), "night": (3.0, 8.0), "infrared": (1.5, 5.5)}
_NOISE_POOL_MARGIN = 1 << 16
_NOISE_POOL_SCALE = 32


@dataclass(frozen=True)
class Sensor:
    blur_px: float
    """The standard deviation of the lens's blur."""
    noise: float
    """The standard deviation, in levels of 255. Shot noise is nearly constant after a gamma of 2."""
    gamma: float
    contrast: float
    """The strength of an S-shaped tone curve, from 0 to 1."""
    black_level: float

    def capture_image(self, pixels: Image, rng: np.random.Generator, gain: float = 1.0) -> Image:
        """Return the grey or BGR image that the sensor delivers for rendered `pixels`."""
        blurred = cv2.GaussianBlur(pixels, (0, 0), self.blur_px)
        levels = np.minimum(gain * np.arange(256) / 255, 1) ** self.gamma
        levels += self.contrast * (apply_smoothstep(0, 1, levels) - levels)
        exposed = cv2.LUT(blurred, np.round(self.black_level + (255 - self.black_level) * levels).astype(np.uint8))
        start = rng.integers(_NOISE_POOL_MARGIN)
        noise = _get_noise_pool(exposed.size)[start : start + exposed.size].reshape(exposed.shape)
        weight = self.noise / _NOISE_POOL_SCALE
        return cv2.addWeighted(exposed, 1, noise, weight, -128 * weight)


def sample_sensor(rng: np.random.Generator, kind: LightingKind, max_blur_px: float = 0.9) -> Sensor:
    return Sensor(
        blur_px=sample_log_uniform(rng, 0.55 if kind in ("night", "infrared") else 0.35, max_blur_px),
        noise=sample_log_uniform(rng, *_NOISE_RANGES[kind]),
        gamma=rng.uniform(0.8, 1.1),
        contrast=rng.uniform(0, 0.3 if kind == "night" else 0.9),
        black_level=rng.uniform(0, 12),
    )


def composite_layer(background: Image, layer_pixels: Image) -> None:
    """Draw premultiplied BGRA pixels over a grey or BGR `background` of the same size, in place."""
    transparency = cv2.bitwise_not(cv2.extractChannel(layer_pixels, 3))
    if background.ndim == 3:
        transparency = cv2.cvtColor(transparency, cv2.COLOR_GRAY2BGR)
    color = cv2.cvtColor(layer_pixels, cv2.COLOR_BGRA2BGR if background.ndim == 3 else cv2.COLOR_BGRA2GRAY)
    background[:] = cv2.add(cv2.multiply(background, transparency, scale=1 / 255), color)


@cache
def _get_noise_pool(sample_count: int) -> NDArray[np.uint8]:
    """Return normal samples about 128. Taking a slice at a random offset is much cheaper than drawing new ones."""
    samples = np.random.default_rng(0).standard_normal(sample_count + _NOISE_POOL_MARGIN, np.float32)
    return np.clip(128.5 + _NOISE_POOL_SCALE * samples, 0, 255).astype(np.uint8)
