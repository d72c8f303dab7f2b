"""The scenarios' motion and labels. None of this renders."""

from typing import get_args

import numpy as np
import pytest

from dms_simulation.scenarios import BENCHMARK_SEEDS, MOUNT_NAMES, Clip, ClipOptions, list_scenarios, load_scenario
from dms_simulation.scenarios.timeline import HandName
from dms_simulation.scene.expressions import HAND_POSES
from edge.errors import DmsError
from edge.geometry import rotation

SEED = BENCHMARK_SEEDS[0]
# Yaw and pitch ranges of docs/alerts.md's zones, for a driver in the left seat.
ZONES_DEG = {
    "left_mirror": ((25, 65), (-16, 8)),
    "right_mirror": ((-80, -25), (-16, 8)),
    "rear_mirror": ((-55, -25), (8, 28)),
    "cluster": ((-20, 20), (-30, -16)),
    "console": ((-60, -20), (-50, -16)),
    "lap": ((-20, 20), (-90, -30)),
}


def find_event(clip, name):
    return next(label for label in clip.events if label.event == name)


def sample_poses(clip, start_s, end_s, interval_s=0.05):
    return [clip.get_driver_pose(t_s) for t_s in np.arange(start_s, end_s, interval_s)]


def is_on_road(pose):
    return abs(pose.gaze_deg[0]) < 25 and -16 < pose.gaze_deg[1] < 28


def measure_longest_run_s(flags, interval_s):
    edges = np.flatnonzero(np.diff(np.r_[False, flags, False]))
    return np.max(edges[1::2] - edges[::2], initial=0) * interval_s


def test_hand_names_equal_the_hand_poses():
    assert set(get_args(HandName)) == HAND_POSES.keys()


@pytest.mark.parametrize("name", sorted(set(list_scenarios()) - {"boarding"}))
def test_shipped_scenario_opens_with_attentive_driving(name):
    clip = Clip(name, SEED)
    assert all(map(is_on_road, sample_poses(clip, 0, 5.5, 0.25)))
    assert all(label.start_s >= 6 for label in clip.events if label.event != "blink")
    assert all(0 <= label.start_s < label.end_s <= clip.duration_s for label in clip.events)


def test_demo_has_its_four_events_in_under_30_seconds():
    clip = Clip("demo", SEED)
    assert {label.event for label in clip.events} == {"blink", "yawn", "long_distraction", "microsleep"}
    assert clip.duration_s < 30


@pytest.mark.parametrize("zone", ZONES_DEG)
@pytest.mark.parametrize("style", ["head", "eyes"])
def test_glance_is_in_its_zone_for_the_labelled_span(zone, style):
    clip = Clip(f"glance_{zone}_{style}", SEED)
    label = find_event(clip, "long_distraction")
    gazes_deg = np.array([pose.gaze_deg for pose in sample_poses(clip, label.start_s + 0.2, label.end_s)])
    minimums, maximums = np.transpose(ZONES_DEG[zone])
    assert (gazes_deg > minimums).all()
    assert (gazes_deg < maximums).all()
    assert is_on_road(clip.get_driver_pose(label.start_s))
    assert is_on_road(clip.get_driver_pose(label.end_s + 0.2))


@pytest.mark.parametrize(("name", "expected_sign"), [("left_mirror", 1), ("right_mirror", -1), ("console", 1)])
def test_glance_from_the_right_seat_mirrors_only_the_cab(name, expected_sign):
    assert (
        expected_sign * Clip(f"glance_{name}_head", SEED, ClipOptions(seat="right")).get_driver_pose(8).gaze_deg[0] > 25
    )


def test_head_led_glance_moves_the_eyes_before_the_head():
    clip = Clip("glance_console_head", SEED)
    before, early, late = (clip.get_driver_pose(t_s) for t_s in (6, 6.13, 7.5))
    assert early.gaze_deg[0] < -25
    assert rotation.compute_geodesic_deg(before.head_rotation, early.head_rotation) < 4
    assert rotation.compute_geodesic_deg(before.head_rotation, late.head_rotation) > 25


def test_eyes_only_glance_keeps_the_head_on_the_road():
    clip = Clip("glance_lap_eyes", SEED)
    assert rotation.to_vss_deg(clip.get_driver_pose(8).head_rotation)[1] > -12
    assert clip.get_driver_pose(8).gaze_in_head_deg[1] < -33


@pytest.mark.parametrize("seed", BENCHMARK_SEEDS[:4])
def test_sleep_label_spans_the_time_that_the_eyes_are_80_percent_closed(seed):
    clip = Clip("sleep", seed)
    label = find_event(clip, "sleep")
    edge_closures = [clip.get_driver_pose(t_s).eyelid_closure[0] for t_s in (label.start_s, label.end_s)]
    assert edge_closures == pytest.approx([0.8, 0.8], abs=0.02)
    assert min(pose.eyelid_closure[0] for pose in sample_poses(clip, label.start_s + 0.02, label.end_s)) > 0.8


