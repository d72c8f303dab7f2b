"""Glances, zones, and drivers who move out of view."""

import pytest

from tests.edge.monitoring.scenarios import (
    ADDW,
    UNSEEN,
    ScriptedScenario,
    Segment,
    close_eyes,
    hide_face,
    look_at_lap,
    look_at_road,
    look_away,
)


def rotate_head(yaw=0, pitch=0, offset_mm=(0, 0, 0), **fields):
    """Return the first half second of a movement towards the given values."""
    return [
        Segment(0.1, yaw * step / 5, pitch * step / 5, offset_mm=tuple(mm * step / 5 for mm in offset_mm), **fields)
        for step in range(1, 6)
    ]


@pytest.mark.parametrize("fps", [10, 30])
@pytest.mark.parametrize("last_yaw", [-70, -22, 15, 35])
@pytest.mark.parametrize(("total_s", "alerts"), [(1, []), (2.5, []), (4, ["long_distraction"])])
def test_shoulder_check_that_loses_the_track_is_timed(fps, last_yaw, total_s, alerts):
    scenario = ScriptedScenario(
        look_at_road(10), *rotate_head(last_yaw), hide_face(total_s - 0.5), look_at_road(2), fps=fps
    )
    assert scenario.alerts == alerts
    assert scenario.state.attention == "attentive"


@pytest.mark.parametrize("movement", [{"pitch": -14}, {"offset_mm": (20, 90, -40)}], ids=["rotation", "translation"])
def test_bending_out_of_view_raises_long_distraction(movement):
    scenario = ScriptedScenario(look_at_road(10), *rotate_head(**movement), hide_face(5.5))
    assert scenario.find_start("long_distraction").t == pytest.approx(13.5, abs=0.1)


@pytest.mark.parametrize(("movement", "is_timed"), [({"pitch": -14}, True), ({"yaw": 60}, False)])
def test_departure_under_addw_is_timed_only_downwards(movement, is_timed):
    scenario = ScriptedScenario(look_at_road(10), *rotate_head(**movement), hide_face(4), rules=ADDW)
    assert ("long_distraction" in scenario.alerts) == is_timed


def test_drifting_pose_of_partly_hidden_face_is_no_departure():
    assert ScriptedScenario(look_at_road(10), *rotate_head(60, is_precise=False), hide_face(4)).alerts == []


@pytest.mark.parametrize("fps", [10, 30, 60])
@pytest.mark.parametrize(("duration_s", "alerts"), [(2.8, []), (3.2, ["long_distraction"])])
def test_eyes_only_glance_is_timed(fps, duration_s, alerts):
    scenario = ScriptedScenario(look_at_road(10), look_at_road(duration_s, iris=(-5, -25)), look_at_road(2), fps=fps)
    assert scenario.alerts == alerts


def test_rotated_head_with_eyes_on_road_raises_no_alert():
    assert ScriptedScenario(look_at_road(45), Segment(8, yaw=32, iris=(-28, 0))).alerts == []


def test_distraction_in_sunglasses_follows_the_head_alone():
    scenario = ScriptedScenario(look_at_road(40, eyes=UNSEEN), look_away(4, eyes=UNSEEN), look_at_road(2, eyes=UNSEEN))
    assert scenario.alerts == ["eyes_unseen", "long_distraction"]
    assert scenario.state.attention == "unknown"
    assert scenario.state.alerts == ("eyes_unseen",)
    assert scenario.state.zone == "road"
    assert scenario.state.perclos_percent is None


@pytest.mark.parametrize(("road_s", "alerts"), [(1.9, ["short_distraction"]), (2.1, [])])
def test_two_seconds_on_road_reset_the_glance_sum(road_s, alerts):
    assert (
        ScriptedScenario(look_at_road(20), *[look_away(2), look_at_road(road_s)] * 4, look_away(2.5)).alerts == alerts
    )


@pytest.mark.parametrize(("glance_s", "alerts"), [(0.8, []), (1.0, ["short_distraction"])])
def test_glance_sum_covers_thirty_seconds(glance_s, alerts):
    assert ScriptedScenario(look_at_road(20), *[look_away(glance_s), look_at_road(1.8)] * 20).alerts == alerts


@pytest.mark.parametrize(("return_s", "alerts"), [(0.1, ["long_distraction"]), (0.4, [])])
def test_flicker_back_to_road_does_not_end_a_glance(return_s, alerts):
    assert ScriptedScenario(look_at_road(10), look_away(2), look_at_road(return_s), look_away(2)).alerts == alerts


@pytest.mark.parametrize(("speed", "alerts"), [(19, []), (21, ["long_distraction"])])
def test_distraction_starts_from_20_kmh_while_microsleep_starts_at_any_speed(speed, alerts):
    assert ScriptedScenario(look_at_road(10, speed=speed), look_away(4, speed=speed)).alerts == alerts
    assert ScriptedScenario(look_at_road(10, speed=speed / 5), close_eyes(1.5, speed=speed / 5)).alerts == [
        "microsleep"
    ]


def test_alternating_speed_readings_do_not_clear_the_glance_timer():
    scenario = ScriptedScenario(look_at_road(10, speed=80), *[look_away(0.1, speed=80), look_away(0.1, speed=0)] * 20)
    assert scenario.find_start("long_distraction").t == pytest.approx(13, abs=0.05)


@pytest.mark.parametrize(("yaw", "pitch", "count"), [(22, 0, 0), (28, 0, 1), (-28, 0, 1), (0, -13, 0), (0, -19, 1)])
def test_glance_around_the_edge_of_the_road_zone_decides_the_alert(yaw, pitch, count):
    assert len(ScriptedScenario(look_at_road(45), Segment(4, yaw, pitch)).alerts) == count


def test_addw_preset_times_only_low_glances():
    short_low_glances = [look_at_road(1), look_at_lap(2.8)] * 6
    scenario = ScriptedScenario(
        look_at_road(45), look_away(8), look_at_road(1), Segment(8, pitch=-27), *short_low_glances, rules=ADDW
    )
    assert scenario.alerts == []
    assert scenario.get_state_at(50).attention == "inattentive"


@pytest.mark.parametrize(
    ("yaw", "pitch", "left_seat_zone", "right_seat_zone"),
    [
        (0, 0, "road", "road"),
        (45, -5, "left_mirror", "left_mirror"),
        (-55, 0, "right_mirror", "right_mirror"),
        (-35, 15, "rear_mirror", "other"),
        (0, -22, "cluster", "cluster"),
        (35, -28, "other", "console"),
        (5, -45, "lap", "lap"),
        (100, 0, "other", "other"),
    ],
)
def test_zone_combines_head_and_iris(yaw, pitch, left_seat_zone, right_seat_zone):
    glance = Segment(1, 0.7 * yaw, 0.6 * pitch, iris=(0.3 * yaw, 0.4 * pitch))
    assert ScriptedScenario(look_at_road(45), glance, seat="left", fps=10).state.zone == left_seat_zone
    assert ScriptedScenario(look_at_road(45), glance, seat="right", fps=10).state.zone == right_seat_zone
