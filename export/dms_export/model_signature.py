"""Infers the input format and the output kind of an external ONNX model from its tensor shapes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from onnx import GraphProto, TensorProto

from dms_common.landmark_layouts import LAYOUTS
from dms_export.conventions import BIN_COUNT, OutputKind
from edge.backends.base import Tensors
from edge.errors import DmsError

_DEFAULT_SIZE_PX = 112
_MIN_SIZE_PX = 8
_MAX_SIZE_PX = 1024
_DYNAMIC_DIMENSION = 0


class _OutputPattern(NamedTuple):
    kind: OutputKind
    tensor_count: int
    squeezed_shapes: set[tuple[int, ...]]


_POINT_COUNTS = {layout.point_count for layout in LAYOUTS.values()}
# The first pattern that matches is used.
_OUTPUT_PATTERNS = (
    _OutputPattern("points", 1, {shape for count in _POINT_COUNTS for shape in ((2 * count,), (count, 2), (2, count))}),
    _OutputPattern("matrix", 1, {(3, 3), (9,)}),
    _OutputPattern("6d", 1, {(6,), (2, 3)}),
    _OutputPattern("bins", 3, {(BIN_COUNT,)}),
    _OutputPattern("bins", 1, {(3, BIN_COUNT), (3 * BIN_COUNT,)}),
    _OutputPattern("angles", 1, {(3,)}),
    _OutputPattern("angles", 3, {()}),
)


@dataclass(frozen=True)
class InputSignature:
    """The square image that a model takes."""

    name: str
    size_px: int
    is_color: bool
    is_channels_last: bool
    is_uint8: bool

    @property
    def shape(self) -> tuple[int, ...]:
        channel_count = 3 if self.is_color else 1
        if self.is_channels_last:
            return 1, self.size_px, self.size_px, channel_count
        return 1, channel_count, self.size_px, self.size_px


@dataclass(frozen=True)
class OutputSignature:
    """The outputs of a model that the bundle uses."""

    kind: OutputKind
    names: list[str]
    samples: Tensors
    """The values of all outputs for one input, including the outputs that are not in `names`."""


def infer_input_signature(path: Path, graph: GraphProto, requested_size_px: int | None) -> InputSignature:
    """Describe the input of `graph`, which was read from `path`. `requested_size_px` is the value of `--size`."""
    initializer_names = {tensor.name for tensor in graph.initializer}  # Old files also list these as inputs.
    inputs = [tensor for tensor in graph.input if tensor.name not in initializer_names]
    if len(inputs) != 1:
        raise DmsError(f"{path} has {len(inputs)} inputs; expected 1. Use a model whose only input is an image.")
    tensor_type = inputs[0].type.tensor_type
    if tensor_type.elem_type not in (TensorProto.FLOAT, TensorProto.UINT8):
        type_name = TensorProto.DataType.Name(tensor_type.elem_type).lower()
        raise DmsError(f"{path} takes {type_name} pixels; expected float32 or uint8. Use the original FP32 model.")

    shape = [max(_DYNAMIC_DIMENSION, dimension.dim_value) for dimension in tensor_type.shape.dim]
    if len(shape) != 4:
        raise _make_input_shape_error(path, shape)
    is_channels_last = shape[1] not in (1, 3)
    channel_count, height_px, width_px = (shape[3], shape[1], shape[2]) if is_channels_last else shape[1:]
    is_dynamic = height_px == _DYNAMIC_DIMENSION
    is_valid_size = height_px == width_px and (is_dynamic or _MIN_SIZE_PX <= height_px <= _MAX_SIZE_PX)
    if channel_count not in (1, 3) or not is_valid_size:
        raise _make_input_shape_error(path, shape)
    if not is_dynamic and requested_size_px not in (None, height_px):
        raise DmsError(
            f"{path} takes only {height_px}×{width_px} images, but --size is {requested_size_px}. Remove --size."
        )
    return InputSignature(
        name=inputs[0].name,
        size_px=(requested_size_px or _DEFAULT_SIZE_PX) if is_dynamic else height_px,
        is_color=channel_count == 3,
        is_channels_last=is_channels_last,
        is_uint8=tensor_type.elem_type == TensorProto.UINT8,
    )


def infer_output_signature(path: Path, samples: Tensors, requested_names: Sequence[str] | None) -> OutputSignature:
    """Select the outputs to use by the shapes of `samples`. `requested_names` is the value of `--outputs`."""
    candidate_names = requested_names or list(samples)
    for name in candidate_names:
        if name not in samples:
            raise DmsError(
                f"{path} has no output named {name!r}. Set --outputs to any of: {format_shapes(samples, samples)}."
            )
    for pattern in _OUTPUT_PATTERNS:
        matching_names = [name for name in candidate_names if samples[name].squeeze().shape in pattern.squeezed_shapes]
        if len(matching_names) == pattern.tensor_count:
            return OutputSignature(pattern.kind, matching_names, samples)
        if len(matching_names) > pattern.tensor_count:
            raise DmsError(
                f"{path} has ambiguous outputs: {format_shapes(samples, matching_names)}. "
                f"Select {pattern.tensor_count} of them with --outputs."
            )
    raise DmsError(
        f"{path} has unsupported outputs: {format_shapes(samples, candidate_names)}. Use a model that outputs "
        f"68, 98 or 106 points as x and y, or a pose as 3 angles, 3 sets of {BIN_COUNT} bins, a 6D rotation or a "
        "3×3 matrix."
    )


def format_shapes(tensors: Tensors, names: Iterable[str]) -> str:
    """Return each of `names` with its shape in `tensors`, such as "landmarks [1, 136], pose [1, 3]"."""
    return ", ".join(f"{name} {list(tensors[name].shape)}" for name in names)


def _make_input_shape_error(path: Path, shape: Sequence[int]) -> DmsError:
    displayed_shape = ["?" if dimension == _DYNAMIC_DIMENSION else dimension for dimension in shape]
    return DmsError(
        f"{path} has the unsupported input shape {displayed_shape}. Use a model that takes a square image with "
        f"1 or 3 channels and a side of {_MIN_SIZE_PX} to {_MAX_SIZE_PX} pixels."
    )
