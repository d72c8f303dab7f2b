"""Aggregates the scores of clips into the report, which `--json` writes as it is."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from dms_benchmarks.alerts.evaluation import ClipResult
from dms_benchmarks.alerts.matching import (
    BEHAVIOUR_EVENTS,
    GLANCE_EVENTS,
    AlertOutcome,
    ScoredAlert,
    ScoredLabel,
)
from dms_benchmarks.metric_types import Metrics
from edge.monitoring.events import EVENT_LEVELS, WARNING, EventName

_Z_95 = 1.959964
_WARNING_EVENTS = tuple(name for name, level in EVENT_LEVELS.items() if level >= WARNING)


def compute_wilson_interval(success_count: int, trial_count: int) -> tuple[float, float]:
    """Return the 95% interval of a proportion."""
    center = success_count + _Z_95**2 / 2
    radius = _Z_95 * math.sqrt(success_count * (trial_count - success_count) / trial_count + _Z_95**2 / 4)
    denominator = trial_count + _Z_95**2
    return max(0.0, (center - radius) / denominator), min(1.0, (center + radius) / denominator)


def compute_poisson_interval(count: int) -> tuple[float, float]:
    """Return the 95% interval of a Poisson mean, by Byar's approximation."""

    def compute_bound(n: int, z: float) -> float:
        return n * (1 - 1 / (9 * n) + z / (3 * math.sqrt(n))) ** 3 if n else 0.0

    return compute_bound(count, -_Z_95), compute_bound(count + 1, _Z_95)


def build_report(results: Sequence[ClipResult]) -> Metrics:
    groups: dict[str, dict[str, list[ClipResult]]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        for factor, value in result.groups.items():
            groups[factor][value].append(result)
    labels = [(each.name, label) for each in results for label in each.score.labels if label.label.event != "blink"]
    return {
        **_summarize_clips(results),
        "breakdown": {
            factor: {value: _summarize_clips(members[value]) for value in sorted(members)}
            for factor, members in groups.items()
        },
        "misses": [_describe_miss(name, each) for name, each in labels if not each.exclusion and not each.is_detected],
        "false_alerts": _list_alerts(results, "false"),
        "wrong_type_alerts": _list_alerts(results, "wrong_type"),
        "excluded_labels": [
            {**_describe_label(name, each), "reason": each.exclusion} for name, each in labels if each.exclusion
        ],
        "detections": [
            {**_describe_label(name, each), "delay_s": _round(each.delay_s)}
            for name, each in labels
            if each.is_detected
        ],
    }


def _summarize_clips(results: Sequence[ClipResult]) -> Metrics:
    labels = [label for result in results for label in result.score.labels]
    alerts = [alert for result in results for alert in result.score.alerts]
    unlabelled_hours = sum(result.score.unlabelled_s for result in results) / 3600
    present_events = {each.label.event for each in labels} | {each.alert.event for each in alerts}

    def summarize_events(*events: EventName) -> Metrics:
        scored_hours = unlabelled_hours
        if events[0] not in BEHAVIOUR_EVENTS:  # it can be false only in a clip that labels it
            scores = (each.score for each in results if events[0] in (row.label.event for row in each.score.labels))
            scored_hours = sum(score.duration_s for score in scores) / 3600
        return _summarize_outcomes(
            [each for each in labels if each.label.event in events],
            [each for each in alerts if each.alert.event in events],
            scored_hours,
        )

    glances = [each for each in labels if each.label.event in GLANCE_EVENTS]
    as_sleep_count = sum(bool({"microsleep", "sleep"}.intersection(each.wrong_types)) for each in glances)
    return {
        "clip_count": len(results),
        "frame_count": sum(result.score.frame_count for result in results),
        "hours": round(sum(result.score.duration_s for result in results) / 3600, 6),
        "unlabelled_hours": round(unlabelled_hours, 6),
        "events": {name: summarize_events(name) for name in EVENT_LEVELS if name in present_events},
        "warnings": summarize_events(*_WARNING_EVENTS),
        "behaviours": summarize_events(*BEHAVIOUR_EVENTS),
        "glances_reported_as_sleep": {
            "count": as_sleep_count,
            "glance_count": len(glances),
            "fraction": _round(as_sleep_count / len(glances)) if glances else None,
        },
    }


def _summarize_outcomes(labels: Sequence[ScoredLabel], alerts: Sequence[ScoredAlert], hours: float) -> Metrics:
    required = [each for each in labels if not each.exclusion]
    detected_count = sum(each.is_detected for each in required)
    delays_s = [each.delay_s for each in required if each.delay_s is not None]
    outcome_counts = Counter(each.outcome for each in alerts)
    false_count = outcome_counts["false"]
    delay_percentiles_s = map(_round, np.percentile(delays_s, (0, 50, 95, 100))) if delays_s else ()
    return {
        "label_count": len(required),
        "detected_count": detected_count,
        "excluded_count": len(labels) - len(required),
        "recall": _round(detected_count / len(required)) if required else None,
        "recall_interval": list(map(_round, compute_wilson_interval(detected_count, len(required))))
        if required
        else None,
        "delay_s": dict(zip(("min", "median", "p95", "max"), delay_percentiles_s, strict=False)) or None,
        "alert_count": len(alerts),
        "false_count": false_count,
        "false_per_hour": _round(false_count / hours) if hours else None,
        "false_per_hour_interval": (
            [_round(bound / hours) for bound in compute_poisson_interval(false_count)] if hours else None
        ),
        "wrong_type_count": outcome_counts["wrong_type"],
        "repeated_count": outcome_counts["repeated"],
        "implied_count": outcome_counts["implied"],
        "unscored_count": outcome_counts["unscored"],
        "reported_as": dict(sorted(Counter(name for each in labels for name in each.wrong_types).items())),
    }


def _describe_label(clip_name: str, scored: ScoredLabel) -> Metrics:
    event, start_s, end_s = scored.label
    return {"clip": clip_name, "event": event, "start_s": _round(start_s), "end_s": _round(end_s)}


def _describe_miss(clip_name: str, scored: ScoredLabel) -> Metrics:
    return {
        **_describe_label(clip_name, scored),
        "face_seen_fraction": _round(scored.face_seen_fraction),
        "eyes_seen_fraction": _round(scored.eyes_seen_fraction),
        "reported_as": scored.wrong_types,
        "notices": scored.notices,
    }


def _list_alerts(results: Sequence[ClipResult], expected_outcome: AlertOutcome) -> list[Metrics]:
    return [
        {
            "clip": result.name,
            "event": alert.event,
            "start_s": _round(alert.start_s),
            "end_s": _round(alert.end_s),
            "reason": alert.reason,
            "labelled_as": labelled_events,
        }
        for result in results
        for alert, outcome, labelled_events in result.score.alerts
        if outcome == expected_outcome and alert.event != "blink"
    ]


def _round(value: float | None) -> float | None:
    return None if value is None else round(float(value), 4) + 0.0  # the addition turns -0.0 into 0.0
