"""Conversion of the raw 8-bit to 16-bit grey frames of infrared cameras."""

from typing import Any

import cv2
import numpy as np

from edge.array_types import Image

_MIN_BIT_DEPTH = 10


class RawGreyConverter:
    """Converts raw buffers to 8-bit images.

    OpenCV's own conversion assumes that Y16 uses all 16 bits, so it makes the image of a 10-bit sensor black.
    """

    def __init__(self, size_px: tuple[int, int], is_16_bit: bool) -> None:
        self._size_px = size_px
        self._is_16_bit = is_16_bit
        self._bit_depth = _MIN_BIT_DEPTH

    def __call__(self, buffer: Image) -> Image:
        width_px, height_px = self._size_px
        # Some OpenCV releases return the buffer as one row of bytes, and some drivers pad each row.
        dtype = np.uint16 if self._is_16_bit else np.uint8
        pixels: Any = buffer.reshape(-1).view(dtype).reshape(height_px, -1)[:, :width_px]
        if not self._is_16_bit:
            return pixels
        # The estimated depth never decreases, so that the noise of a dark scene is not amplified.
        # The 99th percentile excludes hot pixels.
        sample = np.sort(pixels[::16, ::16], axis=None)
        self._bit_depth = max(self._bit_depth, int(sample[-1 - len(sample) // 100]).bit_length())
        return cv2.convertScaleAbs(pixels, alpha=2.0 ** (8 - self._bit_depth))
