"""Yawns and drowsiness."""

from dataclasses import replace

import pytest

from tests.edge.monitoring.scenarios import (
    UNSEEN,
    ScriptedScenario,
    close_eyes,
    hide_face,
    look_at_road,
)

HIGH_PERCLOS = (look_at_road(30), *[close_eyes(0.8), look_at_road(1)] * 15)


@pytest.mark.parametrize(("closure_count", "alerts"), [(10, []), (12, ["drowsy"])])
@pytest.mark.parametrize("fps", [10, 30, 60])
def test_perclos_around_threshold_decides_drowsy(closure_count, alerts, fps):
    scenario = ScriptedScenario(look_at_road(60), *[close_eyes(0.8), look_at_road(3)] * closure_count, fps=fps)
    assert scenario.alerts == alerts
    assert scenario.state.perclos_percent == pytest.approx(100 * 0.8 * closure_count / 60, abs=0.2)


@pytest.mark.parametrize(("speed", "alerts"), [(49, []), (51, ["drowsy"])])
def test_drowsy_starts_only_from_50_kmh(speed, alerts):
    assert ScriptedScenario(*(replace(segment, speed=speed) for segment in HIGH_PERCLOS)).alerts == alerts


@pytest.mark.parametrize(("interval_s", "alerts"), [(149, []), (145, ["drowsy"])])
def test_three_yawns_within_five_minutes_raise_drowsy(interval_s, alerts):
    yawn = look_at_road(3, mouth=0.7)
    scenario = ScriptedScenario(
        look_at_road(5), yawn, look_at_road(interval_s), yawn, look_at_road(interval_s), yawn, fps=10
    )
    assert scenario.alerts == alerts


@pytest.mark.parametrize(("count", "interval_s", "is_drowsy"), [(2, 10, False), (3, 10, True), (4, 160, False)])
def test_three_microsleeps_within_five_minutes_raise_drowsy(count, interval_s, is_drowsy):
    scenario = ScriptedScenario(look_at_road(10), *[close_eyes(1.2), look_at_road(interval_s)] * count, fps=10)
    assert [event.reason for event in scenario.events if event.event == "drowsy"] == ["microsleeps"] * is_drowsy


@pytest.mark.parametrize(
    ("later", "reason"),
    [
        (look_at_road(25), None),
        (look_at_road(60), "recovered"),
        (hide_face(400, speed=80), None),
        (look_at_road(400, eyes=UNSEEN), "expired"),
    ],
)
def test_drowsy_ends_when_perclos_falls_or_has_long_been_unknown(later, reason):
    end = ScriptedScenario(*HIGH_PERCLOS, later, fps=10).find_end("drowsy")
    assert (end and end.reason) == reason


@pytest.mark.parametrize(
    "segments",
    [
        [look_at_road(4, mouth=0.65, mouth_width=0.7)],
        [look_at_road(0.3, mouth=0.75), look_at_road(0.15, mouth=0.35)] * 10,
    ],
    ids=["wide", "oscillating"],
)
def test_laugh_by_shape_or_time_course_is_no_yawn(segments):
    assert ScriptedScenario(look_at_road(10), *segments, look_at_road(1)).started == []


def test_tall_wide_mouth_is_a_yawn():
    assert ScriptedScenario(look_at_road(10), look_at_road(3, mouth=0.9, mouth_width=0.7)).started == ["yawn"]
