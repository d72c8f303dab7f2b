"""The checkpoint format, including files that release 0.4.0 wrote."""

import shutil
import zlib

import pytest

from edge import DmsError
from tests.support import ROOT
from tests.training.support import WEIGHTS_DIRECTORY, create_task, run_train, write_pattern_dataset

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("short_validation")]

# Release 0.4.0 wrote this after step 4 of `dms-train fit patterns` with these arguments, on `write_pattern_dataset`.
INTERRUPTED_PATH = ROOT / "tests/fixtures/release_0_4_0/interrupted_eyes.pt"
INTERRUPTED_ARGS = ("--only", "eyes", "--steps", 5, "--seed", 7, "--batch", 8)


def compute_tensors_crc(tensors):
    """Return a checksum of the names, order and values of a dictionary of tensors."""
    return zlib.crc32(b"".join(name.encode() + tensor.numpy().tobytes() for name, tensor in tensors.items()))


def to_comparable(value):
    """Return `value` with its tensors converted to lists, so that `==` compares their elements."""
    if isinstance(value, dict):
        return {key: to_comparable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [to_comparable(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def test_load_checkpoint_interrupted_in_0_4_0_keeps_every_value():
    from dms_training.checkpoint import load_checkpoint

    checkpoint = load_checkpoint(INTERRUPTED_PATH)
    assert checkpoint.role == "eyes"
    assert checkpoint.steps == 5
    assert checkpoint.step == 4
    assert checkpoint.seed == 7
    assert checkpoint.data_names == ["patterns"]
    assert checkpoint.inherited_data_names == []
    assert checkpoint.labels_crc == 2393784063
    assert checkpoint.network_kwargs == {}
    assert checkpoint.options == {
        "width": 0.25,
        "loss": "distance",
        "pose_head": "6d",
        "backbone": "resnet50",
        "batch": 8,
        "trunk": "lean",
        "pair_loss": True,
        "reuse": 1,
        "crop_px": None,
        "prune": False,
        "rate": 0.004,
        "turns": False,
        "distilling": False,
        "footage_sets": 0,
    }
    assert checkpoint.validation_metrics == {}
    assert checkpoint.mean_face_mm is None
    assert checkpoint.hard_negatives == []
    assert compute_tensors_crc(checkpoint.weights) == 558503756
    muon, adamw = checkpoint.optimizer_states
    assert muon["param_groups"] == [{"lr": 0.0016, "weight_decay": 0.03, "params": list(range(6))}]
    assert [group["params"] for group in adamw["param_groups"]] == [list(range(7)), list(range(7, 31))]
    assert [group["weight_decay"] for group in adamw["param_groups"]] == [0.03, 0.0]
    assert sum(map(compute_tensors_crc, muon["state"].values())) == 18093333954
    assert sum(map(compute_tensors_crc, adamw["state"].values())) == 53913415281


def test_fit_on_checkpoint_interrupted_in_0_4_0_runs_only_remaining_step(tmp_path):
    from dms_training.checkpoint import load_checkpoint

    dataset_directory = write_pattern_dataset(tmp_path / "patterns")
    shutil.copy(INTERRUPTED_PATH, tmp_path / "eyes.pt")
    assert run_train("fit", dataset_directory, "--out", tmp_path, *INTERRUPTED_ARGS) == 0
    resumed = load_checkpoint(tmp_path / "eyes.pt")
    change = resumed.weights["state_out.weight"] - load_checkpoint(INTERRUPTED_PATH).weights["state_out.weight"]
    assert resumed.step == 5
    assert 0 < change.abs().max() < 0.001  # One AdamW step moves a weight by about the learning rate, 0.0008.


@pytest.mark.parametrize(
    "path",
    [INTERRUPTED_PATH, *(WEIGHTS_DIRECTORY / f"{role}.pt" for role in ("face", "detector", "eyes", "identity"))],
    ids=lambda path: path.name,
)
def test_save_checkpoint_after_loading_0_4_0_file_writes_same_content(tmp_path, torch, path):
    from dms_training.checkpoint import load_checkpoint, save_checkpoint

    save_checkpoint(tmp_path / "copy.pt", load_checkpoint(path))
    assert to_comparable(torch.load(tmp_path / "copy.pt")) == to_comparable(torch.load(path))


# Each checksum covers the parameter names of each optimizer group, in the order that release 0.4.0 stored them.
@pytest.mark.parametrize(
    ("role", "options", "expected_crc"),
    [
        ("face", {}, 675728689),
        ("face", {"trunk": "pfld", "loss": "pfld", "pose_head": "bins"}, 1291903996),
        ("detector", {}, 4252373104),
        ("eyes", {}, 2915807417),
        ("identity", {}, 694665673),
        ("teacher", {"backbone": "resnet18"}, 1652975014),
    ],
    ids=str,
)
def test_create_optimizers_for_each_network_keeps_0_4_0_parameter_order(role, options, expected_crc):
    from dms_training.data import DataSplit

    task = create_task(role, DataSplit(), **options)
    training_only_kwargs = {"subject_count": 2} if role == "identity" else {}
    network = type(task).network_factory(**task.network_kwargs, **training_only_kwargs)
    names = {parameter: name for name, parameter in network.named_parameters()}
    groups = [group for optimizer in task.create_optimizers(network) for group in optimizer.param_groups]
    grouped_names = [[names[parameter] for parameter in group["params"]] for group in groups]
    assert zlib.crc32(str(grouped_names).encode()) == expected_crc


@pytest.mark.parametrize(
    ("role", "design"),
    [
        ("face", None),
        ("face", {"width": 0.25, "pose_head": "6d", "error": True, "auxiliary": False}),
        ("face", {"trunk": "lean", "width": 0.25, "pose_head": "6d", "auxiliary": False}),
        ("detector", {}),
        ("identity", {}),
        ("teacher", {"backbone": "resnet18", "channels": 128}),
    ],
    ids=str,
)
def test_load_checkpoint_with_architecture_before_0_4_0_raises(tmp_path, torch, role, design):
    from dms_training.checkpoint import load_checkpoint

    content = {"role": role, "steps": 1, "seed": 0, "data_names": [], "inherited_data_names": []}
    torch.save(content if design is None else content | {"design": design}, tmp_path / "old.pt")
    with pytest.raises(DmsError, match=f"old.pt: unsupported {role} network architecture.* Train it again"):
        load_checkpoint(tmp_path / "old.pt")


def test_fit_on_truncated_checkpoint_reports_damage(tmp_path, dataset_directory, capsys):
    (tmp_path / "eyes.pt").write_bytes(INTERRUPTED_PATH.read_bytes()[:100])
    assert run_train("fit", dataset_directory, "--only", "eyes", "--out", tmp_path, "--steps", 2) == 1
    assert "damaged" in capsys.readouterr().err
