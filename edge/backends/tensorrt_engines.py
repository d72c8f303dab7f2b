"""Builds TensorRT engines on the device that runs them, and caches them on disk."""

import hashlib
import logging
from functools import cache
from typing import Any, TypeVar

from edge.backends.base import BackendError
from edge.system import cache as disk_cache

log = logging.getLogger(__name__)

# A Jetson's GPU shares the system's memory, and by default a build may use all of it.
_WORKSPACE_BYTES = 256 << 20

T = TypeVar("T")
_error_messages: list[str] = []


def check_result(result: T | None, action: str) -> T:
    """Return `result`, or raise `BackendError` for `action` if it is None or False.

    TensorRT reports a failure through such a return value, and sends the reason to its logger.
    """
    reason = _error_messages[0] if _error_messages else "no error was logged"
    _error_messages.clear()
    if result is None or result is False:
        raise BackendError(f"TensorRT cannot {action}: {reason}")
    return result


class EngineStore:
    """Loads engines from the cache, or builds them. Every call requires the CUDA context to be current."""

    def __init__(self, trt: Any, gpu_identity: object) -> None:
        self._trt = trt
        self._platform_key = trt.__version__, gpu_identity
        self._runtime = _instantiate_with_logger(trt.Runtime, trt)

    def load_engine(self, graph: bytes) -> Any:
        path = disk_cache.get_entry_path("engines", hashlib.sha256(graph).hexdigest(), self._platform_key)
        plan = disk_cache.read_entry(path)
        if plan and (engine := self._runtime.deserialize_cuda_engine(plan)) is not None:
            return engine
        rebuild_note = " again, because the cached one is stale or corrupt" if path.exists() else ""
        log.info("building a TensorRT engine%s; this can take minutes", rebuild_note)
        plan = build_plan(self._trt, graph, self._platform_key)
        engine = check_result(self._runtime.deserialize_cuda_engine(plan), "load the engine that it built")
        disk_cache.write_entry(path, plan)
        return engine

    def close(self) -> None:
        """Release the runtime. All engines must have been released first."""
        self._runtime = None


def build_plan(trt: Any, graph: bytes, platform_key: object) -> bytes:
    """Build a serialized engine from the ONNX `graph`, with the timing cache that belongs to `platform_key`."""
    _error_messages.clear()
    builder = _instantiate_with_logger(trt.Builder, trt)
    # A strongly typed network takes its precision from the graph, which is the only mode in TensorRT 11.
    # The flag's value differs between versions.
    strongly_typed = 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    network = check_result(builder.create_network(strongly_typed), "create a network")
    parser = trt.OnnxParser(network, _get_logger(trt))
    if not parser.parse(graph):
        _error_messages[:] = [parser.get_error(index).desc() for index in range(parser.num_errors)]
        check_result(None, "parse the graph")
    config = check_result(builder.create_builder_config(), "configure a build")
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, _WORKSPACE_BYTES)
    config.clear_flag(trt.BuilderFlag.TF32)  # enabled by default; it would reduce FP32 to FP16's accuracy

    timings_path = disk_cache.get_entry_path("timings", platform_key)
    timings = config.create_timing_cache(disk_cache.read_entry(timings_path) or b"")
    if timings is None or not config.set_timing_cache(timings, ignore_mismatch=False):
        _error_messages.clear()
        timings = check_result(config.create_timing_cache(b""), "create a timing cache")
        check_result(config.set_timing_cache(timings, ignore_mismatch=False), "use a timing cache")
    plan = bytes(check_result(builder.build_serialized_network(network, config), "build the engine"))
    if (serialized_timings := timings.serialize()) is not None:
        disk_cache.write_entry(timings_path, bytes(serialized_timings))
    return plan


def _instantiate_with_logger(trt_class: Any, trt: Any) -> Any:
    try:
        return trt_class(_get_logger(trt))
    except TypeError:  # the bindings raise this for a null pointer
        return check_result(None, "initialize")


@cache
def _get_logger(trt: Any) -> Any:
    """Return the process-wide logger. TensorRT uses the first logger that it receives until the process exits."""

    class Logger(trt.ILogger):  # type: ignore[misc]
        def log(self, severity: Any, message: str) -> None:
            log.debug("TensorRT: %s", message)
            if severity in (trt.ILogger.Severity.INTERNAL_ERROR, trt.ILogger.Severity.ERROR):
                _error_messages.append(" ".join(message.split()))

    return Logger()
