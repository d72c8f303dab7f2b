"""A double of tensorrt that executes the graph with ONNX Runtime.

It defines only what the backend uses. test_tensorrt_bindings.py compares every public name here with NVIDIA's
bindings, so helpers and imported names must start with an underscore.
"""

import enum
import os
import pickle
import signal

import fake_gpu as gpu
import numpy as np
import onnx

from dms_export.tensorrt_rules import find_violations as _find_violations
from edge.backends.onnx_runtime import OnnxRuntimeSession as _Session

__version__ = gpu.get_setting("version", "10.3.0")

NetworkDefinitionCreationFlag = enum.Enum("Flag", {"STRONGLY_TYPED": int(__version__.startswith("10."))})
NetworkDefinitionCreationFlag.__int__ = lambda flag: flag.value
BuilderFlag = enum.Enum("BuilderFlag", "TF32")
MemoryPoolType = enum.Enum("MemoryPoolType", "WORKSPACE")
TensorIOMode = enum.Enum("TensorIOMode", "INPUT OUTPUT")
DataType = enum.Enum("DataType", {"FLOAT": "float32", "UINT8": "uint8"})

_loggers = []


def _get_platform():
    return __version__, gpu.get_setting("name")


def _inject_failure(call, precision=None):
    if is_failing := gpu.should_fail(call, precision):
        _loggers[0].log(ILogger.Severity.ERROR, f"{call} has\nfailed")
    return is_failing


class ILogger:
    Severity = enum.Enum("Severity", "INTERNAL_ERROR ERROR WARNING")

    def log(self, severity: Severity, msg: str):
        raise NotImplementedError


def _register_logger(logger, call):
    _loggers.append(logger)
    gpu.check_usage(logger is _loggers[0], "a second logger was registered")
    if _inject_failure(call):
        raise TypeError("pybind11::init(): factory function returned nullptr")


@gpu.check_types
def nptype(trt_type: DataType):
    return np.dtype(trt_type.value).type


class IHostMemory:
    def __bytes__(self):
        return self._content


def _serialize_to_host_memory(*content):
    memory = IHostMemory()
    memory._content = pickle.dumps(content)
    return memory


class INetworkDefinition:
    _graph = None


class ParserError:
    def desc(self):
        return self._text


class OnnxParser:
    @gpu.check_types
    def __init__(self, network: INetworkDefinition, logger: ILogger):
        _register_logger(logger, "OnnxParser")
        self._network = network
        self._errors = []

    @gpu.check_types
    def parse(self, model: bytes):
        self._errors = (
            ["parse has failed"] if gpu.should_fail("parse") else list(_find_violations(onnx.load_from_string(model)))
        )
        self._network._graph = None if self._errors else model
        return not self._errors

    @property
    def num_errors(self):
        return len(self._errors)

    @gpu.check_types
    def get_error(self, index: int):
        error = ParserError()
        error._text = self._errors[index]
        return error


class ITimingCache:
    def serialize(self):
        return None if gpu.should_fail("serialize") else _serialize_to_host_memory(self._platform, self._build_count)


class IBuilderConfig:
    _timing_cache = None

    @gpu.check_types
    def set_memory_pool_limit(self, pool: MemoryPoolType, pool_size: int):
        pass

    @gpu.check_types
    def clear_flag(self, flag: BuilderFlag):
        pass

    @gpu.check_types
    def create_timing_cache(self, serialized_timing_cache: bytes):
        cache = ITimingCache()
        cache._platform, cache._build_count = pickle.loads(
            serialized_timing_cache or pickle.dumps((_get_platform(), 0))
        )
        return None if _inject_failure("create_timing_cache") else cache

    @gpu.check_types
    def set_timing_cache(self, cache: ITimingCache, ignore_mismatch: bool):
        gpu.check_usage(not ignore_mismatch, "another GPU's timings would select slow kernels")
        if cache._platform != _get_platform() or _inject_failure("set_timing_cache"):
            return False
        self._timing_cache = cache
        return True


