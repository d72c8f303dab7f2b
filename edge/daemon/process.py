"""The process-wide setup of `dms daemon`: signal handlers and non-blocking logging."""

import io
import logging
import logging.handlers
import os
import queue
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import cv2

from edge.bundle.manifest import load_bundle
from edge.capture import Source
from edge.daemon.component_manager import check_components
from edge.daemon.config_reloader import read_daemon_config
from edge.daemon.service import Daemon

_MAX_QUEUED_LOG_RECORDS = 1000
_LOG_FLUSH_TIMEOUT_S = 2.0


def run_daemon(config_path: Path, source: Source | None = None) -> None:
    """Run until SIGTERM, SIGINT or the end of a recording. If `source` is given, it replaces `camera.source`."""
    cv2.setNumThreads(1)  # The crops are too small to gain from OpenCV's thread pool.
    os.umask(os.umask(0) | 0o027)  # Other users must not be able to read a driver's events.
    daemon = Daemon(config_path, source)

    def request_stop(*_: object) -> None:
        is_first_request = not daemon.stop_requested
        daemon.stop_requested = True
        # Building TensorRT engines takes minutes, and must not delay a shutdown.
        if is_first_request and daemon.status.get_snapshot().phase == "starting":
            raise KeyboardInterrupt

    def request_reload(*_: object) -> None:
        daemon.reload_requested = True

    signal.signal(signal.SIGTERM, request_stop)
    signal.signal(signal.SIGINT, request_stop)
    signal.signal(signal.SIGHUP, request_reload)
    with _log_in_background(), suppress(KeyboardInterrupt):
        daemon.run()


def check_config(config_path: Path) -> None:
    """Raise DmsError if the configuration, or a file that it names, is invalid.

    No camera, bus, port or store is opened, so this is safe while a daemon runs.
    """
    config = read_daemon_config(config_path)
    load_bundle(config.tracker.models, identity=config.tracker.driver_change)
    check_components(config, config_path.absolute().parent)


class _NonBlockingQueueHandler(logging.handlers.QueueHandler):
    """Discards records while the queue is full."""

    def enqueue(self, record: logging.LogRecord) -> None:
        with suppress(queue.Full):
            super().enqueue(record)


@contextmanager
def _log_in_background() -> Iterator[None]:
    """Emit log records on a separate thread, because writing to a full pipe or a stalled journal blocks."""
    logger = logging.getLogger("edge")
    handlers = logger.handlers
    records: queue.Queue[logging.LogRecord | None] = queue.Queue(_MAX_QUEUED_LOG_RECORDS)

    def emit_records() -> None:
        while record := records.get():
            for handler in handlers:
                handler.emit(record)

    thread = threading.Thread(target=emit_records, name="log", daemon=True)
    thread.start()
    logger.handlers = [_NonBlockingQueueHandler(records)]
    try:
        yield
    finally:
        with suppress(queue.Full):
            records.put_nowait(None)
        thread.join(_LOG_FLUSH_TIMEOUT_S)
        logger.handlers = handlers
        if thread.is_alive():  # The thread holds the lock of stderr, which would make Python abort at exit.
            sys.stderr = io.StringIO()
