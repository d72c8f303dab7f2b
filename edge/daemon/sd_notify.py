"""Status notifications to systemd, as sd_notify(3) specifies. Without `NOTIFY_SOCKET`, nothing is sent."""

import math
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

EXTENSION_INTERVAL_S = 5.0
_EXTENSION_S = 30.0
# Backend probing times out before this, so a start that takes longer has hung.
_MAX_START_DURATION_S = 3 * 3600
_PINGS_PER_WATCHDOG_PERIOD = 4


class SystemdNotifier:
    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        period_us = os.environ.get("WATCHDOG_USEC", "")
        pid = str(os.getpid())
        has_watchdog = period_us.isdecimal() and os.environ.get("WATCHDOG_PID", pid) == pid
        self._ping_interval_s = int(period_us) / 1e6 / _PINGS_PER_WATCHDOG_PERIOD if has_watchdog else math.inf
        self._last_ping_s = 0.0

    def send_state(self, *assignments: str) -> None:
        """Send `assignments`, such as "READY=1", in one datagram without blocking."""
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as connection:
                connection.sendto("\n".join(assignments).encode(), socket.MSG_DONTWAIT, self._address)

    def ping_watchdog(self) -> None:
        """Send a ping if one is due. Only the main loop may call this, so that systemd restarts a loop that hangs."""
        if (now_s := time.monotonic()) - self._last_ping_s >= self._ping_interval_s:
            self._last_ping_s = now_s
            self.send_state("WATCHDOG=1")

    @contextmanager
    def extend_start_timeout(self, status_text: str) -> Iterator[None]:
        """Keep extending systemd's start timeout, and show `status_text`, while the context is open."""
        finished = threading.Event()

        def send_extensions() -> None:
            for _ in range(round(_MAX_START_DURATION_S / EXTENSION_INTERVAL_S)):
                self.send_state(f"STATUS={status_text}", f"EXTEND_TIMEOUT_USEC={round(_EXTENSION_S * 1e6)}")
                if finished.wait(EXTENSION_INTERVAL_S):
                    return

        thread = threading.Thread(target=send_extensions, name="start timeout", daemon=True)
        thread.start()
        try:
            yield
        finally:
            finished.set()
            thread.join()
