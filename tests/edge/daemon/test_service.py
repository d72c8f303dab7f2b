"""The whole daemon, through the interfaces that systemd and users have."""

import json
import signal
import subprocess
import sys
import threading
import time
import urllib.request
from pathlib import Path

import pytest

from edge import FaceTracker
from edge.daemon import sd_notify
from tests.edge.daemon.harness import filter_events, find_free_port, start_thread
from tests.support import PORTRAIT_CLIP, parse_records, run_dms, wait_until


def test_daemon_on_sleep_alert_notifies_every_output_and_stops_cleanly(harness, camera, broker, subtests):
    """The outputs share one daemon, because starting it and reaching the alert takes several seconds."""
    pytest.importorskip("prometheus_client")
    hook_log = harness.directory / "hook.log"
    metrics_port = find_free_port()
    harness.start_in_process(
        harness.listen_as_systemd(),
        mqtt={"url": broker.url, "topic": "fleet/7"},
        hook={"command": ["sh", "-c", 'echo "$DMS_NAME $DMS_ALERT $DMS_LEVEL$NOTIFY_SOCKET" >> "$0"', str(hook_log)]},
        metrics={"port": metrics_port},
    )
    harness.wait_for_status(attention="attentive")
    received = harness.collect_records()
    camera.set_scene("asleep")
    (sleep_event,) = wait_until(lambda: filter_events(received, "sleep"), "a sleep event")

    with subtests.test("the socket sends the event before the frame that triggered it"):
        later_frames = wait_until(
            lambda: [record for record in received[received.index(sleep_event) :] if record["type"] == "frame"],
            "a frame record",
        )
        assert later_frames[0]["t"] == sleep_event["t"]
        assert later_frames[0]["driver"]["alerts"] == ["sleep", "microsleep"]
    with subtests.test("the broker and the store get the same event"):
        assert wait_until(lambda: filter_events(broker.events, "sleep"), "the event at the broker") == [sleep_event]
        assert filter_events(harness.read_stored_records(), "sleep") == [sleep_event]
    with subtests.test("the hook runs with the alert"):
        wait_until(lambda: "cab sleep 3\n" in hook_log.read_text(), "the hook to run")
    with subtests.test("the VSS signals show a warning"):
        wait_until(lambda: broker.get_payloads("vss")[-1]["Vehicle.ADAS.DMS.IsWarning"], "the VSS warning")
        assert broker.get_payloads("vss")[-1]["Vehicle.Driver.IsEyesOnRoad"] is None
    with subtests.test("the metrics show the alert, on loopback only"):
        metrics = urllib.request.urlopen(f"http://127.0.0.1:{metrics_port}/metrics").read().decode().splitlines()
        assert 'dms_alert{event="sleep"} 1.0' in metrics
        assert 'dms_events_total{event="microsleep"} 1.0' in metrics
        assert f"0100007F:{metrics_port:04X} 00000000:0000 0A" in Path("/proc/net/tcp").read_text()
    with subtests.test("dms status lists the alerts"):
        assert "sleep, microsleep" in run_dms("status", harness.config_path).stdout

    harness.process.terminate()
    assert harness.process.wait(30) == 0

    with subtests.test("the broker gets the end event and the offline message"):
        end_events = wait_until(lambda: filter_events(broker.events, "sleep", "end"), "the end event")
        assert end_events[0]["reason"] == "stopped"
        wait_until(lambda: len(broker.get_payloads("online")) > 1, "the offline message")
        assert broker.get_payloads("online") == [True, False]
        expected_topics = {f"fleet/7/{subtopic}" for subtopic in ("events", "vss", "status", "online")}
        assert {topic for topic, _ in broker.messages} == expected_topics
    with subtests.test("the hook's first and last runs have no alert"):
        hook_calls = hook_log.read_text().splitlines()
        assert hook_calls[0] == "cab none 0"
        assert hook_calls[-1] == "cab none 0"
    with subtests.test("systemd gets its notifications in order"):
        keys = [line.partition("=")[0] for line in harness.notifications if not line.startswith("STATUS")]
        assert list(dict.fromkeys(keys)) == ["EXTEND_TIMEOUT_USEC", "READY", "WATCHDOG", "STOPPING"]
    with subtests.test("other users cannot access the store"):
        assert harness.store_path.stat().st_mode & 0o007 == 0
    with subtests.test("the socket is removed"):
        assert not harness.socket_path.exists()
        assert "no daemon is listening" in run_dms("status", harness.config_path).stderr


