import sys

import pytest

from dms_common.face_mesh.environment import ensure_mediapipe_python
from edge import DmsError


@pytest.fixture
def add_fake_python(tmp_path, monkeypatch):
    """Simulate a system with no Python that MediaPipe supports, and return a function that adds a script to PATH."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", f"{tmp_path}/shims:{tmp_path}/bin")
    monkeypatch.setattr(sys, "executable", str(tmp_path / "venv/python3.14"))

    def write_script(relative_path, script):
        path = tmp_path / relative_path
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)

    return write_script


def test_ensure_mediapipe_python_without_supported_python_lists_supported_versions(add_fake_python):
    add_fake_python("shims/python3.12", "exit 127")
    with pytest.raises(DmsError, match=r"needs one of python3\.12, .* Install one"):
        ensure_mediapipe_python()


def test_ensure_mediapipe_python_with_broken_shim_uses_next_python_on_path(add_fake_python):
    add_fake_python("shims/python3.11", "exit 127")
    add_fake_python("bin/python3.11", '[ "$1" = -c ] || { echo "$0: disk full."; exit 1; }')
    with pytest.raises(DmsError, match=r"cannot install .*/bin/python3\.11: disk full"):
        ensure_mediapipe_python()
