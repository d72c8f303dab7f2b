"""The TensorRT backend, for TensorRT 10.3 or later with pycuda: manages GPU resources and runs engines."""

import importlib
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge.backends.base import BackendError, Tensors, TensorType
from edge.backends.tensorrt_engines import EngineStore, check_result

MIN_VERSION = (10, 3)


class TensorRtBackend:
    """Runs all sessions on one stream in the first GPU's primary context.

    The context is current only during a call. Therefore any thread may make the next call, other CUDA
    libraries in the process are unaffected, and no context remains pushed at exit, which would abort the process.
    """

    def __init__(self) -> None:
        self._gpu = _Gpu()
        # The finalizer also runs at exit, while CUDA is still loaded.
        self._release = weakref.finalize(self, self._gpu.release)

    def open(self, graph: bytes) -> "TensorRtSession":
        return TensorRtSession(self, self._gpu, graph)

    def close(self) -> None:
        self._release()


class _Buffer(NamedTuple):
    host: NDArray[Any]  # page-locked
    device: Any


class _LoadedEngine:
    """An engine with its execution context and buffers. `_Gpu` owns these, so that it can release them in order."""

    def __init__(self) -> None:
        self.engine: Any = None
        self.execution_context: Any = None
        self.inputs: dict[str, _Buffer] = {}
        self.outputs: dict[str, _Buffer] = {}
        self.allocations: list[Any] = []

    def release(self) -> None:
        self.execution_context = None  # must be released before its engine
        self.engine = None
        self.inputs = {}
        self.outputs = {}
        while self.allocations:
            self.allocations.pop().free()


class _Gpu:
    def __init__(self) -> None:
        self.trt = _import_module("tensorrt")
        self.cuda = _import_module("pycuda.driver")
        if tuple(map(int, self.trt.__version__.split(".")[:2])) < MIN_VERSION:
            raise BackendError(f"TensorRT {self.trt.__version__} is older than 10.3, which comes with JetPack 6.1")
        self.loaded_engines: list[_LoadedEngine] = []
        self.stream: Any = None
        self.engine_store: EngineStore | None = None
        with self._wrap_cuda_errors():
            self.cuda.init()
            device = self.cuda.Device(0)
            identity = device.name(), device.compute_capability(), self.cuda.get_driver_version()
            self._context = _get_primary_context(self.cuda)
        try:
            with self.activate_context():
                self.stream = self.cuda.Stream()
                self.engine_store = EngineStore(self.trt, identity)
        except BaseException:
            self.release()
            raise

    @contextmanager
    def activate_context(self) -> Iterator[None]:
        if self._context is None:
            raise BackendError("the TensorRT backend is closed")
        with self._wrap_cuda_errors():
            self._context.push()
            try:
                yield
            finally:
                self._context.pop()

    def release(self) -> None:
        with self.activate_context():
            if self.stream is not None:
                with suppress(self.cuda.Error):  # after an error, no work is running
                    self.stream.synchronize()  # a failed run can leave copies in flight
            while self.loaded_engines:
                self.loaded_engines.pop().release()
            if self.engine_store:
                self.engine_store.close()
            self.stream = None
        self._context = None

    @contextmanager
    def _wrap_cuda_errors(self) -> Iterator[None]:
        try:
            yield
        except self.cuda.Error as error:
            raise BackendError(f"CUDA: {error}") from None


class TensorRtSession:
    def __init__(self, backend: TensorRtBackend, gpu: _Gpu, graph: bytes) -> None:
        self._backend = backend  # prevents the backend's finalizer from running while this session exists
        self._gpu = gpu
        self._loaded_engine = loaded = _LoadedEngine()
        with gpu.activate_context():
            assert gpu.engine_store
            gpu.loaded_engines.append(loaded)
            loaded.engine = gpu.engine_store.load_engine(graph)
            loaded.execution_context = check_result(
                loaded.engine.create_execution_context(), "create an execution context"
            )
            for index in range(loaded.engine.num_io_tensors):
                self._bind_tensor(loaded.engine.get_tensor_name(index))
        self.inputs = _get_tensor_types(loaded.inputs)
        self.outputs = _get_tensor_types(loaded.outputs)

    def run(self, inputs: Tensors) -> Tensors:
        gpu = self._gpu
        loaded = self._loaded_engine
        with gpu.activate_context():
            for name, (host, device) in loaded.inputs.items():
                np.copyto(host, inputs[name], casting="no")
                gpu.cuda.memcpy_htod_async(device, host, gpu.stream)
            check_result(loaded.execution_context.execute_async_v3(gpu.stream.handle), "run the engine")
            for host, device in loaded.outputs.values():
                gpu.cuda.memcpy_dtoh_async(host, device, gpu.stream)
            gpu.stream.synchronize()
            return {name: np.array(buffer.host) for name, buffer in loaded.outputs.items()}

    def _bind_tensor(self, name: str) -> None:
        trt = self._gpu.trt
        cuda = self._gpu.cuda
        loaded = self._loaded_engine
        shape = tuple(loaded.engine.get_tensor_shape(name))
        host = cuda.pagelocked_empty(shape, trt.nptype(loaded.engine.get_tensor_dtype(name)))
        loaded.allocations.append(host.base)
        device = cuda.mem_alloc(host.nbytes)
        loaded.allocations.append(device)
        is_input = loaded.engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT
        (loaded.inputs if is_input else loaded.outputs)[name] = _Buffer(host, device)
        check_result(loaded.execution_context.set_tensor_address(name, int(device)), f"bind {name!r}")


@cache
def _get_primary_context(cuda: Any) -> Any:
    """Return the primary context, which is retained once and detached only at exit.

    pycuda's `detach` leaves the context current, so an earlier call would affect other CUDA libraries.
    """
    context = cuda.Device(0).retain_primary_context()
    weakref.finalize(cuda, context.detach)  # finalizers run in reverse order, so this follows every backend's
    return context


def _get_tensor_types(buffers: dict[str, _Buffer]) -> Mapping[str, TensorType]:
    return {name: TensorType(buffer.host.dtype.name, buffer.host.shape) for name, buffer in buffers.items()}


def _import_module(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except (ImportError, OSError) as error:
        raise BackendError(f"cannot import {module}: {error}") from None
