import json
import resource
import shutil
import sqlite3
from contextlib import closing, contextmanager

import pytest

from edge import DmsError
from edge.daemon.sinks import store_writer
from edge.daemon.sinks.store_writer import StoreWriter
from edge.daemon.status import DaemonStatus
from edge.eventstore import APPLICATION_ID, HIGH_PRIORITY, LOW_PRIORITY, read_records
from tests.support import ROOT, wait_until

PADDING = "x" * 300

# The contents of the fixture that release 0.4.0 wrote. The long distraction was still active when it stopped.
RELEASED_RUN_ID = "0123456789abcdef"
RELEASED_EVENT_FIELDS = ("t", "event", "phase", "severity", "onset_t", "duration_s", "reason")


def make_released_record(second, **fields):
    return fields | {"name": "cab", "run": RELEASED_RUN_ID, "time": f"2026-01-01T08:00:{second:02d}.000+00:00"}


def make_released_event(number, second, *values):
    fields = dict(zip(RELEASED_EVENT_FIELDS, values, strict=True))
    return make_released_record(second, type="event", id=f"{RELEASED_RUN_ID}-{number}", speed_kmh=80.0, **fields)


RELEASED_DRIVER = {
    "standby": None,
    "attention": "attentive",
    "alerts": [],
    "zone": "road",
    "head_deg": [1.0, -2.0, 0.5],
    "gaze_deg": [3.0, -4.0],
    "forward": "settled",
    "perclos_percent": 2.5,
    "blinks_per_min": 12.0,
    "blink_duration_s": 0.2,
    "speed_kmh": 80.0,
}
RELEASED_YAWN = make_released_event(3, 3, 11.0, "yawn", "start", "info", 9.75, None, None)
RELEASED_ACTIVE_ALERT = make_released_event(4, 4, 15.0, "long_distraction", "start", "warning", 12.0, None, "lap")
RELEASED_RECORDS = [
    make_released_event(1, 0, 2.0, "microsleep", "start", "warning", 1.0, None, None),
    make_released_event(2, 1, 2.5, "microsleep", "end", "warning", 1.0, 1.5, "eyes_open"),
    make_released_record(2, type="sample", t=10.0, driver=RELEASED_DRIVER, zones_s={}),
    RELEASED_YAWN,
    RELEASED_ACTIVE_ALERT,
]


@pytest.fixture
def store_path(tmp_path):
    return tmp_path / "events.db"


@pytest.fixture
def released_store_path(store_path):
    """A copy of the fixture, because SQLite creates files beside a database that it opens."""
    return shutil.copy(ROOT / "tests/fixtures/release_0_4_0/events.db", store_path)


def make_event(number, severity="warning", phase="end", **overrides):
    record = {"type": "event", "id": f"r-{number}", "run": "r", "t": number, "onset_t": 0, "time": "wall time"}
    return record | {"event": "sleep", "phase": phase, "severity": severity} | overrides


@contextmanager
def run_writer(path, max_mb=100):
    with closing(StoreWriter(path, max_mb, DaemonStatus("cab"), has_broker=True)) as store:
        store.start()
        yield store


def read_parsed_records(path):
    return [json.loads(text) for text in read_records(path)]


def read_stored_ids(path):
    return [record["id"] for record in read_parsed_records(path)]


def get_undelivered_ids(store):
    return [json.loads(record.text)["id"] for record in store.get_undelivered_records(10_000)]


def test_read_records_of_release_0_4_0_returns_every_value(released_store_path):
    assert read_parsed_records(released_store_path) == RELEASED_RECORDS


def test_writer_on_store_of_release_0_4_0_resumes_delivery_and_ends_active_alert(released_store_path):
    end_fields = {"id": f"{RELEASED_RUN_ID}-4-end", "phase": "end", "reason": "interrupted", "duration_s": 3.0}
    end_record = RELEASED_ACTIVE_ALERT | end_fields
    with run_writer(released_store_path) as store:
        store.flush(60)
        undelivered = store.get_undelivered_records(10)
    assert [json.loads(record.text) for record in undelivered] == [RELEASED_YAWN, RELEASED_ACTIVE_ALERT, end_record]
    assert [record.delivery_priority for record in undelivered] == [LOW_PRIORITY, HIGH_PRIORITY, HIGH_PRIORITY]
    assert [record.sequence_number for record in undelivered] == [4, 5, 6]
    assert read_parsed_records(released_store_path) == [*RELEASED_RECORDS, end_record]


