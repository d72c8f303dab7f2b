"""Classification of the source names that users give."""

import os
import re
from pathlib import Path
from typing import Literal

from edge.capture.presets import expand_preset
from edge.errors import DmsError
from edge.fileio.redaction import redact_credentials

SourceKind = Literal["device", "directory", "file", "url", "pipeline"]


def classify_source(name: str) -> SourceKind:
    if name.isdecimal():
        return "device"
    # os.path is used because the methods of Path raise on a pipeline that is too long for a file name.
    if os.path.isdir(name):  # noqa: PTH112
        return "directory"
    if os.path.isfile(name):  # noqa: PTH113
        return "file"
    if name.startswith("/dev/"):
        return "device"
    if re.match(r"[A-Za-z][\w+]*://", name):
        return "url"
    if re.match(r"\s*\w+(\s.*)?!\s*\w+[\s/!]", expand_preset(name) + " ", re.DOTALL):
        return "pipeline"
    raise DmsError(
        f"{redact_credentials(name)!r} is not a file or directory. "
        "Give a video, a directory of images, a camera index, a /dev path, jetson-csi, pi-libcamera, "
        "a URL or a GStreamer pipeline."
    )


def to_device_path(name: str) -> Path:
    return Path(f"/dev/video{int(name)}" if name.isdecimal() else name)


def make_missing_camera_error(path: Path) -> DmsError:
    return DmsError(f"there is no camera at {path}. Connect it, and list the cameras with: ls /dev/video*")
