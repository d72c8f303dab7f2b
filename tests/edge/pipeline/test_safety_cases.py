"""Situations in which a monitor could go silent or call a sleeper attentive, on real video, through `DriverMonitor`."""

import json
from functools import cache

import cv2
import numpy as np
import pytest
import yaml

from edge import FaceTracker
from edge.fileio.images import read_image
from edge.monitoring.events import CRITICAL, NOTICE, WARNING
from tests.edge.clip_helpers import FPS, Drive, collect_events, cut_clip, read_clip, read_grey_images
from tests.support import DATA_DIRECTORY, make_pinhole_matrix, needs_data, write_profile

pytestmark = needs_data

LOOK_AWAY = "look_away.mp4"
EYES_SHUT = "eyes_shut.mp4"


def show_road(duration_s):
    return cut_clip(LOOK_AWAY, 4.4, 5.0, duration_s)


def show_aside(duration_s):
    return cut_clip(LOOK_AWAY, 1.0, 3.5, duration_s)


def show_awake(duration_s):
    return cut_clip(EYES_SHUT, 3.7, 4.2, duration_s)


def show_asleep(duration_s):
    return cut_clip(EYES_SHUT, 4.7, 8.6, duration_s)


def show_empty_seat(duration_s, shape=(480, 270)):
    seat = cv2.resize(np.random.default_rng(0).integers(40, 200, (6, 5), np.uint8), shape[::-1])
    return [seat] * round(duration_s * FPS)


def show_covered_lens(duration_s, level=5):
    return [np.tile(np.linspace(level, level + 14, 270).astype(np.uint8), (480, 1))] * round(duration_s * FPS)


def shift_image(image, x_px, y_px):
    matrix = np.float32([[1, 0, x_px], [0, 1, y_px]])
    return cv2.warpAffine(image, matrix, image.shape[::-1], borderMode=cv2.BORDER_REPLICATE)


@cache
def track_clip(name):
    tracker = FaceTracker(backend="onnxruntime", precision="fp32")
    return [tracker.update(image, index / FPS) for index, image in enumerate(read_grey_images(name))]


@pytest.fixture
def frontal_profile(tmp_path):
    """A camera straight ahead of the driver, with a measured mount."""
    path = write_profile(tmp_path / "cab.yaml", make_pinhole_matrix(420, 270, 480), (270, 480))
    own_keys = {"format_version": 1, "mount": {"yaw_deg": 0, "pitch_deg": 0, "roll_deg": 0}}
    path.write_text(path.read_text() + yaml.safe_dump({"edge_dms": own_keys}))
    return path


@pytest.mark.parametrize(
    ("name", "seat", "expected_s"),
    [
        ("lean_in.mp4", None, {"microsleep": [7.9], "sleep": [9.9]}),
        ("lean_in.mp4", "left", {"microsleep": [7.9], "sleep": [9.9]}),
        ("first_face.mp4", None, {"microsleep": [5.7, 15.9], "sleep": [7.7, 17.9]}),
        ("black_mask.mp4", None, {"microsleep": [5.4], "sleep": [7.4]}),
        ("white_mask.mp4", None, {"microsleep": [5.4], "sleep": [7.4]}),
        ("bar_over_one_eye.mp4", None, {}),
    ],
)
def test_case_clip_gives_its_warnings_on_time(name, seat, expected_s):
    events = collect_events(read_clip(name, "cases/video"), seat=seat)
    warnings = [event for event in events if event.phase == "start" and event.severity in ("warning", "critical")]
    assert {event.event for event in warnings} == set(expected_s)
    for event_name, times_s in expected_s.items():
        assert [event.t for event in warnings if event.event == event_name] == pytest.approx(times_s, abs=0.3)


@pytest.mark.parametrize("show_loss", [show_empty_seat, show_covered_lens], ids=["out of view", "lens covered"])
def test_sleep_at_unknown_speed_holds_through_long_loss_of_sight(show_loss):
    drive = Drive(show_awake(5), show_asleep(4), show_loss(130))
    assert all(result.driver.level == CRITICAL for result in drive.results if result.t > 8.2)
    drive.play(show_awake(1))
    assert drive.find_event("sleep", "end").reason == "recovered"


@pytest.mark.parametrize(("level", "reason"), [(5, "black"), (150, "covered")])
def test_covered_lens_after_empty_seat_standby_sounds_camera_fault(level, reason):
    drive = Drive(show_awake(2), show_empty_seat(11), rules={"nobody_seen_s": 10})
    assert drive.driver.standby == "nobody_seen"
    drive.play(show_covered_lens(15, level))
    assert drive.find_event("camera_fault").reason == reason
    assert drive.driver.top_alert == "camera_fault"


