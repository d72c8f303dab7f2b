"""Tests of the structure and consistency of the latency report. None of them asserts a speed."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from dms_benchmarks.latency import worker as latency_worker
from dms_benchmarks.latency.cli import EXIT_OVER_BUDGET, main
from dms_benchmarks.latency.regression import compute_changes, describe_mismatches, read_baseline
from dms_benchmarks.latency.sweep import select_best_options
from dms_common.face_mesh import worker as face_mesh_worker
from tests.support import ROOT, USER_CACHE

# Written by release 0.4.0 with `bench-latency --frames 45 --paced 12 --json FILE`.
RELEASE_0_4_0_REPORT_PATH = ROOT / "tests/fixtures/release_0_4_0/latency_report.json"


def run_bench_latency(output_directory, *args):
    """Run the command, without paced frames unless `args` requests them, and return its JSON report."""
    report_path = output_directory / "report.json"
    assert main(["--paced", "0", *args, "--json", str(report_path)]) == 0
    return json.loads(report_path.read_text())


def list_key_paths(mapping):
    """Return the path of every nested key, except the names of the sensors, which depend on the machine."""
    key_paths = []
    for key, value in mapping.items():
        key_paths.append((key,))
        if isinstance(value, dict) and key != "readings":
            key_paths += [(key, *key_path) for key_path in list_key_paths(value)]
    return key_paths


def test_bench_latency_on_demo_clip_writes_consistent_report(tmp_path, capsys):
    original_affinity = os.sched_getaffinity(0)
    report = run_bench_latency(tmp_path, "--frames", "45", "--paced", "12")
    assert os.sched_getaffinity(0) == original_affinity
    assert list_key_paths(report) == list_key_paths(json.loads(RELEASE_0_4_0_REPORT_PATH.read_text()))
    assert report["frames"] == 45
    results = report["results"]["edge-dms"]
    assert results["tracked_percent"] == 100
    assert 0 < results["p50_ms"] <= results["p90_ms"] <= results["p99_ms"] <= results["max_ms"]
    assert results["cold_start_s"] > 0
    assert results["cpu_percent"] > 0
    assert f"{results['peak_memory_mb']:.2f}" in capsys.readouterr().out
    assert results["paced"]["tracked"]["frames"] == 11
    assert results["paced"]["searching"]["frames"] == 5
    tracked = results["back_to_back"]["tracked"]
    assert tracked["frames"] == 35
    assert list(tracked["stages"]) == ["crops", "face", "eyes", "geometry", "filter", "driver state", "the rest"]
    assert tracked["stages"]["the rest"]["p50_ms"] > 0
    searching = results["back_to_back"]["searching"]
    assert searching["frames"] == 45
    assert searching["stages"]["detector"]["p50_ms"] > 0


@pytest.mark.parametrize(("baseline_p50_ms", "expected_status"), [(1e-3, EXIT_OVER_BUDGET), (1e6, 0)])
def test_bench_latency_with_baseline_sets_exit_status_by_budget(tmp_path, capsys, baseline_p50_ms, expected_status):
    baseline_path = tmp_path / "baseline.json"
    report_path = tmp_path / "report.json"
    metrics = {"p50_ms": baseline_p50_ms, "p90_ms": 1e6, "peak_memory_mb": 1e6}
    baseline_path.write_text(json.dumps({"results": {"edge-dms": metrics}, "conditions": {"board": "a Pi"}}))
    status = main(["--frames", "12", "--paced", "0", "--json", str(report_path), "--compare", str(baseline_path)])
    assert status == expected_status
    output = capsys.readouterr()
    assert ("over the budget" in output.out) == (expected_status == EXIT_OVER_BUDGET)
    assert "a different board" in output.err
    assert read_baseline(report_path).sources == ["the rendered demo clip"]


def test_read_baseline_from_release_0_4_0_returns_stored_values():
    baseline = read_baseline(RELEASE_0_4_0_REPORT_PATH)
    assert baseline.results.edge_dms.p50_ms == 1.994724
    assert baseline.results.edge_dms.p90_ms == 10.3809666
    assert baseline.results.edge_dms.peak_memory_mb == 99.520512
    assert baseline.sources == ["the demo clip"]
    assert baseline.conditions == {
        "board": None,
        "cpu": "AMD EPYC",
        "jetpack": None,
        "power_mode": None,
        "governor": None,
        "readings": {},
        "throttling": [],
    }


def test_compute_changes_against_release_0_4_0_returns_percent_for_each_metric():
    report = json.loads(RELEASE_0_4_0_REPORT_PATH.read_text())
    report["results"]["edge-dms"]["p50_ms"] *= 1.5
    changes = compute_changes(read_baseline(RELEASE_0_4_0_REPORT_PATH), report)
    percent_by_metric = {change.metric: change.percent for change in changes}
    assert percent_by_metric == pytest.approx({"p50_ms": 50, "p90_ms": 0, "peak_memory_mb": 0})


def test_describe_mismatches_against_release_0_4_0_lists_only_changed_conditions():
    report = json.loads(RELEASE_0_4_0_REPORT_PATH.read_text())
    report["sources"] = ["cab.mp4"]
    report["conditions"]["power_mode"] = "25W"
    mismatches = describe_mismatches(read_baseline(RELEASE_0_4_0_REPORT_PATH), report)
    assert mismatches == ["different sources", "a different power mode"]


def test_bench_latency_on_contended_core_warns_of_noise(tmp_path, capsys):
    core = max(os.sched_getaffinity(0))
    busy_loop_code = f"import os\nos.sched_setaffinity(0, [{core}])\nwhile True: pass"
    with subprocess.Popen([sys.executable, "-c", busy_loop_code]) as busy_process:
        try:
            report = run_bench_latency(tmp_path, "--frames", "90")
        finally:
            busy_process.kill()
    assert any("other processes used the benchmark's core" in warning for warning in report["noise"])
    assert "The measurements are unreliable" in capsys.readouterr().out


@pytest.mark.slow
def test_bench_latency_with_sweep_measures_and_plots_best_options(tmp_path, capsys):
    report = run_bench_latency(tmp_path, "--sweep", "--frames", "20", "--plots", str(tmp_path / "latency.svg"))
    swept_options = [result["choice"] for result in report["sweep"]]
    assert {options["precision"] for options in swept_options} == {"auto", "fp32", "fp16", "int8"}
    assert report["best"] in swept_options
    assert report["threads"] == report["best"]["threads"]
    assert "Best options: --backend " in capsys.readouterr().out
    assert "<svg" in (tmp_path / "latency.svg").read_text()


@pytest.mark.parametrize(
    ("latencies_ms", "expected_options"),
    [
        ((1, 0.97, 0.98, 0.96), {"precision": "fp32", "threads": 1}),
        ((1, 0.79, 0.8, 0.78), {"precision": "int8", "threads": 1}),
        ((1, 0.5, 0.8, 0.6), {"precision": "fp32", "threads": 2}),
    ],
)
def test_select_best_options_with_more_threads_or_lower_precision_requires_speedup(latencies_ms, expected_options):
    candidates = [{"precision": precision, "threads": count} for precision in ("fp32", "int8") for count in (1, 2)]
    sweep_results = [
        {"choice": options, "p50_ms": latency_ms} for options, latency_ms in zip(candidates, latencies_ms, strict=True)
    ]
    assert select_best_options(sweep_results) == expected_options


@pytest.mark.parametrize(
    ("args", "expected_message"),
    [
        (["--frames", "5"], "5 frames are too few"),
        (["--core", "9999"], "core 9999 is not available"),
        (["--threads", "64"], "--threads: invalid value 64"),
        (["--compare", __file__], "is not a latency report"),
        (["--json", "/no/such/directory/a.json"], "the directory /no/such/directory does not exist"),
        (["--source", "missing.mp4"], "not a file or directory"),
        (["--against", "mediapipe", "--peer-python", sys.executable], "No module named 'mediapipe'"),
    ],
)
def test_bench_latency_with_invalid_option_reports_cause(args, expected_message, capsys):
    assert main(args) == 1
    assert expected_message in capsys.readouterr().err


@pytest.mark.parametrize("worker", [latency_worker, face_mesh_worker], ids=["latency", "face_mesh"])
def test_worker_run_as_script_has_no_sibling_that_shadows_an_import(worker):
    sibling_names = {path.stem for path in Path(worker.__file__).parent.iterdir()}
    assert sibling_names & {*sys.stdlib_module_names, "cv2", "mediapipe", "numpy"} == set()


@pytest.mark.slow
def test_bench_latency_against_real_mediapipe_reports_ratio(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(USER_CACHE))  # MediaPipe stays installed there between test runs
    report = run_bench_latency(tmp_path, "--against", "mediapipe", "--frames", "60")
    own_results = report["results"]["edge-dms"]
    peer_results = report["results"]["mediapipe"]
    assert report["versions"]["mediapipe"] == "0.10.21"
    assert peer_results["tracked_percent"] == 100
    assert report["ratio"]["p50_ms"] == pytest.approx(own_results["p50_ms"] / peer_results["p50_ms"])
