"""Filters for a vector whose components have about the magnitude and noise of an angle in radians."""

import math
from collections import deque
from collections.abc import Callable
from typing import Literal, Protocol

import numpy as np

from edge.array_types import Floats

FilterName = Literal["moving-average", "one-euro", "kalman", "none"]


class VectorFilter(Protocol):
    def update(self, values: list[float], dt_s: float) -> list[float]:
        """Return the filtered `values`. `dt_s` is the time since the last update; the first update ignores it."""


class MovingAverage:
    def __init__(self, window: int) -> None:
        self._recent_values: deque[list[float]] = deque(maxlen=window)

    def update(self, values: list[float], dt_s: float) -> list[float]:
        self._recent_values.append(values)
        count = len(self._recent_values)
        return [sum(component) / count for component in zip(*self._recent_values, strict=True)]


class OneEuro:
    """A low-pass filter whose cutoff frequency rises with speed (Casiez, Roussel and Vogel, 2012)."""

    _MIN_CUTOFF_HZ = 0.8
    _CUTOFF_HZ_PER_SPEED = 2.5
    _SPEED_CUTOFF_HZ = 1.5

    def __init__(self) -> None:
        self._state: tuple[Floats, Floats] | None = None

    def update(self, values: list[float], dt_s: float) -> list[float]:
        if self._state is None:
            self._state = np.array(values), np.zeros(len(values))
            return values
        estimate, rate = self._state
        delta = values - estimate
        rate = rate + _compute_low_pass_gain(self._SPEED_CUTOFF_HZ, dt_s) * (delta / dt_s - rate)
        # All components share one cutoff. Otherwise a rotation's columns would lag by different amounts.
        cutoff_hz = self._MIN_CUTOFF_HZ + self._CUTOFF_HZ_PER_SPEED * math.sqrt(rate @ rate)
        self._state = estimate + _compute_low_pass_gain(cutoff_hz, dt_s) * delta, rate
        return self._state[0].tolist()


class Kalman:
    """A constant-velocity model with white-noise acceleration. All components share one covariance."""

    _MEASUREMENT_VARIANCE = math.radians(1.0) ** 2
    _ACCELERATION_DENSITY = 0.25  # per second cubed
    _INITIAL_RATE_VARIANCE = 1.0

    def __init__(self) -> None:
        self._state: tuple[Floats, Floats] | None = None
        self._covariance = (self._MEASUREMENT_VARIANCE, 0.0, self._INITIAL_RATE_VARIANCE)

    def update(self, values: list[float], dt_s: float) -> list[float]:
        if self._state is None:
            self._state = np.array(values), np.zeros(len(values))
            return values
        estimate, rate = self._state
        value_variance, covariance, rate_variance = self._covariance
        noise = self._ACCELERATION_DENSITY * dt_s
        value_variance += dt_s * (2 * covariance + dt_s * (rate_variance + noise / 3))
        covariance += dt_s * (rate_variance + noise / 2)
        rate_variance += noise

        innovation_variance = value_variance + self._MEASUREMENT_VARIANCE
        value_gain, rate_gain = value_variance / innovation_variance, covariance / innovation_variance
        predicted = estimate + rate * dt_s
        innovation = values - predicted
        self._state = predicted + value_gain * innovation, rate + rate_gain * innovation
        self._covariance = (
            (1 - value_gain) * value_variance,
            (1 - value_gain) * covariance,
            rate_variance - rate_gain * covariance,
        )
        return self._state[0].tolist()


def _compute_low_pass_gain(cutoff_hz: float, dt_s: float) -> float:
    return 1 / (1 + 1 / (2 * math.pi * cutoff_hz * dt_s))


# Each factory takes the window length in frames, which only the moving average uses.
FILTERS: dict[FilterName, Callable[[int], VectorFilter]] = {
    "moving-average": MovingAverage,
    "one-euro": lambda _: OneEuro(),
    "kalman": lambda _: Kalman(),
    "none": lambda _: MovingAverage(1),
}
