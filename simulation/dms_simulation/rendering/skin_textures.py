"""Each person's procedural skin texture, painted once by shaders/skin_texture.frag."""

from collections import OrderedDict

import moderngl
import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from dms_simulation.head.topology import HeadTopology
from dms_simulation.rendering.programs import TEXTURE_UNITS, Program, encode_uniforms
from dms_simulation.scene.appearance import Appearance
from dms_simulation.scene.hair import compute_hairline_mm
from dms_simulation.seeds import create_rng

_ATLAS_SIZE = (768, 512)
_MAX_CACHED_TEXTURES = 8
# Coverage of the upper lip, the chin and the cheeks.
_BEARD_DENSITIES = {
    "none": (0, 0, 0),
    "stubble": (0.42, 0.45, 0.36),
    "moustache": (1.1, 0.15, 0.12),
    "goatee": (1.1, 1.1, 0.12),
    "full": (1.15, 1.2, 1.1),
}
_SCALP_DENSITIES = {"bald": 0.1, "cropped": 0.8}


class SkinTextures:
    def __init__(self, context: moderngl.Context, topology: HeadTopology) -> None:
        self._context = context
        self._position_map = _render_position_map(context, topology)
        self._hairline_map = context.texture((91, 1), 1, dtype="f4")
        self._hairline_map.repeat_x = False
        self._program = Program(context, ["fullscreen.vert"], ["skin_texture.frag"])
        self._vertex_array = self._program.bind_buffers()
        self._textures: OrderedDict[Appearance, moderngl.Texture] = OrderedDict()

    def get_texture(self, appearance: Appearance) -> moderngl.Texture:
        """Return the texture, painting it if it is not cached. That changes the context's framebuffer and flags."""
        if appearance not in self._textures:
            if len(self._textures) == _MAX_CACHED_TEXTURES:
                self._textures.popitem(last=False)[1].release()
            self._textures[appearance] = self._paint_texture(appearance)
        self._textures.move_to_end(appearance)
        return self._textures[appearance]

    def _paint_texture(self, appearance: Appearance) -> moderngl.Texture:
        skin, hair, rng = appearance.skin, appearance.hair, create_rng(appearance.seed, "skin texture")
        hairline_mm = compute_hairline_mm(hair, np.linspace(0, 180, self._hairline_map.width))
        self._hairline_map.write(hairline_mm.astype(np.float32))
        self._hairline_map.use(TEXTURE_UNITS["hairline_map"])
        self._position_map.use(TEXTURE_UNITS["position_map"])
        uniforms: dict[str, ArrayLike] = {
            "noise_offset": rng.random(3) * (2000, 2000, 1),
            "skin_albedo": skin.albedo,
            "lip_albedo": skin.lip_albedo,
            "hair_albedo": hair.albedo,
            "age": skin.age,
            "freckles": skin.freckles,
            "eye_makeup": skin.eye_makeup,
            "eyelid_crease": 1 - appearance.shape.eyelid_fold,
            "brow_half_width": skin.brow_half_width_mm,
            "brow_density": skin.brow_density,
            "beard_density": np.multiply(_BEARD_DENSITIES[hair.beard], rng.uniform(0.7, 1.15)),
            "scalp_density": _SCALP_DENSITIES.get(hair.style, 1.3) * rng.uniform(0.8, 1.25),
        }
        self._program.set_uniforms(encode_uniforms(uniforms))
        texture = self._context.texture(_ATLAS_SIZE, 4)
        texture.repeat_x = texture.repeat_y = False
        framebuffer = self._context.framebuffer(texture)
        framebuffer.use()
        self._context.enable_only(moderngl.NOTHING)
        self._vertex_array.render(vertices=3)
        framebuffer.release()
        return texture


def _render_position_map(context: moderngl.Context, topology: HeadTopology) -> moderngl.Texture:
    """Return the neutral position of each texel. Texels outside the UV islands repeat the nearest one inside."""
    texture = context.texture(_ATLAS_SIZE, 4, dtype="f4")
    framebuffer = context.framebuffer(texture)
    framebuffer.use()
    framebuffer.clear()
    context.enable_only(moderngl.NOTHING)
    buffers = context.buffer(topology.vertices), context.buffer(topology.skin_triangles.astype(np.int32))
    Program(context, ["skinning.glsl", "atlas.vert"], ["atlas.frag"]).bind_buffers(*buffers).render()
    positions = np.frombuffer(texture.read(), np.float32).reshape(_ATLAS_SIZE[1], _ATLAS_SIZE[0], 4)
    rows, columns = ndimage.distance_transform_edt(positions[..., 3] == 0, return_distances=False, return_indices=True)
    texture.write(positions[rows, columns])
    for resource in (framebuffer, *buffers):
        resource.release()
    return texture
