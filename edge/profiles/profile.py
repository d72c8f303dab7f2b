"""Camera profiles: ROS camera_info files, with this project's additional keys under `edge_dms`."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
import yaml

from edge.array_types import Floats
from edge.errors import DmsError
from edge.fileio.atomic import save_with_backup
from edge.fileio.readers import MAX_YAML_BYTES, parse_yaml, read_text, validate_content
from edge.geometry.camera import Camera, DistortionModel
from edge.geometry.vehicle import Correction, DriverRegion, Mount, ProfileSection, UnitFraction

FORMAT_VERSION = 1
EXTENSION_KEY = "edge_dms"

_COEFFICIENT_COUNTS = {"plumb_bob": (4, 5), "rational_polynomial": (8,), "equidistant": (4,)}
_MIN_FOCAL_LENGTH_PX = 10
_IMPORT_HINT = "`dms-calibrate import` converts OpenCV and Kalibr files."

_Number = Annotated[float, msgspec.Meta(ge=-1e9, le=1e9)]
_NonNegative = Annotated[float, msgspec.Meta(ge=0, le=1e9)]
_Pixels = Annotated[int, msgspec.Meta(gt=0, le=1_000_000)]


class CaptureMode(ProfileSection, frozen=True):
    width_px: _Pixels
    height_px: _Pixels
    fps: _NonNegative | None = None


class LensQuality(ProfileSection, frozen=True):
    """The quality metrics of the lens calibration. Uncertainties are 95% bounds."""

    views: int
    rms_px: _NonNegative
    held_out_px: _NonNegative
    uncertainty_deg: _NonNegative
    focal_uncertainty_percent: _NonNegative
    coverage: UnitFraction


@dataclass(frozen=True, eq=False)
class Profile:
    camera: Camera
    identity: str | None = None
    capture_mode: CaptureMode | None = None
    lens_quality: LensQuality | None = None
    mount: Mount | None = None
    driver: DriverRegion | None = None
    correction: Correction | None = None

    @property
    def capture_size_px(self) -> tuple[int, int] | None:
        """The size to request. Other modes may crop the sensor, which cannot be distinguished from rescaling."""
        return (self.capture_mode.width_px, self.capture_mode.height_px) if self.capture_mode else None

    def to_vehicle_rotation(self, head_to_camera: Floats) -> Floats | None:
        """Return the corrected head-to-vehicle rotation, or None if there is neither a mount nor a correction."""
        if not self.mount and not self.correction:
            return None
        head_to_vehicle = self.mount.camera_to_vehicle @ head_to_camera if self.mount else head_to_camera
        return self.correction.apply(head_to_vehicle) if self.correction else head_to_vehicle


class _Matrix(msgspec.Struct):
    data: Annotated[list[_Number], msgspec.Meta(min_length=9, max_length=9)]


class _Coefficients(msgspec.Struct):
    data: list[_Number]


class _ExtensionSection(ProfileSection, frozen=True):
    format_version: int
    camera_identity: str | None = None
    capture_mode: CaptureMode | None = None
    lens_assumed: bool = False
    lens_quality: LensQuality | None = None
    mount: Mount | None = None
    driver: DriverRegion | None = None
    correction: Correction | None = None


class _CameraInfo(msgspec.Struct):
    image_width: _Pixels
    image_height: _Pixels
    camera_matrix: _Matrix
    distortion_coefficients: _Coefficients
    distortion_model: DistortionModel = "plumb_bob"
    edge_dms: _ExtensionSection = _ExtensionSection(FORMAT_VERSION)


def read_profile(path: Path) -> Profile:
    text = read_text(path, MAX_YAML_BYTES)
    if text.startswith("%YAML:") or "!!opencv-matrix" in text:
        raise DmsError(f"{path} was written for OpenCV, and is not a camera profile. {_IMPORT_HINT}")
    return parse_profile(parse_yaml(text, path), path)


def parse_profile(content: object, path: Path) -> Profile:
    # The version is checked first, because a later format would otherwise be reported as an unknown key.
    section = content.get(EXTENSION_KEY) if isinstance(content, dict) else None
    if isinstance(section, dict) and str(section.get("format_version", FORMAT_VERSION)) != str(FORMAT_VERSION):
        raise DmsError(f"{path}: unsupported format_version; this release reads {FORMAT_VERSION}. Upgrade edge-dms.")
    remedy = "A camera profile is a ROS camera_info file: see docs/geometry.md."
    info = validate_content(content, _CameraInfo, path, remedy if section else f"{remedy} {_IMPORT_HINT}")
    matrix = np.reshape(info.camera_matrix.data, (3, 3))
    distortion = np.array(info.distortion_coefficients.data)
    if min(matrix[0, 0], matrix[1, 1]) < _MIN_FOCAL_LENGTH_PX or matrix[2].tolist() != [0, 0, 1]:
        raise DmsError(f"{path}: camera_matrix must be [fx, 0, cx, 0, fy, cy, 0, 0, 1], in pixels. Calibrate again.")
    valid_counts = _COEFFICIENT_COUNTS[info.distortion_model]
    if len(distortion) not in valid_counts:
        raise DmsError(
            f"{path}: {info.distortion_model} takes {valid_counts[-1]} distortion_coefficients, not {len(distortion)}. "
            "Correct distortion_model or the coefficients."
        )
    extension = info.edge_dms
    camera = Camera(
        name=str(path),
        width_px=info.image_width,
        height_px=info.image_height,
        matrix=matrix,
        distortion=distortion,
        fisheye=info.distortion_model == "equidistant",
        measured=not extension.lens_assumed,
    )
    return Profile(
        camera=camera,
        identity=extension.camera_identity,
        capture_mode=extension.capture_mode,
        lens_quality=extension.lens_quality,
        mount=extension.mount,
        driver=extension.driver,
        correction=extension.correction,
    )


def write_profile(path: Path, profile: Profile) -> Path | None:
    """Write `profile` to `path`. Return the path of the previous file's backup, if one was made."""
    camera = profile.camera
    if camera.distortion_model == "plumb_bob":  # ROS requires all five coefficients
        camera = replace(camera, distortion=np.r_[camera.distortion, 0.0][:5])
    extension = _ExtensionSection(
        format_version=FORMAT_VERSION,
        camera_identity=profile.identity,
        capture_mode=profile.capture_mode,
        lens_assumed=not camera.measured,
        lens_quality=profile.lens_quality,
        mount=profile.mount,
        driver=profile.driver,
        correction=profile.correction,
    )
    content = {
        "image_width": camera.width_px,
        "image_height": camera.height_px,
        "camera_name": re.sub(r"\W", "_", path.stem, flags=re.ASCII),
        "camera_matrix": _to_ros_matrix(camera.matrix),
        "distortion_model": camera.distortion_model,
        "distortion_coefficients": _to_ros_matrix(camera.distortion[None]),
        "rectification_matrix": _to_ros_matrix(np.eye(3)),
        "projection_matrix": _to_ros_matrix(np.c_[camera.matrix, np.zeros(3)]),
        EXTENSION_KEY: msgspec.to_builtins(extension),
    }
    text = yaml.safe_dump(content, sort_keys=False, default_flow_style=None, width=120)
    return save_with_backup(path, text.encode())


def _to_ros_matrix(matrix: Floats) -> dict[str, Any]:
    values = [float(f"{value:.10g}") for value in matrix.flat]
    return {"rows": matrix.shape[0], "cols": matrix.shape[1], "data": values}
