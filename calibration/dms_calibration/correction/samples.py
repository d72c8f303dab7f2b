"""Samples of the head at known angles, and their CSV file."""

import csv
import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from edge.errors import DmsError
from edge.fileio.csv_reader import CsvRow, CsvSchema, read_csv_rows
from edge.geometry.vehicle import AXES

MAX_SAMPLE_COUNT = 1000

AnglesDeg = tuple[float, float, float]  # yaw, pitch and roll in degrees; NaN for one that is not known

_TRUE_COLUMNS = tuple(f"true_{axis}" for axis in AXES)
_MEASURED_COLUMNS = tuple(f"measured_{axis}" for axis in AXES)
_TARGET_COLUMNS = ("forward_cm", "left_cm", "up_cm")
_SCHEMA = CsvSchema(
    # The header needs a measured angle, and either a true angle or all three target coordinates.
    required=[_MEASURED_COLUMNS, *((*_TRUE_COLUMNS, column) for column in _TARGET_COLUMNS)],
    aliases={axis: f"measured_{axis}" for axis in AXES},  # `dms run` writes yaw_deg, pitch_deg and roll_deg
    ignored_words=frozenset({"deg", "degrees"}),
    header_help=(
        "The header must name true_yaw and true_pitch (or forward_cm, left_cm and up_cm), "
        "and measured_yaw, measured_pitch and measured_roll."
    ),
    max_row_count=MAX_SAMPLE_COUNT,
    row_limit_help="Give one average for each pose.",
)


class CorrectionSample(NamedTuple):
    name: str
    true_deg: AnglesDeg  # in the vehicle
    measured_deg: AnglesDeg  # relative to the camera


def compute_target_angles_deg(forward_cm: float, left_cm: float, up_cm: float) -> AnglesDeg:
    """Return the angles of a head that points at a target, measured from between the eyes. The roll is NaN."""
    if not math.hypot(forward_cm, left_cm, up_cm) >= 10:
        raise DmsError("the target is under 10 cm from the eyes. Give its position in centimetres.")
    yaw_rad = math.atan2(left_cm, forward_cm)
    pitch_rad = math.atan2(up_cm, math.hypot(forward_cm, left_cm))
    return math.degrees(yaw_rad), math.degrees(pitch_rad), math.nan


def format_samples_csv(samples: Sequence[CorrectionSample]) -> str:
    file = io.StringIO()
    writer = csv.writer(file)
    writer.writerow(["name", *_TRUE_COLUMNS, *_MEASURED_COLUMNS])
    for name, true_deg, measured_deg in samples:
        # A spreadsheet would evaluate a name that begins like a formula.
        text = "'" + name if name.lstrip().startswith(tuple("=+-@")) else name
        writer.writerow([text, *("" if math.isnan(angle) else f"{angle:.2f}" for angle in (*true_deg, *measured_deg))])
    return file.getvalue()


def read_samples(path: Path) -> list[CorrectionSample]:
    return [_parse_sample(row) for row in read_csv_rows(path, _SCHEMA)]


def _parse_sample(row: CsvRow) -> CorrectionSample:
    values = {column: row.parse_number(column, -_get_limit(column), _get_limit(column)) for column in row.cells}
    true_deg = _get_angles(values, _TRUE_COLUMNS)
    measured_deg = _get_angles(values, _MEASURED_COLUMNS)
    if not values.keys() & _TRUE_COLUMNS[:2] and values.keys() & _TARGET_COLUMNS:
        if missing_columns := [column for column in _TARGET_COLUMNS if column not in values]:
            raise row.make_error(f"{missing_columns[0]} is empty; expected a number. Write 0 for no offset.")
        try:
            yaw_deg, pitch_deg, _ = compute_target_angles_deg(*(values[column] for column in _TARGET_COLUMNS))
        except DmsError as error:
            raise row.make_error(str(error)) from None
        true_deg = (yaw_deg, pitch_deg, true_deg[2])
    if all(math.isnan(true + measured) for true, measured in zip(true_deg, measured_deg, strict=True)):
        raise row.make_error("no axis has both a true and a measured angle. Complete the row or remove it.")
    return CorrectionSample(f"line {row.line_number}", true_deg, measured_deg)


def _get_angles(values: dict[str, float], columns: Sequence[str]) -> AnglesDeg:
    yaw_deg, pitch_deg, roll_deg = (values.get(column, math.nan) for column in columns)
    return yaw_deg, pitch_deg, roll_deg


def _get_limit(column: str) -> int:
    """Return the largest valid absolute value of `column`, in the column's unit."""
    if column in _TARGET_COLUMNS:
        return 1000
    return 90 if "pitch" in column else 180
