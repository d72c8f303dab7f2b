from dataclasses import replace

import numpy as np
import pytest

from dms_benchmarks.accuracy.predictions import Prediction, convert_faces
from dms_benchmarks.accuracy.scoring import score_images
from dms_common.labels import Label
from edge.geometry import rotation


@pytest.fixture
def face(tracker, front):
    return tracker.detect(front)[0]


def make_pose_label(yaw_deg):
    return Label(image="a", box=(0, 0, 9, 9), pose=(yaw_deg, 0, 0))


def make_pose_results(yaw_deg):
    """Return 20 results with yaw errors of 1°, 3°, ... 39°, each with an estimated error of twice the true one."""
    results = []
    for error_deg in range(1, 41, 2):
        view_rotation = rotation.from_aflw_deg(yaw_deg + error_deg, 0, 0)
        prediction = Prediction(None, view_rotation=view_rotation, pose_error_deg=2 * error_deg)
        results.append((make_pose_label(yaw_deg), [prediction]))
    return results


def test_score_images_with_known_errors_and_one_miss_returns_expected_metrics(face):
    label = Label(image="a", points=face.landmarks.tolist(), pose=(20, 0, 178), eyes_closed=True)
    interocular_px = np.linalg.norm(face.landmarks[36] - face.landmarks[45])
    predicted_face = replace(
        face,
        landmarks=face.landmarks + np.array([0.03, 0.04]) * interocular_px,
        view_rotation=rotation.from_aflw_deg(23, 0, -176),
        eyes_closed=(0.9, 0.3),
    )
    other_face = replace(face, landmarks=face.landmarks + 300)
    metrics = score_images([(label, convert_faces([other_face, predicted_face])), (label, convert_faces([other_face]))])

    percent_by_nme = dict(metrics.pop("points_ced"))
    assert percent_by_nme[4.8] == 0
    assert {percent for nme, percent in percent_by_nme.items() if nme >= 5.2} == {50}
    percent_by_geodesic_deg = dict(metrics.pop("pose_ced"))
    assert max(percent_by_geodesic_deg) == 30
    assert percent_by_geodesic_deg[30] == 50
    # At the mean yaw of 21.5°, a roll error of 6° projects to 6° × cos(21.5°) in the image plane.
    assert metrics.pop("in_plane_error_deg") == pytest.approx(5.58, abs=0.01)
    geodesic_deg = rotation.compute_geodesic_deg(predicted_face.view_rotation, rotation.from_aflw_deg(*label.pose))
    assert metrics == pytest.approx(
        {
            "images": 2,
            "found_percent": 50,
            "nme_percent": 5,
            "eye_line_error_deg": 0,
            "nme_auc_percent": 25,
            "failure_percent": 50,
            "mae_deg": 3,
            "yaw_mae_deg": 3,
            "pitch_mae_deg": 0,
            "roll_mae_deg": 6,
            "geodesic_deg": geodesic_deg,
            "geodesic_p90_deg": geodesic_deg,
            "within_5_deg_percent": 0,
            "within_10_deg_percent": 50,
            "within_15_deg_percent": 50,
            "pose_auc_percent": 50 * (1 - geodesic_deg / 30),
            "yaw_0_to_30_geodesic_deg": geodesic_deg,
            "yaw_0_to_30_within_15_deg_percent": 50,
            "eyes_right_percent": 50,
        }
    )


def test_score_images_with_several_yaws_bins_errors_by_true_yaw():
    metrics = score_images([*make_pose_results(-70), (make_pose_label(-45), [])])
    assert metrics["yaw_60_to_100_geodesic_deg"] == pytest.approx(20)
    assert metrics["geodesic_p90_deg"] == pytest.approx(35.2)
    assert metrics["yaw_30_to_60_within_15_deg_percent"] == 0
    assert "yaw_30_to_60_geodesic_deg" not in metrics


def test_score_images_with_error_estimates_compares_them_with_true_errors():
    metrics = score_images([*make_pose_results(-70), (make_pose_label(-45), [])])
    assert metrics["stated_error_rank_correlation"] == pytest.approx(1)
    estimated_error_deg, true_error_deg = metrics["stated_error_curve"][0]
    assert estimated_error_deg == pytest.approx(8)
    assert true_error_deg == pytest.approx(4)


def test_score_images_with_two_false_positives_in_one_image_counts_one(face):
    label = Label(image="a", no_face=True)
    results = [(label, convert_faces([face, face])), *[(label, [])] * 3]
    assert score_images(results) == {"images": 4, "false_face_percent": 25}
