"""Choosing the driver among the faces in the cab, and reviewing that choice continuously.

    unlocked ──► tentative ──► locked
                   ▲   │        │  ▲
                   │   ▼        ▼  │  the driver is found in the same seat
                   └──── lost ◄────┘
             another face is adopted

A `tentative` choice yields to any likelier face. A `locked` one yields only to a face that is clearly better placed.
While a locked driver is `lost`, a known passenger is not adopted, and any other face only after a delay.
"""

import cmath
import math
from collections.abc import Sequence
from typing import Literal, get_args

from edge.errors import DmsError
from edge.geometry.camera import Camera
from edge.geometry.crop import Crop
from edge.geometry.seating import make_side_region
from edge.geometry.vehicle import DriverRegion, Side
from edge.tracking.occupants import SAME_ROW_SIZE_RATIO, Occupant, is_same_face, match_occupants
from edge.tracking.seat_prior import SeatPrior

SelectorState = Literal["unlocked", "tentative", "locked", "lost"]
DriverChoice = Literal["region", "seat", "central", "ambiguous"]

SIDES: tuple[Side, ...] = get_args(Side)

_LOCK_S = 4.0
_FAST_REVIEW_INTERVAL_S = 0.5
_REVIEW_INTERVAL_S = 2.0
# How long another face must stay visible to replace the driver. A bystander passes in less.
_TENTATIVE_CHALLENGE_S = 0.4
_LOCKED_CHALLENGE_S = 0.9
# How long a face must stay visible to replace a lost driver: in the same seat, elsewhere, and if the two were seen
# together. The last is long enough for a look over the shoulder to be warned of first.
_SAME_SEAT_DELAY_S = 1.0
_RELOCATION_DELAY_S = 2.5
_COMPANION_DELAY_S = 4.0
_SIMILAR_SIZE_RATIO = 1.25
# A passenger stays excluded for this multiple of the time that the driver was tracked, so that no brief lock is final.
_EXCLUSION_FACTOR = 20.0
_OCCUPANT_TIMEOUT_S = 60.0
_AMBIGUITY_HOLD_S = 2.5
_MAX_OCCUPANT_COUNT = 16
_SEAT_SAMPLE_INTERVAL_S = 0.25
# The upright direction is fixed after this, so that a driver who slumps sideways does not swap the seats.
_UPRIGHT_LEARNING_S = 10.0


