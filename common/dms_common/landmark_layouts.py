"""Landmark layouts: for each of iBUG's 68 points, the index of the corresponding point in another layout."""

from typing import NamedTuple

import numpy as np

from edge.array_types import Indices


class LandmarkLayout(NamedTuple):
    point_count: int
    ibug_indices: Indices


# The first layout with a given point count is the default for that count.
# The indices are in iBUG's order: outline, eyebrows, nose, eyes, lips.
LAYOUTS = {
    "ibug": LandmarkLayout(68, np.r_[0:68]),
    "wflw": LandmarkLayout(98, np.r_[
        0:33:2, 33:38, 42:47, 51:60, 60, 61, 63, 64, 65, 67, 68, 69, 71, 72, 73, 75, 76:96,
    ]),
    # The JD-landmark and LaPa datasets share this layout.
    "lapa": LandmarkLayout(106, np.r_[
        0:33:2, 33:38, 42:47, 51:55, 58:63, 66, 67, 69, 70, 71, 73, 75, 76, 78, 79, 80, 82, 84:104,
    ]),
    "sensetime": LandmarkLayout(106, np.r_[0:33:2, 33:43, 43:52, 52:64, 84:104]),
    "insightface": LandmarkLayout(106, np.r_[
        1, 10:17:2, 3:8:2, 0, 23:18:-2, 32:25:-2, 17,
        43, 48, 49, 51, 50, 102:106, 101,
        72:75, 86, 78:81, 85, 84,
        35, 41, 42, 39, 37, 36, 89, 95, 96, 93, 91, 90,
        52, 64, 63, 71, 67, 68, 61, 58, 59, 53, 56, 55, 65, 66, 62, 70, 69, 57, 60, 54,
    ]),
}  # fmt: skip


def find_layouts(point_count: int) -> list[str]:
    """Return the names of the layouts that have `point_count` points, the default first."""
    return [name for name, layout in LAYOUTS.items() if layout.point_count == point_count]