@pytest.mark.parametrize("seed", BENCHMARK_SEEDS[:3])
def test_droop_exceeds_the_perclos_threshold_without_a_microsleep(seed):
    clip = Clip("droop", seed)
    is_closed = np.array([pose.eyelid_closure[0] > 0.8 for pose in sample_poses(clip, 0, clip.duration_s)])
    assert is_closed.mean() > 0.18
    assert measure_longest_run_s(is_closed, 0.05) < 0.95


def test_attentive_driving_has_short_checks_and_blinks_and_does_not_repeat():
    clip = Clip("attentive", SEED, ClipOptions(duration_s=300))
    is_off_road = ~np.array([is_on_road(pose) for pose in sample_poses(clip, 0, 300, 0.1)])
    assert clip.duration_s == pytest.approx(300)
    assert {label.event for label in clip.events} == {"blink"}
    assert 8 < len(clip.events) / 5 < 26
    assert 0.04 < is_off_road.mean() < 0.16
    assert measure_longest_run_s(is_off_road, 0.1) < 1.5
    assert len({minute.tobytes() for minute in is_off_road.reshape(5, -1)}) == 5


def test_blink_labels_contain_full_closures():
    clip = Clip("attentive", SEED)
    for label in clip.events:
        assert max(pose.eyelid_closure[0] for pose in sample_poses(clip, label.start_s, label.end_s, 0.01)) > 0.99


def test_clip_with_same_arguments_has_the_same_labels():
    assert Clip("demo", SEED).events == Clip("demo", SEED).events
    assert Clip("demo", SEED).events != Clip("demo", SEED + 1).events


def test_boarding_speed_is_zero_until_the_driver_sets_off():
    clip = Clip("boarding", SEED)
    assert [clip.get_speed_kmh(t_s) for t_s in (0, 7, 8.5, 12)] == pytest.approx([0, 0, 30, 60])


@pytest.mark.parametrize("mount", MOUNT_NAMES)
@pytest.mark.parametrize("seat", ["left", "right"])
@pytest.mark.parametrize(
    ("name", "t_s", "expected"),
    [("bend", 8.5, False), ("boarding", 0.5, False), ("lean", 9, True), ("slump", 12, True)],
)
def test_face_is_in_frame_only_where_the_scenario_says(mount, seat, name, t_s, expected):
    for seed in BENCHMARK_SEEDS[:3]:
        clip = Clip(name, seed, ClipOptions(mount=mount, seat=seat))
        eyes_px = clip.viewpoint.project_points(clip.get_driver_pose(t_s).head_to_vehicle[None, :3, 3])[0]
        assert ((eyes_px > 0) & (eyes_px < (640, 480))).all() == expected


@pytest.mark.parametrize(
    ("mount", "seat", "yaw_sign", "pitch_sign"),
    [("dashboard", "left", -1, -1), ("dashboard", "right", 1, -1), ("mirror", "left", -1, 1)],
)
def test_profile_mount_is_negative_for_a_camera_to_the_right_and_below(mount, seat, yaw_sign, pitch_sign):
    profile = Clip("yawn", SEED, ClipOptions(mount=mount, seat=seat)).profile
    assert yaw_sign * profile.mount.yaw_deg > 15
    assert pitch_sign * profile.mount.pitch_deg > 3
    assert profile.driver.side == seat


@pytest.mark.parametrize("mount", MOUNT_NAMES)
def test_passenger_is_in_frame_and_outside_the_drivers_region(mount):
    clip = Clip("passenger", SEED, ClipOptions(mount=mount))
    driver, passenger = clip.viewpoint.project_points(np.array([[0, 0, 0], [-660.0, 0, 0]])) / (640, 480)
    assert clip.profile.driver.contains_point(*driver)
    assert not clip.profile.driver.contains_point(*passenger)
    assert 0.05 < passenger[0] < driver[0] < 0.95


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("timeline:\n- {action: glance, duration_s: 2}", r"line 2: timeline\.target: a glance needs a target"),
        ("timeline:\n- {action: dance, duration_s: 2}", "line 2: timeline.action"),
        ("timeline:\n- {action: drive, duration_s: 2s}", "line 2: timeline.duration_s"),
        ("timeline:\n- {action: drive, duraton_s: 2}", "duration_s"),
        ("timeline:\n- {action: yawn, duration_s: 3, target: lap}", "only glance and lean take a target"),
        ("timeline:\n- {action: yawn, duration_s: 0.5}", "at least 2 s"),
        ("timeline:\n- {action: drive, duration_s: 7000, repeat: 2}", "the limit is 7200 s"),
        ("timeline:\n- {action: drive, duration_s: 2}\n- {action: board, duration_s: 4}", "must be the first step"),
        ("speed_kmh: 50", "timeline"),
    ],
)
def test_load_scenario_with_invalid_file_names_the_problem(tmp_path, text, expected_message):
    (tmp_path / "scenario.yaml").write_text(text)
    with pytest.raises(DmsError, match=expected_message):
        load_scenario(tmp_path / "scenario.yaml")


def test_load_scenario_with_unknown_name_points_to_the_list():
    with pytest.raises(DmsError, match="dms-simulate list"):
        load_scenario("yawning")


def test_clip_with_duration_shorter_than_its_events_is_refused():
    with pytest.raises(DmsError, match="invalid duration 5 s"):
        Clip("sleep", SEED, ClipOptions(duration_s=5))
