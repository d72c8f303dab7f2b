"""The user's edge-dms directories, following the XDG Base Directory Specification."""

import os
from pathlib import Path
from typing import Literal

DirectoryKind = Literal["cache", "config", "state", "runtime"]

_APPLICATION_NAME = "edge-dms"
_DEFAULT_BASE_DIRECTORIES = {"cache": "~/.cache", "config": "~/.config", "state": "~/.local/state"}


def get_xdg_directory(kind: DirectoryKind) -> Path:
    """Return the edge-dms directory of `kind`, which may not exist yet.

    The specification gives XDG_RUNTIME_DIR no default, so the state directory replaces it when it is unset.
    """
    variable = "XDG_RUNTIME_DIR" if kind == "runtime" else f"XDG_{kind.upper()}_HOME"
    if base_directory := os.environ.get(variable):
        return Path(base_directory) / _APPLICATION_NAME
    if kind == "runtime":
        return get_xdg_directory("state")
    # Path.expanduser() raises for a user without a home directory; os.path.expanduser() does not.
    return Path(os.path.expanduser(_DEFAULT_BASE_DIRECTORIES[kind])) / _APPLICATION_NAME  # noqa: PTH111
