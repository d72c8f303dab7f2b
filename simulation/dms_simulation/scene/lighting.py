"""The four kinds of light. Intensities include the camera's exposure: a radiance of 1 saturates the sensor."""

from dataclasses import dataclass, replace

import numpy as np

from dms_simulation.choices import LightingKind
from dms_simulation.meshes import Albedo
from dms_simulation.seeds import sample_log_uniform
from dms_simulation.spatial import convert_angles_to_direction, normalize_vectors
from edge.array_types import Floats

_LUMINANCE_WEIGHTS = np.array([0.3, 0.59, 0.11])
_DISTANT_MM = 1e5


@dataclass(frozen=True, eq=False)
class Lighting:
    """In vehicle axes, with linear RGB colours."""

    kind: LightingKind
    key_position_mm: Floats
    """A point light that casts shadows. It has `key_color` at the origin, and falls off with the squared distance."""
    key_color: Floats
    shadow_softness_mm: float
    fill_direction: Floats
    fill_color: Floats
    sky_color: Floats
    ground_color: Floats
    scenery_brightness: float
    shadow_band: tuple[float, float, float]
    """The shadow of a pillar or of the roof: its angle in radians, then its offset and its width in mm."""
    pupil_radius_mm: float
    pupil_glow: float = 0.0
    """Light that the retina returns to a lamp beside the lens."""

    def scale_key(self, factor: float) -> "Lighting":
        return replace(self, key_color=self.key_color * factor)


def sample_lighting(
    rng: np.random.Generator, kind: LightingKind, camera_position_mm: Floats, skin_albedo: Albedo
) -> Lighting:
    """Sample lights, exposed as by a camera that meters partly on a face with `skin_albedo`."""

    def sample_tint(warmth: float) -> Floats:
        return np.array([1.0, 0.0, -1.3]) * rng.normal(warmth, 0.06) + 1

    key_direction = convert_angles_to_direction(rng.uniform(-95, 95), rng.uniform(-5, 40))
    fill_direction = convert_angles_to_direction(rng.uniform(-70, 70), rng.uniform(-10, 20))
    key_position, band = key_direction * _DISTANT_MM, (0.0, 1e4, 0.0)
    luminance = float(np.array(skin_albedo[:3]) @ _LUMINANCE_WEIGHTS)
    level, softness_mm, glow = sample_log_uniform(rng, 0.24, 0.6), rng.uniform(5, 12), 0.0
    if kind == "day":
        key, fill, sky = rng.uniform(0.3, 1.3) * sample_tint(0), rng.uniform(0.15, 0.6) * sample_tint(-0.03), 0.2
        scenery, pupil_mm = rng.uniform(1.2, 4), rng.uniform(1.3, 2.2)
    elif kind == "sun":
        key, fill, sky = rng.uniform(1.5, 3) * sample_tint(0.08), rng.uniform(0.15, 0.4) * sample_tint(-0.08), 0.2
        scenery, pupil_mm, softness_mm = rng.uniform(1.5, 4), rng.uniform(1.0, 1.6), 0.0
        if rng.random() < 0.65:
            band = (rng.normal(0, 0.6), rng.uniform(-60, 70), sample_log_uniform(rng, 40, 500))
    elif kind == "night":
        key, fill, sky = rng.uniform(0.2, 1) * sample_tint(0.22), rng.uniform(0.3, 0.8) * sample_tint(-0.15), 0.08
        fill_direction = convert_angles_to_direction(rng.uniform(-35, 35), rng.uniform(-45, -10))  # the instruments
        scenery, pupil_mm, level = 0.02, rng.uniform(2.3, 3.6), sample_log_uniform(rng, 0.04, 0.14)
    else:
        daylight = rng.uniform(0.1, 0.5) if rng.random() < 0.35 else 0.015
        key, fill, sky = np.ones(3), np.full(3, daylight), 0.03 + 0.3 * daylight
        key_position = camera_position_mm + rng.uniform(12, 50) * normalize_vectors(rng.normal(size=3) * (1, 0.5, 0.1))
        scenery, pupil_mm, softness_mm = 3 * (daylight - 0.015), rng.uniform(1.4, 2 if daylight > 0.1 else 3.6), 1.5
        luminance, level = skin_albedo[3], sample_log_uniform(rng, 0.14, 0.55)
        glow = rng.uniform(0.15, 0.9) if rng.random() < 0.25 else 0.0
    facing_key = max(-float(normalize_vectors(key_position)[2]), 0.45)
    irradiance = facing_key * key.mean() + 0.7 * fill.mean() + 0.7 * sky
    gain = level / irradiance / (luminance**0.65 * 0.45**0.35)
    sky_color = np.full(3, gain * sky)
    return Lighting(
        kind=kind,
        key_position_mm=key_position,
        key_color=gain * key,
        shadow_softness_mm=softness_mm,
        fill_direction=fill_direction,
        fill_color=gain * fill,
        sky_color=sky_color,
        ground_color=sky_color * rng.uniform(0.3, 0.8),
        scenery_brightness=gain * scenery,
        shadow_band=band,
        pupil_radius_mm=pupil_mm,
        pupil_glow=glow,
    )
