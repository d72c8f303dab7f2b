"""Standby, camera faults, and the notices for a driver who cannot be monitored."""

import pytest

from edge.monitoring.events import NOTICE
from edge.monitoring.standby import VehicleSignals
from tests.edge.monitoring.scenarios import (
    CLOSED,
    UNSEEN,
    ScriptedScenario,
    Segment,
    close_eyes,
    hide_face,
    look_at_lap,
    look_at_road,
    look_away,
)

QUIET_CONDITIONS = [
    ("standstill", 2, {"speed": 0}, {"speed": 30}),
    ("standstill", 2, {"speed": 0}, {}),
    ("ignition_off", 0, {"ignition": False}, {"ignition": True}),
    ("ignition_off", 0, {"ignition": False}, {"ignition": False, "speed": 30}),
    ("command", 0, {"command": True}, {"command": False}),
    ("command", 0, {"command": True}, {"speed": 30}),
]


@pytest.mark.parametrize(("reason", "delay_s", "parked", "moving"), QUIET_CONDITIONS)
def test_standby_when_parked_ends_alerts_and_wakes_when_moving(reason, delay_s, parked, moving):
    scenario = ScriptedScenario(look_at_road(10), look_away(3.5), look_away(5, **parked), close_eyes(15, **parked))
    scenario.play(hide_face(20, **parked), look_at_road(2, **moving), close_eyes(1.5, **moving))
    assert scenario.find_end("long_distraction").reason == "standby"
    assert scenario.find_end("long_distraction").t == pytest.approx(13.5 + delay_s, abs=0.05)
    parked_states = scenario.get_states_between(16, 53.4)
    assert {state.standby for state in parked_states} == {reason}
    assert {state.alerts for state in parked_states} == {()}
    assert {state.attention for state in parked_states} == {"unknown"}
    assert scenario.state.standby is None
    assert scenario.state.alerts == ("microsleep",)


@pytest.mark.parametrize("action", [{"ignition": False}, {"command": True}])
def test_sleep_after_ignition_off_or_command_ends(action):
    end = ScriptedScenario(look_at_road(10), close_eyes(3.5), close_eyes(1, **action)).find_end("sleep")
    assert end.reason == "standby"
    assert end.t == pytest.approx(13.5, abs=0.05)


@pytest.mark.parametrize(
    "later",
    [close_eyes(200, speed=0), hide_face(200), hide_face(200, speed=0), Segment(200, fault="black")],
    ids=["standstill", "out of view", "out of view at standstill", "lens covered"],
)
def test_sleep_outlasts_standstill_and_empty_seat(later):
    scenario = ScriptedScenario(look_at_road(10), close_eyes(7), later, fps=10)
    assert {state.top_alert for state in scenario.get_states_between(16.1, 300)} == {"unresponsive"}
    scenario.play(look_at_road(1, speed=0))
    assert scenario.find_end("sleep").reason == "recovered"


def test_dropped_head_in_sunglasses_outlasts_standstill():
    scenario = ScriptedScenario(
        look_at_road(10), look_at_lap(7, eyes=UNSEEN), look_at_lap(30, eyes=UNSEEN, speed=0), fps=10
    )
    assert scenario.state.top_alert == "unresponsive"


def test_driver_who_bends_and_gets_out_at_unknown_speed_gives_standby():
    scenario = ScriptedScenario(look_at_road(10), look_at_lap(0.4, eyes=CLOSED), hide_face(125), fps=10)
    assert scenario.state.standby == "nobody_seen"


def test_standby_command_expires_after_thirty_minutes():
    scenario = ScriptedScenario(look_at_road(5), close_eyes(1802, command=True), fps=10)
    assert scenario.get_state_at(1804.5).standby == "command"
    assert scenario.state.alerts == ("microsleep",)


def test_empty_seat_gives_standby_until_a_face_appears():
    scenario = ScriptedScenario(look_at_road(45), hide_face(125), look_at_road(10, yaw=-30), fps=10)
    assert scenario.get_state_at(164.5).level == NOTICE
    assert scenario.get_state_at(165.5).standby == "nobody_seen"
    assert scenario.get_state_at(165.5).level == 0
    assert scenario.get_state_at(171).standby is None
    assert scenario.state.attention == "attentive"  # the next driver sits differently


@pytest.mark.parametrize("empty_s", [0, 130])
@pytest.mark.parametrize("cause", ["no_frames", "frozen", "black", "covered"])
def test_camera_fault_with_empty_seat_is_never_muted(empty_s, cause):
    scenario = ScriptedScenario(look_at_road(5), hide_face(empty_s), Segment(300, fault=cause), fps=10)
    assert {state.top_alert for state in scenario.get_states_between(7.1 + empty_s, 500)} == {"camera_fault"}


