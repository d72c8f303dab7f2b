"""The backend interface: a session maps named input tensors to named output tensors."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from edge.errors import DmsError

Tensors = Mapping[str, NDArray[Any]]


class TensorType(NamedTuple):
    dtype: str  # a numpy dtype name
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.dtype} {list(self.shape)}"


class BackendError(DmsError):
    """A backend failed to initialize, to load a graph or to run it."""


class Session(Protocol):
    inputs: Mapping[str, TensorType]
    outputs: Mapping[str, TensorType]

    def run(self, inputs: Tensors) -> Tensors:
        """Run the graph on `inputs`. Later calls do not modify the returned arrays."""


class Backend(Protocol):
    def open(self, graph: bytes) -> Session:
        """Create a session for `graph`, a serialized ONNX model whose shapes are all static."""

    def close(self) -> None:
        """Release the device resources of all sessions."""
