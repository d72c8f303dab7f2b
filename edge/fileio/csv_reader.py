"""Reads tables from CSV files as spreadsheets save them.

The reader accepts a byte order mark, four separators, title rows, any column order and case, and decimal commas.
It skips empty rows, notes, unit rows, totals and repeated headers.
"""

import csv
import io
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from edge.errors import DmsError
from edge.fileio.readers import read_bytes

_SEPARATORS = ",;\t|"
_MAX_TITLE_ROW_COUNT = 50
_MAX_QUOTED_LENGTH = 40
_NUMBER_PATTERN = re.compile(r"'?([-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?)\s*(?:[°º\ufffd]|deg)?", re.IGNORECASE)
_SUMMARY_PATTERN = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)

_Header = list[str | None]  # the column name at each index, or None for an unknown column


@dataclass(frozen=True, kw_only=True)
class CsvSchema:
    """The columns and limits of one kind of file.

    A header cell matches a column name if both have the same words, in any order, case and punctuation.
    """

    required: Sequence[str | tuple[str, ...]]
    """The columns that the header must have. A tuple requires at least one of its names."""
    optional: Sequence[str] = ()
    aliases: Mapping[str, str] = field(default_factory=dict)
    """Maps an alternative name to its column name."""
    ignored_words: frozenset[str] = frozenset()
    """Lower-case words, such as units, that do not affect the matching of header cells."""
    header_help: str
    """The sentence that describes the expected header when none is found."""
    max_row_count: int
    row_limit_help: str = "Split it into smaller files."
    max_bytes: int = 8 << 20
    is_text_row: Callable[[Mapping[str, str]], bool] = lambda _: False
    """Returns whether the cells of a row without a number are data. Such a row may otherwise be skipped as a note."""


class CsvRow(NamedTuple):
    path: Path
    line_number: int
    cells: dict[str, str]
    """The stripped text of each known column. Empty cells are omitted."""

    def parse_number(self, column: str, minimum: float = -math.inf, maximum: float = math.inf) -> float:
        """Return the value in `column`. Raise if it is empty, not a number, or outside `minimum` to `maximum`."""
        cell = self.cells.get(column, "")
        excerpt = cell[:_MAX_QUOTED_LENGTH]
        match = _NUMBER_PATTERN.fullmatch(cell.replace("−", "-").replace("–", "-"))
        if not match or not math.isfinite(value := float(match[1].replace(",", "."))):
            raise self.make_error(f"{column} is {excerpt!r}, not a number; expected a value such as -12.5.")
        if not minimum <= value <= maximum:
            raise self.make_error(f"{column} is {excerpt}; expected a value from {minimum:g} to {maximum:g}.")
        return value

    def get_text(self, column: str) -> str:
        """Return the text in `column`, which may be empty. Raise if it is not UTF-8."""
        if "\ufffd" in (cell := self.cells.get(column, "")):
            raise self.make_error(f"{column} is {cell[:_MAX_QUOTED_LENGTH]!r}, not UTF-8. Save the file as CSV UTF-8.")
        return cell

    def make_error(self, message: str) -> DmsError:
        """Return an error that prefixes `message` with this row's file and line."""
        return DmsError(f"{self.path}, line {self.line_number}: {message}")


def read_csv_rows(path: Path, schema: CsvSchema) -> list[CsvRow]:
    """Return the data rows of `path`. The first data row has a number in a known column, or is a text row."""
    # Numbers and header names are ASCII, so they decode identically from any spreadsheet's 8-bit encoding.
    # `CsvRow.get_text` rejects other text that did not decode.
    text = read_bytes(path, schema.max_bytes).decode("utf-8-sig", errors="replace")
    if "\0" in text:
        raise DmsError(f"{path} is a workbook or UTF-16 text. Save it as CSV UTF-8.")
    matcher = _HeaderMatcher(schema)
    rows: list[CsvRow] = []
    try:
        header, numbered_records = _find_header(text, path, matcher)
        for line_number, record in numbered_records:
            cells = {name: cell.strip() for name, cell in zip(header, record, strict=False) if name and cell.strip()}
            if any(map(_NUMBER_PATTERN.match, cells.values())):
                if _SUMMARY_PATTERN.fullmatch(record[0].strip()):
                    continue
            elif matcher.match_columns(record) == header or (
                (len(cells) <= 1 or not rows) and not schema.is_text_row(cells)
            ):
                continue  # an empty row, a note, a row of units or a repeated header
            row = CsvRow(path, line_number, cells)
            if any(cell.strip() for cell in record[len(header) :]):
                raise row.make_error(
                    "the row has more cells than the header. With decimal commas, separate cells by semicolons."
                )
            rows.append(row)
            if len(rows) > schema.max_row_count:
                raise DmsError(f"{path} is over the limit of {schema.max_row_count} rows. {schema.row_limit_help}")
    except csv.Error as error:
        raise DmsError(f"{path} is not a CSV file: {error}. Save it again as CSV.") from None
    return rows


class _HeaderMatcher:
    def __init__(self, schema: CsvSchema) -> None:
        self.schema = schema
        self._required_groups = [{names} if isinstance(names, str) else set(names) for names in schema.required]
        columns = {name: name for group in (*self._required_groups, schema.optional) for name in group}
        self._columns_by_words = {
            self._split_words(name): column for name, column in {**columns, **schema.aliases}.items()
        }

    def match_columns(self, record: Sequence[str]) -> _Header:
        return [self._columns_by_words.get(self._split_words(cell)) for cell in record]

    def has_required_columns(self, columns: Sequence[str]) -> bool:
        return all(group.intersection(columns) for group in self._required_groups)

    def _split_words(self, cell: str) -> frozenset[str]:
        words = re.findall(r"[a-z]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", cell).lower())
        return frozenset(words) - self.schema.ignored_words


def _find_header(text: str, path: Path, matcher: _HeaderMatcher) -> tuple[_Header, Iterator[tuple[int, list[str]]]]:
    """Return the first header that has the required columns, and the records below it with their line numbers.

    `csv.Sniffer` is not used, because it cannot find a header below a title.
    """
    closest_columns: list[str] = []
    for separator in _SEPARATORS:
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
        for record in reader:
            header = matcher.match_columns(record)
            columns = [name for name in header if name]
            if matcher.has_required_columns(columns):
                if duplicates := [name for name in columns if columns.count(name) > 1]:
                    raise DmsError(f"{path}, line {reader.line_num}: two columns are {duplicates[0]}. Remove one.")
                return header, ((reader.line_num, record) for record in reader)
            closest_columns = max(closest_columns, columns, key=len)
            if reader.line_num > _MAX_TITLE_ROW_COUNT:
                break
    found = f"only {', '.join(closest_columns)}" if closest_columns else "none of the columns"
    raise DmsError(f"{path} has {found}. {matcher.schema.header_help}")
