"""Opens an inference session for each network of a bundle, with its own backend and precision."""

from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple, get_args

from edge.backends import BackendName, open_backend
from edge.backends.base import Backend, BackendError, Session
from edge.bundle.manifest import Model, NetworkEntry, Variant
from edge.errors import DmsError

Precision = Literal["fp32", "fp16", "int8"]
PRECISIONS: tuple[Precision, ...] = get_args(Precision)  # highest first

SessionOpener = Callable[[Model[NetworkEntry]], Session]


class RuntimeConfig(NamedTuple):
    backend: BackendName
    precision: Precision

    @property
    def variant(self) -> Variant:
        """The graph variant to load. ONNX Runtime and TensorRT need differently quantized INT8 graphs."""
        return "int8_tensorrt" if self == ("tensorrt", "int8") else self.precision

    def __str__(self) -> str:
        return f"{self.backend} {self.precision}"


REFERENCE_CONFIG = RuntimeConfig("onnxruntime", "fp32")


class SessionFactory:
    def __init__(self, configs: Mapping[str, RuntimeConfig] | None = None, thread_count: int = 1) -> None:
        """`configs` is keyed by role. A role that it omits uses `REFERENCE_CONFIG`."""
        self.configs = dict(configs or {})
        self._thread_count = thread_count
        self._backends: dict[BackendName, Backend] = {}

    def get_backend(self, backend: BackendName) -> Backend:
        """Return the instance of `backend`, which is initialized on first use."""
        if backend not in self._backends:
            try:
                self._backends[backend] = open_backend(backend, self._thread_count)
            except (BackendError, ImportError) as error:
                raise DmsError(f"{backend} is not usable: {error}. Run `dms doctor` for a suggested fix.") from None
        return self._backends[backend]

    def open(self, model: Model[NetworkEntry]) -> Session:
        config = self.configs.get(model.role, REFERENCE_CONFIG)
        try:
            return self.get_backend(config.backend).open(model.read_graph(config.variant))
        except BackendError as error:
            remedy = "Export it again." if config == REFERENCE_CONFIG else "Choose another --precision or --backend."
            raise DmsError(
                f"{model.get_path(config.variant)} cannot be loaded: {str(error).rstrip('.')}. {remedy}"
            ) from error

    def close(self) -> None:
        while self._backends:
            self._backends.popitem()[1].close()
