"""`bench-alerts` from the command line."""

import json

import pytest

from dms_benchmarks.alerts.cli import main
from tests.support import DATA_DIRECTORY, PORTRAIT_CLIP, needs_data, parse_records, run_dms

HEADER = "clip,event,start_s,end_s\n"
NETWORK_OPTIONS = ("--backend", "onnxruntime", "--precision", "fp32")


def run_benchmark(directory, rows, *options):
    (directory / "labels.csv").write_text(HEADER + rows)
    assert main([str(directory / "labels.csv"), "--json", str(directory / "scores.json"), *map(str, options)]) == 0
    return json.loads((directory / "scores.json").read_text())


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    path = tmp_path_factory.mktemp("recording") / "portrait.jsonl"
    run_dms("run", PORTRAIT_CLIP, "--jsonl", path, *NETWORK_OPTIONS, check=True)
    return path


def build_rows(recording, clip, omitted_event=None):
    """Return a label for each event of `recording`."""
    ends = [each for each in parse_records(recording.read_text(), "event") if each["phase"] == "end"]
    return "".join(
        f"{clip},{end['event']},{end['onset_t']},{end['onset_t'] + end['duration_s']}\n"
        for end in ends
        if end["event"] != omitted_event
    )


def test_video_and_recording_with_own_events_as_labels_have_no_error(recording, tmp_path):
    rows = build_rows(recording, PORTRAIT_CLIP) + build_rows(recording, recording)
    report = run_benchmark(tmp_path, rows, *NETWORK_OPTIONS, "--plots", tmp_path / "scores.svg")
    assert report["events"]["microsleep"]["detected_count"] == 2
    assert report["behaviours"]["recall"] == 1
    assert report["false_alerts"] == report["wrong_type_alerts"] == []
    assert report["simulated"] is False
    assert "Recall by event" in (tmp_path / "scores.svg").read_text()


def test_planted_miss_and_false_alert_are_printed_with_clip_and_time(recording, tmp_path, capsys):
    run_benchmark(tmp_path, build_rows(recording, recording, "yawn") + f"{recording},microsleep,0,1.1\n")
    output = capsys.readouterr().out
    assert f"Misses: 1\n  {recording}  0.00 to 1.10 s  microsleep" in output
    assert f"False alerts: 1\n  {recording}  " in output


def test_second_run_with_config_uses_cache_and_new_rules(tmp_path, capsys):
    options = (*NETWORK_OPTIONS, "--cache", tmp_path / "cache")
    (tmp_path / "rules.yaml").write_text("rules: {microsleep_s: 20, sleep_s: 21, unresponsive_s: 22}")
    assert run_benchmark(tmp_path, f"{PORTRAIT_CLIP},,,\n", *options)["events"]["microsleep"]["false_count"] == 1
    report = run_benchmark(tmp_path, f"{PORTRAIT_CLIP},,,\n", *options, "--config", tmp_path / "rules.yaml")
    assert "tracked 0 of 1 clips" in capsys.readouterr().err
    assert "microsleep" not in report["events"]


@needs_data
def test_real_clips_have_full_recall_and_no_false_alert(tmp_path):
    rows = "{0}/eyes_shut.mp4,sleep,4.4,8.9\n{0}/cabin_yawn.avi,yawn,4.3,9.1\n{0}/talking_1.mpg,,,\n"
    report = run_benchmark(tmp_path, rows.format(DATA_DIRECTORY / "video"), *NETWORK_OPTIONS)
    assert report["events"]["sleep"]["recall"] == 1
    assert report["events"]["yawn"]["recall"] == 1
    assert report["false_alerts"] == []


@pytest.mark.parametrize(
    ("clip", "options", "message"),
    [
        ("bad.mp4", NETWORK_OPTIONS, "bad.mp4 is damaged"),
        ("two_runs.jsonl", (), "the time goes back from 5 s to 0 s"),
        ("two_runs.jsonl", ("--json", "labels.csv"), "would overwrite it"),
        ("two_runs.jsonl", ("--json", "two_runs.jsonl"), "would overwrite it"),
        ("two_runs.jsonl", ("--subset",), "--subset applies only with --simulate"),
        ("two_runs.jsonl", ("--precision", "int8"), "names only recordings"),
        ("bad.mp4", ("--cache", "labels.csv", *NETWORK_OPTIONS), "cannot write labels.csv"),
    ],
)
def test_invalid_input_gives_one_error(tmp_path, monkeypatch, capfd, clip, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bad.mp4").write_bytes(bytes(1000))
    (tmp_path / "two_runs.jsonl").write_text("".join(f'{{"type":"frame","t":{t},"face":null}}\n' for t in (5, 0)))
    (tmp_path / "labels.csv").write_text(f"{HEADER}{clip},,,\n")
    assert main(["labels.csv", *options]) == 1
    error_output = capfd.readouterr().err
    assert message in error_output.splitlines()[-1]
    assert "Traceback" not in error_output
