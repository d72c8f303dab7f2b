"""Reads the frame records that `edge.outputs.jsonl` writes, for a replay."""

import codecs
import logging
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from edge.errors import DmsError
from edge.face import Face
from edge.geometry.rotation import align_z_to_ray, from_vss_deg
from edge.geometry.vehicle import Side
from edge.monitoring.engine import FaultCause
from edge.monitoring.standby import VehicleSignals
from edge.pipeline.processor import FrameContext, Notification
from edge.pipeline.replay import RecordedFrame

log = logging.getLogger(__name__)

RECORDING_SUFFIXES = (".jsonl", ".ndjson")

_MAX_LINE_BYTES = 1 << 20
_MAX_CONSECUTIVE_INVALID_LINE_COUNT = 100
_REMEDY = "Expected the output of `dms run --jsonl`, in UTF-8."

_Number = Annotated[float, msgspec.Meta(ge=-1e10, le=1e10)]
_Value = _Number | None  # NaN is written as null
_Pair = tuple[_Value, _Value]
_Triple = tuple[_Value, _Value, _Value]


class _FaceRecord(msgspec.Struct):
    yaw_deg: _Value
    pitch_deg: _Value
    roll_deg: _Value
    position_mm: _Triple
    confidence: _Value
    eyes_closed: _Pair
    eyes_visible: _Pair
    irises: tuple[_Pair | None, _Pair | None]
    landmarks: Annotated[list[_Pair], msgspec.Meta(min_length=68, max_length=68)]
    vehicle_yaw_deg: _Value = None
    vehicle_pitch_deg: _Value = None
    vehicle_roll_deg: _Value = None
    pose_error_deg: _Value = None
    view_deg: _Triple | None = None


class _DriverRecord(msgspec.Struct, frozen=True):
    standby: str | None = None
    speed_kmh: _Value = None


class _ContextRecord(msgspec.Struct, frozen=True):
    fault: FaultCause | None = None
    seat: Side | None = None
    driver_ambiguous: bool = False
    notifications: tuple[Notification, ...] = ()
    ignition: bool | None = None


class _FrameRecord(msgspec.Struct):
    t: _Number
    face: _FaceRecord | None
    driver: _DriverRecord = _DriverRecord()
    context: _ContextRecord = _ContextRecord()


class _TypedRecord(msgspec.Struct):
    type: str


_TYPE_DECODER = msgspec.json.Decoder(_TypedRecord)
_FRAME_DECODER = msgspec.json.Decoder(_FrameRecord)


def read_recorded_frames(path: Path) -> Iterator[RecordedFrame]:
    """Yield the frames of a JSON Lines file in file order. Times restart where a live run was appended.

    Invalid lines, such as one that a power failure truncated, are skipped with one warning.
    """
    frame_count = invalid_count = consecutive_invalid_count = 0
    first_error = ""
    with path.open("rb") as file:
        for line_number, line in enumerate(iter(lambda: file.readline(_MAX_LINE_BYTES), b""), start=1):
            if not (line := line.removeprefix(codecs.BOM_UTF8).strip()):
                continue
            try:
                record = _FRAME_DECODER.decode(line) if _TYPE_DECODER.decode(line).type == "frame" else None
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                first_error = first_error or f"line {line_number}: {error}"
                invalid_count += 1
                consecutive_invalid_count += 1
                if consecutive_invalid_count == _MAX_CONSECUTIVE_INVALID_LINE_COUNT:
                    raise DmsError(f"{path}, {first_error}. {_REMEDY}") from None
                continue
            if record:
                frame_count += 1
                consecutive_invalid_count = 0
                yield _build_frame(record)
    if not frame_count:
        raise DmsError(f"{path}, {first_error}. {_REMEDY}" if first_error else f"{path} has no frames. {_REMEDY}")
    if invalid_count:
        log.warning("%s: invalid lines skipped: %d. The first is %s", path, invalid_count, first_error)


def _build_frame(record: _FrameRecord) -> RecordedFrame:
    context, standby = record.context, record.driver.standby
    # A record without `context` shows the ignition only through the standby that it caused.
    vehicle = VehicleSignals(record.driver.speed_kmh, False if standby == "ignition_off" else context.ignition)
    return RecordedFrame(
        record.t,
        _build_face(record.face) if record.face else None,
        FrameContext(context.fault, context.seat, context.driver_ambiguous, context.notifications, vehicle),
        standby == "command",
    )


def _build_face(record: _FaceRecord) -> Face:
    rotation = from_vss_deg(*map(_to_float, (record.yaw_deg, record.pitch_deg, record.roll_deg)))
    x_mm, y_mm, z_mm = map(_to_float, record.position_mm)
    if record.view_deg:
        view_rotation = from_vss_deg(*map(_to_float, record.view_deg))
    else:  # the position gives the line of sight to the eyes, which is near that to the face's centre
        view_rotation = align_z_to_ray(x_mm / z_mm, y_mm / z_mm).T @ rotation if z_mm > 0 else rotation
    vehicle_deg = record.vehicle_yaw_deg, record.vehicle_pitch_deg, record.vehicle_roll_deg
    return Face(
        landmarks=np.array(record.landmarks, float),
        rotation=rotation,
        view_rotation=view_rotation,
        position_mm=np.array((x_mm, y_mm, z_mm)),
        confidence=_to_float(record.confidence),
        eyes_closed=(_to_float(record.eyes_closed[0]), _to_float(record.eyes_closed[1])),
        eyes_visible=(_to_float(record.eyes_visible[0]), _to_float(record.eyes_visible[1])),
        irises=np.array([iris_px or (None, None) for iris_px in record.irises], float),
        vehicle_rotation=None if record.vehicle_yaw_deg is None else from_vss_deg(*map(_to_float, vehicle_deg)),
        pose_error_deg=record.pose_error_deg,
    )


def _to_float(value: float | None) -> float:
    return math.nan if value is None else value
