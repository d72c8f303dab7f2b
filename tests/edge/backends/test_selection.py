import itertools
import logging
import shutil
import sys

import pytest

from dms_export.cli import main as dms_export
from edge import DmsError, FaceTracker
from edge.autotune import selection
from edge.autotune.selection import ProbeResult, get_probe_results, select_runtime_configs
from edge.bundle.manifest import DEFAULT_BUNDLE_DIRECTORY, compute_checksum, load_bundle
from edge.bundle.sessions import PRECISIONS
from edge.system import cache
from tests.support import PORTRAIT_CLIP, ROOT, edit_manifest, run_dms

ROLES = ("detector", "face", "eyes")
RELEASED_CACHE_ENTRY = ROOT / "tests/fixtures/release_0_4_0/probe_results.bin"


@pytest.fixture
def stub_probe(monkeypatch, tmp_path):
    """A function that replaces the probe, because no test may depend on real timings.

    Its keywords are ROLE_BACKEND_PRECISION, with a time in milliseconds (default: 1) or a fault message as the
    value. It returns the list to which each probed backend is appended.
    """
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    probed_backends = []

    def install_stub(**outcomes):
        def build_result(role, backend, precision):
            outcome = outcomes.get(f"{role}_{backend}_{precision}", 1.0)
            if isinstance(outcome, str):
                return ProbeResult(role, backend, precision, fault=outcome)
            return ProbeResult(role, backend, precision, time_ms=outcome)

        def run_probe(bundle, backend, precisions):
            probed_backends.append(backend)
            return [build_result(role, backend, precision) for role in ROLES for precision in precisions]

        monkeypatch.setattr(selection, "_run_probe", run_probe)
        return probed_backends

    return install_stub


def get_backend_names(tracker):
    return {backend for backend, _ in tracker.backends.values()}


def create_cache_entry(bundle):
    """Probe `bundle` on the CPU, and return the path at which the results are cached."""
    get_probe_results(bundle, "onnxruntime")
    (path,) = cache.get_cache_directory().glob("trials/*")
    return path


def test_selection_picks_fastest_per_network_and_ignores_timing_noise(gpu, stub_probe):
    stub_probe(
        face_tensorrt_fp16=0.4, face_onnxruntime_int8=0.6, detector_onnxruntime_int8=0.8, eyes_tensorrt_int8=0.97
    )
    assert FaceTracker().backends == {
        "detector": ("onnxruntime", "int8"),
        "face": ("tensorrt", "fp16"),
        "eyes": ("onnxruntime", "fp32"),
    }
    assert FaceTracker(backend="onnxruntime").backends["face"] == ("onnxruntime", "int8")
    assert FaceTracker(precision="int8").backends["face"] == ("onnxruntime", "int8")
    assert FaceTracker(backend="tensorrt").backends["eyes"] == ("tensorrt", "fp32")


def test_probe_cache_is_reused_until_models_machine_or_entry_change(stub_probe, tmp_path, monkeypatch):
    probed_backends = stub_probe()
    FaceTracker(backend="onnxruntime")
    bundle_directory = shutil.copytree(DEFAULT_BUNDLE_DIRECTORY, tmp_path / "copy")
    FaceTracker(models=bundle_directory, backend="onnxruntime")
    assert len(probed_backends) == 1
    edit_manifest(bundle_directory, lambda manifest: manifest["eyes"]["files"].pop("fp16"))
    FaceTracker(models=bundle_directory, backend="onnxruntime")
    assert len(probed_backends) == 2
    monkeypatch.setattr(selection, "read_board", lambda: "another board")
    FaceTracker(backend="onnxruntime")
    assert len(probed_backends) == 3
    for path in cache.get_cache_directory().glob("trials/*"):
        path.write_bytes(path.read_bytes()[:-3])
    FaceTracker(backend="onnxruntime")
    assert len(probed_backends) == 4


def test_selection_with_explicit_cpu_and_precision_runs_no_probe(stub_probe):
    probed_backends = stub_probe()
    assert set(FaceTracker(backend="onnxruntime", precision="int8").backends.values()) == {("onnxruntime", "int8")}
    assert probed_backends == []


def test_probe_with_bundled_variants_reports_no_fault():
    results = get_probe_results(load_bundle(), "onnxruntime")
    assert [(result.role, result.precision) for result in results] == list(itertools.product(ROLES, PRECISIONS))
    assert {result.fault for result in results} == {""}
    assert all(result.time_ms > 0 for result in results)


