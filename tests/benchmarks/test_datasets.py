"""Each test writes a dataset from its format's published description, with the tracker's own output as labels."""

import cv2
import numpy as np
import pytest

from dms_benchmarks.accuracy.cli import main
from dms_common.landmark_layouts import LAYOUTS
from edge.geometry import rotation
from tests.benchmarks.support import run_bench_accuracy
from tests.support import LEFT_S, transform_image


@pytest.fixture
def write_face_image(tracker, portrait_at):
    """Return a function that writes an image of an off-center, rotated face, and returns the detected `Face`."""
    image, _ = transform_image(portrait_at(LEFT_S), shift_px=(90, -20), clockwise_deg=12)

    def write_image(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(path), image, (cv2.IMWRITE_JPEG_QUALITY, 100))
        return tracker.detect(cv2.imread(str(path)))[0]

    return write_image


def format_matrix(matrix):
    return "\n".join(" ".join(map(str, row)) + " " for row in np.atleast_2d(matrix)) + "\n\n"


def test_300w_reader_with_one_based_points_recovers_landmarks(tmp_path, write_face_image):
    face = write_face_image(tmp_path / "helen/testset/a.JPG")
    text = f"version: 1\nn_points:  68\n{{\n{format_matrix(face.landmarks + 1)}}}"
    (tmp_path / "helen/testset/a.pts").write_text(text, newline="\r\n")
    assert run_bench_accuracy(tmp_path)["nme_percent"] < 1e-6


def test_aflw2000_reader_with_angle_over_99_degrees_scores_only_other_pose(tmp_path, write_face_image):
    savemat = pytest.importorskip("scipy.io", reason="needs the [plots] extra").savemat
    for stem, pitch_offset_deg in (("image00002", 0), ("image00004", 150)):
        face = write_face_image(tmp_path / f"{stem}.jpg")
        yaw_deg, pitch_deg, roll_deg = rotation.to_aflw_deg(face.view_rotation)
        pose = [*np.radians((pitch_deg + pitch_offset_deg, yaw_deg, roll_deg)), 220, 160, -90, 0.001]
        savemat(tmp_path / f"{stem}.mat", {"Pose_Para": [pose], "pt3d_68": np.c_[face.landmarks, np.zeros(68)].T})
    metrics = run_bench_accuracy(tmp_path)
    assert metrics["images"] == 1
    assert metrics["mae_deg"] < 1e-6
    assert "nme_percent" not in metrics


def test_wflw_reader_with_98_points_recovers_ibug_landmarks(tmp_path, write_face_image):
    points_px = np.zeros((98, 2))
    points_px[LAYOUTS["wflw"].ibug_indices] = write_face_image(tmp_path / "WFLW_images/0--Parade/a b.jpg").landmarks
    list_directory = tmp_path / "WFLW_annotations/list_98pt_rect_attr_train_test"
    list_directory.mkdir(parents=True)
    line = f"{format_matrix(points_px.ravel()).strip()} 9 9 99 99 0 1 0 0 0 1 0--Parade/a b.jpg\n"
    (list_directory / "list_98pt_rect_attr_test.txt").write_text(line)
    assert run_bench_accuracy(tmp_path)["nme_percent"] < 1e-6


def test_biwi_reader_with_pose_in_depth_camera_axes_recovers_view_rotation(tmp_path, write_face_image):
    face = write_face_image(tmp_path / "01/frame_00003_rgb.png")
    depth_to_color = rotation.make_y_rotation(0.1)
    translation_mm = (25, 0, 4)
    focal_px = 517.679
    x_px, y_px = face.box.reshape(2, 2).mean(axis=0)
    ray = np.array([(x_px - 320) / focal_px, (y_px - 240.5) / focal_px, 1])
    head_to_depth = depth_to_color.T @ rotation.align_z_to_ray(*ray[:2]) @ face.view_rotation
    position_mm = depth_to_color.T @ (450 * ray - translation_mm)
    (tmp_path / "01/frame_00003_pose.txt").write_text(format_matrix(head_to_depth) + format_matrix(position_mm))
    camera_matrix = [[focal_px, 0, 320], [0, focal_px, 240.5], [0, 0, 1]]
    calibration = (camera_matrix, [0] * 4, depth_to_color, translation_mm, [640, 480])
    (tmp_path / "01/rgb.cal").write_text("".join(map(format_matrix, calibration)))
    assert run_bench_accuracy(tmp_path)["mae_deg"] < 1e-6


@pytest.mark.parametrize(
    ("relative_path", "content", "expected_message"),
    [
        ("a.pts", "version: 1\nn_points: 39\n{\n1 2\n}", "a.pts: invalid content; expected 68 points"),
        ("a.pts", "{" + "1 nan\n" * 68 + "}", "a.pts: invalid content; expected 68 points"),
        ("a.pts", "{" + "1 2\n" * 68 + "}", "image not found"),
        ("frame_1_pose.txt", "1 " * 12, "rgb.cal: No such file"),
        ("WFLW_images/a.txt", "", "Extract WFLW_annotations"),
    ],
    ids=["wrong_point_count", "nan_point", "missing_image", "missing_calibration", "missing_annotations"],
)
def test_bench_accuracy_with_invalid_dataset_reports_cause(tmp_path, capsys, relative_path, content, expected_message):
    path = tmp_path / relative_path
    path.parent.mkdir(exist_ok=True)
    path.write_text(content)
    assert main([str(tmp_path)]) == 1
    assert expected_message in capsys.readouterr().err
