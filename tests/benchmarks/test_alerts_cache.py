"""Cached tracking gives the events of the product's own run, and is invalidated by all that it depends on."""

import shutil
from contextlib import nullcontext

import cv2
import numpy as np
import pytest

from dms_benchmarks.alerts.evaluation import EvaluationSettings, TrackedJob, VideoJob
from dms_benchmarks.alerts.fingerprints import hash_sources
from dms_benchmarks.alerts.labels import LabelledFile
from dms_benchmarks.alerts.tracking import TrackingInput, compute_tracker_key
from edge import DriverMonitor
from edge.bundle.manifest import load_bundle
from edge.capture.source import Tick
from edge.config import TrackerSettings
from edge.monitoring.rules import Rules
from edge.monitoring.standby import VehicleSignals
from tests.edge.clip_helpers import add_sensor_noise
from tests.support import ASLEEP_S, FRONT_S, PORTRAIT_CLIP, edit_manifest

OPTIONS = {"backend": "onnxruntime", "precision": "fp32"}
STRICT_RULES = {"microsleep_s": 0.5, "sleep_s": 1.0, "yawn_s": 0.8}


class FramesJob(TrackedJob):
    name = "frames"

    def __init__(self, frames):
        self.frames = frames

    def get_labels(self):
        return []

    def estimate_frame_count(self):
        return len(self.frames)

    def compute_key(self):
        return self.name

    def open_input(self):
        return nullcontext(TrackingInput(map(Tick._make, self.frames), lambda _: VehicleSignals(), None, None))


def build_timeline(job, cache_directory, **rules):
    """Return the start of each event, and whether the clip had to be tracked."""
    settings = EvaluationSettings(Rules(**rules), 0.5, TrackerSettings(**OPTIONS), "key", cache_directory)
    timeline, tracking_cpu_s = job.build_timeline(settings)
    return [(alert.event, alert.start_s) for alert in timeline.alerts], tracking_cpu_s is not None


def monitor_frames(frames, **rules):
    monitor = DriverMonitor(rules=rules, **OPTIONS)
    events = [event for image, t_s in frames for event in monitor.update(image, t_s).events]
    return [(event.event, event.t) for event in events if event.phase == "start"]


def make_video_job(path, seat=None):
    return VideoJob(LabelledFile(path.name, path, []), seat)


def test_cached_run_with_other_rules_equals_live_run(portrait_frames, tmp_path):
    default_starts, _ = build_timeline(make_video_job(PORTRAIT_CLIP), tmp_path)
    starts, was_tracked = build_timeline(make_video_job(PORTRAIT_CLIP), tmp_path, **STRICT_RULES)
    assert not was_tracked
    assert starts != default_starts
    assert starts == monitor_frames(portrait_frames, **STRICT_RULES)
    (entry_path,) = tmp_path.iterdir()
    assert entry_path.stat().st_size < 2000 * len(portrait_frames)  # too small to hold an image of each frame


def test_cached_run_with_rules_that_change_driver_selection_tracks_again(portrait_at, tmp_path):
    """A driver closes the eyes and leaves the view, and a face appears elsewhere. Only an awake driver is replaced."""
    rng = np.random.default_rng(0)
    awake, asleep = portrait_at(FRONT_S), portrait_at(ASLEEP_S)
    blank = np.full_like(awake, 90)
    halves = [(awake, blank)] * 60 + [(asleep, blank)] * 5 + [(blank, awake)] * 50
    # A static texture shows that the camera has not moved.
    texture = cv2.resize(rng.integers(0, 250, (30, 40, 3), np.uint8), (2 * awake.shape[1], awake.shape[0]))
    images = (np.vstack((np.hstack(pair), texture)) for pair in halves)
    frames = [(add_sensor_noise(image, rng), index / 10) for index, image in enumerate(images)]
    build_timeline(FramesJob(frames), tmp_path)
    starts, was_tracked = build_timeline(FramesJob(frames), tmp_path, microsleep_s=0.3)
    assert was_tracked
    assert starts == monitor_frames(frames, microsleep_s=0.3)


def test_cached_run_with_corrupt_entry_tracks_again(portrait_frames, tmp_path):
    job = FramesJob(portrait_frames[:5])
    build_timeline(job, tmp_path)
    (entry_path,) = tmp_path.iterdir()
    entry_path.write_bytes(entry_path.read_bytes()[:-1])
    _, was_tracked = build_timeline(job, tmp_path)
    assert was_tracked


def test_video_key_depends_on_content_and_seat_but_not_path(tmp_path):
    key = make_video_job(PORTRAIT_CLIP).compute_key()
    path = tmp_path / "copy.mp4"
    path.write_bytes(PORTRAIT_CLIP.read_bytes())
    assert make_video_job(path).compute_key() == key
    assert make_video_job(path, "left").compute_key() != key
    path.write_bytes(PORTRAIT_CLIP.read_bytes()[:-1] + b"x")
    assert make_video_job(path).compute_key() != key


@pytest.mark.parametrize("change", [{"precision": "int8"}, {"filter": "none"}, {"window": 9}, {"driver_change": True}])
def test_tracker_key_depends_on_option(change):
    assert compute_tracker_key(TrackerSettings(**OPTIONS | change)) != compute_tracker_key(TrackerSettings(**OPTIONS))


def test_tracker_key_depends_on_bundle_content_but_not_path(tmp_path):
    key = compute_tracker_key(TrackerSettings(**OPTIONS))
    settings = TrackerSettings(models=shutil.copytree(load_bundle(None).directory, tmp_path / "bundle"), **OPTIONS)
    assert compute_tracker_key(settings) == key
    edit_manifest(settings.models, lambda manifest: manifest["face"].update(crop_margin=1.5))
    assert compute_tracker_key(settings) != key


@pytest.mark.parametrize(
    ("name", "source", "is_changed"),
    [
        ("tracker.py", '"""Another docstring."""\nLIMIT = (1)  # a comment\n', False),
        ("tracker.py", "LIMIT = 0\n", True),
        ("shader.glsl", "void main() {}", True),
        ("rules.py", "LIMIT = 2\n", False),
    ],
)
def test_hash_sources_changes_only_with_included_code(tmp_path, name, source, is_changed):
    (tmp_path / "tracker.py").write_text("LIMIT = 1\n")
    checksum = hash_sources(tmp_path, ["rules.py"])
    (tmp_path / name).write_text(source)
    assert (hash_sources(tmp_path, ["rules.py"]) != checksum) == is_changed
