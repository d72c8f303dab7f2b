import math
import queue
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import pytest

from edge import DmsError
from edge.capture import open_source
from edge.capture.live import LiveSource
from edge.fileio.redaction import redact_credentials
from tests.mjpeg_server import PASSWORD, MjpegServer, encode_jpeg
from tests.support import SYSTEM_PYTHON, can_system_python_run, parse_records, run_dms, wait_until


class FakeCamera:
    """Replaces the hardware. Each queued number becomes a uniform image, and None becomes a failed read."""

    def __init__(self):
        self.is_released = False
        self._values = queue.Queue()
        self._is_unplugged = False

    def queue_frames(self, *values):
        for value in values:
            self._values.put(value)

    def unplug(self):
        """Make every read fail at once after the queued frames."""
        self._is_unplugged = True
        self._values.put(None)

    def read_image(self):
        value = None if self._is_unplugged and self._values.empty() else self._values.get()
        return None if value is None else np.full((4, 4), value, np.uint8)

    def release(self):
        self.is_released = True


class FakeVideoCapture(FakeCamera):
    def read(self):
        image = self.read_image()
        return image is not None, image

    def get(self, _):
        return 0.0

    def isOpened(self):  # noqa: N802
        return True


def open_fake_camera(camera, **options):
    return LiveSource(camera.read_image, "the camera", 30, camera.release, **options)


def test_live_source_with_slow_consumer_delivers_only_newest_frame():
    camera = FakeCamera()
    with closing(open_fake_camera(camera)) as source:
        frames = iter(source)
        camera.queue_frames(1)
        assert next(frames).t_s == 0
        camera.queue_frames(2, 3, 4)
        camera.unplug()
        wait_until(lambda: camera.is_released, "the camera to be released")
        newest = next(frames)
        assert newest.image[0, 0] == 4
        assert newest.t_s > 0
        with pytest.raises(DmsError, match="the camera has stopped"):
            next(frames)


def test_live_source_with_many_isolated_read_failures_keeps_delivering():
    camera = FakeCamera()
    with closing(open_fake_camera(camera)) as source:
        camera.queue_frames(*[1, None] * 500, 2)
        frames = iter(source)
        wait_until(lambda: next(frames).image[0, 0] == 2, "the frame after the failed reads")
        assert not camera.is_released
        camera.unplug()


@pytest.mark.parametrize(
    "corrupt",
    [lambda jpeg: jpeg[:100], lambda jpeg: jpeg[: len(jpeg) // 2], lambda _: b"x" * 500, lambda _: b""],
    ids=["truncated header", "truncated scan", "not a JPEG", "empty"],
)
def test_stream_with_one_corrupt_frame_continues_on_same_connection(corrupt):
    dark_jpeg, bright_jpeg = (encode_jpeg(np.tile(np.arange(64, dtype=np.uint8) + base, (48, 1))) for base in (0, 190))
    with closing(MjpegServer([dark_jpeg], fps=200)) as server, closing(open_source(server.url)) as source:
        frames = iter(source)
        next(frames)
        server.inserted_jpegs.append(corrupt(dark_jpeg))
        wait_until(lambda: not server.inserted_jpegs, "the corrupt frame to be sent")
        server.jpegs = [bright_jpeg]
        wait_until(lambda: next(frames).image.min() > 150, "a frame that follows the corrupt one")
    assert server.connection_count == 1


@pytest.mark.parametrize("jpegs", [None, [b"x" * 500]], ids=["closed", "only corrupt frames"])
def test_stream_that_dies_raises_without_waiting_for_stall_timeout(front, jpegs):
    with closing(MjpegServer([encode_jpeg(front)], fps=200)) as server, closing(open_source(server.url)) as source:
        next(iter(source))
        server.jpegs = jpegs
        with pytest.raises(DmsError, match="has stopped delivering frames"):
            wait_until(lambda: source.poll_frame(stall_timeout_s=math.inf) and False, "the stream to end")


def test_live_source_without_frames_times_out():
    camera = FakeCamera()
    with pytest.raises(DmsError, match="delivers no frames"):
        next(iter(open_fake_camera(camera, timeout_s=0.05)))
    camera.unplug()


def test_open_source_with_device_path_uses_v4l2(monkeypatch):
    capture = FakeVideoCapture()
    calls = []
    monkeypatch.setattr(cv2, "VideoCapture", lambda *args: calls.append(args) or capture)
    capture.queue_frames(7)
    capture.unplug()
    with closing(open_source("/dev/null")) as source:
        assert next(iter(source)).image[0, 0] == 7
    assert calls == [("/dev/null", cv2.CAP_V4L2)]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("987", "no camera at /dev/video987"),
        ("/dev/v4l/by-id/none", "no camera at /dev/v4l"),
        ("/dev/null", "cannot open /dev/null"),
        ("nosuchsrc ! appsink", "GStreamer|cannot open the pipeline"),
        ("nosuchsrc" + " key=value" * 50 + " ! appsink", "GStreamer|cannot open the pipeline"),
    ],
)
def test_open_source_with_missing_camera_raises(name, message):
    with pytest.raises(DmsError, match=message):
        open_source(name)


