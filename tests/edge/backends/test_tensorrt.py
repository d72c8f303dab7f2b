"""The TensorRT backend's buffers, resource lifetimes, caches and error handling, tested with the doubles."""

import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from edge import DmsError, FaceTracker
from edge.autotune.selection import ProbeResult
from edge.backends import open_backend
from edge.bundle.manifest import load_bundle
from edge.geometry import rotation
from edge.system import cache
from tests.support import ROOT, build_checkout_environment

EYE_MODEL = load_bundle().eyes


@pytest.fixture(autouse=True)
def _stub_probe(monkeypatch):
    def get_passing_results(bundle, backend, precisions):
        return [ProbeResult(model.role, backend, precisions[0]) for model in bundle.models]

    monkeypatch.setattr("edge.autotune.selection.get_probe_results", get_passing_results)


def get_live_resources():
    return sys.modules["fake_gpu"].live_resources


def make_inputs(seed=0):
    return {"pixels": np.random.default_rng(seed).integers(0, 256, (2, 1, 32, 32), np.uint8)}


def run_eye_network(variant="fp32"):
    with closing(open_backend("tensorrt")) as backend:
        return backend.open(EYE_MODEL.read_graph(variant)).run(make_inputs())["state"]


@pytest.mark.parametrize("version", ["10.3.0", "11.4.0.106"])
@pytest.mark.parametrize(
    ("precision", "tolerance_px", "tolerance_deg"), [("fp32", 1e-6, 1e-4), ("fp16", 0.1, 0.1), ("int8", 1.5, 1.5)]
)
def test_tracker_on_tensorrt_matches_cpu(gpu, portrait_frames, version, precision, tolerance_px, tolerance_deg):
    gpu.configure(version=version)
    tracker = FaceTracker(backend="tensorrt", precision=precision)
    reference = FaceTracker(backend="onnxruntime", precision="fp32")
    assert set(tracker.backends.values()) == {("tensorrt", precision)}
    for frame in portrait_frames[:90:6]:
        face = tracker.update(*frame)
        expected = reference.update(*frame)
        assert np.linalg.norm(face.landmarks - expected.landmarks, axis=1).mean() < tolerance_px
        assert rotation.compute_geodesic_deg(face.rotation, expected.rotation) < tolerance_deg
        assert face.eye_states == expected.eye_states
    tracker.close()


def test_tracker_shares_one_stream_and_context_and_allocates_nothing_per_frame(gpu, portrait_frames):
    tracker = FaceTracker(backend="tensorrt", precision="fp32")
    events = gpu.drain_events()
    assert events.count("retain") == 1
    assert events.count("create Stream") == 1
    assert events.count("create ICudaEngine") == 3
    assert all(tracker.update(*frame) for frame in portrait_frames[:5])
    assert gpu.drain_events() == []
    tracker.close()


def test_tracker_close_is_idempotent_and_releases_all_resources(gpu, portrait_frames):
    tracker = FaceTracker(backend="tensorrt", precision="fp32")
    assert tracker.update(*portrait_frames[0])
    tracker.close()
    tracker.close()
    assert not get_live_resources()
    with pytest.raises(DmsError, match="closed"):
        tracker.update(*portrait_frames[1])


def test_session_run_does_not_overwrite_earlier_results(gpu):
    with closing(open_backend("tensorrt")) as backend:
        session = backend.open(EYE_MODEL.read_graph())
        first = session.run(make_inputs(1))["state"]
        session.run(make_inputs(2))
    assert np.array_equal(first, open_backend("onnxruntime").open(EYE_MODEL.read_graph()).run(make_inputs(1))["state"])


def test_tracker_called_from_different_threads_works(gpu, front):
    tracker = FaceTracker(backend="tensorrt", precision="fp32")
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(tracker.update, front, 0).result()
        assert tracker.update(front, 0.1)
        pool.submit(tracker.close).result()


