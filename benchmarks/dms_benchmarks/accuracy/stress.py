"""The image degradations of `--stress`. They share no code with the training augmentations, to stay independent."""

from collections.abc import Callable, Iterator
from functools import partial

import cv2
import numpy as np
from numpy.random import Generator

from dms_benchmarks.accuracy.predictions import convert_faces
from dms_benchmarks.accuracy.scoring import compute_label_box, find_matching_index
from dms_common.labels import Label
from edge import FaceTracker
from edge.array_types import Floats, Image
from edge.geometry import landmarks

Degradation = Callable[[Image, Label, Generator], Image]

_SENSOR_NOISE_STD = 3.0  # in 8-bit intensity levels
_JITTER_FRAME_COUNT = 40
_JITTER_WARM_UP_FRAME_COUNT = 10
_JITTER_FPS = 30
_EYE_PATCH_HALF_WIDTH_RATIO = 0.13  # relative to the size of the face
_LOWER_FACE_INDICES = np.r_[2:15, 30, 48:60]  # the jaw, the nose tip and the outer lips
_DEFAULT_FACE_SIZE_PX = 100.0


def iter_degradations() -> Iterator[tuple[str, float, Degradation]]:
    """Yield the curve name, the level and the function of each degradation. The names are keys of the JSON report."""
    yield from (("blur_percent_of_face", level, partial(_blur_image, level)) for level in (1.0, 2.0, 4.0))
    yield from (("face_px", level, partial(_reduce_resolution, level)) for level in (64.0, 32.0, 16.0))
    yield from (("brightness", level, partial(_reduce_brightness, level)) for level in (0.5, 0.2, 0.1))
    yield "lower_face_masked", 1.0, _mask_lower_face


def check_occluded_eyes(tracker: FaceTracker, image: Image, label: Label, rng: Generator) -> list[bool]:
    """Occlude both eyes, and return for each whether `tracker` reports it as "unseen".

    Each occluder is either a patch from the corner of `image` or a uniform grey. Return an empty list if `label` has
    no points, or if the occluded face is not detected.
    """
    points_px = _get_label_points(label)
    if points_px is None:
        return []
    occluded_image = image.copy()
    half_width_px = max(2, round(_EYE_PATCH_HALF_WIDTH_RATIO * _compute_face_size_px(label)))
    half_height_px = half_width_px * 2 // 3
    for x, y in landmarks.compute_eye_centers(points_px).round().astype(int).clip(0).tolist():
        rows = slice(max(0, y - half_height_px), y + half_height_px)
        columns = slice(max(0, x - half_width_px), x + half_width_px)
        patch = occluded_image[rows, columns]
        patch[:] = image[: patch.shape[0], : patch.shape[1]] if rng.random() < 0.5 else rng.integers(256)
    faces = tracker.detect(_add_sensor_noise(occluded_image, rng))
    index = find_matching_index(label, convert_faces(faces))
    return [] if index is None else [state == "unseen" for state in faces[index].eye_states]


def measure_jitter_deg(tracker: FaceTracker, image: Image, rng: Generator) -> float | None:
    """Track `image` with new noise in each frame, and return the largest standard deviation of a filtered angle.

    Return None if the face is lost in any frame after the warm-up.
    """
    tracker.reset()
    faces = [tracker.update(_add_sensor_noise(image, rng), index / _JITTER_FPS) for index in range(_JITTER_FRAME_COUNT)]
    faces = faces[_JITTER_WARM_UP_FRAME_COUNT:]
    angles_deg = [face.angles_deg for face in faces if face]
    return float(np.std(angles_deg, axis=0).max()) if len(angles_deg) == len(faces) else None


def _add_sensor_noise(image: Image, rng: Generator, gain: float = 1.0) -> Image:
    """Scale `image` by `gain` and add monochrome noise. Per-channel noise would average out in conversion to grey."""
    noise = _SENSOR_NOISE_STD * rng.standard_normal((*image.shape[:2], 1)[: image.ndim], np.float32)
    return (np.float32(gain) * image + noise).round().clip(0, 255).astype(np.uint8)


def _blur_image(sigma_percent: float, image: Image, label: Label, rng: Generator) -> Image:
    """Apply a Gaussian blur whose standard deviation is `sigma_percent` of the face size."""
    return cv2.GaussianBlur(image, (0, 0), sigma_percent / 100 * _compute_face_size_px(label))


def _reduce_resolution(face_size_px: float, image: Image, label: Label, rng: Generator) -> Image:
    """Downscale until the face spans `face_size_px`, then restore the image size so that `label` stays valid."""
    scale = min(1.0, face_size_px / _compute_face_size_px(label))
    size_px = (image.shape[1], image.shape[0])
    reduced_size_px = [max(1, round(scale * side_px)) for side_px in size_px]
    return cv2.resize(cv2.resize(image, reduced_size_px, interpolation=cv2.INTER_AREA), size_px)


def _reduce_brightness(gain: float, image: Image, label: Label, rng: Generator) -> Image:
    return _add_sensor_noise(image, rng, gain)


def _mask_lower_face(image: Image, label: Label, rng: Generator) -> Image:
    """Fill the face from the nose tip to the chin with a random uniform color."""
    if (points_px := _get_label_points(label)) is None:
        return image
    hull_px = cv2.convexHull(points_px[_LOWER_FACE_INDICES].round().astype(np.int32))
    return cv2.fillConvexPoly(image.copy(), hull_px, rng.integers(0, 256, 3).tolist())


def _get_label_points(label: Label) -> Floats | None:
    points_px = label.points or label.points_3d_projected or label.model.points
    return np.array(points_px) if points_px else None


def _compute_face_size_px(label: Label) -> float:
    """Return the longer side of the bounding box of `label`."""
    box = compute_label_box(label)
    return _DEFAULT_FACE_SIZE_PX if box is None else max(1.0, float((box[2:] - box[:2]).max()))
