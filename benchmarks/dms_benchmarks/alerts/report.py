"""The tables and the lists of `bench-alerts`."""

from collections.abc import Mapping, Sequence

from rich.console import Console
from rich.table import Column, Table

from dms_benchmarks.metric_types import Metrics

SIMULATION_NOTICE = "Simulated: these figures are from rendered drivers, not from real ones."

_HEADERS = ("detected", "recall % (95% CI)", "delay s (p95)", "false", "an hour (95% CI)", "wrong type")
_MIN_CONSOLE_WIDTH = 130  # a narrower table would truncate its numbers


def print_report(report: Metrics) -> None:
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    console.width = max(console.width, _MIN_CONSOLE_WIDTH)
    suffix = " (simulated)" if report["simulated"] else ""
    for title, key, format_item in (
        ("Labels that call for no alert", "excluded_labels", lambda item: item["reason"].replace("_", " ")),
        ("Misses", "misses", _format_miss),
        ("False alerts", "false_alerts", lambda item: item["reason"] or ""),
        ("Wrong-type alerts", "wrong_type_alerts", _format_wrong_type),
    ):
        if items := report[key]:
            console.print(f"{title}{suffix}: {len(items)}")
            for item in items:
                span = f"{item['start_s']:.2f} to {item['end_s']:.2f} s"
                console.print(f"  {item['clip']}  {span}  {item['event']}  {format_item(item)}".rstrip())
            console.print()
    for factor, groups in report["breakdown"].items():
        _print_table(console, factor + suffix, {value: group["behaviours"] for value, group in groups.items()})
    scored_events = {name: row for name, row in report["events"].items() if not _is_unscored(row)}
    _print_table(console, "event" + suffix, {**scored_events, "all warnings": report["warnings"]})
    if unscored := [
        f"{name} {row['unscored_count']}" for name, row in report["events"].items() if row["unscored_count"]
    ]:
        console.print(f"Events in clips that do not label them, so not scored: {', '.join(unscored)}")
    if (glances := report["glances_reported_as_sleep"])["glance_count"]:
        console.print(f"Glances reported as sleep{suffix}: {glances['count']} of {glances['glance_count']}")
    if attentive := report["breakdown"].get("scenario", {}).get("attentive"):
        warnings = attentive["warnings"]
        console.print(
            f"False warnings in attentive driving{suffix}: {warnings['false_count']} in {attentive['hours']:.2f} h, "
            f"or {_format_rate(warnings)} an hour"
        )
    console.print(
        f"Clips: {report['clip_count']}. Frames: {report['frame_count']:,}. "
        f"Minutes: {60 * report['hours']:.1f}, of which unlabelled: {60 * report['unlabelled_hours']:.1f}."
    )
    if report["simulated"]:
        console.print(SIMULATION_NOTICE)


def _is_unscored(row: Metrics) -> bool:
    return bool(row["unscored_count"]) and not (row["label_count"] or row["excluded_count"])


def _print_table(console: Console, title: str, rows: Mapping[str, Metrics]) -> None:
    table = Table(title, *(Column(header, justify="right") for header in _HEADERS), box=None, pad_edge=False)
    for name, row in rows.items():
        table.add_row(name, *_format_cells(row))
    console.print(table)
    console.print()


def _format_cells(row: Metrics) -> Sequence[str]:
    recall = delay = "-"
    if row["recall"] is not None:
        low, high = row["recall_interval"]
        recall = f"{100 * row['recall']:.1f} ({100 * low:.0f}-{100 * high:.0f})"
    if delays_s := row["delay_s"]:
        delay = f"{delays_s['median']:+.2f} ({delays_s['p95']:+.2f})"
    detected = f"{row['detected_count']}/{row['label_count']}"
    return detected, recall, delay, str(row["false_count"]), _format_rate(row), str(row["wrong_type_count"])


def _format_rate(row: Metrics) -> str:
    if row["false_per_hour"] is None:
        return "-"
    low, high = row["false_per_hour_interval"]
    return f"{row['false_per_hour']:.1f} ({low:.1f}-{high:.1f})"


def _format_wrong_type(alert: Metrics) -> str:
    return "; ".join(filter(None, (alert["reason"], f"during {', '.join(alert['labelled_as'])}")))


def _format_miss(miss: Metrics) -> str:
    parts = [f"face seen {miss['face_seen_fraction']:.0%}, eyes {miss['eyes_seen_fraction']:.0%}"]
    if miss["reported_as"]:
        parts.append(f"reported as {', '.join(miss['reported_as'])}")
    if miss["notices"]:
        parts.append(f"during {', '.join(miss['notices'])}")
    return "; ".join(parts)
