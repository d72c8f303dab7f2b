"""A double of pycuda.driver. Operations queued on a stream execute only when it is synchronized."""

import itertools

import fake_gpu as gpu
import numpy as np

_POISON = 0xFF  # fills uninitialized and freed memory; it reads as NaN in a float
_handles = itertools.count(1 << 32, 1 << 24)
_contexts = []


class Error(Exception):
    pass


def _raise_if_failing(call):
    if gpu.should_fail(call) or gpu.fatal_faults:
        raise Error(f"{call} failed")


def init():
    _raise_if_failing("init")


def get_driver_version():
    return 12060


class Device:
    @gpu.check_types
    def __init__(self, number: int):
        pass

    def name(self):
        return gpu.get_setting("name", "Orin")

    def compute_capability(self):
        return 8, 7

    def retain_primary_context(self):
        _contexts.append(Context())
        gpu.log_event("retain")
        return _contexts[-1]


class Context:
    def push(self):
        gpu.check_usage(self in _contexts, "push of a detached context")
        gpu.get_context_stack().append(self)

    @staticmethod
    def pop():
        gpu.check_usage(gpu.get_context_stack(), "pop with no current context")
        gpu.get_context_stack().pop()

    def detach(self):
        gpu.check_usage(self not in gpu.get_context_stack(), "detach of a context that is still pushed")
        _contexts.remove(self)
        gpu.check_usage(_contexts or not gpu.live_resources, f"leaked: {gpu.live_resources}")
        gpu.get_context_stack().append(self)  # the real pycuda also leaves the context current
        gpu.log_event("detach")


class Stream(gpu.Resource):
    @gpu.require_context
    def __init__(self):
        _raise_if_failing("Stream")
        self._acquire()
        self.handle = next(_handles)
        self._queue = gpu.stream_queues[self.handle] = []

    @gpu.require_context
    def synchronize(self):
        operations = self._queue.copy()
        self._queue.clear()
        _raise_if_failing("synchronize")
        for operation in operations:
            operation()


class _Allocation(gpu.Resource):
    def free(self):
        gpu.check_usage(not any(gpu.stream_queues.values()), "free with work in flight")
        self._release()


class DeviceAllocation(_Allocation):
    def __init__(self, size):
        self._acquire()
        self._address = next(_handles)
        gpu.device_memory[self._address] = np.full(size, _POISON, np.uint8)

    def __int__(self):
        return self._address

    def free(self):
        super().free()
        del gpu.device_memory[self._address]


class PagelockedHostAllocation(_Allocation):
    def __init__(self, shape, dtype):
        self._acquire()
        self._bytes = np.full(int(np.prod(shape)) * np.dtype(dtype).itemsize, _POISON, np.uint8)
        self.__array_interface__ = self._bytes.view(dtype).reshape(shape).__array_interface__

    def free(self):
        super().free()
        self._bytes[:] = _POISON


@gpu.require_context
def mem_alloc(size: int):
    _raise_if_failing("mem_alloc")
    return DeviceAllocation(size)


@gpu.require_context
def pagelocked_empty(shape: tuple, dtype):
    return np.asarray(PagelockedHostAllocation(shape, dtype))


@gpu.require_context
def memcpy_htod_async(device: DeviceAllocation, host: np.ndarray, stream: Stream):
    stream._queue.append(lambda: np.copyto(gpu.device_memory[int(device)], _get_pinned_bytes(host)))


@gpu.require_context
def memcpy_dtoh_async(host: np.ndarray, device: DeviceAllocation, stream: Stream):
    _get_pinned_bytes(host)[:] = _POISON
    stream._queue.append(lambda: np.copyto(_get_pinned_bytes(host), gpu.device_memory[int(device)]))


def _get_pinned_bytes(host):
    gpu.check_usage(
        isinstance(host.base, PagelockedHostAllocation), "an asynchronous copy of memory that is not pinned"
    )
    gpu.check_usage(host.base._token in gpu.live_resources, "a copy of freed memory")
    return host.base._bytes
