"""Driver seeds. Training data and benchmarks use disjoint ranges, so that they never share a driver."""

import zlib

import numpy as np

TRAINING_SEEDS = range(1_000_000_000)
BENCHMARK_SEEDS = range(1_000_000_000, 2_000_000_000)


def create_rng(seed: int, stream_name: str, index: int = 0) -> np.random.Generator:
    """Return the generator for one purpose of one seed. Different names or indices give independent streams."""
    return np.random.default_rng((seed, zlib.crc32(stream_name.encode()), index))


def sample_log_uniform(rng: np.random.Generator, minimum: float, maximum: float) -> float:
    return float(minimum * (maximum / minimum) ** rng.random())


def get_companion_seed(seed: int) -> int:
    """Return the seed of a driver's passenger: a distant one in the same range."""
    range_index, offset = divmod(seed, len(TRAINING_SEEDS))
    return range_index * len(TRAINING_SEEDS) + (offset + len(TRAINING_SEEDS) // 2) % len(TRAINING_SEEDS)
