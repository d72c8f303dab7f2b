"""MediaPipe's virtual environment. It is separate because MediaPipe pins numpy 1, an OpenCV and an older Python."""

import logging
import os
import shutil
import subprocess
import sys
from pathlib import Path

from edge import DmsError
from edge.system.cache import get_cache_directory
from edge.system.subprocesses import get_last_line

log = logging.getLogger(__name__)

# This release's Face Mesh is faster than the Face Landmarker of later releases.
_MEDIAPIPE_REQUIREMENT = "mediapipe==0.10.21"
# That release has wheels only for these interpreters.
_SUPPORTED_PYTHONS = ("python3.12", "python3.11", "python3.10")


def ensure_mediapipe_python() -> Path:
    """Return the path of an interpreter that has MediaPipe, which is installed into the user's cache on first use."""
    venv_directory = get_cache_directory() / _MEDIAPIPE_REQUIREMENT.replace("==", "-")
    python_path = venv_directory / "bin" / "python"
    completion_marker = venv_directory / "complete"
    if completion_marker.exists() and python_path.exists():
        return python_path
    base_python = _find_supported_python()
    log.info("installing %s into %s (first use only)", _MEDIAPIPE_REQUIREMENT, venv_directory)
    for command in (
        [base_python, "-m", "venv", "--clear", str(venv_directory)],
        [str(python_path), "-m", "pip", "install", _MEDIAPIPE_REQUIREMENT],
    ):
        result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        if result.returncode:
            raise DmsError(
                f"cannot install {_MEDIAPIPE_REQUIREMENT}: {get_last_line(result.stdout)} "
                "Install it in a separate virtual environment, and pass that interpreter with --peer-python."
            )
    completion_marker.touch()
    return python_path


def _find_supported_python() -> str:
    for directory in (str(Path(sys.executable).parent), *os.get_exec_path()):
        for python in filter(None, (shutil.which(name, path=directory) for name in _SUPPORTED_PYTHONS)):
            # pyenv has shims that fail for inactive versions, and Debian packages ensurepip separately.
            if subprocess.run([python, "-c", "import ensurepip"], capture_output=True).returncode == 0:
                return python
    raise DmsError(
        f"{_MEDIAPIPE_REQUIREMENT} needs one of {', '.join(_SUPPORTED_PYTHONS)}, and none on PATH can create a "
        "virtual environment. Install one, for example with `uv python install 3.12`."
    )
