"""Reads ROS, OpenCV and Kalibr calibration files as profiles."""

import logging
import re
from pathlib import Path
from typing import Any

import cv2
import msgspec
import numpy as np

from dms_calibration.lens.models import FISHEYE, PINHOLE, RATIONAL, LensModel
from edge.errors import DmsError
from edge.fileio.readers import MAX_YAML_BYTES, parse_yaml, read_text, validate_content
from edge.profiles.profile import Profile, parse_profile

log = logging.getLogger(__name__)

# OpenCV has no fixed key names. These are those of its samples and tutorials, in lower case without underscores.
_MATRIX_KEYS = ("cameramatrix", "k", "mtx", "intrinsics", "m1")
_DISTORTION_KEYS = ("distortioncoefficients", "distcoeffs", "distortioncoeffs", "d", "dist", "distortion", "d1")
_KALIBR_MODELS = {"radtan": PINHOLE, "none": PINHOLE, "equidistant": FISHEYE, "equi": FISHEYE}


class _KalibrCamera(msgspec.Struct):
    camera_model: str
    distortion_model: str
    intrinsics: list[float]
    resolution: tuple[int, int]
    distortion_coeffs: list[float] = []


def read_calibration_file(
    path: Path, camera_name: str | None = None, size_px: tuple[int, int] | None = None, model: LensModel | None = None
) -> Profile:
    """Read a ROS, OpenCV or Kalibr file, or an edge-dms profile.

    `camera_name` selects a camera of a Kalibr chain. `size_px` and `model` supply values that an OpenCV file omits.
    """
    text = read_text(path, MAX_YAML_BYTES)
    if "opencv-matrix" in text:
        return parse_profile(_convert_opencv(text, path, size_px, model), path)
    # Files that are meant for OpenCV's reader carry its header, which is not valid YAML.
    content = parse_yaml(text.replace("%YAML:1.0", ""), path)
    if not isinstance(content, dict):
        content = {}
    if camera_names := [key for key in content if re.fullmatch(r"cam\d+", str(key))]:
        return parse_profile(_convert_kalibr(content, camera_names, camera_name, path), path)
    if "camera_matrix" not in content:
        raise DmsError(f"{path} has no camera_matrix or cam0; expected a ROS, OpenCV or Kalibr calibration file.")
    return parse_profile(content, path)


def _convert_kalibr(
    content: dict[Any, Any], camera_names: list[str], camera_name: str | None, path: Path
) -> dict[str, Any]:
    if camera_name is not None and camera_name not in camera_names:
        raise DmsError(f"{path} has no {camera_name}. Choose from: {', '.join(camera_names)}.")
    if camera_name is None and len(camera_names) > 1:
        log.warning(
            "%s contains %s. Using %s; `import --cam` selects another.",
            path,
            " and ".join(camera_names),
            camera_names[0],
        )
    camera = validate_content(
        content[camera_name or camera_names[0]], _KalibrCamera, path, "Give the camchain file as Kalibr wrote it."
    )
    model = _KALIBR_MODELS.get(camera.distortion_model)
    if camera.camera_model != "pinhole" or model is None or len(camera.intrinsics) != 4:
        raise DmsError(
            f"{path}: Kalibr's {camera.camera_model}-{camera.distortion_model} model has no ROS equivalent. "
            "Calibrate with pinhole-radtan or pinhole-equi, or with dms-calibrate."
        )
    fx, fy, cx, cy = camera.intrinsics
    distortion = [0.0] * 4 if camera.distortion_model == "none" else camera.distortion_coeffs
    return _build_camera_info(camera.resolution, [fx, 0, cx, 0, fy, cy, 0, 0, 1], model, distortion)


def _convert_opencv(text: str, path: Path, size_px: tuple[int, int] | None, model: LensModel | None) -> dict[str, Any]:
    values = _read_opencv_values(text, path)
    matrix, distortion = (
        next((values[key] for key in keys if isinstance(values.get(key), list)), None)
        for keys in (_MATRIX_KEYS, _DISTORTION_KEYS)
    )
    if matrix is None or distortion is None:
        raise DmsError(f"{path} lacks camera_matrix or distortion_coefficients. Rename its matrices to those keys.")
    size = values.get("imagesize") or values.get("cameraresolution")
    size = size or [values.get(f"image{side}") or values.get(side) for side in ("width", "height")]
    if not (isinstance(size, list) and len(size) == 2 and all(size)) and not (size := size_px):
        raise DmsError(f"{path} does not specify the image size. Import it with --size, such as 1280x720.")
    if any(distortion[8:]):
        raise DmsError(
            f"{path} uses OpenCV's thin-prism or tilt terms, which ROS does not support. Calibrate without them."
        )
    if values.get("fisheyemodel") or values.get("distortionmodel") in ("equidistant", "fisheye"):
        model = FISHEYE
    elif len(distortion) != 4:
        model = RATIONAL if any(distortion[5:]) else PINHOLE
    elif model is None and "fisheyemodel" not in values and "distortionmodel" not in values:
        raise DmsError(
            f"{path} has four distortion coefficients, which could be a fisheye's or a pinhole's. "
            "Import it with --model fisheye or --model pinhole."
        )
    model = model or PINHOLE
    return _build_camera_info(size, matrix, model, distortion[: 5 if model is PINHOLE else 8])


def _read_opencv_values(text: str, path: Path) -> dict[str, Any]:
    """Return the top-level numbers, strings and flattened matrices of OpenCV's YAML, XML or JSON in `text`."""

    def convert_node(node: cv2.FileNode) -> Any:
        if node.isMap():
            return None if node.getNode("dt").empty() else np.ravel(node.mat()).astype(float).tolist()
        if node.isSeq():
            return [node.at(index).real() for index in range(min(node.size(), 16))]
        return node.string() if node.isString() else node.real()

    text = text.lstrip().replace("\r\n", "\n").replace("\r", "\n")
    try:
        text_with_header = text if text.startswith(("%", "<", "{")) else f"%YAML:1.0\n{text}"
        storage = cv2.FileStorage(f"{text_with_header}\n", cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
        return {key.lower().replace("_", ""): convert_node(storage.getNode(key)) for key in storage.root().keys()}  # noqa: SIM118
    except (cv2.error, SystemError):  # its constructor raises SystemError
        raise DmsError(f"{path} is damaged: OpenCV cannot read it. Copy or save it again.") from None


def _build_camera_info(size_px: Any, matrix: list[float], model: LensModel, distortion: list[float]) -> dict[str, Any]:
    return {
        "image_width": size_px[0],
        "image_height": size_px[1],
        "camera_matrix": {"data": matrix},
        "distortion_model": model.ros_name,
        "distortion_coefficients": {"data": distortion},
    }
