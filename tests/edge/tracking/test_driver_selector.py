"""Choosing the driver, on scripted face positions. tests/edge/pipeline/test_driver_selection.py uses images."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge import DmsError
from edge.geometry.camera import Camera
from edge.geometry.crop import Crop
from edge.geometry.vehicle import DriverRegion
from edge.tracking.driver_selector import DriverSelector
from edge.tracking.occupants import is_same_face

FPS = 10
CAMERA = Camera.from_default_fov(1280, 720)
# The camera is aimed at the driver of a left-hand-drive vehicle.
DRIVER = Crop(700, 330, 200)
PASSENGER = Crop(180, 330, 260)
REAR_PASSENGER = Crop(420, 280, 90)
BYSTANDER = Crop(1150, 300, 140)
BOARDING_DRIVER = Crop(1100, 380, 90)
LEANING_DRIVER = Crop(640, 360, 480)
CONFIGURATIONS = {
    "none": (None, None),
    "seat": ("left", None),
    "region": (None, DriverRegion("left", (0.35, 0.0, 1.0, 1.0))),
}


class ScriptedCab:
    """Drives a selector as the tracker does, with perfect detection and tracking."""

    def __init__(self, configuration="none"):
        self.selector = DriverSelector(*CONFIGURATIONS[configuration])
        self.tracked = None
        self._frame_index = 0

    def show(self, duration_s, *crops):
        """Return the tracked crop of each frame."""
        history = []
        for _ in range(round(duration_s * FPS)):
            t_s = self._frame_index / FPS
            self._frame_index += 1
            self.tracked = next((crop for crop in crops if self.tracked and self._can_track(crop)), None)
            if self.tracked is None and (index := self.selector.select_driver(crops, CAMERA, t_s)) is not None:
                self.tracked = crops[index]
            if self.tracked:
                self.selector.record_tracked(self.tracked, CAMERA, t_s)
                if self.selector.is_review_due() and (index := self.selector.review_driver(crops, CAMERA)) is not None:
                    self.tracked = crops[index]
            history.append(self.tracked)
        return history

    def _can_track(self, crop):
        return is_same_face(crop, self.tracked) and 0.7 < crop.side_px / self.tracked.side_px < 1.4


configurations = st.sampled_from(list(CONFIGURATIONS))
durations_s = st.sampled_from([0.3, 1, 3, 6, 30, 70])
companions = st.lists(st.sampled_from([PASSENGER, REAR_PASSENGER]), unique=True)
scenes = st.tuples(
    durations_s,
    st.sampled_from([(), (DRIVER,), (BOARDING_DRIVER,), (LEANING_DRIVER,), (BYSTANDER,)]),
    companions,
)


@settings(max_examples=300)
@given(configurations, st.lists(scenes, max_size=6), companions)
def test_invariant_1_visible_driver_after_any_history_is_tracked_within_five_seconds(configuration, history, others):
    cab = ScriptedCab(configuration)
    for duration_s, crops, scene_companions in history:
        cab.show(duration_s, *crops, *scene_companions)
    assert set(cab.show(12, DRIVER, *others)[5 * FPS - 1 :]) == {DRIVER}


@settings(max_examples=150)
@given(configurations, st.lists(st.tuples(st.sampled_from([0.3, 3, 20]), st.booleans(), companions), max_size=6))
def test_passenger_beside_established_driver_is_never_adopted(configuration, history):
    cab = ScriptedCab(configuration)
    cab.show(10, DRIVER)
    cab.show(2.5, DRIVER, PASSENGER, REAR_PASSENGER)
    for duration_s, is_driver_visible, others in history:
        expected = DRIVER if is_driver_visible else None
        assert set(cab.show(duration_s, *filter(None, [expected]), *others)) == {expected}


@given(
    configurations,
    st.lists(
        st.tuples(durations_s, st.lists(st.sampled_from([PASSENGER, BYSTANDER, REAR_PASSENGER]), unique=True)),
        max_size=5,
    ),
)
def test_invariant_4_held_driver_is_never_replaced(configuration, history):
    cab = ScriptedCab(configuration)
    cab.show(10, DRIVER)
    cab.selector.is_held = True
    for duration_s, others in history:
        assert set(cab.show(duration_s, *others)) == {None}
    assert cab.show(0.1, DRIVER) == [DRIVER]


def test_state_follows_acquisition_lock_and_loss():
    cab = ScriptedCab()
    states = [cab.selector.state]
    for duration_s, crops in ((1, [DRIVER]), (4, [DRIVER]), (1, []), (0.1, [DRIVER]), (61, [])):
        cab.show(duration_s, *crops)
        states.append(cab.selector.state)
    assert states == ["unlocked", "tentative", "locked", "lost", "locked", "unlocked"]


@pytest.mark.parametrize("configuration", CONFIGURATIONS)
def test_bystander_who_passes_the_drivers_window_is_not_adopted(configuration):
    cab = ScriptedCab(configuration)
    cab.show(10, DRIVER)
    for _ in range(20):
        assert set(cab.show(0.3, DRIVER, BYSTANDER) + cab.show(1.6, DRIVER)) == {DRIVER}


def test_remaining_face_after_an_equally_likely_one_leaves_is_adopted_within_five_seconds():
    left, right = Crop(350, 330, 220), Crop(930, 330, 200)
    cab = ScriptedCab()
    assert cab.show(20, left, right)[-1] is left
    assert cab.selector.driver_choice == "ambiguous"
    assert cab.show(5, right)[-1] is right


def test_passenger_exclusion_after_a_brief_lock_is_not_permanent():
    first, second = Crop(350, 330, 200), Crop(930, 330, 200)
    cab = ScriptedCab()
    cab.show(5, first)
    cab.show(3, first, second)
    assert cab.show(100, second)[-1] is None
    assert cab.selector.driver_choice == "ambiguous"
    assert cab.show(70, second)[-1] is second


def test_track_that_slides_away_returns_to_a_face_in_the_seat():
    cab = ScriptedCab()
    cab.show(10, DRIVER)
    for x_px in range(700, 200, -30):
        assert cab.show(0.1, slid := Crop(x_px, 330, 200)) == [slid]
    assert cab.show(0.7, slid, DRIVER)[-1] is DRIVER


@pytest.mark.parametrize("roll_rad", [-1.3, 1.3])
def test_driver_who_slumps_sideways_is_not_swapped_for_the_passenger(roll_rad):
    passenger = Crop(540, 330, 150)
    upright, slumped = Crop(900, 330, 150), Crop(900, 400, 150, roll_rad)
    cab = ScriptedCab("seat")
    assert set(cab.show(20, upright, passenger)) == {upright}
    assert set(cab.show(120, slumped, passenger)) == {slumped}


def test_invalid_side_raises_error_that_lists_the_sides():
    with pytest.raises(DmsError, match="left, right"):
        DriverSelector("middle", None)


@pytest.mark.parametrize("configuration", ["seat", "region"])
def test_person_who_stays_at_the_drivers_window_causes_ambiguity_but_no_replacement(configuration):
    cab = ScriptedCab(configuration)
    cab.show(10, DRIVER)
    assert set(cab.show(30, DRIVER, BYSTANDER)) == {DRIVER}
    assert cab.selector.driver_choice == "ambiguous"


def test_central_passenger_with_seat_side_is_not_adopted_while_the_driver_is_hidden():
    driver, passenger = Crop(930, 330, 200), Crop(530, 330, 260)
    cab = ScriptedCab("seat")
    cab.show(10, driver)
    cab.show(3, driver, passenger)
    assert set(cab.show(30, passenger)) == {None}


def test_smaller_driver_after_a_lone_passenger_leaves_is_tracked_as_ambiguous():
    passenger, driver = Crop(400, 330, 260), Crop(900, 330, 180)
    cab = ScriptedCab()
    cab.show(30, passenger)
    assert cab.show(5, driver)[-1] is driver
    assert cab.selector.driver_choice == "ambiguous"


def test_held_driver_who_reappears_elsewhere_at_the_same_size_is_reacquired():
    cab = ScriptedCab()
    cab.show(10, DRIVER)
    cab.selector.is_held = True
    assert cab.show(5, moved := Crop(400, 400, 200))[-1] is moved
