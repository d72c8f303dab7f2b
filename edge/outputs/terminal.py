"""Terminal output: a live status line, and a summary at the end of a run."""

import math
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from edge.capture import Frame
from edge.face import Face
from edge.monitoring.engine import DriverState
from edge.outputs import FrameSink

_REFRESH_INTERVAL_S = 0.1


def _get_display_angles_deg(face: Face) -> tuple[float, float, float]:
    return face.vehicle_angles_deg or face.angles_deg


def describe_angles(face: Face) -> str:
    return "yaw {:+4.0f}°  pitch {:+3.0f}°  roll {:+3.0f}°".format(*_get_display_angles_deg(face))


def describe_eyes(face: Face) -> str:
    return "eyes " + "/".join(dict.fromkeys(face.eye_states))


def describe_driver(state: DriverState) -> str:
    return (", ".join(state.alerts) or state.zone or "").replace("_", " ")


@contextmanager
def open_status_line(frame_count: int | None) -> Iterator[FrameSink]:
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    live = Live(console=Console(file=sys.stderr), auto_refresh=False, transient=True, redirect_stdout=False)
    live.start()
    try:
        processed_count = 0
        last_refresh_s = -math.inf

        def show_frame(frame: Frame, face: Face | None, state: DriverState) -> None:
            nonlocal processed_count, last_refresh_s
            processed_count += 1
            if time.monotonic() - last_refresh_s >= _REFRESH_INTERVAL_S:
                last_refresh_s = time.monotonic()
                progress = f"{min(processed_count / frame_count, 1):4.0%}  " if frame_count else ""
                face_text = "no face" if face is None else f"{describe_angles(face)}  {describe_eyes(face)}"
                line = f"{progress}{frame.t_s:6.1f} s  {face_text}  {describe_driver(state)}"
                with suppress(OSError):  # a closed terminal must not stop the other outputs
                    live.update(Text(line, no_wrap=True), refresh=True)

        yield show_frame
    finally:
        with suppress(OSError):
            live.stop()


class RunSummary:
    """Keeps only running totals, so that memory use does not grow with the length of the run."""

    def __init__(self) -> None:
        self.event_counts: Counter[str] = Counter()
        self._frame_count = 0
        self._face_count = 0
        self._eyes_closed_count = 0
        self._eyes_unseen_count = 0
        self._last_t_s = 0.0
        self._tracking_s = 0.0
        self._has_vehicle_angles = False
        self._min_angles_deg = [math.inf] * 3
        self._max_angles_deg = [-math.inf] * 3

    def add_frame(self, frame: Frame, face: Face | None, tracking_s: float) -> None:
        self._frame_count += 1
        self._last_t_s = frame.t_s
        self._tracking_s += tracking_s
        if face is None:
            return
        self._face_count += 1
        visible_states = set(face.eye_states) - {"unseen"}
        if not visible_states:
            self._eyes_unseen_count += 1
        elif visible_states == {"closed"}:
            self._eyes_closed_count += 1
        angles_deg = _get_display_angles_deg(face)
        self._has_vehicle_angles = face.vehicle_rotation is not None
        self._min_angles_deg = list(map(min, self._min_angles_deg, angles_deg))
        self._max_angles_deg = list(map(max, self._max_angles_deg, angles_deg))

    def __str__(self) -> str:
        divisor = max(self._frame_count, 1)
        mean_tracking_ms = 1000 * self._tracking_s / divisor
        lines = [
            f"frames  {self._frame_count} over {self._last_t_s:.1f} s, {mean_tracking_ms:.2f} ms each to track",
            f"face    in {self._face_count} ({self._face_count / divisor:.1%})",
        ]
        if self._face_count:
            ranges = zip(("yaw", "pitch", "roll"), self._min_angles_deg, self._max_angles_deg, strict=True)
            ranges_text = ", ".join(f"{name} {low:+.0f}° to {high:+.0f}°" for name, low, high in ranges)
            axes_note = " (in the vehicle: vehicle_yaw_deg and so on)" if self._has_vehicle_angles else ""
            lines.append(f"head    {ranges_text}{axes_note}")
            lines.append(f"eyes    closed in {self._eyes_closed_count}, unseen in {self._eyes_unseen_count}")
        lines.append("events  " + (", ".join(f"{count} {name}" for name, count in self.event_counts.items()) or "none"))
        return "\n".join(lines)
