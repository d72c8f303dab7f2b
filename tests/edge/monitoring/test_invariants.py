"""The safety invariants of docs/alerts.md, over seeded random scenarios. Driver selection has its own."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge.monitoring.events import CRITICAL, NOTICE, WARNING
from tests.edge.monitoring.scenarios import (
    CLOSED,
    OPEN,
    UNSEEN,
    ScriptedScenario,
    Segment,
    close_eyes,
    drive_with_mirror_checks,
    hide_face,
    look_at_road,
)

FPS = 10
SETTLING = look_at_road(12)

speeds = st.sampled_from([None, None, 0, 5, 15, 80, -4])
losses = st.sampled_from(
    [{"face": False}, {"eyes": UNSEEN, "has_pose": False}, {"fault": "black"}, {"fault": "covered"}]
)
outages = st.sampled_from([{"fault": "no_frames"}, {"fault": "frozen"}, {"fault": "inference"}, {"is_gap": True}])


def build_segments(**overrides):
    fields = {
        "duration_s": st.sampled_from([0.1, 0.3, 1.2, 1.7, 4, 7]),
        "yaw": st.sampled_from([0, 0, 50, -80]),
        "pitch": st.sampled_from([0, 0, -40]),
        "eyes": st.sampled_from([OPEN, OPEN, CLOSED, UNSEEN, (0.9, 0.1), (None, 0.9)]),
        "mouth": st.sampled_from([0.02, 0.02, 0.25, 0.7]),
        "face": st.sampled_from([True, True, True, False]),
        "has_pose": st.sampled_from([True, True, True, False]),
        "is_ambiguous": st.sampled_from([False] * 5 + [True]),
        "fault": st.sampled_from([None] * 9 + ["black", "no_frames", "frozen"]),
        "is_gap": st.sampled_from([False] * 9 + [True]),
        "speed": speeds,
        "ignition": st.sampled_from([None, None, None, True, False]),
    }
    return st.builds(Segment, **fields | overrides)


histories = st.lists(build_segments(), max_size=10)


@settings(max_examples=150)
@given(histories)
def test_events_after_any_history_pair_up_and_end_once_the_driver_recovers(history):
    scenario = ScriptedScenario(SETTLING, *history, look_at_road(15), fps=FPS)
    assert scenario.state.alerts in ((), ("drowsy",))
    events = scenario.events + scenario.engine.stop()
    active = set()
    for event in events:
        assert (event.event in active) == (event.phase == "end")
        active ^= {event.event}
    assert not active
    assert [event.t for event in events] == sorted(event.t for event in events)
    assert not any(state.standby and state.level for state in scenario.states)


@given(histories)
def test_invariant_1_sleeper_after_any_history_is_alerted_on_time(history):
    scenario = ScriptedScenario(*history, look_at_road(5, speed=80), close_eyes(6, speed=80), fps=FPS)
    assert "sleep" in scenario.state.alerts


@settings(max_examples=150)
@given(st.lists(build_segments(ignition=st.none()), max_size=12))
def test_invariant_2_attentive_needs_evidence(history):
    scenario = ScriptedScenario(SETTLING, *history, fps=FPS)
    last_open_s = last_frame_s = 0
    for state, segment in zip(scenario.states, scenario.segments, strict=True):
        if not segment.fault:
            last_frame_s = state.t_s
            shown = segment
            last_open_s = state.t_s if segment.face and segment.eyes == OPEN else last_open_s
        if state.attention == "attentive":
            assert not segment.is_ambiguous
            assert segment.fault in (None, "no_frames")
            assert state.t_s - last_frame_s < 0.51
            assert state.forward == "settled"
            assert shown.face
            assert shown.has_pose
            assert shown.yaw == shown.pitch == 0
            assert shown.eyes == OPEN or state.t_s - last_open_s < 0.61


@given(st.lists(build_segments(duration_s=st.sampled_from([0.3, 3, 12, 70]), ignition=st.none()), max_size=8))
def test_invariant_3_moving_vehicle_is_monitored_or_notified(history):
    scenario = ScriptedScenario(SETTLING, *history, fps=5)
    last_pose_s = last_eyes_s = last_frame_s = last_standby_s = 0
    for state, segment in zip(scenario.states, scenario.segments, strict=True):
        # The time for `eyes_unseen` runs only while the face is in view, which it is not in a gap.
        follows_gap = state.t_s - last_frame_s > 0.3
        last_frame_s = last_frame_s if segment.fault else state.t_s
        has_face = segment.face and not segment.fault
        last_pose_s = state.t_s if has_face and segment.has_pose else last_pose_s
        last_eyes_s = state.t_s if follows_gap or not has_face or segment.eyes != UNSEEN else last_eyes_s
        last_standby_s = state.t_s if state.standby else last_standby_s
        if segment.speed == 0:
            continue
        if state.t_s - last_frame_s > 2:
            assert "camera_fault" in state.alerts
            assert state.level >= NOTICE
        if state.standby:
            assert state.standby == "nobody_seen"
            assert segment.speed is None
        elif state.t_s - max(min(last_pose_s, last_eyes_s), last_standby_s) > 10:
            assert state.level >= NOTICE


@given(
    st.lists(
        build_segments(
            duration_s=st.sampled_from([0.3, 3, 130]),
            eyes=st.sampled_from([CLOSED, (0.9, 0.1), (None, 0.9)]),
            ignition=st.sampled_from([None, True]),
        ),
        max_size=6,
    )
)
def test_invariant_4_sleep_without_recovery_never_ends(history):
    scenario = ScriptedScenario(SETTLING, close_eyes(3.5), *history, fps=5)
    assert all("sleep" in state.alerts and state.level == CRITICAL for state in scenario.get_states_between(15.3, 1e9))


@given(
    st.sampled_from([{"eyes": CLOSED}, {"yaw": 50}, {"yaw": -80}, {"pitch": -40}]),
    st.sampled_from([0.7, 0.9, 2, 3.5]),
    st.lists(st.tuples(st.sampled_from([0.2, 1, 4]), st.one_of(losses, st.just(None))), min_size=1, max_size=6),
    st.sampled_from([None, 25, 80]),
)
def test_invariant_5_loss_of_sight_never_lowers_the_level(behaviour, visible_s, continuation, speed):
    start = (SETTLING, Segment(visible_s, speed=speed, **behaviour))
    visible = ScriptedScenario(*start, *(Segment(s, speed=speed, **behaviour) for s, _ in continuation), fps=FPS)
    hidden = ScriptedScenario(
        *start, *(Segment(s, speed=speed, **loss or behaviour) for s, loss in continuation), fps=FPS
    )
    assert all(actual.level >= expected.level for actual, expected in zip(hidden.states, visible.states, strict=True))


@given(st.sampled_from([0.7, 2]), st.lists(st.tuples(st.sampled_from([0.2, 1.5, 4]), outages), max_size=5))
def test_invariant_5_camera_outage_never_delays_a_sustained_closure(visible_s, faults):
    segments = [Segment(duration_s, **fault) for duration_s, fault in faults]
    scenario = ScriptedScenario(SETTLING, close_eyes(visible_s), *segments, close_eyes(3), fps=FPS)
    assert scenario.find_start("sleep").t <= 12 + 3.5


@given(st.lists(build_segments(duration_s=st.sampled_from([0.3, 1.2, 5])), max_size=3))
def test_invariant_6_brief_history_is_never_permanent(history):
    scenario = ScriptedScenario(*history, *drive_with_mirror_checks(8, speed=80), look_at_road(3, speed=80), fps=FPS)
    assert scenario.state.zone == "road"
    assert scenario.state.head_deg == pytest.approx((0, 0, 0), abs=3)


@given(
    st.sampled_from([{"yaw": 50}, {"yaw": -35}, {"pitch": -25}, {"iris": (0, -25)}, {"iris": (32, 0)}]),
    st.lists(
        st.tuples(st.sampled_from([5, 20, 90]), st.sampled_from([look_at_road(0.4), look_at_road(1), hide_face(1)])),
        min_size=1,
        max_size=6,
    ),
)
def test_invariant_6_warned_behaviour_is_never_learned(behaviour, stares):
    segments = itertools.chain.from_iterable((Segment(s, **behaviour), pause) for s, pause in stares)
    scenario = ScriptedScenario(SETTLING, *segments, Segment(3.6, **behaviour), fps=5)
    assert scenario.state.level >= WARNING
    scenario.play(look_at_road(3))
    assert scenario.state.attention == "attentive"


@given(
    st.lists(
        st.tuples(st.sampled_from([0.2, 1, 4, 20]), st.one_of(losses, outages, st.just({"eyes": UNSEEN}), st.just({}))),
        max_size=8,
    )
)
def test_invariant_7_unseen_features_raise_no_warning(interruptions):
    scenario = ScriptedScenario(
        SETTLING, *(Segment(duration_s, **fields) for duration_s, fields in interruptions), fps=FPS
    )
    assert max(state.level for state in scenario.states) <= NOTICE


@given(st.sampled_from([0.02, 0.2, 0.3]), st.sampled_from([CLOSED, (None, 0.9), (0.9, None)]), st.booleans())
def test_invariant_7_unseen_features_suppress_no_alert(estimated_mouth_gap, eyes, has_pose):
    awake = look_at_road(12, mouth=estimated_mouth_gap)
    scenario = ScriptedScenario(awake, Segment(3.2, eyes=eyes, mouth=estimated_mouth_gap, has_pose=has_pose), fps=FPS)
    assert scenario.find_start("microsleep").t == pytest.approx(13)
    assert scenario.find_start("sleep").t == pytest.approx(15)


@given(
    st.lists(
        st.tuples(
            st.sampled_from([3.5, 5, 7]),
            st.sampled_from([{"eyes": (0.9, 0.1)}, {"eyes": CLOSED, "mouth": 0.7}, {"eyes": CLOSED, "pitch": -15}]),
            st.sampled_from([0.2, 0.4, 1]),
        ),
        min_size=3,
        max_size=6,
    )
)
def test_invariant_8_suppression_is_bounded_in_total(closures):
    segments = itertools.chain.from_iterable(
        (Segment(closed_s, **cause), look_at_road(open_s)) for closed_s, cause, open_s in closures
    )
    scenario = ScriptedScenario(look_at_road(30), *segments, fps=FPS)
    assert scenario.find_start("sleep").t <= 30 + 5.5 + 1 + 3.1
    # All but the first allowance is counted.
    total_closed_s = sum(closed_s for closed_s, _, _ in closures)
    assert scenario.state.perclos_percent / 100 * min(60, scenario.state.t_s) >= total_closed_s - 5.5 - 0.5


@given(
    st.sampled_from([{"yaw": 50}, {"pitch": -40}, {"eyes": CLOSED}]),
    st.sets(st.integers(0, 34)),
    st.sampled_from([0, 1, 15, -3]),
    st.sampled_from([None, False]),
)
def test_invariant_9_single_speed_readings_change_no_event(behaviour, outlier_indices, outlier_kmh, ignition):
    def run_scenario(indices):
        speeds_kmh = [outlier_kmh if index % 2 and index // 2 in indices else 80 for index in range(70)]
        segments = [Segment(1 / FPS, speed=speed, ignition=ignition, **behaviour) for speed in speeds_kmh]
        return ScriptedScenario(look_at_road(12, speed=80), *segments, fps=FPS).events

    assert run_scenario(outlier_indices) == run_scenario(())