@pytest.mark.slow
def test_daemon_replay_with_wall_clock_jumps_gives_same_events_as_dms_run(harness, monkeypatch):
    real_time = time.time
    offsets_s = iter([86_400, -3e7, 0, 3600] * 1000)
    monkeypatch.setattr(time, "time", lambda: real_time() + next(offsets_s, 0))
    harness.start_in_thread(camera={"source": str(PORTRAIT_CLIP)}, rules={"microsleep_s": 1.4})
    wait_until(lambda: not harness.socket_path.exists(), "the recording to end")
    result = run_dms("run", PORTRAIT_CLIP, "--config", harness.config_path, "--precision", "fp32", "--jsonl", "-")
    expected = parse_records(result.stdout, "event")
    stored = harness.read_stored_records()
    assert [{key: event[key] for key in expected[0]} for event in stored] == expected
    assert filter_events(expected, "microsleep")[0]["t"] == pytest.approx(9.2, abs=0.15)
    assert len({event["time"].partition("T")[0] for event in stored}) > 1


def test_reload_applies_valid_config_and_keeps_previous_on_invalid_config(harness, camera):
    environment = harness.listen_as_systemd(f"@edge-dms-test-{harness.directory.name}")
    harness.start_in_process(environment, rules={"microsleep_s": 2.5})
    received = harness.collect_records()

    def reload_config(**sections):
        """Write `sections`, send SIGHUP, and return the health after the reload."""
        harness.write_config(**sections)
        ready_count = harness.notifications.count("READY=1")
        harness.process.send_signal(signal.SIGHUP)
        wait_until(lambda: harness.notifications.count("READY=1") > ready_count, "the reload to finish")
        return harness.get_status()["health"]

    def measure_microsleep_delay_s():
        camera.set_scene("awake")
        harness.wait_for_status(attention="attentive")
        previous_count = len(filter_events(received, "microsleep"))
        camera.set_scene("asleep")
        event = wait_until(lambda: filter_events(received, "microsleep")[previous_count:], "a new microsleep")[0]
        return event["t"] - event["onset_t"]

    wait_until(lambda: "READY=1" in harness.notifications, "READY=1")
    health = reload_config(rules={"microsleep_s": 0.5, "slep_s": 2})
    assert "Did you mean sleep_s?" in health["configuration"]
    health = reload_config(rules={"microsleep_s": 0.5}, hook={"command": ["/no/such/buzzer"]})
    assert "the previous settings remain" in health["configuration"]
    assert measure_microsleep_delay_s() > 2.4

    health = reload_config(rules={"microsleep_s": 0.5}, hook={"command": ["true"]}, seat="left")
    assert health["configuration"] is None
    assert health["hook"] is None
    assert measure_microsleep_delay_s() < 2
    assert camera.connection_count == 1
    assert harness.get_status()["driver_choice"] == "seat"

    health = reload_config(camera={"source": camera.url + "2"}, tracker={"filter": "none"})
    assert "need a restart" in health["configuration"]
    assert "hook" not in health
    wait_until(lambda: camera.connection_count == 2, "a connection to the new source")
    frame_count = harness.get_status()["frames"]
    wait_until(lambda: harness.get_status()["frames"] > frame_count + 5, "frames from the new source")
    times_s = [record["t"] for record in received if record["type"] == "frame"]
    assert times_s == sorted(times_s)
    assert "RELOADING=1" in harness.notifications


