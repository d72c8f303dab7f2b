from dataclasses import replace

import numpy as np
import pytest

from dms_simulation.choices import LIGHTING_KINDS
from dms_simulation.rendering.masks import Region
from dms_simulation.rendering.sensor import Sensor
from dms_simulation.scene.lighting import sample_lighting
from dms_simulation.spatial import convert_angles_to_direction
from tests.simulation.support import RenderedScene, create_frontal_viewpoint, create_plain_appearance, needs_head

APPEARANCE = create_plain_appearance(3)
VIEWPOINT = create_frontal_viewpoint()


def create_lighting(kind, appearance=APPEARANCE, **changes):
    lighting = sample_lighting(np.random.default_rng(0), kind, VIEWPOINT.position_mm, appearance.skin.albedo)
    return replace(lighting, **changes)


def create_key_only_lighting(kind, yaw_deg, pitch_deg):
    return create_lighting(
        kind,
        key_position_mm=1e5 * convert_angles_to_direction(yaw_deg, pitch_deg),
        key_color=np.ones(3),
        shadow_band=(0, 1e4, 0),
        **dict.fromkeys(("fill_color", "sky_color", "ground_color"), np.zeros(3)),
    )


def get_levels(scene, *regions):
    columns, rows = scene.find_pixels(*regions).round().astype(int).T
    return scene.pixels[rows, columns, 1]


@needs_head
@pytest.mark.parametrize(("kind", "max_fraction"), [("day", 0.5), ("sun", 0.05)])
def test_key_light_from_above_casts_a_solid_shadow_under_the_chin(renderer, kind, max_fraction):
    lit, shadowed = (
        RenderedScene(renderer, APPEARANCE, lighting=create_key_only_lighting(kind, 0, pitch_deg))
        for pitch_deg in (-20, 40)
    )
    column, row = lit.geometry.points_px[8].round().astype(int)
    patch = np.s_[row + 10 : row + 22, column - 6 : column + 6, 1]
    assert shadowed.pixels[patch].mean() < max_fraction * lit.pixels[patch].mean()


@needs_head
def test_key_light_from_the_drivers_left_lights_the_image_right_eye(renderer):
    scene = RenderedScene(renderer, APPEARANCE, lighting=create_key_only_lighting("sun", 75, 0))
    assert get_levels(scene, Region.RIGHT_EYELIDS).mean() > 5 * get_levels(scene, Region.LEFT_EYELIDS).mean()


@needs_head
def test_infrared_pupil_glow_makes_the_pupil_brighter_than_the_iris(renderer):
    dark, bright = (
        RenderedScene(renderer, APPEARANCE, lighting=create_lighting("infrared", pupil_glow=glow, pupil_radius_mm=3))
        for glow in (0, 0.8)
    )
    assert np.median(get_levels(dark, Region.LEFT_PUPIL)) < np.median(get_levels(dark, Region.LEFT_IRIS))
    assert np.median(get_levels(bright, Region.LEFT_PUPIL)) > np.median(get_levels(bright, Region.LEFT_IRIS))


@needs_head
@pytest.mark.parametrize("kind", LIGHTING_KINDS)
def test_exposure_keeps_the_lightest_and_darkest_skin_within_range(renderer, kind):
    appearances = sorted(map(create_plain_appearance, range(40)), key=lambda appearance: appearance.skin.tone)
    for appearance in (appearances[0], appearances[-1]):
        scene = RenderedScene(renderer, appearance, lighting=create_lighting(kind, appearance))
        assert 25 < np.median(get_levels(scene, Region.HEAD)) < 230


def test_sensor_noise_has_the_requested_deviation_and_changes_between_frames():
    sensor, rng = Sensor(blur_px=0.5, noise=4, gamma=1, contrast=0, black_level=0), np.random.default_rng(0)
    first, second = (sensor.capture_image(np.full((200, 200), 100, np.uint8), rng) for _ in range(2))
    assert first.mean() == pytest.approx(100, abs=0.2)
    assert first.std() == pytest.approx(4, abs=0.1)
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.03
