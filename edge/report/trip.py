"""Accumulates the records of one trip."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from typing import Annotated

import msgspec

from edge.monitoring.engine import CAMERA_FAULT_S
from edge.monitoring.events import EVENT_LEVELS, SEVERITIES

_Number = Annotated[float, msgspec.Meta(ge=-1e10, le=1e10)]

# Frames are merged into segments, so that a day's file fits in memory. The first segments of a trip are shorter,
# so that a short recording keeps its detail.
_SEGMENT_S = 1.0
_INITIAL_SEGMENT_S = 0.1
_INITIAL_PERIOD_S = 120.0

_EVENT_SEVERITIES: dict[str, str] = {event: SEVERITIES[level] for event, level in EVENT_LEVELS.items()}
# A file can contain an event that a later release added.
_UNKNOWN_EVENT_SEVERITY = "notice"


class DriverFields(msgspec.Struct):
    """The fields of a record's `driver` object that the report uses."""

    standby: str | None = None
    zone: str | None = None
    perclos_percent: _Number | None = None
    blinks_per_min: _Number | None = None
    speed_kmh: _Number | None = None


class TripRecord(msgspec.Struct):
    """The fields of a frame, event, sample or status record that the report uses."""

    type: str
    t: _Number | None = None
    id: str | None = None
    name: str | None = None
    run: str | None = None
    time: datetime | None = None
    event: str | None = None
    phase: str | None = None
    onset_t: _Number | None = None
    duration_s: _Number | None = None
    reason: str | None = None
    speed_kmh: _Number | None = None
    driver: DriverFields | None = None
    zones_s: dict[str, _Number] | None = None


@dataclass
class EventSpan:
    """One occurrence of an event. The behavior began at `onset_s`, and the event was raised at `start_s`."""

    event: str
    onset_s: float
    start_s: float
    start_reason: str | None = None
    speed_kmh: float | None = None
    end_s: float | None = None
    duration_s: float | None = None
    end_reason: str | None = None

    @property
    def severity(self) -> str:
        return _EVENT_SEVERITIES.get(self.event, _UNKNOWN_EVENT_SEVERITY)


@dataclass
class TripSegment:
    """An interval of a trip, with the driver's last state and the time in each zone. Standby counts as a zone."""

    start_s: float
    end_s: float
    driver: DriverFields
    zones_s: dict[str, float]


@dataclass
class Trip:
    start_s: float
    end_s: float
    name: str | None = None
    run_id: str | None = None
    spans: list[EventSpan] = field(default_factory=list)
    segments: list[TripSegment] = field(default_factory=list)
    standby_since_s: float | None = None
    _time_origin: datetime | None = None
    _active_spans: dict[str, EventSpan] = field(default_factory=dict)

    def to_datetime(self, t_s: float) -> datetime | None:
        """Convert `t_s` to UTC, or return None if the records have no wall-clock time."""
        return self._time_origin + timedelta(seconds=t_s) if self._time_origin else None

    @property
    def zones_s(self) -> Counter[str]:
        """The total time in each zone."""
        totals_s: Counter[str] = Counter()
        for segment in self.segments:
            totals_s.update(segment.zones_s)
        return totals_s

    def add_record(self, record: TripRecord, t_s: float) -> None:
        self.end_s = max(self.end_s, t_s)
        self.name = record.name or self.name
        self.run_id = record.run or self.run_id
        # The latest wall-clock time is used, because a board without a clock battery boots with a past date.
        if record.time and record.time.tzinfo and 1000 < record.time.year < 9000:
            self._time_origin = record.time.astimezone(timezone.utc) - timedelta(seconds=t_s)
        if record.type == "event" and record.event:
            self._add_event(record, record.event, t_s)
        elif record.type in ("frame", "sample"):
            self._add_state(record, t_s)

    def trim_final_standby(self) -> None:
        """Remove a trailing standby period, such as overnight parking, which would dominate the timeline."""
        if self.standby_since_s is not None:
            self.end_s = max([self.standby_since_s, *(span.start_s for span in self.spans)])
            self.segments = [segment for segment in self.segments if segment.end_s <= self.end_s]

    def _add_event(self, record: TripRecord, event: str, t_s: float) -> None:
        onset_s = max(self.start_s, min(t_s, t_s if record.onset_t is None else record.onset_t))
        if record.phase == "start":
            self._active_spans[event] = EventSpan(event, onset_s, t_s, record.reason, record.speed_kmh)
            self.spans.append(self._active_spans[event])
            return
        if event not in self._active_spans:  # it started in an earlier trip, or its start was trimmed from the store
            self.spans.append(EventSpan(event, onset_s, onset_s))
        span = self._active_spans.pop(event, self.spans[-1])
        span.end_s = t_s
        span.duration_s = record.duration_s
        span.end_reason = record.reason

    def _add_state(self, record: TripRecord, t_s: float) -> None:
        driver = record.driver or DriverFields()
        previous = self.segments[-1] if self.segments else None
        if not driver.standby or self.standby_since_s is None:
            self.standby_since_s = t_s if driver.standby else None
        start_s = min(previous.end_s, t_s) if previous else t_s
        elapsed_s = t_s - start_s
        if previous and previous.driver.standby:
            zones_s = {"standby": elapsed_s}
        elif record.zones_s is not None:
            zones_s = record.zones_s if previous else {}
        elif driver.zone and elapsed_s < CAMERA_FAULT_S:
            zones_s = {driver.zone: elapsed_s}
        else:
            zones_s = {"unknown": elapsed_s}
        max_segment_s = _SEGMENT_S if t_s - self.start_s > _INITIAL_PERIOD_S else _INITIAL_SEGMENT_S
        if previous and record.type == "frame" and t_s - previous.start_s < max_segment_s:
            previous.end_s = t_s
            previous.driver = driver
            for zone, duration_s in zones_s.items():
                previous.zones_s[zone] = previous.zones_s.get(zone, 0.0) + duration_s
        else:
            self.segments.append(TripSegment(start_s, t_s, driver, zones_s))
