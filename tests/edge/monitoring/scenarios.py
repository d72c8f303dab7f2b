"""Scripted drivers, fed to the monitoring engine as observations from a camera that is well off to one side."""

import random
from dataclasses import dataclass

from edge.geometry import rotation
from edge.monitoring.engine import CameraFault, MonitoringEngine
from edge.monitoring.observation import MouthShape, Observation
from edge.monitoring.rules import Rules
from edge.monitoring.standby import VehicleSignals

MOUNT = rotation.from_vss_deg(30, -12, 4)
FRONTAL_MOUNT = rotation.from_vss_deg(0, 0, 0)
OPEN = (0.03, 0.03)
CLOSED = (0.97, 0.97)
UNSEEN = (None, None)
ADDW = Rules.from_values({"preset": "eu-addw"})

# Nobody's irises read as zero at rest.
_RESTING_IRIS_DEG = (4, 11)
# A partial eyelid movement, which shows a living face without adding a blink event.
_PARTIAL_CLOSURE = (0.4, 0.4)
_PARTIAL_CLOSURE_INTERVAL_S = 20


@dataclass
class Segment:
    duration_s: float
    yaw: float = 0
    pitch: float = 0
    eyes: tuple = OPEN
    iris: tuple = (0, 0)
    mouth: float = 0.02
    mouth_width: float = 0.55
    near_eye: int | None = None
    offset_mm: tuple = (0, 0, 0)
    face: bool = True
    has_pose: bool = True
    is_precise: bool = True
    is_photograph: bool = False
    is_ambiguous: bool = False
    fault: str | None = None
    is_gap: bool = False  # no tick at all, as in a recording
    speed: float | None = None
    ignition: bool | None = None
    command: bool | None = None


def look_at_road(duration_s, **fields):
    return Segment(duration_s, **fields)


def look_away(duration_s, **fields):
    return Segment(duration_s, **{"yaw": -45} | fields)


def look_at_lap(duration_s, **fields):
    return Segment(duration_s, **{"pitch": -38} | fields)


def close_eyes(duration_s, **fields):
    return Segment(duration_s, eyes=CLOSED, **fields)


def hide_face(duration_s, **fields):
    return Segment(duration_s, face=False, **fields)


def drive_with_mirror_checks(cycle_count, yaw=0, pitch=0, **fields):
    """Return cycles of 10 s: 9 s in the given pose, and a glance of 1 s."""
    return [Segment(9, yaw, pitch, **fields), Segment(1, yaw + 40, pitch, **fields)] * cycle_count


class ScriptedScenario:
    def __init__(
        self,
        *segments,
        fps=30,
        drop_rate=0.0,
        rules=None,
        mount=MOUNT,
        is_mount_measured=False,
        seat=None,
        mount_error=FRONTAL_MOUNT,
        seed=0,
    ):
        self.engine = MonitoringEngine(rules or Rules(), seat)
        self.events = []
        self.states = []
        self.segments = []  # the segment of each state
        self._fps = fps
        self._drop_rate = drop_rate
        self._mount = mount
        self._is_mount_measured = is_mount_measured
        self._mount_error = mount_error
        self._rng = random.Random(seed)
        self._frame_index = 0
        self._dropped_count = 0
        self._end_s = 0.0
        self.play(*segments)

    def play(self, *segments):
        """Continue with `segments`, and return their events."""
        event_count = len(self.events)
        for segment in segments:
            self._end_s += segment.duration_s
            if segment.command is not None:
                self.engine.command_standby(segment.command)
            self.engine.is_driver_ambiguous = segment.is_ambiguous
            observations = [self._make_evidence(segment) for _ in range(7)]
            while (t_s := self._frame_index / self._fps) < self._end_s - 1e-9:
                self._frame_index += 1
                is_dropped = self._rng.random() < self._drop_rate and self._dropped_count < 4
                self._dropped_count = self._dropped_count + 1 if is_dropped else 0
                if not is_dropped and not segment.is_gap:
                    self._play_frame(t_s, segment, observations[self._frame_index % 7])
        return self.events[event_count:]

    @property
    def started(self):
        return [event.event for event in self.events if event.phase == "start"]

    @property
    def alerts(self):
        return [event.event for event in self.events if event.phase == "start" and event.severity != "info"]

    @property
    def state(self):
        return self.states[-1]

    def get_state_at(self, t_s):
        return next(state for state in self.states if state.t_s >= t_s)

    def get_states_between(self, start_s, end_s):
        return [state for state in self.states if start_s <= state.t_s < end_s]

    def find_start(self, name):
        return next(event for event in self.events if event.event == name and event.phase == "start")

    def find_end(self, name):
        return next((event for event in self.events if event.event == name and event.phase == "end"), None)

    def _play_frame(self, t_s, segment, evidence):
        is_eyelid_moving = self._frame_index % (_PARTIAL_CLOSURE_INTERVAL_S * self._fps) == 0
        if (
            is_eyelid_moving
            and isinstance(evidence, Observation)
            and segment.eyes == OPEN
            and not segment.is_photograph
        ):
            evidence = evidence._replace(eyes_closed=_PARTIAL_CLOSURE)
        self.events += self.engine.update(t_s, evidence, VehicleSignals(segment.speed, segment.ignition))
        self.states.append(self.engine.state)
        self.segments.append(segment)

    def _make_evidence(self, segment):
        if segment.fault:
            return CameraFault(segment.fault)
        if not segment.face:
            return None
        head = rotation.from_vss_deg(*(self._rng.gauss(angle, 0.7) for angle in (segment.yaw, segment.pitch, 0)))
        view = self._mount @ head
        has_iris = any(eye is not None and eye < 0.5 for eye in segment.eyes) and segment.is_precise
        iris_deg = (segment.iris[0] + _RESTING_IRIS_DEG[0], segment.iris[1] + _RESTING_IRIS_DEG[1])
        x_mm, y_mm, z_mm = segment.offset_mm
        return Observation(
            axes=(self._mount_error @ head if self._is_mount_measured else view).T.tolist()
            if segment.has_pose
            else None,
            is_vehicle_frame=self._is_mount_measured,
            is_pose_precise=segment.has_pose and segment.is_precise,
            sight_line=view[2].tolist(),
            nose_px=(320 + 2 * x_mm, 240 + 2 * y_mm),
            mm_per_px=0.5,
            distance_mm=600 + z_mm,
            eyes_closed=segment.eyes,
            near_eye_index=segment.near_eye,
            iris_deg=iris_deg if has_iris else None,
            mouth=MouthShape(segment.mouth, 0.55 * segment.mouth / segment.mouth_width, segment.mouth_width),
        )