def test_notifier_extends_timeout_during_slow_start_and_stops_pings_during_stall(harness, monkeypatch):
    for key, value in harness.listen_as_systemd().items():
        monkeypatch.setenv(key, value)
    may_build = threading.Event()
    may_update = threading.Event()
    may_update.set()
    real_update = FaceTracker.update
    monkeypatch.setattr(sd_notify, "EXTENSION_INTERVAL_S", 0.05)
    monkeypatch.setattr(
        "edge.config.FaceTracker", lambda *args, **kwargs: may_build.wait() and FaceTracker(*args, **kwargs)
    )
    monkeypatch.setattr(FaceTracker, "update", lambda *args: may_update.wait() and real_update(*args))
    start_up_thread = start_thread(harness.start_in_thread)
    try:
        wait_until(lambda: harness.notifications.count("EXTEND_TIMEOUT_USEC=30000000") > 5, "timeout extensions")
        assert "READY=1" not in harness.notifications
        assert "WATCHDOG=1" not in harness.notifications
        harness.wait_for_status(mode="starting")
        may_build.set()
        start_up_thread.join()
        harness.wait_for_status(attention="attentive")
        may_update.clear()
        assert harness.wait_for_status(mode="fault", attention="unknown")["health"]["loop"]
        ping_count = harness.notifications.count("WATCHDOG=1")
        assert ping_count > 0
        time.sleep(0.5)
        assert harness.notifications.count("WATCHDOG=1") == ping_count
    finally:
        may_build.set()
        may_update.set()
    wait_until(lambda: harness.notifications.count("WATCHDOG=1") > ping_count, "the pings to resume")


def test_client_commands_with_default_paths_find_daemon_by_name(harness, camera, monkeypatch, subtests):
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(harness.directory / "run"))
    monkeypatch.setenv("XDG_STATE_HOME", str(harness.directory / "state"))
    assert "no daemon named cab is running" in run_dms("status", "cab").stderr
    harness.socket_path = harness.directory / "run/edge-dms/cab/dms.sock"
    harness.store_path = harness.directory / "state/edge-dms/cab/events.db"
    camera.set_scene("asleep")
    harness.start_in_process(socket=None, store={})
    harness.wait_for_status(severity="warning")

    with subtests.test("standby and resume are applied and stored"):
        assert run_dms("standby", "cab").stdout.startswith("cab          standby (command)")
        assert harness.get_status()["driver"]["alerts"] == []
        assert json.loads(run_dms("resume", "cab", "--json").stdout)["mode"] == "monitoring"
        wait_until(lambda: len(harness.read_stored_records("sample")) >= 3, "three samples")
        first_samples = harness.read_stored_records("sample")[:3]
        assert [sample["driver"]["standby"] for sample in first_samples] == [None, "command", None]
    with subtests.test("a second daemon is refused, but --check is not"):
        second_daemon = run_dms("daemon", "--config", harness.config_path)
        assert second_daemon.returncode == 1
        assert "another daemon is using" in second_daemon.stderr
        assert run_dms("daemon", "--config", harness.config_path, "--check").returncode == 0
    with subtests.test("an invalid command gets an error record"):
        with harness.connect_client().makefile("rwb") as lines:
            lines.write(b"\xff{invalid\n")
            lines.flush()
            wait_until(lambda: json.loads(lines.readline())["type"] == "error", "an error record")
        assert harness.get_status()["mode"] == "monitoring"


def test_daemon_terminated_while_starting_exits_cleanly(harness):
    harness.write_config()
    code = (
        "import time, edge.cli.main, edge.config\n"
        "edge.config.FaceTracker = lambda *args, **kwargs: time.sleep(600)\n"
        "exit(edge.cli.main.main())"
    )
    command = [sys.executable, "-c", code, "daemon", "--config", harness.config_path]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            harness.wait_for_status(mode="starting")
        finally:
            process.terminate()
        assert process.wait(30) == 0
        assert "Traceback" not in process.stderr.read()
