"""Rendering one driver's face images, with their label rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import cv2
import msgspec
import numpy as np

from dms_common.labels import Label, Point
from dms_simulation import meshes
from dms_simulation.annotation import measure_geometry, measure_visibility
from dms_simulation.choices import LIGHTING_KINDS, MOUNT_NAMES, LightingKind
from dms_simulation.dataset.backgrounds import crop_background, draw_clutter
from dms_simulation.dataset.sampling import Shot, sample_shot
from dms_simulation.rendering.masks import Masks
from dms_simulation.rendering.renderer import Renderer
from dms_simulation.rendering.sensor import composite_layer, sample_sensor
from dms_simulation.scene.appearance import sample_appearance, sample_choice
from dms_simulation.scene.cab import build_cab
from dms_simulation.scene.figure import Figure, PosedFigure
from dms_simulation.scene.lighting import sample_lighting
from dms_simulation.scene.viewpoint import (
    FACE_CENTER_MM,
    Viewpoint,
    aim_mount,
    create_pinhole_camera,
    sample_mount_position,
)
from dms_simulation.seeds import create_rng, sample_log_uniform
from dms_simulation.spatial import transform_points
from edge.array_types import Floats, Image
from edge.geometry import rotation
from edge.geometry.camera import Camera
from edge.geometry.landmarks import compute_bounding_box

IMAGES_PER_DRIVER = 20

_LIGHTING_WEIGHTS: dict[LightingKind, float] = {"day": 0.38, "sun": 0.17, "night": 0.1, "infrared": 0.35}
_DRIVERS_PER_CAB = 8
_FACE_FRACTION_RANGE = (0.42, 0.62)
_CLOSED_BELOW_MM, _OPEN_ABOVE_MM = 1.0, 3.0


class SimulatedLabel(Label, kw_only=True, omit_defaults=True):
    """A row of labels.jsonl with the keys that only a render can have. docs/simulation.md defines them."""

    gaze_deg: tuple[float, float]
    gaze_in_head_deg: tuple[float, float]
    eyelid_aperture_mm: tuple[float, float]
    resting_aperture_mm: tuple[float, float]
    eyes_visible: tuple[float, float]
    irises_visible: tuple[float, float]
    mouth_visible: float
    jaw_open: float
    distance_mm: float
    attributes: dict[str, str | float | bool | None]

    def encode_row(self) -> bytes:
        """Return the line of JSON. It has no `model` key, since nothing in it is model-labelled."""
        row = msgspec.to_builtins(self)
        row.pop("model", None)
        return msgspec.json.encode(row) + b"\n"


@dataclass(frozen=True)
class ImageOptions:
    size_px: int = 192
    lighting_kinds: tuple[LightingKind, ...] = LIGHTING_KINDS
    camera: Camera | None = None


@dataclass(frozen=True, eq=False)
class RenderedFace:
    image: Image
    """BGR, or grey in the infrared."""
    label: SimulatedLabel
    masks: Masks


def render_faces(renderer: Renderer, driver_seed: int, indices: range, options: ImageOptions) -> Iterator[RenderedFace]:
    """Each image depends only on `driver_seed`, its index and `options`."""
    appearance = sample_appearance(driver_seed)
    figure = Figure(renderer.topology, appearance, "left" if driver_seed % 2 else "right")
    cab_image = _render_cab(renderer, driver_seed - driver_seed % _DRIVERS_PER_CAB)
    for index in indices:
        rng = create_rng(driver_seed, "image", index)
        shot = sample_shot(rng, options.camera)
        posed = figure.apply_pose(shot.pose, with_resting_arms=False)
        landmarks_mm = posed.head_vertices[renderer.topology.landmarks, meshes.POSITION]
        landmarks_px = shot.viewpoint.project_points(transform_points(posed.head_to_vehicle, landmarks_mm))
        viewpoint = _crop_around_face(rng, shot.viewpoint, landmarks_px, options.size_px)
        kind = sample_choice(rng, {kind: _LIGHTING_WEIGHTS[kind] for kind in options.lighting_kinds})
        lighting = sample_lighting(rng, kind, viewpoint.position_mm, appearance.skin.albedo)
        layer = renderer.render_figure(posed, viewpoint, lighting, with_masks=True)
        assert layer.masks is not None

        image = _sample_background(rng, cab_image, kind, options.size_px)
        composite_layer(image, layer.pixels)
        if rng.random() < 0.12:
            image = _apply_motion_blur(rng, image)
        image = sample_sensor(rng, kind, 1.3 * options.size_px / 192).capture_image(image, rng)
        image_path = f"images/{driver_seed:09d}/{index:02d}.jpg"
        yield RenderedFace(
            image, _build_label(renderer, image_path, shot, posed, viewpoint, layer.masks, kind), layer.masks
        )


def convert_to_label_pose(view_rotation: Floats) -> tuple[float, float, float]:
    """Return AFLW2000 angles. Of the two equivalent triples, this is the more upright, so yaw can pass ±90°."""
    yaw, pitch, roll = rotation.to_aflw_deg(view_rotation)
    if abs(pitch) + abs(roll) > 180:
        yaw, pitch, roll = rotation.wrap_deg(np.array([180 - yaw, pitch + 180, roll + 180])).tolist()
    return yaw, pitch, roll


@lru_cache(maxsize=2)
def _render_cab(renderer: Renderer, seed: int) -> Image:
    rng = create_rng(seed, "cab view")
    position_mm = sample_mount_position(rng, MOUNT_NAMES[rng.integers(len(MOUNT_NAMES))], "left")
    mount = aim_mount(position_mm, FACE_CENTER_MM)
    viewpoint = Viewpoint(create_pinhole_camera((400, 300), 75), mount.camera_to_vehicle, position_mm)
    lighting = sample_lighting(rng, "day", position_mm, sample_appearance(seed).skin.albedo)
    return renderer.render_background(build_cab(seed, "left"), viewpoint, lighting)


def _crop_around_face(rng: np.random.Generator, viewpoint: Viewpoint, landmarks_px: Floats, size_px: int) -> Viewpoint:
    top_left, bottom_right = compute_bounding_box(landmarks_px).reshape(2, 2)
    side_px = float((bottom_right - top_left).max()) / rng.uniform(*_FACE_FRACTION_RANGE)
    left_px, top_px = (top_left + bottom_right) / 2 + side_px * (rng.uniform(-0.07, 0.07, 2) - (0.5, 0.55))
    return viewpoint.crop(left_px, top_px, (size_px, size_px), size_px / side_px)


def _sample_background(rng: np.random.Generator, cab_image: Image, kind: LightingKind, size_px: int) -> Image:
    image = crop_background(rng, cab_image, size_px) if rng.random() < 0.55 else draw_clutter(rng, size_px)
    if kind == "infrared":
        image = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    gain_range = {"night": (0.1, 0.4), "infrared": (0.12, 0.9)}.get(kind, (0.65, 1.3))
    return cv2.convertScaleAbs(image, alpha=sample_log_uniform(rng, *gain_range))


def _apply_motion_blur(rng: np.random.Generator, image: Image) -> Image:
    """Blur along a line that is centred on each pixel, so that the labels hold at the middle of the exposure."""
    offset = rng.normal(0, 0.008 * len(image), 2)
    radius = int(np.abs(offset).max()) + 1
    kernel = np.zeros((2 * radius + 1, 2 * radius + 1), np.float32)
    np.add.at(kernel, tuple(np.round(np.linspace(-offset, offset, 15)).astype(int).T + radius), 1 / 15)
    return cv2.filter2D(image, -1, kernel)


def _build_label(
    renderer: Renderer,
    image_path: str,
    shot: Shot,
    posed: PosedFigure,
    viewpoint: Viewpoint,
    masks: Masks,
    lighting_kind: LightingKind,
) -> SimulatedLabel:
    geometry = measure_geometry(renderer.topology, posed, viewpoint)
    visibility = measure_visibility(renderer.topology, posed, viewpoint, masks)
    appearance = posed.appearance
    x0, y0, x1, y1 = compute_bounding_box(geometry.points_px).round(2).tolist()
    yaw, pitch, roll = (round(angle, 3) for angle in convert_to_label_pose(geometry.view_rotation))
    left_iris, right_iris = _round_points(geometry.irises_px)
    is_closed, is_open = max(posed.aperture_mm) < _CLOSED_BELOW_MM, min(posed.aperture_mm) > _OPEN_ABOVE_MM
    return SimulatedLabel(
        image=image_path,
        subject=f"simulated-{appearance.seed}",
        box=(x0, y0, x1, y1),
        points=_round_points(geometry.points_px),
        points_3d_projected=_round_points(geometry.fixed_points_px),
        pose=(yaw, pitch, roll),
        irises=(left_iris, right_iris),
        eyes_closed=is_closed if (is_closed or is_open) and max(visibility.eyes) >= 0.5 else None,
        gaze_deg=_round_pair(geometry.gaze_deg),
        gaze_in_head_deg=_round_pair(shot.pose.gaze_in_head_deg),
        eyelid_aperture_mm=_round_pair(posed.aperture_mm),
        resting_aperture_mm=_round_pair(appearance.shape.resting_aperture_mm),
        eyes_visible=_round_pair(visibility.eyes),
        irises_visible=_round_pair(visibility.irises),
        mouth_visible=round(visibility.mouth, 2),
        jaw_open=round(min(shot.pose.expression.get("jawOpen", 0.0), 1.0), 2),
        distance_mm=round(float(np.linalg.norm(geometry.position_mm)), 1),
        attributes={
            "lighting": lighting_kind,
            "expression": shot.expression_name,
            "hand": shot.hand_name,
            **appearance.get_attributes(),
        },
    )


def _round_points(points_px: Floats) -> list[Point]:
    return [(x, y) for x, y in points_px.astype(float).round(2).tolist()]


def _round_pair(values: tuple[float, float]) -> tuple[float, float]:
    return round(float(values[0]), 2), round(float(values[1]), 2)
