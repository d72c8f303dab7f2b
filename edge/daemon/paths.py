"""The default paths of a daemon's socket and event store, and the locks on them."""

import fcntl
import os
import re
from pathlib import Path
from typing import BinaryIO

from edge.errors import DmsError
from edge.system.xdg import get_xdg_directory

SOCKET_FILENAME = "dms.sock"
_STORE_FILENAME = "events.db"
_SYSTEM_RUNTIME_DIRECTORY = Path("/run/edge-dms")


def derive_daemon_name(config_path: Path) -> str:
    """Return the stem of `config_path`, limited to characters that are safe in an MQTT topic, a label and a path."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", config_path.stem)


def get_default_socket_path(name: str) -> Path:
    return Path(os.environ.get("RUNTIME_DIRECTORY") or get_xdg_directory("runtime") / name) / SOCKET_FILENAME


def get_default_store_path(name: str) -> Path:
    return Path(os.environ.get("STATE_DIRECTORY") or get_xdg_directory("state") / name) / _STORE_FILENAME


def list_runtime_directories() -> list[Path]:
    """Return this user's runtime directory, then systemd's. Each contains one subdirectory for each daemon."""
    return [get_xdg_directory("runtime"), _SYSTEM_RUNTIME_DIRECTORY]


def acquire_lock(path: Path) -> BinaryIO:
    """Prevent a second daemon from using `path` until the returned file is closed or the process exits."""
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o750)
    lock_file = path.with_name(f"{path.name}.lock").open("ab")
    try:
        fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock_file.close()
        raise DmsError(f"another daemon is using {path}. Stop it, or give this one another name or path.") from None
    return lock_file
