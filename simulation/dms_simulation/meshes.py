"""Triangle meshes in millimetres, and the primitives that everything but the head is built from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dms_simulation.spatial import build_perpendicular_basis, normalize_vectors, transform_points
from edge.array_types import Floats, Indices

# Columns of a vertex array, in the order of the inputs of shaders/surface.vert.
POSITION, NORMAL, ALBEDO, COORDINATES = slice(0, 3), slice(3, 6), slice(6, 10), slice(10, 12)
HEAD_WEIGHT, AMBIENT_VISIBILITY, GLOSS, PATTERN = 12, 13, 14, 15
VERTEX_SIZE = 16

Vertices = NDArray[np.float32]
Albedo = tuple[float, float, float, float]
"""Linear reflectance in red, green, blue and near infrared."""
Shader = Literal["skin", "eye", "solid", "emissive", "hair", "hair_tips", "lashes", "lens"]


@dataclass(frozen=True)
class Material:
    albedo: Albedo
    gloss: float = 0.0
    pattern_contrast: float = 0.0


@dataclass(frozen=True, eq=False)
class Mesh:
    vertices: Vertices
    triangles: Indices

    def apply_transform(self, transform: Floats) -> "Mesh":
        """Return a copy under a rigid transform or a reflection."""
        vertices = self.vertices.copy()
        vertices[:, POSITION] = transform_points(transform, vertices[:, POSITION])
        vertices[:, NORMAL] = vertices[:, NORMAL] @ transform[:3, :3].T
        return Mesh(vertices, self.triangles[:, ::-1] if np.linalg.det(transform) < 0 else self.triangles)

    def mirror_x(self) -> "Mesh":
        return self.apply_transform(np.diag([-1.0, 1, 1, 1]))


@dataclass(frozen=True, eq=False)
class DrawCall:
    """A mesh with its shader. Each vertex rotates about the neck by its head weight, and is then transformed."""

    shader: Shader
    mesh: Mesh
    model_to_vehicle: Floats = field(default_factory=lambda: np.eye(4))
    neck_rotation_vector: Floats = field(default_factory=lambda: np.zeros(3))
    uniforms: Mapping[str, ArrayLike] = field(default_factory=dict)
    shadow_triangles: Indices | None = None
    """The triangles of `mesh.vertices` that cast shadows, if any. Skin casts hard shadows with its whole mesh."""


def merge_meshes(meshes: Iterable[Mesh]) -> Mesh:
    parts = list(meshes)
    offsets = np.cumsum([0, *(len(part.vertices) for part in parts[:-1])])
    return Mesh(
        np.concatenate([part.vertices for part in parts]),
        np.concatenate([part.triangles + offset for part, offset in zip(parts, offsets, strict=True)]),
    )


def compute_cross_product(first: Floats, second: Floats) -> Floats:
    """Equivalent to `np.cross` on the last axis, with a fraction of its overhead."""
    ax, ay, az, bx, by, bz = (vectors[..., axis] for vectors in (first, second) for axis in range(3))
    return np.stack([ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx], axis=-1)


@cache
def _triangulate_grid(row_count: int, column_count: int) -> Indices:
    corners = np.arange(row_count * column_count).reshape(row_count, column_count)[:-1, :-1].reshape(-1, 1)
    return (corners + np.array([0, 1, column_count, 1, column_count + 1, column_count])).reshape(-1, 3)


def build_surface(points: Floats, material: Material, interior: ArrayLike | None = None) -> Mesh:
    """Triangulate a (rows, columns, 3) grid that faces away from `interior`: by default, from each row's mean."""
    along_row, along_column = np.gradient(points, axis=1), np.gradient(points, axis=0)
    if np.abs(points[:, 0] - points[:, -1]).max() < 1e-3:
        along_row[:, 0] = along_row[:, -1] = points[:, 1] - points[:, -2]
    normals = normalize_vectors(compute_cross_product(along_row, along_column))
    triangles = _triangulate_grid(*points.shape[:2])
    outward = points - (points.mean(axis=1, keepdims=True) if interior is None else np.asarray(interior))
    if (normals * outward).sum() < 0:
        normals, triangles = -normals, triangles[:, ::-1]
    vertices = np.zeros((points.shape[0] * points.shape[1], VERTEX_SIZE), np.float32)
    vertices[:, POSITION], vertices[:, NORMAL] = points.reshape(-1, 3), normals.reshape(-1, 3)
    vertices[:, ALBEDO] = material.albedo
    vertices[:, COORDINATES] = vertices[:, :2] + 0.4 * vertices[:, 2:3]
    vertices[:, HEAD_WEIGHT:] = 1.0, 1.0, material.gloss, material.pattern_contrast
    return Mesh(vertices, triangles)


