"""Eye closures: what is sleep, what is suppressed, and how the alerts end."""

from dataclasses import replace

import pytest

from edge.monitoring.events import CRITICAL
from tests.edge.monitoring.scenarios import (
    ADDW,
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

HARMLESS_BEHAVIOURS = {
    "yawn": [close_eyes(0.4), close_eyes(4.2, mouth=0.7, pitch=15), close_eyes(0.7)],
    "laugh": [close_eyes(0.3, mouth=0.35), close_eyes(0.3, mouth=0.1)] * 6,
    "downward glance": [look_at_lap(2.5, eyes=CLOSED)],
    "eyes-only downward glance": [look_at_road(0.5, iris=(0, -20)), close_eyes(2)],
    "repeated downward glances": [look_at_lap(2, eyes=CLOSED), look_at_road(3)] * 10,
    "squint": [look_at_road(3, eyes=(0.9, 0.05))],
    "sunglasses": [look_at_road(8.5, eyes=UNSEEN)],
    "rubbing the eyes": [close_eyes(0.2), look_at_road(3, eyes=UNSEEN), close_eyes(0.2)],
    "blink, then a hand": [close_eyes(0.3), hide_face(4)],
    "displaced pose, then a hand": [look_away(0.07), hide_face(4)],
}
SLEEPERS = {
    "mouth open": [close_eyes(9, mouth=0.7)],
    "snoring": [close_eyes(0.4, mouth=0.7), close_eyes(0.4)] * 12,
    "head down": [look_at_lap(9, eyes=CLOSED)],
    "head down in sunglasses": [look_at_lap(9, eyes=UNSEEN)],
    "head down, then lost": [look_at_lap(0.4, eyes=CLOSED), hide_face(9)],
    "one eye misread": [look_at_road(9, eyes=(0.05, 0.95))],
    "misread frames": [close_eyes(0.4), look_at_road(0.1)] * 20,
    "intermittently seen": [close_eyes(0.5), look_at_road(0.6, eyes=UNSEEN)] * 9,
}
SUPPRESSION_CAUSES = {
    "parted lips": {"eyes": CLOSED, "mouth": 0.25},
    "open mouth": {"eyes": CLOSED, "mouth": 0.7},
    "one eye misread": {"eyes": (0.05, 0.95)},
    "head down": {"eyes": CLOSED, "pitch": -15},
}
LOSSES = {
    "face lost": hide_face(8),
    "eyes hidden": look_at_road(8, eyes=UNSEEN),
    "lens covered": Segment(8, fault="black"),
    "no frames": Segment(8, fault="no_frames"),
}


@pytest.mark.parametrize("name", HARMLESS_BEHAVIOURS)
@pytest.mark.parametrize("fps", [10, 30])
def test_closure_with_harmless_cause_raises_no_alert(name, fps):
    scenario = ScriptedScenario(look_at_road(35), *HARMLESS_BEHAVIOURS[name], look_at_road(3), fps=fps)
    assert scenario.alerts == []
    assert scenario.state.perclos_percent == pytest.approx(0, abs=2.5)


@pytest.mark.parametrize("name", SLEEPERS)
@pytest.mark.parametrize(("rules", "speed"), [(None, None), (None, 8), (ADDW, 30)], ids=["NCAP", "slow", "ADDW"])
@pytest.mark.parametrize("fps", [10, 30])
def test_sleeper_at_any_speed_raises_critical_alert_by_six_seconds(name, rules, speed, fps):
    segments = [replace(segment, speed=speed) for segment in SLEEPERS[name]]
    scenario = ScriptedScenario(look_at_road(10), *segments, rules=rules, fps=fps)
    assert scenario.get_state_at(16).level == CRITICAL
    assert scenario.state.level == CRITICAL


@pytest.mark.parametrize("cause", SUPPRESSION_CAUSES)
@pytest.mark.parametrize("open_s", [0.3, 1.0])
def test_suppression_renewed_by_brief_reopening_is_exhausted(cause, open_s):
    cycle = [Segment(5, **SUPPRESSION_CAUSES[cause]), look_at_road(open_s)]
    scenario = ScriptedScenario(look_at_road(30), *cycle * 8, fps=10)
    assert scenario.find_start("sleep").t <= 30 + 5 + open_s + 3.1
    assert scenario.state.perclos_percent > 50


def test_constantly_parted_lips_do_not_delay_microsleep():
    scenario = ScriptedScenario(look_at_road(5, mouth=0.25), close_eyes(4, mouth=0.25))
    assert scenario.find_start("microsleep").t == pytest.approx(6, abs=0.05)


def test_closure_that_begins_after_a_yawn_is_not_suppressed():
    scenario = ScriptedScenario(look_at_road(10), look_at_road(2, mouth=0.7), look_at_road(0.6), close_eyes(1.2))
    assert scenario.alerts == ["microsleep"]


@pytest.mark.parametrize("later", [look_at_lap(3, eyes=CLOSED), close_eyes(3, mouth=0.7)], ids=["head", "jaw"])
def test_drop_after_the_eyes_closed_is_not_suppressed(later):
    assert ScriptedScenario(look_at_road(10), close_eyes(0.7), later).alerts == ["microsleep", "sleep"]


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("fps", [10, 30])
def test_sustained_closure_after_loss_of_sight_alerts_on_time(loss, fps):
    scenario = ScriptedScenario(look_at_road(10), close_eyes(0.9), LOSSES[loss], fps=fps)
    for name, due_s in (("microsleep", 11), ("sleep", 13), ("unresponsive", 16)):
        assert scenario.find_start(name).t == pytest.approx(due_s, abs=0.11)


@pytest.mark.parametrize("gap_s", [1.0, 1.5, 1.8])
def test_closure_across_frame_gaps_is_bridged(gap_s):
    scenario = ScriptedScenario(look_at_road(10), *[close_eyes(0.1), Segment(gap_s, is_gap=True)] * 5, fps=10)
    assert scenario.alerts[:2] == ["microsleep", "sleep"]
    assert scenario.find_start("sleep").t <= 13.5


def test_blink_before_a_frame_gap_raises_no_alert():
    assert ScriptedScenario(look_at_road(10), close_eyes(0.1), Segment(1.8, is_gap=True), look_at_road(2)).alerts == []


def test_closed_near_eye_with_glare_on_far_eye_raises_microsleep():
    scenario = ScriptedScenario(look_at_road(10, near_eye=0), look_at_road(1.2, eyes=(0.9, 0.03), near_eye=0))
    assert scenario.alerts == ["microsleep"]


def test_one_closed_eye_is_not_attentive():
    assert ScriptedScenario(look_at_road(10), look_at_road(1, eyes=(0.9, 0.05))).state.attention == "unknown"


def test_narrow_eyes_are_classified_against_their_own_baseline():
    narrow = [look_at_road(0.5, eyes=(0.4, 0.4)), look_at_road(1.5, eyes=(0.56, 0.56))]
    assert ScriptedScenario(look_at_road(5, eyes=(0.4, 0.4)), *narrow * 10, close_eyes(1.2)).alerts == ["microsleep"]


def test_eye_that_was_never_open_is_ignored_once_the_other_blinks():
    patched = look_at_road(4, eyes=(0.95, 0.03))
    assert ScriptedScenario(*[patched, close_eyes(0.2)] * 5, patched, close_eyes(1.2)).alerts == ["microsleep"]


def test_sleeper_from_the_start_with_one_eye_misread_is_not_attentive():
    scenario = ScriptedScenario(look_at_road(30, eyes=(0.95, 0.03)))
    assert {state.attention for state in scenario.states} == {"unknown"}
    assert scenario.alerts == ["eyes_unseen"]


@pytest.mark.parametrize(
    "cycle",
    [
        [look_at_road(2, eyes=(0.05, 0.95)), look_at_road(5)],
        [close_eyes(5, mouth=0.3), look_at_road(11)],
        [close_eyes(5, pitch=-14), look_at_road(5.5)],
    ],
    ids=["one eye misread", "jaw dropping", "nodding"],
)
def test_suppressed_closures_with_long_reopening_raise_microsleep_within_a_minute(cycle):
    assert ScriptedScenario(look_at_road(10), *cycle * 6, fps=10, rules=ADDW).find_start("microsleep").t < 70


def test_rapid_series_of_blinks_counts_for_perclos():
    scenario = ScriptedScenario(look_at_road(30), *[close_eyes(0.4), look_at_road(0.2)] * 30)
    assert scenario.alerts == ["drowsy"]


@pytest.mark.parametrize("cause", ["open mouth", "one eye misread", "head down"])
def test_suppressed_closure_after_loss_of_sight_raises_sleep_and_holds(cause):
    scenario = ScriptedScenario(look_at_road(10), Segment(2, **SUPPRESSION_CAUSES[cause]), hide_face(130), fps=10)
    assert scenario.find_start("sleep").t == pytest.approx(15.5, abs=0.11)
    assert "sleep" in scenario.state.alerts


def test_eyes_misread_as_closed_while_getting_out_raise_no_sleep():
    scenario = ScriptedScenario(look_at_road(10), look_away(0.8, eyes=CLOSED), hide_face(125), fps=10)
    assert "sleep" not in scenario.alerts
    assert scenario.state.standby == "nobody_seen"


def test_eyelid_baseline_does_not_follow_drooping():
    drooping = [look_at_road(20, eyes=(value, value)) for value in (0.2, 0.3, 0.4, 0.5)]
    assert ScriptedScenario(look_at_road(60), *drooping, look_at_road(2, eyes=(0.6, 0.6)), fps=10).alerts == [
        "microsleep"
    ]


def test_sleep_with_head_rotated_away_outranks_distraction():
    scenario = ScriptedScenario(look_at_road(10), close_eyes(1.5), look_away(4, eyes=CLOSED))
    assert scenario.alerts == ["microsleep", "sleep"]
    assert scenario.state.top_alert == "sleep"


@pytest.mark.parametrize("rules", [None, ADDW], ids=["NCAP", "ADDW"])
def test_eye_alert_behind_sunglasses_ends_only_after_a_sideways_glance(rules):
    scenario = ScriptedScenario(look_at_road(10), close_eyes(1.5), look_at_road(30, eyes=UNSEEN), rules=rules)
    scenario.play(look_at_lap(1, eyes=UNSEEN), look_at_road(1, eyes=UNSEEN))
    assert "microsleep" in scenario.state.alerts
    scenario.play(look_away(1, eyes=UNSEEN), look_at_road(1, eyes=UNSEEN))
    assert scenario.state.alerts == ("eyes_unseen",)
    assert scenario.find_end("microsleep").reason == "head_moved"


def test_end_event_gives_onset_and_duration_of_the_closure():
    end = ScriptedScenario(look_at_road(10), close_eyes(4), look_at_road(2)).find_end("sleep")
    assert end.t == pytest.approx(14.5)
    assert end.onset_t == pytest.approx(10)
    assert end.duration_s == pytest.approx(4)
    assert end.reason == "recovered"


def test_blinks_are_measured_and_left_out_of_perclos():
    scenario = ScriptedScenario(*[look_at_road(2.8), close_eyes(0.2)] * 25, look_at_road(1))
    assert scenario.started == ["blink"] * 25
    assert scenario.state.blinks_per_min == pytest.approx(20, abs=0.5)
    assert scenario.state.perclos_percent == 0
    assert scenario.state.blink_duration_s == pytest.approx(0.2, abs=0.01)
    assert scenario.get_state_at(20).perclos_percent is None
    assert scenario.get_state_at(20).blinks_per_min is None
    assert {state.attention for state in scenario.get_states_between(8, 80)} == {"attentive"}
