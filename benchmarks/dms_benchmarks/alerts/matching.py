"""Matches one clip's alerts with its labels. docs/alert-benchmark.md defines the outcomes."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from dms_benchmarks.alerts.labels import Label
from dms_benchmarks.alerts.timeline import Alert, Timeline
from edge.errors import DmsError
from edge.monitoring.engine import CAMERA_FAULT_S
from edge.monitoring.events import EVENT_LEVELS, NOTICE, EventName
from edge.monitoring.rules import Rules

DEFAULT_TOLERANCE_S = 0.5
CLOSURE_EVENTS: tuple[EventName, ...] = ("microsleep", "sleep", "unresponsive")
GLANCE_EVENTS: tuple[EventName, ...] = ("long_distraction", "short_distraction")
# The behaviours that labels must cover completely. Other events are scored only in a clip that labels them.
BEHAVIOUR_EVENTS: tuple[EventName, ...] = (*CLOSURE_EVENTS, *GLANCE_EVENTS, "drowsy", "yawn")

# The windows of the `drowsy` rule.
_EPISODE_WINDOW_S = 300.0
_PERCLOS_WINDOW_S = 60.0
_MIN_PERCLOS_WINDOW_S = 30.0
_MIN_PERCLOS_CLOSURE_S = 0.5
_ROUNDING_S = 0.001

Exclusion = Literal["shorter_than_threshold", "rule_off", "below_speed", "standby"]
AlertOutcome = Literal["matched", "repeated", "implied", "wrong_type", "false", "unscored"]


@dataclass
class ScoredLabel:
    label: Label
    threshold_s: float
    exclusion: Exclusion | None
    """Why the rules call for no alert. Such a label does not count towards recall."""
    is_detected: bool = False
    delay_s: float | None = None
    wrong_types: tuple[EventName, ...] = ()
    notices: tuple[EventName, ...] = ()
    face_seen_fraction: float = 0.0
    eyes_seen_fraction: float = 0.0


class ScoredAlert(NamedTuple):
    alert: Alert
    outcome: AlertOutcome
    labelled_events: tuple[EventName, ...] = ()  # the behaviours that a wrong-type alert started in


class ClipScore(NamedTuple):
    labels: list[ScoredLabel]
    alerts: list[ScoredAlert]
    frame_count: int
    duration_s: float
    unlabelled_s: float
    """The time outside standby and outside every behaviour's window, in which an alert would be false."""


def score_clip(name: str, labels: Iterable[Label], timeline: Timeline, rules: Rules, tolerance_s: float) -> ClipScore:
    durations_s = timeline.compute_frame_durations_s()
    first_s, last_s = float(timeline.times_s[0]), float(timeline.times_s[-1] + durations_s[-1])
    clamped_labels = []
    for label in sorted(labels, key=lambda label: label.start_s):
        if label.start_s > last_s or label.end_s < first_s:
            raise DmsError(
                f"{name}: the {label.event} label from {label.start_s:g} s to {label.end_s:g} s is outside the clip, "
                f"which spans {first_s:g} s to {last_s:g} s. Give times in seconds, on the clip's own clock."
            )
        clamped_labels.append(Label(label.event, max(label.start_s, first_s), min(label.end_s, last_s)))
    matcher = _Matcher(clamped_labels, timeline, rules, tolerance_s)
    scored_labels, scored_alerts = matcher.match_alerts()
    is_unlabelled = ~timeline.is_standby
    for label in matcher.behaviours:
        is_unlabelled[timeline.find_frames(label.start_s - tolerance_s, label.end_s + tolerance_s)] = False
    duration_s, unlabelled_s = float(durations_s.sum()), float(durations_s[is_unlabelled].sum())
    return ClipScore(scored_labels, scored_alerts, len(durations_s), duration_s, unlabelled_s)


