"""`dms-calibrate mount --drive` with two people in view of a camera that is any way up."""

import cv2
import numpy as np
import pytest

from dms_calibration.cli import main
from edge import DriverMonitor
from edge.profiles.profile import read_profile
from tests.support import make_pinhole_matrix, transform_image, write_profile

# The vehicle's left is the upright image's right.
FACE_SCALES = {"left": 0.5, "right": 0.6}
FACE_OFFSETS_PX = {"left": 160, "right": -160}


@pytest.fixture(params=[0, 1, 2, 3], ids=lambda count: f"{90 * count}°")
def cab_image(front, request):
    left, right = (transform_image(front, FACE_SCALES[side], (FACE_OFFSETS_PX[side], 0))[0] for side in FACE_SCALES)
    return np.ascontiguousarray(np.rot90(np.hstack([right[:, :320], left[:, 320:]]), request.param))


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("steps", [["head"], ["side"], ["mount", "side"]], ids="+".join)
def test_drive_option_with_rotated_camera_selects_the_driver(tmp_path, cab_image, tracker, front, side, steps):
    size_px = cab_image.shape[1::-1]
    path = write_profile(tmp_path / "cab.yaml", make_pinhole_matrix(600, *size_px), size_px)
    cv2.imwrite(image_path := str(tmp_path / "cab.png"), cab_image)
    measure = [image_path, "--from", "head", "--precision", "fp32"]
    for step in steps:
        arguments = {"head": [*measure, "--drive", side], "mount": measure, "side": ["--drive", side]}[step]
        assert main(["mount", *arguments, "--camera", str(path)]) == 0
    face = DriverMonitor(path, precision="fp32").update(cab_image, 0).face
    full_size_px = np.ptp(tracker.detect(front)[0].landmarks, axis=0).max()
    assert np.ptp(face.landmarks, axis=0).max() == pytest.approx(FACE_SCALES[side] * full_size_px, rel=0.07)
    if steps != ["side"]:
        assert read_profile(path).driver.contains_point(*face.landmarks.mean(axis=0) / size_px)
