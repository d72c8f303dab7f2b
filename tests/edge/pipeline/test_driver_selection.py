"""Choosing the driver among several people, through `DriverMonitor`. A person is an x in pixels and a scale."""

import cv2
import numpy as np
import pytest

from edge import FaceTracker
from tests.edge.clip_helpers import FPS, ROTATIONS, Drive, cut_clip
from tests.support import ASLEEP_S, needs_data, parse_records, run_dms, transform_image

DRIVER = (500, 0.5)
PASSENGER = (200, 0.75)
CENTRAL_DRIVER = (360, 0.6)
EDGE_PASSENGER = (100, 0.6)


@pytest.fixture
def compose_cab(front):
    background = cv2.resize(np.random.default_rng(0).integers(60, 140, (9, 12, 3), np.uint8), (640, 480))

    def compose(*people, duration_s=0.1, portrait=front):
        image = background.copy()
        for x_px, scale in people:
            mask = np.zeros(front.shape[:2], np.uint8)
            cv2.ellipse(mask, ((x_px, 240), (330 * scale, 430 * scale), 0), 255, -1)
            cv2.copyTo(transform_image(portrait, scale, (x_px - 320, 0))[0], mask, image)
        return [image] * round(duration_s * FPS)

    return compose


def get_face_x_px(result):
    return result.face and round(result.face.box[::2].mean() / 20) * 20


def get_positions(results):
    return {get_face_x_px(result) for result in results}


@pytest.mark.parametrize("seat", [None, "left"])
def test_larger_passenger_who_joins_is_not_adopted_while_the_driver_is_hidden(compose_cab, seat):
    drive = Drive(compose_cab(DRIVER, duration_s=5), seat=seat)
    assert get_positions(drive.play(compose_cab(DRIVER, PASSENGER, duration_s=3))) == {500}
    assert get_positions(drive.play(compose_cab(PASSENGER, duration_s=10))) == {None}
    assert drive.monitor.tracker.driver_choice == "ambiguous"
    assert get_positions(drive.play(compose_cab(duration_s=0.5) + compose_cab(PASSENGER, duration_s=6))) == {None}
    assert get_positions(drive.play(compose_cab((540, 0.55), PASSENGER))) == {540}


def test_awake_passenger_does_not_end_the_alert_of_a_sleeper_who_is_out_of_view(compose_cab, portrait_at):
    drive = Drive(compose_cab(DRIVER, duration_s=5), compose_cab(DRIVER, duration_s=4, portrait=portrait_at(ASLEEP_S)))
    drive.play(compose_cab(duration_s=1) + compose_cab((260, 0.7), duration_s=8))
    assert drive.driver.top_alert == "unresponsive"


@pytest.mark.parametrize("seat", [None, "left"])
@pytest.mark.parametrize(
    ("history", "others"),
    [
        ([(2, [(560, 0.3)])], []),
        ([(8, [(560, 0.3)])], []),
        ([(2, [(320, 1.6)]), (0.5, [])], []),
        ([(8, [(320, 1.6)]), (0.5, [])], []),
        ([(0.3, [(100, 0.45)])], [(100, 0.45)]),
        ([(8, [EDGE_PASSENGER])], [EDGE_PASSENGER]),
        ([(8, [(120, 0.8), CENTRAL_DRIVER])], []),
    ],
    ids=["boarding", "slow boarding", "close", "long close", "bystander", "passenger first", "passenger leaves"],
)
def test_driver_after_a_misleading_start_is_tracked_within_five_seconds(compose_cab, seat, history, others):
    drive = Drive(*(compose_cab(*people, duration_s=duration_s) for duration_s, people in history), seat=seat)
    results = drive.play(compose_cab(CENTRAL_DRIVER, *others, duration_s=6))
    assert get_positions(results[5 * FPS - 1 :]) == {360}