@pytest.mark.parametrize(
    "source",
    [
        "rtsp://admin:hunter2@cam/live",
        "rtsp://admin:a@b/hunter2! x@cam/live",
        "http://cam/video?user=admin&key=hunter2",
        "rtsp://cam/user=admin&password=hunter2&channel=1",
        "rtsp://cam/user=admin_password=hunter2_channel=1",
        "rtspsrc location=rtsp://admin:hunter2!x@cam/live ! appsink",
        'rtspsrc location=rtsp://cam/live user-pw="my hunter2" ! appsink',
        "rtsp:/admin:hunter2@cam/live",
        "admin:hunter2@cam/live",
        "rtsp//admin:hunter2@cam/live",
        "rtsp://cam:hunter2/live",
        "rtsp://cam/live;passwd=hunter2",
        "rtsp://cam/live?a=b@c&k=hunter2",
        "rtsp://admin:a?hunter2@cam/live",
    ],
)
def test_redact_credentials_removes_password_and_keeps_host(source):
    assert "hunter2" not in redact_credentials(source)
    assert "cam" in redact_credentials(source)


def test_redact_credentials_without_password_returns_url_unchanged():
    assert redact_credentials("rtsp://cam:8554/live") == "rtsp://cam:8554/live"


@pytest.mark.parametrize("leading_arguments", [[], ["demo"], ["demo", "--camera"]])
def test_usage_error_with_misplaced_url_redacts_password(leading_arguments):
    result = run_dms(*leading_arguments, "rtsp://admin:hunter2@cam/live")
    assert "***@cam/live" in result.stderr
    assert "hunter2" not in result.stderr


def test_dms_run_when_stream_ends_fails_and_keeps_records(tmp_path, front):
    jsonl_path = tmp_path / "out.jsonl"
    with closing(MjpegServer([encode_jpeg(front)], fps=50, max_frame_count=150)) as server:
        result = run_dms("run", server.url, "--jsonl", jsonl_path)
    assert result.returncode == 1
    assert "has stopped delivering frames" in result.stderr
    assert PASSWORD not in result.stderr
    assert all(record["face"] for record in parse_records(jsonl_path.read_text()))
    assert "camera_fault" in [event["event"] for event in parse_records(jsonl_path.read_text(), "event")]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_dms_run_on_stream_appends_records_and_exits_cleanly_on_signal(tmp_path, front, signal_number):
    jsonl_path = tmp_path / "out.jsonl"
    overlay_path = tmp_path / "out.mp4"
    jsonl_path.write_text('{"type": "earlier"}')
    with closing(MjpegServer([encode_jpeg(front)], fps=50)) as server:
        # If pytest runs as a background job, the child would otherwise inherit these signals as ignored.
        command = ["env", "--default-signal", sys.executable, "-m", "edge", "run", server.url]
        with subprocess.Popen([*command, "--jsonl", jsonl_path, "--overlay", overlay_path]) as process:
            try:
                wait_until(lambda: jsonl_path.read_text().count("\n") > 5, "six lines of output")
                process.send_signal(signal_number)
                assert process.wait(30) == 0
            finally:
                process.kill()
    first_record, second_record, *_ = parse_records(jsonl_path.read_text(), None)
    assert first_record["type"] == "earlier"
    assert second_record["type"] == "frame"
    assert len(list(open_source(str(overlay_path)))) >= 4


@pytest.mark.slow
def test_open_source_with_rtsp_url_delivers_trackable_frames(tmp_path, tracker, front):
    if not can_system_python_run("import gi; gi.require_version('GstRtspServer', '1.0')"):
        pytest.skip("needs Debian's python3-gi and gir1.2-gst-rtsp-server-1.0")
    cv2.imwrite(str(tmp_path / "face.jpg"), front)
    command = [SYSTEM_PYTHON, Path(__file__).with_name("rtsp_server.py"), tmp_path / "face.jpg"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            with closing(open_source(server.stdout.readline().strip())) as source:
                faces = [tracker.update(*frame) for frame, _ in zip(source, range(10), strict=False)]
        finally:
            server.kill()
    assert [face.eye_states for face in faces] == [("open", "open")] * 10
