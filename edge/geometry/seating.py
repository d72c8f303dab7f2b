"""Which part of the image shows which side of the vehicle, for a camera that is any way up."""

import math

from edge.geometry.vehicle import DriverRegion, Side

# A camera that is aimed at the driver shows them in the middle, so a side extends this far past the centre.
SIDE_OVERLAP = 0.15


def compute_side_direction(side: Side, roll_rad: float) -> tuple[int, int]:
    """Return the image axis, as a unit vector, that points towards `side` of the vehicle.

    `roll_rad` is the clockwise in-plane rotation of an upright face in the image. The camera faces the driver, so the
    vehicle's left is the upright image's right.
    """
    quarter_count = round(roll_rad / (math.pi / 2)) + (0 if side == "left" else 2)
    return ((1, 0), (0, 1), (-1, 0), (0, -1))[quarter_count % 4]


def make_side_region(side: Side, roll_rad: float = 0.0) -> DriverRegion:
    """Return the part of the frame that shows `side` of the vehicle."""
    (x0, x1), (y0, y1) = (
        (0.5 - SIDE_OVERLAP if direction > 0 else 0.0, 0.5 + SIDE_OVERLAP if direction < 0 else 1.0)
        for direction in compute_side_direction(side, roll_rad)
    )
    return DriverRegion(side, (x0, y0, x1, y1))
