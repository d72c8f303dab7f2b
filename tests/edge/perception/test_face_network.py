import numpy as np
import pytest

from dms_common.labels import read_labels
from edge.bundle.manifest import load_bundle
from edge.bundle.sessions import SessionFactory
from edge.fileio.images import read_image
from edge.geometry.crop import Crop
from edge.perception.face_network import FaceNetwork
from tests.support import DATA_DIRECTORY, needs_data


@pytest.fixture
def face_network():
    return FaceNetwork(load_bundle().face, SessionFactory().open)


@pytest.fixture
def ideal_crop(tracker, front):
    return Crop.from_points(tracker.detect(front)[0].landmarks, 0.0, 1.3)


@pytest.mark.parametrize("subcrop", [(0.12, 0, 1), (0, -0.12, 1), (0, 0, 1.3), (0, 0, 0.8), (0, 0, 1, 0.5)])
def test_predict_face_inexact_crop_returns_ideal_next_crop(face_network, front, ideal_crop, subcrop):
    prediction = face_network.predict_face(front, ideal_crop.make_subcrop(*subcrop))
    assert prediction.confidence > 0.9
    assert prediction.crop_error > 0.08
    assert prediction.next_crop.compute_distance_px(ideal_crop) < 0.03 * ideal_crop.side_px
    assert prediction.next_crop.side_px == pytest.approx(ideal_crop.side_px, rel=0.06)


MISPLACED_SUBCROPS = [(0.7, 0, 1), (0, 0.7, 1), (0, -0.7, 1), (0, 0, 0.3), (0, 0, 1, 3.14)]
# This is for real photos only: at this scale, the halo around the demo face on its plain background resembles a head.
OVERSIZED_SUBCROP = (0, 0, 3.5)


@pytest.mark.parametrize("subcrop", MISPLACED_SUBCROPS)
def test_predict_face_misplaced_crop_has_low_confidence(face_network, front, ideal_crop, subcrop):
    assert face_network.predict_face(front, ideal_crop.make_subcrop(*subcrop)).confidence < 0.2


@needs_data
@pytest.mark.parametrize("subcrop", [*MISPLACED_SUBCROPS, OVERSIZED_SUBCROP])
def test_predict_face_misplaced_crops_of_real_faces_have_low_confidence(face_network, subcrop):
    directory = DATA_DIRECTORY / "train/300w"
    confidences = [
        face_network.predict_face(
            read_image(directory / label.image),
            Crop.from_points(np.array(label.points), 0.0, 1.3).make_subcrop(*subcrop),
        ).confidence
        for label in read_labels(directory)
        if label.is_held_out
    ]
    assert np.percentile(confidences, 95) < 0.2
