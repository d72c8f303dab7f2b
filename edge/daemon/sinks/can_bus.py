"""Reads speed and ignition from the CAN bus, and sends the status frame. Nothing is sent unless it is configured."""

import logging
import math
import threading
import time
from pathlib import Path
from typing import Any, NamedTuple

import can
import cantools
from cantools.database.can import Database, Message

from edge.config import CanSettings
from edge.daemon.sinks.can_signals import OBD_REQUEST_IDS, OBD_SPEED_REQUEST, build_signal_decoders
from edge.daemon.status import DaemonStatus
from edge.daemon.worker import VehicleInput
from edge.errors import DmsError
from edge.monitoring.events import EVENT_LEVELS
from edge.monitoring.standby import VehicleSignals

DBC_PATH = Path(__file__).parent.with_name("dms.dbc")
_STATUS_INTERVAL_S = 0.1
_REQUEST_INTERVAL_S = 0.25
_SEND_TIMEOUT_S = 0.05
_RECEIVE_TIMEOUT_S = 0.5
_MAX_IGNITION_AGE_WHILE_MOVING_S = 1.0
_MAX_STANDARD_ID = 0x7FF
# An identifier's low byte is its J1939 source address or OBD-II responder, so at most 256 speeds are kept.
_SENDER_MASK = 0xFF
_ALERT_SIGNAL_NAMES = {name: name.title().replace("_", "") for name, level in EVENT_LEVELS.items() if level}

# python-can's own warnings would repeat this module's at every retry.
logging.getLogger("can").addHandler(logging.NullHandler())


class _ReceivedValue(NamedTuple):
    value: float
    received_s: float  # by the monotonic clock


def load_status_message() -> Message:
    """Load the definition of the status frame from `DBC_PATH`."""
    database = cantools.database.load_file(DBC_PATH)
    assert isinstance(database, Database)
    return database.get_message_by_name("DMS_Status")


