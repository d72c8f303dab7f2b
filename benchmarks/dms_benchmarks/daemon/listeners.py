"""A client for each of the daemon's outputs, which records when each microsleep alert arrives."""

import json
import os
import socket
import statistics
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from edge.config import MqttSettings
from edge.errors import DmsError
from edge.monitoring.rules import Rules

_OutputName = Literal["socket", "hook", "can", "mqtt"]


class AlertListeners:
    def __init__(
        self, socket_path: Path, can_channel: str, can_status_id: int, broker_url: str | None, mqtt_topic: str
    ) -> None:
        """Start one thread for each output. The daemon must be configured to run `self.hook_command`."""
        self._arrival_times_s: defaultdict[_OutputName, list[float]] = defaultdict(list)
        self._onset_times_s: list[float] = []
        fifo_path = socket_path.with_name("hook")
        os.mkfifo(fifo_path)
        self.hook_command = ["sh", "-c", 'echo "$DMS_ALERT" > "$0"', str(fifo_path)]
        _start_thread(self._listen_to_socket, socket_path)
        _start_thread(self._listen_to_hook, fifo_path)
        _start_thread(self._listen_to_can, can_channel, can_status_id)
        if broker_url:
            _start_thread(self._listen_to_mqtt, broker_url, mqtt_topic)

    def compute_latencies(self, origin_s: float) -> dict[str, float]:
        """Return the alert count, and the median and maximum latency of each output in milliseconds.

        An alert is due `microsleep_s` after the arrival of the first frame with closed eyes. `origin_s` is the
        monotonic time of the daemon's timestamp 0.
        """
        due_times_s = [origin_s + onset_s + Rules().microsleep_s for onset_s in self._onset_times_s]
        if not due_times_s:
            raise DmsError("no microsleep occurred. Increase --frames, or give a --source that contains one.")
        measurements: dict[str, float] = {"alerts": len(due_times_s)}
        for output, arrival_times_s in sorted(self._arrival_times_s.items()):
            latencies_ms = [
                1000 * (arrival_s - due_s) for arrival_s, due_s in zip(arrival_times_s, due_times_s, strict=False)
            ]
            measurements[f"{output}_median_ms"] = statistics.median(latencies_ms)
            measurements[f"{output}_worst_ms"] = max(latencies_ms)
        return measurements

    def _record_arrival(self, output: _OutputName) -> None:
        self._arrival_times_s[output].append(time.monotonic())

    def _listen_to_socket(self, path: Path) -> None:
        with socket.socket(socket.AF_UNIX) as connection:
            while connection.connect_ex(str(path)):
                time.sleep(0.1)
            for line in connection.makefile("rb"):
                if _is_microsleep_start(record := json.loads(line)):
                    self._record_arrival("socket")
                    self._onset_times_s.append(record["onset_t"])

    def _listen_to_hook(self, fifo_path: Path) -> None:
        # With O_RDWR the FIFO always has a writer, so reading never reaches the end of the file.
        with os.fdopen(os.open(fifo_path, os.O_RDWR)) as lines:
            for line in lines:
                if line == "microsleep\n":
                    self._record_arrival("hook")

    def _listen_to_can(self, channel: str, status_id: int) -> None:
        import can

        from edge.daemon.sinks.can_bus import load_status_message

        status_message = load_status_message()
        was_active = False
        for frame in can.Bus(channel, "virtual"):
            if frame.arbitration_id == status_id:
                is_active = bool(status_message.decode_simple(bytes(frame.data))["Microsleep"])
                if is_active and not was_active:
                    self._record_arrival("can")
                was_active = is_active

    def _listen_to_mqtt(self, broker_url: str, topic: str) -> None:
        from paho.mqtt import subscribe

        def on_message(_client: Any, _data: Any, message: Any) -> None:
            if _is_microsleep_start(json.loads(message.payload)):
                self._record_arrival("mqtt")

        host, port = MqttSettings(broker_url).address
        subscribe.callback(on_message, f"{topic}/events", hostname=host, port=port)  # type: ignore[no-untyped-call]


def _is_microsleep_start(record: dict[str, Any]) -> bool:
    return record.get("event") == "microsleep" and record.get("phase") == "start"


def _start_thread(target: Callable[..., None], *arguments: Any) -> None:
    threading.Thread(target=target, args=arguments, daemon=True).start()
