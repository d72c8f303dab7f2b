from dataclasses import replace

import numpy as np
import pytest

from edge.capture import Frame, open_source
from edge.monitoring.engine import DriverState
from edge.outputs.jsonl import build_frame_record
from edge.outputs.overlay import annotate_frame, open_overlay_output


def test_frame_record_unseen_eye_is_null(tracker, front):
    face = replace(tracker.detect(front)[0], eyes_closed=(0.01, 0.02), eyes_visible=(0.3, 0.9))
    record = build_frame_record(1.0, face, DriverState())["face"]
    assert record["eyes_closed"] == [None, 0.02]
    assert record["irises"][0] is None
    assert record["irises"][1] == pytest.approx(face.irises[1], abs=0.06)


def test_eye_states_nan_probabilities_are_unseen(tracker, front):
    face = replace(tracker.detect(front)[0], eyes_closed=(np.nan, 0.0), eyes_visible=(1.0, np.nan))
    assert face.eye_states == ("unseen", "unseen")


def test_frame_record_without_face_has_null_face():
    record = build_frame_record(4.2, None, DriverState())
    assert record.pop("driver")["attention"] == "unknown"
    assert record == {"type": "frame", "t": 4.2, "face": None}


def test_annotate_frame_draws_landmarks_on_copy(tracker, front):
    face = tracker.detect(front)[0]
    original = front.copy()
    x_px, y_px = face.landmarks[4].round().astype(int)
    annotated = annotate_frame(Frame(front, 0), face, DriverState())
    assert annotated[y_px - 1 : y_px + 2, x_px - 1 : x_px + 2].max() > 200
    assert np.array_equal(front, original)


def test_annotate_frame_with_alert_draws_banner(front):
    without_alert = annotate_frame(Frame(front, 0), None, DriverState())
    with_alert = annotate_frame(Frame(front, 0), None, DriverState(alerts=("sleep",)))
    assert without_alert[2, -1].tolist() == front[2, -1].tolist()
    assert with_alert[2, -1].tolist() == [70, 70, 255]


@pytest.mark.parametrize("suffix", [".mp4", ".avi", ".MKV"])
def test_overlay_mixed_sizes_and_time_gap_keeps_size_and_timing(tmp_path, suffix):
    sizes = [(101, 151), (300, 90, 3), (40, 40), (101, 151)]
    times_s = [0, 0.1, 0.2, 1.0]
    frames = [Frame(np.full(size, 128, np.uint8), t_s) for size, t_s in zip(sizes, times_s, strict=True)]
    with open_overlay_output(tmp_path / f"out{suffix}", 10, frames[0]) as write_frame:
        for frame in frames:
            write_frame(frame, None, DriverState())
    assert [frame.image.shape for frame in open_source(str(tmp_path / f"out{suffix}"))] == [(102, 152, 3)] * 11
