"""A scenario performed by one driver, in front of one camera, in one kind of light."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from dms_simulation.choices import LightingKind, MountName
from dms_simulation.rendering.renderer import get_renderer
from dms_simulation.rendering.sensor import composite_layer, sample_sensor
from dms_simulation.scenarios.motion import EventLabel, Motion
from dms_simulation.scenarios.timeline import Scenario, load_scenario
from dms_simulation.scenarios.tracks import Tracks
from dms_simulation.scene.appearance import Appearance, sample_appearance
from dms_simulation.scene.cab import SEAT_SPACING_MM, build_cab, get_outboard_sign
from dms_simulation.scene.figure import Figure, FigurePose
from dms_simulation.scene.lighting import Lighting, sample_lighting
from dms_simulation.scene.viewpoint import (
    FACE_CENTER_MM,
    Viewpoint,
    aim_mount,
    create_pinhole_camera,
    sample_mount_position,
)
from dms_simulation.seeds import create_rng, get_companion_seed
from edge.array_types import Floats, Image
from edge.geometry.vehicle import DriverRegion, Side
from edge.profiles.profile import Profile

DEFAULT_SIZE_PX = (640, 480)

_FIELD_OF_VIEW_DEG, _TWO_SEAT_FIELD_OF_VIEW_DEG = 56.0, 92.0
_PROFILE_MOUNT_DISTANCE_MM = 680.0
_SPEED_CHANGE_S = 3.0


class SimulatedFrame(NamedTuple):
    t_s: float
    image: Image
    """uint8 BGR; or grey, in the infrared and with `ClipOptions.grayscale`."""


@dataclass(frozen=True)
class ClipOptions:
    mount: MountName | None = None
    """By default the mount of `profile` if it has one, and otherwise the dashboard."""
    lighting: LightingKind = "day"
    seat: Side | None = None
    """By default the seat of `profile` if it has one, and otherwise the left."""
    duration_s: float | None = None
    """The total duration, reached by changing the scenario's final `drive` step."""
    fps: float = 30.0
    size_px: tuple[int, int] | None = None
    """By default the size of `profile`, or else 640×480."""
    profile: Profile | None = None
    grayscale: bool = False
    head_path: Path | None = None


