"""Writes records to the event store, and tracks which events the broker has not acknowledged."""

import itertools
import logging
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from edge import eventstore
from edge.daemon.paths import acquire_lock
from edge.daemon.status import DaemonStatus, StoreCounts
from edge.daemon.worker import Worker
from edge.errors import DmsError
from edge.eventstore import HIGH_PRIORITY, LOW_PRIORITY, NO_DELIVERY
from edge.outputs.records import Record

log = logging.getLogger(__name__)

# While writes fail, up to this many records are queued in memory. Alerts are accepted up to twice this count.
MAX_QUEUED_RECORDS = 5000
_BATCH_SIZE = 100


@dataclass(slots=True)
class StoredRecord:
    text: str
    delivery_priority: int  # the column `owed`
    sequence_number: int | None = None  # None unless the record was read from the database
    alert_name: str | None = None  # None unless the record starts or ends an alert
    is_start: bool = False


class StoreWriter(Worker):
    max_backoff_s = 2.0
    close_timeout_s = 5.0

    def __init__(self, path: Path, max_mb: int, status: DaemonStatus, has_broker: bool) -> None:
        """Lock and open the store at `path`, and register its counters with `status`.

        Events are marked for delivery only while `has_broker` is true. It and `max_mb` may be changed later.
        """
        super().__init__("store")
        self.max_mb = max_mb
        self.has_broker = has_broker
        self.on_records_available: Callable[[], None] = lambda: None
        self._path = path
        self._lock_file = acquire_lock(path)
        self._queue: deque[StoredRecord] = deque()  # The main loop appends to this without taking `_lock`.
        self._lock = threading.Lock()
        self._database: sqlite3.Connection | None = None
        self._last_delivered_sequence = 0
        self._last_marked_sequence = 0  # Rows up to this one are marked as delivered in the database.
        self._undelivered_row_count = 0
        self._backlog_count = 0
        # Discarded events have one counter for each thread, because `+=` is not atomic.
        self._overflow_count = 0
        self._trimmed_count = 0
        self._has_recovered = False
        status.get_store_counts = self.get_counts
        try:
            self._open_database()
        except DmsError:
            self._lock_file.close()
            raise
        except sqlite3.Error as error:  # A full disk must not prevent monitoring.
            self._report_problem(self._describe_error(error))

    def get_counts(self) -> StoreCounts:
        return StoreCounts(backlog=self._backlog_count, discarded=self._overflow_count + self._trimmed_count)

    def add_record(self, record: Record) -> None:
        """Queue `record` for writing, without blocking. It is discarded if the queue is full."""
        stored = self._encode_record(record)
        if len(self._queue) < MAX_QUEUED_RECORDS * (2 if stored.alert_name else 1):
            self._queue.append(stored)
        elif record["type"] == "event":
            self._overflow_count += 1
        self.wake()

    def get_undelivered_records(self, max_count: int) -> list[StoredRecord]:
        """Return up to `max_count` events that the broker has not acknowledged, oldest first.

        If the database has none and writes are failing, return events from the in-memory queue.
        """
        with self._lock_database():
            if self._database:
                query = "SELECT record, owed, seq FROM records WHERE owed > 0 AND seq > ? ORDER BY seq LIMIT ?"
                if rows := self._database.execute(query, (self._last_delivered_sequence, max_count)).fetchall():
                    return [StoredRecord(*row) for row in rows]
            return self._list_queued_undelivered()[:max_count] if self.problem else []

    def mark_delivered(self, records: Sequence[StoredRecord]) -> None:
        with self._lock:
            for record in records:
                record.delivery_priority = NO_DELIVERY
                self._last_delivered_sequence = max(self._last_delivered_sequence, record.sequence_number or 0)
        self.wake()

    def flush(self, timeout_s: float = 2.0) -> None:
        """Wait until the queue is written, a write fails, or `timeout_s` elapses."""
        deadline_s = time.monotonic() + timeout_s
        while self._queue and not self.problem and time.monotonic() < deadline_s:
            time.sleep(0.005)

    def close(self) -> None:
        super().close()
        if lost_count := sum(record.alert_name is not None for record in self._queue.copy()):
            log.warning("store: %d alert records could not be written to %s", lost_count, self._path)
        if self._lock.acquire(timeout=1):
            self._close_database()
            self._lock.release()
        self._lock_file.close()

    def _run_until_stopped(self) -> None:
        while True:
            is_stopping = self._stop_requested.is_set()
            with self._lock_database():
                self._commit_batch(self._database or self._open_database())
            self._report_problem(None)
            self.on_records_available()
            if not self._queue:
                if is_stopping:
                    return
                self._wait_for_wake()

    def _describe_error(self, error: Exception) -> str:
        return f"cannot write {self._path}: {error}. Events are queued in memory. Free some space, or check the disk."

    def _report_problem(self, problem: str | None) -> None:
        super()._report_problem(problem)
        queued_count = len(self._list_queued_undelivered()) if problem else 0
        self._backlog_count = self._undelivered_row_count + queued_count
        if problem:
            self.on_records_available()  # Queued events can still be delivered to the broker.

    def _list_queued_undelivered(self) -> list[StoredRecord]:
        return [record for record in self._queue.copy() if record.delivery_priority != NO_DELIVERY]

    def _encode_record(self, record: Record) -> StoredRecord:
        is_alert = record.get("severity") not in (None, "info")
        if record["type"] == "event" and self.has_broker:
            priority = HIGH_PRIORITY if is_alert else LOW_PRIORITY
        else:
            priority = NO_DELIVERY
        return StoredRecord(
            msgspec.json.encode(record).decode(),
            priority,
            alert_name=str(record["event"]) if is_alert else None,
            is_start=record.get("phase") == "start",
        )

    def _open_database(self) -> sqlite3.Connection:
        database = eventstore.open_for_writing(self._path)
        try:
            (self._undelivered_row_count,) = database.execute("SELECT count(*) FROM records WHERE owed > 0").fetchone()
            if not self._has_recovered:
                self._queue.extendleft(map(self._encode_record, _build_missing_end_records(database)))
        except BaseException:
            database.close()
            raise
        self._database = database
        self._has_recovered = True
        return database

    def _close_database(self) -> None:
        if self._database:
            self._database.close()
        self._database = None

    @contextmanager
    def _lock_database(self) -> Iterator[None]:
        """Hold the lock. If the body finds the database corrupt, quarantine it, so that the retry creates a new one."""
        with self._lock:
            try:
                yield
            except sqlite3.Error as error:
                if eventstore.is_corruption_error(error):
                    self._close_database()
                    quarantine_path = eventstore.quarantine_database(self._path)
                    log.warning("store: %s is damaged, and was renamed to %s", self._path, quarantine_path)
                    self._last_delivered_sequence = 0
                    self._last_marked_sequence = 0
                raise

    def _commit_batch(self, database: sqlite3.Connection) -> None:
        """In one transaction, mark delivered rows, insert the oldest queued records, and enforce the size limit."""
        batch = list(itertools.islice(self._queue.copy(), _BATCH_SIZE))
        undelivered_delta = 0
        with database:
            if self._last_delivered_sequence > self._last_marked_sequence:
                query = "UPDATE records SET owed = 0 WHERE owed > 0 AND seq <= ?"
                undelivered_delta -= database.execute(query, (self._last_delivered_sequence,)).rowcount
            for record in batch:
                query = "INSERT INTO records (owed, record) VALUES (?, ?)"
                database.execute(query, (record.delivery_priority, record.text))
                if record.delivery_priority != NO_DELIVERY:
                    undelivered_delta += 1
                if record.alert_name and record.is_start:
                    database.execute("REPLACE INTO active VALUES (?, ?)", (record.alert_name, record.text))
                elif record.alert_name:
                    database.execute("DELETE FROM active WHERE event = ?", (record.alert_name,))
            trimmed_count = self._trim_to_size_limit(database)
        for _ in batch:
            self._queue.popleft()
        if trimmed_count and not self.get_counts().discarded:
            log.warning("store: it is full, so the oldest undelivered events are dropped. Increase store.max_mb.")
        self._last_marked_sequence = self._last_delivered_sequence
        self._undelivered_row_count += undelivered_delta - trimmed_count
        self._trimmed_count += trimmed_count

    def _trim_to_size_limit(self, database: sqlite3.Connection) -> int:
        """Delete the oldest rows, lowest delivery priority first. Return the number of undelivered events deleted."""
        trimmed_count = 0
        for priority in (NO_DELIVERY, LOW_PRIORITY, HIGH_PRIORITY):
            while _count_used_bytes(database) > self.max_mb * 1_000_000 - eventstore.MAX_WAL_BYTES:
                query = "DELETE FROM records WHERE seq IN (SELECT seq FROM records WHERE owed = ? ORDER BY seq LIMIT ?)"
                deleted_count = database.execute(query, (priority, _BATCH_SIZE)).rowcount
                if priority != NO_DELIVERY:
                    trimmed_count += deleted_count
                if deleted_count < _BATCH_SIZE:
                    break
        return trimmed_count


def _count_used_bytes(database: sqlite3.Connection) -> int:
    page_count, free_page_count, page_bytes = (
        eventstore.read_pragma(database, name) for name in ("page_count", "freelist_count", "page_size")
    )
    return (page_count - free_page_count) * page_bytes


def _build_missing_end_records(database: sqlite3.Connection) -> list[Record]:
    """Build an end record for each alert that a crash or power failure left active, at its run's last stored time."""
    end_records = []
    for (text,) in database.execute("SELECT record FROM active").fetchall():
        start = msgspec.json.decode(text)
        newest_row = database.execute("SELECT record FROM records ORDER BY seq DESC LIMIT 1").fetchone()
        newest = msgspec.json.decode(newest_row[0]) if newest_row else start
        last = newest if newest["run"] == start["run"] else start
        end_fields = {"phase": "end", "reason": "interrupted", "duration_s": round(last["t"] - start["onset_t"], 3)}
        end_records.append(start | end_fields | {"id": f"{start['id']}-end", "t": last["t"], "time": last["time"]})
    return end_records
