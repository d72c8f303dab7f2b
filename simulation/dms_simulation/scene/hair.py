"""Hair and headwear: surfaces that follow one person's skull."""

from dataclasses import dataclass

import cv2
import numpy as np

from dms_simulation import meshes
from dms_simulation.meshes import Material, Mesh
from dms_simulation.scene.appearance import Appearance, Hair, sample_fabric
from dms_simulation.seeds import create_rng
from dms_simulation.spatial import apply_smoothstep
from edge.array_types import Floats, Indices

SKULL_CENTER_MM = np.array([0.0, -20.0, 65.0])
_POLAR_RAD = np.radians(np.linspace(0.5, 144, 17))
_EQUATOR_ROW = 10
_TIP_LENGTH_MM = 23.0  # the longest gap that shaders/hair.frag cuts
_AZIMUTH_DEG = np.linspace(-180, 180, 49)
_DIRECTIONS = meshes.build_sphere_directions(_POLAR_RAD, np.radians(_AZIMUTH_DEG))
# From the forehead past the sideburn and the ear to the nape: azimuth in degrees, y, and the greatest recession.
_HAIRLINE = np.array([
    (0, -70, 26), (20, -69, 32), (38, -62, 36), (52, -42, 14), (62, -20, 0), (68, 14, 0), (75, 16, 0), (80, -10, 0),
    (100, -8, 0), (112, 30, 0), (135, 58, 0), (180, 68, 0),
])  # fmt: skip
_VOLUME_RANGES_MM = {"short": (5, 17), "curly": (14, 36), "bob": (8, 18), "long": (7, 18)}
_LENGTH_RANGES_MM = {"bob": (60, 125), "long": (140, 215)}


def compute_hairline_mm(hair: Hair, azimuth_deg: Floats) -> Floats:
    """Return the y above which the scalp has hair."""
    azimuths_deg, heights_mm, recessions_mm = _HAIRLINE.T
    return np.interp(np.abs(azimuth_deg), azimuths_deg, heights_mm - hair.hairline_recession * recessions_mm)


class Skull:
    """The smoothed outer surface of a head, on a grid of polar angles and azimuths."""

    def __init__(self, skin_positions: Floats) -> None:
        x, y, z = skin_positions.T
        is_ear = (np.abs(x) > 70) & (y > -10) & (z > 40) & (z < 85)
        is_outer = (y < 85) & ~is_ear & ((y < -12) | (z > 10))
        radii = meshes.measure_radii(skin_positions[is_outer][::2], SKULL_CENTER_MM, _DIRECTIONS, 5)
        self._radii = cv2.blur(radii, (3, 1))

    def build_shell(self, offset_mm: Floats | float) -> Floats:
        return SKULL_CENTER_MM + _DIRECTIONS * (self._radii + offset_mm)[..., None]


def _compute_headwear_edge_mm(appearance: Appearance) -> Floats:
    front_mm = create_rng(appearance.seed, "headwear edge").uniform(-56, -38)
    side_mm, back_mm = (-16, 8) if appearance.headwear == "cap" else (-4, 36)
    return np.interp(np.abs(_AZIMUTH_DEG), (0, 35, 90, 180), (front_mm, front_mm + 4, side_mm, back_mm))


@dataclass(frozen=True, eq=False)
class HairMeshes:
    """Three sets of triangles over the same vertices."""

    opaque: Mesh
    tips: Mesh
    shadow_triangles: Indices


