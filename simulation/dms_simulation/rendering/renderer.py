"""Draws figures and the cab with OpenGL 3.3, without a display."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path

import cv2
import moderngl
import numpy as np
from numpy.typing import ArrayLike

from dms_simulation import meshes
from dms_simulation.head.facekit import get_default_head_path, load_facekit
from dms_simulation.head.topology import HeadTopology
from dms_simulation.meshes import DrawCall, Mesh
from dms_simulation.rendering.masks import Masks
from dms_simulation.rendering.programs import (
    NOISE_SIZE,
    SHADOW_EXTENT_MM,
    TEXTURE_UNITS,
    Program,
    create_context,
    encode_uniforms,
)
from dms_simulation.rendering.skin_textures import SkinTextures
from dms_simulation.scene.figure import PosedFigure
from dms_simulation.scene.lighting import Lighting
from dms_simulation.scene.viewpoint import Viewpoint
from dms_simulation.spatial import build_transform, normalize_vectors, transform_points
from edge.array_types import Floats, Image
from edge.errors import DmsError
from edge.geometry import rotation
from edge.geometry.camera import Camera

SUPERSAMPLING = 2

_SHADOW_MAP_SIZE = 384
_SHADOW_DEPTH_MM = 4000.0
_SHADOW_CENTER_IN_HEAD_MM = (0.0, 60.0, 40.0)
_MAX_RAY_DEG = 87.0
_MAX_CACHED_FRAMEBUFFERS = 6
_DEFAULT_UNIFORMS = encode_uniforms({"gloss_scale": 1, "is_mouth": 0, "depth_offset": 0})
# The mask channels that each translucent shader attenuates: see `Masks`.
_TRANSLUCENT_MASK_CHANNELS = {"lashes": (False, False, True, False), "lens": (False, True, True, False)}
_ALL_CHANNELS = (True, True, True, True)


@dataclass(frozen=True, eq=False)
class Layer:
    pixels: Image
    """BGRA with premultiplied alpha, before the sensor model."""
    masks: Masks | None


class Renderer:
    """Owns an OpenGL context, and so must be used from the thread that created it."""

    def __init__(self, topology: HeadTopology) -> None:
        self.topology = topology
        self._context = context = create_context()
        context.front_face = "cw"  # y points down
        context.blend_func = moderngl.ONE, moderngl.ONE_MINUS_SRC_ALPHA
        self._vertex_buffer, self._index_buffer = (context.buffer(reserve=4, dynamic=True) for _ in range(2))
        self._programs: dict[tuple[str, bool, bool], tuple[Program, moderngl.VertexArray]] = {}
        self._framebuffers: dict[tuple[tuple[int, int], bool], moderngl.Framebuffer] = {}
        self._shadow_program = Program(context, ["skinning.glsl", "shadow.vert"], [])
        self._shadow_array = self._shadow_program.bind_buffers(self._vertex_buffer, self._index_buffer)
        self._shadow_map = context.depth_texture((_SHADOW_MAP_SIZE, _SHADOW_MAP_SIZE))
        self._shadow_map.repeat_x = self._shadow_map.repeat_y = False
        self._shadow_framebuffer = context.framebuffer(depth_attachment=self._shadow_map)
        noise = np.random.default_rng(0).integers(0, 256, (NOISE_SIZE, NOISE_SIZE, 4), np.uint8)
        self._noise = context.texture((NOISE_SIZE, NOISE_SIZE), 4, noise)
        self._skin_textures = SkinTextures(context, topology)
        self._bake_ambient_visibility()

    @property
    def device_name(self) -> str:
        return str(self._context.info["GL_RENDERER"])

    def render_figure(
        self, figure: PosedFigure, viewpoint: Viewpoint, lighting: Lighting, with_masks: bool = False
    ) -> Layer:
        with self._context:
            self._noise.use(TEXTURE_UNITS["noise_texture"])
            self._skin_textures.get_texture(figure.appearance).use(TEXTURE_UNITS["skin_texture"])
            shadow_center = transform_points(figure.head_to_vehicle, _SHADOW_CENTER_IN_HEAD_MM)
            return self._render(figure.draw_calls, viewpoint, lighting, shadow_center, with_masks)

    def render_background(self, calls: Sequence[DrawCall], viewpoint: Viewpoint, lighting: Lighting) -> Image:
        """Return the cab as BGR. It is shaded from most outside light, but not from an infrared lamp."""
        with self._context:
            self._noise.use(TEXTURE_UNITS["noise_texture"])
            shaded = lighting if lighting.kind == "infrared" else lighting.scale_key(0.3)
            return cv2.cvtColor(self._render(calls, viewpoint, shaded, np.zeros(3), False).pixels, cv2.COLOR_BGRA2BGR)

    def _render(
        self,
        calls: Sequence[DrawCall],
        viewpoint: Viewpoint,
        lighting: Lighting,
        shadow_center: Floats,
        with_masks: bool,
    ) -> Layer:
        vehicle_to_shadow = _build_shadow_transform(lighting.key_position_mm, shadow_center)
        has_hard_shadows = lighting.shadow_softness_mm == 0
        if has_hard_shadows:
            calls = [
                replace(call, shadow_triangles=call.mesh.triangles) if call.shader == "skin" else call for call in calls
            ]
        elif lighting.kind == "infrared":  # a lamp beside the lens casts no visible shadow of the face on itself
            calls = [replace(call, shadow_triangles=None) if call.shader == "skin" else call for call in calls]
        visible_ranges, shadow_ranges = self._upload_meshes(calls)
        call_uniforms = [_encode_call_uniforms(call) for call in calls]
        self._draw_shadow_map(vehicle_to_shadow, call_uniforms, shadow_ranges)

        width, height = (SUPERSAMPLING * side for side in viewpoint.camera.size_px)
        framebuffer = self._get_framebuffer((width, height), with_masks)
        framebuffer.viewport = (0, 0, width, height)
        framebuffer.use()
        framebuffer.clear()
        self._shadow_map.use(TEXTURE_UNITS["shadow_map"])
        scene_uniforms = encode_uniforms(
            {"vehicle_to_shadow": vehicle_to_shadow, **_get_view_uniforms(viewpoint), **_get_light_uniforms(lighting)}
        )
        programs = {
            shader: self._get_program(shader, has_hard_shadows, with_masks)
            for shader in {call.shader for call in calls}
        }
        for program, _ in programs.values():
            program.set_uniforms(scene_uniforms)
        for call, uniforms, (first, count) in zip(calls, call_uniforms, visible_ranges, strict=True):
            is_translucent = call.shader in _TRANSLUCENT_MASK_CHANNELS
            is_two_sided = is_translucent or call.shader in ("hair", "hair_tips")
            self._context.enable_only(
                moderngl.DEPTH_TEST | moderngl.BLEND * is_translucent | moderngl.CULL_FACE * (not is_two_sided)
            )
            if is_translucent:
                self._set_write_masks(framebuffer, False, _TRANSLUCENT_MASK_CHANNELS[call.shader])
            program, vertex_array = programs[call.shader]
            program.set_uniforms(uniforms)
            vertex_array.render(vertices=count, first=first)
            if is_translucent:
                self._set_write_masks(framebuffer, True, _ALL_CHANNELS)

        def read_attachment(index: int) -> Image:
            pixels = np.empty((height, width, 4), np.uint8)
            framebuffer.read_into(pixels, (0, 0, width, height), components=4, attachment=index)
            return pixels

        color = cv2.resize(read_attachment(0), viewpoint.camera.size_px, interpolation=cv2.INTER_AREA)
        masks = Masks(SUPERSAMPLING, *read_attachment(1).transpose(2, 0, 1)[:3]) if with_masks else None
        return Layer(cv2.cvtColor(color, cv2.COLOR_RGBA2BGRA), masks)

    @staticmethod
    def _set_write_masks(
        framebuffer: moderngl.Framebuffer, writes_depth: bool, mask_channels: tuple[bool, ...]
    ) -> None:
        framebuffer.depth_mask = writes_depth
        if len(framebuffer.color_attachments) == 2:
            framebuffer.color_mask = (_ALL_CHANNELS, mask_channels)  # type: ignore[assignment]
        framebuffer.use()

    def _upload_meshes(self, calls: Sequence[DrawCall]) -> tuple[list[tuple[int, int]], list[tuple[int, int]]]:
        """Fill the two buffers. Return each call's first index and index count, for the image and for the shadows."""
        arrays = {id(call.mesh.vertices): call.mesh.vertices for call in calls}
        offsets = dict(zip(arrays, np.cumsum([0, *map(len, arrays.values())]), strict=False))
        no_triangles = np.empty((0, 3), np.intp)
        index_arrays = [call.mesh.triangles + offsets[id(call.mesh.vertices)] for call in calls] + [
            no_triangles if call.shadow_triangles is None else call.shadow_triangles + offsets[id(call.mesh.vertices)]
            for call in calls
        ]
        for buffer, content in (
            (self._vertex_buffer, np.concatenate(list(arrays.values()))),
            (self._index_buffer, np.concatenate(index_arrays, dtype=np.int32)),
        ):
            if content.nbytes > buffer.size:
                buffer.orphan(2 * content.nbytes)
            buffer.write(np.ascontiguousarray(content))
        counts = [indices.size for indices in index_arrays]
        ranges = list(zip(np.cumsum([0, *counts]).tolist(), counts, strict=False))
        return ranges[: len(calls)], ranges[len(calls) :]

    def _draw_shadow_map(
        self, vehicle_to_shadow: Floats, call_uniforms: Sequence[dict[str, bytes]], ranges: Sequence[tuple[int, int]]
    ) -> None:
        self._shadow_framebuffer.use()
        self._shadow_framebuffer.clear()
        self._context.enable_only(moderngl.DEPTH_TEST | moderngl.CULL_FACE)
        # The outermost texels stay clear, since they are repeated for everything outside the map.
        self._shadow_framebuffer.scissor = (1, 1, _SHADOW_MAP_SIZE - 2, _SHADOW_MAP_SIZE - 2)
        self._shadow_program.set_uniforms(encode_uniforms({"vehicle_to_shadow": vehicle_to_shadow}))
        for uniforms, (first, count) in zip(call_uniforms, ranges, strict=True):
            if count:
                self._shadow_program.set_uniforms(uniforms)
                self._shadow_array.render(vertices=count, first=first)
        self._shadow_framebuffer.scissor = None  # type: ignore[assignment]

    def _bake_ambient_visibility(self) -> None:
        """Store in the topology's skin vertices the cosine-weighted fraction of directions that are unoccluded."""
        topology = self.topology
        call = DrawCall(
            "skin", Mesh(topology.vertices, topology.skin_triangles), shadow_triangles=topology.skin_triangles
        )
        _, ranges = self._upload_meshes([call])
        skin = topology.vertices[topology.skin_vertices]
        normals = skin[:, meshes.NORMAL]
        points = skin[:, meshes.POSITION] + 1.2 * normals
        # A Fibonacci lattice on the sphere.
        indices = np.arange(64) + 0.5
        heights, angles = 1 - 2 * indices / len(indices), indices * math.pi * (1 + math.sqrt(5))
        radii = np.sqrt(1 - heights**2)
        unoccluded, total = np.zeros(len(points)), np.zeros(len(points))
        for direction in np.stack([radii * np.cos(angles), heights, radii * np.sin(angles)], axis=-1):
            center = np.array(_SHADOW_CENTER_IN_HEAD_MM)
            vehicle_to_shadow = _build_shadow_transform(center + direction, center)
            self._draw_shadow_map(vehicle_to_shadow, [_encode_call_uniforms(call)], ranges)
            depths = np.frombuffer(self._shadow_map.read(), np.float32).reshape(self._shadow_map.size)
            u, v, depth = transform_points(vehicle_to_shadow, points + direction).T
            weights = np.maximum(normals @ direction, 0)
            unoccluded += weights * (
                depth < depths[(v * _SHADOW_MAP_SIZE).astype(int), (u * _SHADOW_MAP_SIZE).astype(int)]
            )
            total += weights
        topology.vertices[topology.skin_vertices, meshes.AMBIENT_VISIBILITY] = 0.2 + 0.8 * unoccluded / total

    def _get_program(
        self, shader: str, has_hard_shadows: bool, with_masks: bool
    ) -> tuple[Program, moderngl.VertexArray]:
        key = (shader, has_hard_shadows, with_masks)
        if key not in self._programs:
            program = Program(
                self._context,
                ["skinning.glsl", "varyings.glsl", "surface.vert"],
                ["varyings.glsl", "fragment.glsl", f"{shader.removesuffix('_tips')}.frag"],
                {"HARD_SHADOWS": has_hard_shadows, "WRITE_MASK": with_masks, "HAIR_TIPS": shader == "hair_tips"},
            )
            self._programs[key] = program, program.bind_buffers(self._vertex_buffer, self._index_buffer)
        return self._programs[key]

    def _get_framebuffer(self, min_size: tuple[int, int], with_masks: bool) -> moderngl.Framebuffer:
        """Return a framebuffer of at least `min_size`, rounded up so that a moving figure reuses a few of them."""
        size = (-(-min_size[0] // 128) * 128, -(-min_size[1] // 128) * 128)
        if (size, with_masks) not in self._framebuffers:
            context = self._context
            if max(size) > context.info["GL_MAX_RENDERBUFFER_SIZE"]:
                raise DmsError(f"{self.device_name} cannot render {size[0]}×{size[1]} samples. Choose a smaller image.")
            if len(self._framebuffers) == _MAX_CACHED_FRAMEBUFFERS:
                oldest = self._framebuffers.pop(next(iter(self._framebuffers)))
                for resource in (*oldest.color_attachments, oldest.depth_attachment, oldest):
                    resource.release()
            colors = [context.renderbuffer(size) for _ in range(1 + with_masks)]
            self._framebuffers[size, with_masks] = context.framebuffer(colors, context.depth_renderbuffer(size))
        return self._framebuffers[size, with_masks]


def get_renderer(head_path: Path | None = None) -> Renderer:
    """Return this process's renderer for a packed head model, by default the one that `dms-simulate pack` wrote."""
    return _create_renderer(head_path or get_default_head_path())


@cache
def _create_renderer(head_path: Path) -> Renderer:
    return Renderer(HeadTopology(load_facekit(head_path)))


def _build_shadow_transform(light_position_mm: Floats, center_mm: Floats) -> Floats:
    """Return the transform from vehicle axes to shadow map coordinates from 0 to 1, with v downward."""
    x, y, z = normalize_vectors(center_mm - light_position_mm).tolist()
    light_to_vehicle = rotation.make_y_rotation(math.atan2(x, z)) @ rotation.make_x_rotation(-math.asin(y))
    scaled = light_to_vehicle.T / np.array([[SHADOW_EXTENT_MM], [SHADOW_EXTENT_MM], [_SHADOW_DEPTH_MM]])
    return build_transform(scaled, 0.5 - scaled @ center_mm)


def _encode_call_uniforms(call: DrawCall) -> dict[str, bytes]:
    angle_rad = float(np.linalg.norm(call.neck_rotation_vector))
    neck_rotation = (*(call.neck_rotation_vector / (angle_rad or 1)), angle_rad)
    values = {"model_to_vehicle": call.model_to_vehicle, "neck_rotation": neck_rotation, **call.uniforms}
    return _DEFAULT_UNIFORMS | encode_uniforms(values)


def _get_view_uniforms(viewpoint: Viewpoint) -> dict[str, ArrayLike]:
    camera: Camera = viewpoint.camera
    (fx, _, cx), (_, fy, cy), _ = camera.matrix.tolist()
    width, height = camera.size_px
    return {
        "vehicle_to_camera": viewpoint.vehicle_to_camera,
        "camera_position": viewpoint.position_mm,
        # Pixel centres are at whole numbers, so the image's edge is at -0.5.
        "projection": (2 * fx / width, 2 * fy / height, (2 * cx + 1) / width - 1, (2 * cy + 1) / height - 1),
        **_get_distortion_uniforms(tuple(camera.distortion.tolist()), camera.fisheye),
    }


@lru_cache(maxsize=16)
def _get_distortion_uniforms(coefficients: tuple[float, ...], is_fisheye: bool) -> dict[str, ArrayLike]:
    k1, k2, p1, p2, k3, k4, k5, k6 = (*coefficients, 0, 0, 0, 0)[:8]
    numerator, denominator = (coefficients, (0, 0, 0)) if is_fisheye else ((k1, k2, k3, 0), (k4, k5, k6))
    # The model holds up to the radius at which its polynomial folds over.
    angles = np.radians(np.linspace(0, _MAX_RAY_DEG, 350))
    arguments = angles if is_fisheye else np.tan(angles)
    powers = arguments[:, None] ** (2, 4, 6, 8)
    distorted = arguments * (1 + powers @ numerator) / (1 + powers[:, :3] @ denominator)
    last_index = np.r_[np.diff(distorted) <= 0, True].argmax()
    return {
        "radial_numerator": numerator,
        "radial_denominator": denominator,
        "tangential": (0, 0) if is_fisheye else (p1, p2),
        "is_fisheye": is_fisheye,
        "max_ray_radius": math.tan(angles[last_index]),
    }


def _get_light_uniforms(lighting: Lighting) -> dict[str, ArrayLike]:
    return {
        "is_infrared": lighting.kind == "infrared",
        "key_position": lighting.key_position_mm,
        "key_color": lighting.key_color,
        "shadow_softness": lighting.shadow_softness_mm,
        "shadow_band": lighting.shadow_band,
        "fill_direction": lighting.fill_direction,
        "fill_color": lighting.fill_color,
        "sky_color": lighting.sky_color,
        "ground_color": lighting.ground_color,
        "scenery_brightness": lighting.scenery_brightness,
        "pupil_radius": lighting.pupil_radius_mm,
        "pupil_glow": lighting.pupil_glow,
    }
