import json
import re
from contextlib import closing
from html.parser import HTMLParser

import pytest

from edge import DmsError
from edge.daemon.record_builder import RecordBuilder
from edge.daemon.sinks.store_writer import StoreWriter
from edge.daemon.status import DaemonStatus
from edge.report import write_report
from tests.edge.monitoring.scenarios import (
    ScriptedScenario,
    close_eyes,
    hide_face,
    look_at_lap,
    look_at_road,
    look_away,
)
from tests.support import PORTRAIT_CLIP, run_dms


class ParsedReport(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags = []
        self.texts = []
        self.attribute_names = set()
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attribute_names |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.texts.append(data)

    def get_metric_values(self, label):
        """Return the value of the metric `label` for each trip, the latest first."""
        return [self.texts[index - 1] for index, text in enumerate(self.texts) if text == label]


def generate_records(scenario):
    builder = RecordBuilder(DaemonStatus("cab"))
    events = list(scenario.events)
    for state in scenario.states:
        while events and events[0].t <= state.t_s:
            yield builder.build_event_record(events.pop(0), state)
        if sample := builder.build_sample_record(state, final=state is scenario.state):
            yield sample


def render_lines(tmp_path, lines, max_trip_count=20, **write_options):
    text = "".join(f"{line if isinstance(line, str) else json.dumps(line)}\n" for line in lines)
    (tmp_path / "in.jsonl").write_text(text, **write_options)
    write_report(tmp_path / "in.jsonl", tmp_path / "out.html", max_trip_count)
    return ParsedReport(tmp_path / "out.html")


@pytest.fixture(scope="module")
def portrait_lines():
    return run_dms("run", PORTRAIT_CLIP, "--precision", "fp32", "--jsonl", "-").stdout.splitlines()


def test_report_of_store_splits_trips_at_restarts_and_long_standby(tmp_path):
    first_run = ScriptedScenario(
        look_at_road(60),
        close_eyes(4),
        look_at_road(20),
        look_at_road(30, speed=0),
        look_at_road(9),
        hide_face(400, speed=0),
        look_at_road(45),
        look_at_lap(5),
        fps=10,
    )
    with closing(StoreWriter(tmp_path / "events.db", 100, DaemonStatus("cab"), False)) as store:
        store.start()
        for scenario in (first_run, ScriptedScenario(look_at_road(30), look_away(10), fps=10)):
            for record in generate_records(scenario):
                store.add_record(record)
        store.flush(60)
        assert run_dms("report", "events.db", cwd=tmp_path).returncode == 0  # while the store is open
    report = ParsedReport(tmp_path / "report.html")
    assert report.get_metric_values("duration") == ["39.9 s", "49.5 s", "2 min 5 s"]
    assert report.get_metric_values("critical alerts") == ["1", "0", "1"]
    # The zone is unknown for the first 4.6 s of each trip, until the forward pose has settled.
    assert report.get_metric_values("seen on the road")[:2] == ["64%", "81%"]
    assert {"4.0 s", "recovered", "not yet", "lap 10%"} <= set(report.texts)
    assert not {"script", "link", "img"} & set(report.tags)
    assert not {"src", "href"} & report.attribute_names
    assert not re.search(r"url\(|@import", (tmp_path / "report.html").read_text())


def test_report_of_run_output_shows_duration_and_warnings(tmp_path, portrait_lines):
    report = render_lines(tmp_path, portrait_lines)
    assert report.get_metric_values("duration") == ["10.5 s"]
    assert report.get_metric_values("warnings") == ["1"]


def test_report_input_with_bom_crlf_and_blank_lines_is_unchanged(tmp_path, portrait_lines):
    report = render_lines(tmp_path, ["", *portrait_lines, ""], encoding="utf-8-sig", newline="\r\n")
    assert report.texts == render_lines(tmp_path, portrait_lines).texts


def test_report_truncated_line_and_trip_limit_add_warnings(tmp_path, portrait_lines):
    truncated_line = portrait_lines[0][:50]
    report = render_lines(
        tmp_path, [*portrait_lines, truncated_line, *portrait_lines, *portrait_lines], max_trip_count=2
    )
    assert report.get_metric_values("warnings") == ["1", "1"]
    assert "These are the latest 2 of 3 trips. --trips shows more." in report.texts
    assert any(f"from line {len(portrait_lines) + 1}" in text for text in report.texts)


def test_report_frames_without_driver_state_show_unknown_gaze(tmp_path):
    report = render_lines(tmp_path, [{"type": "frame", "t": index / 10, "face": {"yaw_deg": 1}} for index in range(50)])
    assert report.get_metric_values("seen on the road") == ["–"]
    assert "not known 100%" in report.texts


def test_report_markup_in_records_is_escaped(tmp_path):
    markup = '" onclick="x"><script>alert(1)</script>'
    event = {"type": "event", "t": 1, "event": markup, "phase": "start", "reason": markup, "name": markup}
    sample = {"type": "sample", "t": 9, "zones_s": {markup: 5}}
    report = render_lines(tmp_path, [sample | {"t": 0}, event, sample])
    assert "script" not in report.tags
    assert "onclick" not in report.attribute_names
    assert markup in report.texts


def test_report_duplicate_event_id_counts_once(tmp_path):
    event = {"type": "event", "t": 1, "id": "a", "event": "sleep", "phase": "start"}
    report = render_lines(tmp_path, [{"type": "sample", "t": 0}, event, {"type": "sample", "t": 9}, event])
    assert report.texts.count("1 alert") == 1
    assert report.get_metric_values("critical alerts") == ["1"]


def test_report_over_300_alerts_truncates_and_collapses_table(tmp_path):
    report = render_lines(tmp_path, [{"type": "event", "t": t, "event": "sleep", "phase": "start"} for t in range(301)])
    assert "301 alerts, the first 300 listed" in report.texts
    assert report.tags.count("tr") == 1 + 300
    assert "open" not in report.attribute_names


def test_report_clock_set_during_trip_uses_latest_time(tmp_path):
    times = {0: "1970-01-01T00:00:20+00:00", 600: "2027-01-04T08:10:00+00:00"}
    report = render_lines(tmp_path, [{"type": "sample", "t": t, "time": time} for t, time in times.items()])
    assert "Mon 04 Jan 2027, 08:00 to 08:10 UTC" in report.texts


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "no frames or events"), (b"a,b\n" * 200, "line 100"), ("{}".encode("utf-16"), "not UTF-8")],
)
def test_report_unsupported_input_raises_without_output(tmp_path, content, message):
    (tmp_path / "in").write_bytes(content)
    with pytest.raises(DmsError, match=message):
        write_report(tmp_path / "in", tmp_path / "out.html", 20)
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_report_output_equal_to_input_raises(tmp_path):
    (tmp_path / "in").write_text("original")
    with pytest.raises(DmsError, match="would overwrite"):
        write_report(tmp_path / "in", tmp_path / "in", 20)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["original"]
