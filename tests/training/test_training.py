"""The training loop, and the `fit` and `bundle` commands."""

import importlib.util
import shutil

import numpy as np
import pytest

from dms_export.cli import main as run_export
from edge import FaceTracker
from edge.bundle.manifest import DEFAULT_BUNDLE_DIRECTORY, load_bundle, read_manifest
from edge.bundle.sessions import SessionFactory
from edge.geometry import landmarks, rotation
from edge.geometry.crop import Crop
from edge.perception.face_network import FaceNetwork
from tests.support import PORTRAIT_CLIP
from tests.training.support import WEIGHTS_DIRECTORY, create_task, run_train

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("torch")]


def record_losses(role, split, checkpoint_path, steps, worker_count=0):
    from dms_training.loop import TrainingRun, train_network

    losses = []
    run = TrainingRun(role, checkpoint_path, steps, seed=0, data_names=[], worker_count=worker_count)
    train_network(create_task(role, split), None, run, lambda _, loss: losses.append(loss))
    return losses


def test_fit_then_bundle_on_user_data_gives_loadable_bundle(tmp_path, dataset_directory, front):
    run_directory = tmp_path / "run"
    bundle_directory = tmp_path / "bundle"
    assert run_train("fit", dataset_directory, "--out", run_directory, "--steps", 3) == 0
    bundle_args = ("--run", run_directory, "--out", bundle_directory, "--licence", "Mine")
    assert run_train("bundle", dataset_directory, *bundle_args) == 0
    manifest = read_manifest(bundle_directory)
    assert manifest.licence == "Mine"
    assert manifest.eyes.provenance["data"] == [dataset_directory.name]
    assert FaceTracker(models=bundle_directory).update(front, 0) is None  # After three steps, nothing is detected.


@pytest.mark.parametrize("role", ["face", "detector", "eyes"])
def test_train_network_over_50_steps_reduces_loss(tmp_path, training_split, role):
    losses = record_losses(role, training_split, tmp_path / "checkpoint.pt", steps=50)
    assert np.mean(losses[-8:]) < 0.8 * np.mean(losses[:3])


def test_train_network_when_resumed_matches_uninterrupted_run_of_same_seed(
    tmp_path, training_split, torch, monkeypatch
):
    from dms_training.checkpoint import load_checkpoint
    from dms_training.loop import TrainingRun, train_network

    def train_weights(filename, seed=0, interrupt_step=None):
        def on_step(step, _):
            if step == interrupt_step:
                raise KeyboardInterrupt

        run = TrainingRun("eyes", tmp_path / filename, steps=8, seed=seed, data_names=[])
        checkpoint = train_network(create_task("eyes", training_split), None, run, on_step)
        return torch.cat([tensor.flatten().float().cpu() for tensor in checkpoint.weights.values()])

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)  # CUDA kernels are not bit-exact.
    monkeypatch.setattr("dms_training.loop._SAVE_INTERVAL_S", 0)
    with pytest.raises(KeyboardInterrupt):
        train_weights("interrupted.pt", interrupt_step=5)
    assert load_checkpoint(tmp_path / "interrupted.pt").step == 4
    assert torch.equal(train_weights("interrupted.pt"), train_weights("uninterrupted.pt"))
    assert not torch.equal(train_weights("uninterrupted.pt"), train_weights("other_seed.pt", seed=1))


def test_train_network_with_workers_gives_same_losses_without_pickling(tmp_path, training_split, torch, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)  # CUDA kernels are not bit-exact.
    monkeypatch.setattr(type(training_split), "__reduce_ex__", lambda *_: pytest.fail("the data split was pickled"))
    parallel_losses = record_losses("eyes", training_split, tmp_path / "parallel.pt", steps=4, worker_count=2)
    assert parallel_losses == record_losses("eyes", training_split, tmp_path / "serial.pt", steps=4)


