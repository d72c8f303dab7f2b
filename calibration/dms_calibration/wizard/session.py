"""The wizard's draft file, `FILE.wizard.json`. It holds corners and angles, never an image.

This is a released format: the field names of the structs here must not change.
"""

import logging
import math
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np

from dms_calibration.boards.board import CalibrationBoard
from dms_calibration.boards.view import BoardView
from dms_calibration.mount import MountMethod
from dms_calibration.pose_averaging import PoseObservation
from edge.array_types import Floats
from edge.errors import DmsError
from edge.fileio.atomic import save_bytes
from edge.fileio.readers import read_bytes
from edge.geometry import rotation
from edge.geometry.camera import Camera
from edge.geometry.vehicle import DriverRegion

log = logging.getLogger(__name__)

WizardStep = Literal["board", "lens", "mount", "correction", "check"]

_MAX_BYTES = 64 << 20
_MAX_LENS_CHANGE_DEG = 3.0


class PoseReading(msgspec.Struct):
    """A steady pose, with the pixel and ray that allow it to be updated when the lens is refined."""

    angles_deg: tuple[float, float, float]
    point_px: tuple[float, float]
    ray: tuple[float, float]
    lens_measured: bool

    @classmethod
    def from_observation(cls, observation: PoseObservation, camera: Camera) -> "PoseReading":
        x_px, y_px = observation.center_px.tolist()
        ((x, y),) = camera.unproject_points(observation.center_px).tolist()
        return cls(rotation.to_vss_deg(observation.rotation), (x_px, y_px), (x, y), camera.measured)

    def to_camera_rotation(self, camera: Camera) -> Floats | None:
        """Return the rotation to the axes of `camera`, or None if its lens differs too much from the original."""
        previous_alignment = rotation.align_z_to_ray(*self.ray)
        current_alignment = rotation.align_z_to_ray(*camera.unproject_points(np.array(self.point_px))[0])
        if (
            camera.measured != self.lens_measured
            or rotation.compute_geodesic_deg(previous_alignment, current_alignment) > _MAX_LENS_CHANGE_DEG
        ):
            return None
        return current_alignment @ previous_alignment.T @ rotation.from_vss_deg(*self.angles_deg)


class SampleTarget(msgspec.Struct, frozen=True):
    yaw_deg: float
    pitch_deg: float
    name: str = ""

    @property
    def angles_deg(self) -> tuple[float, float, float]:
        return self.yaw_deg, self.pitch_deg, math.nan


class WizardSession(msgspec.Struct):
    size_px: tuple[int, int]
    identity: str | None
    models: dict[str, str]
    board: CalibrationBoard
    step: WizardStep = "board"
    views: list[list[tuple[float, float, float, float]]] = []  # each corner's column, row, x and y
    mount: tuple[MountMethod, PoseReading] | None = None
    any_head: PoseReading | None = None  # the latest measured head, which resolves the roll of a board mount
    driver: DriverRegion | None = None
    driver_placed: bool = False  # the region was fitted to a face or drawn, rather than the side's default
    samples: list[tuple[SampleTarget, PoseReading]] = []
    saved: bool = False  # the saved profile includes every capture

    def is_compatible_with(self, other: "WizardSession") -> bool:
        is_same_camera = None in (self.identity, other.identity) or self.identity == other.identity
        return is_same_camera and self.size_px == other.size_px


def serialize_view(view: BoardView) -> list[tuple[float, float, float, float]]:
    return [(column, row, x, y) for column, row, x, y in np.c_[view.grid, view.points_px].round(3).tolist()]


def deserialize_view(corners: list[tuple[float, float, float, float]]) -> BoardView:
    table = np.array(corners, float)
    return BoardView(table[:, :2], table[:, 2:])


def get_session_path(profile_path: Path) -> Path:
    return profile_path.with_name(f"{profile_path.name}.wizard.json")


def save_session(path: Path, session: WizardSession) -> None:
    save_bytes(path, msgspec.json.encode(session))


def resume_session(path: Path, new_session: WizardSession) -> WizardSession:
    """Return the unsaved session at `path`, or else `new_session`.

    A saved session is not resumed, because the camera may have moved since.
    """
    if not path.exists():
        return new_session
    remedy = f"Delete it to start again, or give an --out other than {path.name.removesuffix('.wizard.json')}."
    try:
        stored_session = msgspec.json.decode(read_bytes(path, _MAX_BYTES), type=WizardSession)
    except msgspec.DecodeError as error:
        raise DmsError(f"{path}, the wizard's unsaved work, is damaged: {error}. {remedy}") from None
    has_captures = stored_session.views or stored_session.mount or stored_session.driver or stored_session.samples
    if stored_session.saved or not has_captures:
        return new_session
    if not new_session.is_compatible_with(stored_session):
        width_px, height_px = stored_session.size_px
        raise DmsError(
            f"{path} holds unsaved work for {stored_session.identity or 'a camera'} at {width_px}×{height_px}. {remedy}"
        )
    if stored_session.samples and stored_session.models != new_session.models:
        raise DmsError(f"{path} holds unsaved samples that other models measured. Give the same --models. {remedy}")
    log.info(
        "resuming with %d views and %d samples from %s", len(stored_session.views), len(stored_session.samples), path
    )
    return msgspec.structs.replace(
        stored_session, identity=new_session.identity or stored_session.identity, models=new_session.models
    )
