"""The driver's region of the frame, and the choice of the driver's face by side."""

from collections.abc import Sequence

import msgspec
import numpy as np

from dms_calibration.pose_averaging import PoseObservation
from edge.errors import DmsError
from edge.face import Face
from edge.geometry.rotation import compute_twist_rad
from edge.geometry.seating import compute_side_direction, make_side_region
from edge.geometry.vehicle import DriverRegion, Mount, Side

# Offsets of x0, y0, x1, y1 in face widths. They allow for taller drivers and leaning, but exclude the next seat.
_REGION_OFFSETS = np.array([-1.8, -1.8, 1.8, 2.2])


def select_driver_face(faces: Sequence[Face], side: Side | None) -> Face | None:
    """Return the front-seat face that is furthest towards `side`, or the first one if `side` is None."""
    nearest_mm = min((np.linalg.norm(face.position_mm) for face in faces), default=0.0)
    front_seat_faces = [face for face in faces if np.linalg.norm(face.position_mm) < 1.6 * nearest_mm]
    if side is None or not front_seat_faces:
        return next(iter(front_seat_faces), None)
    direction = compute_side_direction(side, compute_twist_rad(front_seat_faces[0].view_rotation))
    return max(front_seat_faces, key=lambda face: float(np.dot(face.box[:2] + face.box[2:], direction)))


def make_region_around_head(head: PoseObservation, side: Side, size_px: tuple[int, int]) -> DriverRegion:
    face_size_px = max(float(np.mean(head.box_px[2:] - head.box_px[:2])), 0.04 * max(size_px))
    region_px = np.tile(head.center_px.clip(0, size_px), 2) + face_size_px * _REGION_OFFSETS
    x0, y0, x1, y1 = (region_px / np.tile(size_px, 2)).clip(0, 1).round(3).tolist()
    return DriverRegion(side, (x0, y0, x1, y1))


def parse_driver_region(side: Side, region: Sequence[float]) -> DriverRegion:
    try:
        return msgspec.convert({"side": side, "region": region}, DriverRegion)
    except msgspec.ValidationError:
        raise DmsError(
            f"invalid region {list(region)}; expected x0,y0,x1,y1 from 0 to 1, spanning at least 0.05 on each axis."
        ) from None


def make_default_region(side: Side, mount: Mount | None) -> DriverRegion:
    """Return the part of the frame that shows `side` of the vehicle, for a camera with the roll of `mount`."""
    return make_side_region(side, compute_twist_rad(mount.camera_to_vehicle.T) if mount else 0.0)
