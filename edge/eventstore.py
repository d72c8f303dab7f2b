"""The event store's SQLite format, and functions that open, read and quarantine the file."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from edge.errors import DmsError

FORMAT_VERSION = 1
APPLICATION_ID = int.from_bytes(b"EDMS", "big")
MAGIC = b"SQLite format 3\0"
# The write-ahead log stays below this size, which counts towards the store's size limit.
MAX_WAL_BYTES = 400_000

# The values of the column `owed`, which is a record's delivery priority.
NO_DELIVERY = 0
LOW_PRIORITY = 1
HIGH_PRIORITY = 2

_SCHEMA = f"""
BEGIN;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
-- owed is the delivery priority: 0 for a delivered or local-only record, 1 for an informational event, 2 for an alert
CREATE TABLE records (seq INTEGER PRIMARY KEY AUTOINCREMENT, owed INTEGER NOT NULL, record TEXT NOT NULL);
CREATE INDEX outbox ON records (seq) WHERE owed > 0;
-- the start record of each alert that has not ended
CREATE TABLE active (event TEXT PRIMARY KEY, record TEXT NOT NULL);
COMMIT;
"""


def open_for_writing(path: Path) -> sqlite3.Connection:
    """Open or create the store at `path`. Raises DmsError, changing nothing, if it is another kind of file."""
    _check_file_type(path)
    database = sqlite3.connect(path, timeout=1, check_same_thread=False)
    try:
        is_new = _is_empty(database)
        if is_new:
            database.execute("PRAGMA auto_vacuum = FULL")  # Lowering the size limit then frees disk space.
        else:
            _check_format(database, path)
        # With `synchronous` below FULL, a power failure can undo a commit.
        database.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -256;"
            f"PRAGMA wal_autocheckpoint = 32; PRAGMA journal_size_limit = {MAX_WAL_BYTES // 2};"
        )
        if is_new:
            database.executescript(_SCHEMA)
    except BaseException:
        database.close()
        raise
    return database


def read_records(path: Path) -> Iterator[str]:
    """Yield the JSON text of each record, oldest first. This is safe while the daemon writes."""
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
            if _is_empty(database):
                return
            _check_format(database, path)
            # Rows are read in batches, because one long read would prevent the daemon from truncating its log.
            query = "SELECT seq, record FROM records WHERE seq > ? ORDER BY seq LIMIT 2000"
            last_sequence = 0
            while rows := database.execute(query, (last_sequence,)).fetchall():
                yield from (record for _, record in rows)
                last_sequence = rows[-1][0]
    except sqlite3.Error as error:
        raise DmsError(f"cannot read {path}: {error}. Use sudo, or copy it with its -wal file, and retry.") from None


def _check_file_type(path: Path) -> None:
    if path.is_dir():
        raise DmsError(f"{path} is a directory; expected a file for the event store.")
    if path.exists():
        with path.open("rb") as file:
            if file.read(len(MAGIC)) not in (b"", MAGIC):
                raise _make_invalid_store_error(path)


def is_corruption_error(error: Exception) -> bool:
    """Python raises exactly DatabaseError for SQLITE_CORRUPT and SQLITE_NOTADB, and a subclass for other errors."""
    return type(error) is sqlite3.DatabaseError


def quarantine_database(path: Path) -> Path:
    """Rename a damaged store and return its new path. `sqlite3 FILE .recover` can restore most of its records."""
    candidates = (path.with_name(f"{path.name}.damaged{number}") for number in range(1, 2**31))
    quarantine_path = next(candidate for candidate in candidates if not candidate.exists())
    for suffix in ("-wal", "-shm", ""):
        if (file_path := Path(f"{path}{suffix}")).exists():
            file_path.rename(f"{quarantine_path}{suffix}")
    return quarantine_path


def read_pragma(database: sqlite3.Connection, name: str) -> int:
    return database.execute(f"PRAGMA {name}").fetchone()[0]


def _is_empty(database: sqlite3.Connection) -> bool:
    return (
        not read_pragma(database, "application_id") and not database.execute("SELECT 1 FROM sqlite_master").fetchone()
    )


def _check_format(database: sqlite3.Connection, path: Path) -> None:
    if read_pragma(database, "application_id") != APPLICATION_ID:
        raise _make_invalid_store_error(path)
    if (version := read_pragma(database, "user_version")) != FORMAT_VERSION:
        raise DmsError(f"{path} has format version {version}; this release reads {FORMAT_VERSION}. Upgrade edge-dms.")


def _make_invalid_store_error(path: Path) -> DmsError:
    return DmsError(f"{path} is not an edge-dms event store. Give another path, or move this file.")
