"""Learning the pose in which the driver looks at the road."""

import numpy as np
import pytest

from edge.geometry import rotation
from edge.monitoring.events import CRITICAL, WARNING
from tests.edge.monitoring.scenarios import (
    CLOSED,
    FRONTAL_MOUNT,
    ScriptedScenario,
    Segment,
    drive_with_mirror_checks,
    hide_face,
    look_at_lap,
    look_at_road,
    look_away,
)


@pytest.mark.parametrize("roll_deg", [0, 90, 180])
@pytest.mark.parametrize("yaw_deg", [-35, 0, 35])
def test_forward_pose_for_camera_at_any_angle_settles_within_ten_seconds(yaw_deg, roll_deg):
    mount = rotation.make_z_rotation(np.radians(roll_deg)) @ rotation.from_vss_deg(yaw_deg, 20, 0)
    scenario = ScriptedScenario(look_at_road(45), Segment(1, 40, -10), mount=mount, fps=10)
    assert [scenario.get_state_at(t_s).forward for t_s in (0.5, 1.3, 10)] == ["unknown", "provisional", "settled"]
    assert [scenario.get_state_at(t_s).attention for t_s in (0.5, 3, 10)] == ["unknown", "unknown", "attentive"]
    assert scenario.state.head_deg == pytest.approx((40, -10, 0), abs=2.5)


@pytest.mark.parametrize("mount_deg", [(50, 0), (0, -28)], ids=["A-pillar", "roof"])
def test_forward_pose_far_from_the_camera_settles_by_driving_pattern(mount_deg):
    mount = rotation.from_vss_deg(*mount_deg, 0)
    scenario = ScriptedScenario(*drive_with_mirror_checks(3), look_at_road(2), look_away(3.5), mount=mount, fps=10)
    assert scenario.get_state_at(15).attention == "unknown"
    assert scenario.get_state_at(25).attention == "attentive"
    assert scenario.alerts == ["long_distraction"]


@pytest.mark.parametrize("glance", [{"yaw": -45}, {"yaw": 60}, {"pitch": -30}])
@pytest.mark.parametrize("glance_s", [2, 10, 45])
def test_start_in_mid_glance_is_unknown_then_recovers_without_warning(glance, glance_s):
    scenario = ScriptedScenario(Segment(glance_s, **glance), look_at_road(20), mount=FRONTAL_MOUNT, fps=10)
    assert {state.attention for state in scenario.get_states_between(0, glance_s)} == {"unknown"}
    assert {state.zone for state in scenario.get_states_between(0, glance_s)} == {None}
    assert max(state.level for state in scenario.states) < WARNING
    assert scenario.state.attention == "attentive"
    scenario.play(look_away(3.2))
    assert scenario.state.alerts == ("long_distraction",)


def test_head_down_from_the_start_is_reported_after_a_minute():
    scenario = ScriptedScenario(Segment(70, pitch=-30), mount=FRONTAL_MOUNT, fps=10)
    assert scenario.find_start("driver_unseen").reason == "forward_unknown"
    assert {state.attention for state in scenario.states} == {"unknown"}


def test_phone_use_from_the_start_is_not_learned_as_forward():
    scenario = ScriptedScenario(*[look_at_lap(2.5), look_at_road(1)] * 20, mount=FRONTAL_MOUNT, fps=10)
    assert "short_distraction" in scenario.state.alerts
    assert scenario.state.zone == "road"


def test_stare_that_was_learned_at_unknown_speed_is_replaced_by_ordinary_driving():
    scenario = ScriptedScenario(look_away(45), *drive_with_mirror_checks(5), look_at_road(3), fps=10)
    assert scenario.find_end("long_distraction").reason == "relearned"
    assert scenario.state.attention == "attentive"


@pytest.mark.parametrize("road_s", [10, 45])
@pytest.mark.parametrize(
    "distraction",
    [[look_away(600)], [look_at_lap(600)], [look_at_lap(9), look_at_road(1)] * 60, [look_at_road(90, iris=(0, -25))]],
    ids=["aside", "lap", "phone", "eyes only"],
)
def test_long_distraction_after_settling_is_not_learned(road_s, distraction):
    scenario = ScriptedScenario(look_at_road(road_s), *distraction, look_at_road(3), fps=10)
    assert scenario.states[-45].attention == "inattentive"
    assert scenario.states[-45].level == CRITICAL
    assert scenario.state.attention == "attentive"


