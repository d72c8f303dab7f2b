"""The records that are stored for a trip: each event with a unique id, and a periodic sample of the driver's state."""

from collections import defaultdict

from edge.daemon.status import DaemonStatus
from edge.monitoring.engine import DriverState
from edge.monitoring.events import Event
from edge.outputs.records import Record, build_driver_record, build_event_record

_SAMPLE_INTERVAL_S = 10.0


class RecordBuilder:
    def __init__(self, status: DaemonStatus) -> None:
        self._status = status
        self._event_count = 0
        self._zone_durations_s: defaultdict[str, float] = defaultdict(float)
        self._previous_state: DriverState | None = None
        self._last_sample_s = 0.0

    def build_event_record(self, event: Event, state: DriverState) -> Record:
        self._event_count += 1
        event_id = f"{self._status.run_id}-{self._event_count}"
        return build_event_record(event, state.speed_kmh) | {"id": event_id} | self._status.build_common_fields()

    def build_sample_record(self, state: DriverState, final: bool = False) -> Record | None:
        """Accumulate `state`, and return a sample if one is due or `final` is true.

        A sample is due at each change of standby, and periodically outside standby. None is written during standby,
        which reduces flash wear.
        """
        previous = self._previous_state
        self._previous_state = state
        if previous and not previous.standby:
            self._zone_durations_s[previous.zone or "unknown"] += state.t_s - previous.t_s
        is_due = not state.standby and state.t_s - self._last_sample_s >= _SAMPLE_INTERVAL_S
        if previous and previous.standby == state.standby and not is_due and not final:
            return None
        zones_s = {zone: round(duration_s, 2) for zone, duration_s in self._zone_durations_s.items()}
        self._zone_durations_s.clear()
        self._last_sample_s = state.t_s
        sample = {"type": "sample", "t": round(state.t_s, 4), "driver": build_driver_record(state), "zones_s": zones_s}
        return sample | self._status.build_common_fields()
