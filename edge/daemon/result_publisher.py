"""Distribution of the main loop's results to the status snapshot, the store, the socket and the workers."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from edge.daemon.component_manager import ComponentManager
from edge.daemon.record_builder import RecordBuilder
from edge.daemon.sd_notify import SystemdNotifier
from edge.daemon.sinks.socket_server import SocketServer
from edge.daemon.sinks.store_writer import StoreWriter
from edge.daemon.status import DaemonPhase, DaemonStatus, InferenceStatistics, StatusSnapshot
from edge.monitoring.engine import DriverState
from edge.monitoring.events import EVENT_LEVELS, Event
from edge.outputs.jsonl import build_frame_record
from edge.outputs.records import encode_line
from edge.pipeline.processor import FrameResult

log = logging.getLogger(__name__)

_STATUS_INTERVAL_S = 1.0


class _AlertSummary(NamedTuple):
    """The values whose change every output must report at once."""

    phase: DaemonPhase
    standby: str | None
    alerts: tuple[str, ...]


class ResultPublisher:
    """Use it from the main loop only. No method blocks."""

    def __init__(
        self,
        status: DaemonStatus,
        store: StoreWriter,
        socket_server: SocketServer,
        components: ComponentManager,
        notifier: SystemdNotifier,
    ) -> None:
        self._status = status
        self._store = store
        self._socket_server = socket_server
        self._components = components
        self._notifier = notifier
        self._record_builder = RecordBuilder(status)
        self._event_counts = StatusSnapshot().event_counts
        self._last_summary: _AlertSummary | None = None
        self._fps = 0.0
        self._interval_start_s = 0.0
        self._interval_start_frame_count = 0

    def publish_state(
        self, phase: DaemonPhase, driver: DriverState, events: Sequence[Event], inference: InferenceStatistics
    ) -> None:
        is_status_due = self._update_fps(driver.t_s, inference.frame_count)
        for event in events:
            if event.phase == "start":  # The mapping is copied, because published snapshots share it.
                self._event_counts = {**self._event_counts, event.event: self._event_counts[event.event] + 1}
        snapshot = StatusSnapshot(phase, driver, inference, self._fps, self._event_counts)
        self._status.publish_snapshot(snapshot)
        for event in events:
            self._publish_event(event, driver)
        if sample := self._record_builder.build_sample_record(driver, final=phase == "stopped"):
            self._store.add_record(sample)
        self._publish_summary_if_changed(snapshot)
        if is_status_due and self._socket_server.client_count:
            self._socket_server.broadcast_line(encode_line(self._status.build_status_record()), skippable=True)

    def publish_frame(self, result: FrameResult) -> None:
        if self._socket_server.client_count:
            record = build_frame_record(result.t, result.face, result.driver, result.context)
            self._socket_server.broadcast_line(encode_line(record), skippable=True)

    def _update_fps(self, t_s: float, frame_count: int) -> bool:
        """Recompute the frame rate if a status interval has elapsed, and return whether it has."""
        if (elapsed_s := t_s - self._interval_start_s) < _STATUS_INTERVAL_S:
            return False
        self._fps = (frame_count - self._interval_start_frame_count) / elapsed_s
        self._interval_start_s = t_s
        self._interval_start_frame_count = frame_count
        return True

    def _publish_event(self, event: Event, driver: DriverState) -> None:
        record = self._record_builder.build_event_record(event, driver)
        self._store.add_record(record)
        self._socket_server.broadcast_line(encode_line(record))
        if EVENT_LEVELS[event.event]:
            log.info("%s %s%s", event.event, event.phase, f" ({event.reason})" if event.reason else "")

    def _publish_summary_if_changed(self, snapshot: StatusSnapshot) -> None:
        driver = snapshot.driver
        summary = _AlertSummary(snapshot.phase, driver.standby, driver.alerts)
        if summary == self._last_summary:
            return
        self._components.wake_workers("hook", "can", "mqtt")
        self._socket_server.broadcast_line(encode_line(self._status.build_status_record()))
        self._notifier.send_state(f"STATUS={snapshot.mode}: {', '.join(driver.alerts) or driver.standby or 'no alert'}")
        if self._last_summary and self._last_summary.standby != driver.standby:
            log.info("%s", f"standby ({driver.standby})" if driver.standby else "monitoring")
        self._last_summary = summary
