"""Rotation matrices and Euler angles. Matrices map head to camera axes: x right, y down, z forward."""

import math
from collections.abc import Sequence

import numpy as np

from edge.array_types import Floats

# A matrix for the per-frame path, where numpy's overhead on a 3×3 array is ten times the arithmetic.
Rows = Sequence[Sequence[float]]

_MIRROR_SIGNS = np.array([[1.0, -1, -1], [-1, 1, 1], [-1, 1, 1]])


def make_x_rotation(angle_rad: float) -> Floats:
    c, s = math.cos(angle_rad), math.sin(angle_rad)
    return np.array([[1.0, 0, 0], [0, c, -s], [0, s, c]])


def make_y_rotation(angle_rad: float) -> Floats:
    c, s = math.cos(angle_rad), math.sin(angle_rad)
    return np.array([[c, 0, s], [0, 1.0, 0], [-s, 0, c]])


def make_z_rotation(angle_rad: float) -> Floats:
    c, s = math.cos(angle_rad), math.sin(angle_rad)
    return np.array([[c, -s, 0], [s, c, 0], [0, 0, 1.0]])


def apply_roll(rows: Rows, angle_rad: float) -> Floats:
    """Return `make_z_rotation(angle_rad) @ rows`."""
    cos, sin = math.cos(angle_rad), math.sin(angle_rad)
    (a, b, c), (d, e, f), last_row = rows
    first_row = cos * a - sin * d, cos * b - sin * e, cos * c - sin * f
    return np.array((first_row, (sin * a + cos * d, sin * b + cos * e, sin * c + cos * f), last_row))


def from_6d(values: Sequence[float]) -> Floats:
    """Return the rotation whose first two columns are the six `values`, orthonormalized by Gram-Schmidt."""
    return np.array(rows_from_6d(values))


def rows_from_6d(values: Sequence[float]) -> Rows:
    ax, ay, az, bx, by, bz = values
    norm = math.hypot(ax, ay, az) or math.nan  # a faulty network can output zeros
    ax, ay, az = ax / norm, ay / norm, az / norm
    dot_product = ax * bx + ay * by + az * bz
    bx, by, bz = bx - dot_product * ax, by - dot_product * ay, bz - dot_product * az
    norm = math.hypot(bx, by, bz) or math.nan
    bx, by, bz = bx / norm, by / norm, bz / norm
    return (ax, bx, ay * bz - az * by), (ay, by, az * bx - ax * bz), (az, bz, ax * by - ay * bx)


def mirror_rotation(rotation: Floats) -> Floats:
    """Return the rotation of the same head in a horizontally flipped image."""
    return rotation * _MIRROR_SIGNS


def compute_twist_rad(rotation: Floats) -> float:
    """Return the in-plane part of `rotation`, clockwise in the image. Unlike roll, it is continuous in profile."""
    return compute_rows_twist_rad(rotation.tolist())


def compute_rows_twist_rad(rows: Rows) -> float:
    (a, b, _), (c, d, _), _ = rows
    return math.atan2(c - b, a + d)


def align_z_to_ray(x: float, y: float) -> Floats:
    """Return the shortest rotation that takes the optical axis to the ray (x, y, 1)."""
    z = 1 / math.hypot(x, y, 1.0)
    x, y = x * z, y * z
    k = 1 / (1 + z)
    return np.array([[1 - k * x * x, -k * x * y, x], [-k * x * y, 1 - k * y * y, y], [-x, -y, z]])


def compute_geodesic_deg(a: Floats, b: Floats) -> float:
    """Return the angle of the rotation between `a` and `b`, or 180 if either contains NaN."""
    cosine = (float((a * b).sum()) - 1) / 2
    return 180.0 if math.isnan(cosine) else math.degrees(math.acos(_clamp_to_unit(cosine)))


def average_rotations(rotations: Sequence[Floats]) -> Floats:
    """Return the rotation nearest to the sum of `rotations`. Scale a matrix to weight it."""
    u, _, vt = np.linalg.svd(np.sum(rotations, axis=0))
    return u * (1, 1, np.linalg.det(u @ vt)) @ vt


def compute_off_axis_deg(rotation: Floats) -> float:
    """Return the angle between the two z axes. For a view rotation, these are the nose and the line of sight."""
    return math.degrees(math.acos(_clamp_to_unit(rotation[2, 2])))


def wrap_deg(angles_deg: Floats) -> Floats:
    return (angles_deg + 180.0) % 360.0 - 180.0


def from_vss_deg(yaw: float, pitch: float, roll: float) -> Floats:
    """Convert COVESA VSS angles, with yaw applied first. Positive is the driver's left, up, and leaning right."""
    return (
        make_y_rotation(-math.radians(yaw))
        @ make_x_rotation(-math.radians(pitch))
        @ make_z_rotation(-math.radians(roll))
    )


def to_vss_deg(rotation: Floats) -> tuple[float, float, float]:
    """Return yaw, pitch and roll. This is the inverse of `from_vss_deg`."""
    return rows_to_vss_deg(rotation.tolist())


def rows_to_vss_deg(rows: Rows) -> tuple[float, float, float]:
    (_, _, r02), (r10, r11, r12), (_, _, r22) = rows
    return (
        -math.degrees(math.atan2(r02, r22)),
        math.degrees(math.asin(_clamp_to_unit(r12))),
        -math.degrees(math.atan2(r10, r11)),
    )


def from_aflw_deg(yaw: float, pitch: float, roll: float) -> Floats:
    """Convert AFLW2000 angles, which datasets use. They are singular at 90° yaw, so results never use them."""
    return (
        make_x_rotation(-math.radians(pitch)) @ make_y_rotation(math.radians(yaw)) @ make_z_rotation(math.radians(roll))
    )


def to_aflw_deg(rotation: Floats) -> tuple[float, float, float]:
    """Return yaw within ±90°, pitch and roll. This is the inverse of `from_aflw_deg`."""
    (r00, r01, r02), (_, _, r12), (_, _, r22) = rotation.tolist()
    return (
        math.degrees(math.asin(_clamp_to_unit(r02))),
        math.degrees(math.atan2(r12, r22)),
        math.degrees(math.atan2(-r01, r00)),
    )


def _clamp_to_unit(value: float) -> float:
    return max(-1.0, min(1.0, value))