class DriverSelector:
    def __init__(self, side: str | None, region: DriverRegion | None) -> None:
        """`side` is the driver's side of the vehicle. A profile's `region` takes precedence over it."""
        if side not in (None, *SIDES):
            raise DmsError(f"seat: invalid value {side!r}; expected one of {', '.join(SIDES)}.")
        self.side = side
        self._configured_choice: DriverChoice = "region" if region else "seat" if side else "central"
        # Calibration stores this region when it is given only a side, and cannot know which way up the camera is.
        is_side_only = region and region == make_side_region(region.side)
        self._region = None if is_side_only else region
        self._driver_side = region.side if region else self.side
        # While this is set, nobody who is known or likely to be another person replaces the driver. Their open eyes
        # must not end a sleep alert.
        self.is_held = False
        self.replacement_count = 0  # how often a visible face has been replaced as the driver by another
        self.relocation_count = 0  # how often the view has shifted, or a lost driver has been replaced
        self.reset()

    def reset(self) -> None:
        self._driver: Occupant | None = None
        self._others: list[Occupant] = []
        self._is_lost = False
        self._is_challenged = False
        self._is_outside_region = False
        self._ambiguous_until_s = -math.inf
        self._t_s = -math.inf
        self._last_search_s = -math.inf
        self._pending_seat_s = 0.0
        self._upright = 0j  # the sum of the face's roll directions, which shows which way up the camera is
        self._upright_s = 0.0

    @property
    def state(self) -> SelectorState:
        if self._driver is None:
            return "unlocked"
        return "lost" if self._is_lost else "locked" if self._driver.tracked_s >= _LOCK_S else "tentative"

    @property
    def driver_choice(self) -> DriverChoice:
        return "ambiguous" if self._t_s < self._ambiguous_until_s else self._configured_choice

    def is_review_due(self, grace_s: float = 0.0) -> bool:
        """Return whether the latest tracked frame should be searched for other faces, and has been for `grace_s`."""
        elapsed_s = self._t_s - self._last_search_s
        if self._is_outside_region:
            return elapsed_s > 0
        driver = self._driver
        is_stable = driver and self.state == "locked" and not self._is_challenged and driver.is_in_seat(driver.crop)
        return elapsed_s >= grace_s + (_REVIEW_INTERVAL_S if is_stable else _FAST_REVIEW_INTERVAL_S)

    def is_in_allowed_region(self, crop: Crop, camera: Camera) -> bool:
        return self._make_prior(camera, crop).is_allowed(crop)

    def record_tracked(self, crop: Crop, camera: Camera, t_s: float) -> None:
        """Note that the driver's track has reached `crop` at `t_s`."""
        if self._driver is None:  # after a reset in mid-track
            self._driver = Occupant(crop, t_s)
        driver = self._driver
        dt_s = min(max(t_s - self._t_s, 0.0), 0.5) if self._t_s > -math.inf else 0.0
        self._t_s = t_s
        self._last_search_s = min(self._last_search_s, t_s)
        driver.record_detection(crop, t_s)
        self._is_outside_region = self._region is not None and not self.is_in_allowed_region(crop, camera)
        driver.tracked_s += dt_s
        self._pending_seat_s += dt_s
        if self._pending_seat_s >= _SEAT_SAMPLE_INTERVAL_S:
            driver.update_seat(self._pending_seat_s)
            if self._upright_s < _UPRIGHT_LEARNING_S:
                self._upright += cmath.rect(1, crop.roll_rad)
                self._upright_s += self._pending_seat_s
            self._pending_seat_s = 0.0

    def review_driver(self, crops: Sequence[Crop], camera: Camera) -> int | None:
        """Compare the tracked face with all `crops` of its frame. Return the index of one to track instead, if any."""
        driver = self._driver
        if driver is None:
            return None
        self._last_search_s = self._t_s
        candidates = {index: crop for index, crop in enumerate(crops) if not is_same_face(crop, driver.crop)}
        # A track that has left the seat may have slid onto somebody else. A face in that seat is then the driver's.
        has_left_seat = self.state == "locked" and not driver.is_in_seat(driver.crop)
        visible = self._associate_faces(candidates, has_left_seat, has_joined=self.state == "locked")
        for index, occupant in visible.items():
            if occupant is driver:
                return index
        return self._review_visible(driver, visible, self._make_prior(camera, driver.crop))

    def select_driver(self, crops: Sequence[Crop], camera: Camera, t_s: float) -> int | None:
        """Return the index of the driver among the `crops` of a frame without a track, or None if none is."""
        last_face_s = max((each.last_seen_s for each in (self._driver, *self._others) if each), default=t_s)
        if t_s < self._t_s or (t_s - last_face_s >= _OCCUPANT_TIMEOUT_S and not self.is_held):
            self.reset()
        self._t_s = self._last_search_s = t_s
        self._is_lost = True
        self._is_outside_region = False
        if not crops:
            return None
        prior = self._make_prior(camera, crops[0])
        visible = self._associate_faces(dict(enumerate(crops)), True, has_joined=False)
        index = next((index for index, occupant in visible.items() if occupant is self._driver), None)
        if index is None:
            index = self._select_replacement(visible, prior)
        if index is None:
            min_side_px = SAME_ROW_SIZE_RATIO * self._driver.seat.side_px if self._driver else 0.0
            if any(crop.side_px > min_side_px for crop in crops):
                self._mark_ambiguous()
            return None
        if visible[index] is self._driver:
            self._ambiguous_until_s = min(self._ambiguous_until_s, t_s + _FAST_REVIEW_INTERVAL_S)
        self._is_lost = False
        self._adopt_driver(driver := visible.pop(index))
        challenger_index = self._review_visible(driver, visible, prior)
        return index if challenger_index is None else challenger_index

    def translate_positions(self, x_px: float, y_px: float) -> None:
        """Move every known position, because the camera's view has shifted by this much."""
        for occupant in filter(None, (self._driver, *self._others)):
            occupant.translate_position(x_px, y_px)
        self.relocation_count += 1

    def _associate_faces(self, crops: dict[int, Crop], may_match_driver: bool, has_joined: bool) -> dict[int, Occupant]:
        """Return an occupant for each of `crops`, creating those that are new."""
        t_s = self._t_s
        # Nobody can be seen to leave while the driver is lost, so the others are then remembered.
        recent = [other for other in self._others if self._is_lost or t_s - other.last_seen_s < _OCCUPANT_TIMEOUT_S]
        self._others = sorted(recent, key=lambda other: other.last_seen_s)[-_MAX_OCCUPANT_COUNT:]
        known = [self._driver, *self._others] if self._driver and may_match_driver else self._others
        visible = match_occupants(known, crops)
        for index, crop in crops.items():
            if index not in visible:
                visible[index] = Occupant(crop, t_s, has_joined)
                self._others.append(visible[index])
            visible[index].record_detection(crop, t_s)
        return visible

    def _review_visible(self, driver: Occupant, others: dict[int, Occupant], prior: SeatPrior) -> int | None:
        """Classify the `others` who are visible beside `driver`. Return the index of one who replaces it, if any."""
        is_locked = driver.tracked_s >= _LOCK_S
        if not prior.is_allowed(driver.seat):
            self._mark_ambiguous()
        for other in others.values():
            other.was_seen_with_driver = True
            other.update_seat(_REVIEW_INTERVAL_S)
            is_front_row = other.crop.side_px > SAME_ROW_SIZE_RATIO * driver.seat.side_px
            is_outranked = not is_front_row or prior.is_better_placed(driver.seat, other.crop)
            if is_locked and driver.tracked_s > other.tracked_s and (other.has_joined or is_outranked):
                other.is_passenger = True
            is_decided_by_side = self._driver_side and not self._region and not prior.is_on_drivers_half(other.crop)
            if is_front_row and prior.is_allowed(other.crop) and not is_decided_by_side:
                self._mark_ambiguous()
        if self._is_outside_region and not self.is_held:  # the region decides at once
            unknown = {index: other for index, other in others.items() if not other.is_passenger}
            if (index := _select_best(unknown, prior)) is not None:
                return self._replace_driver(index, unknown[index])
        challengers = {index: other for index, other in others.items() if _is_preferred(other, driver, prior)}
        self._is_challenged = bool(challengers)
        delay_s = _LOCKED_CHALLENGE_S if is_locked else _TENTATIVE_CHALLENGE_S
        confirmed = {i: other for i, other in challengers.items() if self._t_s - other.visible_since_s >= delay_s}
        index = None if self.is_held else _select_best(confirmed, prior)
        return None if index is None else self._replace_driver(index, confirmed[index])

    def _replace_driver(self, index: int, occupant: Occupant) -> int:
        self.replacement_count += 1
        self._adopt_driver(occupant)
        return index

    def _select_replacement(self, visible: dict[int, Occupant], prior: SeatPrior) -> int | None:
        """Return the index of the occupant who takes over from a driver who is not visible, if any."""
        driver = self._driver
        eligible = {
            index: other
            for index, other in visible.items()
            if driver is None or self._t_s - other.visible_since_s >= self._get_adoption_delay_s(other, driver, prior)
        }
        index = _select_best(eligible, prior)
        if index is not None and driver and driver.tracked_s >= _LOCK_S:
            is_in_same_seat = _are_overlapping(visible[index].crop, driver.seat)
            self._mark_ambiguous(_LOCK_S if is_in_same_seat else min(driver.tracked_s, _OCCUPANT_TIMEOUT_S))
            self.relocation_count += 1
        return index

    def _get_adoption_delay_s(self, other: Occupant, driver: Occupant, prior: SeatPrior) -> float:
        """Return how long `other` must be visible to replace the lost `driver`, or infinity if it cannot."""
        seat, crop = driver.seat, other.crop
        lost_s = self._t_s - driver.last_seen_s
        is_locked = driver.tracked_s >= _LOCK_S
        is_excluded = is_locked and lost_s < _EXCLUSION_FACTOR * driver.tracked_s
        is_likelier = prior.is_better_placed(crop, seat) or prior.is_clearly_more_central(crop, seat)
        if other.was_seen_with_driver:
            if self.is_held or (other.is_passenger and is_excluded and not is_likelier):
                return math.inf
            # Counted from the loss, because it was already visible before that.
            delay_s = _LOCKED_CHALLENGE_S if _is_preferred(other, driver, prior) else _COMPANION_DELAY_S
            return 0.0 if lost_s >= delay_s else math.inf
        if not is_locked:
            return 0.0
        size_ratio = crop.side_px / seat.side_px
        if _are_overlapping(crop, seat) and size_ratio > SAME_ROW_SIZE_RATIO:
            return _SAME_SEAT_DELAY_S
        if self.is_held:  # a sleeper who has slumped elsewhere keeps the same size
            return _COMPANION_DELAY_S if 1 / _SIMILAR_SIZE_RATIO < size_ratio < _SIMILAR_SIZE_RATIO else math.inf
        # A larger face that is no better placed is a passenger who came while the driver was hidden.
        is_passenger = size_ratio >= _SIMILAR_SIZE_RATIO and not (self._region or is_likelier)
        return math.inf if is_passenger and is_excluded else _RELOCATION_DELAY_S

    def _adopt_driver(self, occupant: Occupant) -> None:
        if occupant is self._driver:
            return
        self._others.remove(occupant)
        if self._driver:
            self._driver.was_seen_with_driver |= occupant.was_seen_with_driver
            self._others.append(self._driver)
        occupant.is_passenger = occupant.has_joined = False
        self._driver = occupant
        self._is_outside_region = False

    def _mark_ambiguous(self, duration_s: float = _AMBIGUITY_HOLD_S) -> None:
        self._ambiguous_until_s = max(self._ambiguous_until_s, self._t_s + duration_s)

    def _make_prior(self, camera: Camera, crop: Crop) -> SeatPrior:
        return SeatPrior(
            self._driver_side, self._region, camera, cmath.phase(self._upright) if self._upright else crop.roll_rad
        )


def _are_overlapping(a: Crop, b: Crop) -> bool:
    return a.compute_distance_px(b) < max(a.side_px, b.side_px)


def _is_preferred(other: Occupant, driver: Occupant, prior: SeatPrior) -> bool:
    """Return whether `other` is more likely to be the driver than the current choice."""
    if not prior.is_allowed(other.crop):
        return False
    has_returned = other.tracked_s >= _LOCK_S and other.tracked_s > driver.tracked_s  # it was the driver before
    # The seat, not the latest position, so that a driver who leans towards the passenger stays the driver.
    if prior.is_better_placed(other.crop, driver.seat):
        return driver.tracked_s < _LOCK_S or prior.may_displace(other.crop, driver.seat) or has_returned
    if prior.is_better_placed(driver.seat, other.crop):
        return False
    if other.tracked_s >= _LOCK_S:
        return has_returned
    return driver.tracked_s < _LOCK_S and prior.is_more_prominent(other.crop, driver.seat)


def _select_best(occupants: dict[int, Occupant], prior: SeatPrior) -> int | None:
    position = prior.select_best([occupant.crop for occupant in occupants.values()])
    return None if position is None else list(occupants)[position]
