"""Labels, computed on the CPU, against the masks that OpenGL rendered."""

from dataclasses import replace

import numpy as np
import pytest

from dms_simulation.rendering.masks import Region
from dms_simulation.scene.expressions import HAND_POSES, mix_expressions
from dms_simulation.scene.figure import FigurePose
from dms_simulation.scene.lighting import sample_lighting
from dms_simulation.scene.viewpoint import Viewpoint
from edge.geometry import rotation
from edge.geometry.camera import Camera
from tests.simulation.support import (
    RenderedScene,
    create_centered_pose,
    create_frontal_viewpoint,
    create_plain_appearance,
    needs_head,
)
from tests.support import make_pinhole_matrix

pytestmark = needs_head

EYEBALL_REGIONS = tuple(tuple(range(Region.LEFT_SCLERA + index, len(Region), 2)) for index in range(2))
# Distant and magnified, so that the view is nearly orthographic, at 0.25 mm for each pixel.
EYE_BAND = create_frontal_viewpoint((440, 120), np.degrees(2 * np.arctan(55 / 5000)), 5000)
EYE_BAND_MM_PER_PX = 0.25


def create_wide_eyed_appearance(seed):
    """The pupils are small and the eyelids far from them, so that their masks are whole."""
    appearance = create_plain_appearance(seed)
    return replace(appearance, shape=replace(appearance.shape, resting_aperture_mm=(12, 12), pupil_depth_fraction=0.48))


def measure_pupil_errors_px(scene):
    centers = [scene.find_pixels(Region.LEFT_PUPIL + index).mean(axis=0) for index in range(2)]
    return np.linalg.norm(centers - scene.geometry.irises_px, axis=1)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(
    "fields", [{}, {"eyelid_closure": (0.3, 0.6)}, {"gaze_deg": (0, -30)}, {"expression": {"eyeSquint": 0.6}}], ids=str
)
def test_aperture_equals_height_of_eyeball_mask(renderer, seed, fields):
    scene = RenderedScene(renderer, create_plain_appearance(seed), FigurePose(**fields), EYE_BAND)
    for index, regions in enumerate(EYEBALL_REGIONS):
        pixels = scene.find_pixels(*regions)
        center_x = EYE_BAND.project_points(scene.figure.eyeballs[index].center_mm[None])[0, 0]
        column = pixels[np.abs(pixels[:, 0] - center_x) <= 0.25]
        height_mm = len(column) / scene.masks.scale * EYE_BAND_MM_PER_PX
        assert height_mm == pytest.approx(scene.figure.aperture_mm[index], abs=0.2)


@pytest.mark.parametrize("seed", range(12))
def test_resting_aperture_equals_requested_value(renderer, seed):
    appearance = create_plain_appearance(seed)
    requested_mm = (5.0, 12.0) if seed % 2 else (12.0, 5.0)
    appearance = replace(appearance, shape=replace(appearance.shape, resting_aperture_mm=requested_mm))
    assert RenderedScene(renderer, appearance, None, EYE_BAND).figure.aperture_mm == pytest.approx(
        requested_mm, abs=0.02
    )


@pytest.mark.parametrize("seed", range(12))
def test_closed_eyes_show_no_eyeball(renderer, seed):
    rng = np.random.default_rng(seed)
    pose = FigurePose(eyelid_closure=(1, 1), gaze_deg=tuple(rng.uniform(-25, 25, 2)))
    scene = RenderedScene(renderer, create_plain_appearance(seed), pose, EYE_BAND)
    area_mm2 = len(scene.find_pixels(*EYEBALL_REGIONS[0], *EYEBALL_REGIONS[1])) * (EYE_BAND_MM_PER_PX / 2) ** 2
    assert scene.figure.aperture_mm == (0, 0)
    assert area_mm2 < 2  # two open eyes show about 300
    assert min(scene.visibility.eyes) > 0.9


