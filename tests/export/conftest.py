import cv2
import pytest

from edge.bundle.manifest import load_bundle
from tests.support import PORTRAIT_CLIP

pytest.importorskip("onnxslim", reason="needs the [export] extra")


@pytest.fixture(scope="session")
def calibration_data():
    from dms_export.calibration_data import read_calibration_data

    return read_calibration_data([PORTRAIT_CLIP], load_bundle())


@pytest.fixture(scope="session")
def eye_crops(calibration_data):
    """Every third input of the eye network, which keeps the tests fast."""
    from dms_export.calibration_data import CropSplit

    split = calibration_data.split_crops("eyes")
    return CropSplit(calibration=split.calibration[::3], held_out=split.held_out[::3])


@pytest.fixture(scope="session")
def image_directory(tmp_path_factory, portrait_frames):
    """Every eighth frame of the portrait clip, which keeps an export fast."""
    directory = tmp_path_factory.mktemp("images")
    for index, frame in enumerate(portrait_frames[::8]):
        cv2.imwrite(str(directory / f"{index:03}.png"), frame.image)
    return directory
