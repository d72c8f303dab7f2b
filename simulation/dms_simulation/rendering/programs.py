"""The OpenGL context, and the assembly of programs from the files in shaders/."""

import os
from collections.abc import Mapping, Sequence
from importlib import resources

import moderngl
import numpy as np
from numpy.typing import ArrayLike

from dms_simulation.head import eyes
from dms_simulation.head.topology import NECK_PIVOT_MM
from dms_simulation.rendering.masks import Region
from dms_simulation.scene.hair import SKULL_CENTER_MM
from edge.errors import DmsError

SHADOW_EXTENT_MM = 560.0
NOISE_SIZE = 128
TEXTURE_UNITS = {"shadow_map": 0, "noise_texture": 1, "skin_texture": 2, "position_map": 3, "hairline_map": 4}

_CONSTANTS: dict[str, ArrayLike] = {
    "SHADOW_EXTENT_MM": SHADOW_EXTENT_MM,
    "NOISE_SIZE": NOISE_SIZE,
    "NECK_PIVOT_MM": NECK_PIVOT_MM,
    "SKULL_CENTER_MM": SKULL_CENTER_MM,
    "CORNEA_RADIUS_MM": eyes.CORNEA_RADIUS_MM,
    "CORNEA_CENTER_MM": eyes.CORNEA_CENTER_MM,
    "CORNEA_REFRACTIVE_INDEX": eyes.CORNEA_REFRACTIVE_INDEX,
    "IRIS_PLANE_MM": eyes.IRIS_PLANE_MM,
    **{region.name: region.value for region in Region},
}
# Name and float count of each input of shaders/skinning.glsl.
_ATTRIBUTES = (("position", 3), ("normal", 3), ("albedo", 4), ("coordinates", 2), ("properties", 4))


def create_context() -> moderngl.Context:
    """Create a headless context on the default EGL device: a GPU if there is one, and otherwise Mesa's llvmpipe."""
    # Parallel work uses one process for each core, where llvmpipe's threads would only add overhead.
    os.environ.setdefault("LP_NUM_THREADS", "0")
    try:
        return moderngl.create_context(330, standalone=True, backend="egl", libgl="libGL.so.1", libegl="libEGL.so.1")  # type: ignore[arg-type]
    except Exception as error:  # glcontext raises the base class
        raise DmsError(
            f"cannot create an OpenGL 3.3 context through EGL: {error}. "
            "On Debian or Ubuntu, run: sudo apt-get install libegl1 libgl1 libegl-mesa0 libgl1-mesa-dri"
        ) from None


class Program:
    """A linked program whose uniforms are all floats or samplers."""

    def __init__(
        self,
        context: moderngl.Context,
        vertex_files: Sequence[str],
        fragment_files: Sequence[str],
        flags: Mapping[str, bool] | None = None,
    ) -> None:
        self._context = context
        self._program = context.program(
            vertex_shader=_assemble_source(vertex_files, "out", flags or {}),
            fragment_shader=_assemble_source(fragment_files, "in", flags or {}) if fragment_files else None,
        )
        members = {name: self._program[name] for name in self._program}
        self._uniforms = {name: member for name, member in members.items() if isinstance(member, moderngl.Uniform)}
        self._values: dict[str, bytes] = {}
        for name in TEXTURE_UNITS.keys() & self._uniforms.keys():
            self._uniforms[name].value = TEXTURE_UNITS[name]

    def set_uniforms(self, values: Mapping[str, bytes]) -> None:
        """Write the values from `encode_uniforms` that this program uses, unless it already has them."""
        for name, value in values.items():
            if name in self._uniforms and self._values.get(name) != value:
                self._uniforms[name].write(value)
                self._values[name] = value

    def bind_buffers(
        self, vertex_buffer: moderngl.Buffer | None = None, index_buffer: moderngl.Buffer | None = None
    ) -> moderngl.VertexArray:
        if vertex_buffer is None:
            return self._context.vertex_array(self._program, [])
        # The linker removes unused inputs, whose columns become padding.
        used_names = [name for name, _ in _ATTRIBUTES if self._program.get(name, None) is not None]
        layout = " ".join(f"{size}f" if name in used_names else f"{size}x4" for name, size in _ATTRIBUTES)
        # Without a fragment shader, moderngl's default mode is points.
        content = [(vertex_buffer, layout, *used_names)]
        return self._context.vertex_array(self._program, content, index_buffer, mode=moderngl.TRIANGLES)


def encode_uniforms(values: Mapping[str, ArrayLike]) -> dict[str, bytes]:
    return {name: np.asarray(value, np.float32).tobytes("F") for name, value in values.items()}


def _assemble_source(file_names: Sequence[str], varying_qualifier: str, flags: Mapping[str, bool]) -> str:
    lines = ["#version 330 core", f"#define VARYING {varying_qualifier}"]
    lines += [f"#define {name} {int(value)}" for name, value in flags.items()]
    for name, value in _CONSTANTS.items():
        numbers = np.ravel(value).astype(float).tolist()
        type_name = "float" if len(numbers) == 1 else f"vec{len(numbers)}"
        lines.append(f"const {type_name} {name} = {type_name}({', '.join(map(str, numbers))});")
    directory = resources.files("dms_simulation.rendering") / "shaders"
    return "\n".join([*lines, *((directory / name).read_text("utf-8") for name in ("common.glsl", *file_names))])
