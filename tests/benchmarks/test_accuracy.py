import json
import shutil

import cv2
import pytest

from dms_benchmarks.accuracy.cli import main
from edge.geometry import rotation
from tests.benchmarks.support import run_bench_accuracy, score_dataset
from tests.support import DATA_DIRECTORY, LEFT_S, PORTRAIT_CLIP, RIGHT_S, USER_CACHE, needs_data


@pytest.fixture
def self_labelled_rows(tmp_path, tracker, portrait_at):
    """Write a dataset to `tmp_path` whose labels are the tracker's own output, and return its rows."""
    rows = []
    for t_s in (LEFT_S, RIGHT_S):
        cv2.imwrite(str(tmp_path / f"{t_s}.png"), portrait_at(t_s))
        (face,) = tracker.detect(portrait_at(t_s))
        pose_deg = rotation.to_aflw_deg(face.view_rotation)
        rows.append({"image": f"{t_s}.png", "points": face.landmarks.tolist(), "pose": pose_deg})
    (tmp_path / "labels.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return rows


def test_bench_accuracy_with_predictions_file_scores_it_and_pnp(tmp_path, self_labelled_rows):
    row = self_labelled_rows[0]
    yaw_deg, pitch_deg, roll_deg = row["pose"]
    predictions_path = tmp_path / "$external$.jsonl"
    predictions_path.write_text(json.dumps({"image": row["image"], "pose": (yaw_deg + 6, pitch_deg, roll_deg)}))
    metrics = run_bench_accuracy(tmp_path, "--predictions", predictions_path)
    assert list(metrics["others"]) == ["PnP", str(predictions_path)]
    assert metrics["geodesic_deg"] < 0.01
    assert 0.01 < metrics["others"]["PnP"]["geodesic_deg"] < 10
    external_metrics = metrics["others"][str(predictions_path)]
    assert external_metrics["found_percent"] == 50
    assert external_metrics["mae_deg"] == pytest.approx(2)
    assert "nme_percent" not in external_metrics


@pytest.mark.usefixtures("self_labelled_rows")
def test_bench_accuracy_with_predictions_for_other_images_reports_expected_name(tmp_path, capsys):
    predictions_path = tmp_path / "predictions.jsonl"
    predictions_path.write_text('{"image": "other/2.4.png", "pose": [0, 0, 0]}')
    assert main([str(tmp_path), "--predictions", str(predictions_path)]) == 1
    assert "expected names such as '2.4.png'" in capsys.readouterr().err


@pytest.mark.usefixtures("self_labelled_rows")
def test_bench_accuracy_with_stress_reports_and_plots_curves(tmp_path, capsys):
    pytest.importorskip("matplotlib", reason="needs the [plots] extra")
    metrics = run_bench_accuracy(tmp_path, "--stress", "--plots", tmp_path / "plots.svg")
    assert [row["level"] for row in metrics["stress"]["brightness"]] == [0.5, 0.2, 0.1]
    nme_by_blur = {row["level"]: row["nme_percent"] for row in metrics["stress"]["blur_percent_of_face"]}
    assert list(nme_by_blur) == [1, 2, 4]
    assert 0 < nme_by_blur[1] < nme_by_blur[2]
    assert 0 < metrics["still_deviation_deg"] < 1
    assert (tmp_path / "plots.svg").read_text().count('id="axes_') == 5
    assert "lower_face_masked" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.usefixtures("self_labelled_rows")
def test_bench_accuracy_against_real_mediapipe_agrees_on_pose(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(USER_CACHE))  # MediaPipe stays installed there between test runs
    metrics = run_bench_accuracy(tmp_path, "--against", "mediapipe")
    assert metrics["others"]["MediaPipe"]["within_15_deg_percent"] == 100


def test_bench_accuracy_with_dataset_and_video_reports_both(tmp_path, tracker, front, capsys):
    cv2.imwrite(str(tmp_path / "a.png"), front)
    row = {"image": "a.png", "box": tracker.detect(front)[0].box.tolist(), "eyes_closed": False}
    (tmp_path / "labels.jsonl").write_text(json.dumps(row))
    assert main([str(tmp_path), str(PORTRAIT_CLIP), "--json", str(tmp_path / "report.json")]) == 0
    assert json.loads((tmp_path / "report.json").read_text()) == {
        str(tmp_path): {"images": 1, "found_percent": 100, "eyes_right_percent": 100},
        str(PORTRAIT_CLIP): {"frames": 315, "tracked_percent": 100},
    }
    assert "eyes_right_percent" in capsys.readouterr().out


def test_bench_accuracy_with_input_video_as_json_path_does_not_overwrite_it(tmp_path):
    video_path = shutil.copy(PORTRAIT_CLIP, tmp_path)
    assert main([str(tmp_path), "--json", video_path]) == 1
    assert (tmp_path / PORTRAIT_CLIP.name).read_bytes() == PORTRAIT_CLIP.read_bytes()


@needs_data
def test_bundled_models_on_aflw2000_meet_pose_targets(tracker):
    metrics = score_dataset(tracker, DATA_DIRECTORY / "test/aflw2000_half")
    assert metrics["found_percent"] >= 97
    assert metrics["mae_deg"] <= 4.0
    assert metrics["within_10_deg_percent"] >= 83


@needs_data
def test_bundled_models_on_300w_meet_landmark_targets(tracker):
    metrics = score_dataset(tracker, DATA_DIRECTORY / "test/300w_common")
    assert metrics["found_percent"] >= 99
    assert metrics["nme_percent"] <= 3.8


@needs_data
def test_bundled_models_on_cew_meet_eye_closure_target(tracker):
    assert score_dataset(tracker, DATA_DIRECTORY / "test/cew")["eyes_right_percent"] >= 95


@needs_data
def test_bundled_models_on_images_without_faces_meet_false_positive_target(tracker):
    metrics = score_dataset(tracker, DATA_DIRECTORY / "train/no_faces", held_out_only=True)
    assert metrics["images"] > 100
    assert metrics["false_face_percent"] < 1
