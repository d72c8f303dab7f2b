"""Animation tracks: named values over time, built by adding smooth pulses and noise."""

from collections.abc import Sequence

import numpy as np
from scipy.interpolate import CubicSpline

from edge.array_types import Floats

_SAMPLE_RATE_HZ = 120


def compute_minimum_jerk(progress: Floats) -> Floats:
    """Return the position, from 0 to 1, of the smoothest movement: a standard model of reaching and head turns."""
    fraction = np.clip(progress, 0, 1)
    return fraction**3 * (10 - 15 * fraction + 6 * fraction**2)


class Tracks:
    def __init__(self, names: Sequence[str], duration_s: float) -> None:
        self._times_s = np.arange(int(duration_s * _SAMPLE_RATE_HZ) + 2) / _SAMPLE_RATE_HZ
        self._values = np.zeros((len(names), len(self._times_s)), np.float32)
        self._rows = dict(zip(names, self._values, strict=True))

    def add_offset(self, name: str, value: float) -> None:
        self._rows[name] += value

    def add_pulse(
        self, name: str, amplitude: float, start_s: float, end_s: float, rise_s: float, fall_s: float
    ) -> None:
        """Add a pulse that begins to rise at `start_s`, and begins to fall at `end_s`."""
        window = slice(*np.searchsorted(self._times_s, (start_s, end_s + fall_s)))
        times_s = self._times_s[window]
        rise, fall = (
            compute_minimum_jerk((times_s - start_s) / rise_s),
            compute_minimum_jerk((times_s - end_s) / fall_s),
        )
        self._rows[name][window] += amplitude * rise * (1 - fall)

    def add_noise(self, name: str, rng: np.random.Generator, deviation: float, interval_s: float) -> None:
        """Add a smooth random signal with one independent value every `interval_s`."""
        knots_s = np.arange(-2, self._times_s[-1] / interval_s + 3) * interval_s
        values = deviation * np.clip(rng.normal(size=len(knots_s)), -2, 2)
        self._rows[name] += CubicSpline(knots_s, values)(self._times_s)

    def sample_values(self, t_s: float) -> dict[str, float]:
        position = min(max(t_s * _SAMPLE_RATE_HZ, 0), len(self._times_s) - 1.001)
        before, after = self._values[:, int(position) : int(position) + 2].T
        return dict(zip(self._rows, (before + position % 1 * (after - before)).tolist(), strict=True))