class _Matcher:
    def __init__(self, labels: Sequence[Label], timeline: Timeline, rules: Rules, tolerance_s: float) -> None:
        self._labels = labels
        self._timeline = timeline
        self._rules = rules
        self._tolerance_s = tolerance_s
        self._scored_events = {*BEHAVIOUR_EVENTS, *(label.event for label in labels)}
        self._non_blinks = [label for label in labels if label.event != "blink"]
        self.behaviours = [label for label in labels if label.event in BEHAVIOUR_EVENTS]
        self._glances = [label for label in labels if label.event in GLANCE_EVENTS]
        # A closure may have a row for each of its alerts, so overlapping rows are merged before they are summed.
        self._closure_spans_s = _merge_spans(label for label in labels if self._is_closure(label))
        self._glance_spans_s = _merge_spans(self._glances)
        self._perclos_spans_s = _merge_spans(
            label
            for label in labels
            if (label.event == "blink" or self._is_closure(label))
            and label.end_s - label.start_s >= _MIN_PERCLOS_CLOSURE_S
        )

    def match_alerts(self) -> tuple[list[ScoredLabel], list[ScoredAlert]]:
        scored_labels = [self._describe_label(label) for label in self._labels]
        scored_alerts: list[ScoredAlert] = []
        for event in EVENT_LEVELS:
            alerts = [alert for alert in self._timeline.alerts if alert.event == event]
            scored_alerts += self._match_event([each for each in scored_labels if each.label.event == event], alerts)
        wrong_alerts = [each.alert for each in scored_alerts if each.outcome == "wrong_type"]
        for scored in scored_labels:
            if scored.label.event in BEHAVIOUR_EVENTS:
                names = (alert.event for alert in wrong_alerts if self._is_in_window(alert.start_s, scored.label))
                scored.wrong_types = tuple(name for name in dict.fromkeys(names) if name != scored.label.event)
        return scored_labels, sorted(scored_alerts, key=lambda each: each.alert.start_s)

    def _match_event(self, labels: Sequence[ScoredLabel], alerts: Sequence[Alert]) -> list[ScoredAlert]:
        """Pair the labels and the alerts of one event. Taking labels by their ends gives the most pairs."""
        starts_s = [alert.start_s for alert in alerts]
        required = sorted((each for each in labels if not each.exclusion), key=lambda each: each.label.end_s)
        matched_indices: set[int] = set()
        for scored in required:
            label = scored.label
            index = bisect_left(starts_s, label.start_s - self._tolerance_s)
            while index in matched_indices:
                index += 1
            if index < len(alerts) and self._is_in_window(starts_s[index], label):
                matched_indices.add(index)
                scored.is_detected = True
                scored.delay_s = starts_s[index] - label.start_s - scored.threshold_s
        scored_alerts = [
            ScoredAlert(alert, "matched") if index in matched_indices else self._classify_unmatched(alert, required)
            for index, alert in enumerate(alerts)
        ]
        # A correct alert that is still active cannot start again for the next label.
        for scored in required:
            due_s = scored.label.start_s + scored.threshold_s
            if not scored.is_detected and (index := bisect_left(starts_s, due_s) - 1) >= 0:
                is_correct = scored_alerts[index].outcome in ("matched", "repeated", "implied")
                scored.is_detected = is_correct and alerts[index].end_s > due_s
        return scored_alerts

    def _classify_unmatched(self, alert: Alert, required: Sequence[ScoredLabel]) -> ScoredAlert:
        if alert.event not in self._scored_events:
            return ScoredAlert(alert, "unscored")
        if alert.event == "blink":
            return ScoredAlert(alert, "false")
        if any(self._is_in_window(alert.start_s, each.label) for each in required):
            return ScoredAlert(alert, "repeated")
        labels = [label for label in self._non_blinks if self._is_in_window(alert.start_s, label)]
        if any(self._is_implied_by(alert.event, label) for label in labels) or self._is_accumulated(alert):
            return ScoredAlert(alert, "implied")
        other_events = (each.event for each in labels if each.event in BEHAVIOUR_EVENTS and each.event != alert.event)
        if alert.event in BEHAVIOUR_EVENTS and (labelled_events := tuple(dict.fromkeys(other_events))):
            return ScoredAlert(alert, "wrong_type", labelled_events)
        return ScoredAlert(alert, "false")

    def _is_implied_by(self, event: EventName, label: Label) -> bool:
        """Return whether the behaviour of `label` is of the kind that raises `event`, and lasts long enough."""
        is_same_kind = (
            event == label.event
            or (event in CLOSURE_EVENTS and self._is_closure(label))
            or (label.event, event)
            in (("long_distraction", "unresponsive"), ("short_distraction", "long_distraction"), ("drowsy", "yawn"))
        )
        threshold_s = self._get_threshold_s(label._replace(event=event))
        return is_same_kind and label.end_s - label.start_s + self._tolerance_s >= threshold_s

    def _is_accumulated(self, alert: Alert) -> bool:
        """Return whether the labels before `alert` add up to its rule's threshold."""
        rules, t_s = self._rules, alert.start_s + self._tolerance_s
        if alert.event == "short_distraction" and rules.short_distraction_s:
            is_in_glance = any(self._is_in_window(alert.start_s, label) for label in self._glances)
            away_s = self._sum_spans_s(self._glance_spans_s, alert.start_s, rules.short_distraction_window_s)
            return is_in_glance and away_s >= rules.short_distraction_s
        if alert.event != "drowsy":
            return False
        since_s = alert.start_s - _EPISODE_WINDOW_S
        yawn_count = sum(
            each.event == "yawn" and each.start_s <= t_s and each.end_s >= since_s for each in self.behaviours
        )
        closure_count = sum(start_s <= t_s and end_s >= since_s for start_s, end_s in self._closure_spans_s)
        window_s = min(max(alert.start_s - self._timeline.times_s[0], _MIN_PERCLOS_WINDOW_S), _PERCLOS_WINDOW_S)
        perclos_percent = 100 * self._sum_spans_s(self._perclos_spans_s, alert.start_s, window_s) / window_s
        return bool(
            yawn_count >= rules.drowsy_yawns
            or closure_count >= rules.drowsy_microsleeps
            or perclos_percent >= rules.drowsy_perclos_percent
        )

    def _sum_spans_s(self, spans_s: Iterable[tuple[float, float]], t_s: float, window_s: float) -> float:
        """Return the length of `spans_s` in the `window_s` before `t_s`, with the tolerance added to each span."""
        overlaps_s = (min(end_s, t_s) - max(start_s, t_s - window_s) for start_s, end_s in spans_s)
        return sum(overlap_s + self._tolerance_s for overlap_s in overlaps_s if overlap_s > 0)

    def _describe_label(self, label: Label) -> ScoredLabel:
        timeline = self._timeline
        threshold_s = self._get_threshold_s(label)
        scored = ScoredLabel(label, threshold_s, self._find_exclusion(label, threshold_s))
        frames = timeline.find_frames(label.start_s, label.end_s)
        if label.event != "blink" and frames.stop > frames.start:
            scored.face_seen_fraction = float(timeline.is_face_seen[frames].mean())
            scored.eyes_seen_fraction = float(timeline.are_eyes_seen[frames].mean())
            notices = (
                alert.event
                for alert in timeline.alerts
                if EVENT_LEVELS[alert.event] == NOTICE and alert.start_s <= label.end_s and alert.end_s >= label.start_s
            )
            scored.notices = tuple(dict.fromkeys(notices))
        return scored

    def _find_exclusion(self, label: Label, threshold_s: float) -> Exclusion | None:
        rules, timeline = self._rules, self._timeline
        if label.event == "short_distraction" and rules.short_distraction_s is None:
            return "rule_off"
        if label.end_s - label.start_s + _ROUNDING_S < threshold_s:
            return "shorter_than_threshold"
        frames = timeline.find_frames(label.start_s, label.end_s)
        if frames.stop == frames.start:
            return None
        top_speed_kmh = timeline.speeds_kmh[frames].max()
        is_glance = label.event in GLANCE_EVENTS or (label.event == "unresponsive" and not self._is_closure(label))
        min_speed_kmh = rules.drowsy_from_kmh if label.event == "drowsy" else rules.distraction_from_kmh * is_glance
        if top_speed_kmh < min_speed_kmh:
            return "below_speed"
        # Standby with no face in view may be the tracker's failure, which must count as a miss.
        is_exempt = timeline.is_standby[frames].all() and timeline.is_face_seen[frames].any()
        return "standby" if is_exempt and label.event != "camera_fault" else None

    def _get_threshold_s(self, label: Label) -> float:
        """Return how long the behaviour must last before its rule starts the event."""
        rules = self._rules
        is_slow = self._timeline.get_speed_kmh(label.start_s) < rules.slow_below_kmh
        glance_s = rules.long_distraction_slow_s if is_slow else rules.long_distraction_s
        if label.event == "unresponsive" and not self._is_closure(label):
            return glance_s + rules.unheeded_warning_s
        thresholds_s: dict[EventName, float] = {
            "unresponsive": rules.unresponsive_s,
            "sleep": rules.sleep_s,
            "microsleep": rules.microsleep_s,
            "long_distraction": glance_s,
            "short_distraction": rules.short_distraction_s or 0.0,
            "camera_fault": CAMERA_FAULT_S,
            "driver_unseen": rules.driver_unseen_s,
            "eyes_unseen": rules.eyes_unseen_s,
            "yawn": rules.yawn_s,
        }
        return thresholds_s.get(label.event, 0.0)

    def _is_closure(self, label: Label) -> bool:
        """Return whether `label` spans closed eyes. `unresponsive` does, unless it overlaps a labelled glance."""
        if label.event != "unresponsive":
            return label.event in CLOSURE_EVENTS
        return not any(glance.start_s < label.end_s and label.start_s < glance.end_s for glance in self._glances)

    def _is_in_window(self, t_s: float, label: Label) -> bool:
        return label.start_s - self._tolerance_s <= t_s <= label.end_s + self._tolerance_s


def _merge_spans(labels: Iterable[Label]) -> list[tuple[float, float]]:
    """Return the union of the spans of `labels`, which are in order of their starts."""
    spans_s: list[tuple[float, float]] = []
    for _, start_s, end_s in labels:
        if spans_s and start_s <= spans_s[-1][1]:
            spans_s[-1] = spans_s[-1][0], max(spans_s[-1][1], end_s)
        else:
            spans_s.append((start_s, end_s))
    return spans_s
