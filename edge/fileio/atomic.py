"""Atomic file writes, backups, and checks against overwriting an input."""

import logging
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from edge.errors import DmsError
from edge.fileio.readers import IMAGE_SUFFIXES, read_bytes

log = logging.getLogger(__name__)

# The files that commands read from an input directory.
_INPUT_SUFFIXES = (*IMAGE_SUFFIXES, ".onnx", "manifest.yaml", "labels.jsonl")
_MAX_BACKUP_BYTES = 16 << 20


def check_output_paths(outputs: Iterable[Path | None], inputs: Iterable[str | Path | None]) -> None:
    """Raise DmsError if an output is also an input, a file read from an input directory, or another output."""
    used_paths = [Path(os.path.realpath(path)) for path in inputs if path]
    for output in filter(None, outputs):
        real_path = Path(os.path.realpath(output))
        has_input_suffix = real_path.name.lower().endswith(_INPUT_SUFFIXES)
        if real_path in used_paths or (has_input_suffix and any(map(real_path.is_relative_to, used_paths))):
            raise DmsError(f"{output} is also used by this command, which would overwrite it. Choose another path.")
        used_paths.append(real_path)


@contextmanager
def wrap_write_errors(path: Path) -> Iterator[None]:
    """Convert an OSError in the block to a DmsError that names `path`. A broken pipe propagates unchanged."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise DmsError(
            f"cannot write {path}: {error.strerror}. Choose a writable directory that has free space."
        ) from None


@contextmanager
def write_atomically(path: Path, keep_partial: bool = False) -> Iterator[Path]:
    """Yield a temporary path, whose file replaces `path` only if the block succeeds.

    With `keep_partial`, the output of a failed block is kept as STEM.partial.SUFFIX.
    """
    if path.is_dir():
        raise DmsError(f"{path} is a directory; expected the path of a file to write.")
    if path.exists() and not path.is_file():  # a device or a pipe cannot be replaced
        yield path
        return
    real_path = Path(os.path.realpath(path))
    # The suffix stays last, because writers choose their format from it.
    temporary_path = real_path.with_name(f".{real_path.stem}.{os.getpid()}{real_path.suffix}")
    with wrap_write_errors(path):
        temporary_path.touch()
        if real_path.exists():
            shutil.copymode(real_path, temporary_path)
    try:
        yield temporary_path
        with wrap_write_errors(path), temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
            temporary_path.replace(real_path)
    except BaseException:
        if keep_partial and temporary_path.exists() and temporary_path.stat().st_size:
            partial_path = temporary_path.replace(real_path.with_stem(f"{real_path.stem}.partial"))
            log.info("the partial output is in %s", partial_path)
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def save_bytes(path: Path, content: bytes) -> None:
    with write_atomically(path) as temporary_path, wrap_write_errors(path):
        temporary_path.write_bytes(content)


def save_with_backup(path: Path, content: bytes) -> Path | None:
    """Save `content`, and return the path of the backup, if one was made.

    An existing file with different content is first copied to NAME.bak1, NAME.bak2 and so on.
    """
    backup_path = None
    if path.is_file() and (old_content := read_bytes(path, _MAX_BACKUP_BYTES)) != content:
        matches = (re.fullmatch(re.escape(path.name) + r"\.bak(\d+)", other.name) for other in path.parent.iterdir())
        last_number = max((int(match[1]) for match in matches if match), default=0)
        backup_path = path.with_name(f"{path.name}.bak{last_number + 1}")
        save_bytes(backup_path, old_content)
    save_bytes(path, content)
    return backup_path
