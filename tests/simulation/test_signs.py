"""Each sign of each label, pinned by where the rendered masks put the features."""

from dataclasses import replace

import numpy as np
import pytest

from dms_simulation.dataset.faces import convert_to_label_pose
from dms_simulation.rendering.masks import Region
from dms_simulation.scene.figure import FigurePose
from dms_simulation.scene.viewpoint import Viewpoint, create_pinhole_camera
from edge.geometry import rotation
from edge.geometry.landmarks import compute_eye_centers
from tests.simulation.support import (
    RenderedScene,
    create_centered_pose,
    create_frontal_viewpoint,
    create_plain_appearance,
    needs_head,
)

APPEARANCE = create_plain_appearance(3)
EYES = tuple(region for region in Region if region >= Region.LEFT_EYELIDS)
IRISES = (Region.LEFT_IRIS, Region.RIGHT_IRIS, Region.LEFT_PUPIL, Region.RIGHT_PUPIL)
X, Y = 0, 1
YAW, PITCH, ROLL = 0, 1, 2


def render_head_turn(renderer, angles_deg):
    pose = create_centered_pose(head_rotation=rotation.from_vss_deg(*angles_deg), gaze_deg=angles_deg[:2])
    return RenderedScene(renderer, APPEARANCE, pose)


def measure_eye_offset_px(scene):
    """Return the eyes' position relative to the centre of the head's silhouette."""
    return scene.find_pixels(*EYES).mean(axis=0) - scene.find_pixels(Region.HEAD, Region.MOUTH, *EYES).mean(axis=0)


@needs_head
@pytest.mark.parametrize("sign", [1, -1])
def test_yaw_to_drivers_left_faces_image_right_with_negative_label(renderer, sign):
    scene = render_head_turn(renderer, (35 * sign, 0, 0))
    assert sign * measure_eye_offset_px(scene)[X] > 15
    assert convert_to_label_pose(scene.geometry.view_rotation)[YAW] == pytest.approx(-35 * sign, abs=2)


@needs_head
def test_pitch_up_raises_eyes_with_positive_label(renderer):
    up, down = (render_head_turn(renderer, (0, pitch_deg, 0)) for pitch_deg in (25, -25))
    assert measure_eye_offset_px(up)[Y] < measure_eye_offset_px(down)[Y] - 30
    label_pitches = [convert_to_label_pose(scene.geometry.view_rotation)[PITCH] for scene in (up, down)]
    # The line of sight goes to the face's centre, about 3° below the eyes, so the camera sees the head from above.
    assert label_pitches == pytest.approx([25 - 3, -25 - 3], abs=1.5)


@needs_head
def test_roll_to_drivers_right_is_anticlockwise_with_negative_label(renderer):
    scene = render_head_turn(renderer, (0, 0, 20))
    across = scene.find_pixels(Region.RIGHT_EYELIDS).mean(axis=0) - scene.find_pixels(Region.LEFT_EYELIDS).mean(axis=0)
    assert np.degrees(np.arctan2(-across[Y], across[X])) == pytest.approx(20, abs=2)
    assert convert_to_label_pose(scene.geometry.view_rotation)[ROLL] == pytest.approx(-20, abs=1)


@needs_head
@pytest.mark.parametrize(
    ("gaze_deg", "axis", "direction"), [((25, 0), X, 1), ((-25, 0), X, -1), ((0, 20), Y, -1), ((0, -20), Y, 1)]
)
def test_gaze_positive_moves_irises_image_right_and_up(renderer, gaze_deg, axis, direction):
    ahead, turned = (RenderedScene(renderer, APPEARANCE, FigurePose(gaze_deg=gaze)) for gaze in ((0, 0), gaze_deg))
    assert direction * (turned.find_pixels(*IRISES).mean(axis=0) - ahead.find_pixels(*IRISES).mean(axis=0))[axis] > 1
    assert turned.geometry.gaze_deg == pytest.approx(gaze_deg, abs=1e-6)


@needs_head
def test_iris_travel_at_30_degrees_is_that_of_a_24_mm_eyeball(renderer):
    left, right = (RenderedScene(renderer, APPEARANCE, FigurePose(gaze_deg=(yaw, 0))) for yaw in (-30, 30))
    mm_per_px = 685 / left.viewpoint.camera.matrix[0, 0]
    travel_mm = (right.geometry.irises_px - left.geometry.irises_px)[:, X].mean() * mm_per_px
    # The entrance pupil is 10 to 11 mm from the centre of rotation, and sin 30° is a half.
    assert 10 < travel_mm < 11


@needs_head
def test_labels_for_head_facing_an_off_axis_lens_equal_those_on_axis(renderer):
    on_axis = RenderedScene(renderer, APPEARANCE)
    camera = create_pinhole_camera((400, 400), 80)
    viewpoint = Viewpoint(camera, rotation.align_z_to_ray(0.5, 0).T, on_axis.viewpoint.position_mm)
    off_axis = RenderedScene(renderer, APPEARANCE, viewpoint=viewpoint)
    assert compute_eye_centers(off_axis.geometry.points_px)[:, X].min() > 300
    assert off_axis.geometry.gaze_deg == pytest.approx((0, 0), abs=1e-6)
    assert rotation.compute_geodesic_deg(off_axis.geometry.view_rotation, on_axis.geometry.view_rotation) < 1


@needs_head
def test_pairs_for_closed_image_left_eye_list_it_first(renderer):
    scene = RenderedScene(renderer, APPEARANCE, FigurePose(eyelid_closure=(1, 0)))
    center_x = scene.viewpoint.camera.matrix[0, 2]
    assert scene.find_pixels(*IRISES)[:, X].min() > center_x
    assert scene.figure.aperture_mm == pytest.approx((0, APPEARANCE.shape.resting_aperture_mm[1]), abs=0.05)
    assert scene.visibility.irises[0] == 0
    assert scene.geometry.irises_px[0, X] < center_x < scene.geometry.irises_px[1, X]
    assert scene.geometry.points_px[0, X] < center_x < scene.geometry.points_px[16, X]


@needs_head
def test_position_for_head_moved_left_and_down_is_image_right_and_down(renderer):
    viewpoint = create_frontal_viewpoint(field_of_view_deg=40)
    scene = RenderedScene(renderer, APPEARANCE, replace(FigurePose(), offset_mm=np.array([90.0, 50, 0])), viewpoint)
    assert scene.geometry.position_mm == pytest.approx([90, 50, 700])
    assert (scene.find_pixels(*EYES).mean(axis=0) > viewpoint.camera.matrix[:2, 2] + 20).all()


@pytest.mark.parametrize("angles_deg", [(100, 10, -5), (-97, -20, 15), (40, 55, 30), (0, 0, 0)])
def test_label_pose_round_trips_past_90_degrees_of_yaw(angles_deg):
    assert convert_to_label_pose(rotation.from_aflw_deg(*angles_deg)) == pytest.approx(angles_deg, abs=1e-6)
