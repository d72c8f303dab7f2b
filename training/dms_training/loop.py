"""The training loop. On a CPU and without `--reuse`, a resumed run gives the same weights as an uninterrupted one."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader

from dms_training.batches import BatchDataset, ReplayBuffer
from dms_training.checkpoint import (
    Checkpoint,
    drop_training_only_weights,
    load_checkpoint,
    load_weights,
    save_checkpoint,
)
from dms_training.optimizer import set_learning_rate
from dms_training.options import DEFAULT_LEARNING_RATE, Role, TrainingOptions
from dms_training.tasks.base import Batch, Task
from edge.errors import DmsError

log = logging.getLogger(__name__)

_SAVE_INTERVAL_S = 60.0
_VALIDATIONS_PER_RUN = 20
_MIN_VALIDATION_INTERVAL_STEPS = 500
_VALIDATION_EXAMPLE_COUNT = 2000
_VALIDATION_BATCH_SIZE = 100
# This final fraction of the steps uses batch norm's running statistics, as the exported graph does.
_FROZEN_NORM_FRACTION = 0.06


@dataclass(frozen=True)
class TrainingRun:
    role: Role
    checkpoint_path: Path
    steps: int
    seed: int
    data_names: list[str]
    labels_crc: int = 0
    init_path: Path | None = None
    worker_count: int = 0
    mean_face_mm: list[list[float]] | None = None
    teacher_data_names: tuple[str, ...] = ()


def select_device() -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high")
    return torch.device("cuda")


def train_network(
    task: Task, validation_task: Task | None, run: TrainingRun, on_step: Callable[[int, float], None]
) -> Checkpoint:
    """Train to `run.steps`, resuming from `run.checkpoint_path` if it exists. `on_step` receives the step and loss."""
    device = select_device()
    torch.manual_seed(run.seed)
    checkpoint, network = _resume_or_initialize(task, run)
    task.adapt_to_network(network)
    if validation_task:
        validation_task.adapt_to_network(network)
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizers = task.create_optimizers(network)
    if len(checkpoint.optimizer_states) == len(optimizers):  # A new or finished run has no optimizer state.
        for optimizer, state in zip(optimizers, checkpoint.optimizer_states, strict=True):
            optimizer.load_state_dict(state)
    checkpoint.mean_face_mm = run.mean_face_mm
    validation_batches = _make_validation_batches(validation_task) if validation_task else []
    validation_interval = max(_MIN_VALIDATION_INTERVAL_STEPS, run.steps // _VALIDATIONS_PER_RUN)
    log.info("%s: steps %d to %d on %s", run.role, checkpoint.step, run.steps, device)

    last_save_s = time.monotonic()
    replay_buffer = ReplayBuffer(task.batch_size, run.seed)
    for step, batch in _iter_batches(task, network, run, checkpoint):
        updates_norm_statistics = step < run.steps * (1 - _FROZEN_NORM_FRACTION)
        if network.training != updates_norm_statistics:
            network.train(updates_norm_statistics)
        set_learning_rate(optimizers, step, run.steps, task.options.rate)
        batch = replay_buffer.fill_batch({key: value.to(device, non_blocking=True) for key, value in batch.items()})
        loss = task.compute_loss(network(batch["pixels"]), batch)
        for optimizer in optimizers:
            optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        for optimizer in optimizers:
            optimizer.step()
        # Reading the loss synchronizes with the GPU, so do it only after the whole step has been queued.
        loss_value = loss.item()
        if not math.isfinite(loss_value):
            raise DmsError(f"{run.role}: the loss is {loss_value} at step {step}. Check the labels for extreme values.")

        checkpoint.step = step + 1
        on_step(checkpoint.step, loss_value)
        is_last_step = checkpoint.step == run.steps
        if validation_batches and (is_last_step or checkpoint.step % validation_interval == 0):
            checkpoint.validation_metrics = _validate_network(task, network, validation_batches, device)
            summary = ", ".join(f"{name} {value:.3f}" for name, value in checkpoint.validation_metrics.items())
            log.info("%s: step %d: %s", run.role, checkpoint.step, summary)
        if is_last_step:
            # A finished run does not need the state for resuming, which is most of the file.
            checkpoint.weights = drop_training_only_weights(network.state_dict())
            checkpoint.optimizer_states = []
            checkpoint.hard_negatives = None
            save_checkpoint(run.checkpoint_path, checkpoint)
        elif time.monotonic() - last_save_s > _SAVE_INTERVAL_S:
            checkpoint.weights = network.state_dict()
            checkpoint.optimizer_states = [optimizer.state_dict() for optimizer in optimizers]
            save_checkpoint(run.checkpoint_path, checkpoint)
            last_save_s = time.monotonic()
    return checkpoint


def _iter_batches(
    task: Task, network: nn.Module, run: TrainingRun, checkpoint: Checkpoint
) -> Iterator[tuple[int, Batch]]:
    """Yield each remaining step with its batch, and switch `task` to its final phase on schedule."""

    def load_steps(start: int, stop: int) -> Iterator[tuple[int, Batch]]:
        steps = range(max(start, checkpoint.step), stop)
        dataset = BatchDataset(task, run.seed, augment=True, batch_size=math.ceil(task.batch_size / task.options.reuse))
        # Forked workers share the images. Python's default start method, forkserver, copies them to each worker.
        context = "fork" if run.worker_count else None
        loader = DataLoader(dataset, None, sampler=steps, num_workers=run.worker_count, multiprocessing_context=context)
        return zip(steps, loader, strict=True)

    # The final phase is the last quarter of a run, or all of a fine-tuning run at a low learning rate.
    final_phase_start = run.steps * 3 // 4 if task.options.rate > DEFAULT_LEARNING_RATE / 4 else 0
    yield from load_steps(0, final_phase_start)
    if checkpoint.step < run.steps:
        if checkpoint.hard_negatives is None:
            rng = np.random.default_rng(run.seed)
            checkpoint.hard_negatives = task.mine_hard_negatives(network.eval(), rng, run.steps)
        task.start_final_phase(checkpoint.hard_negatives)
        yield from load_steps(final_phase_start, run.steps)


def _make_validation_batches(task: Task) -> list[Batch]:
    """Return examples that are independent of the run's seed and batch size, so that runs can be compared."""
    dataset = BatchDataset(task, seed=0, augment=False, batch_size=_VALIDATION_BATCH_SIZE)
    return [dataset[index] for index in range(_VALIDATION_EXAMPLE_COUNT // _VALIDATION_BATCH_SIZE)]


@torch.no_grad()
def _validate_network(task: Task, network: nn.Module, batches: list[Batch], device: torch.device) -> dict[str, float]:
    network.eval()
    outputs = [network(batch["pixels"].to(device)) for batch in batches]
    metrics = task.compute_metrics(_concatenate_batches(outputs), _concatenate_batches(batches))
    return {name: value for name, value in metrics.items() if not math.isnan(value)}


def _concatenate_batches(batches: list[Batch]) -> Batch:
    return {key: torch.cat([batch[key] for batch in batches]).cpu() for key in batches[0]}


def _resume_or_initialize(task: Task, run: TrainingRun) -> tuple[Checkpoint, nn.Module]:
    is_resuming = run.checkpoint_path.exists()
    checkpoint = _load_matching_checkpoint(run, task.options) if is_resuming else _create_checkpoint(task, run)
    network = type(task).network_factory(**checkpoint.network_kwargs, **task.training_only_kwargs)
    if is_resuming:
        load_weights(network, run.checkpoint_path, run.role, resuming=True)
    elif run.init_path:
        task.load_initial_weights(network, run.init_path, run.role)
    else:
        task.initialize_weights(network)
    return checkpoint, network


def _load_matching_checkpoint(run: TrainingRun, options: TrainingOptions) -> Checkpoint:
    """Load the run's checkpoint, and raise `DmsError` if it was written with other options or labels."""
    checkpoint = load_checkpoint(run.checkpoint_path, run.role)
    run_fields = ("steps", "seed", "data_names")
    stored = {name: getattr(checkpoint, name) for name in run_fields}
    stored |= {"rate": DEFAULT_LEARNING_RATE} | checkpoint.options  # Some shipped checkpoints store no rate.
    requested = {name: getattr(run, name) for name in run_fields} | asdict(options)
    for name, stored_value in stored.items():
        if stored_value != requested[name]:
            raise DmsError(
                f"{run.checkpoint_path} is from a run with {name} {stored_value}, not {requested[name]}. "
                "Repeat its options to resume it, or choose another --out."
            )
    if checkpoint.labels_crc != run.labels_crc:
        raise DmsError(f"the labels have changed since {run.checkpoint_path} was saved. Choose another --out.")
    return checkpoint


def _create_checkpoint(task: Task, run: TrainingRun) -> Checkpoint:
    inherited_data_names = list(run.teacher_data_names)
    network_kwargs = task.network_kwargs
    if run.init_path:
        initial = load_checkpoint(run.init_path, run.role)
        inherited_data_names += initial.data_names + initial.inherited_data_names
        network_kwargs = task.inherit_network_kwargs(initial.network_kwargs)
    return Checkpoint(
        role=run.role,
        steps=run.steps,
        seed=run.seed,
        data_names=run.data_names,
        inherited_data_names=inherited_data_names,
        labels_crc=run.labels_crc,
        network_kwargs=network_kwargs,
        options=asdict(task.options),
    )
