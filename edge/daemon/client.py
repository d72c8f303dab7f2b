"""The socket client behind `dms status`, `dms standby` and `dms resume`."""

import json
import os
import socket
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from edge.daemon import paths
from edge.errors import DmsError

_RESPONSE_TIMEOUT_S = 5.0
_MAX_LINE_BYTES = 1 << 20
_DRIVER_CHOICE_DESCRIPTIONS = {
    "region": "the face in the profile's region",
    "seat": "the face on the seat's side",
    "central": "the most central large face",
    "ambiguous": "AMBIGUOUS: see the problem below",
}

CommandName = Literal["standby", "resume"]
StatusRecord = dict[str, Any]


def find_sockets(target: str | None) -> list[Path]:
    """Return the socket of `target`, a daemon's name, configuration file or socket. For None, return every daemon's."""
    name = "*"
    if target and target.endswith((".yaml", ".yml")):
        from edge.config import read_config

        if path := read_config(Path(target)).socket:
            return [path]
        name = paths.derive_daemon_name(Path(target))
    elif target and ("/" in target or Path(target).is_socket()):
        return [Path(target)]
    elif target:
        name = paths.derive_daemon_name(Path(f"{target}.yaml"))
    # A directory without search permission is included, so that `request_status` reports how to get access.
    sockets = [
        directory / paths.SOCKET_FILENAME
        for parent in paths.list_runtime_directories()
        for directory in sorted(parent.glob(name))
        if directory.is_dir() and (not os.access(directory, os.X_OK) or (directory / paths.SOCKET_FILENAME).exists())
    ]
    if not sockets:
        subject = "no daemon" if name == "*" else f"no daemon named {name}"
        raise DmsError(
            f"{subject} is running. Start one with `systemctl start edge-dms@NAME` "
            "or `dms daemon --config FILE`, or pass its configuration file."
        )
    return sockets


def request_status(socket_path: Path, command: CommandName | None = None) -> StatusRecord:
    """Return the daemon's status. If `command` is given, send it and return the first status that reflects it."""
    try:
        for status in _iter_statuses(socket_path, command):
            if command is None or (status["driver"]["standby"] == "command") == (command == "standby"):
                return status
    except PermissionError:
        raise DmsError(f"no permission to use {socket_path}. Use sudo, or: sudo usermod -aG edge-dms $USER") from None
    except (FileNotFoundError, ConnectionRefusedError):
        raise DmsError(
            f"no daemon is listening on {socket_path}. Find the cause with: systemctl status 'edge-dms@*'"
        ) from None
    except (OSError, ValueError, KeyError):
        pass
    raise DmsError(f"the daemon on {socket_path} does not respond. Read its log with: journalctl -u 'edge-dms@*'")


def format_status(status: StatusRecord) -> str:
    """Format `status` as the table that `dms status` prints."""
    driver = status["driver"]
    health = status["health"]
    zone_suffix = f", looking at: {driver['zone'].replace('_', ' ')}" if driver["zone"] else ""
    attention = driver["attention"].replace("unknown", "seen, attention unknown")
    rows = {
        status["name"]: status["mode"] + (f" ({driver['standby'].replace('_', ' ')})" if driver["standby"] else ""),
        "  alerts": ", ".join(driver["alerts"]) or "none",
        "  driver": attention + zone_suffix if status["face_seen"] else "not seen",
        "  chosen as": _DRIVER_CHOICE_DESCRIPTIONS[status["driver_choice"]],
        "  forward": driver["forward"],
        "  PERCLOS": _format_optional(driver["perclos_percent"], "{:.1f}%", "unknown"),
        "  blinks": _format_optional(driver["blinks_per_min"], "{:.0f} a minute", "rate unknown")
        + _format_optional(driver["blink_duration_s"], ", {:.2f} s each", ""),
        "  speed": _format_optional(driver["speed_kmh"], "{:.0f} km/h", "unknown, so taken as moving"),
        "  frames": f"{status['fps']:.1f} a second, {status['frames']} in {status['t']:.0f} s",
        "  working": ", ".join(component for component, problem in health.items() if not problem),
    }
    if "mqtt" in health or status["discarded"]:
        rows["  events"] = f"{status['backlog']} waiting for the broker, {status['discarded']} dropped"
    problems = [f"  PROBLEM    {component}: {problem}" for component, problem in health.items() if problem]
    return "\n".join([*(f"{label:<12} {text}" for label, text in rows.items()), *problems])


def _format_optional(value: float | None, template: str, fallback: str) -> str:
    return fallback if value is None else template.format(value)


def _iter_statuses(socket_path: Path, command: CommandName | None) -> Iterator[StatusRecord]:
    deadline_s = time.monotonic() + _RESPONSE_TIMEOUT_S
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(_RESPONSE_TIMEOUT_S)
        connection.connect(str(socket_path))
        if command:
            connection.sendall(json.dumps({"command": command}).encode() + b"\n")
        with connection.makefile("rb") as lines:
            while time.monotonic() < deadline_s and (line := lines.readline(_MAX_LINE_BYTES)):
                if (record := json.loads(line))["type"] == "status":
                    yield record
