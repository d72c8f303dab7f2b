"""The torso, arms and hands, and the objects that a hand holds."""

from dataclasses import replace
from functools import lru_cache
from typing import Literal

import numpy as np

from dms_simulation import meshes
from dms_simulation.meshes import Material, Mesh
from dms_simulation.scene.appearance import Appearance, sample_fabric
from dms_simulation.seeds import create_rng
from dms_simulation.spatial import apply_smoothstep, build_perpendicular_basis, build_transform, normalize_vectors
from edge.array_types import Floats
from edge.geometry.vehicle import Side

HeldObject = Literal["none", "phone", "cup", "bottle"]

HIP_PIVOT_MM = np.array([0.0, 640.0, 120.0])
LEFT_SHOULDER_MM = np.array([168.0, 262.0, 92.0])
WRIST_MM = np.array([0.0, 52.0, 0.0])
"""In hand axes: the palm is at the origin and faces +z, the fingers point to -y, and the right thumb to -x."""

_ARM_SEGMENT_MM = 275.0
_TORSO_CENTER_MM = (0, 400, 70)
_SEAT_BELT = Material((0.02, 0.02, 0.022, 0.2), 0.1, 0.1)
# From the collar to the lap: y, half width, half depth, the centre's z, and the slope of y from back to front.
_TORSO_RINGS_MM = np.array(
    [
        (166, 50, 50, 78, 0.42),
        (152, 66, 68, 78, 0.42),
        (166, 80, 78, 80, 0.42),
        (186, 124, 90, 84, 0.3),
        (208, 178, 100, 86, 0.18),
        (250, 202, 112, 82, 0.08),
        (330, 188, 124, 70, 0),
        (440, 174, 124, 58, 0),
        (560, 170, 126, 48, 0),
        (720, 185, 135, 40, 0),
    ]
)
# x of the knuckle, y of the knuckle, length and radius.
_FINGERS_MM = ((-28, -40, 74, 9.6), (-9, -43, 82, 9.8), (10, -41, 76, 9.3), (28, -35, 60, 8.3))


def build_torso(appearance: Appearance, seat: Side) -> Mesh:
    """Build the clothed torso, with a seat belt that comes over the shoulder on the side `seat`."""
    rng = create_rng(appearance.seed, "torso")
    rings = np.concatenate([_TORSO_RINGS_MM[:2], meshes.resample_path(_TORSO_RINGS_MM[2:], 22)])
    rings[:2, 0] -= rng.uniform(-6, 14)
    y, half_width, half_depth, center_z, slope = rings.T[:, :, None]
    angles = np.linspace(-np.pi, np.pi, 41)
    scale = 1 + rng.uniform(-0.06, 0.12) * apply_smoothstep(180, 260, y)
    scale = scale / (np.abs(np.sin(angles)) ** 2.4 + np.abs(np.cos(angles)) ** 2.4) ** (
        apply_smoothstep(170, 260, y) / 2.4
    )
    fold_phase = rng.uniform(5, 9) * angles + y / rng.uniform(18, 45) + 2 * np.sin(y / 50 + 3 * angles)
    scale = scale * (1 + 0.02 * np.sin(fold_phase) * apply_smoothstep(190, 280, y) * np.cos(angles / 2))
    forward = half_depth * scale * np.cos(angles)
    points = np.stack([half_width * scale * np.sin(angles), y + slope * forward, center_z - forward], axis=-1)
    parts = [meshes.build_surface(points, appearance.clothing, _TORSO_CENTER_MM)]
    if rng.random() < 0.4:  # a shirt under an open jacket
        half_columns = np.linspace(rng.uniform(2, 4), rng.uniform(0.3, 2), len(points) - 1)
        parts.append(_build_strip(points[1:], np.full_like(half_columns, 20), half_columns, 1.5, sample_fabric(rng)))
    belt_columns = np.interp(np.arange(5, len(points)), (5, 8, 12, len(points) - 1), (28.5, 25.2, 22.4, 13.5))
    belt = _build_strip(points[5:], belt_columns, np.ones_like(belt_columns), 6, _SEAT_BELT)
    mesh = meshes.merge_meshes([belt if seat == "left" else belt.mirror_x(), *parts[::-1]])
    mesh.vertices[:, meshes.HEAD_WEIGHT] = 0
    return mesh


def _build_strip(grid: Floats, centers: Floats, half_widths: Floats, lift_mm: float, material: Material) -> Mesh:
    """Build a strip that lies on the torso's `grid`. Its centre and half width in each row are in columns."""
    columns = centers[:, None] + half_widths[:, None] * np.linspace(-1, 1, 9)
    rows, fractions = np.arange(len(grid))[:, None], (columns % 1)[..., None]
    points = (1 - fractions) * grid[rows, columns.astype(int)] + fractions * grid[rows, columns.astype(int) + 1]
    strip = meshes.build_surface(points, material, _TORSO_CENTER_MM)
    strip.vertices[:, meshes.POSITION] += lift_mm * strip.vertices[:, meshes.NORMAL]
    return strip