class Builder:
    @gpu.require_context
    def __init__(self, logger: ILogger):
        _register_logger(logger, "Builder")

    @gpu.check_types
    def create_network(self, flags: int):
        gpu.check_usage(flags == 1 << NetworkDefinitionCreationFlag.STRONGLY_TYPED.value, "not strongly typed")
        return None if _inject_failure("create_network") else INetworkDefinition()

    def create_builder_config(self):
        return None if _inject_failure("create_builder_config") else IBuilderConfig()

    @gpu.require_context
    def build_serialized_network(self, network: INetworkDefinition, config: IBuilderConfig):
        graph = network._graph
        precision = "int8" if b"QuantizeLinear" in graph else "fp16" if b"/fp16" in graph else "fp32"
        if gpu.should_fail("crash", precision):
            os.kill(os.getpid(), signal.SIGKILL)
        if _inject_failure("build_serialized_network", precision):
            return None
        gpu.log_event(f"build {precision} after {config._timing_cache._build_count}")
        config._timing_cache._build_count += 1
        return _serialize_to_host_memory(_get_platform(), precision, graph)


class Runtime(gpu.Resource):
    @gpu.require_context
    def __init__(self, logger: ILogger):
        _register_logger(logger, "Runtime")
        self._acquire()

    @gpu.require_context
    def deserialize_cuda_engine(self, serialized_engine: bytes):
        platform, precision, graph = pickle.loads(serialized_engine)
        if platform != _get_platform() or _inject_failure("deserialize_cuda_engine"):
            return None
        engine = ICudaEngine()
        engine._acquire(self)
        engine._precision = precision
        engine._session = _Session(graph, disable_optimizations=precision == "int8")
        engine._tensors = {**engine._session.outputs, **engine._session.inputs}  # TensorRT guarantees no order
        return engine


class ICudaEngine(gpu.Resource):
    @property
    def num_io_tensors(self):
        return len(self._tensors)

    @gpu.check_types
    def get_tensor_name(self, index: int):
        return list(self._tensors)[index]

    @gpu.check_types
    def get_tensor_shape(self, name: str):
        return iter(self._tensors[name].shape)  # the real Dims is not a tuple either

    @gpu.check_types
    def get_tensor_dtype(self, name: str):
        return DataType(self._tensors[name].dtype)

    @gpu.check_types
    def get_tensor_mode(self, name: str):
        return TensorIOMode.INPUT if name in self._session.inputs else TensorIOMode.OUTPUT

    @gpu.require_context
    def create_execution_context(self):
        if _inject_failure("create_execution_context"):
            return None
        execution = IExecutionContext()
        execution._acquire(self)
        execution._session = self._session
        execution._precision = self._precision
        execution._addresses = {}
        return execution


class IExecutionContext(gpu.Resource):
    @gpu.check_types
    def set_tensor_address(self, name: str, memory: int):
        gpu.check_usage(memory in gpu.device_memory and memory % 256 == 0, "not an aligned device address")
        self._addresses[name] = memory
        return not _inject_failure("set_tensor_address")

    @gpu.require_context
    def execute_async_v3(self, stream_handle: int):
        gpu.check_usage(stream_handle in gpu.stream_queues, "unknown stream handle")
        if _inject_failure("execute_async_v3"):
            return False
        session = self._session
        addresses = self._addresses
        precision = self._precision

        def get_device_array(name, tensor):
            return gpu.device_memory[addresses[name]].view(tensor.dtype).reshape(tensor.shape)

        def execute():
            if gpu.should_fail("fault", precision):
                gpu.fatal_faults.append(precision)
            inputs = {name: get_device_array(name, tensor) for name, tensor in session.inputs.items()}
            for name, values in session.run(inputs).items():
                get_device_array(name, session.outputs[name])[:] = (
                    -values if gpu.should_fail("wrong_outputs", precision) else values
                )

        gpu.stream_queues[stream_handle].append(execute)
        return True
