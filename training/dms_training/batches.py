"""Batching of a task's examples."""

import numpy as np
import torch
from torch.utils.data import Dataset

from dms_training.tasks.base import Batch, Task

_REPLAY_STEP_COUNT = 1000


class BatchDataset(Dataset[Batch]):
    """Maps a step to a batch, which depends only on `seed` and that step."""

    def __init__(self, task: Task, seed: int, augment: bool, batch_size: int) -> None:
        self._task = task
        self._seed = seed
        self._augment = augment
        self._batch_size = batch_size

    def __getitem__(self, step: int) -> Batch:
        rng = np.random.default_rng([self._seed, step])
        examples = [self._task.make_example(rng, self._augment) for _ in range(self._batch_size)]
        return {
            key: torch.from_numpy(
                np.array([example[key] for example in examples], np.uint8 if key == "pixels" else np.float32)
            )
            for key in examples[0]
        }


class ReplayBuffer:
    """Fills batches with recent examples, for a GPU that consumes examples faster than the CPUs generate them."""

    def __init__(self, batch_size: int, seed: int) -> None:
        self._batch_size = batch_size
        self._rng = np.random.default_rng(seed)
        self._buffers: Batch = {}
        self._step_count = 0

    def fill_batch(self, new_examples: Batch) -> Batch:
        """Store `new_examples`, and return them followed by random stored examples up to the batch size."""
        new_count = len(new_examples["pixels"])
        if new_count == self._batch_size:
            return new_examples
        if not self._buffers:
            capacity = _REPLAY_STEP_COUNT * new_count
            self._buffers = {key: values.new_empty(capacity, *values.shape[1:]) for key, values in new_examples.items()}
        start = self._step_count % _REPLAY_STEP_COUNT * new_count
        for key, values in new_examples.items():
            self._buffers[key][start : start + new_count] = values
        self._step_count += 1
        stored_count = min(self._step_count, _REPLAY_STEP_COUNT) * new_count
        replayed_rows = self._rng.integers(stored_count, size=self._batch_size - new_count)
        rows = torch.from_numpy(np.r_[start : start + new_count, replayed_rows]).to(new_examples["pixels"].device)
        return {key: values[rows] for key, values in self._buffers.items()}
