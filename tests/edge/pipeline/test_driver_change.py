"""The shipped identity network, on real people."""

import itertools

import cv2
import numpy as np
import pytest

from dms_common.labels import read_labels
from edge import DmsError, FaceTracker
from edge.capture import Frame
from edge.fileio.images import read_image
from tests.edge.clip_helpers import alter_frames, collect_events, read_clip
from tests.support import DATA_DIRECTORY, PORTRAIT_CLIP, needs_data, run_dms

PEOPLE = ["cabin_glances.avi", "cabin_yawn.avi", "look_away.mp4", "talking_1.mpg", "talking_2.mpg"]


def find_change_times_s(images):
    events = collect_events((Frame(image, index / 10) for index, image in enumerate(images)), identity=True)
    return [event.t for event in events if (event.event, event.phase) == ("driver_changed", "start")]


def loop_clip(name, duration_s=None):
    """Return the clip at 10 fps and 640×480, played back and forth to fill `duration_s`."""
    images = [
        cv2.resize(image, (640, 480)) for image in {int(t_s * 10): image for image, t_s in read_clip(name)}.values()
    ]
    return list(
        itertools.islice(itertools.cycle(images + images[-2:0:-1]), 10 * duration_s if duration_s else len(images))
    )


@needs_data
@pytest.mark.parametrize(("first", "second"), list(itertools.permutations(PEOPLE, 2)))
def test_new_driver_is_detected_within_five_seconds(first, second):
    (t_s,) = find_change_times_s(loop_clip(first, 5) + loop_clip(second, 6))
    assert 5.9 < t_s <= 10


@needs_data
@pytest.mark.parametrize("name", [*PEOPLE, "eyes_shut.mp4"])
def test_one_person_through_head_rotation_covered_lens_and_dimming_is_no_change(name):
    images = loop_clip(name)
    covered = [np.zeros_like(images[0])] * 30
    dim = [frame.image for frame in alter_frames((Frame(image, 0) for image in images), "dim")]
    assert find_change_times_s(images + covered + images[::-1] + covered + dim) == []


@needs_data
@pytest.mark.parametrize("name", PEOPLE[:2])
def test_hard_shadow_across_the_driver_is_no_change(name):
    images, shadow = loop_clip(name), np.interp(range(640), (360, 400), (0.35, 1))[:, None]
    assert find_change_times_s(images[:40] + [(image * shadow).astype(np.uint8) for image in images[40:]]) == []


@needs_data
def test_people_who_face_every_marker_are_no_change():
    directory = DATA_DIRECTORY / "train/pointing04"
    labels = sorted(read_labels(directory), key=lambda label: label.subject)
    for _, subject_labels in itertools.islice(itertools.groupby(labels, lambda label: label.subject), 3):
        images = [cv2.resize(read_image(directory / label.image), (384, 288)) for label in list(subject_labels)[:90]]
        assert find_change_times_s(image + np.uint8(step) for image in images for step in range(4)) == []


def test_identity_network_by_default_is_not_loaded(tracker, front):
    assert "identity" not in tracker.backends
    with pytest.raises(DmsError, match="identity=True"):
        tracker.embedding(front, tracker.detect(front)[0])


def test_driver_change_option_adds_no_template_to_the_output(tmp_path):
    outputs = [
        run_dms("run", PORTRAIT_CLIP, "--precision", "fp32", "--jsonl", "-", *options)
        for options in ([], ["--driver-change"])
    ]
    assert outputs[0].stdout == outputs[1].stdout != ""


def test_embedding_of_rotated_or_mirrored_image_is_the_same(front):
    tracker = FaceTracker(precision="fp32", identity=True)
    images = front, cv2.rotate(front, cv2.ROTATE_90_CLOCKWISE), cv2.flip(front, 1)
    embeddings = np.array([tracker.embedding(image, tracker.detect(image)[0]) for image in images])
    assert embeddings @ embeddings[0] == pytest.approx([1, 1, 1], abs=0.03)
