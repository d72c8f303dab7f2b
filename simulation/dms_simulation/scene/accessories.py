"""Glasses and face masks, fitted to one person's face in head axes."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike

from dms_simulation import meshes
from dms_simulation.meshes import Material, Mesh
from dms_simulation.scene.appearance import Appearance, sample_fabric
from dms_simulation.seeds import create_rng, sample_log_uniform
from dms_simulation.spatial import apply_smoothstep, normalize_vectors
from edge.array_types import Floats, Indices

_MASK_CENTER_MM = np.array([0.0, 50.0, 45.0])


@dataclass(frozen=True, eq=False)
class Glasses:
    frame: Mesh
    lenses: Mesh
    lens_uniforms: dict[str, ArrayLike]


def build_glasses(appearance: Appearance, landmarks_mm: Floats, eye_centers_mm: Floats) -> Glasses:
    rng = create_rng(appearance.seed, "glasses")
    is_tinted = appearance.eyewear == "sunglasses"
    half_width, half_height = rng.uniform(23, 27) + 2 * is_tinted, rng.uniform(13, 21) + 3 * is_tinted
    exponent, wrap, tilt = rng.uniform(2.1, 4.5), rng.uniform(0.0012, 0.0028), rng.uniform(0, 0.18)
    center_x, center_y = max(eye_centers_mm[1, 0] + 2, half_width + 7), rng.uniform(0, 7)
    front_z = min(landmarks_mm[27, 2] - 2, -30) - rng.uniform(0, 4)

    angles = np.linspace(0, 2 * np.pi, 25)
    circle = np.stack([np.cos(angles), np.sin(angles)], axis=-1)
    outline = circle / (np.abs(circle) ** exponent).sum(axis=1, keepdims=True) ** (1 / exponent)
    outline[:, 0] *= 1 - rng.uniform(0, 0.14) * outline[:, 1]
    local = np.linspace(0.01, 1, 4)[:, None, None] * outline * (half_width, half_height)
    x, y = local[..., 0] + center_x, local[..., 1] + center_y
    z = front_z + wrap * x**2 + tilt * local[..., 1] + (local**2).sum(axis=-1) / (2 * rng.uniform(110, 350))
    lens = meshes.build_surface(np.stack([x, y, z], axis=-1), Material((0, 0, 0, 0)), (0, 0, 500))

    is_metal = rng.random() < 0.4
    material = Material((0.3, 0.27, 0.22, 0.3) if is_metal else sample_fabric(rng, 0.12).albedo, gloss=1.5)
    radius_mm = rng.uniform(0.6, 1.0) if is_metal else rng.uniform(1.3, 2.7)
    rim = np.stack([x[-1], y[-1], z[-1]], axis=-1)
    hinge, bridge = rim[22], rim[14]
    ear = landmarks_mm[16] + (4, -8, 14)
    temple = [hinge, (max(hinge[0] + 5, ear[0] - 7), hinge[1], hinge[2] + 6), ear, ear + np.array([-3, 14, 26])]
    is_half_rim = is_metal and rng.random() < 0.3
    frame = meshes.merge_meshes(
        [
            meshes.build_tube(rim[12:] if is_half_rim else rim, radius_mm, material, 5),
            meshes.build_tube([bridge, (0, bridge[1] - 2, front_z - 1)], radius_mm, material, 5),
            meshes.build_tube(temple, radius_mm * 1.2, material, 5),
        ]
    )
    visible_transmittance = sample_log_uniform(rng, 0.06, 0.35) if is_tinted else rng.uniform(0.88, 0.98)
    # Many tints are transparent in the near infrared.
    infrared_transmittance = rng.uniform(0.65, 0.9) if rng.random() < 0.55 else visible_transmittance
    return Glasses(
        meshes.merge_meshes([frame, frame.mirror_x()]),
        meshes.merge_meshes([lens, lens.mirror_x()]),
        {
            "transmittance": (visible_transmittance, infrared_transmittance if is_tinted else 0.92),
            "reflectance": sample_log_uniform(rng, 0.015, 0.14) * rng.uniform(0.75, 1.25, 3),
            "glare_radius_rad": sample_log_uniform(rng, 0.05, 0.3),
        },
    )


class FaceMask:
    """A mask over the nose and the mouth that moves with the jaw."""

    def __init__(self, appearance: Appearance, positions: Floats, skin_vertices: Indices, landmarks_mm: Floats) -> None:
        rng = create_rng(appearance.seed, "mask")
        surgical = Material((0.42, 0.6, 0.72, 0.7), 0.03, 0.1)
        self._material = surgical if rng.random() < 0.5 else sample_fabric(rng, 0.85)
        across = np.linspace(-1, 1, 21)
        azimuth = np.radians(70) * across
        top = np.radians(rng.uniform(62, 70) + 10 * apply_smoothstep(0, 0.6, np.abs(across)))
        bottom = np.radians(150 - 30 * across**2)
        polar = np.linspace(top, bottom, 16)
        directions = np.stack([np.sin(polar) * np.sin(azimuth), -np.cos(polar), -np.sin(polar) * np.cos(azimuth)], -1)
        candidates = skin_vertices[(positions[skin_vertices, 2] < 45) & (positions[skin_vertices, 1] < 135)][::2]
        skin_radii = meshes.measure_radii(positions[candidates], _MASK_CENTER_MM, directions, 4)
        radii = skin_radii
        for _ in range(25):  # stretches the fabric over the hollows, with its edges held on the skin
            radii = np.maximum(cv2.blur(radii, (3, 3), borderType=cv2.BORDER_REPLICATE), skin_radii)
            radii[[0, -1]], radii[:, [0, -1]] = skin_radii[[0, -1]], skin_radii[:, [0, -1]]
        pleats = 0.9 * (np.arange(len(radii)) % 3 == 1)[:, None]
        self._rest_points = _MASK_CENTER_MM + directions * (radii + 3 + pleats)[..., None]
        cosines = directions @ normalize_vectors(positions[candidates] - _MASK_CENTER_MM).T
        self._anchors = candidates[cosines.argmax(axis=-1)]
        self._rest_anchors = positions[self._anchors]
        self.straps = meshes.merge_meshes(
            meshes.build_tube([self._rest_points[row, column], landmarks_mm[landmark] + offset], 1.2, self._material, 4)
            for column, landmarks, side in ((0, (0, 2), -1), (-1, (16, 14), 1))
            for row, landmark, offset in ((0, landmarks[0], (4 * side, 0, 14)), (-1, landmarks[1], (3 * side, 6, 22)))
        )

    def build_mesh(self, positions: Floats) -> Mesh:
        displacement = cv2.blur(positions[self._anchors] - self._rest_anchors, (3, 5), borderType=cv2.BORDER_REPLICATE)
        return meshes.build_surface(self._rest_points + displacement, self._material, _MASK_CENTER_MM)
