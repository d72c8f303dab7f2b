"""A checksummed disk cache for data that is slow to recompute: engines, kernel timings and probe results."""

import hashlib
import logging
from pathlib import Path
from typing import Literal

from edge.errors import DmsError
from edge.fileio.atomic import save_bytes
from edge.system.xdg import get_xdg_directory

log = logging.getLogger(__name__)

# The names of the cache's subdirectories. "trials" holds the probe results.
EntryKind = Literal["engines", "timings", "trials"]

_DIGEST_BYTES = 32


def get_cache_directory() -> Path:
    return get_xdg_directory("cache")


def get_entry_path(kind: EntryKind, *key: object) -> Path:
    """Return the path of the entry for `key`, which must include every value that the entry depends on."""
    return get_cache_directory() / kind / hashlib.sha256(repr(key).encode()).hexdigest()[:24]


def read_entry(path: Path) -> bytes | None:
    """Return the content of the entry at `path`, or None if it is missing or corrupt.

    The checksum is needed because TensorRT can crash on a corrupt engine.
    """
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    content = stored[_DIGEST_BYTES:]
    return content if hashlib.sha256(content).digest() == stored[:_DIGEST_BYTES] else None


def write_entry(path: Path, content: bytes) -> None:
    """Write `content` to the entry at `path`. A failure is only logged, because it merely slows the next start."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        save_bytes(path, hashlib.sha256(content).digest() + content)
    except (OSError, DmsError):
        log.warning(
            "cannot write to %s, so every start will be slow. Set XDG_CACHE_HOME to a writable directory.", path.parent
        )
