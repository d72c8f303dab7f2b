"""Events from images: the shipped models and the default rules, on real people and on broken recordings."""

import itertools
import json

import cv2
import numpy as np
import pytest

from edge.capture import Frame
from edge.fileio.images import read_image
from edge.fileio.video_writer import write_video
from tests.edge.clip_helpers import ROTATIONS, Drive, alter_frames, collect_events, list_started, read_clip
from tests.support import DATA_DIRECTORY, PORTRAIT_CLIP, needs_data, needs_ffmpeg, parse_records, run_dms, run_ffmpeg

# Every event but blinks.
EXPECTED_EVENTS = {
    "cabin_glances.avi": [],
    "cabin_laughing.avi": [],
    "cabin_yawn.avi": ["yawn"],
    "eyes_shut.mp4": ["microsleep", "sleep"],
    "look_away.mp4": [],
    "talking_1.mpg": [],
    "talking_2.mpg": [],
}
VARIANTS = ["plain", "mirrored", "dim", *ROTATIONS]


def run_for_events(*arguments):
    result = run_dms("run", *arguments, "--precision", "fp32", "--jsonl", "-")
    assert result.returncode == 0, result.stderr
    records = parse_records(result.stdout, None)
    assert [record["t"] for record in records] == sorted(record["t"] for record in records)
    return [record for record in records if record["type"] == "event" and record["event"] != "blink"]


@needs_data
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("name", EXPECTED_EVENTS)
def test_clip_in_any_variant_gives_its_events_and_no_other(name, variant):
    events = collect_events(alter_frames(read_clip(name), variant))
    assert list_started(events) == EXPECTED_EVENTS[name]
    events_by_key = {(event.event, event.phase): event for event in events}
    if name == "cabin_yawn.avi":
        yawn = events_by_key["yawn", "end"]
        assert yawn.onset_t == pytest.approx(4.3, abs=0.6)
        assert yawn.onset_t + yawn.duration_s == pytest.approx(9.1, abs=0.6)
    if name == "eyes_shut.mp4":
        blinks = [event for event in events if event.event == "blink" and event.phase == "end"]
        assert [blink.onset_t + blink.duration_s / 2 for blink in blinks] == pytest.approx([0.8, 2.1, 3.2], abs=0.3)
        assert events_by_key["microsleep", "start"].t == pytest.approx(5.4, abs=0.3)
        assert events_by_key["sleep", "start"].t == pytest.approx(7.4, abs=0.3)
        assert events_by_key["sleep", "end"].t == pytest.approx(9.4, abs=0.3)


@needs_data
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("forward_span_s", [(0, 0.3), (4.3, 5.1)])
def test_five_seconds_aside_after_ten_forward_raise_long_distraction(variant, forward_span_s):
    frames = list(read_clip("look_away.mp4"))

    def loop_span(start_s, end_s, frame_count):
        images = [image for image, t_s in frames if start_s <= t_s <= end_s]
        return list(itertools.islice(itertools.cycle(images + images[-2:0:-1]), frame_count))

    images = loop_span(*forward_span_s, 200) + loop_span(1.0, 3.6, 100)
    events = collect_events(alter_frames((Frame(image, index / 20) for index, image in enumerate(images)), variant))
    assert list_started(events) == ["long_distraction"]
    assert events[-1].t == pytest.approx(13.1, abs=0.2)


@needs_data
@pytest.mark.parametrize("fps", [10, 15])
@pytest.mark.parametrize(
    ("name", "clip_fps"),
    [("cabin_glances.avi", 30), ("cabin_laughing.avi", 30), ("cabin_yawn.avi", 30), ("eyes_shut.mp4", 20)],
)
def test_clip_at_lower_frame_rate_gives_the_same_events(name, clip_fps, fps):
    frames = (frame for index, frame in enumerate(read_clip(name)) if index * fps % clip_fps < fps)
    assert list_started(collect_events(frames)) == EXPECTED_EVENTS[name]


@needs_data
@pytest.mark.parametrize(
    ("marker_deg", "zones"), [((15, 0), ["road"]), ((-45, 0), ["left_mirror"]), ((0, -60), ["lap", "cluster"])]
)
def test_zone_of_people_who_look_at_known_markers_is_mostly_right(marker_deg, zones):
    directory = DATA_DIRECTORY / "train/pointing04"
    paths_by_subject = {}
    for row in map(json.loads, (directory / "labels.jsonl").read_text().splitlines()):
        paths = paths_by_subject.setdefault(row["subject"], {})
        paths.setdefault(tuple(row["marker_pan_tilt"]), directory / row["image"])

    def find_zone(paths):
        ahead, glance = (cv2.resize(read_image(paths[key]), (384, 288)) for key in ((0, 0), marker_deg))
        return Drive([ahead] * 90, [glance] * 7).driver.zone

    is_right = [find_zone(paths) in zones for paths in paths_by_subject.values()]
    assert len(is_right) > 10
    assert np.mean(is_right) > 0.7


def test_dms_run_on_portrait_clip_writes_its_alerts():
    alerts = [
        f"{event['event']} {event['phase']}" for event in run_for_events(PORTRAIT_CLIP) if event["severity"] != "info"
    ]
    assert alerts == ["microsleep start", "microsleep end"]


@pytest.mark.parametrize(("fault", "suffix"), [("frozen", ".mp4"), ("frozen", ".avi"), ("black", ".mp4")])
def test_recording_that_freezes_in_a_blink_or_goes_black_raises_only_camera_fault(
    tmp_path, portrait_frames, fault, suffix
):
    rng = np.random.default_rng(0)
    before = [frame.image for frame in alter_frames(portrait_frames[:29], "dim")]
    after = [frame.image for frame in alter_frames(portrait_frames[:45], "dim")]
    dark = [rng.normal(12, 4, (480, 640)).clip(0, 255).astype(np.uint8) for _ in range(3)]
    broken = [before[-1]] * 120 if fault == "frozen" else dark * 40
    with write_video(path := tmp_path / f"drive{suffix}", 30, (640, 480)) as append_frame:
        for image in before + broken + after:
            append_frame(cv2.cvtColor(image, cv2.COLOR_GRAY2BGR))
    start, end = run_for_events(path)
    assert start["event"] == "camera_fault"
    assert start["reason"] == fault
    assert 1.9 < start["t"] - 29 / 30 < 3
    assert end["reason"] == "recovered"


@needs_ffmpeg
def test_recording_with_a_gap_raises_camera_fault(tmp_path):
    gap = "setpts='PTS+gte(T,1.5)*4/TB'"
    run_ffmpeg(
        "-t", 3, "-i", PORTRAIT_CLIP, "-vf", gap, "-vsync", "vfr", "-c:v", "mjpeg", "-q:v", 2, tmp_path / "gap.mkv"
    )
    start, end = run_for_events(tmp_path / "gap.mkv")
    assert start["reason"] == "no_frames"
    assert start["t"] == pytest.approx(3.5, abs=0.1)
    assert end["t"] == pytest.approx(6, abs=0.1)


def test_slow_camera_padded_with_repeats_is_not_frozen(front):
    frames = list(alter_frames((Frame(front, 0) for _ in range(50)), "dim"))
    assert collect_events(Frame(frames[index // 3].image, index / 30) for index in range(150)) == []


def test_dim_empty_cab_is_no_camera_fault():
    cab = cv2.resize(np.random.default_rng(0).integers(0, 256, (5, 6), np.uint8), (640, 480))
    frames = alter_frames((Frame(cab, index / 10) for index in range(60)), "dim")
    assert list_started(collect_events(frames)) == ["driver_unseen"]
