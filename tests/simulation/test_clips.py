import csv

import cv2
import numpy as np
import pytest

from dms_simulation.cli import DEFAULT_DRIVER_SEED, main
from dms_simulation.scenarios import LIGHTING_KINDS, MOUNT_NAMES, Clip, ClipOptions, list_scenarios
from dms_simulation.scene.viewpoint import Viewpoint
from edge import DriverMonitor, FaceTracker
from edge.geometry import rotation
from edge.profiles.profile import read_profile, write_profile
from tests.simulation.support import create_plain_appearance, needs_head
from tests.support import make_pinhole_matrix
from tests.support import write_profile as write_lens_profile

SHORT_SCENARIO = "timeline:\n- {action: drive, duration_s: 0.5}\n- {action: close_eyes, duration_s: 1.5%s}\n"


def render_frame(clip, t_s):
    index = round(t_s * clip.options.fps)
    return next(clip.render_frames(range(index, index + 1))).image


def run_short_scenario(directory, video_name, step_suffix="", options=()):
    (directory / "short.yaml").write_text(SHORT_SCENARIO % step_suffix)
    arguments = [directory / "short.yaml", "--out", directory / video_name, "--fps", 5, "--size", "160x120", *options]
    return main(["scenario", *map(str, arguments)])


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_list_prints_every_shipped_scenario(capsys):
    assert main(["list"]) == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == list_scenarios()


@needs_head
def test_scenario_writes_video_labels_and_profile(tmp_path):
    assert run_short_scenario(tmp_path, "a.mp4", ", events: [microsleep]", ["--save-profile", tmp_path / "a.yaml"]) == 0
    video = cv2.VideoCapture(str(tmp_path / "a.mp4"))
    assert video.get(cv2.CAP_PROP_FRAME_COUNT) == 10
    assert video.read()[1].shape == (120, 160, 3)
    assert read_rows(tmp_path / "a.csv") == [
        {"clip": "a.mp4", "event": "microsleep", "start_s": "0.500", "end_s": "2.000"}
    ]
    assert read_profile(tmp_path / "a.yaml").driver.side == "left"


@needs_head
def test_scenario_without_events_writes_one_row_with_a_safe_clip_name(tmp_path):
    assert run_short_scenario(tmp_path, "=1+1.avi") == 0
    assert read_rows(tmp_path / "=1+1.csv") == [{"clip": "./=1+1.avi", "event": "", "start_s": "", "end_s": ""}]


@pytest.mark.parametrize(
    ("video_name", "options", "expected_message"),
    [("a.gif", [], ".mp4"), ("a.mp4", ["--size", "161x120"], "must be even"), ("missing/a.mp4", [], "cannot write")],
)
def test_scenario_with_invalid_output_writes_nothing(tmp_path, capsys, video_name, options, expected_message):
    assert run_short_scenario(tmp_path, video_name, options=[*options, "--save-profile", tmp_path / "a.yaml"]) == 1
    assert expected_message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["short.yaml"]


def test_scenario_with_labels_over_its_own_file_is_refused(tmp_path):
    assert run_short_scenario(tmp_path, "a.mp4", options=["--labels", tmp_path / "short.yaml"]) == 1
    assert (tmp_path / "short.yaml").read_text() == SHORT_SCENARIO % ""


@needs_head
def test_render_frames_interleaved_with_another_clip_is_reproducible():
    first, second = (Clip("yawn", seed, ClipOptions(size_px=(160, 120), fps=15)) for seed in (1, 2))
    interleaved = [frame for frame, _ in zip(first.render_frames(range(3)), second.render_frames(), strict=False)]
    assert [frame.t_s for frame in interleaved] == pytest.approx([0, 1 / 15, 2 / 15])
    assert np.array_equal(interleaved[2].image, render_frame(first, 2 / 15))
    assert not np.array_equal(interleaved[1].image, interleaved[2].image)


@needs_head
@pytest.mark.parametrize(
    ("name", "t_s", "mount"),
    [
        ("yawn_behind_hand", 8, "column"),
        ("shoulder", 13, "mirror"),
        ("boarding", 2.3, "dashboard"),
        ("passenger", 5, "a-pillar"),
    ],
)
def test_render_frames_in_a_window_equals_rendering_the_whole_frame(monkeypatch, name, t_s, mount):
    clip = Clip(name, 4, ClipOptions(mount=mount, size_px=(320, 240)))
    windowed = render_frame(clip, t_s)
    monkeypatch.setattr(Viewpoint, "find_window", lambda *_: (0, 0, 320, 240))
    assert (cv2.absdiff(windowed, render_frame(clip, t_s)) > 20).sum() < 10


@needs_head
@pytest.mark.parametrize(("mount", "lighting"), list(zip(MOUNT_NAMES, LIGHTING_KINDS, strict=True)))
def test_tracker_with_the_true_profile_measures_the_scripted_head_rotation(tmp_path, mount, lighting):
    clip = Clip("glance_cluster_head", create_plain_appearance(3), ClipOptions(mount=mount, lighting=lighting))
    write_profile(tmp_path / "camera.yaml", clip.profile)
    tracker = FaceTracker(tmp_path / "camera.yaml", backend="onnxruntime", precision="fp32")
    (face,) = tracker.detect(render_frame(clip, 8))
    assert rotation.compute_geodesic_deg(face.vehicle_rotation, clip.get_driver_pose(8).head_rotation) < 10


@needs_head
def test_clip_with_a_fisheye_profile_is_tracked_through_that_lens(tmp_path):
    path = write_lens_profile(
        tmp_path / "lens.yaml", make_pinhole_matrix(420), (640, 480), (-0.04, 0.01, 0, 0), "equidistant"
    )
    path.write_text(
        path.read_text() + "edge_dms: {format_version: 1, mount: {yaw_deg: 20, pitch_deg: -10, roll_deg: 8}}"
    )
    clip = Clip("yawn", create_plain_appearance(3), ClipOptions(profile=read_profile(path)))
    (face,) = FaceTracker(path, backend="onnxruntime", precision="fp32").detect(render_frame(clip, 1))
    assert clip.profile.camera.fisheye
    assert clip.profile.mount.yaw_deg == 20
    assert rotation.compute_geodesic_deg(face.vehicle_rotation, clip.get_driver_pose(1).head_rotation) < 10


@needs_head
@pytest.mark.slow
def test_monitor_on_the_demo_raises_the_labelled_events():
    clip = Clip("demo", DEFAULT_DRIVER_SEED, ClipOptions(fps=15))
    monitor = DriverMonitor(backend="onnxruntime", precision="fp32")
    events = [event for t_s, image in clip.render_frames() for event in monitor.update(image, t_s).events]
    starts = [event for event in events if event.phase == "start" and event.event != "blink"]
    labels = [label for label in clip.events if label.event != "blink"]
    assert [event.event for event in starts] == [label.event for label in labels]
    assert all(label.start_s < event.t < label.end_s for event, label in zip(starts, labels, strict=True))
    assert any(event.event == "blink" for event in events)
