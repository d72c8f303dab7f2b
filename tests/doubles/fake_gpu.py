"""The state that the doubles of tensorrt and pycuda share. They check API usage more strictly than a real GPU.

The settings are JSON in the environment variable FAKE_GPU, so that they also apply in the probe's subprocess.
"""

import functools
import inspect
import json
import os
import threading
from pathlib import Path
from typing import NamedTuple

usage_errors = []  # recorded as well as raised, because Python ignores exceptions in __del__
live_resources = set()  # these must be released before the context is detached
device_memory = {}  # maps a device address to its bytes
stream_queues = {}  # maps a stream handle to its pending operations
fatal_faults = []  # after an illegal memory access, every later call in the process should_fail
_thread_state = threading.local()


def get_setting(name, default=None):
    return json.loads(os.environ.get("FAKE_GPU", "{}")).get(name, default)


def should_fail(call, precision=None):
    return bool({call, f"{call} {precision}"} & set(get_setting("failing", ())))


def log_event(event):
    with Path(get_setting("log", os.devnull)).open("a") as log:
        print(event, file=log)


def check_usage(condition, message):
    if not condition:
        usage_errors.append(message)
        raise AssertionError(message)


def get_context_stack():
    return _thread_state.__dict__.setdefault("contexts", [])


def check_types(function):
    """Decorate `function` to accept only arguments of its annotated types, as a pybind11 function does."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        for name, value in signature.bind(*args, **kwargs).arguments.items():
            expected_type = signature.parameters[name].annotation
            check_usage(
                expected_type is inspect.Parameter.empty or isinstance(value, expected_type),
                f"{name} is {value!r}; expected {expected_type}",
            )
        return function(*args, **kwargs)

    return wrapper


def require_context(function):
    """Decorate `function` to check its argument types, and to require a current CUDA context."""
    function = check_types(function)

    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        check_usage(get_context_stack(), f"{function.__qualname__} with no current context")
        return function(*args, **kwargs)

    return wrapper


class ResourceToken(NamedTuple):
    type_name: str
    object_id: int
    parent: "ResourceToken | None"


class Resource:
    """A resource that must be released exactly once, with a context current, and before its parent."""

    def _acquire(self, parent=None):
        self._token = ResourceToken(type(self).__name__, id(self), parent and parent._token)
        live_resources.add(self._token)
        log_event(f"create {type(self).__name__}")

    def _release(self):
        name = type(self).__name__
        check_usage(self._token in live_resources, f"{name} released twice")
        live_resources.remove(self._token)
        check_usage(get_context_stack(), f"{name} released with no current context")
        check_usage(
            all(token.parent != self._token for token in live_resources), f"{name} released before its children"
        )

    def __del__(self):
        if getattr(self, "_token", None) in live_resources:
            self._release()