def build_arm_segments(material: Material) -> tuple[Mesh, ...]:
    """Build the sleeves of an upper arm and a forearm, each from the origin along +z."""
    path = np.linspace((0, 0, 0), (0, 0, _ARM_SEGMENT_MM), 5)
    return tuple(meshes.build_tube(path, np.linspace(*radii, 5), material, 12) for radii in ((54, 45), (45, 30)))


def place_arm_segments(shoulder_mm: Floats, wrist_mm: Floats, outward_sign: float) -> tuple[Floats, Floats]:
    """Return the transforms of the two segments, for an elbow that points down and a little outward."""
    reach = wrist_mm - shoulder_mm
    direction = normalize_vectors(reach)
    hint = np.array([0.4 * outward_sign, 1, -0.15])
    bend_mm = np.sqrt(max(_ARM_SEGMENT_MM**2 - reach @ reach / 4, 900))
    elbow = shoulder_mm + reach / 2 + bend_mm * normalize_vectors(hint - (hint @ direction) * direction)
    cuff = wrist_mm + 22 * normalize_vectors(elbow - wrist_mm)
    return _span_segment(shoulder_mm, elbow), _span_segment(elbow, cuff)


def _span_segment(start_mm: Floats, end_mm: Floats) -> Floats:
    axes = build_perpendicular_basis(normalize_vectors(end_mm - start_mm)).T
    return build_transform(axes * (1, 1, np.linalg.norm(end_mm - start_mm) / _ARM_SEGMENT_MM), start_mm)


def build_hand(appearance: Appearance, side: Side, curl_rad: float, spread: float, held_object: HeldObject) -> Mesh:
    """Build a hand in hand axes. Each finger joint bends by `curl_rad`, and `spread` runs from 0 to 1."""
    shape = _build_right_hand_shape(round(curl_rad, 1), round(2 * spread) / 2)
    hand = Mesh(shape.vertices.copy(), shape.triangles)
    hand.vertices[:, meshes.ALBEDO] = appearance.skin.albedo
    if held_object != "none":
        hand = meshes.merge_meshes([hand, _build_held_object(appearance.seed, held_object)])
    return hand.mirror_x() if side == "left" else hand


@lru_cache(maxsize=64)
def _build_right_hand_shape(curl_rad: float, spread: float) -> Mesh:
    skin = Material((0, 0, 0, 0), 0.25, 0.16)
    parts = [
        meshes.build_rounded_box((0, 0, 0), (40, 52, 13), skin, 3.0, 11),
        meshes.build_tube(np.array([(0, 25, 0), WRIST_MM, (0, 66, 0)]), (15, 22, 24), skin),
        meshes.build_tube(
            [(-18, 28, 4), (-44, 4, 10), (-54 - 10 * spread, -22, 14 + 25 * curl_rad)], (17, 12, 9.5), skin
        ),
    ]
    for x_mm, y_mm, length_mm, radius_mm in _FINGERS_MM:
        bends = curl_rad * np.array([0.7, 1.8, 2.6])
        steps = np.stack([np.full(3, (0.008 * spread - 0.001) * x_mm), -np.cos(bends), np.sin(bends)], axis=-1)
        joints = np.cumsum([(x_mm, y_mm, 0), *(steps * length_mm * np.array([[0.45], [0.3], [0.2]]))], axis=0)
        radii = radius_mm * np.array([1.15, 0.98, 1.06, 0.92, 0.95, 0.87, 0.82])
        parts.append(meshes.build_tube(meshes.resample_path(joints, len(radii)), radii, skin))
    hand = meshes.merge_meshes(parts)
    # The sides of the fingers shade one another.
    hand.vertices[:, meshes.AMBIENT_VISIBILITY] = 1 - 0.6 * hand.vertices[:, meshes.NORMAL][:, 0] ** 2
    return hand


@lru_cache(maxsize=8)
def _build_held_object(seed: int, held_object: HeldObject) -> Mesh:
    material = replace(sample_fabric(create_rng(seed, held_object), 0.8), gloss=0.8, pattern_contrast=0.1)
    if held_object == "phone":
        return meshes.build_rounded_box((0, -48, 24), (36, 74, 5), material, 10)
    if held_object == "cup":
        return meshes.build_tube(np.linspace((25, -30, 50), (-45, -30, 50), 4), np.linspace(29, 41, 4), material, 14)
    path = [(x_mm, -30, 45) for x_mm in (80, -40, -70, -85, -110)]
    return meshes.build_tube(path, (32, 32, 24, 14, 14), material, 14)
