"""The JSON records for events and driver state, shared by files, the socket and MQTT."""

from collections.abc import Sequence

import msgspec

from edge.monitoring.engine import DriverState
from edge.monitoring.events import Event

Record = dict[str, object]


def encode_line(record: Record) -> bytes:
    return msgspec.json.encode(record) + b"\n"


def build_event_record(event: Event, speed_kmh: float | None = None) -> Record:
    return {
        "type": "event",
        "t": round(event.t, 4),
        "event": event.event,
        "phase": event.phase,
        "severity": event.severity,
        "onset_t": round(event.onset_t, 4),
        "duration_s": round_optional(event.duration_s, 3),
        "reason": event.reason,
        "speed_kmh": round_optional(speed_kmh),
    }


def build_driver_record(state: DriverState) -> Record:
    return {
        "standby": state.standby,
        "attention": state.attention,
        "alerts": state.alerts,
        "zone": state.zone,
        "head_deg": _round_angles(state.head_deg),
        "gaze_deg": _round_angles(state.gaze_deg),
        "forward": state.forward,
        "perclos_percent": round_optional(state.perclos_percent),
        "blinks_per_min": round_optional(state.blinks_per_min),
        "blink_duration_s": round_optional(state.blink_duration_s, 3),
        "speed_kmh": round_optional(state.speed_kmh),
    }


def round_optional(value: float | None, digits: int = 1) -> float | None:
    return None if value is None else round(value, digits)


def _round_angles(angles_deg: Sequence[float] | None) -> list[float] | None:
    return None if angles_deg is None else [round(angle, 1) for angle in angles_deg]
