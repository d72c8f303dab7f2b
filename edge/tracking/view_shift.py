"""Telling a camera that has been knocked from a driver who has been replaced by a face elsewhere."""

from collections.abc import Sequence

import cv2

from edge.array_types import Image
from edge.fileio.images import to_grey
from edge.geometry.crop import Crop

_THUMBNAIL_WIDTH_PX = 48
# The face may have moved by this many thumbnail pixels since the reference was taken.
_SEARCH_RADIUS_PX = 3
_MIN_OVERLAP_PX = 8
_MIN_SHIFT_IN_CROP_SIDES = 0.5
_MAX_SIZE_RATIO = 1.3
_MIN_CORRELATION = 0.8
_MIN_CORRELATION_GAIN = 0.25


class ViewReference:
    """A coarse thumbnail of a tracked frame, with the driver's crop in it. It stays in memory."""

    def __init__(self, image: Image, crop: Crop) -> None:
        self._thumbnail = _make_thumbnail(image)
        self._crop = crop

    def find_shift_px(self, image: Image, crops: Sequence[Crop]) -> tuple[float, float] | None:
        """Return the translation of the whole scene that takes the driver to one of `crops`, or None if none does."""
        reference = self._crop
        candidates = [
            crop
            for crop in crops
            if crop.compute_distance_px(reference) >= _MIN_SHIFT_IN_CROP_SIDES * reference.side_px
            and 1 / _MAX_SIZE_RATIO < crop.side_px / reference.side_px < _MAX_SIZE_RATIO
        ]
        if not candidates:
            return None
        thumbnail = _make_thumbnail(image)
        scale = _THUMBNAIL_WIDTH_PX / image.shape[1]
        for crop in candidates:
            x_px, y_px = crop.x_px - reference.x_px, crop.y_px - reference.y_px
            if self._is_scene_shifted(thumbnail, round(scale * x_px), round(scale * y_px)):
                return x_px, y_px
        return None

    def _is_scene_shifted(self, thumbnail: Image, x_px: int, y_px: int) -> bool:
        height_px, width_px = thumbnail.shape
        radius_px = _SEARCH_RADIUS_PX
        left, right = max(x_px, 0) + radius_px, width_px + min(x_px, 0) - radius_px
        top, bottom = max(y_px, 0) + radius_px, height_px + min(y_px, 0) - radius_px
        if min(right - left, bottom - top) < _MIN_OVERLAP_PX:
            return False
        patch = thumbnail[top:bottom, left:right]

        def compute_correlation(x_px: int, y_px: int) -> float:
            rows = slice(top - y_px - radius_px, bottom - y_px + radius_px)
            columns = slice(left - x_px - radius_px, right - x_px + radius_px)
            return float(cv2.matchTemplate(self._thumbnail[rows, columns], patch, cv2.TM_CCOEFF_NORMED).max())

        return compute_correlation(x_px, y_px) > max(
            _MIN_CORRELATION, compute_correlation(0, 0) + _MIN_CORRELATION_GAIN
        )


def _make_thumbnail(image: Image) -> Image:
    width_px = _THUMBNAIL_WIDTH_PX
    height_px = max(1, round(width_px * image.shape[0] / image.shape[1]))
    # Four samples for each pixel, so that the cost does not depend on the image's size.
    samples = to_grey(cv2.resize(image, (2 * width_px, 2 * height_px), interpolation=cv2.INTER_NEAREST))
    return cv2.resize(samples, (width_px, height_px), interpolation=cv2.INTER_AREA)
