"""The conventions of an external model that its shapes do not reveal: input normalization and output encoding."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Literal, NamedTuple, get_args

import numpy as np

from dms_common.landmark_layouts import LAYOUTS
from edge.array_types import Floats, Indices
from edge.perception.external_networks import AFLW_ANGLES_OUTPUT, INVERSE_6D_OUTPUT, VSS_ANGLES_OUTPUT
from edge.perception.face_network import POINTS_OUTPUT, ROTATION_6D_OUTPUT

OutputKind = Literal["points", "angles", "bins", "6d", "matrix"]
ChannelOrder = Literal["bgr", "rgb"]
PointOrder = Literal["xy", "yx", "planar"]
PointUnits = Literal["unit", "centred", "signed", "pixels"]
AngleUnits = Literal["degrees", "radians", "quarter-turns", "half-turns"]
EulerOrder = Literal["pitch-first", "yaw-first"]
RotationDirection = Literal["camera-to-head", "head-to-camera"]

ANGLE_NAMES = ("yaw", "pitch", "roll")
AXIS_NAMES = ("x", "y", "z")
CHOICES = {
    "channels": get_args(ChannelOrder),
    "layout": tuple(LAYOUTS),
    "point_order": get_args(PointOrder),
    "point_units": get_args(PointUnits),
    "angle_units": get_args(AngleUnits),
    "euler": get_args(EulerOrder),
    "direction": get_args(RotationDirection),
}
INPUT_FIELDS = ("channels", "mean", "std", "margin")
OUTPUT_FIELDS: dict[OutputKind, tuple[str, ...]] = {
    "points": ("layout", "point_order", "point_units"),
    "angles": ("angles", "angle_units", "euler"),
    "bins": ("angles", "euler"),
    "6d": ("axes", "direction"),
    "matrix": ("axes", "direction"),
}

# These are Hopenet's angle bins.
BIN_COUNT = 66
_BIN_WIDTH_DEG = 3.0
_FIRST_BIN_DEG = -99.0

_DEGREES_PER_UNIT: dict[AngleUnits, float] = {
    "degrees": 1.0,
    "radians": math.degrees(1),
    "quarter-turns": 90.0,
    "half-turns": 180.0,
}


@dataclass(frozen=True)
class Conventions:
    """Each field is a command-line option. The defaults follow the public PFLD, Hopenet and 6DRepNet code."""

    channels: ChannelOrder = "bgr"
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (255.0,)
    margin: float = 1.2
    layout: str = "ibug"
    point_order: PointOrder = "xy"
    point_units: PointUnits = "unit"
    angles: tuple[str, ...] = ANGLE_NAMES
    angle_units: AngleUnits = "degrees"
    euler: EulerOrder = "pitch-first"
    axes: tuple[str, ...] = ("x", "-y", "-z")
    direction: RotationDirection = "camera-to-head"

    def format_value(self, field_name: str) -> str:
        """Return the value of `field_name` as it is written on the command line."""
        value = getattr(self, field_name)
        items = value if isinstance(value, tuple) else (value,)
        return ",".join(item if isinstance(item, str) else f"{item:g}" for item in items)

    def format_option(self, field_name: str) -> str:
        """Return `--option=value`. The equals sign is necessary because a value can start with a minus sign."""
        return f"{to_option_name(field_name)}={self.format_value(field_name)}"

    def list_changed_options(self, baseline: "Conventions") -> list[str]:
        """Return the command-line options that change `baseline` into these conventions."""
        field_names = (field.name for field in fields(self))
        return [self.format_option(name) for name in field_names if getattr(self, name) != getattr(baseline, name)]


class OutputMapping(NamedTuple):
    """Converts a model's raw outputs to a tensor `meaning` that the device supports, as raw[indices]·scale + offset."""

    meaning: str
    indices: Indices
    scale: Floats
    offset: Floats

    def map_outputs(self, raw_outputs: Floats) -> Floats:
        return raw_outputs[:, self.indices] * self.scale + self.offset


def to_option_name(field_name: str) -> str:
    return "--" + field_name.replace("_", "-")


def make_output_mapping(conventions: Conventions, kind: OutputKind, size_px: int) -> OutputMapping:
    """Return the mapping for outputs of `kind`, from a model whose square input has a side of `size_px`."""
    if kind == "points":
        return _make_point_mapping(conventions, size_px)
    if kind in ("angles", "bins"):
        return _make_angle_mapping(conventions, kind)
    return _make_6d_mapping(conventions, kind)


def _make_point_mapping(conventions: Conventions, size_px: int) -> OutputMapping:
    layout = LAYOUTS[conventions.layout]
    point_indices = layout.ibug_indices
    xy_indices = {
        "xy": (2 * point_indices, 2 * point_indices + 1),
        "yx": (2 * point_indices + 1, 2 * point_indices),
        "planar": (point_indices, layout.point_count + point_indices),
    }[conventions.point_order]
    scale, offset = {
        "unit": (1.0, -0.5),
        "centred": (1.0, 0.0),
        "signed": (0.5, 0.0),
        "pixels": (1 / size_px, -0.5),
    }[conventions.point_units]
    return OutputMapping(POINTS_OUTPUT, np.stack(xy_indices, axis=1), np.array(scale), np.array(offset))


def _make_angle_mapping(conventions: Conventions, kind: OutputKind) -> OutputMapping:
    indices, signs = _find_indices_and_signs(conventions.angles, ANGLE_NAMES)
    meaning = AFLW_ANGLES_OUTPUT
    if conventions.euler == "yaw-first":
        meaning = VSS_ANGLES_OUTPUT
        signs = signs * (-1, 1, -1)
    scale_deg = _BIN_WIDTH_DEG if kind == "bins" else _DEGREES_PER_UNIT[conventions.angle_units]
    offset_deg = _FIRST_BIN_DEG if kind == "bins" else 0.0
    return OutputMapping(meaning, indices, signs * scale_deg, signs * offset_deg)


def _make_6d_mapping(conventions: Conventions, kind: OutputKind) -> OutputMapping:
    """Map to the 6D representation, which is the first two columns of the rotation matrix."""
    _, signs = _find_indices_and_signs(conventions.axes, AXIS_NAMES)
    indices = np.array([0, 3, 6, 1, 4, 7]) if kind == "matrix" else np.arange(6)
    meaning = ROTATION_6D_OUTPUT if conventions.direction == "head-to-camera" else INVERSE_6D_OUTPUT
    return OutputMapping(meaning, indices, np.outer(signs[:2], signs).ravel(), np.array(0.0))


def _find_indices_and_signs(signed_names: Sequence[str], names: Sequence[str]) -> tuple[Indices, Floats]:
    """Return the index in `signed_names` of each of `names`, and the sign that it has there."""
    unsigned_names = [name.lstrip("-") for name in signed_names]
    indices = [unsigned_names.index(name) for name in names]
    signs = [-1.0 if signed_names[index].startswith("-") else 1.0 for index in indices]
    return np.array(indices), np.array(signs)