@pytest.mark.parametrize("fields", [{"speed": 60}, {"is_ambiguous": True}], ids=["moving", "unassigned face"])
def test_missing_driver_in_occupied_vehicle_gives_no_standby(fields):
    state = ScriptedScenario(look_at_road(5), hide_face(300, **fields), fps=10).state
    assert state.standby is None
    assert state.attention == "unknown"
    assert state.alerts == ("driver_unseen",)


@pytest.mark.parametrize(
    ("segment", "alert"),
    [(close_eyes(1.5), "microsleep"), (close_eyes(4), "sleep"), (look_away(3.5), "long_distraction")],
)
@pytest.mark.parametrize(
    "loss",
    [hide_face(30), Segment(30, fault="black"), look_at_road(30, eyes=UNSEEN, has_pose=False)],
    ids=["face", "lens", "pose"],
)
def test_alert_after_loss_of_sight_holds_until_recovery(segment, alert, loss):
    scenario = ScriptedScenario(look_at_road(10), segment, loss)
    assert {alert, "driver_unseen", "unresponsive"} <= set(scenario.state.alerts)
    scenario.play(look_at_road(1))
    assert scenario.state.alerts == ()


def test_brief_detections_do_not_postpone_driver_unseen():
    assert ScriptedScenario(look_at_road(5), *[hide_face(1.4), look_at_road(0.1)] * 4).alerts == ["driver_unseen"]


def test_brief_losses_do_not_raise_driver_unseen():
    assert ScriptedScenario(look_at_road(5), *[hide_face(0.1), look_at_road(0.4)] * 30).alerts == []


@pytest.mark.parametrize("segment", [look_away(1), close_eyes(0.2)], ids=["glance", "blink"])
def test_camera_failure_during_glance_or_blink_raises_only_camera_fault(segment):
    assert ScriptedScenario(look_at_road(10), segment, Segment(4, fault="no_frames"), segment).alerts == [
        "camera_fault"
    ]


def test_glance_across_camera_failure_resumes_its_timer():
    scenario = ScriptedScenario(look_at_road(10), look_away(2), Segment(4, fault="no_frames"), look_away(1.2))
    assert scenario.alerts == ["camera_fault", "long_distraction"]


def test_gap_in_recording_raises_notices_when_a_live_run_would():
    events = ScriptedScenario(look_at_road(5)).engine.update(60, None, VehicleSignals())
    assert {event.event: round(event.t) for event in events} == {"camera_fault": 7, "driver_unseen": 10}


@pytest.mark.parametrize("fps", [10, 30, 60])
@pytest.mark.parametrize("cause", ["no_frames", "frozen", "black", "inference"])
def test_camera_fault_starts_after_two_seconds(fps, cause):
    assert ScriptedScenario(look_at_road(10), Segment(1.8, fault=cause), look_at_road(2), fps=fps).alerts == []
    scenario = ScriptedScenario(look_at_road(10), Segment(2.1, fault=cause), look_at_road(2), fps=fps)
    assert scenario.alerts == ["camera_fault"]
    assert scenario.find_start("camera_fault").reason == cause
    assert scenario.get_state_at(10.6).attention == "unknown"
    assert scenario.find_end("camera_fault").t == pytest.approx(12.6, abs=0.11)


def test_face_that_never_blinks_raises_notice_until_it_does():
    scenario = ScriptedScenario(look_at_road(125, is_photograph=True), fps=10)
    assert scenario.find_start("driver_unseen").reason == "no_blink"
    assert scenario.get_state_at(120).attention == "unknown"
    scenario.play(close_eyes(0.2), look_at_road(1))
    assert scenario.state.attention == "attentive"


def test_photograph_with_frequent_stops_still_raises_notice():
    cycle = [look_at_road(100, is_photograph=True, speed=50), look_at_road(5, is_photograph=True, speed=0)]
    assert ScriptedScenario(*cycle * 2, fps=10).find_start("driver_unseen").reason == "no_blink"


def test_driver_who_gets_out_beside_a_passenger_leaves_only_a_notice():
    scenario = ScriptedScenario(look_at_road(10), look_away(1), hide_face(125, is_ambiguous=True), fps=10)
    assert scenario.state.top_alert == "driver_unseen"


def test_camera_failure_during_brief_downward_glance_in_sunglasses_raises_no_warning():
    scenario = ScriptedScenario(look_at_road(10), look_at_lap(0.3, eyes=UNSEEN), Segment(30, fault="no_frames"))
    assert scenario.state.level == NOTICE


def test_single_zero_speed_before_a_frame_gap_starts_no_standby():
    stare = look_away(7, speed=80)
    scenario = ScriptedScenario(
        look_at_road(10), stare, look_away(0.1, speed=0), Segment(2.2, is_gap=True), stare, fps=10
    )
    assert scenario.find_end("unresponsive") is None
