"""Publishes stored events to an MQTT broker, in order and at least once, and the current state without queuing."""

import hashlib
import math
import queue
import socket
import ssl
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from edge.config import MqttSettings
from edge.daemon.sinks.store_writer import StoreWriter
from edge.daemon.sinks.vss import build_vss_record
from edge.daemon.status import DaemonStatus
from edge.daemon.worker import Worker
from edge.errors import DmsError
from edge.fileio.readers import read_text
from edge.system.hardware import read_system_file

_KEEPALIVE_S = 15
_RESPONSE_TIMEOUT_S = 20.0
_MAX_IN_FLIGHT_COUNT = 10
_STATUS_INTERVAL_S = 30.0
_MAX_IDLE_S = 2.0
_MAX_PASSWORD_FILE_BYTES = 1 << 20

# Receives the result of connecting, the reason for each rejected message, and None when the connection ends.
_ResponseQueue = queue.SimpleQueue[ReasonCode | None]


class MqttCredentials(NamedTuple):
    password: str | None
    tls_context: ssl.SSLContext | None


def load_credentials(settings: MqttSettings) -> MqttCredentials:
    """Read the password file and the certificates that `settings` names. Raises DmsError if one is unusable."""
    path = settings.password_file
    password = read_text(path, _MAX_PASSWORD_FILE_BYTES).rstrip("\r\n") if path else settings.password
    return MqttCredentials(password, _create_tls_context(settings) if settings.uses_tls else None)


class MqttPublisher(Worker):
    max_backoff_s = 15.0

    def __init__(self, settings: MqttSettings, status: DaemonStatus, store: StoreWriter) -> None:
        super().__init__("mqtt")
        self.problem = "not connected yet"
        self._settings = settings
        self._status = status
        self._store = store
        self._topic = settings.topic or f"edge-dms/{socket.gethostname()}/{status.name}"
        # The id is the same at each start, so that the broker ends the previous session, and publishes its last will,
        # before the new session begins.
        identity = f"{read_system_file(Path('/etc/machine-id'))} {socket.gethostname()} {self._topic}"
        self._client_id = settings.client_id or f"edgedms{hashlib.sha256(identity.encode()).hexdigest()[:16]}"
        self._credentials = load_credentials(settings)

    def _run_until_stopped(self) -> None:
        if self._stop_requested.is_set():
            return
        # Each connection has a new client, so that only the store decides which events are sent again.
        responses: _ResponseQueue = queue.SimpleQueue()
        client = self._create_client(responses)
        client.connect(*self._settings.address, keepalive=_KEEPALIVE_S)
        client.loop_start()
        try:
            _check_response(responses, _RESPONSE_TIMEOUT_S)
            self._publish_acknowledged(client, responses, "online", ["true"])
            self._run_publish_loop(client, responses)
        finally:
            with suppress(OSError):
                client.publish(f"{self._topic}/online", "false", retain=True)
                client.disconnect()
            client.loop_stop()

    def _run_publish_loop(self, client: paho.Client, responses: _ResponseQueue) -> None:
        last_vss_s = -math.inf
        last_status_s = -math.inf
        last_summary = None
        while True:
            is_stopping = self._stop_requested.is_set()
            if not client.is_connected():
                raise DmsError("the connection was lost")
            if records := self._store.get_undelivered_records(_MAX_IN_FLIGHT_COUNT):
                self._publish_acknowledged(client, responses, "events", [record.text for record in records])
                self._store.mark_delivered(records)
            self._report_problem(None)
            now_s = time.monotonic()
            snapshot = self._status.get_snapshot()
            summary = snapshot.mode, snapshot.driver.standby, snapshot.driver.alerts
            if summary != last_summary or now_s - last_vss_s >= self._settings.signals_every_s:
                client.publish(f"{self._topic}/vss", msgspec.json.encode(build_vss_record(snapshot)))
                last_vss_s = now_s
            if summary != last_summary or now_s - last_status_s >= _STATUS_INTERVAL_S:
                client.publish(f"{self._topic}/status", msgspec.json.encode(self._status.build_status_record()))
                last_status_s = now_s
                last_summary = summary
            if is_stopping:  # Any remaining backlog is sent after the next start.
                return
            if not records:
                self._wait_for_wake(min(self._settings.signals_every_s, _MAX_IDLE_S))

    def _publish_acknowledged(
        self, client: paho.Client, responses: _ResponseQueue, subtopic: Literal["online", "events"], payloads: list[str]
    ) -> None:
        """Publish `payloads` with QoS 1, and return when the broker has acknowledged all of them."""
        topic = f"{self._topic}/{subtopic}"
        messages = [client.publish(topic, payload, qos=1, retain=subtopic == "online") for payload in payloads]
        deadline_s = time.monotonic() + _RESPONSE_TIMEOUT_S
        for message in messages:
            while not message.is_published():
                message.wait_for_publish(0.2)
                if not responses.empty() or time.monotonic() > deadline_s:
                    _check_response(responses)
        if not responses.empty():
            _check_response(responses)

    def _create_client(self, responses: _ResponseQueue) -> paho.Client:
        def on_publish(_client: Any, _data: Any, _id: int, reason: ReasonCode, _properties: Any) -> None:
            if reason.is_failure:
                responses.put(reason)

        def on_disconnect(*_: Any) -> None:
            responses.put(None)
            self.wake()

        def on_socket_open(_client: Any, _data: Any, connection: Any) -> None:
            # An alert must not wait for the acknowledgement of an earlier TCP segment.
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

        protocol = paho.MQTTv5 if self._settings.version == "5" else paho.MQTTv311
        client = paho.Client(
            CallbackAPIVersion.VERSION2, self._client_id, protocol=protocol, reconnect_on_failure=False
        )
        client.on_connect = lambda _client, _data, _flags, reason, _properties: responses.put(reason)
        client.on_publish = on_publish
        client.on_disconnect = on_disconnect
        client.on_socket_open = on_socket_open
        client.will_set(f"{self._topic}/online", "false", qos=1, retain=True)
        if self._settings.username:
            client.username_pw_set(self._settings.username, self._credentials.password)
        if self._credentials.tls_context:
            client.tls_set_context(self._credentials.tls_context)
        return client

    def _describe_error(self, error: Exception) -> str:
        is_tls_error = isinstance(error, ssl.SSLError)
        remedy = "Check ca_file and the system clock." if is_tls_error else "Check the broker and the credentials."
        return f"{self._settings.url}: {str(error).rstrip('.')}. Events are queued in the store. {remedy}"


def _check_response(responses: _ResponseQueue, timeout_s: float = 0.0) -> None:
    """Raise DmsError unless the next item of `responses` arrives within `timeout_s` and is a success."""
    try:
        reason = responses.get(timeout=timeout_s)
    except queue.Empty:
        raise DmsError("the broker does not respond") from None
    if reason is None:
        raise DmsError("the connection was lost")
    if reason.is_failure:
        raise DmsError(f"the broker rejected the request: {reason}")


def _create_tls_context(settings: MqttSettings) -> ssl.SSLContext:
    config_key = "ca_file"
    try:
        context = ssl.create_default_context(cafile=settings.ca_file)
        config_key = "cert_file"
        if settings.cert_file:
            # The empty password prevents OpenSSL from prompting for one.
            context.load_cert_chain(settings.cert_file, settings.key_file, password="")
    except OSError as error:
        raise DmsError(
            f"cannot load {getattr(settings, config_key)}: {error.strerror}. "
            f"Set mqtt.{config_key} to a readable PEM file. A private key must have no passphrase."
        ) from None
    return context
