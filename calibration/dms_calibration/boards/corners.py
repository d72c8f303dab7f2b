"""Measures the subpixel position and the sharpness of a board's corners."""

from typing import NamedTuple

import cv2
import numpy as np

from edge.array_types import Floats, Image

_TERMINATION_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 30, 0.002)
_MAX_WINDOW_RADIUS_PX = 15


class CoarseCorners(NamedTuple):
    grid: Floats  # (n, 2) each corner's column and row on the board
    points_px: Floats
    clearance_px: Floats  # the radius around each corner that contains only its own two edges


def refine_corners(grey: Image, coarse: CoarseCorners) -> Floats:
    """Return the subpixel positions of `coarse`, with NaN for a corner that is too near the image border."""
    refined = np.full((len(coarse.grid), 2), np.nan)
    radii_px = np.clip(coarse.clearance_px, 2, _MAX_WINDOW_RADIUS_PX).astype(int)
    border_distances_px = np.minimum(coarse.points_px, np.subtract(grey.shape[::-1], 1) - coarse.points_px).min(axis=1)
    for radius_px in set(radii_px.tolist()):
        is_selected = (radii_px == radius_px) & (border_distances_px > radius_px + 1)
        if is_selected.any():
            initial_px = np.ascontiguousarray(coarse.points_px[is_selected, None], np.float32)
            refined[is_selected] = cv2.cornerSubPix(
                grey, initial_px, (radius_px, radius_px), (-1, -1), _TERMINATION_CRITERIA
            ).reshape(-1, 2)
    return refined


def sample_brightness(grey: Image, points_px: Floats) -> Floats:
    """Return the interpolated intensity of `grey` at `points_px`, whose shape is (rows, columns, 2)."""
    values = cv2.remap(grey, points_px.astype(np.float32), None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return values.astype(float)


def measure_edge_width_px(grey: Image, grid: Floats, points_px: Floats) -> float:
    """Return the width of the black-to-white transition on the more blurred board axis. Motion may blur only one."""
    widths_px = []
    for step in ((1, 0), (0, 1)):
        start_indices, end_indices = np.nonzero((grid[:, None] + step == grid).all(axis=2))
        if not len(start_indices):
            continue
        edges_px = points_px[end_indices] - points_px[start_indices]
        lengths_px = np.linalg.norm(edges_px, axis=1, keepdims=True)
        normals = edges_px[:, ::-1] * (1, -1) / np.maximum(lengths_px, 1e-6)
        radius_px = int(np.clip(np.median(lengths_px) / 4, 4, 40))
        offsets = np.arange(-radius_px, radius_px + 1)[:, None] * normals[:, None]
        profiles = sample_brightness(grey, (points_px[start_indices] + edges_px / 2)[:, None] + offsets)
        # The gradient spans two pixels, so that sensor noise is not measured as a sharp edge.
        max_gradients = np.abs(profiles[:, 2:] - profiles[:, :-2]).max(axis=1) / 2
        widths_px.append(float(np.median(np.ptp(profiles, axis=1) / np.maximum(max_gradients, 0.5))))
    return max(widths_px, default=0.0)
