"""Activation statistics on real crops, from which the INT8 quantization ranges are chosen."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto, helper

from dms_common import onnx_graph
from edge.array_types import Floats, Image

_SAMPLES_PER_CROP = 600
_CLIP_FRACTIONS = np.linspace(0.3, 1, 15, dtype=np.float32)
# A dense layer sums many inputs. Their rounding errors cancel, but their clipping errors have one sign and accumulate.
_CLIPPING_COST_BEFORE_DENSE = 30

ValueRange = tuple[np.float32, np.float32]


class ActivationStatistics(NamedTuple):
    """The quantization range and the elementwise mean of every float tensor, by tensor name."""

    ranges: dict[str, ValueRange]
    means: dict[str, Floats]


def measure_activations(model: ModelProto, crops: Sequence[Image]) -> ActivationStatistics:
    rng = np.random.default_rng(0)
    samples: dict[str, list[Floats]] = defaultdict(list)
    extrema: dict[str, list[Any]] = defaultdict(list)
    sums: dict[str, Any] = defaultdict(float)
    for name, values in iter_activations(model, crops):
        samples[name].append(values.ravel()[rng.integers(values.size, size=_SAMPLES_PER_CROP)])
        extrema[name] += [values.min(), values.max()]
        sums[name] += values
    clipping_costs = dict.fromkeys(_find_tensors_before_dense(model), _CLIPPING_COST_BEFORE_DENSE)
    ranges = {
        name: _select_range(np.concatenate(samples[name]), min(values), max(values), clipping_costs.get(name, 1))
        for name, values in extrema.items()
    }
    return ActivationStatistics(ranges, {name: total / len(crops) for name, total in sums.items()})


def iter_activations(model: ModelProto, crops: Sequence[Image]) -> Iterator[tuple[str, Floats]]:
    """Run `model` on each of `crops`, and yield the name and the values of every float tensor that it computes."""
    instrumented_model = onnx_graph.copy_model(model)
    tensor_names = [name for node in model.graph.node for name in node.output if name]
    del instrumented_model.graph.output[:]
    instrumented_model.graph.output.extend(map(helper.make_empty_tensor_value_info, tensor_names))
    session = onnx_graph.create_session(instrumented_model, disable_optimizations=True)
    for crop in crops:
        for name, values in session.run({model.graph.input[0].name: crop}).items():
            if values.dtype == np.float32 and values.size:
                yield name, values


def _find_tensors_before_dense(model: ModelProto) -> set[str]:
    """Return the names of the tensors that reach a dense layer without passing through a convolution."""
    tensor_names: set[str] = set()
    for node in reversed(model.graph.node):
        precedes_dense = node.op_type != "Conv" and not tensor_names.isdisjoint(node.output)
        if precedes_dense or node.op_type in onnx_graph.DENSE_OP_TYPES:
            tensor_names.update(node.input)
    return tensor_names


def _select_range(samples: Floats, minimum: Any, maximum: Any, clipping_cost: float) -> ValueRange:
    """Return the fraction of [`minimum`, `maximum`] that quantizes `samples` with the least squared error.

    The error is the sum of the rounding error and the clipping error, which is weighted by `clipping_cost`.
    """
    step_size = float(max(maximum, 0) - min(minimum, 0)) / 255
    unclipped_rounding_error = np.count_nonzero(samples) * step_size**2 / 12 / clipping_cost
    min_fraction = _CLIP_FRACTIONS[0]
    tails = samples[(samples < min_fraction * minimum) | (samples > min_fraction * maximum)].astype(float)

    def compute_error(fraction: np.float32) -> float:
        clipping_error = np.square(tails - tails.clip(fraction * minimum, fraction * maximum)).sum()
        return clipping_error + unclipped_rounding_error * float(fraction) ** 2

    best_fraction = min(_CLIP_FRACTIONS, key=compute_error)
    return best_fraction * minimum, best_fraction * maximum
