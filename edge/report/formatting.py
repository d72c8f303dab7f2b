"""Formats names, durations and times for display."""

from edge.report.trip import Trip


def format_name(name: str | None) -> str:
    return (name or "").replace("_", " ")


def format_duration(duration_s: float) -> str:
    if duration_s < 60:
        return f"{duration_s:.1f} s"
    minutes, seconds = divmod(round(duration_s), 60)
    if minutes < 10:
        return f"{minutes} min {seconds} s"
    return f"{minutes} min" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def format_time(t_s: float, trip: Trip) -> str:
    """Format `t_s` as UTC if `trip` has wall-clock times, and otherwise as time since the start of the recording."""
    if utc_time := trip.to_datetime(t_s):
        return f"{utc_time:%H:%M:%S}"
    minutes, tenths = divmod(round(10 * t_s), 600)
    return f"{minutes}:{tenths / 10:04.1f}"