@pytest.mark.parametrize(
    ("head_yaw_deg", "gaze_deg"), [(0, (0, 0)), (0, (28, 5)), (0, (-25, -8)), (25, (40, 0)), (-20, (10, 0))]
)
def test_irises_equal_centers_of_refracted_pupil_masks(renderer, head_yaw_deg, gaze_deg):
    appearance = create_wide_eyed_appearance(1)
    pose = create_centered_pose(head_rotation=rotation.from_vss_deg(head_yaw_deg, 0, 0), gaze_deg=gaze_deg)
    scene = RenderedScene(renderer, appearance, pose, EYE_BAND)
    assert measure_pupil_errors_px(scene).max() * EYE_BAND_MM_PER_PX < 0.1


@pytest.mark.parametrize(
    ("distortion", "is_fisheye"),
    [
        ((0, 0, 0, 0, 0), False),
        ((-0.28, 0.08, 0.004, -0.003, -0.01), False),
        ((0.6, 0.1, 0.001, 0.002, 0.01, 0.9, 0.2, 0.03), False),
        ((-0.04, 0.01, -0.003, 0.001), True),
    ],
)
def test_irises_off_axis_through_each_lens_model_equal_pupil_masks(renderer, distortion, is_fisheye):
    camera = Camera("lens", 4000, 3000, make_pinhole_matrix(2000, 4000, 3000), np.array(distortion, float), is_fisheye)
    viewpoint = Viewpoint(camera, rotation.align_z_to_ray(0.65, -0.45).T, np.array([0, 0, -700.0]))
    left_px, top_px = viewpoint.project_points(np.zeros((1, 3)))[0] - 160
    scene = RenderedScene(renderer, create_wide_eyed_appearance(1), None, viewpoint.crop(left_px, top_px, (320, 320)))
    assert measure_pupil_errors_px(scene).max() < 0.2


@pytest.mark.parametrize("seed", range(4))
def test_eyelid_points_lie_on_the_eyeball_masks_edge(renderer, seed):
    scene = RenderedScene(renderer, create_plain_appearance(seed), None, EYE_BAND)
    for index, regions in enumerate(EYEBALL_REGIONS):
        # The inner corner is left out: it lies beyond the caruncle, which is skin.
        points = scene.geometry.points_px[[(36, 37, 38, 40, 41), (43, 44, 45, 46, 47)][index],]
        assert scene.measure_distances_px(points, *regions).max() * EYE_BAND_MM_PER_PX < 1.5
        assert scene.measure_distances_px(points, Region.LEFT_EYELIDS + index).max() * EYE_BAND_MM_PER_PX < 0.5


def test_lip_points_in_a_yawn_lie_in_the_mouth_mask(renderer):
    scene = RenderedScene(renderer, create_plain_appearance(2), FigurePose(expression=mix_expressions({"yawn": 1})))
    points_px = scene.geometry.points_px
    assert scene.measure_distances_px(points_px[48:], Region.MOUTH).max() < 0.5
    assert points_px[66, 1] - points_px[62, 1] > 25


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("yaw_deg", "pitch_deg"), [(30, 0), (-45, 0), (40, -10), (-35, 15)])
def test_far_jaw_points_lie_on_the_silhouette(renderer, seed, yaw_deg, pitch_deg):
    pose = create_centered_pose(head_rotation=rotation.from_vss_deg(yaw_deg, pitch_deg, 0))
    scene = RenderedScene(renderer, create_plain_appearance(seed), pose, create_frontal_viewpoint((256, 256), 25))
    far_side = slice(12, 16) if yaw_deg > 0 else slice(1, 5)
    outside = (Region.BACKGROUND, Region.OTHER, Region.NECK)
    outline_px, fixed_px = scene.geometry.points_px[far_side], scene.geometry.fixed_points_px[far_side]
    assert scene.measure_distances_px(outline_px, Region.HEAD, Region.MOUTH).max() < 1
    # The median, because the nose may stand in front of the cheek's outline.
    assert np.median(scene.measure_distances_px(outline_px, *outside)) < 1
    assert scene.measure_distances_px(fixed_px, *outside).mean() > 3


def test_visibility_of_uncovered_frontal_face_is_full(renderer):
    visibility = RenderedScene(renderer, create_plain_appearance(0)).visibility
    assert min(visibility.eyes) > 0.95
    assert visibility.mouth > 0.95