def build_hair(appearance: Appearance, skull: Skull) -> HairMeshes | None:
    """Return two layers of strands, or None if all the hair is in the skin's texture.

    A vertex's coordinates are the distances across and along the strands. Its pattern is the length that remains.
    """
    hair, rng = appearance.hair, create_rng(appearance.seed, "hair")
    if hair.style not in _VOLUME_RANGES_MM:
        return None
    end_mm = compute_hairline_mm(hair, _AZIMUTH_DEG) + 4
    hanging = np.zeros_like(end_mm)
    if hair.style in _LENGTH_RANGES_MM:
        start_deg = rng.uniform(48, 85)
        hanging = apply_smoothstep(start_deg - 30, start_deg - 12, np.abs(_AZIMUTH_DEG))
        is_long = apply_smoothstep(start_deg - 14, start_deg + 12, np.abs(_AZIMUTH_DEG))
        end_mm += is_long * (rng.uniform(*_LENGTH_RANGES_MM[hair.style]) - end_mm)
    if hair.fringe_end_mm is not None:
        slope = rng.uniform(-0.45, 0.45) * np.clip(_AZIMUTH_DEG, -30, 30)
        end_mm = np.where(np.abs(_AZIMUTH_DEG) < 62, np.maximum(end_mm, hair.fringe_end_mm + slope), end_mm)
        hanging = np.maximum(hanging, apply_smoothstep(62, 45, np.abs(_AZIMUTH_DEG)))

    scalp_y = skull.build_shell(0.0)[..., 1]
    volume_mm = rng.uniform(*_VOLUME_RANGES_MM[hair.style]) * apply_smoothstep(-6, 40, end_mm - scalp_y) ** 0.7
    if hair.style == "short":
        volume_mm *= 1 - 0.6 * apply_smoothstep(-80, -20, scalp_y)
    volume_mm *= 1 + 0.5 * cv2.blur(rng.normal(size=scalp_y.shape), (4, 3)) * np.sin(_POLAR_RAD)[:, None]
    volume_mm[:, -1] = volume_mm[:, 0]
    if appearance.headwear != "none":
        volume_mm *= apply_smoothstep(0, 45, scalp_y - _compute_headwear_edge_mm(appearance))

    layers = []
    sweep = rng.uniform(-0.5, 0.5)
    for layer_index, volume_fraction in enumerate((0.7, 1.0)):
        points = _apply_gravity(
            skull.build_shell(1.5 + layer_index + volume_fraction * volume_mm), hanging, float(end_mm.max())
        )
        mesh = meshes.build_surface(points, Material(hair.albedo, gloss=0.5), SKULL_CENTER_MM)
        along_mm = np.linalg.norm(np.diff(points, axis=0, prepend=points[:1]), axis=2).cumsum(axis=0)
        across_mm = 1.6 * _AZIMUTH_DEG + sweep * np.minimum(along_mm, 170) + 97 * layer_index
        mesh.vertices[:, meshes.COORDINATES] = np.stack([across_mm, along_mm], axis=-1).reshape(-1, 2)
        remaining_mm = (end_mm - points[..., 1]).ravel()
        mesh.vertices[:, meshes.PATTERN] = remaining_mm
        mesh.vertices[:, meshes.GLOSS] *= 0.2 if hair.style == "curly" else 1
        mesh.vertices[:, meshes.HEAD_WEIGHT] = 1 - 0.7 * apply_smoothstep(70, 220, points[..., 1]).ravel()
        mesh.vertices[:, meshes.AMBIENT_VISIBILITY] = 0.6 + 0.4 * layer_index
        is_visible = remaining_mm[mesh.triangles].max(axis=1) > 0
        if appearance.headwear != "none":
            below_edge_mm = (points[..., 1] - _compute_headwear_edge_mm(appearance)).ravel()
            is_visible &= below_edge_mm[mesh.triangles].max(axis=1) > 0
        layers.append(Mesh(mesh.vertices, mesh.triangles[is_visible]))
    merged = meshes.merge_meshes(layers)
    min_remaining_mm = merged.vertices[merged.triangles, meshes.PATTERN].min(axis=1)
    is_inner, is_tip = merged.triangles[:, 0] < len(layers[0].vertices), min_remaining_mm < _TIP_LENGTH_MM
    return HairMeshes(
        opaque=Mesh(merged.vertices, merged.triangles[~is_tip & ~is_inner]),
        tips=Mesh(merged.vertices, merged.triangles[is_tip]),
        shadow_triangles=merged.triangles[is_inner & (min_remaining_mm > 4)],
    )


def _apply_gravity(shell: Floats, hanging: Floats, end_mm: float) -> Floats:
    """Let each column of `shell` fall straight down from its widest row, by its weight in `hanging`."""
    fallen = shell.copy()
    fractions = np.linspace(0, 1, len(shell) - _EQUATOR_ROW)[:, None]
    widening = 1 + 0.09 * np.sin(np.pi * fractions**0.6) * np.abs(np.sin(np.radians(_AZIMUTH_DEG)))
    fallen[_EQUATOR_ROW:] = SKULL_CENTER_MM + (shell[_EQUATOR_ROW] - SKULL_CENTER_MM) * widening[..., None]
    fallen[_EQUATOR_ROW:, :, 1] += fractions * (end_mm + 30)
    return shell + hanging[:, None] * (fallen - shell)


def build_headwear(appearance: Appearance, skull: Skull) -> Mesh:
    rng = create_rng(appearance.seed, "headwear")
    material = sample_fabric(rng)
    shell = skull.build_shell(6.5 + rng.uniform(6, 16) * np.maximum(np.cos(_POLAR_RAD), 0)[:, None])
    rows = np.arange(len(shell))
    columns = []
    for column, edge_mm in zip(shell.transpose(1, 0, 2), _compute_headwear_edge_mm(appearance), strict=True):
        edge_row = np.interp(edge_mm, np.maximum.accumulate(column[:, 1]), rows)
        columns.append([np.interp(np.linspace(0, edge_row, 11), rows, values) for values in column.T])
    crown = np.array(columns).transpose(2, 0, 1)
    parts = [
        meshes.build_surface(crown, material, SKULL_CENTER_MM),
        meshes.build_tube(crown[-1], 2.5 if appearance.headwear == "cap" else 6.5, material, 6),
    ]
    if appearance.headwear == "cap":
        root = crown[-1, np.abs(_AZIMUTH_DEG) <= 68]
        reach_mm = rng.uniform(55, 75) * np.cos(np.linspace(-np.pi / 2, np.pi / 2, len(root))).clip(1e-3) ** 0.55
        tip = root + reach_mm[:, None] * np.array([0, rng.uniform(-0.05, 0.3), -1])
        tip[:, 1] += 0.002 * tip[:, 0] ** 2 * reach_mm / 60
        brim = np.linspace(root, tip, 4)
        parts += [
            meshes.build_surface(brim - (0, 1.5, 0), material, (0, 500, 0)),
            meshes.build_surface(brim + np.array([0, 1.5, 0]), material, (0, -500, 0)),
            meshes.build_tube(tip, 2, material, 4),
        ]
    return meshes.merge_meshes(parts)
