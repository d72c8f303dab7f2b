"""Tests of the TensorRT backend on real hardware. They skip unless TensorRT, pycuda and a GPU are available."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from edge import DmsError, FaceTracker
from edge.autotune.selection import get_probe_results
from edge.backends import open_backend
from edge.bundle.manifest import load_bundle
from edge.geometry import rotation
from edge.system import cache
from tests.support import parse_records, run_dms

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def _skip_without_gpu():
    try:
        open_backend("tensorrt").close()
    except DmsError as error:
        pytest.skip(f"needs a GPU with TensorRT and pycuda ({error})")


@pytest.mark.parametrize(
    ("precision", "tolerance_px", "tolerance_deg"), [("fp32", 0.05, 0.05), ("fp16", 0.2, 0.2), ("int8", 1.0, 1.0)]
)
def test_tracker_on_gpu_matches_cpu(portrait_frames, precision, tolerance_px, tolerance_deg):
    reference = FaceTracker(backend="onnxruntime", precision="fp32")
    distances_px = []
    angles_deg = []
    eye_state_mismatches = []
    with closing(FaceTracker(backend="tensorrt", precision=precision)) as tracker:
        for frame in portrait_frames:
            face = tracker.update(*frame)
            expected = reference.update(*frame)
            distances_px.append(np.linalg.norm(face.landmarks - expected.landmarks, axis=1).mean())
            angles_deg.append(rotation.compute_geodesic_deg(face.rotation, expected.rotation))
            eye_state_mismatches.append(face.eye_states != expected.eye_states)
    assert np.mean(distances_px) < tolerance_px
    assert np.mean(angles_deg) < tolerance_deg
    assert np.mean(eye_state_mismatches) < 0.02


def test_probe_on_gpu_reports_no_fault():
    assert [result.fault for result in get_probe_results(load_bundle(), "tensorrt", ignore_cache=True)] == [""] * 9


def test_tracker_with_rejected_engine_and_timings_rebuilds_them(front, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    FaceTracker(backend="tensorrt", precision="fp16").close()
    assert len(list(tmp_path.glob("*/engines/*"))) == 3
    for path in tmp_path.glob("*/*/*"):
        cache.write_entry(path, bytes(1000))
    with closing(FaceTracker(backend="tensorrt", precision="fp16")) as tracker:
        assert tracker.update(front, 0)


def test_trackers_on_separate_threads_are_independent(front):
    trackers = [FaceTracker(backend="tensorrt", precision="fp16") for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda tracker: [tracker.detect(front)[0] for _ in range(50)][-1], trackers)
        pool.submit(trackers[0].close).result()
    assert np.array_equal(first.landmarks, second.landmarks)
    assert trackers[1].detect(front)
    trackers[1].close()


def test_tracker_close_frees_gpu_memory(front):
    import pycuda.driver as cuda

    def get_free_bytes():
        context.push()
        try:
            return cuda.mem_get_info()[0]
        finally:
            context.pop()

    context = cuda.Device(0).retain_primary_context()
    free_bytes_after_close = []
    for _ in range(8):
        with closing(FaceTracker(backend="tensorrt", precision="fp16")) as tracker:
            assert tracker.update(front, 0)
        free_bytes_after_close.append(get_free_bytes())
    assert free_bytes_after_close[1] - free_bytes_after_close[-1] < 8 << 20


def test_tracker_left_open_exits_cleanly():
    code = "from edge import FaceTracker; tracker = FaceTracker(backend='tensorrt', precision='fp16')"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0
    assert result.stderr == ""


def test_dms_demo_with_tensorrt_tracks_every_frame():
    result = run_dms("demo", "--backend", "tensorrt", "--jsonl", "-")
    assert result.returncode == 0, result.stderr
    assert "face on tensorrt" in result.stderr
    assert all(record["face"] for record in parse_records(result.stdout))
