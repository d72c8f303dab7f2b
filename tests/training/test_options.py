"""The options of `dms-train fit`."""

import json
import shutil

import pytest

from edge import FaceTracker
from edge.bundle.manifest import read_manifest
from tests.training.support import WEIGHTS_DIRECTORY, create_task, measure_loss_ratio, run_train, write_labels

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("short_validation")]


@pytest.mark.parametrize(
    "options", [{"loss": "wing", "width": 0.125}, {"loss": "pfld", "trunk": "pfld"}, {"pose_head": "bins"}], ids=str
)
def test_face_training_with_each_option_gives_loadable_bundle(tmp_path, training_split, dataset_directory, options):
    from dms_training.loop import TrainingRun

    task = create_task("face", training_split, batch=16, **options)
    run = TrainingRun("face", tmp_path / "face.pt", steps=60, seed=0, data_names=[])
    assert measure_loss_ratio(task, run) < 0.85
    bundle_directory = tmp_path / "bundle"
    assert run_train("bundle", dataset_directory, "--run", tmp_path, "--out", bundle_directory) == 0
    assert list(read_manifest(bundle_directory).face.outputs) == ["points", "rotation", "confidence", "error"]
    _, precision = FaceTracker(models=bundle_directory, precision="fp32").backends["face"]
    assert precision == "fp32"


def test_fit_identity_without_subjects_fails(tmp_path, dataset_directory, capsys):
    assert run_train("fit", dataset_directory, "--only", "identity", "--out", tmp_path, "--steps", 4) == 1
    assert "two people with a `subject`" in capsys.readouterr().err


def test_fit_identity_with_subjects_stores_no_subject_centers(tmp_path, dataset_directory):
    from dms_training.checkpoint import load_checkpoint

    rows = map(json.loads, (dataset_directory / "labels.jsonl").read_text().splitlines())
    subjects_directory = shutil.copytree(dataset_directory, tmp_path / "subjects")
    write_labels(subjects_directory, [row | {"subject": index % 5} for index, row in enumerate(rows)])
    assert run_train("fit", subjects_directory, "--only", "identity", "--out", tmp_path / "run", "--steps", 4) == 0
    assert not any("centres" in key for key in load_checkpoint(tmp_path / "run/identity.pt").weights)
    assert run_train("bundle", dataset_directory, "--run", tmp_path / "run", "--out", tmp_path / "bundle") == 0
    assert "identity" in FaceTracker(models=tmp_path / "bundle", precision="fp32", identity=True).backends


def test_replay_buffer_with_few_new_examples_fills_batch_with_matching_labels(torch):
    from dms_training.batches import ReplayBuffer

    replay_buffer = ReplayBuffer(batch_size=6, seed=0)
    for step in range(5):
        new_pixels = torch.tensor([2 * step, 2 * step + 1])
        batch = replay_buffer.fill_batch({"pixels": new_pixels, "label": -new_pixels})
        assert len(batch["pixels"]) == 6
        assert torch.equal(batch["pixels"][:2], new_pixels)
        assert torch.equal(batch["label"], -batch["pixels"])
    assert batch["pixels"].min() < new_pixels.min()


def test_fit_with_init_inherits_crop_size_unless_overridden(tmp_path, dataset_directory):
    fit_args = ("fit", dataset_directory, "--only", "face", "--steps", 1)
    assert run_train(*fit_args, "--init", WEIGHTS_DIRECTORY, "--out", tmp_path / "resized", "--crop-px", 112) == 0
    assert run_train(*fit_args, "--init", tmp_path / "resized", "--out", tmp_path / "inherited") == 0
    assert run_train("bundle", dataset_directory, "--run", tmp_path / "inherited", "--out", tmp_path / "bundle") == 0
    assert read_manifest(tmp_path / "bundle").face.input.width_px == 112


@pytest.mark.parametrize("lean_args", [("--crop-px", 96), ("--prune",)], ids=str)
def test_fit_pfld_trunk_with_lean_option_fails(tmp_path, dataset_directory, capsys, lean_args):
    assert run_train("fit", dataset_directory, "--out", tmp_path, "--trunk", "pfld", *lean_args) == 1
    assert "require --trunk lean, not pfld" in capsys.readouterr().err


def test_pruning_of_redundant_channels_preserves_outputs(torch):
    from dms_training.networks.layers import Bottleneck
    from dms_training.pruning import transfer_pruned_weights

    torch.manual_seed(0)
    source = torch.nn.Sequential(Bottleneck(8, 8, expansion=3))
    target = torch.nn.Sequential(Bottleneck(8, 8, expansion=2))
    calibration_inputs, test_inputs = torch.randn(2, 50, 8, 6, 6)
    for _ in range(30):
        source(calibration_inputs)  # This updates batch norm's running statistics.
    # Make channels 4 to 7 duplicates and channels 12 to 15 constant, so that truncation would not remove them.
    for key, values in source.state_dict().items():
        if values.ndim and len(values) == 24:
            values[4:8] = values[20:]
        if key == "0.body.1.1.weight":
            values[12:16] = 0
        if key == "0.body.1.1.bias":
            values[12:16] = 1
    transfer_pruned_weights(source, target, calibration_inputs)
    assert torch.allclose(target.eval()(test_inputs), source.eval()(test_inputs), atol=1e-4)


def test_fit_with_prune_keeps_subset_of_initial_channels(tmp_path, dataset_directory, torch):
    from dms_training.checkpoint import load_checkpoint

    def train_expansion_filters(run_name, *args):
        run_directory = tmp_path / run_name
        assert run_train("fit", dataset_directory, "--only", "face", "--out", run_directory, "--steps", 2, *args) == 0
        return load_checkpoint(run_directory / "face.pt").weights["whole.4.body.0.0.weight"].flatten(1)

    unpruned = train_expansion_filters("unpruned")
    pruned = train_expansion_filters("pruned", "--init", tmp_path / "unpruned", "--prune", "--crop-px", 80)
    assert len(unpruned) == 288
    assert len(pruned) == 96
    assert torch.cdist(pruned, unpruned).min(dim=1).values.max() < 0.02
    assert len(train_expansion_filters("inherited", "--init", tmp_path / "pruned")) == 96
    assert len(train_expansion_filters("pruned_twice", "--init", tmp_path / "pruned", "--prune")) == 96
    assert len(train_expansion_filters("from_scratch", "--prune")) == 96
