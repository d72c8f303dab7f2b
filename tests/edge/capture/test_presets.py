"""Camera presets and raw infrared formats. The boards' cameras are absent, so their drivers are faked."""

import subprocess
from contextlib import closing

import cv2
import numpy as np
import pytest

from edge import DmsError
from edge.capture import open_source
from edge.capture.camera_identity import get_camera_identity
from edge.capture.infrared import RawGreyConverter
from edge.capture.presets import FOURCCS, CameraMode, expand_preset
from tests.support import SYSTEM_PYTHON, can_system_python_run


class FakeV4l2Capture:
    """A V4L2 camera with one pixel format, which returns `buffer` as one row of bytes."""

    def __init__(self, pixel_format, buffer):
        self.requested_properties = {}
        self._buffer = buffer
        self._properties = {
            cv2.CAP_PROP_FOURCC: cv2.VideoWriter.fourcc(*FOURCCS[pixel_format]),
            cv2.CAP_PROP_FRAME_WIDTH: 640,
            cv2.CAP_PROP_FRAME_HEIGHT: 480,
            cv2.CAP_PROP_FPS: 30,
        }

    def get(self, property_id):
        return self._properties[property_id]

    def set(self, property_id, value):
        self.requested_properties[property_id] = value

    def isOpened(self):  # noqa: N802
        return True

    def read(self):
        assert self.requested_properties[cv2.CAP_PROP_CONVERT_RGB] == 0
        return True, self._buffer.view(np.uint8).reshape(1, -1)

    def release(self):
        pass


@pytest.mark.parametrize(("pixel_format", "shift_bits"), [("grey", 0), ("y10", 2), ("y12", 4), ("y16", 8), ("y16", 2)])
def test_open_source_with_padded_infrared_format_delivers_trackable_8_bit_image(
    monkeypatch, tracker, front, pixel_format, shift_bits
):
    grey = cv2.cvtColor(front, cv2.COLOR_BGR2GRAY)
    padded = np.pad(grey.astype(np.uint16) << shift_bits if shift_bits else grey, ((0, 0), (0, 32)))
    monkeypatch.setattr(cv2, "VideoCapture", lambda *_: FakeV4l2Capture(pixel_format, padded))
    with closing(open_source("/dev/null")) as source:
        image = next(iter(source)).image
    assert np.array_equal(image, grey)
    assert tracker.update(image, 0).eye_states == ("open", "open")


def test_raw_grey_converter_ignores_hot_pixel_and_does_not_amplify_dark_frame():
    convert = RawGreyConverter((640, 480), is_16_bit=True)
    buffer = np.full((480, 640), 3200, np.uint16)
    buffer[0, 0] = 65_535
    assert convert(buffer)[9, 9] == 200
    assert convert(buffer // 100)[9, 9] == 2


def test_open_source_with_unsupported_format_requests_mode_and_raises(monkeypatch):
    device = FakeV4l2Capture("grey", np.zeros((480, 640), np.uint8))
    monkeypatch.setattr(cv2, "VideoCapture", lambda *_: device)
    with pytest.raises(DmsError, match=r"does not support the pixel format y16.*v4l2-ctl"):
        open_source("/dev/null", size_px=(320, 240), camera_fps=60, pixel_format="y16")
    assert list(device.requested_properties.values()) == [cv2.VideoWriter.fourcc(*"Y16 "), 320, 240, 60]


def test_identity_of_preset_equals_identity_of_its_pipeline():
    assert get_camera_identity("jetson-csi:1") == get_camera_identity("nvarguscamerasrc sensor-id=1 ! appsink")
    assert get_camera_identity("pi-libcamera") == get_camera_identity("libcamerasrc ! appsink")
    assert get_camera_identity("pi-libcamera:/base/soc/imx219@10") == "libcamerasrc:/base/soc/imx219@10"


@pytest.mark.parametrize("name", ["jetson-csi:0 ! filesink", 'pi-libcamera:/a" ! filesink'])
def test_preset_with_pipeline_syntax_in_selector_raises(name):
    with pytest.raises(DmsError, match=r"invalid (sensor index|camera path)"):
        open_source(name)


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["jetson-csi", "pi-libcamera"])
def test_preset_pipeline_with_test_source_runs_in_gstreamer(preset):
    if not can_system_python_run("import cv2"):
        pytest.skip("needs Debian's python3-opencv")
    pipeline = expand_preset(preset, CameraMode((320, 240), 15))
    for board_specific, generic in (
        ("nvarguscamerasrc sensor-id=0", "videotestsrc"),
        ("libcamerasrc", "videotestsrc"),
        ("(memory:NVMM)", ""),
        ("nvvidconv", "videoconvert"),
    ):
        pipeline = pipeline.replace(board_specific, generic)
    code = "import cv2, sys; print(cv2.VideoCapture(sys.argv[1], cv2.CAP_GSTREAMER).read()[1].shape)"
    result = subprocess.run([SYSTEM_PYTHON, "-c", code, pipeline], capture_output=True, text=True)
    assert result.stdout == "(240, 320)\n"
