"""A daemon under test and the real servers that it connects to, all on loopback or in a temporary directory."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, closing, suppress

import cv2
import numpy as np
import pytest
import yaml

from edge.daemon import client
from edge.daemon.service import Daemon
from edge.errors import DmsError
from edge.eventstore import read_records
from tests.mjpeg_server import MjpegServer, encode_jpeg
from tests.support import ROOT, wait_until

TIMEOUT_S = 60
EYES_CLOSED_S = 0.95  # the time of a blink in the portrait clip


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def start_thread(target):
    thread = threading.Thread(target=target, daemon=True)
    thread.start()
    return thread


def filter_events(records, event, phase="start"):
    return [record for record in list(records) if record.get("event") == event and record.get("phase") == phase]


class SceneCamera(MjpegServer):
    """Streams one of `images`, selected by name, with sensor noise. It starts with "awake".

    The other scenes are "blinking", "frozen" (one frame without noise), "silent" (no data) and "disconnected".
    """

    def __init__(self, **images):
        rng = np.random.default_rng(0)

        def encode_noisy_frames(image):
            small = cv2.resize(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), (320, 240), interpolation=cv2.INTER_AREA)
            noisy = ((small + rng.normal(0, 2, small.shape)).clip(0, 255).astype(np.uint8) for _ in range(4))
            return [encode_jpeg(frame) for frame in noisy]

        scenes = {name: encode_noisy_frames(image) for name, image in images.items()}
        self._scenes = scenes | {
            "blinking": scenes["asleep"] + 2 * scenes["awake"],
            "frozen": scenes["awake"][:1],
            "silent": [],
            "disconnected": None,
        }
        super().__init__(scenes["awake"])

    def set_scene(self, name):
        self.jpegs = self._scenes[name]


class MosquittoBroker:
    """Mosquitto, with a subscriber whose session persists across the broker's restarts.

    `listener_settings` are configuration lines for the listener at `url`. The subscriber uses a separate listener.
    """

    def __init__(self, directory, *listener_settings):
        pytest.importorskip("paho.mqtt")
        if not (program := shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")):
            pytest.skip("needs mosquitto")
        self.port = find_free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.messages = []  # (topic, payload)
        self._subscriber_port = find_free_port()
        lines = [
            *(["user root"] if os.geteuid() == 0 else []),
            "per_listener_settings true",
            "persistence true",
            f"persistence_location {directory}/",
            "max_queued_messages 0",
            f"listener {self._subscriber_port} 127.0.0.1",
            "allow_anonymous true",
            f"listener {self.port} 127.0.0.1",
            *(listener_settings or ["allow_anonymous true"]),
        ]
        (directory / "mosquitto.conf").write_text("\n".join(lines) + "\n")
        self._command = [program, "-c", directory / "mosquitto.conf"]
        self.start()

    def start(self):
        from paho.mqtt import client as paho

        self._process = subprocess.Popen(self._command, stderr=subprocess.DEVNULL)
        subscribed = threading.Event()
        self._subscriber = paho.Client(paho.CallbackAPIVersion.VERSION2, "fleet", clean_session=False)
        self._subscriber.on_message = lambda _, __, message: self.messages.append((message.topic, message.payload))
        self._subscriber.on_connect = lambda subscriber, *_: subscriber.subscribe("#", 1)
        self._subscriber.on_subscribe = lambda *_: subscribed.set()
        self._subscriber.reconnect_delay_set(0.05, 0.05)
        self._subscriber.connect_async("127.0.0.1", self._subscriber_port)
        self._subscriber.loop_start()
        assert subscribed.wait(TIMEOUT_S)

    def close(self):
        self._process.terminate()
        self._process.wait()
        self._subscriber.disconnect()
        self._subscriber.loop_stop()

    def get_payloads(self, subtopic):
        return [json.loads(payload) for topic, payload in list(self.messages) if topic.endswith(f"/{subtopic}")]

    @property
    def events(self):
        """The received events, deduplicated by id as a consumer would."""
        return list({event["id"]: event for event in self.get_payloads("events")}.values())


class DaemonHarness:
    """Writes a daemon's configuration in `directory`, and runs the daemon in a process or a thread."""

    def __init__(self, directory, source):
        self.directory = directory
        self.config_path = directory / "cab.yaml"
        self.socket_path = directory / "dms.sock"
        self.store_path = directory / "events.db"
        self.notifications = []
        self._source = source
        self._stack = ExitStack()

    def write_config(self, **sections):
        defaults = {
            "camera": {"source": self._source},
            "tracker": {"backend": "onnxruntime", "precision": "fp32"},
            "socket": str(self.socket_path),
            "store": {"path": str(self.store_path)},
        }
        self.config_path.write_text(yaml.safe_dump(defaults | sections))

    def listen_as_systemd(self, address=None):
        """Collect sd_notify messages in `notifications`. Return the environment variables that systemd would set."""
        address = address or str(self.directory / "notify")
        listener = self._stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        listener.bind(address.replace("@", "\0"))

        def receive_notifications():
            with suppress(OSError):
                while True:
                    self.notifications += listener.recv(4096).decode().splitlines()

        start_thread(receive_notifications)
        return {"NOTIFY_SOCKET": address, "WATCHDOG_USEC": "400000"}

    def start_in_process(self, environment=None, stderr=None, command_prefix=(), **sections):
        self.write_config(**sections)
        command = [*command_prefix, sys.executable, "-m", "edge", "daemon", "--config", self.config_path]
        with (self.directory / "log").open("a") as log:
            options = {"env": os.environ | (environment or {}), "stderr": stderr or log, "cwd": ROOT}
            self.process = self._stack.enter_context(subprocess.Popen(command, **options))
        self._stack.callback(self.process.kill)
        self._wait_until_running()

    def start_in_thread(self, **sections):
        self.write_config(**sections)
        self.daemon = Daemon(self.config_path)
        thread = start_thread(self.daemon.run)
        self._stack.callback(thread.join, TIMEOUT_S)
        self._stack.callback(setattr, self.daemon, "stop_requested", True)
        self._wait_until_running()

    def get_status(self):
        """Return the status record, or an empty dictionary if the daemon does not respond."""
        try:
            return client.request_status(self.socket_path)
        except DmsError:
            return {}

    def get_problem(self, component):
        return self.get_status()["health"][component]

    def wait_for_status(self, **expected):
        """Return the first status in which each field of `expected`, at the top level or in `driver`, matches."""

        def get_matching_status():
            status = self.get_status()
            return status if (status | status.get("driver", {})).items() >= expected.items() else None

        return wait_until(get_matching_status, f"a status with {expected}")

    def connect_client(self):
        connection = self._stack.enter_context(socket.socket(socket.AF_UNIX))
        connection.connect(str(self.socket_path))
        return connection

    def collect_records(self):
        """Connect a client, and return a list to which a thread appends each record that it receives."""
        lines = self.connect_client().makefile("rb")
        records = []

        def receive_records():
            with closing(lines), suppress(OSError):
                for line in lines:
                    records.append(json.loads(line))

        start_thread(receive_records)
        wait_until(lambda: records, "the first record on the socket")
        return records

    def read_stored_records(self, record_type="event"):
        return [record for record in map(json.loads, read_records(self.store_path)) if record["type"] == record_type]

    def read_log(self):
        return (self.directory / "log").read_text()

    def close(self):
        self._stack.close()

    def _wait_until_running(self):
        wait_until(lambda: self.get_status().get("mode") not in (None, "starting"), "the daemon to finish starting")
