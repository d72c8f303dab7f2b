import cv2
import numpy as np
import pytest
import yaml

from dms_calibration.importers import read_calibration_file
from dms_calibration.lens.models import FISHEYE
from edge import DmsError
from edge.profiles.profile import read_profile
from tests.support import DATA_DIRECTORY, make_pinhole_matrix, needs_data, run_calibrate

KALIBR = {
    "camera_model": "pinhole",
    "distortion_model": "equidistant",
    "distortion_coeffs": [0.1, 0.2, 0.3, 0.4],
    "intrinsics": [400, 401, 320, 240],
    "resolution": [640, 480],
}


def write_opencv_file(
    path, distortion, names=("camera_matrix", "distortion_coefficients"), has_size=True, **extra_values
):
    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    values = dict(zip(names, (make_pinhole_matrix(500), np.array([distortion], float)), strict=True))
    for name, value in (
        values | ({"image_width": 640, "image_height": 480} if has_size else {}) | extra_values
    ).items():
        storage.write(name, value)
    storage.release()
    return path


@pytest.mark.parametrize("suffix", ["yml", "xml", "json"])
@pytest.mark.parametrize(
    ("distortion", "extra_values", "model"),
    [
        ([0.1, 0.2, 0, 0, 0.3], {}, "plumb_bob"),
        ([0.1] * 8 + [0] * 6, {"names": ("cameraMatrix", "distCoeffs")}, "rational_polynomial"),
        ([0.1, 0.2, 0.3, 0.4], {"fisheye_model": 1}, "equidistant"),
    ],
)
def test_read_calibration_file_from_opencv_reads_lens(tmp_path, suffix, distortion, extra_values, model):
    camera = read_calibration_file(write_opencv_file(tmp_path / f"lens.{suffix}", distortion, **extra_values)).camera
    assert camera.size_px == (640, 480)
    assert camera.distortion_model == model
    assert camera.matrix == pytest.approx(make_pinhole_matrix(500))
    assert camera.distortion.tolist() == distortion[:8]


def test_read_calibration_file_from_incomplete_opencv_requires_options(tmp_path):
    path = write_opencv_file(tmp_path / "lens.yml", [0.1] * 4, ("K", "D"), has_size=False)
    with pytest.raises(DmsError, match="--size"):
        read_calibration_file(path)
    with pytest.raises(DmsError, match="--model fisheye"):
        read_calibration_file(path, size_px=(640, 480))
    assert read_calibration_file(path, size_px=(640, 480), model=FISHEYE).camera.fisheye
    with pytest.raises(DmsError, match="dms-calibrate import"):
        read_profile(path)


def test_read_calibration_file_from_kalibr_chain_selects_camera(tmp_path, caplog):
    path = tmp_path / "chain.yaml"
    chain = {"cam0": KALIBR, "cam1": KALIBR | {"distortion_model": "radtan"}, "cam2": KALIBR | {"camera_model": "omni"}}
    path.write_text("%YAML:1.0\n" + yaml.safe_dump(chain))
    assert read_calibration_file(path).camera.fisheye
    assert "Using cam0" in caplog.text
    camera = read_calibration_file(path, "cam1").camera
    assert not camera.fisheye
    assert camera.matrix.tolist() == [[400, 0, 320], [0, 401, 240], [0, 0, 1]]
    for camera_name, message in (
        ("cam2", "omni-equidistant model has no ROS equivalent"),
        ("cam7", "Choose from: cam0"),
    ):
        with pytest.raises(DmsError, match=message):
            read_calibration_file(path, camera_name)


def test_read_calibration_file_with_unsupported_content_raises(tmp_path):
    path = write_opencv_file(tmp_path / "lens.yml", [0.1] * 12)
    valid_text = path.read_text()
    for text, message in [
        (valid_text, "thin-prism"),
        (valid_text[: valid_text.index("data") + 14], "damaged"),
        (valid_text.replace("rows: 3", "rows: 4"), "damaged"),
        (valid_text.replace("camera_matrix", "lens"), "lacks camera_matrix"),
        ("", "ROS, OpenCV or Kalibr"),
        ("- 1", "ROS, OpenCV or Kalibr"),
    ]:
        path.write_text(text)
        with pytest.raises(DmsError, match=message):
            read_calibration_file(path)


@needs_data
@pytest.mark.parametrize(
    ("name", "fx", "k1"),
    [
        ("formats/ost.yaml", 645.143552, 0.00907),
        ("formats/camchain-imucam-euroc.yaml", 458.654, -0.28340811),
        ("chessboard/left_intrinsics.yml", 535.915734, -0.26637261),
        ("charuco/tutorial_camera_charuco.yml", 452.510722, 0.12136926),
    ],
)
def test_import_command_on_real_files_writes_lens(tmp_path, name, fx, k1):
    result = run_calibrate("import", DATA_DIRECTORY / "calibration" / name, "--out", tmp_path / "cab.yaml")
    assert result.returncode == 0, result.stderr
    camera = read_profile(tmp_path / "cab.yaml").camera
    assert camera.matrix[0, 0] == pytest.approx(fx)
    assert camera.distortion[0] == pytest.approx(k1)
    assert len(camera.distortion) == 5
