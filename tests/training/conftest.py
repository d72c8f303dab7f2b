import importlib
from contextlib import suppress

import cv2
import numpy as np
import pytest

from dms_training.data import load_data
from dms_training.landmark_imputation import impute_landmarks
from edge import FaceTracker
from edge.geometry import rotation
from tests.training.support import write_labels

# PyTorch's optimizers import Triton, which crashes if the simulator's tests have already loaded Mesa's LLVM.
with suppress(ImportError):
    importlib.import_module("triton")


@pytest.fixture(scope="session")
def dataset_directory(tmp_path_factory, portrait_frames):
    """A dataset with every kind of row: the portrait clip, model-labelled by the tracker."""
    directory = tmp_path_factory.mktemp("dataset")
    tracker = FaceTracker()
    rows = []

    def add_row(image, **labels):
        image_name = f"{len(rows)}.png"
        cv2.imwrite(str(directory / image_name), image)
        rows.append({"image": image_name, **labels})

    for index, frame in enumerate(portrait_frames[::2]):
        image = cv2.resize(frame.image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        (face,) = tracker.detect(image)
        labels = {"box": face.box.tolist(), "pose": rotation.to_aflw_deg(face.view_rotation)}
        if index % 10:
            labels |= {"points": face.landmarks.tolist(), "irises": face.irises.tolist()}
        add_row(image, model=labels, eyes_closed=face.eye_states[0] == "closed")
    for index in range(8):
        add_row(np.random.default_rng(index).integers(0, 256, (90, 120), np.uint8), no_face=True)
        add_row(portrait_frames[0].image[200:256, 260:316], eyes_closed=False)
    write_labels(directory, rows)
    return directory


@pytest.fixture(scope="module")
def training_split(dataset_directory):
    split = load_data([dataset_directory]).train
    split.faces = impute_landmarks(split.faces)
    return split


@pytest.fixture
def torch():
    """The torch module. Tests import modules that need it in their bodies, so that collection works without it."""
    return pytest.importorskip("torch", reason="needs the [train] extra")


@pytest.fixture
def short_validation(torch, monkeypatch):
    monkeypatch.setattr("dms_training.loop._VALIDATION_EXAMPLE_COUNT", 100)