def test_tracker_when_garbage_collected_releases_all_resources(gpu):
    for _ in range(2):
        FaceTracker(backend="tensorrt", precision="fp32")
    gc.collect()
    assert get_live_resources() == set()
    assert gpu.drain_events("retain") == ["retain"]


def test_tracker_left_open_releases_all_resources_at_exit(gpu, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests/doubles"), prepend=os.pathsep)
    code = "from edge import FaceTracker; tracker = FaceTracker(backend='tensorrt', precision='fp32')"
    environment = build_checkout_environment()
    result = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert result.returncode == 0
    assert result.stderr == ""
    assert gpu.drain_events()[-1] == "detach"


def test_engine_is_built_once_per_graph_version_and_gpu(gpu):
    def run_and_get_builds(variant="fp32"):
        run_eye_network(variant)
        return gpu.drain_events("build")

    assert run_and_get_builds() == ["build fp32 after 0"]
    assert run_and_get_builds() == []
    assert run_and_get_builds("fp16") == ["build fp16 after 1"]  # it reuses the timing cache of the first build
    gpu.reinstall(version="10.16.1")
    assert run_and_get_builds() == ["build fp32 after 0"]
    gpu.reinstall(name="Thor")
    assert run_and_get_builds() == ["build fp32 after 0"]
    gpu.reinstall()
    assert run_and_get_builds() == []


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda content: b"",
        lambda content: content[:-1],
        lambda content: content[:999] + bytes([content[999] ^ 1]) + content[1000:],
    ],
    ids=["empty", "truncated", "flipped-bit"],
)
def test_corrupt_cache_entries_are_rebuilt_without_loading(gpu, corrupt):
    expected = run_eye_network()
    gpu.drain_events()
    for path in cache.get_cache_directory().glob("*/*"):
        path.write_bytes(corrupt(path.read_bytes().ljust(1000)))
    assert np.array_equal(run_eye_network(), expected)
    assert gpu.drain_events("build") == ["build fp32 after 0"]


def test_cache_entries_that_tensorrt_rejects_are_rebuilt(gpu):
    gpu.configure(name="another board")
    expected = run_eye_network()
    other_board_entries = {path.parent.name: path.read_bytes() for path in cache.get_cache_directory().glob("*/*")}
    gpu.configure()
    run_eye_network()
    for path in cache.get_cache_directory().glob("*/*"):
        path.write_bytes(other_board_entries[path.parent.name])
    gpu.drain_events()
    assert np.array_equal(run_eye_network(), expected)
    assert gpu.drain_events("build") == ["build fp32 after 0"]


def test_backend_with_unwritable_cache_warns_and_runs(gpu, tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    gpu.configure(failing=["serialize"])
    assert np.isfinite(run_eye_network()).all()
    assert "XDG_CACHE_HOME" in caplog.text


@pytest.mark.parametrize(
    "call",
    [
        *("init", "Stream", "Runtime", "Builder", "create_network", "parse", "create_builder_config"),
        *("create_timing_cache", "set_timing_cache", "build_serialized_network", "deserialize_cuda_engine"),
        *("create_execution_context", "mem_alloc", "set_tensor_address", "execute_async_v3", "synchronize"),
    ],
)
def test_failed_api_call_is_reported_with_its_reason(gpu, front, call):
    gpu.configure(failing=[call])
    with pytest.raises(DmsError, match=f"{call} (has )?failed"):
        FaceTracker(backend="tensorrt", precision="fp32").update(front, 0)


def test_backend_with_onnxruntime_int8_graph_raises(gpu):
    with pytest.raises(DmsError, match=r"cannot parse the graph: .*(must be int8|must stay in float)"):
        run_eye_network("int8")


def test_backend_with_old_tensorrt_names_the_version(gpu):
    gpu.configure(version="8.5.2.2")
    with pytest.raises(DmsError, match=r"8\.5\.2\.2 is older than 10\.3"):
        FaceTracker(backend="tensorrt", precision="fp16")