@pytest.mark.parametrize("is_mount_measured", [False, True])
@pytest.mark.parametrize("has_glances", [False, True])
def test_slowly_sinking_head_raises_alert(is_mount_measured, has_glances):
    segments = []
    for index in range(60):
        pitch = -45 * index / 60
        segments += [Segment(4, pitch=pitch), Segment(1, 40 * has_glances, pitch)]
    scenario = ScriptedScenario(*segments, is_mount_measured=is_mount_measured, fps=10)
    assert scenario.find_start("long_distraction").t < 300 * 27 / 45
    assert "attentive" not in {state.attention for state in scenario.get_states_between(300 * 27 / 45, 300)}


def test_pose_that_settled_in_a_few_seconds_is_replaced_by_steady_driving():
    scenario = ScriptedScenario(Segment(5, yaw=-30), look_at_road(65), fps=10)
    assert scenario.state.attention == "attentive"


def test_stare_with_glances_never_replaces_a_measured_mount():
    scenario = ScriptedScenario(*drive_with_mirror_checks(30, yaw=45), is_mount_measured=True, fps=10)
    assert scenario.find_end("unresponsive") is None


def test_view_shift_during_a_warning_resets_the_forward_pose_after_a_delay():
    scenario = ScriptedScenario(look_at_road(20), Segment(4, pitch=-20), fps=10)
    scenario.engine.report_view_shift()
    scenario.play(Segment(16, pitch=-20))
    assert scenario.find_end("long_distraction").t == pytest.approx(39, abs=0.2)


def test_driver_swap_at_a_standstill_resets_the_forward_pose():
    scenario = ScriptedScenario(look_at_road(20), hide_face(20, speed=0), Segment(20, yaw=-30, speed=60), fps=10)
    assert scenario.alerts == []


@pytest.mark.parametrize("pose", [{"yaw": 35}, {"pitch": -20}])
def test_moved_camera_is_relearned_from_ordinary_driving(pose):
    scenario = ScriptedScenario(
        *drive_with_mirror_checks(6), *drive_with_mirror_checks(8, **pose), Segment(3, **pose), fps=10
    )
    assert scenario.find_end("long_distraction").reason == "relearned"
    assert scenario.state.attention == "attentive"


@pytest.mark.parametrize(
    "segment",
    [
        look_away(200, speed=0),
        look_away(200, speed=-15),
        look_away(200, speed=5),
        look_at_lap(200, eyes=CLOSED),
        look_away(200, has_pose=False),
        look_away(200, command=True),
    ],
    ids=["parked", "reversing", "manoeuvring", "asleep", "uncertain pose", "standby"],
)
def test_forward_pose_outside_normal_driving_is_not_learned(segment):
    assert ScriptedScenario(look_at_road(10), segment, look_at_road(1, command=False), fps=10).state.zone == "road"


@pytest.mark.parametrize("speed", [0, 5])
def test_trip_that_starts_facing_a_passenger_raises_no_alert_on_the_road(speed):
    scenario = ScriptedScenario(look_away(45, speed=speed), look_at_road(60, speed=80), fps=10)
    assert scenario.alerts == []
    assert scenario.get_state_at(55).attention == "attentive"


@pytest.mark.parametrize(("glance", "zone"), [({"yaw": -45}, "right_mirror"), ({"pitch": -33}, "lap")])
def test_measured_mount_alerts_from_the_first_frame(glance, zone):
    scenario = ScriptedScenario(Segment(30, **glance), look_at_road(3, pitch=-8), is_mount_measured=True)
    assert scenario.find_start("long_distraction").t == pytest.approx(3, abs=0.05)
    assert scenario.get_state_at(29).zone == zone
    assert scenario.state.head_deg == pytest.approx((0, 0, 0), abs=2.5)


@pytest.mark.parametrize("roll_deg", [90, 180, 270])
def test_mount_that_misses_the_camera_roll_gives_the_right_zones(roll_deg):
    error = rotation.make_z_rotation(np.radians(roll_deg))
    scenario = ScriptedScenario(look_at_lap(1), look_away(1), is_mount_measured=True, mount_error=error)
    assert scenario.get_state_at(0.5).zone == "lap"
    assert scenario.state.zone == "right_mirror"
