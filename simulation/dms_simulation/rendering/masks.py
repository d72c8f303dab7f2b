"""The masks that the renderer draws beside an image, from which visibility is labelled."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray


class Region(IntEnum):
    """The nearest opaque surface. Left and right are the image's, and each right value follows its left one."""

    BACKGROUND = 0
    OTHER = 1
    NECK = 2
    HEAD = 3
    MOUTH = 4
    LEFT_EYELIDS = 5
    RIGHT_EYELIDS = 6
    LEFT_SCLERA = 7
    RIGHT_SCLERA = 8
    LEFT_IRIS = 9
    RIGHT_IRIS = 10
    LEFT_PUPIL = 11
    RIGHT_PUPIL = 12


@dataclass(frozen=True, eq=False)
class Masks:
    """Arrays with `scale` samples for each pixel along each axis."""

    scale: int
    regions: NDArray[np.uint8]
    clarity: NDArray[np.uint8]
    """How much of the surface's detail passes the tint and the glare of lenses, from 0 to 255."""
    clarity_with_lashes: NDArray[np.uint8]
