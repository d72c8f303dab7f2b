"""The sources that wrap another source: pacing, replay and reconnection."""

import itertools
import time
from contextlib import closing

import numpy as np
import pytest

from edge.capture import Frame, Source, open_source
from edge.capture.paced import PacedSource
from edge.capture.reconnecting import ReconnectingSource
from edge.capture.replay import ReplaySource
from tests.mjpeg_server import PASSWORD, MjpegServer, encode_jpeg
from tests.support import PORTRAIT_CLIP, wait_until


class StubRecording(Source):
    fps = 20.0

    def __init__(self, *times_s):
        self._times_s = times_s

    def __iter__(self):
        return (Frame(np.zeros((4, 4), np.uint8), t_s) for t_s in self._times_s)


def test_paced_source_during_long_gap_yields_empty_ticks():
    start_s = time.monotonic()
    ticks = list(PacedSource(StubRecording(0, 0.6)).iter_ticks())
    assert time.monotonic() - start_s >= 0.6
    assert [tick.t_s for tick in ticks if tick.image is not None] == [0, 0.6]
    assert any(tick.image is None for tick in ticks)


def test_paced_source_without_catch_up_keeps_frame_interval_after_delay():
    frames = iter(PacedSource(StubRecording(0, 0.05, 0.1), catch_up=False))
    next(frames)
    time.sleep(0.15)
    start_s = time.monotonic()
    assert len(list(frames)) == 2
    assert time.monotonic() - start_s >= 0.049


@pytest.mark.parametrize(("loop", "expected_times_s"), [(False, [0, 0.05]), (True, [0, 0.05, 0.1, 0.15, 0.2])])
def test_replay_source_repeats_only_with_loop_and_timestamps_increase(loop, expected_times_s):
    frames = itertools.islice(ReplaySource(lambda: StubRecording(0, 0.05), loop), 5)
    assert [frame.t_s for frame in frames] == pytest.approx(expected_times_s)


def test_reconnecting_source_after_disconnect_reports_problem_and_resumes(front):
    jpegs = [encode_jpeg(front)]
    problems = []
    with (
        closing(MjpegServer(jpegs)) as server,
        closing(ReconnectingSource(lambda: open_source(server.url), problems.append)) as source,
    ):
        source.start()
        ticks = source.iter_ticks()
        wait_until(lambda: next(ticks).image is not None, "the first frame")
        assert problems == [None]
        server.jpegs = None
        wait_until(lambda: next(ticks).image is None and problems[-1], "the disconnection to be reported")
        assert "has stopped delivering frames" in problems[1]
        server.jpegs = jpegs
        wait_until(lambda: next(ticks).image is not None, "a frame after the reconnection")
    assert problems[-1] is None
    assert PASSWORD not in str(problems)


def raise_error_with_password():
    raise RuntimeError(PASSWORD)


@pytest.mark.parametrize(
    ("open_camera", "expected_problem"),
    [
        (raise_error_with_password, "cannot open the camera: RuntimeError"),
        (lambda: open_source(str(PORTRAIT_CLIP)), "the source is a recording"),
    ],
)
def test_reconnecting_source_when_open_fails_reports_problem_without_password(open_camera, expected_problem):
    problems = []
    with closing(ReconnectingSource(open_camera, problems.append)) as source:
        source.start()
        wait_until(lambda: problems, "a problem")
    assert problems[0].startswith(expected_problem)
    assert PASSWORD not in problems[0]