@pytest.mark.slow
@pytest.mark.parametrize(("failure", "reason"), [("crash", "crashed with signal 9"), ("fault", "CUDA: ")])
def test_probe_with_wrong_outputs_and_crash_reports_each_precision(gpu, failure, reason):
    gpu.configure(failing=[f"{failure} int8", "wrong_outputs fp16"])
    faults = {(result.role, result.precision): result.fault for result in get_probe_results(load_bundle(), "tensorrt")}
    for role in ROLES:
        assert faults[role, "fp32"] == ""
        assert "outputs differ" in faults[role, "fp16"]
        assert reason in faults[role, "int8"]
    assert set(select_runtime_configs(load_bundle(), "tensorrt", "auto").values()) == {("tensorrt", "fp32")}
    with pytest.raises(DmsError, match="tensorrt fp16: its outputs differ"):
        FaceTracker(backend="tensorrt", precision="fp16")


@pytest.mark.slow
def test_tracker_after_dms_export_engine_builds_no_engine(gpu, capsys):
    gpu.configure(failing=["build_serialized_network int8"])
    assert dms_export(["engine"]) == 0
    out, err = capsys.readouterr()
    assert out.count(" ms") == 8
    assert out.count("failed") == 4
    assert err.count("build_serialized_network has failed") == 7
    gpu.drain_events()
    assert get_backend_names(FaceTracker(backend="tensorrt")) == {"tensorrt"}
    identity_backend, _ = FaceTracker(backend="tensorrt", identity=True).backends["identity"]
    assert identity_backend == "tensorrt"
    assert gpu.drain_events("build") == []


def test_gpu_startup_failure_is_reported_but_not_cached(gpu, caplog):
    gpu.configure(failing=["init"])
    with pytest.raises(DmsError, match=r"tensorrt is not usable: CUDA: init failed.*dms doctor"):
        FaceTracker(backend="tensorrt")
    assert not list(cache.get_cache_directory().glob("trials/*"))
    assert set(FaceTracker(precision="fp32").backends.values()) == {("onnxruntime", "fp32")}
    assert "init failed" in caplog.text


def test_selected_gpu_that_fails_falls_back_only_with_auto(gpu, stub_probe, caplog, front):
    stub_probe(face_tensorrt_fp16=0.1)
    assert FaceTracker().backends["face"] == ("tensorrt", "fp16")
    gpu.configure(failing=["init"])
    assert FaceTracker().update(front, 0)
    assert "the CPU is used" in caplog.text
    with pytest.raises(DmsError, match="init failed"):
        FaceTracker(backend="tensorrt")


def test_explicit_backend_with_no_working_precision_raises_and_is_probed_again(gpu, stub_probe):
    stub_probe(**{f"face_tensorrt_{precision}": "injected fault" for precision in PRECISIONS})
    with pytest.raises(DmsError, match="face network does not work on tensorrt fp32: injected fault"):
        FaceTracker(backend="tensorrt")
    assert FaceTracker().backends["face"] == ("onnxruntime", "fp32")
    stub_probe()  # the fault was temporary
    assert FaceTracker(backend="tensorrt").backends["face"] == ("tensorrt", "fp32")


def test_cached_fault_is_logged_at_every_start(stub_probe, caplog):
    probed_backends = stub_probe(eyes_onnxruntime_int8="injected fault")
    for _ in range(2):
        FaceTracker(backend="onnxruntime")
    assert len(probed_backends) == 1
    assert caplog.text.count("injected fault") == 2


def test_selection_without_pycuda_does_not_probe_tensorrt(stub_probe, monkeypatch):
    probed_backends = stub_probe()
    monkeypatch.setattr(
        selection, "_get_module_fingerprint", lambda module: None if module == "pycuda" else (module, 0)
    )
    FaceTracker()
    assert probed_backends == ["onnxruntime"]


def test_onnxruntime_backend_stores_no_device_id(tmp_path):
    environment = {"HOME": str(tmp_path), "PYTHONPATH": str(ROOT)}
    result = run_dms("run", PORTRAIT_CLIP, "--backend", "onnxruntime", "--precision", "fp32", env=environment)
    assert result.returncode == 0
    assert list(tmp_path.rglob("*")) == []


