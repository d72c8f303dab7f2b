"""The ONNX Runtime backend, which runs on the CPU and is configured for small graphs."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import onnxruntime

from edge.backends.base import BackendError, Tensors, TensorType

_LOG_SEVERITY_FATAL = 4
# This optimizer would quantize the sensitive layers that `dms-export` deliberately kept in floating point.
_DISABLED_OPTIMIZERS = ["WeightBiasQuantization"]
_DTYPES = {"tensor(float)": "float32", "tensor(uint8)": "uint8"}


class OnnxRuntimeBackend:
    def __init__(self, thread_count: int = 1) -> None:
        self._thread_count = thread_count

    def open(self, graph: bytes) -> "OnnxRuntimeSession":
        return _BoundSession(graph, thread_count=self._thread_count)

    def close(self) -> None:
        pass


class OnnxRuntimeSession:
    def __init__(self, graph: bytes, disable_optimizations: bool = False, thread_count: int = 1) -> None:
        """`disable_optimizations` runs each node as written, to show what a graph for another backend computes."""
        options = onnxruntime.SessionOptions()
        # Always set explicitly, because the default can abort on a Jetson that has cores offline.
        options.intra_op_num_threads = thread_count
        options.inter_op_num_threads = 1
        # Without this, the thread pool busy-waits between frames.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        levels = onnxruntime.GraphOptimizationLevel
        options.graph_optimization_level = levels.ORT_DISABLE_ALL if disable_optimizations else levels.ORT_ENABLE_ALL
        options.log_severity_level = _LOG_SEVERITY_FATAL
        try:
            self._session = onnxruntime.InferenceSession(
                graph, options, providers=["CPUExecutionProvider"], disabled_optimizers=_DISABLED_OPTIMIZERS
            )
        except Exception as error:  # ONNX Runtime's exceptions have no common base class
            raise BackendError(" ".join(str(error).split())) from None
        self.inputs = _get_tensor_types(self._session.get_inputs())
        self.outputs = _get_tensor_types(self._session.get_outputs())
        self._output_names = list(self.outputs)

    def run(self, inputs: Tensors) -> Tensors:
        return dict(zip(self._output_names, self._session.run(self._output_names, inputs), strict=True))


class _BoundSession(OnnxRuntimeSession):
    """A session with preallocated I/O buffers, which avoids validation and allocation in each run."""

    @cached_property
    def _binding_and_buffers(self) -> tuple[Any, Tensors, Tensors]:
        binding = self._session.io_binding()
        inputs, outputs = (
            {name: np.empty(tensor.shape, tensor.dtype) for name, tensor in types.items() if _is_bindable(tensor)}
            for types in (self.inputs, self.outputs)
        )
        for bind, buffers in ((binding.bind_input, inputs), (binding.bind_output, outputs)):
            for name, buffer in buffers.items():
                bind(name, "cpu", 0, buffer.dtype.type, buffer.shape, buffer.ctypes.data)
        return binding, inputs, outputs

    def run(self, inputs: Tensors) -> Tensors:
        binding, input_buffers, output_buffers = self._binding_and_buffers
        for name, buffer in input_buffers.items():
            buffer[...] = inputs[name]
        self._session.run_with_iobinding(binding)
        return {name: buffer.copy() for name, buffer in output_buffers.items()}


def _is_bindable(tensor: TensorType) -> bool:
    """Return whether `tensor` has a supported dtype and a static shape. A manifest cannot use any other output."""
    return tensor.dtype in _DTYPES.values() and all(isinstance(size, int) for size in tensor.shape)


def _get_tensor_types(tensors: list[Any]) -> Mapping[str, TensorType]:
    return {tensor.name: TensorType(_DTYPES.get(tensor.type, tensor.type), tuple(tensor.shape)) for tensor in tensors}