@needs_data
@pytest.mark.parametrize("seat", [None, "left", "right"])
@pytest.mark.parametrize("shift_px", [-240, 240])
def test_driver_after_the_view_shifts_is_tracked_without_a_warning(seat, shift_px):
    def crop_view(images, left_px):
        return [np.pad(image, ((0, 0), (400, 400)), "edge")[:, left_px : left_px + 640] for image in images]

    images = cut_clip("cabin_glances.avi", 0, 2.5, 10)
    drive = Drive(crop_view(images, 340), seat=seat)
    before_px = drive.results[-1].face.box[::2].mean()
    results = drive.play(crop_view(images, 340 - shift_px))
    assert all(result.face for result in results[5 * FPS :])
    assert results[-1].face.box[::2].mean() == pytest.approx(before_px + shift_px, abs=20)
    assert drive.started == []


@pytest.mark.parametrize(
    ("seat", "x_px", "choice", "attention"),
    [("left", 500, "seat", "attentive"), ("right", 200, "seat", "attentive"), (None, 200, "ambiguous", "unknown")],
)
def test_two_front_seat_faces_are_ambiguous_unless_the_seat_is_given(compose_cab, seat, x_px, choice, attention):
    drive = Drive(compose_cab(DRIVER, PASSENGER, duration_s=6), seat=seat)
    assert get_positions(drive.results) == {x_px}
    assert drive.monitor.tracker.driver_choice == choice
    assert drive.driver.attention == attention


def test_ambiguity_follows_a_second_front_seat_face(compose_cab):
    drive = Drive()
    choices = []
    for people in ([DRIVER], [DRIVER, (120, 0.27)], [DRIVER, PASSENGER], [DRIVER]):
        assert get_positions(drive.play(compose_cab(*people, duration_s=5))) == {500}
        choices.append(drive.monitor.tracker.driver_choice)
    assert choices == ["central", "central", "ambiguous", "central"]


def test_seat_side_rejects_a_lone_passenger_and_prefers_the_outer_face(compose_cab):
    drive = Drive(seat="left")
    assert get_positions(drive.play(compose_cab(PASSENGER))) == {None}
    # A camera that is aimed at the driver would show this too.
    assert get_positions(drive.play(compose_cab((300, 0.55), duration_s=5))) == {300}
    assert get_face_x_px(drive.play(compose_cab((300, 0.55), (540, 0.5), duration_s=4))[-1]) == 540


def test_tracker_without_review_calls_still_corrects_its_choice(compose_cab, tracker):
    images = compose_cab(EDGE_PASSENGER, duration_s=0.3) + compose_cab(EDGE_PASSENGER, CENTRAL_DRIVER, duration_s=5)
    faces = [tracker.update(image, index / FPS) for index, image in enumerate(images)]
    assert faces[-1].box[::2].mean() == pytest.approx(360, abs=10)


def test_reset_forgets_the_seat(compose_cab):
    drive = Drive(compose_cab(DRIVER, duration_s=5))
    assert get_positions(drive.play(compose_cab(PASSENGER))) == {None}
    drive.monitor.tracker.reset()
    assert get_positions(drive.play(compose_cab(PASSENGER))) == {200}


@pytest.mark.parametrize(("options", "is_found"), [(["--filter", "none"], True), ([], False)])
def test_image_directory_without_filter_selects_anew_in_each_image(compose_cab, tmp_path, options, is_found):
    for index, person in enumerate([DRIVER] * 12 + [PASSENGER]):
        cv2.imwrite(str(tmp_path / f"{index}.png"), compose_cab(person)[0])
    output = run_dms("run", tmp_path, "--fps", 2, "--precision", "fp32", "--jsonl", "-", *options).stdout
    assert bool(parse_records(output)[-1]["face"]) == is_found


@pytest.mark.parametrize("rotation", ROTATIONS)
@pytest.mark.parametrize("seat", ["left", "right"])
def test_seat_side_with_rotated_camera_is_still_the_vehicles(compose_cab, seat, rotation):
    (image,) = compose_cab(DRIVER, PASSENGER)
    upright, rotated = (
        FaceTracker(backend="onnxruntime", precision="fp32", seat=seat).update(each, 0)
        for each in (image, cv2.rotate(image, ROTATIONS[rotation]))
    )
    assert np.ptp(rotated.landmarks, axis=0).max() == pytest.approx(np.ptp(upright.landmarks, axis=0).max(), rel=0.05)