@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_dms_demo_with_broken_tensorrt_reports_no_traceback(precision, tmp_path, monkeypatch):
    (tmp_path / "tensorrt.py").write_text("raise ImportError('libnvinfer.so.10 is missing')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    result = run_dms("demo", "--backend", "tensorrt", "--precision", precision, "--jsonl", "-")
    assert result.returncode == 1
    assert result.stdout == ""
    assert "Traceback" not in result.stderr
    assert "libnvinfer.so.10 is missing" in result.stderr.splitlines()[-1]


def test_selection_with_missing_variant_warns_and_uses_fp32(tmp_path, caplog):
    bundle_directory = shutil.copytree(DEFAULT_BUNDLE_DIRECTORY, tmp_path / "bundle")
    edit_manifest(bundle_directory, lambda manifest: manifest["eyes"]["files"].pop("int8"))
    backends = FaceTracker(models=bundle_directory, backend="onnxruntime", precision="int8").backends
    assert backends["face"] == ("onnxruntime", "int8")
    assert backends["eyes"] == ("onnxruntime", "fp32")
    (record,) = [record for record in caplog.records if "no int8 for its eyes" in record.message]
    assert record.levelno == logging.WARNING


def test_selection_with_inaccurate_variant_excludes_it(tmp_path, caplog):
    onnx = pytest.importorskip("onnx", reason="needs the [export] extra")
    bundle_directory = shutil.copytree(DEFAULT_BUNDLE_DIRECTORY, tmp_path / "bundle")
    model = onnx.load(load_bundle().eyes.get_path())
    bias = next(tensor for tensor in model.graph.initializer if tensor.name == model.graph.node[-1].input[2])
    bias.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(bias) + 3, bias.name))
    graph = model.SerializeToString()
    (bundle_directory / "bad.onnx").write_bytes(graph)
    bad_file = {"path": "bad.onnx", "sha256": compute_checksum(graph)}
    edit_manifest(bundle_directory, lambda manifest: manifest["eyes"]["files"].update(fp16=bad_file, int8=bad_file))
    assert FaceTracker(models=bundle_directory, backend="onnxruntime").backends["eyes"] == ("onnxruntime", "fp32")
    assert "eyes on onnxruntime int8 is excluded: its outputs differ" in caplog.text


def test_selection_when_probe_cannot_start_uses_fp32(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(sys, "executable", str(tmp_path / "missing"))
    assert set(FaceTracker(backend="onnxruntime").backends.values()) == {("onnxruntime", "fp32")}
    assert "cannot compare precisions" in caplog.text


def test_selection_with_corrupt_variant_names_the_file(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    bundle_directory = shutil.copytree(DEFAULT_BUNDLE_DIRECTORY, tmp_path / "bundle")
    load_bundle(bundle_directory).face.get_path("int8").write_bytes(b"junk")
    with pytest.raises(DmsError, match=r"face-int8.*checksum"):
        FaceTracker(models=bundle_directory)


def test_probe_cache_from_release_0_4_0_keeps_its_times_and_its_fault(stub_probe):
    stub_probe()
    shutil.copy(RELEASED_CACHE_ENTRY, create_cache_entry(load_bundle()))
    assert get_probe_results(load_bundle(), "onnxruntime") == [
        ProbeResult("detector", "onnxruntime", "fp32", time_ms=0.5),
        ProbeResult("face", "onnxruntime", "fp32", time_ms=0.75),
        ProbeResult("eyes", "onnxruntime", "fp32", time_ms=0.25),
        ProbeResult("eyes", "onnxruntime", "int8", fault="it crashed with signal 9"),
    ]
    assert select_runtime_configs(load_bundle(), "onnxruntime", "auto")["eyes"].precision == "fp32"


def test_probe_cache_with_fault_under_unknown_key_is_ignored(stub_probe):
    probed_backends = stub_probe()
    renamed_content = cache.read_entry(RELEASED_CACHE_ENTRY).replace(b'"fault"', b'"error"')
    cache.write_entry(create_cache_entry(load_bundle()), renamed_content)
    get_probe_results(load_bundle(), "onnxruntime")
    assert len(probed_backends) == 2


def test_probe_that_exits_without_a_message_reports_a_fault(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(sys, "executable", shutil.which("false"))
    results = get_probe_results(load_bundle(), "onnxruntime")
    assert {result.fault for result in results} == {"the probe exited with status 1"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "coral"}, "invalid backend 'coral'; expected one of: auto, onnxruntime, tensorrt"),
        ({"precision": "int4"}, "invalid precision 'int4'; expected one of: auto, fp32, fp16, int8"),
    ],
)
def test_selection_with_invalid_option_lists_the_valid_values(options, message):
    with pytest.raises(DmsError, match=message):
        FaceTracker(**options)
