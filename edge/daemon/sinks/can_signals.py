"""Decoders of speed and ignition for J1939, OBD-II and DBC-defined CAN frames."""

import difflib
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple

import cantools
from cantools.database.can import Database, Message, Signal
from cantools.database.errors import UnsupportedDatabaseFormatError

from edge.config import CanSettings
from edge.errors import DmsError
from edge.fileio.readers import read_bytes

OBD_SPEED_REQUEST = bytes([2, 0x01, 0x0D, 0x55, 0x55, 0x55, 0x55, 0x55])
OBD_REQUEST_IDS = {"obd2": 0x7DF, "obd2-29bit": 0x18DB33F1}
_MAX_DBC_BYTES = 16 << 20
_J1939_PGN_MASK = 0x03FFFF00
_J1939_CCVS1_ID = 65265 << 8
_J1939_MAX_VALID_RAW = 0xFAFF  # Larger values mean "error" or "not available".
_KMH_PER_UNIT = {"km/h": 1.0, "kph": 1.0, "kmh": 1.0, "km/hr": 1.0, "mph": 1.609344, "m/s": 3.6}
_MAX_SPEED_KMH = 300.0

SignalName = Literal["speed", "ignition"]


class SignalDecoder(NamedTuple):
    can_id: int
    mask: int  # the identifier bits that must equal those of `can_id`
    is_extended: bool
    decode: Callable[[bytes], float | None]  # returns None if the payload contains no valid value

    def matches_id(self, can_id: int, is_extended: bool) -> bool:
        return is_extended == self.is_extended and not (can_id ^ self.can_id) & self.mask


def build_signal_decoders(settings: CanSettings) -> dict[SignalName, SignalDecoder]:
    """Return a decoder for each signal that `settings` enables. Speeds are decoded to km/h, and ignition to 0 or 1."""
    decoders: dict[SignalName, SignalDecoder] = {}
    if settings.speed == "j1939":
        decoders["speed"] = SignalDecoder(_J1939_CCVS1_ID, _J1939_PGN_MASK, True, _decode_j1939_speed)
    elif settings.speed == "obd2":
        decoders["speed"] = SignalDecoder(0x7E8, 0x7F8, False, _decode_obd_speed)
    elif settings.speed == "obd2-29bit":
        decoders["speed"] = SignalDecoder(0x18DAF100, 0x1FFFFF00, True, _decode_obd_speed)
    if settings.dbc:
        database = _load_dbc(settings.dbc)
        if settings.speed_signal:
            message, signal = _find_signal(database, settings.dbc, "speed_signal", settings.speed_signal)
            if not (kmh_per_unit := _KMH_PER_UNIT.get(settings.speed_unit or (signal.unit or "").lower())):
                raise DmsError(
                    f"{settings.dbc}: the signal {signal.name} has the unit {signal.unit!r}; "
                    "expected km/h, mph or m/s. Set can.speed_unit."
                )
            decoders["speed"] = _build_dbc_decoder(
                message, signal, lambda value, label: _interpret_speed(kmh_per_unit * value, label)
            )
        if settings.ignition_signal:
            message, signal = _find_signal(database, settings.dbc, "ignition_signal", settings.ignition_signal)
            decoders["ignition"] = _build_dbc_decoder(message, signal, _interpret_ignition)
    return decoders


def _decode_j1939_speed(payload: bytes) -> float | None:
    raw = int.from_bytes(payload[1:3], "little")
    return raw / 256 if len(payload) >= 3 and raw <= _J1939_MAX_VALID_RAW else None


def _decode_obd_speed(payload: bytes) -> float | None:
    return payload[3] if len(payload) >= 4 and payload[:3] == b"\x03\x41\x0d" else None


def _interpret_speed(speed_kmh: float, label: str | None) -> float | None:
    """Reject a value with a `label`, which is a code such as "not available", unless it is a zero for "stopped"."""
    is_code = label is not None and (speed_kmh != 0 or not any(word in label for word in ("stop", "still", "zero")))
    return speed_kmh if not is_code and abs(speed_kmh) <= _MAX_SPEED_KMH else None


def _interpret_ignition(value: float, label: str | None) -> float:
    """Return 0 for off and 1 for on. An unrecognized `label` counts as on, so that monitoring continues."""
    return float(value != 0 if label is None else not {"off", "lock", "locked"} & set(label.replace("_", " ").split()))


def _build_dbc_decoder(
    message: Message, signal: Signal, interpret: Callable[[float, str | None], float | None]
) -> SignalDecoder:
    """Build a decoder that passes `interpret` the scaled value and its lowercase label from the DBC's value table."""

    def decode_payload(payload: bytes) -> float | None:
        try:
            values = message.decode_simple(payload, decode_choices=False, scaling=False, allow_truncated=True)
        except cantools.database.DecodeError:
            return None
        raw = values.get(signal.name)
        if not isinstance(raw, int | float):  # The frame is truncated, or its multiplexer selects other signals.
            return None
        label = signal.choices.get(int(raw)) if signal.choices else None
        value = raw * signal.scale + signal.offset
        if (
            signal.minimum is not None
            and signal.maximum
            and not signal.minimum - 1e-6 <= value <= signal.maximum + 1e-6
        ):
            return None
        return interpret(value, None if label is None else str(label).lower())

    # In a J1939 DBC file, the priority and the source address are placeholders.
    mask = _J1939_PGN_MASK if message.protocol == "j1939" else 0x1FFFFFFF
    return SignalDecoder(message.frame_id, mask, message.is_extended_frame, decode_payload)


def _load_dbc(path: Path) -> Database:
    text = read_bytes(path, _MAX_DBC_BYTES).decode("utf-8-sig", errors="replace")
    try:
        database = cantools.database.load_string(text, "dbc", strict=False)
    except UnsupportedDatabaseFormatError as error:
        raise DmsError(f"{path} is not a DBC file: {str(error)[:200]}. Fix it, or export it again.") from None
    assert isinstance(database, Database)
    return database


def _find_signal(database: Database, path: Path, config_key: str, name: str) -> tuple[Message, Signal]:
    """Find `name`, which is MESSAGE.SIGNAL or a unique SIGNAL. `path` and `config_key` appear in the error."""
    signals = {
        f"{message.name}.{signal.name}": (message, signal)
        for message in database.messages
        for signal in message.signals
    }
    matches = [full_name for full_name in signals if name in (full_name, full_name.partition(".")[2])]
    if len(matches) == 1:
        return signals[matches[0]]
    suggestions = matches or difflib.get_close_matches(name, signals, 3, 0.4)
    remedy = f"Did you mean {' or '.join(suggestions[:3])}?" if suggestions else "Write MESSAGE.SIGNAL."
    raise DmsError(f"can.{config_key}: {path} has {len(matches) or 'no'} signals named {name!r}. {remedy}")
