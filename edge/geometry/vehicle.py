"""The profile sections that relate the camera to the vehicle: mount, linear correction and driver region.

Vehicle axes are those of an upright head that faces straight ahead: x left, y down, z rearward.
"""

from typing import Annotated, Literal

import msgspec

from edge.array_types import Floats
from edge.geometry import rotation

AXES = ("yaw", "pitch", "roll")
# No network's scale error is this large, so a gain outside this range indicates incorrect samples.
MIN_GAIN = 0.65
MAX_GAIN = 1.55
_MIN_REGION_FRACTION = 0.05

Degrees = Annotated[float, msgspec.Meta(ge=-180, le=180)]
UnitFraction = Annotated[float, msgspec.Meta(ge=0, le=1)]
Side = Literal["left", "right"]
Region = tuple[UnitFraction, UnitFraction, UnitFraction, UnitFraction]


class ProfileSection(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A section of a profile. Unknown keys are rejected, so that a misspelled key is not treated as absent."""


class Mount(ProfileSection, frozen=True):
    """The angles, in the vehicle, of a head that faces the lens along its axis."""

    yaw_deg: Degrees
    pitch_deg: Degrees
    roll_deg: Degrees
    measured_from: Literal["board", "head"] | None = None

    @property
    def camera_to_vehicle(self) -> Floats:
        return rotation.from_vss_deg(self.yaw_deg, self.pitch_deg, self.roll_deg)


class AxisCorrection(ProfileSection, frozen=True):
    """true = gain · measured + offset. The errors are leave-one-out means."""

    gain: Annotated[float, msgspec.Meta(ge=MIN_GAIN, le=MAX_GAIN)]
    offset_deg: Degrees
    error_before_deg: Degrees | None = None
    error_after_deg: Degrees | None = None


class Correction(ProfileSection, frozen=True):
    models: dict[str, str]  # maps each role to the FP32 checksum of the network used for the fit
    samples: int | None = None
    yaw: AxisCorrection | None = None
    pitch: AxisCorrection | None = None
    roll: AxisCorrection | None = None

    def apply(self, head_to_vehicle: Floats) -> Floats:
        yaw, pitch, roll = (
            axis.gain * angle + axis.offset_deg if axis else angle
            for axis, angle in zip((self.yaw, self.pitch, self.roll), rotation.to_vss_deg(head_to_vehicle), strict=True)
        )
        # Beyond ±90° of pitch, yaw and roll would flip.
        return rotation.from_vss_deg(yaw, max(-89.0, min(89.0, pitch)), roll)


class DriverRegion(ProfileSection, frozen=True):
    side: Side  # of the vehicle: left for left-hand drive
    region: Region  # x0, y0, x1, y1, as fractions of the frame's width and height

    def __post_init__(self) -> None:
        x0, y0, x1, y1 = self.region
        if min(x1 - x0, y1 - y0) < _MIN_REGION_FRACTION:
            raise ValueError(
                f"invalid region {list(self.region)}; expected x0, y0, x1, y1 "
                f"with a width and height of at least {_MIN_REGION_FRACTION}"
            )

    def contains_point(self, x_fraction: float, y_fraction: float) -> bool:
        x0, y0, x1, y1 = self.region
        # The point is clamped, so that a face partly outside the frame belongs to a region that touches that edge.
        return x0 <= min(max(x_fraction, 0), 1) <= x1 and y0 <= min(max(y_fraction, 0), 1) <= y1
