"""Reads trips from an event store or a JSON Lines file."""

from collections import deque
from collections.abc import Iterator
from pathlib import Path

import msgspec

from edge.errors import DmsError
from edge.eventstore import MAGIC, read_records
from edge.report.trip import Trip, TripRecord

_MAX_LINE_LENGTH = 1 << 20
# A file that starts with this many invalid lines is rejected.
_MAX_LEADING_INVALID_LINES = 100
# A longer standby separates two trips.
_MAX_STANDBY_IN_TRIP_S = 300.0
_REMEDY = "Expected an event store, or the output of `dms run --jsonl`, which has one JSON object on each line."


def read_trips(path: Path, max_count: int) -> tuple[list[Trip], list[str]]:
    """Return the latest `max_count` trips, oldest first, and warnings about any omitted trips or lines."""
    invalid_line_numbers: list[int] = []
    trips: deque[Trip] = deque(maxlen=max_count)
    total_count = 0
    for trip in _split_trips(_decode_records(path, invalid_line_numbers)):
        trip.trim_final_standby()
        trips.append(trip)
        total_count += 1
    if not trips:
        raise DmsError(f"{path} contains no frames or events. {_REMEDY}")
    warnings = []
    if total_count > max_count:
        warnings.append(f"These are the latest {max_count} of {total_count} trips. --trips shows more.")
    if invalid_line_numbers:
        warnings.append(
            f"Lines that could not be read: {len(invalid_line_numbers)}, from line {invalid_line_numbers[0]}. "
            "They are left out."
        )
    return list(trips), warnings


def _split_trips(records: Iterator[TripRecord]) -> Iterator[Trip]:
    trip: Trip | None = None
    seen_ids: set[str] = set()
    for record in records:
        if record.t is None or record.id in seen_ids:  # a broker may deliver an event twice
            continue
        if record.id:
            seen_ids.add(record.id)
        if trip and _starts_new_trip(record, record.t, trip):
            was_always_in_standby = not trip.spans and trip.standby_since_s == trip.start_s
            if not was_always_in_standby:
                yield trip
            trip = None
        trip = trip or Trip(record.t, record.t)
        trip.add_record(record, record.t)
    if trip:
        yield trip


def _starts_new_trip(record: TripRecord, t_s: float, trip: Trip) -> bool:
    """Return whether `record` follows a restart of the program, or ends a long standby."""
    if t_s < trip.end_s - 1 or (trip.run_id and record.run not in (None, trip.run_id)):
        return True
    is_active = record.driver is not None and not record.driver.standby
    return is_active and trip.standby_since_s is not None and trip.standby_since_s < t_s - _MAX_STANDBY_IN_TRIP_S


def _decode_records(path: Path, invalid_line_numbers: list[int]) -> Iterator[TripRecord]:
    """Yield the valid records of `path`, and append the numbers of other lines to `invalid_line_numbers`."""
    decoder = msgspec.json.Decoder(TripRecord)
    for line_number, line in enumerate(_read_lines(path), start=1):
        try:
            if line.strip():
                yield decoder.decode(line)
        except (msgspec.DecodeError, RecursionError) as error:
            # A power failure can truncate a line, which must not invalidate the rest of the file.
            invalid_line_numbers.append(line_number)
            if len(invalid_line_numbers) == line_number == _MAX_LEADING_INVALID_LINES:
                raise DmsError(f"{path}, line {line_number}: {error}. {_REMEDY}") from None


def _read_lines(path: Path) -> Iterator[str]:
    with path.open("rb") as file:
        is_store = file.read(len(MAGIC)) == MAGIC
    if is_store:
        yield from read_records(path)
        return
    with path.open(encoding="utf-8-sig") as text_file:
        try:
            yield from iter(lambda: text_file.readline(_MAX_LINE_LENGTH), "")
        except UnicodeDecodeError:
            raise DmsError(f"{path} is not UTF-8 text. {_REMEDY}") from None
