"""Checks for optional dependencies."""

import importlib.util

from edge.errors import DmsError


def require_extra(extra: str, *modules: str) -> None:
    """Raise `DmsError` with the command that installs `extra` if any of `modules` is missing."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise DmsError(f'{module} is not installed. In the edge-dms checkout, run: pip install ".[{extra}]"')
