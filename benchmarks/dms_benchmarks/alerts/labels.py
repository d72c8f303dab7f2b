"""Reads the labels CSV."""

import logging
import os
import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from edge.errors import DmsError
from edge.fileio.csv_reader import CsvRow, CsvSchema, read_csv_rows
from edge.monitoring.events import EVENT_LEVELS, EventName

log = logging.getLogger(__name__)

MAX_ROW_COUNT = 200_000
MAX_TIME_S = 1e10

_FILE_NAME_PATTERN = re.compile(r".*\.[a-z][a-z0-9]{1,5}", re.IGNORECASE)
_EVENT_NAMES: dict[str, EventName] = {name.replace("_", ""): name for name in EVENT_LEVELS}
_NO_EVENT_NAMES = ("", "none")


class Label(NamedTuple):
    """The span of one behaviour."""

    event: EventName
    start_s: float
    end_s: float


class LabelledFile(NamedTuple):
    name: str  # as the labels spell it
    path: Path
    labels: list[Label]


def _is_text_row(cells: Mapping[str, str]) -> bool:
    """Return whether a row without times names a clip, unlike a note or a row of units."""
    return bool(_FILE_NAME_PATTERN.fullmatch(cells.get("clip", "")) or ("clip" in cells and "event" in cells))


_SCHEMA = CsvSchema(
    required=["clip", "event", "start_s", "end_s"],
    ignored_words=frozenset({"s", "sec", "seconds", "time"}),
    header_help="The header must name the columns clip, event, start_s and end_s.",
    max_row_count=MAX_ROW_COUNT,
    max_bytes=32 << 20,
    is_text_row=_is_text_row,
)


def read_labels(path: Path) -> list[LabelledFile]:
    """Return each clip of `path` with its labels, in order of first mention. Every clip must exist."""
    files: dict[Path, LabelledFile] = {}
    clip_paths: dict[str, Path] = {}
    line_numbers: dict[tuple[Path, Label], int] = {}
    for row in read_csv_rows(path, _SCHEMA):
        name = row.get_text("clip")
        if name not in clip_paths:
            clip_paths[name] = _find_clip(row, name)
        clip_path = clip_paths[name]
        labels = files.setdefault(clip_path, LabelledFile(name, clip_path, [])).labels
        if not (label := _parse_label(row)):
            continue
        if (first_line_number := line_numbers.setdefault((clip_path, label), row.line_number)) == row.line_number:
            labels.append(label)
        else:
            log.warning("%s, line %d repeats line %d, and is skipped", path, row.line_number, first_line_number)
    if not files:
        raise DmsError(f"{path} has no rows. Add a row for each event, and one for each clip that has none.")
    return list(files.values())


def _find_clip(row: CsvRow, name: str) -> Path:
    if not name:
        raise row.make_error("clip is empty. Give the clip's path in every row.")
    # Windows separates directories by backslashes, and a leading apostrophe marks a spreadsheet cell as text.
    posix_name = name.removeprefix("'").replace("\\", "/")
    # macOS decomposes the accented letters of file names, and other systems compose them.
    for spelling in (name, unicodedata.normalize("NFC", posix_name), unicodedata.normalize("NFD", posix_name)):
        # Unlike Path.is_file(), this does not raise for a name that is too long.
        if os.path.isfile(clip_path := row.path.parent / spelling):  # noqa: PTH113
            return clip_path.resolve()
    raise row.make_error(
        f"the clip {name[:200]!r} is not a file. Give a path that is absolute, or relative to {row.path.parent}/."
    )


def _parse_label(row: CsvRow) -> Label | None:
    text = row.get_text("event")
    key = re.sub(r"[\s_-]", "", text).lower()
    if key in _NO_EVENT_NAMES:
        if not text and ("start_s" in row.cells or "end_s" in row.cells):
            log.warning("%s, line %d has times but no event, so it labels nothing", row.path, row.line_number)
        return None
    if key not in _EVENT_NAMES:
        raise row.make_error(f"event is {text[:40]!r}; expected an empty cell or one of: {', '.join(EVENT_LEVELS)}.")
    start_s, end_s = (row.parse_number(column, 0, MAX_TIME_S) for column in ("start_s", "end_s"))
    if end_s < start_s:
        raise row.make_error(f"end_s is {end_s:g}, before start_s, {start_s:g}. Give the end time, not the duration.")
    return Label(_EVENT_NAMES[key], start_s, end_s)
