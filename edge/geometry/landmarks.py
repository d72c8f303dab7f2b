"""The 68-point iBUG layout. Left and right refer to the image of an upright face."""

import numpy as np

from edge.array_types import Floats, Indices

LANDMARK_COUNT = 68
EYE_SLICES = (slice(36, 42), slice(42, 48))
EYE_CORNERS = np.array([[36, 39], [42, 45]])
_EYE_CENTER_WEIGHTS = np.eye(LANDMARK_COUNT)[EYE_CORNERS].mean(axis=1)
OPEN_OUTLINES = (slice(0, 17), slice(17, 22), slice(22, 27), slice(27, 31), slice(31, 36))
LIPS = (slice(48, 60), slice(60, 68))

# The brows, nose, eye corners and upper lip neither slide along the outline nor move with the jaw.
RIGID_INDICES: Indices = np.r_[17:37, 39, 42, 45, 50:53]

MIRROR_ORDER = np.r_[
    16:-1:-1, 26:16:-1, 27:31, 35:30:-1, 45:41:-1, 47, 46, 39:35:-1, 41, 40,
    54:47:-1, 59:54:-1, 64:59:-1, 67:64:-1,
]  # fmt: skip


def compute_bounding_box(points: Floats) -> Floats:
    """Return x0, y0, x1, y1."""
    return np.concatenate([points.min(axis=0), points.max(axis=0)])


def compute_eye_centers(points: Floats) -> Floats:
    """Return the midpoint of each eye's corners, which do not move during a blink."""
    return _EYE_CENTER_WEIGHTS.dot(points)


def compute_nme_percent(points: Floats, true_points: Floats) -> float:
    """Return the normalized mean error: the mean point error divided by the distance between the outer eye corners."""
    error = np.linalg.norm(points - true_points, axis=1).mean()
    return float(100 * error / np.linalg.norm(true_points[36] - true_points[45]))
