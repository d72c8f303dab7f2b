"""Computes each trip's summary, and renders the report template."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

import jinja2

from edge.report.formatting import format_duration, format_name, format_time
from edge.report.timeline import ZONE_GROUP_LABELS, Timeline, get_zone_group
from edge.report.trip import EventSpan, Trip

_UNKNOWN_VALUE = "–"


class TripSummary(NamedTuple):
    """The template's data for one trip."""

    trip: Trip
    timeline: Timeline
    alerts: list[EventSpan]
    metrics: dict[str, str]  # formatted values, by label
    zone_fractions: dict[str, float]  # fractions of the trip's time, by zone group


def render_report(source_name: str, trips: list[Trip], warnings: list[str]) -> str:
    """Return the HTML for `trips`, which are given oldest first. All text from the input file is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(format_duration=format_duration, format_name=format_name, format_time=format_time)
    return environment.get_template("report.html.j2").render(
        source_name=source_name,
        summaries=[_summarize_trip(trip) for trip in reversed(trips)],
        warnings=warnings,
        zone_group_labels=ZONE_GROUP_LABELS,
        unknown_value=_UNKNOWN_VALUE,
    )


def _summarize_trip(trip: Trip) -> TripSummary:
    group_durations_s: defaultdict[str, float] = defaultdict(float)
    for zone, duration_s in trip.zones_s.items():
        group_durations_s[get_zone_group(zone)] += duration_s
    total_s = sum(group_durations_s.values())
    zone_fractions = {
        group: group_durations_s[group] / total_s
        for group in ZONE_GROUP_LABELS
        if group_durations_s[group] > 0 and total_s > 0
    }
    alerts = [span for span in trip.spans if span.severity != "info"]
    return TripSummary(trip, Timeline(trip), alerts, _format_metrics(trip, alerts, group_durations_s), zone_fractions)


def _format_metrics(trip: Trip, alerts: list[EventSpan], group_durations_s: defaultdict[str, float]) -> dict[str, str]:
    severity_counts = Counter(span.severity for span in alerts)
    # Time with an unknown gaze is part of the denominator, so it lowers the on-road fraction.
    monitored_s = sum(group_durations_s.values()) - group_durations_s["standby"]
    has_gaze = monitored_s > 0 and group_durations_s["unknown"] < monitored_s - 1e-6
    drivers = [segment.driver for segment in trip.segments]
    perclos_values = [driver.perclos_percent for driver in drivers if driver.perclos_percent is not None]
    blink_rates = [driver.blinks_per_min for driver in drivers if driver.blinks_per_min is not None]
    return {
        "duration": format_duration(trip.end_s - trip.start_s),
        "critical alerts": str(severity_counts["critical"]),
        "warnings": str(severity_counts["warning"]),
        "seen on the road": f"{group_durations_s['road'] / monitored_s:.0%}" if has_gaze else _UNKNOWN_VALUE,
        "peak PERCLOS": f"{max(perclos_values):.0f}%" if perclos_values else _UNKNOWN_VALUE,
        "blinks a minute": f"{sum(blink_rates) / len(blink_rates):.0f}" if blink_rates else _UNKNOWN_VALUE,
    }
