"""`dms report`: renders trips as one self-contained HTML file."""

import logging
from pathlib import Path

from edge.fileio.atomic import check_output_paths, save_bytes
from edge.report.reader import read_trips
from edge.report.render import render_report

log = logging.getLogger(__name__)


def write_report(source_path: Path, output_path: Path, max_trip_count: int) -> None:
    """Write a report of the latest trips in the event store or JSON Lines file at `source_path`."""
    check_output_paths([output_path], [source_path, f"{source_path}-wal"])
    trips, warnings = read_trips(source_path, max_trip_count)
    save_bytes(output_path, render_report(source_path.name, trips, warnings).encode(errors="replace"))
    for warning in warnings:
        log.warning("%s", warning)
    log.info("wrote %s, with %d %s", output_path, len(trips), "trip" if len(trips) == 1 else "trips")
