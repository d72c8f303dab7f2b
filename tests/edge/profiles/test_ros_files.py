"""Plain ROS camera_info files, without the `edge_dms` section."""

import pytest

from edge import DmsError
from edge.profiles.profile import read_profile
from tests.support import DATA_DIRECTORY, make_pinhole_matrix, needs_data, write_profile


def test_read_profile_with_bom_and_crlf_returns_same_values(tmp_path):
    path = write_profile(tmp_path / "camera.yaml", make_pinhole_matrix(500), distortion=(0.1, 0, "TINY", 0, 0))
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n").replace(b"TINY", b"1e-05"))
    camera = read_profile(path).camera
    assert camera.matrix == pytest.approx(make_pinhole_matrix(500))
    assert camera.distortion.tolist() == [0.1, 0, 1e-5, 0, 0]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("image_width", "width", "image_width"),
        ("plumb_bob", "equidistant", "takes 4 distortion_coefficients, not 5"),
        ("plumb_bob", "omni", "distortion_model"),
        ("500.0", "0.78", "in pixels"),
        ("500.0", ".nan", r"camera_matrix.data\[0\]"),
        ("image_width: 640", "image_width: [640", "not valid YAML.*line"),
    ],
)
def test_read_profile_invalid_lens_raises_with_cause(tmp_path, old, new, message):
    path = write_profile(tmp_path / "camera.yaml", make_pinhole_matrix(500))
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(DmsError, match=f"camera.yaml.*{message}"):
        read_profile(path)


@needs_data
def test_read_profile_real_ros_file_returns_focal_length():
    assert read_profile(DATA_DIRECTORY / "calibration/formats/ost.yaml").camera.matrix[0, 0] == pytest.approx(
        645.143552
    )
