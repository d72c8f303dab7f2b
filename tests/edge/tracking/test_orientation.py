"""Detection in still images from a camera mounted at any roll angle."""

import json
import math

import pytest

from dms_benchmarks.accuracy.cli import main as bench_accuracy
from edge.geometry import rotation
from tests.support import DATA_DIRECTORY, needs_data, transform_image


@pytest.mark.parametrize("clockwise_deg", range(23, 360, 45))
def test_detect_rotated_image_returns_rotated_face(tracker, front, clockwise_deg):
    image, matrix = transform_image(front, clockwise_deg=clockwise_deg)
    (upright,) = tracker.detect(front)
    (rotated,) = tracker.detect(image)
    expected = rotation.make_z_rotation(math.radians(clockwise_deg)) @ upright.view_rotation
    assert rotation.compute_geodesic_deg(rotated.view_rotation, expected) < 1.5
    assert rotated.landmarks == pytest.approx(upright.landmarks @ matrix[:, :2].T + matrix[:, 2], abs=2)


@needs_data
@pytest.mark.slow
@pytest.mark.parametrize(
    ("dataset_name", "error_metric"), [("300w_common", "eye_line_error_deg"), ("aflw2000_half", "in_plane_error_deg")]
)
def test_detect_randomly_rotated_photos_keeps_detection_rate(tmp_path, dataset_name, error_metric):
    options = ["--rotated", "--precision", "fp32", "--json", str(tmp_path / "report.json")]
    assert bench_accuracy([str(DATA_DIRECTORY / "test" / dataset_name), *options]) == 0
    (upright,) = json.loads((tmp_path / "report.json").read_text()).values()
    assert upright["others"]["rotated"]["found_percent"] > upright["found_percent"] - 2
    assert upright["others"]["rotated"][error_metric] < 4
