"""Helpers that the training tests share."""

import json

import cv2
import numpy as np

from dms_training.cli import main
from dms_training.options import TrainingOptions
from tests.support import ROOT

WEIGHTS_DIRECTORY = ROOT / "training/weights"


def run_train(command, *args):
    """Run `dms-train` in this process and return its exit status. `fit` runs without MediaPipe."""
    extra_args = ["--no-turns"] if command == "fit" else []
    return main([command, *map(str, args), *extra_args])


def write_labels(directory, rows):
    (directory / "labels.jsonl").write_text("\n".join(map(json.dumps, rows)))


def write_pattern_dataset(directory):
    """Write the dataset of the release 0.4.0 checkpoint fixture, which stores a checksum of these labels."""
    directory.mkdir()
    rows = []
    for index in range(40):
        image_name = f"{index}.png"
        y_px, x_px = np.mgrid[:96, :96]
        cv2.imwrite(str(directory / image_name), ((x_px * (index + 1) + y_px * 3) % 256).astype(np.uint8))
        points = [[20 + (7 * point + index) % 56, 20 + (11 * point) % 56] for point in range(68)]
        labels = {"no_face": True} if index % 8 == 0 else {"points": points, "eyes_closed": index % 2 == 0}
        rows.append({"image": image_name, **labels})
    write_labels(directory, rows)
    return directory


def create_task(role, split, **options):
    from dms_training.tasks import TASKS

    return TASKS[role](split, TrainingOptions(**options))


def measure_loss_ratio(task, run):
    """Return the loss after `run` divided by the loss before it.

    Both are measured on one fixed batch, because a run's own examples become harder in its final phase.
    """
    from dms_training.batches import BatchDataset
    from dms_training.loop import train_network

    network = type(task).network_factory(**task.network_kwargs)
    task.initialize_weights(network)
    batch = BatchDataset(task, seed=1, augment=True, batch_size=64)[0]
    reference_task = type(task)(task.split, task.options)
    initial_loss = reference_task.compute_loss(network(batch["pixels"]), batch).item()
    network.load_state_dict(train_network(task, None, run, lambda *_: None).weights)
    return reference_task.compute_loss(network(batch["pixels"]), batch).item() / initial_loss
