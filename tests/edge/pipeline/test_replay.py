"""A replay of JSON Lines against the run that wrote them."""

import json
from dataclasses import replace

import numpy as np
import pytest

from edge import DmsError, FaceTracker
from edge.capture.source import Tick
from edge.geometry.rotation import compute_geodesic_deg, from_vss_deg
from edge.monitoring.engine import DriverState
from edge.monitoring.rules import Rules
from edge.monitoring.standby import VehicleSignals
from edge.outputs.jsonl import build_frame_record
from edge.outputs.records import encode_line
from edge.pipeline.processor import FrameContext, FrameProcessor
from edge.pipeline.recording import read_recorded_frames
from edge.pipeline.replay import RecordedFrame, Replayer
from tests.edge.clip_helpers import read_clip
from tests.support import needs_data, transform_image

EMPTY_FRAME_LINE = '{"type": "frame", "t": 1, "face": null}\n'


def run_processor(frames, read_vehicle=lambda _: VehicleSignals(), before_frame=lambda *_: None):
    processor = FrameProcessor(FaceTracker(backend="onnxruntime", precision="fp32", seat="left"), Rules())
    results = []
    for frame in frames:
        before_frame(processor, frame[1])
        results += [result for _, result in processor.process_ticks([Tick(*frame)], read_vehicle)]
    return results


def write_recording(path, results, has_new_fields=True):
    records = [build_frame_record(each.t, each.face, each.driver, each.context) for each in results]
    if not has_new_fields:
        for record in records:
            del record["context"]
            (record["face"] or {}).pop("view_deg", None)
    path.write_bytes(b"".join(map(encode_line, records)))
    return path


def replay_file(path, **rules):
    return list(map(Replayer(Rules(**rules)).process_frame, read_recorded_frames(path)))


def list_events(results):
    return [(event.event, event.phase, event.reason, round(event.t, 3)) for each in results for event in each.events]


@pytest.fixture(scope="module")
def portrait_results(portrait_frames):
    return run_processor(portrait_frames)


def test_replayer_with_unrounded_frames_gives_identical_results(portrait_results):
    replayer = Replayer(Rules())
    for expected in portrait_results:
        result = replayer.process_frame(RecordedFrame(expected.t, expected.face, expected.context))
        assert result.events == expected.events
        assert result.driver == expected.driver


@pytest.mark.parametrize("has_new_fields", [True, False])
def test_replay_of_portrait_gives_same_events(portrait_results, tmp_path, has_new_fields):
    results = replay_file(write_recording(tmp_path / "trip.jsonl", portrait_results, has_new_fields))
    assert "microsleep" in {event[0] for event in list_events(results)}
    assert list_events(results) == list_events(portrait_results)


@needs_data
@pytest.mark.parametrize("name", ["eyes_shut.mp4", "look_away.mp4", "cabin_yawn.avi"])
def test_replay_of_real_clip_gives_same_events(name, tmp_path):
    expected = run_processor(read_clip(name))
    assert list_events(replay_file(write_recording(tmp_path / "trip.jsonl", expected))) == list_events(expected)


def test_replay_with_longer_thresholds_raises_no_microsleep(portrait_results, tmp_path):
    path = write_recording(tmp_path / "trip.jsonl", portrait_results)
    results = replay_file(path, microsleep_s=20, sleep_s=21, unresponsive_s=22)
    assert "microsleep" not in {event[0] for event in list_events(results)}


def test_replay_with_fault_reset_and_standby_gives_same_states(portrait_frames, tmp_path):
    def send_commands(processor, t_s):
        if t_s == 2:
            processor.change_camera()
        if t_s in (9, 10):
            processor.engine.command_standby(t_s == 9)

    images = [image for image, _ in portrait_frames[:10]]
    frames = [(np.zeros_like(images[0]) if 30 <= i < 60 else images[i % 10], i / 10) for i in range(110)]
    expected = run_processor(
        frames,
        lambda t_s: VehicleSignals(None, not 7 <= t_s < 8),
        send_commands,
    )
    results = replay_file(write_recording(tmp_path / "trip.jsonl", expected))
    assert ("camera_fault", "start", "black") in {event[:3] for event in list_events(results)}
    assert {each.driver.standby for each in results} == {None, "ignition_off", "command"}
    assert list_events(results) == list_events(expected)
    assert [each.driver.standby for each in results] == [each.driver.standby for each in expected]
    assert [each.driver.forward for each in results] == [each.driver.forward for each in expected]


def test_read_recorded_frames_keeps_context_and_rotations(tracker, front, tmp_path):
    face = replace(tracker.detect(front)[0], vehicle_rotation=from_vss_deg(30, -10, 5))
    context = FrameContext("frozen", "right", True, ("view_shift", "driver_change"), VehicleSignals(42.0, True))
    path = tmp_path / "trip.jsonl"
    path.write_bytes(encode_line(build_frame_record(1.5, face, DriverState(speed_kmh=42.0), context)))
    (frame,) = read_recorded_frames(path)
    assert frame.context == context
    assert compute_geodesic_deg(frame.face.view_rotation, face.view_rotation) < 0.05
    assert compute_geodesic_deg(frame.face.vehicle_rotation, face.vehicle_rotation) < 0.05


def test_read_recorded_frames_without_view_deg_derives_it_from_position(tracker, front, tmp_path):
    height_px, width_px = front.shape[:2]
    face = tracker.detect(transform_image(front, 1, (0.6 * width_px, 0), size_px=(2 * width_px, height_px))[0])[0]
    record = build_frame_record(0, face, DriverState())
    del record["face"]["view_deg"]
    (tmp_path / "trip.jsonl").write_bytes(encode_line(record))
    (frame,) = read_recorded_frames(tmp_path / "trip.jsonl")
    assert compute_geodesic_deg(face.rotation, face.view_rotation) > 10
    assert compute_geodesic_deg(frame.face.view_rotation, face.view_rotation) < 3


def test_read_recorded_frames_with_truncated_line_skips_it_and_warns(tmp_path, caplog):
    path = tmp_path / "trip.jsonl"
    path.write_text("\ufeff" + EMPTY_FRAME_LINE + '\n{"type": "status"}\n{"type": "fra\n' + EMPTY_FRAME_LINE, "utf-8")
    assert len(list(read_recorded_frames(path))) == 2
    assert "skipped: 1. The first is line 4" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "has no frames"),
        (b'{"type": "event", "t": 1}\n', "has no frames"),
        (b"clip,event\n" * 200, "line 1: JSON is malformed"),
        (EMPTY_FRAME_LINE.encode("utf-16"), "in UTF-8"),
        (json.dumps({"type": "frame", "t": 1, "face": {}}).encode(), "line 1: .*yaw_deg"),
    ],
)
def test_read_recorded_frames_with_invalid_file_names_cause(tmp_path, content, message):
    (tmp_path / "trip.jsonl").write_bytes(content)
    with pytest.raises(DmsError, match=f"trip.jsonl.*{message}"):
        list(read_recorded_frames(tmp_path / "trip.jsonl"))
