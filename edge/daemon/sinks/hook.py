"""Runs the user's command whenever the top alert changes."""

import os
import shutil
import signal
import subprocess
from contextlib import suppress

from edge.config import HookSettings
from edge.daemon.status import DaemonStatus
from edge.daemon.worker import Worker
from edge.errors import DmsError
from edge.monitoring.events import EVENT_LEVELS, SEVERITIES, EventName

_GRACE_PERIOD_S = 0.03
_FINAL_RUN_TIMEOUT_S = 1.0
_POLL_INTERVAL_S = 1.0
# Only the daemon may send notifications to systemd.
_EXCLUDED_VARIABLES = ("NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID")


class HookRunner(Worker):
    """Runs one process at a time. Each change terminates the previous one, so a command may run until then."""

    def __init__(self, settings: HookSettings, status: DaemonStatus) -> None:
        super().__init__("hook")
        if not shutil.which(settings.command[0]):
            raise DmsError(
                "hook.command: the first item is not a program that can be executed. Give a full path, "
                "make the file executable, and put each argument in a separate item."
            )
        self._command = settings.command
        self._status = status
        self._process: subprocess.Popen[bytes] | None = None
        # This differs from None, so that the command runs at the start and silences a buzzer that a crash left on.
        self._last_alert: str | None = ""

    def _run_until_stopped(self) -> None:
        while not self._stop_requested.is_set():
            self._run_command_if_changed(self._status.get_snapshot().driver.top_alert)
            self._wait_for_wake(_POLL_INTERVAL_S if self._process else None)
            self._reap_process(0.0)
        self._run_command_if_changed(None)
        self._stop_process(_FINAL_RUN_TIMEOUT_S)

    def _describe_error(self, error: Exception) -> str:
        return f"cannot run {self._command[0]}: {error}. Check hook.command."

    def _run_command_if_changed(self, alert: EventName | None) -> None:
        if alert == self._last_alert:
            return
        self._stop_process(_GRACE_PERIOD_S)
        environment = {key: value for key, value in os.environ.items() if key not in _EXCLUDED_VARIABLES} | {
            "DMS_NAME": self._status.name,
            "DMS_ALERT": alert or "none",
            "DMS_LEVEL": str(EVENT_LEVELS[alert] if alert else 0),
            "DMS_SEVERITY": SEVERITIES[EVENT_LEVELS[alert]] if alert else "none",
        }
        self._process = subprocess.Popen(
            self._command, stdin=subprocess.DEVNULL, env=environment, start_new_session=True
        )
        self._last_alert = alert

    def _reap_process(self, timeout_s: float) -> None:
        """Report the exit status of the process, if it exits within `timeout_s`."""
        with suppress(subprocess.TimeoutExpired):
            if self._process:
                exit_status = self._process.wait(timeout_s)
                self._process = None
                problem = f"{self._command[0]} exited with status {exit_status}. Run it in a shell to find the cause."
                self._report_problem(problem if exit_status else None)

    def _stop_process(self, timeout_s: float) -> None:
        """Wait up to `timeout_s` for the process to exit, then terminate its process group."""
        self._reap_process(timeout_s)
        if process := self._process:
            for signal_number in (signal.SIGTERM, signal.SIGKILL):
                with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                    os.killpg(process.pid, signal_number)
                    process.wait(_GRACE_PERIOD_S)
            self._process = None
