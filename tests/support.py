"""Helpers that several test files share."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml

ROOT = Path(__file__).parent.parent
SOURCE_DIRECTORIES = [ROOT, *(package.parent for package in ROOT.glob("*/dms_*"))]
# Without DMS_DATA, this is a path that does not exist, so a test that lacks the `needs_data` marker fails.
DATA_DIRECTORY = Path(os.environ.get("DMS_DATA") or "DMS_DATA-is-not-set").absolute()
# The real cache directory, read before conftest.py redirects XDG_CACHE_HOME.
USER_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
SYSTEM_PYTHON = "/usr/bin/python3"

needs_data = pytest.mark.data
needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs the ffmpeg command")

PORTRAIT_CLIP = ROOT / "tests/fixtures/portrait.mp4"
# Timestamps in the portrait clip, from the keyframes in fixtures/render_portrait.py.
FRONT_S = 0.4
LEFT_S = 2.4
RIGHT_S = 4.1
YAWN_S = 6.3
ASLEEP_S = 9.2


def run_dms(*args, **options):
    return _run_module("edge", args, options)


def run_calibrate(*args, **options):
    return _run_module("dms_calibration", args, options)


def _run_module(module, args, options):
    options = {"capture_output": True, "text": True, "env": build_checkout_environment()} | options
    return subprocess.run([sys.executable, "-m", module, *map(str, args)], **options)


def build_checkout_environment():
    """Return environment variables with which a subprocess imports this checkout from any working directory."""
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, [*map(str, SOURCE_DIRECTORIES), os.environ.get("PYTHONPATH")]))
    }


def read_console_scripts():
    """Return the entry point of each console script in pyproject.toml, keyed by command."""
    # Python 3.10 has no tomllib.
    section = (ROOT / "pyproject.toml").read_text().split("[project.scripts]")[1].split("\n[")[0]
    return dict(re.findall(r'^(\S+) = "(.+)"$', section, re.MULTILINE))


def parse_records(text, record_type="frame"):
    """Return the records of type `record_type` in the JSON Lines `text`, or all of them if it is None."""
    return [record for record in map(json.loads, text.splitlines()) if record_type in (None, record["type"])]


def wait_until(condition, description, timeout_s=60):
    """Poll `condition` and return its first truthy result. Fail the test, citing `description`, after `timeout_s`."""
    deadline_s = time.monotonic() + timeout_s
    while not (result := condition()):
        if time.monotonic() > deadline_s:
            pytest.fail(f"timed out after {timeout_s} s waiting for {description}")
        time.sleep(0.02)
    return result


def run_ffmpeg(*args):
    subprocess.run(["ffmpeg", "-v", "error", "-y", *map(str, args)], check=True)


def can_system_python_run(code):
    return (
        Path(SYSTEM_PYTHON).exists() and not subprocess.run([SYSTEM_PYTHON, "-c", code], capture_output=True).returncode
    )


def make_pinhole_matrix(focal_px, width_px=640, height_px=480):
    return np.array([[focal_px, 0, (width_px - 1) / 2], [0, focal_px, (height_px - 1) / 2], [0, 0, 1]])


def write_profile(path, matrix, size_px=(640, 480), distortion=(0, 0, 0, 0, 0), model="plumb_bob"):
    content = {
        "image_width": size_px[0],
        "image_height": size_px[1],
        "camera_matrix": {"rows": 3, "cols": 3, "data": matrix.ravel().tolist()},
        "distortion_model": model,
        "distortion_coefficients": {"rows": 1, "cols": len(distortion), "data": list(distortion)},
    }
    path.write_text(yaml.safe_dump(content))
    return path


def transform_image(image, scale=1.0, shift_px=(0, 0), clockwise_deg=0.0, size_px=None):
    """Scale and rotate `image` about its center, then shift it. Return the result and the 2x3 affine matrix."""
    height, width = image.shape[:2]
    size_px = size_px or (width, height)
    matrix = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), -clockwise_deg, scale)
    matrix[:, 2] += np.add(shift_px, np.subtract(size_px, (width, height)) / 2)
    return cv2.warpAffine(image, matrix, size_px, borderMode=cv2.BORDER_REPLICATE), matrix


def edit_manifest(bundle_directory, change):
    """Rewrite the manifest in `bundle_directory`, after `change` has modified its parsed content in place."""
    manifest = yaml.safe_load((bundle_directory / "manifest.yaml").read_text())
    change(manifest)
    (bundle_directory / "manifest.yaml").write_text(yaml.safe_dump(manifest))