def test_writer_after_restart_returns_undelivered_events_in_order(store_path):
    with run_writer(store_path) as store:
        for number in range(5):
            store.add_record(make_event(number))
        store.add_record({"type": "sample", "id": "sample"})
        store.flush(60)
        store.mark_delivered(store.get_undelivered_records(2))
    with run_writer(store_path) as store:
        assert get_undelivered_ids(store) == ["r-2", "r-3", "r-4"]
    assert len(read_stored_ids(store_path)) == 6


def test_writer_after_crash_ends_active_alert_once(store_path):
    with run_writer(store_path) as store:
        store.add_record(make_event(1, phase="start"))
        store.add_record(make_event(9, "info", event="blink"))
    for _ in range(2):
        with run_writer(store_path):
            pass
    assert read_stored_ids(store_path) == ["r-1", "r-9", "r-1-end"]
    end_record = read_parsed_records(store_path)[-1]
    assert end_record["phase"] == "end"
    assert end_record["reason"] == "interrupted"
    assert end_record["t"] == 9


def test_writer_at_size_limit_discards_undelivered_alerts_last(tmp_path, store_path):
    def add_records(records):
        """Add `records`, check the size limit, and return the ids of the undelivered events."""
        for record in records:
            store.add_record(record)
        store.flush(60)
        assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 1_000_000
        return get_undelivered_ids(store)

    with run_writer(store_path, max_mb=1) as store:
        alert_ids = add_records(map(make_event, range(100)))
        assert add_records({"type": "sample", "id": number, "pad": PADDING} for number in range(4000)) == alert_ids
        assert store.get_counts().discarded == 0

        kept_ids = add_records(make_event(number, "info", pad=PADDING) for number in range(1000, 5000))
        assert kept_ids[:100] == alert_ids
        assert kept_ids[-1] == "r-4999"
        assert store.get_counts().discarded == 4100 - len(kept_ids)
        wait_until(lambda: store.get_counts().backlog == len(kept_ids), "the backlog count to be updated")

        newest_ids = add_records(make_event(number, pad=PADDING) for number in range(5000, 9000))
        assert newest_ids == [f"r-{number}" for number in range(9000 - len(newest_ids), 9000)]


def test_writer_with_disk_full_from_start_queues_bounded_number_of_records(store_path, monkeypatch):
    monkeypatch.setattr(store_writer, "MAX_QUEUED_RECORDS", 3)
    monkeypatch.setattr("logging.Logger.handle", lambda *_: None)  # The size limit also applies to the captured log.
    status = DaemonStatus("cab")
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, hard_limit))
    try:
        store = StoreWriter(store_path, 100, status, has_broker=True)
        for number in range(10):
            store.add_record(make_event(number, "info" if number < 5 else "warning"))
        queued_ids = get_undelivered_ids(store)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))
    assert queued_ids == ["r-0", "r-1", "r-2", "r-5", "r-6", "r-7"]
    assert status.build_status_record()["discarded"] == 4
    store.start()
    store.close()
    assert read_stored_ids(store_path) == queued_ids


def test_writer_on_damaged_store_quarantines_it(store_path):
    with run_writer(store_path) as store:
        store.add_record(make_event(1))
    damaged_content = store_path.read_bytes()[:4096] + b"\xff" * 30_000
    store_path.write_bytes(damaged_content)
    quarantine_path = store_path.with_name("events.db.damaged1")
    with run_writer(store_path) as store:
        store.add_record(make_event(2))
        wait_until(lambda: quarantine_path.exists() and not store.problem, "the store to be replaced")
    assert read_stored_ids(store_path) == ["r-2"]
    assert quarantine_path.read_bytes() == damaged_content


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        (None, "not an edge-dms event store"),
        ("CREATE TABLE accounts (name)", "not an edge-dms event store"),
        (f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = 2; CREATE TABLE t (a)", "Upgrade edge-dms"),
    ],
    ids=["text file", "another database", "later format"],
)
def test_writer_on_unsupported_file_raises_and_leaves_it_unchanged(store_path, sql, message):
    if sql:
        with closing(sqlite3.connect(store_path)) as database:
            database.executescript(sql)
    else:
        store_path.write_text("user data")
    original_content = store_path.read_bytes()
    with pytest.raises(DmsError, match=message):
        StoreWriter(store_path, 100, DaemonStatus("cab"), has_broker=False)
    assert store_path.read_bytes() == original_content
