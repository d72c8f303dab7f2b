"""The daemon's status: an immutable snapshot that the main loop publishes and that any thread may read."""

import time
import uuid
from collections.abc import Callable, Mapping
from datetime import datetime, timezone
from types import MappingProxyType
from typing import Literal, NamedTuple, get_args

from edge.monitoring.engine import CAMERA_FAULT_S, DriverState
from edge.monitoring.events import EVENT_LEVELS, SEVERITIES
from edge.outputs.records import Record, build_driver_record
from edge.tracking.driver_selector import DriverChoice

DaemonPhase = Literal["starting", "running", "stopped"]
DaemonMode = Literal["starting", "monitoring", "standby", "fault", "stopped"]
MODES: tuple[DaemonMode, ...] = get_args(DaemonMode)

Health = dict[str, str | None]
"""Maps the name of each component to its problem, or to None if it works."""

_AMBIGUOUS_DRIVER_PROBLEM = (
    "cannot tell which face is the driver's. Check the camera's aim, and set `seat` or a region with dms-calibrate"
)


class InferenceStatistics(NamedTuple):
    frame_count: int = 0
    processing_s: float = 0.0  # the total over all frames
    error_count: int = 0
    problem: str | None = None
    driver_choice: DriverChoice = "central"


class StoreCounts(NamedTuple):
    backlog: int = 0  # events that the broker has not acknowledged
    discarded: int = 0  # undelivered events that were dropped for lack of space


class StatusSnapshot(NamedTuple):
    """What the main loop knew at one tick."""

    phase: DaemonPhase = "starting"
    driver: DriverState = DriverState()
    inference: InferenceStatistics = InferenceStatistics()
    fps: float = 0.0
    event_counts: Mapping[str, int] = MappingProxyType(dict.fromkeys(EVENT_LEVELS, 0))  # starts, by event name
    is_stalled: bool = False

    @property
    def mode(self) -> DaemonMode:
        if self.phase != "running":
            return self.phase
        if self.is_stalled or "camera_fault" in self.driver.alerts:
            return "fault"
        return "standby" if self.driver.standby else "monitoring"


class DaemonStatus:
    """Holds the latest snapshot. Only the main loop calls `publish_snapshot`.

    Values that other threads own are not copied here. Their owners assign `get_store_counts` and
    `get_component_health` once, before any thread starts.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.run_id = uuid.uuid4().hex[:16]
        self.get_store_counts: Callable[[], StoreCounts] = StoreCounts
        self.get_component_health: Callable[[], Health] = dict
        self.publish_snapshot(StatusSnapshot())

    def publish_snapshot(self, snapshot: StatusSnapshot) -> None:
        self._latest = snapshot, time.monotonic()  # One assignment, so that a reader never gets a mismatched pair.

    def get_snapshot(self) -> StatusSnapshot:
        """Return the latest snapshot. If the loop has stalled, the driver's state is unknown but its alerts remain."""
        snapshot, published_s = self._latest
        if snapshot.phase != "running" or time.monotonic() - published_s <= CAMERA_FAULT_S:
            return snapshot
        driver = snapshot.driver
        return snapshot._replace(driver=DriverState(driver.t_s, driver.standby, alerts=driver.alerts), is_stalled=True)

    def get_health(self, snapshot: StatusSnapshot) -> Health:
        loop_problem = "the main loop has stopped making progress" if snapshot.is_stalled else None
        is_ambiguous = snapshot.inference.driver_choice == "ambiguous"
        return {
            "loop": loop_problem,
            "driver": _AMBIGUOUS_DRIVER_PROBLEM if is_ambiguous else None,
        } | self.get_component_health()

    def build_common_fields(self) -> Record:
        """Return the fields that identify a record's origin. The wall-clock time is a label: no timer uses it."""
        wall_time = datetime.fromtimestamp(time.time(), timezone.utc).isoformat(timespec="milliseconds")
        return {"name": self.name, "run": self.run_id, "time": wall_time}

    def build_status_record(self) -> Record:
        snapshot = self.get_snapshot()
        driver = snapshot.driver
        store_counts = self.get_store_counts()
        return {
            "type": "status",
            "t": round(driver.t_s, 4),
            **self.build_common_fields(),
            "mode": snapshot.mode,
            "severity": SEVERITIES[driver.level] if driver.level else None,
            "face_seen": driver.face_seen,
            "driver_choice": snapshot.inference.driver_choice,
            "driver": build_driver_record(driver),
            "fps": round(snapshot.fps, 1),
            "frames": snapshot.inference.frame_count,
            "backlog": store_counts.backlog,
            "discarded": store_counts.discarded,
            "health": self.get_health(snapshot),
        }
