"""Short names for the GStreamer pipelines of the boards' CSI cameras, and the mode to request from a camera."""

import re
from typing import Literal, NamedTuple

from edge.errors import DmsError

PixelFormat = Literal["mjpeg", "yuyv", "grey", "y10", "y12", "y16"]
FOURCCS: dict[PixelFormat, str] = {
    "mjpeg": "MJPG",
    "yuyv": "YUYV",
    "grey": "GREY",
    "y10": "Y10 ",
    "y12": "Y12 ",
    "y16": "Y16 ",
}


class CameraMode(NamedTuple):
    """The capture mode to request. A field that is None takes the default of the camera or of the preset."""

    size_px: tuple[int, int] | None = None  # (width, height)
    fps: int | None = None
    pixel_format: PixelFormat | None = None  # V4L2 only


def expand_preset(name: str, mode: CameraMode = CameraMode()) -> str:  # noqa: B008
    """Return the pipeline for `jetson-csi[:SENSOR]` or `pi-libcamera[:CAMERA]`, or any other `name` unchanged."""
    preset, _, selector = name.partition(":")
    width_px, height_px = mode.size_px or (1280, 720)
    caps = f"width={width_px},height={height_px},framerate={mode.fps or 30}/1,format=NV12"
    if preset == "jetson-csi":
        if not re.fullmatch(r"\d*", selector):
            raise DmsError(f"{name!r}: invalid sensor index. Write jetson-csi, or jetson-csi:1 for the second sensor.")
        source = f"nvarguscamerasrc sensor-id={selector or 0} ! video/x-raw(memory:NVMM),{caps} ! nvvidconv"
        source += " ! video/x-raw,format=I420"
    elif preset == "pi-libcamera":
        if not re.fullmatch(r"(/[\w@/.:,-]+)?", selector):
            raise DmsError(
                f"{name!r}: invalid camera path. After the colon, give a path from: rpicam-hello --list-cameras"
            )
        source = "libcamerasrc" + (f' camera-name="{selector}"' if selector else "") + f" ! video/x-raw,{caps}"
    else:
        return name
    # The networks take grey images. The luma plane of these formats is one, so no color conversion runs.
    return f"{source} ! videoconvert ! video/x-raw,format=GRAY8 ! appsink max-buffers=1 drop=true sync=false"