class Clip:
    """Constructing one is quick and needs neither OpenGL nor the head model. The same arguments give the same clip."""

    appearance: Appearance
    seat: Side
    profile: Profile
    """The true lens and mount, and the driver's seat and region."""
    events: list[EventLabel]
    """In order of their starts. Every blink is included."""

    def __init__(
        self, scenario: Scenario | str | Path, driver: int | Appearance, options: ClipOptions | None = None
    ) -> None:
        """`scenario` may be a shipped name or a YAML file, and `driver` a seed."""
        self.options = options = options or ClipOptions()
        scenario = scenario if isinstance(scenario, Scenario) else load_scenario(scenario)
        # Seeding by the timeline gives one driver different motion in each scenario.
        motion_stream = repr([(step.action, step.target, step.style, step.duration_s) for step in scenario.timeline])
        self.scenario = scenario if options.duration_s is None else scenario.set_duration(options.duration_s)
        self.duration_s = self.scenario.duration_s
        self.frame_count = max(round(self.duration_s * options.fps), 1)
        self.appearance = driver if isinstance(driver, Appearance) else sample_appearance(driver)
        seed, profile = self.appearance.seed, options.profile
        self.seat = options.seat or (profile.driver.side if profile and profile.driver else "left")
        self._passenger_seat: Side = "right" if self.seat == "left" else "left"
        self._passenger_offset_mm = np.array([-get_outboard_sign(self.seat) * SEAT_SPACING_MM, 0, 0])
        self._motion = Motion(self.scenario.timeline, self.duration_s, self.seat, create_rng(seed, motion_stream))
        self.events = self._motion.events
        self.viewpoint, self.profile = self._place_camera()

        self._speed_times_s, self._speeds_kmh, start_s = [0.0], [self.scenario.speed_kmh], 0.0
        for step in self.scenario.timeline:
            if step.speed_kmh is not None:
                self._speed_times_s += [start_s, start_s + min(_SPEED_CHANGE_S, step.total_duration_s)]
                self._speeds_kmh += [self._speeds_kmh[-1], step.speed_kmh]
            start_s += step.total_duration_s

    def get_speed_kmh(self, t_s: float) -> float:
        return float(np.interp(t_s, self._speed_times_s, self._speeds_kmh))

    def get_driver_pose(self, t_s: float) -> FigurePose:
        """Return the true head rotation, gaze and eyelid closure, in vehicle axes."""
        return self._motion.get_pose(t_s)

    def render_frames(self, frame_indices: range | None = None) -> Iterator[SimulatedFrame]:
        """Yield all frames, or those of `frame_indices`. Each image is a new array."""
        options, seed = self.options, self.appearance.seed
        renderer = get_renderer(options.head_path)
        rng = create_rng(seed, f"lighting {options.lighting}")
        lighting = sample_lighting(rng, options.lighting, self.viewpoint.position_mm, self.appearance.skin.albedo)
        sensor = sample_sensor(rng, options.lighting)
        light_tracks = self._build_light_tracks(rng)
        background = renderer.render_background(build_cab(seed, self.seat), self.viewpoint, lighting)
        if options.grayscale or options.lighting == "infrared":
            background = cv2.cvtColor(background, cv2.COLOR_BGR2GRAY)

        occupants = [(Figure(renderer.topology, self.appearance, self.seat), self._motion, np.zeros(3))]
        if self.scenario.passenger:
            appearance = sample_appearance(get_companion_seed(seed))
            figure = Figure(renderer.topology, appearance, self._passenger_seat, is_driver=False)
            motion = Motion(
                self.scenario.passenger, self.duration_s, self._passenger_seat, create_rng(seed, "passenger")
            )
            occupants.append((figure, motion, self._passenger_offset_mm))
        occupants.sort(key=lambda occupant: -float(np.linalg.norm(occupant[2] - self.viewpoint.position_mm)))

        for frame_index in range(self.frame_count) if frame_indices is None else frame_indices:
            t_s = frame_index / options.fps
            light_values = light_tracks.sample_values(t_s)
            image = background.copy()
            for figure, motion, seat_offset_mm in occupants:
                pose = motion.get_pose(t_s)
                posed = figure.apply_pose(replace(pose, offset_mm=pose.offset_mm + seat_offset_mm))
                if window := self.viewpoint.find_window(posed.get_hull_points()):
                    left, top, right, bottom = window
                    viewpoint = self.viewpoint.crop(left, top, (right - left, bottom - top))
                    layer = renderer.render_figure(posed, viewpoint, _vary_lighting(lighting, light_values))
                    composite_layer(image[top:bottom, left:right], layer.pixels)
            noise_rng = create_rng(seed, "noise", frame_index)
            yield SimulatedFrame(t_s, sensor.capture_image(image, noise_rng, 1 + light_values["gain"]))

    def _place_camera(self) -> tuple[Viewpoint, Profile]:
        options, has_passenger = self.options, bool(self.scenario.passenger)
        if options.profile:
            camera = options.profile.camera.rescale_to(*options.size_px) if options.size_px else options.profile.camera
        else:
            field_of_view_deg = _TWO_SEAT_FIELD_OF_VIEW_DEG if has_passenger else _FIELD_OF_VIEW_DEG
            camera = create_pinhole_camera(options.size_px or DEFAULT_SIZE_PX, field_of_view_deg)
        if options.profile and options.profile.mount and not options.mount:
            mount = options.profile.mount
            position_mm: Floats = FACE_CENTER_MM - _PROFILE_MOUNT_DISTANCE_MM * mount.camera_to_vehicle[:, 2]
        else:
            name = options.mount or "dashboard"
            rng = create_rng(self.appearance.seed, f"mount {name}")
            position_mm = sample_mount_position(rng, name, self.seat)
            target_mm = FACE_CENTER_MM + rng.uniform(-25, 25, 3)
            if has_passenger:  # the bisector of the directions to the two faces
                distances = np.linalg.norm([target_mm, target_mm + self._passenger_offset_mm] - position_mm, axis=1)
                target_mm += self._passenger_offset_mm * distances[0] / distances.sum()
            mount = aim_mount(position_mm, target_mm, rng.uniform(-3, 3))
        viewpoint = Viewpoint(camera, mount.camera_to_vehicle, position_mm)

        region = (0.0, 0.0, 1.0, 1.0)
        if has_passenger:
            face_px, middle_px = viewpoint.project_points(
                FACE_CENTER_MM + np.outer((0, 0.5), self._passenger_offset_mm)
            )
            split = round(float(np.clip(middle_px[0] / camera.width_px, 0.1, 0.9)), 3)
            region = (split, 0.0, 1.0, 1.0) if face_px[0] > middle_px[0] else (0.0, 0.0, split, 1.0)
        return viewpoint, Profile(replace(camera, measured=True), mount=mount, driver=DriverRegion(self.seat, region))

    def _build_light_tracks(self, rng: np.random.Generator) -> Tracks:
        """Vary the key light's logarithm as trees and street lamps pass, and the shadow band as the road bends."""
        tracks = Tracks(("key", "band_mm", "gain"), self.duration_s)
        deviation, interval_s = {"day": (0.15, 3), "sun": (0.3, 0.9), "night": (0.5, 1.1), "infrared": (0, 10)}[
            self.options.lighting
        ]
        tracks.add_noise("key", rng, deviation, interval_s)
        tracks.add_noise("band_mm", rng, 35, 7)
        tracks.add_noise("gain", rng, 0.02, 2)
        return tracks


def _vary_lighting(lighting: Lighting, values: dict[str, float]) -> Lighting:
    angle_rad, offset_mm, width_mm = lighting.shadow_band
    return replace(
        lighting.scale_key(math.exp(values["key"])), shadow_band=(angle_rad, offset_mm + values["band_mm"], width_mm)
    )
