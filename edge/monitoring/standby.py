"""The vehicle's signals, and the standby in which a parked or empty cab raises no alert."""

import math
from collections import deque
from typing import Literal, NamedTuple

from edge.monitoring.rules import Rules
from edge.monitoring.timers import has_elapsed

StandbyReason = Literal["standstill", "ignition_off", "command", "nobody_seen"]

STANDSTILL_KMH = 2.0
# Faster than manoeuvring in a yard.
DRIVING_KMH = 10.0
# A speed counts for this long after its reading, so that no single low reading clears a timer or starts standby.
_SPEED_HOLD_S = 2.0


class VehicleSignals(NamedTuple):
    """None stands for a signal that is unknown."""

    speed_kmh: float | None = None  # negative in reverse
    ignition: bool | None = None


class SpeedFilter:
    """Holds the highest speed of the last `_SPEED_HOLD_S`."""

    def __init__(self) -> None:
        self.known_kmh = 0.0  # the highest magnitude among the readings
        self.assumed_kmh = math.inf  # the same, but an unknown speed counts as fast
        self._peaks: deque[tuple[float, float]] = deque()  # (end of the reading, magnitude), descending in magnitude
        self._last_unknown_s = 0.0
        self._previous_kmh: float | None = None

    def update(self, t_s: float, speed_kmh: float | None) -> None:
        peaks = self._peaks
        if speed_kmh is None and self._previous_kmh is None and not peaks:  # there is no speed signal
            return
        # Each reading is valid until the next one.
        if self._previous_kmh is None:
            self._last_unknown_s = t_s
        else:
            while peaks and peaks[-1][1] <= self._previous_kmh:
                peaks.pop()
            peaks.append((t_s, self._previous_kmh))
        while peaks and has_elapsed(t_s - peaks[0][0], _SPEED_HOLD_S):
            peaks.popleft()
        self._previous_kmh = None if speed_kmh is None else abs(speed_kmh)
        self.known_kmh = max(peaks[0][1] if peaks else 0.0, self._previous_kmh or 0.0)
        is_known = speed_kmh is not None and has_elapsed(t_s - self._last_unknown_s, _SPEED_HOLD_S)
        self.assumed_kmh = self.known_kmh if is_known else math.inf


class StandbyController:
    def __init__(self) -> None:
        self._commanded_s: float | None = None
        self._was_driving = False

    def set_command(self, t_s: float | None) -> None:
        """Record a standby command at `t_s`, or withdraw it with None."""
        self._commanded_s = t_s

    def update(
        self,
        t_s: float,
        speed: SpeedFilter,
        ignition: bool | None,
        is_seat_empty: bool,
        is_driver_incapacitated: bool,
        rules: Rules,
    ) -> StandbyReason | None:
        """Return why the monitor is in standby at `t_s`, or None if it is not.

        With `is_driver_incapacitated`, only a person's action starts standby: a command, or the ignition key.
        """
        is_driving = speed.known_kmh >= DRIVING_KMH
        has_pulled_away = is_driving and not self._was_driving
        self._was_driving = is_driving
        # A forgotten command must not disable the next trip.
        if self._commanded_s is not None and (
            has_pulled_away or has_elapsed(t_s - self._commanded_s, rules.standby_command_s)
        ):
            self._commanded_s = None
        if self._commanded_s is not None:
            return "command"
        if speed.known_kmh >= STANDSTILL_KMH:  # somebody is driving, whether visible or not
            return None
        if ignition is False:
            return "ignition_off"
        if is_driver_incapacitated:
            return None
        if is_seat_empty:
            return "nobody_seen"
        return "standstill" if speed.assumed_kmh < STANDSTILL_KMH else None
