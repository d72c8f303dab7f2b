"""The base classes of the daemon's inputs and outputs."""

import logging
import threading
from abc import ABC, abstractmethod

from edge.monitoring.standby import VehicleSignals

log = logging.getLogger(__name__)

CLOSE_TIMEOUT_S = 3.0
_MIN_BACKOFF_S = 0.25


class Component(ABC):
    """An input or output. Its `problem` appears in the status record's `health` under `name`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.problem: str | None = None

    def start(self) -> None:  # noqa: B027
        """Start any background work."""

    @abstractmethod
    def close(self) -> None: ...

    def _report_problem(self, problem: str | None) -> None:
        """Set `problem`, or clear it with None. Only a change is logged, so a long outage produces two lines."""
        if problem != self.problem:
            self.problem = problem
            if problem:
                log.warning("%s: %s", self.name, problem)
            else:
                log.info("%s: working", self.name)


class Worker(Component):
    """A component with its own thread, so that the main loop never waits for it. Failures are retried with backoff."""

    max_backoff_s = 5.0
    close_timeout_s = CLOSE_TIMEOUT_S

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._wake_requested = threading.Event()
        self._stop_requested = threading.Event()
        self._backoff_s = _MIN_BACKOFF_S
        self._thread = threading.Thread(target=self._run_with_retries, name=name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        """End the thread's current or next `_wait_for_wake`."""
        self._wake_requested.set()

    def close(self) -> None:
        self._stop_requested.set()
        self.wake()
        if self._thread.is_alive():
            self._thread.join(self.close_timeout_s)

    @abstractmethod
    def _run_until_stopped(self) -> None:
        """Work until `_stop_requested` is set. After an exception, this is called again following the backoff."""

    def _describe_error(self, error: Exception) -> str:
        return str(error)

    def _wait_for_wake(self, timeout_s: float | None = None) -> None:
        if self._wake_requested.wait(timeout_s):
            self._wake_requested.clear()

    def _report_problem(self, problem: str | None) -> None:
        if problem is None:
            self._backoff_s = _MIN_BACKOFF_S
        super()._report_problem(problem)

    def _run_with_retries(self) -> None:
        while True:
            is_last_attempt = self._stop_requested.is_set()
            try:
                return self._run_until_stopped()
            except Exception as error:  # No exception may end the monitoring or the retries.
                self._report_problem(self._describe_error(error))
            if is_last_attempt:
                return None
            self._stop_requested.wait(self._backoff_s)
            self._backoff_s = min(2 * self._backoff_s, self.max_backoff_s)


class VehicleInput(Worker):
    """A worker that supplies the vehicle's speed and ignition state."""

    @abstractmethod
    def get_vehicle_signals(self) -> VehicleSignals:
        """Return the current signals without blocking. The main loop calls this at every tick."""