def test_unresponsive_holds_when_the_vehicle_rolls_to_a_stop():
    drive = Drive()
    drive.play(show_awake(5) + show_asleep(7), speed_kmh=60)
    drive.play(show_asleep(10), speed_kmh=0)
    assert drive.driver.top_alert == "unresponsive"
    drive.play(show_awake(1), speed_kmh=0)
    assert drive.driver.standby == "standstill"


@pytest.mark.parametrize(
    ("name", "forward_span_s", "movement_span_s"),
    [(LOOK_AWAY, (4.4, 5.0), (0.1, 0.7)), ("cabin_glances.avi", (0, 2.5), (9.2, 9.8))],
)
@pytest.mark.parametrize(("total_s", "expected"), [(1, []), (2.5, []), (4, ["long_distraction"])])
def test_shoulder_check_that_loses_the_track_is_timed(name, forward_span_s, movement_span_s, total_s, expected):
    forward = cut_clip(name, *forward_span_s, 10)
    movement = cut_clip(name, *movement_span_s)
    drive = Drive(forward, movement, show_empty_seat(total_s - 0.6, forward[0].shape), forward[:20])
    assert drive.started == expected
    assert drive.driver.attention == "attentive"


def test_bending_out_of_view_raises_long_distraction():
    movement = [shift_image(image, 0, 10 * step**2) for step, image in enumerate(show_road(0.5), 1)]
    drive = Drive(show_road(10), movement, show_empty_seat(5.5))
    assert drive.find_event("long_distraction").t == pytest.approx(13.4, abs=0.3)


def test_face_covered_without_movement_raises_only_a_notice():
    assert Drive(show_road(10), show_empty_seat(8)).started == ["driver_unseen"]


def test_face_lost_just_after_the_eyes_close_raises_eye_alerts_on_time():
    drive = Drive(show_awake(5), show_asleep(0.9), show_empty_seat(6))
    for name, due_s in (("microsleep", 6), ("sleep", 8), ("unresponsive", 11)):
        assert drive.find_event(name).t == pytest.approx(due_s, abs=0.15)


def test_long_stare_aside_is_warned_throughout_and_ends_on_the_road():
    drive = Drive(show_road(10), show_aside(50))
    assert all(result.driver.level >= WARNING for result in drive.results if result.t > 13.4)
    drive.play(show_road(2))
    assert drive.find_event("long_distraction", "end").reason == "recovered"
    assert drive.driver.attention == "attentive"


@pytest.mark.parametrize("parked_speed_kmh", [0, None])
def test_facing_a_passenger_while_parked_gives_no_warning_on_the_road(parked_speed_kmh):
    drive = Drive()
    drive.play(show_aside(45), speed_kmh=parked_speed_kmh)
    drive.play(show_road(20), speed_kmh=80)
    assert max(result.driver.level for result in drive.results) < WARNING
    assert drive.driver.attention == "attentive"


def test_clip_that_starts_in_mid_glance_is_never_attentive_while_looking_away():
    assert "attentive" not in {result.driver.attention for result in Drive(cut_clip(LOOK_AWAY, 0, 3.9)).results}
    assert {result.driver.attention for result in Drive(show_aside(15)).results} == {"unknown"}


def test_start_in_mid_glance_with_measured_mount_raises_long_distraction(frontal_profile):
    assert Drive(show_aside(4), camera=frontal_profile).find_event("long_distraction").t == pytest.approx(3, abs=0.15)


@cache
def read_pointing_images():
    """Return each subject's images of a marker straight ahead, by its tilt, each with its model-labelled pitch."""
    directory = DATA_DIRECTORY / "train/pointing04"
    subjects = {}
    for row in map(json.loads, (directory / "labels.jsonl").read_text().splitlines()):
        pan_deg, tilt_deg = row["marker_pan_tilt"]
        if pan_deg == 0 and tilt_deg <= 0:
            image = cv2.resize(read_image(directory / row["image"]), (384, 288))
            subjects.setdefault(row["subject"], {}).setdefault(tilt_deg, (image, row["model"]["pose"][1]))
    return list(subjects.values())


def test_start_with_head_30_degrees_down_is_never_attentive():
    images = [image for image, pitch_deg in (views[-60] for views in read_pointing_images()) if pitch_deg < -25]
    assert len(images) > 5
    for image in images:
        assert "attentive" not in {result.driver.attention for result in Drive([image] * 10 * FPS).results}


def test_head_that_sinks_over_five_minutes_raises_a_warning():
    views = read_pointing_images()[0]
    drive = Drive(*([views[tilt_deg][0]] * 75 * FPS for tilt_deg in (0, -15, -30, -60)), rules={"no_blink_s": 600})
    assert all(result.driver.level >= WARNING for result in drive.results if result.t > 232)


