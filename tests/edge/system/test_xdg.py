from pathlib import Path

import pytest

from edge.system.xdg import get_xdg_directory

VARIABLES = {
    "cache": "XDG_CACHE_HOME",
    "config": "XDG_CONFIG_HOME",
    "state": "XDG_STATE_HOME",
    "runtime": "XDG_RUNTIME_DIR",
}


@pytest.mark.parametrize(("kind", "variable"), VARIABLES.items())
def test_get_xdg_directory_with_variable_set_uses_it(monkeypatch, kind, variable):
    monkeypatch.setenv(variable, "/base")
    assert get_xdg_directory(kind) == Path("/base/edge-dms")


@pytest.mark.parametrize(
    ("kind", "expected_base"),
    [("cache", ".cache"), ("config", ".config"), ("state", ".local/state"), ("runtime", ".local/state")],
)
def test_get_xdg_directory_with_empty_variables_uses_home(monkeypatch, tmp_path, kind, expected_base):
    monkeypatch.setenv("HOME", str(tmp_path))
    for variable in VARIABLES.values():
        monkeypatch.setenv(variable, "")
    assert get_xdg_directory(kind) == tmp_path / expected_base / "edge-dms"
