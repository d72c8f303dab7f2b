"""A network of a bundle. It is validated against its manifest once, and its outputs are selected by meaning."""

import math
from collections.abc import Mapping

from edge.array_types import Floats, Image
from edge.backends.base import TensorType
from edge.bundle.manifest import MANIFEST_FILE, Model, NetworkEntry
from edge.bundle.sessions import SessionOpener
from edge.errors import DmsError


class Network:
    def __init__(
        self,
        model: Model[NetworkEntry],
        open_session: SessionOpener,
        batch_size: int,
        output_shapes: Mapping[str, tuple[int, ...]],
    ) -> None:
        """`output_shapes` maps the meaning of each requested output to its expected shape."""
        self._session = open_session(model)
        input_entry = model.entry.input
        self._input_name = input_entry.name
        size = input_entry.height_px, input_entry.width_px
        self._input_shape = (batch_size, *size, 3) if input_entry.is_color else (batch_size, 1, *size)
        _check_tensor(model, self._session.inputs, input_entry.name, TensorType("uint8", self._input_shape))

        names_by_meaning = {meaning: name for name, meaning in model.entry.outputs.items()}
        for meaning, shape in output_shapes.items():
            if meaning not in names_by_meaning:
                raise DmsError(
                    f"{model.directory / MANIFEST_FILE}: no output of {model.get_path().name} means {meaning}. "
                    "Add it under `outputs`."
                )
            _check_tensor(model, self._session.outputs, names_by_meaning[meaning], TensorType("float32", shape))
        self._output_names = [names_by_meaning[meaning] for meaning in output_shapes]

    def run(self, pixels: Image) -> list[Floats]:
        """Return the outputs in the order of `output_shapes`."""
        outputs = self._session.run({self._input_name: pixels.reshape(self._input_shape)})
        return [outputs[name] for name in self._output_names]


def sigmoid(logit: float) -> float:
    return 0.5 + 0.5 * math.tanh(logit / 2)


def _check_tensor(
    model: Model[NetworkEntry], tensors: Mapping[str, TensorType], name: str, expected: TensorType
) -> None:
    if tensors.get(name) != expected:
        actual = ", ".join(f"{key!r} as {value}" for key, value in tensors.items())
        raise DmsError(
            f"{model.get_path()} has {actual}, but {MANIFEST_FILE} needs {name!r} as {expected}. "
            "Correct the manifest or export the model again."
        )
