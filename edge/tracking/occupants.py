"""The people in the cab, identified by where they sit. It holds positions only, never a face template."""

import math
from collections.abc import Sequence

from edge.geometry.crop import Crop

# A face under this fraction of another's size is in the row behind it, or outside the vehicle.
SAME_ROW_SIZE_RATIO = 0.6
# Distances are in crop sides, which are about 200 mm. The next seat is three or four away.
_SEAT_RADIUS = 1.0
_LAST_POSITION_RADIUS = 0.5
_SEAT_TIME_CONSTANT_S = 20.0
# An occupant who was not found for this long has not been continuously visible.
_MAX_DETECTION_GAP_S = 1.1


class Occupant:
    def __init__(self, crop: Crop, t_s: float, has_joined: bool = False) -> None:
        self.seat = crop  # the mean position and size
        self.crop = crop  # the latest
        self.visible_since_s = t_s
        self.last_seen_s = t_s
        self.tracked_s = 0.0  # the total time as the driver
        self.has_joined = has_joined  # whether it first appeared beside an established driver
        self.was_seen_with_driver = False
        self.is_passenger = False
        self._sample_s = 0.0

    def is_in_seat(self, crop: Crop) -> bool:
        return crop.compute_distance_px(self.seat) < _SEAT_RADIUS * self.seat.side_px

    def compute_match_cost(self, crop: Crop) -> float:
        """Return how unlike this occupant's position and size `crop` is, or infinity if it is somebody else's."""
        cost = math.inf
        for reference, radius in ((self.seat, _SEAT_RADIUS), (self.crop, _LAST_POSITION_RADIUS)):
            distance = crop.compute_distance_px(reference) / reference.side_px
            size_ratio = crop.side_px / reference.side_px
            if distance < radius and SAME_ROW_SIZE_RATIO < size_ratio < 1 / SAME_ROW_SIZE_RATIO:
                cost = min(cost, distance + abs(math.log(size_ratio)))
        return cost

    def record_detection(self, crop: Crop, t_s: float) -> None:
        if t_s - self.last_seen_s > _MAX_DETECTION_GAP_S:
            self.visible_since_s = t_s
        self.crop = crop
        self.last_seen_s = t_s

    def update_seat(self, dt_s: float) -> None:
        """Move `seat` towards the latest crop, which stands for `dt_s` seconds."""
        self._sample_s = min(self._sample_s + dt_s, _SEAT_TIME_CONSTANT_S)
        alpha = dt_s / self._sample_s
        seat, crop = self.seat, self.crop
        self.seat = Crop(
            seat.x_px + alpha * (crop.x_px - seat.x_px),
            seat.y_px + alpha * (crop.y_px - seat.y_px),
            seat.side_px + alpha * (crop.side_px - seat.side_px),
        )

    def translate_position(self, x_px: float, y_px: float) -> None:
        self.seat, self.crop = (
            Crop(crop.x_px + x_px, crop.y_px + y_px, crop.side_px, crop.roll_rad) for crop in (self.seat, self.crop)
        )


def is_same_face(a: Crop, b: Crop) -> bool:
    """Return whether two crops of one frame show one face."""
    return a.compute_distance_px(b) < _LAST_POSITION_RADIUS * min(a.side_px, b.side_px)


def match_occupants(occupants: Sequence[Occupant], crops: dict[int, Crop]) -> dict[int, Occupant]:
    """Assign `crops` to `occupants`, one to one and best match first. Return the occupants by the crops' keys."""
    pairs = [
        (occupant.compute_match_cost(crop), key, occupant) for key, crop in crops.items() for occupant in occupants
    ]
    matches: dict[int, Occupant] = {}
    for cost, key, occupant in sorted(pairs, key=lambda pair: pair[0]):
        if cost < math.inf and key not in matches and occupant not in matches.values():
            matches[key] = occupant
    return matches