class CanWorker(VehicleInput):
    def __init__(self, settings: CanSettings, status: DaemonStatus) -> None:
        super().__init__("can")
        if settings.interface not in can.VALID_INTERFACES:
            names = ", ".join(sorted(can.VALID_INTERFACES))
            raise DmsError(f"can.interface: invalid value {settings.interface!r}; expected one of: {names}.")
        self._settings = settings
        self._status = status
        self._decoders = build_signal_decoders(settings)
        self._status_message = load_status_message()
        self._counter = 0
        self._cached_payload = b""
        self._cache_key: object = None
        self._speeds_by_sender: dict[int, _ReceivedValue] = {}
        self._ignition: _ReceivedValue | None = None
        self._receive_error: Exception | None = None

    def get_vehicle_signals(self) -> VehicleSignals:
        """Use the highest fresh speed of any sender, so that a node that reports 0 cannot suppress alerts."""
        fresh_speeds = self._select_fresh_speeds(time.monotonic()).values()
        speed_kmh = max((speed.value for speed in fresh_speeds), key=abs, default=None)  # Reverse is negative.
        # The ignition state does not go stale, because a bus stops sending while the ignition is off.
        ignition = self._ignition
        return VehicleSignals(speed_kmh, None if ignition is None else bool(ignition.value))

    def _select_fresh_speeds(self, now_s: float) -> dict[int, _ReceivedValue]:
        oldest_s = now_s - self._settings.stale_s
        return {sender: speed for sender, speed in self._speeds_by_sender.items() if speed.received_s >= oldest_s}

    def _run_until_stopped(self) -> None:
        if self._stop_requested.is_set():
            return
        settings = self._settings
        filters: list[can.typechecking.CanFilter] = [
            {"can_id": decoder.can_id, "can_mask": decoder.mask, "extended": decoder.is_extended}
            for decoder in self._decoders.values()
        ]
        options: dict[str, Any] = {"bitrate": settings.bitrate} if settings.bitrate else {}
        finished = threading.Event()
        self._receive_error = None
        with can.Bus(settings.channel, settings.interface, ignore_config=True, can_filters=filters, **options) as bus:
            receiver = threading.Thread(
                target=self._run_receive_loop, args=(bus, finished), name="can receiver", daemon=True
            )
            if filters:
                receiver.start()
            try:
                self._run_send_loop(bus)
            finally:
                finished.set()
                if filters:
                    receiver.join(2 * _RECEIVE_TIMEOUT_S)

    def _run_receive_loop(self, bus: can.BusABC, finished: threading.Event) -> None:
        try:
            while not finished.is_set():
                if (frame := bus.recv(_RECEIVE_TIMEOUT_S)) and not frame.is_error_frame:
                    self._decode_frame(frame)
        except Exception as error:  # Each python-can interface raises its own exception types.
            self._receive_error = error

    def _decode_frame(self, frame: can.Message) -> None:
        now_s = time.monotonic()
        for name, decoder in self._decoders.items():
            if not decoder.matches_id(frame.arbitration_id, frame.is_extended_id):
                continue
            if (value := decoder.decode(bytes(frame.data))) is None:
                continue
            if name == "ignition":
                self._ignition = _ReceivedValue(value, now_s)
                continue
            # The dictionary is replaced, not mutated, because other threads iterate over it.
            sender = frame.arbitration_id & _SENDER_MASK
            self._speeds_by_sender = self._select_fresh_speeds(now_s) | {sender: _ReceivedValue(value, now_s)}
            # If the bus fails later, an outdated "ignition off" must not put a moving vehicle in standby.
            if value and self._ignition and now_s - self._ignition.received_s > _MAX_IGNITION_AGE_WHILE_MOVING_S:
                self._ignition = None

    def _run_send_loop(self, bus: can.BusABC) -> None:
        settings = self._settings
        opened_s = time.monotonic()
        last_request_s = -math.inf
        while True:
            is_stopping = self._stop_requested.is_set()
            now_s = time.monotonic()
            if self._receive_error:
                raise self._receive_error
            problem = self._describe_missing_speed(now_s - opened_s)
            try:
                if settings.status_id:
                    bus.send(_make_frame(settings.status_id, self._encode_status()), timeout=_SEND_TIMEOUT_S)
                if settings.speed in OBD_REQUEST_IDS and now_s - last_request_s >= _REQUEST_INTERVAL_S:
                    last_request_s = now_s
                    bus.send(_make_frame(OBD_REQUEST_IDS[settings.speed], OBD_SPEED_REQUEST), timeout=_SEND_TIMEOUT_S)
            except can.CanError as error:
                if not self._decoders:  # Otherwise the receive loop detects whether the bus must be reopened.
                    raise
                problem = self._describe_error(error)
            self._report_problem(problem)
            if is_stopping:
                return
            self._wait_for_wake(_STATUS_INTERVAL_S if settings.status_id else _REQUEST_INTERVAL_S)

    def _describe_missing_speed(self, open_duration_s: float) -> str | None:
        """Return a problem if a speed is expected but absent. Just after opening, return the previous problem."""
        vehicle = self.get_vehicle_signals()
        if not self._settings.speed or vehicle.speed_kmh is not None or vehicle.ignition is False:
            return None
        if open_duration_s <= self._settings.stale_s:
            return self.problem
        return f"no speed on {self._settings.channel}, so the vehicle counts as moving"

    def _encode_status(self) -> bytes:
        snapshot = self._status.get_snapshot()
        driver = snapshot.driver
        signals: dict[str, str | int] = {
            "Mode": snapshot.mode,
            "Standby": driver.standby or "none",
            "Level": driver.level,
            "Attention": driver.attention,
            "Zone": driver.zone or "unknown",
            "Perclos": "unknown" if driver.perclos_percent is None else round(driver.perclos_percent),
        }
        if (signals, driver.alerts) != self._cache_key:  # Encoding takes more CPU time than sending.
            self._cache_key = signals, driver.alerts
            alert_signals = {signal: int(name in driver.alerts) for name, signal in _ALERT_SIGNAL_NAMES.items()}
            self._cached_payload = self._status_message.encode({**signals, **alert_signals, "Counter": 0}, strict=False)
        self._counter = (self._counter + 1) % 256
        return self._cached_payload[:-1] + bytes([self._counter])  # Counter is the last byte.

    def _describe_error(self, error: Exception) -> str:
        channel = self._settings.channel
        return f"{channel}: {str(error).rstrip('.')}. Check its wiring, and that it is up: ip link show {channel}"


def _make_frame(can_id: int, payload: bytes) -> can.Message:
    return can.Message(arbitration_id=can_id, data=payload, is_extended_id=can_id > _MAX_STANDARD_ID)