@pytest.mark.parametrize("cover", ["mask", "one eye misread", "parted lips"])
def test_repeated_closures_with_brief_reopening_raise_sleep_and_count_for_perclos(cover):
    if cover == "mask":
        images = [image for image, _ in read_clip("white_mask.mp4", "cases/video")][::2]
        awake, asleep = images[38:41], (images[47:86] * 2)[:50]
    else:
        awake, asleep = show_awake(0.3), show_asleep(5)
        landmarks = track_clip(EYES_SHUT)[40].landmarks
        asleep = [image.copy() for image in asleep]
        for image in asleep:
            if cover == "parted lips":
                center_px = tuple(landmarks[[62, 66]].mean(axis=0) + np.array([0, 4]))
                cv2.ellipse(image, (center_px, (0.7 * np.ptp(landmarks[48:55, 0]), 16), 0), 10, -1)
            else:
                x_px, y_px = landmarks[36:42].mean(axis=0).astype(int)
                eye = np.s_[y_px - 16 : y_px + 16, x_px - 26 : x_px + 26]
                image[eye] = awake[0][eye]
    drive = Drive(awake * 17, (asleep + awake) * 7)
    assert drive.find_event("sleep").t < 5.1 + 5.3 + 3.2
    assert drive.driver.perclos_percent > 60


def test_four_microsleeps_in_a_minute_raise_drowsy():
    drive = Drive((show_awake(12) + show_asleep(1.4)) * 4, show_awake(2))
    assert drive.find_event("drowsy").reason == "microsleeps"


def test_laughing_for_a_minute_gives_no_yawn_or_warning():
    assert Drive(read_grey_images("cabin_laughing.avi") * 3).started == []


@pytest.mark.parametrize("gap_s", [1.0, 1.5, 1.9, 2.5])
def test_sleeper_with_gaps_between_frames_raises_sleep_or_camera_fault(gap_s):
    drive = Drive(show_awake(5))
    for image in show_asleep(0.5):
        drive.play([image])
        drive.t_s += gap_s - 1 / FPS
    assert ("sleep" if gap_s < 2 else "camera_fault") in drive.driver.alerts


@pytest.mark.parametrize("kept_fraction", [0.15, 0.3])
def test_truncated_jpeg_frames_raise_camera_fault(kept_fraction):
    def truncate(image):
        data = cv2.imencode(".jpg", image)[1].tobytes()
        # The end marker makes the decoder fill the missing rows, as a camera's decoder does.
        return cv2.imdecode(np.frombuffer(data[: int(kept_fraction * len(data))] + b"\xff\xd9", np.uint8), 0)

    drive = Drive(show_awake(5))
    results = [drive.monitor.update(truncate(image), 5 + index / FPS) for index, image in enumerate(show_asleep(3))]
    assert "camera_fault" in results[-1].driver.alerts


def test_truncated_frames_that_keep_stale_open_eyes_raise_camera_fault():
    drive = Drive(show_awake(5))
    images = [np.vstack([image[:100], show_awake(0.1)[0][100:]]) for image in show_asleep(3)]
    results = [drive.monitor.update(image, 5 + index / FPS) for index, image in enumerate(images)]
    assert {result.driver.attention for result in results[7:]} == {"unknown"}
    assert [event.reason for result in results for event in result.events] == ["truncated"]


@pytest.mark.parametrize(
    "name", ["cabin_glances.avi", "cabin_laughing.avi", "cabin_yawn.avi", LOOK_AWAY, "talking_1.mpg"]
)
@pytest.mark.parametrize("transmittance", [0.3, 0.5, 0.7])
def test_tinted_glasses_raise_no_warning(name, transmittance):
    def add_glasses(image, face):
        height_px = np.linalg.norm(face.landmarks[27] - face.landmarks[8])
        mask = np.zeros_like(image)
        for eye in (face.landmarks[36:42], face.landmarks[42:48]):
            cv2.ellipse(mask, (tuple(eye.mean(axis=0)), (0.42 * height_px, 0.32 * height_px), 0), 255, -1)
        return np.where(mask, transmittance * image, image).astype(np.uint8)

    drive = Drive(map(add_glasses, read_grey_images(name), track_clip(name)))
    assert max(result.driver.level for result in drive.results) <= NOTICE


def test_photograph_for_two_minutes_is_not_attentive_and_raises_a_notice():
    drive = Drive(show_awake(0.1) * 120 * FPS)
    assert drive.find_event("driver_unseen").reason == "no_blink"
    assert drive.driver.attention == "unknown"


@pytest.mark.parametrize(("speed_kmh", "deadline_s"), [(60, 3.5), (30, 6)])
def test_addw_preset_warns_before_its_deadline(speed_kmh, deadline_s):
    views = max(read_pointing_images(), key=lambda views: views[0][1] - views[-60][1])
    drive = Drive(rules={"preset": "eu-addw"})
    drive.play([views[0][0]] * 10 * FPS + [views[-60][0]] * 7 * FPS, speed_kmh=speed_kmh)
    assert drive.find_event("long_distraction").t < 10 + deadline_s
