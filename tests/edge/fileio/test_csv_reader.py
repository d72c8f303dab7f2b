from dataclasses import replace

import pytest

from edge import DmsError
from edge.fileio.csv_reader import CsvSchema, read_csv_rows

SCHEMA = CsvSchema(
    required=["time_s", ("speed_kmh", "speed_mph")],
    optional=["gear"],
    aliases={"t": "time_s"},
    header_help="The header must name time_s, and speed_kmh or speed_mph.",
    max_row_count=3,
)


@pytest.fixture
def read_text_rows(tmp_path):
    def write_and_read(text, schema=SCHEMA):
        path = tmp_path / "speed.csv"
        path.write_bytes(text.encode())
        return read_csv_rows(path, schema)

    return write_and_read


def test_read_csv_rows_with_title_and_empty_rows_keeps_line_numbers(read_text_rows):
    first, second = read_text_rows("\ufeffVan 12\r\nSpeed (KMH);Time [s];Notes;Gear\r\n\r\n50,5;0;dry;D\r\n48;1;;\r\n")
    assert first.line_number == 4
    assert first.cells == {"speed_kmh": "50,5", "time_s": "0", "gear": "D"}
    assert first.parse_number("speed_kmh") == 50.5
    assert second.line_number == 5
    assert second.cells == {"speed_kmh": "48", "time_s": "1"}


def test_read_csv_rows_with_alias_and_alternative_column_uses_schema_names(read_text_rows):
    (row,) = read_text_rows("t,speedMph\n2,30\n")
    assert row.cells == {"time_s": "2", "speed_mph": "30"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time_s,gear\n1,D\n", "has only time_s, gear. The header must name time_s"),
        ("t,time_s,speed_kmh\n", "line 1: two columns are time_s"),
        ("t,speed_kmh\n" + "1,2\n" * 4, "over the limit of 3 rows"),
    ],
)
def test_read_csv_rows_with_invalid_table_names_cause(read_text_rows, text, message):
    with pytest.raises(DmsError, match=f"speed.csv.*{message}"):
        read_text_rows(text)


def test_read_csv_rows_over_max_bytes_raises(read_text_rows):
    with pytest.raises(DmsError, match="limit of 1 MB"):
        read_text_rows("\n" * (2 << 20), replace(SCHEMA, max_bytes=1 << 20))


@pytest.mark.parametrize(
    ("cell", "message"),
    [("", "not a number"), ("fast", "not a number"), ("1e999", "not a number"), ("-1", "from 0 to 300")],
)
def test_parse_number_with_invalid_cell_names_line_and_column(read_text_rows, cell, message):
    (row,) = read_text_rows(f"t,speed_kmh\n1,{cell}\n")
    with pytest.raises(DmsError, match=f"speed.csv, line 2: speed_kmh is .*{message}"):
        row.parse_number("speed_kmh", 0, 300)
