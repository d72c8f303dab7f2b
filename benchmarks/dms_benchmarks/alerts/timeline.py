"""What the rules made of one clip: its alerts, and the state at each frame."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge.errors import DmsError
from edge.monitoring.events import Event, EventName
from edge.monitoring.rules import Rules
from edge.pipeline.replay import RecordedFrame, Replayer

MAX_FRAME_COUNT = 1_000_000
# A longer interval between frames is a gap in the recording, and does not count as monitored time.
_MAX_FRAME_INTERVAL_S = 2.0


class Alert(NamedTuple):
    """An event of any severity, from the decision to start it until the decision to end it."""

    event: EventName
    start_s: float
    end_s: float
    reason: str | None = None


@dataclass(frozen=True)
class Timeline:
    """Each array has one element for each frame."""

    alerts: list[Alert]  # in order of their starts
    times_s: NDArray[np.float64]
    speeds_kmh: NDArray[np.float64]  # infinite if unknown, which the rules also take for fast
    is_face_seen: NDArray[np.bool_]
    are_eyes_seen: NDArray[np.bool_]
    is_standby: NDArray[np.bool_]
    is_driver_asleep: NDArray[np.bool_]

    def compute_frame_durations_s(self) -> NDArray[np.float64]:
        intervals_s = np.diff(self.times_s)
        typical_s = float(np.median(intervals_s)) if len(intervals_s) else 0.0
        return np.append(np.where(intervals_s > _MAX_FRAME_INTERVAL_S, typical_s, intervals_s), typical_s)

    def find_frames(self, start_s: float, end_s: float) -> slice:
        """Return the indices of the frames from `start_s` to `end_s`, inclusive."""
        return slice(int(self.times_s.searchsorted(start_s)), int(self.times_s.searchsorted(end_s, "right")))

    def get_speed_kmh(self, t_s: float) -> float:
        return float(self.speeds_kmh[min(int(self.times_s.searchsorted(t_s)), len(self.times_s) - 1)])


def replay_clip(name: str, frames: Iterable[RecordedFrame], rules: Rules, seat: str | None) -> Timeline:
    replayer = Replayer(rules, seat)
    events: list[Event] = []
    rows: list[tuple[float, float, bool, bool, bool, bool]] = []
    for frame in frames:
        if rows and frame.t_s < rows[-1][0]:
            raise DmsError(
                f"{name}: the time goes back from {rows[-1][0]:g} s to {frame.t_s:g} s, so labels are ambiguous. "
                "Split the file into one for each run."
            )
        check_frame_count(name, len(rows) + 1)
        result = replayer.process_frame(frame)
        events += result.events
        state = result.driver
        speed_kmh = np.inf if state.speed_kmh is None else abs(state.speed_kmh)
        is_asleep = replayer.engine.is_driver_asleep
        rows.append((frame.t_s, speed_kmh, state.face_seen, state.eyes_seen, bool(state.standby), is_asleep))
    return Timeline(_pair_events([*events, *replayer.finish()]), *map(np.array, zip(*rows, strict=True)))


def check_frame_count(name: str, frame_count: int) -> None:
    if frame_count > MAX_FRAME_COUNT:
        raise DmsError(f"{name} is over the limit of {MAX_FRAME_COUNT:,} frames. Split it into shorter clips.")


def _pair_events(events: Iterable[Event]) -> list[Alert]:
    alerts: list[Alert] = []
    active_indices: dict[EventName, int] = {}
    for event in events:
        if event.phase == "start":
            active_indices[event.event] = len(alerts)
            alerts.append(Alert(event.event, event.t, event.t, event.reason))
        else:
            index = active_indices.pop(event.event)
            alerts[index] = alerts[index]._replace(end_s=event.t)
    return alerts