@pytest.mark.parametrize(("yaw_deg", "hidden_index"), [(85, 1), (-85, 0)])
def test_visibility_in_profile_hides_the_far_eye(renderer, yaw_deg, hidden_index):
    pose = create_centered_pose(head_rotation=rotation.from_vss_deg(yaw_deg, 0, 0), gaze_deg=(yaw_deg, 0))
    eyes = RenderedScene(renderer, create_plain_appearance(0), pose).visibility.eyes
    assert eyes[hidden_index] < 0.05
    assert eyes[1 - hidden_index] > 0.5


@pytest.mark.parametrize(
    ("changes", "hand"), [({"has_mask": True}, None), ({}, HAND_POSES["cover_mouth"])], ids=["mask", "hand"]
)
@pytest.mark.parametrize("seed", range(3))
def test_visibility_with_mouth_covered_hides_only_the_mouth(renderer, seed, changes, hand):
    pose = FigurePose(expression=mix_expressions({"yawn": 0.8}), hand=hand)
    visibility = RenderedScene(renderer, create_plain_appearance(seed, **changes), pose).visibility
    assert visibility.mouth < 0.1
    assert min(visibility.eyes) > 0.85


def test_visibility_with_right_hand_on_the_eye_hides_the_image_left_eye(renderer):
    eyes = RenderedScene(renderer, create_plain_appearance(0), FigurePose(hand=HAND_POSES["rub_eye"])).visibility.eyes
    assert eyes[0] < 0.2
    assert eyes[1] > 0.9


def test_visibility_with_long_fringe_hides_the_eyes(renderer):
    appearance = create_plain_appearance(0)
    appearance = replace(appearance, hair=replace(appearance.hair, style="bob", fringe_end_mm=35))
    assert max(RenderedScene(renderer, appearance).visibility.eyes) < 0.3


def test_visibility_of_eye_outside_the_image_is_zero(renderer):
    viewpoint = create_frontal_viewpoint().crop(128, 0, (128, 256))
    eyes = RenderedScene(renderer, create_plain_appearance(0), None, viewpoint).visibility.eyes
    assert eyes[0] == 0
    assert eyes[1] > 0.95


def test_visibility_behind_sunglasses_is_lower_than_behind_glasses(renderer):
    sunglasses, glasses = (
        [RenderedScene(renderer, create_plain_appearance(seed, eyewear=eyewear)).visibility.eyes for seed in range(6)]
        for eyewear in ("sunglasses", "glasses")
    )
    assert np.median(sunglasses) < 0.3
    assert np.median(glasses) > 0.85


def test_visibility_under_infrared_glare_falls_where_the_eye_is_washed_out(renderer):
    appearance, viewpoint = create_plain_appearance(2, eyewear="glasses"), create_frontal_viewpoint()
    lighting = sample_lighting(np.random.default_rng(1), "infrared", viewpoint.position_mm, appearance.skin.albedo)
    poses = (
        create_centered_pose(head_rotation=rotation.from_vss_deg(-7, pitch_deg, 0)) for pitch_deg in range(-12, 16, 3)
    )
    scenes = [RenderedScene(renderer, appearance, pose, viewpoint, lighting) for pose in poses]
    scenes.sort(key=lambda scene: scene.visibility.eyes[1])
    glare_level, clear_level = (
        scene.pixels[tuple(scene.find_pixels(*EYEBALL_REGIONS[1]).round().astype(int).T[::-1])][:, 1].mean()
        for scene in (scenes[0], scenes[-1])
    )
    assert scenes[0].visibility.eyes[1] < 0.6
    assert scenes[-1].visibility.eyes[1] > 0.9
    assert glare_level > clear_level + 50


def test_iris_visibility_at_narrow_aperture_is_reduced_by_the_lashes(renderer):
    scene = RenderedScene(renderer, create_plain_appearance(0), FigurePose(eyelid_closure=(0.6, 0.6)), EYE_BAND)
    is_iris = scene.masks.regions >= Region.LEFT_IRIS
    assert scene.masks.clarity[is_iris].min() == 255
    assert scene.masks.clarity_with_lashes[is_iris].mean() < 200
    assert max(scene.visibility.irises) < 0.25