def test_face_examples_when_augmented_match_their_labels(training_split):
    task = create_task("face", training_split)
    network = FaceNetwork(load_bundle().face, SessionFactory().open)
    rng = np.random.default_rng(0)
    full_crop = Crop(47.5, 47.5, 96)
    point_errors_percent = []
    pose_errors_deg = []
    for example in (task.make_example(rng, augment=True) for _ in range(60)):
        if example["is_face"]:
            prediction = network.predict_face(example["pixels"][0], full_crop)
            expected_px = full_crop.to_image(example["points"])
            point_errors_percent.append(landmarks.compute_nme_percent(prediction.points_px, expected_px))
            pose_errors_deg.append(rotation.compute_geodesic_deg(prediction.view_rotation, example["rotation"]))
    assert np.median(point_errors_percent) < 4
    assert np.median(pose_errors_deg) < 4


def test_fit_into_existing_run_never_overwrites_checkpoint(tmp_path, dataset_directory, capsys):
    fit_args = ("fit", dataset_directory, "--only", "eyes", "--out", tmp_path)
    assert run_train(*fit_args, "--steps", 2) == 0
    original_bytes = (tmp_path / "eyes.pt").read_bytes()
    assert run_train(*fit_args, "--steps", 3) == 1
    assert "steps 2, not 3" in capsys.readouterr().err
    assert run_train(*fit_args, "--footage", dataset_directory) == 1
    assert "footage_sets 0, not 1" in capsys.readouterr().err
    assert run_train(*fit_args) == 0  # Without --steps, the checkpoint's step count applies instead of the default.
    assert (tmp_path / "eyes.pt").read_bytes() == original_bytes


def test_train_network_with_chained_init_inherits_all_data_names(tmp_path, training_split):
    from dms_training.loop import TrainingRun, train_network

    init_path = None
    for name in ("first", "second", "third"):
        run = TrainingRun("eyes", tmp_path / name, steps=1, seed=0, data_names=[name], init_path=init_path)
        checkpoint = train_network(create_task("eyes", training_split), None, run, lambda *_: None)
        init_path = run.checkpoint_path
    assert sorted(checkpoint.inherited_data_names) == ["first", "second"]


def test_bundle_of_one_network_into_full_bundle_keeps_other_networks(tmp_path, dataset_directory):
    bundle_directory = shutil.copytree(DEFAULT_BUNDLE_DIRECTORY, tmp_path / "bundle")
    assert run_train("fit", dataset_directory, "--only", "eyes", "--out", tmp_path, "--steps", 1) == 0
    assert run_train("bundle", dataset_directory, "--run", tmp_path, "--out", bundle_directory) == 0
    updated = load_bundle(bundle_directory)
    original = load_bundle()
    assert updated.face.read_graph("int8") == original.face.read_graph("int8")
    assert updated.detector.entry == original.detector.entry
    assert list(updated.eyes.variants) == ["fp32"]
    assert len(list(bundle_directory.glob("eyes*"))) == 1
    assert read_manifest(bundle_directory).licence == f"{read_manifest(DEFAULT_BUNDLE_DIRECTORY).licence}; not stated"


def test_export_of_committed_checkpoints_matches_shipped_models(tmp_path, tracker, front):
    assert run_export([str(WEIGHTS_DIRECTORY), "--images", str(PORTRAIT_CLIP), "--out", str(tmp_path)]) == 0
    (exported,) = FaceTracker(models=tmp_path, backend="onnxruntime", precision="fp32").detect(front)
    (shipped,) = tracker.detect(front)
    assert exported.landmarks == pytest.approx(shipped.landmarks, abs=0.01)
    assert exported.eyes_closed == pytest.approx(shipped.eyes_closed, abs=1e-4)
    assert read_manifest(tmp_path).mean_face_mm == read_manifest(DEFAULT_BUNDLE_DIRECTORY).mean_face_mm


@pytest.mark.parametrize(
    ("role", "message"), [("face", "fails the convention check"), ("detector", "a face in only 0")]
)
def test_export_of_untrained_checkpoint_fails(tmp_path, dataset_directory, capsys, role, message):
    assert run_train("fit", dataset_directory, "--only", role, "--out", tmp_path, "--steps", 1) == 0
    export_args = [tmp_path / f"{role}.pt", "--images", dataset_directory, "--out", tmp_path / "bundle"]
    assert run_export(list(map(str, export_args))) == 1
    assert message in capsys.readouterr().err


def test_fit_without_train_extra_prints_install_command(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    assert run_train("fit", tmp_path, "--out", tmp_path) == 1
    assert 'pip install ".[train]"' in capsys.readouterr().err
