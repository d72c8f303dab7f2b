"""Events, and the record of which have started and not yet ended."""

from typing import Literal, NamedTuple, get_args

EventName = Literal[
    "unresponsive",
    "sleep",
    "microsleep",
    "long_distraction",
    "short_distraction",
    "drowsy",
    "camera_fault",
    "driver_unseen",
    "eyes_unseen",
    "driver_changed",
    "yawn",
    "blink",
]
Severity = Literal["info", "notice", "warning", "critical"]
EndReason = Literal["recovered", "standby", "relearned", "head_moved", "expired", "unseen", "stopped"]

SEVERITIES: tuple[Severity, ...] = get_args(Severity)
INFO, NOTICE, WARNING, CRITICAL = range(4)
# Each event's index in SEVERITIES, in order of urgency. Sleep outranks distraction.
EVENT_LEVELS: dict[EventName, int] = {
    "unresponsive": CRITICAL,
    "sleep": CRITICAL,
    "microsleep": WARNING,
    "long_distraction": WARNING,
    "short_distraction": WARNING,
    "drowsy": WARNING,
    "camera_fault": NOTICE,
    "driver_unseen": NOTICE,
    "eyes_unseen": NOTICE,
    "driver_changed": INFO,
    "yawn": INFO,
    "blink": INFO,
}


class Event(NamedTuple):
    """The start or the end of an event. The attributes are named as in JSON Lines, and times are in seconds."""

    t: float
    """When this start or end was decided."""
    event: EventName
    phase: Literal["start", "end"]
    onset_t: float
    """When the behaviour began."""
    reason: str | None
    """Why the event started or ended."""
    duration_s: float | None = None
    """How long the behaviour lasted. It is None for a start."""

    @property
    def severity(self) -> Severity:
        return SEVERITIES[EVENT_LEVELS[self.event]]


class EventTracker:
    """Starting an active event, or ending an inactive one, does nothing. Starts and ends therefore always pair."""

    def __init__(self) -> None:
        self.t_s = 0.0
        self.alerts: tuple[EventName, ...] = ()  # the active events above `info`, in order of urgency
        self._onsets_s: dict[EventName, float] = {}
        self._pending_events: list[Event] = []

    def is_active(self, name: EventName) -> bool:
        return name in self._onsets_s

    def start_event(self, name: EventName, onset_s: float, reason: str | None = None) -> None:
        if name not in self._onsets_s:
            self._onsets_s[name] = onset_s
            self._append_event(Event(self.t_s, name, "start", onset_s, reason))

    def end_event(self, name: EventName, reason: EndReason, until_s: float | None = None) -> None:
        """End `name`. `until_s` is when the behaviour stopped, if that was before the current time."""
        if name in self._onsets_s:
            onset_s = self._onsets_s.pop(name)
            duration_s = max(0.0, (self.t_s if until_s is None else until_s) - onset_s)
            self._append_event(Event(self.t_s, name, "end", onset_s, reason, duration_s))

    def end_all_events(self, reason: EndReason, excluded: EventName | None = None) -> None:
        for name in [name for name in self._onsets_s if name != excluded]:
            self.end_event(name, reason)

    def pop_events(self) -> list[Event]:
        """Return the starts and ends since the previous call."""
        events = self._pending_events
        self._pending_events = []
        return events

    def _append_event(self, event: Event) -> None:
        self._pending_events.append(event)
        self.alerts = tuple(name for name, level in EVENT_LEVELS.items() if level and name in self._onsets_s)
