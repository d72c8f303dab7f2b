"""Each rule, just under and just over its threshold, at each frame rate."""

import pytest

from edge.monitoring.events import EVENT_LEVELS
from edge.monitoring.rules import Rules
from tests.edge.monitoring.scenarios import (
    ADDW,
    CLOSED,
    UNSEEN,
    ScriptedScenario,
    close_eyes,
    hide_face,
    look_at_lap,
    look_at_road,
    look_away,
)

START_S = 12


def make_glances(total_s, glance_s=1.5):
    return [
        *[look_away(glance_s), look_at_road(1)] * int(total_s // glance_s - 1),
        look_away(glance_s + total_s % glance_s),
    ]


# The event, its threshold, the behaviour for a given duration, and the rules.
CASES = {
    "microsleep": ("microsleep", 1, lambda s: [close_eyes(s)], None),
    "sleep": ("sleep", 3, lambda s: [close_eyes(s)], None),
    "unresponsive, asleep": ("unresponsive", 6, lambda s: [close_eyes(s)], None),
    "unresponsive, away": ("unresponsive", 6, lambda s: [look_away(s)], None),
    "unresponsive, head dropped": ("unresponsive", 6, lambda s: [look_at_lap(s, eyes=UNSEEN, speed=8)], None),
    "long distraction": ("long_distraction", 3, lambda s: [look_away(s)], None),
    "long distraction, lap": ("long_distraction", 3, lambda s: [look_at_lap(s)], None),
    "long distraction, sunglasses": ("long_distraction", 3, lambda s: [look_away(s, eyes=UNSEEN)], None),
    "short distraction": ("short_distraction", 10, make_glances, None),
    "yawn": ("yawn", 1.2, lambda s: [look_at_road(s, mouth=0.7)], None),
    "sleep with the mouth open": ("sleep", 5.5, lambda s: [close_eyes(s, mouth=0.7)], None),
    "sleep with the head down": ("sleep", 5.5, lambda s: [look_at_lap(s, eyes=CLOSED)], None),
    "driver unseen": ("driver_unseen", 5, lambda s: [hide_face(s)], None),
    "pose uncertain": ("driver_unseen", 5, lambda s: [look_at_road(s, has_pose=False)], None),
    "eyes unseen": ("eyes_unseen", 9, lambda s: [look_at_road(s, eyes=UNSEEN)], None),
    "ADDW at 60 km/h": ("long_distraction", 3, lambda s: [look_at_lap(s, speed=60)], ADDW),
    "ADDW at an unknown speed": ("long_distraction", 3, lambda s: [look_at_lap(s)], ADDW),
    "ADDW at 30 km/h": ("long_distraction", 5, lambda s: [look_at_lap(s, speed=30)], ADDW),
    "configured limit": ("microsleep", 2, lambda s: [close_eyes(s)], Rules(microsleep_s=2)),
    "configured limit under a blink's": ("microsleep", 0.4, lambda s: [close_eyes(s)], Rules(microsleep_s=0.4)),
}
EVERY_BEHAVIOUR = [
    *(look_at_road(15), look_away(2), look_at_road(4), close_eyes(1.8), look_at_road(5), look_at_road(4, mouth=0.7)),
    *(look_at_road(3), look_at_lap(4.5), look_at_road(5), close_eyes(7.5), look_at_road(5), hide_face(7)),
    *(look_at_road(3), *make_glances(13), look_at_road(5), look_at_road(12, eyes=UNSEEN), look_at_road(3)),
]


@pytest.mark.parametrize("fps", [10, 30, 60])
@pytest.mark.parametrize("case", CASES)
def test_event_starts_just_over_its_threshold_and_not_just_under(case, fps):
    name, threshold_s, make_behaviour, rules = CASES[case]
    under = ScriptedScenario(
        look_at_road(START_S), *make_behaviour(threshold_s - 0.1), look_at_road(3), fps=fps, rules=rules
    )
    assert name not in under.started
    segments = make_behaviour(threshold_s + 0.1)
    over = ScriptedScenario(look_at_road(START_S), *segments, look_at_road(3), fps=fps, rules=rules)
    due_s = START_S + sum(segment.duration_s for segment in segments) - 0.1
    assert over.find_start(name).t == pytest.approx(due_s, abs=0.02)
    assert over.find_end(name).reason == "recovered"
    assert over.state.attention == "attentive"


@pytest.mark.parametrize(("fps", "drop_rate"), [(10, 0), (60, 0), (30, 0.5), (60, 0.7), (10, 0.15)])
def test_events_do_not_depend_on_frame_rate_or_dropped_frames(fps, drop_rate):
    expected, actual = (
        sorted(ScriptedScenario(*EVERY_BEHAVIOUR, **options).events, key=lambda event: (event.event, event.phase))
        for options in ({}, {"fps": fps, "drop_rate": drop_rate})
    )
    assert {event.event for event in expected} == set(EVENT_LEVELS) - {"blink", "camera_fault", "driver_changed"}
    for actual_event, expected_event in zip(actual, expected, strict=True):
        assert actual_event.event == expected_event.event
        assert actual_event.phase == expected_event.phase
        if actual_event.event != "drowsy":
            assert actual_event.t == pytest.approx(expected_event.t, abs=0.45)
