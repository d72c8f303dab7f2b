import gc
import json
import sys

import pytest

from tests.support import ROOT

DOUBLES_DIRECTORY = ROOT / "tests/doubles"
DOUBLE_MODULES = ("fake_gpu", "tensorrt", "pycuda", "pycuda.driver")


class FakeGpu:
    """Configures the doubles in tests/doubles, and reads their event log."""

    def __init__(self, monkeypatch, log_path):
        self._monkeypatch = monkeypatch
        self._log_path = log_path
        self.configure()

    def configure(self, **settings):
        self._monkeypatch.setenv("FAKE_GPU", json.dumps({"log": str(self._log_path), **settings}))

    def reinstall(self, **settings):
        """Apply `settings` and unload the tensorrt module, to simulate an upgrade followed by a restart."""
        self.configure(**settings)
        sys.modules.pop("tensorrt", None)

    def drain_events(self, prefix=""):
        """Clear the event log, and return the events in it that start with `prefix`."""
        lines = self._log_path.read_text().splitlines() if self._log_path.exists() else []
        self._log_path.unlink(missing_ok=True)
        return [line for line in lines if line.startswith(prefix)]


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    """Installs the doubles, and fails the test if it misuses the API or leaks a resource."""
    pytest.importorskip("onnxslim", reason="needs the [export] extra")
    monkeypatch.syspath_prepend(DOUBLES_DIRECTORY)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name in DOUBLE_MODULES:
        monkeypatch.delitem(sys.modules, name, raising=False)
    import fake_gpu

    yield FakeGpu(monkeypatch, tmp_path / "gpu.log")
    gc.collect()
    for name in DOUBLE_MODULES:
        sys.modules.pop(name, None)
    assert fake_gpu.usage_errors == []
    assert fake_gpu.live_resources == set()
    assert fake_gpu.get_context_stack() == []
