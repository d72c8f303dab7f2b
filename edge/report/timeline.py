"""Computes the geometry of a trip's timeline: event lanes, gaze zones, PERCLOS and speed.

Horizontal positions are percentages of the trip's duration. SVG paths are for a 100×100 view box.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from edge.monitoring.events import EVENT_LEVELS
from edge.report.formatting import format_duration, format_name, format_time
from edge.report.trip import EventSpan, Trip

# The groups are stacked in this order, from bottom to top. A zone that a later release adds is drawn as "other".
ZONE_GROUP_LABELS = {
    "road": "road",
    "mirrors": "mirrors",
    "cluster": "cluster",
    "console": "console",
    "lap": "lap",
    "other": "elsewhere",
    "unknown": "not known",
    "standby": "standby",
}
_GAZE_COLUMN_COUNT = 160
# This limits a lane to about 600 bars or points.
_MIN_SPACING_PERCENT = 100 / 600
_MAX_TICK_INTERVAL_COUNT = 6
_TICK_INTERVALS_S = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600, 43_200, 86_400)


class EventBar(NamedTuple):
    severity: str
    onset_percent: float
    start_percent: float
    end_percent: float
    tooltip: str


class EventLane(NamedTuple):
    event: str
    event_count: int
    bars: list[EventBar]


class LineChart(NamedTuple):
    label: str
    unit: str
    axis_max: int
    svg_path: str


class AxisTick(NamedTuple):
    label: str
    position_percent: float


def get_zone_group(zone: str) -> str:
    if zone.endswith("_mirror"):
        return "mirrors"
    return zone if zone in ZONE_GROUP_LABELS else "other"


class Timeline:
    def __init__(self, trip: Trip) -> None:
        self._trip = trip
        self._duration_s = max(trip.end_s - trip.start_s, 1.0)

    def build_event_lanes(self) -> list[EventLane]:
        """Return a lane for each event that occurred, in the order of `EVENT_LEVELS`, with unknown events last."""
        spans_by_event: dict[str, list[EventSpan]] = {event: [] for event in EVENT_LEVELS}
        for span in self._trip.spans:
            spans_by_event.setdefault(span.event, []).append(span)
        return [
            EventLane(event, len(spans), list(self._generate_bars(spans)))
            for event, spans in spans_by_event.items()
            if spans
        ]

    def build_gaze_paths(self) -> dict[str, str]:
        """Return an SVG path for each zone group. Each column is divided by the fraction of its time in each group."""
        paths = dict.fromkeys(ZONE_GROUP_LABELS, "")
        width = 100 / _GAZE_COLUMN_COUNT
        for index, durations_s in enumerate(self._sum_gaze_columns()):
            left = 100 * index / _GAZE_COLUMN_COUNT
            bottom = 100.0
            total_s = sum(durations_s.values())
            for group in ZONE_GROUP_LABELS:
                if durations_s[group] > 0 and total_s > 0:
                    top = bottom - 100 * durations_s[group] / total_s
                    paths[group] += f"M{left:g} {bottom:.1f}V{top:.1f}h{width:g}V{bottom:.1f}z"
                    bottom = top
        return {group: path for group, path in paths.items() if path}

    def build_line_charts(self) -> list[LineChart]:
        """Return the PERCLOS and speed charts, omitting one that has no values."""
        drivers = [segment.driver for segment in self._trip.segments]
        charts = (
            self._build_line_chart("PERCLOS", "%", [driver.perclos_percent for driver in drivers], min_axis_max=20),
            self._build_line_chart("speed", " km/h", [driver.speed_kmh for driver in drivers], min_axis_max=50),
        )
        return [chart for chart in charts if chart]

    def build_axis_ticks(self) -> list[AxisTick]:
        """Return ticks at round times, which are wall-clock times if the trip has them."""
        trip = self._trip
        interval_s = next(
            (interval for interval in _TICK_INTERVALS_S if self._duration_s / interval <= _MAX_TICK_INTERVAL_COUNT),
            self._duration_s / _MAX_TICK_INTERVAL_COUNT,
        )
        time_origin = trip.to_datetime(0)
        offset_s = time_origin.timestamp() if time_origin else 0.0
        first_tick_s = math.ceil((trip.start_s + offset_s) / interval_s) * interval_s - offset_s
        times_s = (first_tick_s + index * interval_s for index in range(_MAX_TICK_INTERVAL_COUNT + 1))
        redundant_suffix = ":00" if time_origin and interval_s >= 60 else ".0"
        # The added millisecond stops a rounding error from labeling a tick with the previous second.
        return [
            AxisTick(format_time(t_s + 1e-3, trip).removesuffix(redundant_suffix), self._to_percent(t_s))
            for t_s in times_s
            if t_s <= trip.start_s + self._duration_s
        ]

    def _to_percent(self, t_s: float) -> float:
        return 100 * (t_s - self._trip.start_s) / self._duration_s

    def _generate_bars(self, spans: list[EventSpan]) -> Iterator[EventBar]:
        last_end_percent = -1.0
        for span in spans:
            end_s = self._trip.end_s if span.end_s is None else span.end_s
            onset_percent, start_percent, end_percent = map(self._to_percent, (span.onset_s, span.start_s, end_s))
            if end_percent < last_end_percent + _MIN_SPACING_PERCENT:  # the previous bar would cover it
                continue
            last_end_percent = end_percent
            start_time = format_time(span.start_s, self._trip)
            tooltip = f"{format_name(span.event)} at {start_time}, {format_duration(end_s - span.onset_s)}"
            yield EventBar(span.severity, onset_percent, start_percent, end_percent, tooltip)

    def _sum_gaze_columns(self) -> list[defaultdict[str, float]]:
        """Return, for each column, the seconds spent in each zone group."""
        columns: list[defaultdict[str, float]] = [defaultdict(float) for _ in range(_GAZE_COLUMN_COUNT)]
        for segment in self._trip.segments:
            start, end = (_GAZE_COLUMN_COUNT * self._to_percent(t_s) / 100 for t_s in (segment.start_s, segment.end_s))
            if end <= start:
                continue
            for index in range(max(0, int(start)), min(_GAZE_COLUMN_COUNT, math.ceil(end))):
                overlap_fraction = (min(end, index + 1) - max(start, index)) / (end - start)
                for zone, duration_s in segment.zones_s.items():
                    columns[index][get_zone_group(zone)] += overlap_fraction * duration_s
        return columns

    def _build_line_chart(
        self, label: str, unit: str, values: list[float | None], min_axis_max: int
    ) -> LineChart | None:
        """Plot one of `values` per segment. The line is interrupted at unknown values and in standby."""
        known_values = [value for value in values if value is not None]
        if not known_values:
            return None
        axis_max = max(min_axis_max, 10 * math.ceil(max(known_values) / 10))
        path = ""
        starts_subpath = True
        last_x = -1.0
        for segment, value in zip(self._trip.segments, values, strict=True):
            x = self._to_percent(segment.end_s)
            if value is None or "standby" in segment.zones_s:
                starts_subpath = True
            if value is not None and x - last_x >= _MIN_SPACING_PERCENT:
                point = f"{x:.2f} {97 - 94 * max(0.0, value) / axis_max:.1f}"
                # The zero-length line makes an isolated point visible.
                path += f"M{point}h0" if starts_subpath else f"L{point}"
                starts_subpath = False
                last_x = x
        return LineChart(label, unit, axis_max, path)
