import json
import subprocess
import sys

import pytest

from tests.support import PORTRAIT_CLIP

pytestmark = pytest.mark.slow


def run_benchmark(tmp_path, *arguments):
    pytest.importorskip("can")
    command = [sys.executable, "-c", "from dms_benchmarks.daemon.cli import main; raise SystemExit(main())", *arguments]
    subprocess.run([*command, "--precision", "fp32", "--json", tmp_path / "out.json"], check=True)
    return json.loads((tmp_path / "out.json").read_text())


def test_bench_daemon_short_soak_shows_no_memory_growth(tmp_path):
    measurements = run_benchmark(tmp_path, "--soak", "--source", PORTRAIT_CLIP, "--frames", "7000")
    assert measurements["frames"] == 7000
    assert measurements["growth_mb"] < 5


def test_bench_daemon_by_default_reports_cpu_and_memory(tmp_path):
    measurements = run_benchmark(tmp_path, "--frames", "30")
    assert measurements["frames"] == 30
    assert 0 < measurements["fps"] < 33  # The simulated camera delivers 30 fps; one frame may predate the measurement.
    assert 0.1 < measurements["loop_ms"] <= 1000 / measurements["fps"]  # CPU time cannot exceed wall time.
    assert 0 < measurements["cpu_percent"] < 100
    assert measurements["peak_memory_mb"] > 0


def test_bench_daemon_with_alerts_reports_latency_of_each_output(tmp_path):
    measurements = run_benchmark(tmp_path, "--alerts", "--source", PORTRAIT_CLIP, "--frames", "170")
    assert measurements["alerts"] >= 1
    for output in ("socket", "hook", "can"):
        assert measurements[f"{output}_worst_ms"] > -20, output
