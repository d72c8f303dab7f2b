"""Fault injection: after each kind of failure, no stored event is lost and the daemon recovers."""

import fcntl
import multiprocessing
import os
import random
import signal
import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path

import cv2
import pytest

from edge import FaceTracker
from edge.backends.base import BackendError
from edge.cli import main
from edge.fileio.video_writer import write_video
from tests.edge.daemon.harness import EYES_CLOSED_S, filter_events, find_free_port
from tests.environments import require_programs
from tests.mjpeg_server import PASSWORD
from tests.support import FRONT_S, ROOT, SYSTEM_PYTHON, can_system_python_run, transform_image, wait_until

pytestmark = pytest.mark.slow


def collect_ids(events):
    return {event["id"] for event in events}


def test_daemon_killed_at_fifty_random_times_loses_no_event(harness, broker, portrait_at):
    clip_path = harness.directory / "drive.avi"
    with write_video(clip_path, 60, (640, 480)) as append_frame:
        for index in range(120):  # Every 40 frames contain a blink and then a microsleep.
            are_eyes_closed = index % 40 in (*range(2, 6), *range(16, 38))
            image, _ = transform_image(portrait_at(EYES_CLOSED_S if are_eyes_closed else FRONT_S), 1, (index, 0))
            append_frame(image)
    harness.write_config(
        camera={"source": str(clip_path), "loop": True}, mqtt={"url": broker.url}, rules={"microsleep_s": 0.3}
    )
    # Each daemon is forked from a process that has done the imports, which would otherwise dominate the test's time.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["edge.daemon.process", "edge.daemon.sinks.mqtt", "edge.cli.run"])
    rng = random.Random(0)
    stored = []
    for index in range(50):
        process = context.Process(target=main.main, args=(["daemon", "--config", str(harness.config_path)],))
        process.start()
        is_killed_while_starting = index % 5 == 0
        if not is_killed_while_starting:
            wait_until(lambda: harness.get_status().get("frames"), "the first frame")
        time.sleep(rng.uniform(0, 0.1 if is_killed_while_starting else 0.9))
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        if index:
            previously_stored = stored
            stored = harness.read_stored_records()
            assert stored[: len(previously_stored)] == previously_stored
            assert collect_ids(broker.events) <= collect_ids(stored)
    wait_until(lambda: broker.get_payloads("online")[-1] is False, "the last will")

    harness.start_in_process(mqtt={"url": broker.url})
    harness.wait_for_status(attention="attentive", backlog=0)
    final = harness.read_stored_records()
    assert final[: len(stored)] == stored
    wait_until(lambda: len(broker.events) >= len(final), "the delivery of every event")
    assert broker.events[: len(final)] == final
    assert len(final) > 50
    assert "interrupted" in {event["reason"] for event in final}
    assert len(filter_events(final, "microsleep")) == len(filter_events(final, "microsleep", "end"))
    with closing(sqlite3.connect(harness.store_path)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@pytest.mark.parametrize("version", ["5", "3.1.1"])
def test_daemon_after_broker_outage_delivers_backlog(harness, camera, broker, version):
    camera.set_scene("blinking")
    harness.start_in_process(mqtt={"url": broker.url, "version": version})
    wait_until(lambda: broker.events, "the first event")
    broker.close()
    wait_until(lambda: harness.get_status()["backlog"] > 12, "a backlog")
    assert "Events are queued in the store" in harness.get_problem("mqtt")
    broker.start()
    camera.set_scene("awake")
    wait_until(
        lambda: harness.wait_for_status(backlog=0) and broker.events == harness.read_stored_records(),
        "the delivery of every event",
    )
    assert harness.get_problem("mqtt") is None


def test_daemon_with_full_disk_keeps_alerting_and_stores_events_later(harness, camera, broker):
    require_programs("unshare")
    if os.geteuid() or subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("needs root, to mount a small disk")
    (mount_point := harness.directory / "disk").mkdir()
    prefix = ["unshare", "--mount", "sh", "-ec", 'mount -t tmpfs -o size=1m none "$0"; exec "$@"', mount_point]
    harness.start_in_process(
        command_prefix=prefix, store={"path": str(mount_point / "events.db")}, mqtt={"url": broker.url}
    )
    disk_directory = Path(f"/proc/{harness.process.pid}/root{mount_point}")
    received = harness.collect_records()
    with pytest.raises(OSError, match="No space"):
        (disk_directory / "filler").write_bytes(bytes(1 << 20))
    camera.set_scene("blinking")
    assert "disk is full" in wait_until(lambda: harness.get_problem("store"), "a store problem")
    camera.set_scene("asleep")
    wait_until(lambda: filter_events(received, "microsleep"), "a microsleep on the socket")
    wait_until(lambda: filter_events(broker.events, "microsleep"), "a microsleep at the broker")
    camera.set_scene("awake")
    harness.wait_for_status(attention="attentive")
    (disk_directory / "filler").unlink()
    wait_until(lambda: harness.get_problem("store") is None, "the store to recover")
    harness.wait_for_status(backlog=0, discarded=0)
    # The files are copied because SQLite would resolve the path to the directory outside the mount namespace.
    for path in disk_directory.glob("events.db*"):
        (harness.directory / path.name).write_bytes(path.read_bytes())
    wait_until(lambda: broker.events == harness.read_stored_records(), "the delivery of every event")
    assert collect_ids(filter_events(received, "blink")) <= collect_ids(harness.read_stored_records())


def test_daemon_with_stalled_consumers_keeps_alerting(harness, camera):
    read_descriptor, write_descriptor = os.pipe()
    os.write(write_descriptor, bytes(fcntl.fcntl(write_descriptor, fcntl.F_SETPIPE_SZ, 4096)))  # Fill the log's pipe.
    with closing(os.fdopen(read_descriptor)), closing(os.fdopen(write_descriptor, "w")) as log:
        harness.start_in_process(
            {"PYTHONUNBUFFERED": ""},
            stderr=log,
            hook={"command": ["sleep", "600"]},
            mqtt={"url": f"mqtt://127.0.0.1:{find_free_port()}"},
        )
        stalled_clients = [harness.connect_client() for _ in range(5)]
        received = harness.collect_records()
        wait_until(lambda: len(received) > 200, "more records than a socket buffer holds")
        camera.set_scene("asleep")
        wait_until(lambda: filter_events(received, "microsleep"), "a microsleep on the socket")
        wait_until(lambda: filter_events(harness.read_stored_records(), "microsleep"), "a microsleep in the store")
        # A client that resumes reading has missed frames but no event, and gets only complete lines.
        with stalled_clients[0].makefile("rb") as lines:
            earlier_lines = list(iter(lambda: b"microsleep" not in (line := lines.readline()) and line, False))
        assert all(line.startswith(b'{"type"') for line in earlier_lines)
        assert len(earlier_lines) < len(received) - 30
        harness.process.terminate()
        assert harness.process.wait(30) == 0


@pytest.mark.parametrize(
    ("scene", "cause"),
    [("disconnected", "no_frames"), ("silent", "no_frames"), ("frozen", "frozen"), ("black", "black")],
)
def test_daemon_with_failed_stream_reports_fault_and_recovers(harness, camera, scene, cause):
    harness.start_in_process()
    harness.wait_for_status(attention="attentive")
    received = harness.collect_records()
    camera.set_scene(scene)
    (fault,) = wait_until(lambda: filter_events(received, "camera_fault"), "a camera fault")
    assert fault["reason"] == cause
    assert 1.9 < fault["t"] - fault["onset_t"] < 2.8
    harness.wait_for_status(mode="fault", attention="unknown")
    if scene == "disconnected":
        wait_until(lambda: camera.connection_count > 4, "repeated reconnections")
        assert camera.connection_count < 9  # The backoff limits the rate.
        assert "***@127.0.0.1" in harness.get_problem("camera")
    elif scene != "black":
        wait_until(lambda: camera.connection_count > 1, "a reconnection")
    camera.set_scene("awake")
    harness.wait_for_status(mode="monitoring", attention="attentive")
    assert PASSWORD not in harness.read_log() + str(received)


def test_daemon_with_rtsp_camera_absent_at_start_and_rebooted_connects_each_time(harness, front):
    if not can_system_python_run("import gi; gi.require_version('GstRtspServer', '1.0')"):
        pytest.skip("needs Debian's python3-gi and gir1.2-gst-rtsp-server-1.0")
    for index in range(4):
        image, _ = transform_image(front, 1, (2 * index, 0))
        cv2.imwrite(str(harness.directory / f"{index}.jpg"), image)
    port = find_free_port()
    command = [SYSTEM_PYTHON, ROOT / "tests/edge/capture/rtsp_server.py", harness.directory / "%d.jpg", str(port)]
    harness.start_in_process(camera={"source": f"rtsp://admin:{PASSWORD}@127.0.0.1:{port}/cab"})
    for _ in range(2):
        harness.wait_for_status(mode="fault")
        with subprocess.Popen(command) as server:
            try:
                harness.wait_for_status(mode="monitoring", attention="attentive")
            finally:
                server.kill()
    assert PASSWORD not in harness.read_log()


def test_daemon_with_inference_error_rebuilds_tracker_and_reports_fault(harness, monkeypatch):
    used_trackers = set()
    failing_trackers = set()
    do_all_fail = False
    real_update = FaceTracker.update

    def update_or_raise(tracker, *arguments):
        used_trackers.add(tracker)
        if do_all_fail or tracker in failing_trackers:
            raise BackendError("the GPU is lost")
        return real_update(tracker, *arguments)

    monkeypatch.setattr(FaceTracker, "update", update_or_raise)
    harness.start_in_thread()
    harness.wait_for_status(attention="attentive")
    failing_trackers.update(used_trackers)  # Only a new tracker will work.
    wait_until(lambda: harness.get_problem("inference"), "an inference problem")
    wait_until(lambda: not harness.get_problem("inference"), "inference to recover")
    do_all_fail = True
    assert "the GPU is lost" in harness.wait_for_status(mode="fault", attention="unknown")["health"]["inference"]
    do_all_fail = False
    harness.wait_for_status(mode="monitoring", attention="attentive")
    assert filter_events(harness.read_stored_records(), "camera_fault")[-1]["reason"] == "inference"
