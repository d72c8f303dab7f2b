"""The cab and the view from its windows, in vehicle axes, with the origin between a seated driver's eyes."""

from dataclasses import replace

import cv2
import numpy as np

from dms_simulation import meshes
from dms_simulation.meshes import DrawCall, Material, Mesh
from dms_simulation.scene.appearance import sample_fabric
from dms_simulation.seeds import create_rng
from dms_simulation.spatial import apply_smoothstep
from edge.geometry.vehicle import Side

SEAT_SPACING_MM = 660.0

_DOOR_X_MM = 390.0
_SCENERY_RADIUS_MM = 7000.0


def get_outboard_sign(seat: Side) -> float:
    """Return the sign of x on the side of the occupant's door."""
    return 1.0 if seat == "left" else -1.0


def build_cab(seed: int, seat: Side) -> list[DrawCall]:
    rng = create_rng(seed, "cab")
    upholstery, trim = (replace(sample_fabric(rng, limit), pattern_contrast=0.18) for limit in (0.25, 0.1))
    gray = rng.uniform(0.08, 0.45)
    lining = Material((gray, 0.96 * gray, 0.9 * gray, gray), 0.0, 0.08)
    center_x, roof_y, sill_y = -SEAT_SPACING_MM / 2, rng.uniform(-290, -200), rng.uniform(190, 260)
    rear_z, pillar_z = rng.uniform(1250, 1600), rng.uniform(230, 340)
    half_width = _DOOR_X_MM - center_x

    def build_box(
        center: tuple[float, float, float], half_size: tuple[float, float, float], material: Material
    ) -> Mesh:
        return meshes.build_rounded_box(center, half_size, material, 4.5, 17)

    def build_beam(start: tuple[float, float, float], end: tuple[float, float, float], radius_mm: float) -> Mesh:
        return meshes.build_tube(meshes.resample_path([start, end], 14), radius_mm, lining, 10)

    # One half of the cab, about its centre line. The other half is its mirror image.
    seat_x, rail_x, headrest_y = -center_x, half_width - 90, rng.uniform(10, 70)
    half = meshes.merge_meshes(
        [
            build_box((seat_x, 500, 265), (255, 350, 75), upholstery),
            build_box((seat_x, 790, -30), (260, 80, 300), upholstery),
            build_box((seat_x, headrest_y, 255), (rng.uniform(105, 140), rng.uniform(85, 110), 52), upholstery),
            *(build_beam((seat_x + dx, 80, 262), (seat_x + dx, 200, 262), 6) for dx in (-55, 55)),
            build_box((seat_x, 520, rear_z - 250), (380, 330, 90), upholstery),
            build_box((seat_x + 30, 130, rear_z - 230), (115, 75, 50), upholstery),
            meshes.build_rounded_box((half_width + 30, sill_y + 450, 300), (55, 450, 1700), trim, 14, 25),
            build_box((half_width - 35, sill_y + 210, -120), (45, 30, 260), upholstery),
            build_beam((rail_x, roof_y + 25, -350), (rail_x, roof_y + 25, rear_z), 60),
            build_beam((rail_x, roof_y, -330), (half_width, sill_y + 40, -950), 42),
            build_beam((rail_x, roof_y, pillar_z + 40), (half_width + 10, sill_y + 60, pillar_z), rng.uniform(50, 80)),
            build_beam(
                (rail_x - 30, roof_y, rear_z - 200), (half_width - 20, sill_y + 60, rear_z), rng.uniform(110, 220)
            ),
            build_beam((rail_x - 60, roof_y + 85, -90), (rail_x - 60, roof_y + 85, 90), 11),
        ]
    )
    shared = [
        meshes.build_rounded_box(
            (0, roof_y - 30, rear_z / 2 - 200), (half_width, 45, rear_z / 2 + 300), lining, 14, 25
        ),
        meshes.build_rounded_box((0, 900, 300), (half_width + 50, 60, 1700), trim, 14, 25),
        meshes.build_rounded_box((0, sill_y + 380, rear_z), (half_width + 50, 430, 160), trim, 14, 25),
        build_box((0, 700, 0), (85, 150, 380), trim),
    ]
    if rng.random() < 0.25:  # the rear wall of a van or a truck
        shared.append(meshes.build_rounded_box((0, 300, 620), (half_width + 50, 700, 40), lining, 14, 25))
    interior = meshes.merge_meshes([half, half.mirror_x(), *shared])
    interior.vertices[:, 0] += center_x
    _, y, z = interior.vertices[:, meshes.POSITION].T
    interior.vertices[:, meshes.AMBIENT_VISIBILITY] = (1 - 0.7 * apply_smoothstep(150, 750, y)) * (
        1 - 0.45 * apply_smoothstep(100, 1100, z)
    )
    return [
        DrawCall("solid", interior if seat == "left" else interior.mirror_x()),
        DrawCall("emissive", _build_scenery(rng)),
    ]


def _build_scenery(rng: np.random.Generator) -> Mesh:
    """Build a sphere whose vertex colours are the sky, a line of trees and buildings, and the ground."""
    elevation_deg = np.r_[89.9, 60, 40, np.linspace(28, -10, 26), -25, -50, -89.9]
    directions = meshes.build_sphere_directions(np.radians(90 - elevation_deg), np.linspace(-np.pi, np.pi, 145))
    shape = directions.shape[:2]
    skyline_deg = rng.uniform(2, 12) + 14 * cv2.blur(rng.normal(size=(1, shape[1])), (7, 1))
    land_colors = np.array([(0.05, 0.09, 0.03, 0.6), (0.2, 0.17, 0.14, 0.25)])
    land = land_colors[(cv2.blur(rng.normal(size=(1, shape[1])), (12, 1)) > 0.1).astype(int)]
    land = land * np.exp(1.2 * cv2.blur(rng.normal(size=shape), (2, 2)))[..., None]
    sky = np.array([0.5, 0.68, 1.0, 0.5]) ** (rng.random() * apply_smoothstep(-15, 30, elevation_deg))[:, None, None]
    colors = land + (sky - land) * apply_smoothstep(-1.5, 1.5, elevation_deg[:, None] - skyline_deg)[..., None]
    colors[elevation_deg < -3] = (0.16, 0.16, 0.165, 0.15)
    mesh = meshes.build_surface(directions * _SCENERY_RADIUS_MM, Material((0, 0, 0, 0)), (0, 0, 0))
    mesh.vertices[:, meshes.ALBEDO] = colors.reshape(-1, 4)
    return Mesh(mesh.vertices, mesh.triangles[:, ::-1])