def build_sphere_directions(polar_rad: Floats, azimuth_rad: Floats) -> Floats:
    """Return (polar, azimuth, 3) unit vectors. Polar angle 0 is up; azimuth 0 is forward, and 90° is +x."""
    polar, azimuth = np.meshgrid(polar_rad, azimuth_rad, indexing="ij")
    return np.stack([np.sin(polar) * np.sin(azimuth), -np.cos(polar), -np.sin(polar) * np.cos(azimuth)], axis=-1)


def build_rounded_box(
    center: ArrayLike, half_size: ArrayLike, material: Material, exponent: float = 4.0, row_count: int = 13
) -> Mesh:
    """Build a superellipsoid: an ellipsoid at `exponent` 2, approaching a box as it grows."""
    directions = build_sphere_directions(
        np.linspace(0.002, np.pi - 0.002, row_count), np.linspace(-np.pi, np.pi, 2 * row_count - 1)
    )
    unit = directions / (np.abs(directions) ** exponent).sum(axis=-1, keepdims=True) ** (1 / exponent)
    mesh = build_surface(unit * half_size + center, material, center)
    gradient = np.sign(unit) * np.abs(unit) ** (exponent - 1) / half_size
    mesh.vertices[:, NORMAL] = normalize_vectors(gradient).reshape(-1, 3)
    return mesh


def build_tube(path: ArrayLike, radius: ArrayLike, material: Material, side_count: int = 8) -> Mesh:
    """Build a tube with rounded ends along an (n, 3) path. `radius` is one value, or one for each point."""
    centers = np.asarray(path, float)
    radii = np.broadcast_to(radius, len(centers))
    tangents = normalize_vectors(np.gradient(centers, axis=0))
    # The cross-sections align with the axis that is furthest from every tangent, so that they do not twist.
    candidates = np.concatenate([np.eye(3), build_perpendicular_basis(tangents[0])[:2]])
    reference = candidates[np.abs(tangents @ candidates.T).max(axis=0).argmin()]
    first_axes = normalize_vectors(compute_cross_product(tangents, reference))
    second_axes = compute_cross_product(tangents, first_axes)
    rows = np.r_[0, 0, : len(centers), -1, -1]
    extension, scale = np.zeros(len(rows)), np.ones(len(rows))
    extension[[0, 1, -2, -1]], scale[[0, 1, -2, -1]] = (-0.9, -0.65, 0.65, 0.9), (0.01, 0.7, 0.7, 0.01)
    angles = np.linspace(0, 2 * np.pi, side_count + 1)[:, None]
    rings = np.cos(angles) * first_axes[rows, None] + np.sin(angles) * second_axes[rows, None]
    offsets = rings * scale[:, None, None] + (tangents[rows] * extension[:, None])[:, None]
    return build_surface(centers[rows, None] + offsets * radii[rows, None, None], material)


def resample_path(path: ArrayLike, point_count: int) -> Floats:
    """Interpolate an (n, d) polyline linearly to `point_count` points."""
    points = np.asarray(path, float)
    positions = np.linspace(0, len(points) - 1, point_count)
    return np.stack([np.interp(positions, np.arange(len(points)), column) for column in points.T], axis=-1)


def measure_radii(points: Floats, center: ArrayLike, directions: Floats, cone_deg: float) -> Floats:
    """For each direction from `center`, return the distance of the furthest point within `cone_deg` of it."""
    offsets = (points - center).astype(np.float32)
    distances = np.linalg.norm(offsets, axis=1)
    cosines = directions.reshape(-1, 3).astype(np.float32) @ (offsets / distances[:, None]).T
    thresholds = np.minimum(np.float32(np.cos(np.radians(cone_deg))), cosines.max(axis=1, keepdims=True))
    return ((cosines >= thresholds) * distances).max(axis=1).reshape(directions.shape[:-1])
