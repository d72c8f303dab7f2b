"""The teacher, `dms-train label` and distillation."""

import json
from dataclasses import replace

import cv2
import msgspec
import numpy as np
import pytest

from dms_common.labels import read_labels
from dms_training.data import load_data
from edge.geometry import landmarks, rotation
from tests.support import PORTRAIT_CLIP
from tests.training.support import WEIGHTS_DIRECTORY, create_task, measure_loss_ratio, run_train

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("short_validation")]


@pytest.fixture
def teacher_directory(tmp_path, torch, monkeypatch):
    """A run directory with the shipped face network as its teacher, because training a real one takes an hour."""
    from dms_training.checkpoint import load_checkpoint, save_checkpoint
    from dms_training.networks.trunks import create_face_network

    monkeypatch.setattr("dms_training.distillation.TeacherNet", create_face_network)
    save_checkpoint(tmp_path / "teacher.pt", replace(load_checkpoint(WEIGHTS_DIRECTORY / "face.pt"), role="teacher"))
    return tmp_path


def test_teacher_from_pretrained_backbone_trains_and_propagates_provenance(tmp_path, dataset_directory, training_split):
    from dms_training.checkpoint import load_checkpoint
    from dms_training.loop import TrainingRun

    task = create_task("teacher", training_split, backbone="resnet18", batch=8)
    run = TrainingRun("teacher", tmp_path / "teacher.pt", steps=60, seed=0, data_names=["teacher_data"])
    assert measure_loss_ratio(task, run) < 0.85
    assert load_checkpoint(run.checkpoint_path).weights["backbone.bn1.num_batches_tracked"] > 1000
    distill_args = ("--only", "eyes", "--teacher", tmp_path, "--out", tmp_path, "--steps", 1)
    assert run_train("fit", dataset_directory, *distill_args) == 0
    assert load_checkpoint(tmp_path / "eyes.pt").inherited_data_names == ["teacher_data"]


def test_label_on_video_writes_dataset_for_fine_tuning(
    teacher_directory, tmp_path, dataset_directory, tracker, portrait_at
):
    from dms_training.checkpoint import load_checkpoint
    from dms_training.tasks.base import compute_sampling_weights

    output_directory = tmp_path / "new/dataset"
    assert (
        run_train("label", PORTRAIT_CLIP, "--teacher", teacher_directory, "--out", output_directory, "--every", 0.5)
        == 0
    )
    labels = read_labels(output_directory)
    assert len(labels) == 21
    assert len({label.subject for label in labels}) == 3
    first_row = json.loads((output_directory / "labels.jsonl").read_text().splitlines()[0])
    assert set(first_row) == {"image", "subject", "model"}
    for index, label in enumerate(labels):
        (face,) = tracker.detect(portrait_at(index / 2))
        assert landmarks.compute_nme_percent(np.array(label.model.points), face.landmarks) < 2
        assert rotation.compute_geodesic_deg(rotation.from_aflw_deg(*label.model.pose), face.view_rotation) < 3

    fine_tune_args = ("--only", "face", "--init", WEIGHTS_DIRECTORY, "--out", tmp_path / "run", "--steps", 2)
    assert run_train("fit", dataset_directory, *fine_tune_args, "--footage", output_directory) == 0
    assert load_checkpoint(tmp_path / "run/face.pt").options["rate"] == 0.0005
    faces = load_data([dataset_directory, output_directory], [output_directory]).train.faces
    is_oversampled = np.array([face.is_oversampled for face in faces])
    weights = compute_sampling_weights(faces, published_weight=4.0)
    assert 0 < is_oversampled.sum() <= 21
    assert weights[is_oversampled].sum() == pytest.approx(weights.sum() / 2)


@pytest.mark.parametrize(("output_name", "message"), [("new", "no face was found"), (".", "not an empty directory")])
def test_label_on_failure_changes_no_files(teacher_directory, tmp_path, capsys, output_name, message):
    image_path = tmp_path / "empty.png"
    cv2.imwrite(str(image_path), np.zeros((90, 90), np.uint8))
    original_paths = set(tmp_path.iterdir())
    assert run_train("label", image_path, "--teacher", teacher_directory, "--out", tmp_path / output_name) == 1
    assert message in capsys.readouterr().err
    assert set(tmp_path.iterdir()) == original_paths


def test_distill_labels_with_offset_labels_corrects_only_model_labels(teacher_directory, training_split):
    from dms_training.distillation import TeacherPredictor, distill_labels

    reference = next(face for face in training_split.faces if face.has_points)
    offset_rotation = rotation.make_y_rotation(0.2) @ reference.view_rotation
    model_labeled = replace(reference, points_px=reference.points_px + 4, view_rotation=offset_rotation)
    published_label = msgspec.structs.replace(reference.label, points=reference.label.model.points, pose=(1, 2, 3))
    published = replace(model_labeled, label=published_label)
    distill_labels(TeacherPredictor(teacher_directory), [model_labeled, published])
    pose_error_deg = rotation.compute_geodesic_deg(model_labeled.view_rotation, reference.view_rotation)
    assert np.mean(model_labeled.points_px - reference.points_px) == pytest.approx(2, abs=0.6)
    assert pose_error_deg == pytest.approx(5.7, abs=1.5)
    assert np.array_equal(published.points_px, reference.points_px + 4)
