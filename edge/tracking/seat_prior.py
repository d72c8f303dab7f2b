"""Which of two faces is the more likely to be the driver's, from their positions in one frame."""

from collections.abc import Sequence

from edge.geometry.camera import Camera
from edge.geometry.crop import Crop
from edge.geometry.seating import SIDE_OVERLAP, compute_side_direction
from edge.geometry.vehicle import DriverRegion, Side
from edge.perception.face_finder import compute_prominence
from edge.tracking.occupants import SAME_ROW_SIZE_RATIO

# Offsets are fractions of the frame. A face beyond this one is at the periphery.
_PERIPHERAL_OFFSET = 0.2
# A face is better placed than a peripheral one if its own offset is under this fraction of the other's.
_CENTRAL_OFFSET_RATIO = 0.5
# A central face is better placed than one that is smaller by this factor.
_DOMINANT_SIZE_RATIO = 2.0
_MIN_DISPLACING_SIZE_RATIO = 0.85
_PROMINENCE_MARGIN = 1.15


class SeatPrior:
    def __init__(self, side: Side | None, region: DriverRegion | None, camera: Camera, upright_rad: float) -> None:
        """`region` takes precedence over `side`. `upright_rad` is the in-plane rotation of an upright face."""
        self._side = None if region else side
        self._region = region
        self._camera = camera
        self._side_direction = compute_side_direction(self._side or "left", upright_rad)

    def is_allowed(self, crop: Crop) -> bool:
        """Return whether the configured region or side includes `crop`."""
        if self._region:
            return self._region.contains_point(crop.x_px / self._camera.width_px, crop.y_px / self._camera.height_px)
        return self._side is None or self._compute_offset(crop) > -SIDE_OVERLAP

    def is_better_placed(self, crop: Crop, other: Crop) -> bool:
        """Return whether position alone shows `crop` to be the driver's, and not `other`. Often neither holds."""
        if (is_allowed := self.is_allowed(crop)) != self.is_allowed(other):
            return is_allowed
        offset = self._compute_offset(crop)
        size_ratio = crop.side_px / other.side_px
        if size_ratio <= SAME_ROW_SIZE_RATIO:
            return False
        if size_ratio > _DOMINANT_SIZE_RATIO and abs(offset) < _PERIPHERAL_OFFSET:
            return True
        return offset > self._compute_offset(other) if self._side else self.is_clearly_more_central(crop, other)

    def is_on_drivers_half(self, crop: Crop) -> bool:
        """Return whether a side is configured, and `crop` is beyond the frame's centre towards it."""
        return self._side is not None and self._compute_offset(crop) >= 0

    def may_displace(self, crop: Crop, established: Crop) -> bool:
        """Return whether `crop`, which is better placed than an `established` driver, may replace it."""
        size_ratio = crop.side_px / established.side_px
        if self._side is None or not self.is_allowed(established) or size_ratio > _DOMINANT_SIZE_RATIO:
            return True
        # A rear passenger, or a person at the driver's window, is also further towards the driver's side.
        return size_ratio > _MIN_DISPLACING_SIZE_RATIO and not self.is_on_drivers_half(established)

    def is_clearly_more_central(self, crop: Crop, other: Crop) -> bool:
        """Return whether `crop` is where the camera is aimed, while `other` is at the periphery and no nearer."""
        other_offset = abs(self._compute_offset(other))
        return (
            other_offset > _PERIPHERAL_OFFSET
            and (self._side is None or self.is_on_drivers_half(crop))
            and abs(self._compute_offset(crop)) < _CENTRAL_OFFSET_RATIO * other_offset
            and crop.side_px > SAME_ROW_SIZE_RATIO * other.side_px
        )

    def select_best(self, crops: Sequence[Crop]) -> int | None:
        """Return the index of the most likely driver among `crops`, or None if none is allowed."""
        allowed = [index for index, crop in enumerate(crops) if self.is_allowed(crop)]
        if not allowed:
            return None
        min_side_px = SAME_ROW_SIZE_RATIO * max(crops[index].side_px for index in allowed)
        front_row = [index for index in allowed if crops[index].side_px > min_side_px]
        candidates = [
            i for i in front_row if not any(self.is_better_placed(crops[j], crops[i]) for j in front_row if j != i)
        ]
        return max(candidates or front_row, key=lambda index: compute_prominence(crops[index], self._camera))

    def is_more_prominent(self, crop: Crop, other: Crop) -> bool:
        """Return whether `crop` is clearly larger or more central than `other`."""
        return compute_prominence(crop, self._camera) > _PROMINENCE_MARGIN * compute_prominence(other, self._camera)

    def _compute_offset(self, crop: Crop) -> float:
        """Return how far `crop` is from the frame's centre towards the driver's side, as a fraction of the frame."""
        x, y = self._side_direction
        return x * (crop.x_px / self._camera.width_px - 0.5) + y * (crop.y_px / self._camera.height_px - 0.5)
