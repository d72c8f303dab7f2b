import os
import pty
import shutil
import subprocess
import sys
from contextlib import suppress

import cv2
import pytest

from edge.capture import open_source
from tests.support import ASLEEP_S, FRONT_S, LEFT_S, PORTRAIT_CLIP, RIGHT_S, parse_records, run_dms

DEMO_FRAME_COUNT = 696
# The labels of the simulator's `demo` scenario.
DEMO_SPANS_S = {"yawn": (7.0, 10.5), "long_distraction": (12.5, 16.7), "microsleep": (19.2, 21.2)}
PORTRAIT_FRAME_COUNT = 315


def test_demo_raises_its_scripted_events_and_writes_no_files(tmp_path):
    result = run_dms("demo", "--jsonl", "-", cwd=tmp_path)
    assert result.returncode == 0
    assert f"in {DEMO_FRAME_COUNT} (100.0%)" in result.stderr
    starts = [event for event in parse_records(result.stdout, "event") if event["phase"] == "start"]
    assert any(event["event"] == "blink" for event in starts)
    starts = [event for event in starts if event["event"] != "blink"]
    assert [event["event"] for event in starts] == list(DEMO_SPANS_S)
    for event in starts:
        start_s, end_s = DEMO_SPANS_S[event["event"]]
        assert start_s < event["t"] < end_s
    assert not list(tmp_path.iterdir())


def test_run_tracks_every_frame_and_writes_no_files(tmp_path):
    result = run_dms("run", PORTRAIT_CLIP, "--jsonl", "-", cwd=tmp_path)
    assert result.returncode == 0
    frames = parse_records(result.stdout)
    assert len(frames) == PORTRAIT_FRAME_COUNT
    assert all(frame["face"] for frame in frames)
    front, left, right, asleep = (frames[round(t_s * 30)]["face"] for t_s in (FRONT_S, LEFT_S, RIGHT_S, ASLEEP_S))
    assert right["yaw_deg"] + 25 < front["yaw_deg"] < left["yaw_deg"] - 25
    assert max(front["eyes_closed"]) < 0.5 < min(asleep["eyes_closed"])
    assert asleep["roll_deg"] == pytest.approx(14, abs=3)
    assert len(front["landmarks"]) == 68
    assert len(front["box"]) == 4
    assert len(front["position_mm"]) == 3
    assert result.stderr.count("field of view") == 1
    assert "in 315 (100.0%)" in result.stderr
    assert not list(tmp_path.iterdir())


def test_run_with_jsonl_and_overlay_writes_every_frame(tmp_path):
    result = run_dms(
        "run", PORTRAIT_CLIP, "--jsonl", "out.jsonl", "--overlay", "out.mp4", "--filter", "kalman", cwd=tmp_path
    )
    assert result.returncode == 0
    assert result.stdout == ""
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.jsonl", "out.mp4"]
    assert len(parse_records((tmp_path / "out.jsonl").read_text())) == PORTRAIT_FRAME_COUNT
    assert len(list(open_source(str(tmp_path / "out.mp4")))) == PORTRAIT_FRAME_COUNT


def test_run_on_terminal_shows_status_line_and_summary():
    reader_fd, terminal_fd = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    process = subprocess.Popen(
        [sys.executable, "-m", "edge", "run", PORTRAIT_CLIP], stderr=terminal_fd, env=environment
    )
    os.close(terminal_fd)
    terminal_output = b""
    with suppress(OSError):  # reading a pseudoterminal raises EIO once the other end is closed
        while chunk := os.read(reader_fd, 4096):
            terminal_output += chunk
    os.close(reader_fd)
    assert process.wait() == 0
    assert b"eyes open" in terminal_output
    assert b"frames  315" in terminal_output


def test_demo_when_reader_closes_pipe_prints_no_error():
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-m", "edge", "demo", "--jsonl", "-"], stdout=pipe, stderr=pipe) as process:
        process.stdout.readline()
        process.stdout.close()
        errors = process.stderr.read()
    assert b"Error" not in errors
    assert b"error" not in errors


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["missing.mp4"], "'missing.mp4' is not a file"),
        (["empty.mp4"], "is empty"),
        (["corrupt.mp4"], "damaged"),
        (["clip.mp4", "--models", "missing"], "not a model bundle"),
        (["clip.mp4", "--camera", "missing.yaml"], "No such file"),
        (["clip.mp4", "--overlay", "clip.mp4"], "would overwrite"),
        ([".", "--overlay", "1.png"], "would overwrite"),
        (["clip.mp4", "--overlay", "out.gif"], ".mp4"),
        (["clip.mp4", "--overlay", "missing/out.mp4"], "cannot write"),
    ],
)
def test_run_with_invalid_input_prints_one_error_and_changes_no_file(tmp_path, args, message):
    shutil.copy(PORTRAIT_CLIP, tmp_path / "clip.mp4")
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "corrupt.mp4").write_bytes(PORTRAIT_CLIP.read_bytes()[:5000])
    (tmp_path / "out.jsonl").write_text("previous output")
    files_before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = run_dms("run", *args, "--jsonl", "out.jsonl", cwd=tmp_path)
    assert result.returncode == 1
    (line,) = [line for line in result.stderr.splitlines() if "field of view" not in line]
    assert line.startswith("dms: error: ")
    assert message in line
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == files_before


def test_run_that_fails_midway_keeps_partial_and_previous_outputs(tmp_path, front):
    cv2.imwrite(str(tmp_path / "1.png"), front)
    (tmp_path / "2.png").write_text("broken")
    (tmp_path / "out.jsonl").write_text("previous output")
    result = run_dms("run", tmp_path, "--jsonl", tmp_path / "out.jsonl", "--overlay", tmp_path / "out.mp4")
    assert result.returncode == 1
    assert "2.png" in result.stderr
    assert "out.partial.jsonl" in result.stderr
    assert (tmp_path / "out.jsonl").read_text() == "previous output"
    assert len(parse_records((tmp_path / "out.partial.jsonl").read_text())) == 1
    assert len(list(open_source(str(tmp_path / "out.partial.mp4")))) == 1


def test_demo_with_full_disk_names_the_file():
    result = run_dms("demo", "--jsonl", "/dev/full")
    assert result.returncode == 1
    assert "cannot write /dev/full: No space left" in result.stderr
