"""Inference backends, which are independent of the models and are imported only when selected."""

from typing import Literal, get_args

from edge.backends.base import Backend

BackendName = Literal["onnxruntime", "tensorrt"]
BACKENDS: tuple[BackendName, ...] = get_args(BackendName)
MAX_THREADS = 64


def open_backend(name: BackendName, thread_count: int = 1) -> Backend:
    """Import and initialize the backend `name`. `thread_count` applies only to ONNX Runtime."""
    if name == "tensorrt":
        from edge.backends.tensorrt_backend import TensorRtBackend

        return TensorRtBackend()
    from edge.backends.onnx_runtime import OnnxRuntimeBackend

    return OnnxRuntimeBackend(thread_count)
