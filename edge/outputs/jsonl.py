"""JSON Lines output, with one object for each frame and each event."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from edge.face import Face
from edge.fileio.atomic import wrap_write_errors, write_atomically
from edge.geometry.rotation import to_vss_deg
from edge.monitoring.engine import DriverState
from edge.outputs.records import Record, build_driver_record, encode_line, round_optional
from edge.pipeline.processor import FrameContext

STANDARD_OUTPUT = (Path("-"), Path("/dev/stdout"))


def build_frame_record(
    t_s: float, face: Face | None, state: DriverState, context: FrameContext | None = None
) -> Record:
    """Return the record that `edge.pipeline.recording` reads back."""
    face_record = None if face is None else _build_face_record(face)
    record: Record = {"type": "frame", "t": round(t_s, 4), "face": face_record, "driver": build_driver_record(state)}
    if context:
        record["context"] = {
            "fault": context.fault,
            "seat": context.seat,
            "driver_ambiguous": context.is_driver_ambiguous,
            "notifications": context.notifications,
            "ignition": context.vehicle.ignition,
        }
    return record


def _build_face_record(face: Face) -> Record:
    yaw_deg, pitch_deg, roll_deg = face.angles_deg
    vehicle_angles_deg = face.vehicle_angles_deg
    vehicle_deg = [round(angle, 2) for angle in vehicle_angles_deg] if vehicle_angles_deg else (None, None, None)
    states = face.eye_states
    return {
        "box": [round(value) for value in face.box.tolist()],
        "yaw_deg": round(yaw_deg, 2),
        "pitch_deg": round(pitch_deg, 2),
        "roll_deg": round(roll_deg, 2),
        "vehicle_yaw_deg": vehicle_deg[0],
        "vehicle_pitch_deg": vehicle_deg[1],
        "vehicle_roll_deg": vehicle_deg[2],
        "view_deg": [round(angle, 2) for angle in to_vss_deg(face.view_rotation)],
        "pose_error_deg": round_optional(face.pose_error_deg, 2),
        "position_mm": face.position_mm.round(1).tolist(),
        "confidence": round(face.confidence, 3),
        # Unknown values are null, so that a consumer cannot mistake an unseen eye for an open one.
        "eyes_closed": [
            None if state == "unseen" else round(probability, 3)
            for state, probability in zip(states, face.eyes_closed, strict=True)
        ],
        "eyes_visible": [round(probability, 3) for probability in face.eyes_visible],
        "irises": [
            iris_px if state == "open" else None
            for state, iris_px in zip(states, face.irises.round(1).tolist(), strict=True)
        ],
        "landmarks": face.landmarks.round(1).tolist(),
    }


@contextmanager
def open_jsonl_output(path: Path, is_live: bool) -> Iterator[Callable[[Record], None]]:
    """Yield a function that writes one record to `path`.

    The file is written atomically, unless `is_live`: a live run has no end, so it appends line by line.
    """
    with wrap_write_errors(path), ExitStack() as stack:
        if path in STANDARD_OUTPUT:
            file = sys.stdout.buffer
        elif is_live:
            file = stack.enter_context(path.open("ab"))
            if _ends_mid_line(path):
                file.write(b"\n")
        else:
            file = stack.enter_context(stack.enter_context(write_atomically(path, keep_partial=True)).open("wb"))

        def write_record(record: Record) -> None:
            file.write(encode_line(record))
            file.flush()

        yield write_record


def _ends_mid_line(path: Path) -> bool:
    """Return whether the last line of `path` is truncated, as it can be after a power failure."""
    if not path.stat().st_size:
        return False
    with path.open("rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read() != b"\n"
