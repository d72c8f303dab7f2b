"""Human motion for a timeline: saccades, head turns, blinks, eyelid closures, speech and posture."""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dms_simulation.scenarios.timeline import Step, Target
from dms_simulation.scenarios.tracks import Tracks
from dms_simulation.scene.appearance import sample_choice
from dms_simulation.scene.cab import get_outboard_sign
from dms_simulation.scene.expressions import EXPRESSIONS, HAND_POSES, mix_expressions
from dms_simulation.scene.figure import FigurePose, HandPose
from dms_simulation.seeds import sample_log_uniform
from dms_simulation.spatial import convert_angles_to_direction, convert_direction_to_angles
from edge.geometry import rotation
from edge.geometry.vehicle import Side

ROAD_PITCH_DEG = -2.0

# Yaw towards the occupant's own door, pitch, and distance in mm. A mirror's image is distant.
_TARGETS: dict[str, tuple[float, float, float]] = {
    "near_mirror": (46, -7, 20_000),
    "far_mirror": (-60, -5, 20_000),
    "rear_mirror": (-37, 15, 20_000),
    "cluster": (0, -23, 700),
    "console": (-37, -30, 700),
    "lap": (-5, -45, 450),
    "passenger": (-78, -3, 700),
    "shoulder": (125, -4, 20_000),
}
_CHECK_WEIGHTS: dict[Target, float] = {"cluster": 0.35, "rear_mirror": 0.3, "left_mirror": 0.18, "right_mirror": 0.17}
# How far the eyes turn in the head before the head must help, and their mechanical limit.
_COMFORTABLE_EYE_TURN_DEG, _MAX_EYE_TURN_DEG = 41.0, 50.0
# The fraction of a minimum-jerk movement's time at which it is 80% complete.
_P80_TIME_FRACTION = 0.673
_HAND_TRAVEL_S = 0.7
_TRACK_NAMES = (
    *("gaze_yaw", "gaze_pitch", "vergence", "closure", "blink", "hand", "x", "y", "z"),
    *(f"{part}_{axis}" for part in ("head", "torso") for axis in ("yaw", "pitch", "roll")),
    *EXPRESSIONS,
)


@dataclass(frozen=True)
class EventLabel:
    """The span of a behaviour, named after the event that it should raise."""

    event: str
    start_s: float
    end_s: float


class Motion:
    """One person's movement through `steps`. Angles are in degrees in vehicle axes, and offsets in mm."""

    def __init__(self, steps: Sequence[Step], duration_s: float, seat: Side, rng: np.random.Generator) -> None:
        self._rng, self._seat, self._outboard = rng, seat, get_outboard_sign(seat)
        self._tracks = Tracks(_TRACK_NAMES, duration_s)
        self._head_contribution = rng.uniform(0.62, 0.85)
        self._blink_interval_s, self._blink_speed = 60 / rng.uniform(10, 22), rng.uniform(0.85, 1.25)
        self._blink_free_spans: list[tuple[float, float]] = []
        self._hand_starts_s: list[float] = []
        self._hands: list[HandPose] = []
        self.events: list[EventLabel] = []

        self._add_idle_motion(duration_s)
        start_s = 0.0
        for step in steps:
            end_s = start_s + step.total_duration_s
            for repeat_index in range(step.repeat):
                repeat_start_s = start_s + repeat_index * (step.duration_s + step.gap_s)
                self._add_step(step, repeat_start_s, repeat_start_s + step.duration_s)
            if step.hand:
                self._add_hand(HAND_POSES[step.hand], start_s, end_s)
            self.events += [EventLabel(event, start_s, end_s) for event in step.events]
            start_s = end_s
        self._add_spontaneous_blinks(duration_s)
        self.events.sort(key=lambda label: label.start_s)

    def get_pose(self, t_s: float) -> FigurePose:
        values = self._tracks.sample_values(t_s)
        head_rotation, torso_rotation = (
            rotation.from_vss_deg(values[f"{part}_yaw"], values[f"{part}_pitch"], values[f"{part}_roll"])
            for part in ("head", "torso")
        )
        # The gaze is held in the vehicle, so the eyes counter-rotate as the head catches up.
        gaze = convert_angles_to_direction(values["gaze_yaw"], values["gaze_pitch"])
        eye_yaw, eye_pitch = convert_direction_to_angles(gaze @ head_rotation)
        scale = min(1, _MAX_EYE_TURN_DEG / max(math.hypot(eye_yaw, eye_pitch), 1))
        gaze = head_rotation @ convert_angles_to_direction(scale * eye_yaw, scale * eye_pitch)
        closure = 1 - (1 - min(values["closure"], 1)) * (1 - min(values["blink"], 1))
        hand = None
        if values["hand"] > 0:
            hand_index = max(bisect.bisect(self._hand_starts_s, t_s) - 1, 0)
            hand = replace(self._hands[hand_index], progress=min(values["hand"], 1))
        return FigurePose(
            head_rotation=head_rotation,
            torso_rotation=torso_rotation,
            offset_mm=np.array([values["x"], values["y"], values["z"]]),
            gaze_deg=convert_direction_to_angles(gaze),
            fixation_distance_mm=1000 / max(values["vergence"], 0.05),
            eyelid_closure=(closure, closure),
            expression=mix_expressions({name: values[name] for name in EXPRESSIONS if values[name] > 0}),
            hand=hand,
        )

    def _add_step(self, step: Step, start_s: float, end_s: float) -> None:
        if step.target:
            self._add_glance(step.target, step.style == "eyes", start_s, end_s)
        match step.action:
            case "drive" if step.checks:
                self._add_checks(start_s, end_s)
            case "lean":
                self._add_posture(start_s, end_s, 0.9, torso_roll=self._rng.uniform(9, 12), torso_pitch=-6, head_roll=9)
            case "bend":
                self._add_glance("console", False, start_s, end_s)
                posture = {"torso_roll": 58.0, "torso_pitch": -30.0, "head_roll": 40.0, "head_pitch": -35.0}
                self._add_posture(start_s, end_s - 0.9, 1.2, **posture, gaze_pitch=-35, y=90)
            case "blink":
                self._add_blink((start_s + end_s) / 2 - 0.1)
                self._blink_free_spans.append((start_s - 0.5, end_s + 0.5))
            case "close_eyes":
                self._add_closure(1.0, start_s, end_s, self._rng.uniform(0.25, 0.5))
                sag_deg = min(2.2 * step.duration_s, 9)
                self._tracks.add_pulse("head_pitch", -sag_deg, start_s, end_s, step.duration_s, 0.35)
            case "droop":
                self._add_drooping(start_s, end_s)
            case "slump":
                self._add_closure(1.0, start_s, end_s, 0.5)
                drop = {"head_pitch": -self._rng.uniform(32, 42), "head_roll": self._rng.uniform(-16, 16)}
                for name, amplitude in {**drop, "gaze_pitch": -35, "torso_pitch": -7, "slack_jaw": 1}.items():
                    self._tracks.add_pulse(name, amplitude, start_s + 0.8, end_s - 0.1, 2.2, 0.6)
            case "yawn":
                self._add_yawn(start_s, end_s)
            case "talk":
                self._add_speech(start_s, end_s)
            case "laugh":
                self._add_laughter(start_s, end_s)
            case "board":
                self._add_boarding(end_s)

    def _add_idle_motion(self, duration_s: float) -> None:
        """Add a habitual posture, sway, road vibration, and small saccades between points on the road."""
        rng, tracks = self._rng, self._tracks
        tracks.add_offset("gaze_pitch", ROAD_PITCH_DEG)
        for name, habit, sway in (("head_yaw", 3, 1.6), ("head_pitch", 4, 1.1), ("head_roll", 3, 1.1)):
            tracks.add_offset(name, rng.uniform(-habit, habit))
            tracks.add_noise(name, rng, sway, 2.7)
            tracks.add_noise(name, rng, 0.2, 0.3)
        for name, deviation, interval_s in (
            ("torso_roll", 0.5, 4.0), ("torso_pitch", 0.4, 6.0), ("x", 6, 21.0), ("y", 0.7, 0.17), ("y", 1.0, 1.9),
            ("smile", 0.08, 9.0), ("frown", 0.08, 7.0), ("raised_brows", 0.06, 4.0), ("pressed_lips", 0.15, 5.0),
        ):  # fmt: skip
            tracks.add_noise(name, rng, deviation, interval_s)
        start_s = 0.0
        while start_s < duration_s:
            end_s = start_s + sample_log_uniform(rng, 0.25, 1.6)
            yaw, pitch = np.clip(rng.normal(size=2), -2.2, 2.2) * (3.5, 1.3)
            tracks.add_pulse("gaze_yaw", yaw, start_s, end_s, 0.035, 0.035)
            tracks.add_pulse("gaze_pitch", pitch, start_s, end_s, 0.035, 0.035)
            tracks.add_pulse("head_yaw", 0.2 * yaw, start_s, end_s, 0.5, 0.5)
            start_s = end_s

    def _add_glance(self, target: Target, is_eyes_only: bool, start_s: float, end_s: float) -> None:
        """The eyes leave the road at `start_s` and start back at `end_s`. The head follows both movements."""
        key: str = target
        if target in ("left_mirror", "right_mirror"):
            key = "near_mirror" if target == f"{self._seat}_mirror" else "far_mirror"
        outboard_deg, pitch_deg, distance_mm = _TARGETS[key]
        yaw_deg = self._outboard * outboard_deg + self._rng.uniform(-2, 2)
        pitch_deg += self._rng.uniform(-1, 1) - ROAD_PITCH_DEG
        amplitude_deg = math.hypot(yaw_deg, pitch_deg)
        saccade_s = 0.021 + 0.0022 * amplitude_deg  # the saccadic main sequence
        head_fraction = self._rng.uniform(0.02, 0.1) if is_eyes_only else self._head_contribution
        head_fraction = max(head_fraction, 1 - _COMFORTABLE_EYE_TURN_DEG / amplitude_deg)
        head_s, latency_s = 0.28 + 0.004 * head_fraction * amplitude_deg, self._rng.uniform(0.03, 0.08)
        for name, amplitude in (("gaze_yaw", yaw_deg), ("gaze_pitch", pitch_deg), ("vergence", 1000 / distance_mm)):
            self._tracks.add_pulse(name, amplitude, start_s, end_s, saccade_s, saccade_s)
        head_yaw_deg = head_fraction * yaw_deg
        for name, amplitude in (
            ("head_yaw", head_yaw_deg),
            ("head_pitch", head_fraction * pitch_deg),
            ("torso_yaw", math.copysign(0.55 * max(abs(head_yaw_deg) - 50, 0), yaw_deg)),
        ):
            self._tracks.add_pulse(name, amplitude, start_s + latency_s, end_s + latency_s, head_s, head_s)

    def _add_checks(self, start_s: float, end_s: float) -> None:
        while (start_s := start_s + 3 + self._rng.exponential(5)) < end_s - 2:
            duration_s = self._rng.uniform(0.5, 1.1)
            self._add_glance(
                sample_choice(self._rng, _CHECK_WEIGHTS), self._rng.random() < 0.5, start_s, start_s + duration_s
            )
            start_s += duration_s

    def _add_posture(self, start_s: float, end_s: float, travel_s: float, **amplitudes: float) -> None:
        """Rolls are towards the middle of the cab."""
        for name, amplitude in amplitudes.items():
            sign = self._outboard if name.endswith("roll") else 1
            self._tracks.add_pulse(name, sign * amplitude, start_s, end_s, travel_s, travel_s)

    def _add_hand(self, hand: HandPose, start_s: float, end_s: float) -> None:
        self._tracks.add_pulse("hand", 1, start_s - _HAND_TRAVEL_S / 2, end_s - 0.2, _HAND_TRAVEL_S, _HAND_TRAVEL_S)
        self._hand_starts_s.append(start_s - _HAND_TRAVEL_S / 2)
        self._hands.append(replace(hand, side="right" if self._seat == "left" else "left"))

    def _add_closure(self, amplitude: float, start_s: float, end_s: float, closing_s: float) -> None:
        """A full closure is at least 80% complete from `start_s` to `end_s`."""
        opening_s = 0.2
        rise_start_s, fall_start_s = (
            start_s - _P80_TIME_FRACTION * closing_s,
            end_s - (1 - _P80_TIME_FRACTION) * opening_s,
        )
        self._tracks.add_pulse("blink", amplitude, rise_start_s, fall_start_s, closing_s, opening_s)
        self._blink_free_spans.append((rise_start_s - 0.7, end_s + 0.8))

    def _add_blink(self, start_s: float) -> None:
        closing_s, closed_s, opening_s = self._blink_speed * self._rng.uniform((0.07, 0.03, 0.13), (0.1, 0.08, 0.22))
        reopen_s = start_s + closing_s + closed_s
        self._tracks.add_pulse("blink", 1, start_s, reopen_s, closing_s, opening_s)
        self.events.append(EventLabel("blink", start_s + closing_s / 2, reopen_s + opening_s / 2))

    def _add_spontaneous_blinks(self, duration_s: float) -> None:
        spans = np.array(self._blink_free_spans).reshape(-1, 2)
        t_s = 0.0
        while (t_s := t_s + 0.8 + self._rng.exponential(self._blink_interval_s - 0.8)) < duration_s - 0.5:
            if not ((spans[:, 0] < t_s) & (t_s < spans[:, 1])).any():
                self._add_blink(t_s)

    def _add_drooping(self, start_s: float, end_s: float) -> None:
        """Lower the eyelids halfway, with slow closures that are each shorter than a microsleep."""
        onset_s = min(12, (end_s - start_s) / 3)
        self._tracks.add_pulse("closure", self._rng.uniform(0.35, 0.5), start_s, end_s, onset_s, 0.6)
        self._tracks.add_pulse("head_pitch", -4, start_s, end_s, 2 * onset_s, 0.8)
        self._blink_free_spans.append((start_s, end_s))
        while (start_s := start_s + self._rng.uniform(1.5, 2.3)) < end_s - 1:
            duration_s = self._rng.uniform(0.58, 0.72)
            self._add_closure(1.0, start_s, start_s + duration_s, 0.4)
            self.events.append(EventLabel("blink", start_s, start_s + duration_s))
            start_s += duration_s

    def _add_yawn(self, start_s: float, end_s: float) -> None:
        rng, opening_s = self._rng, min(1.1, (end_s - start_s) / 3)
        self._tracks.add_pulse("yawn", rng.uniform(0.9, 1.1), start_s - 0.2, end_s - 0.5, opening_s, 0.7)
        self._tracks.add_pulse("head_pitch", rng.uniform(3, 10), start_s, end_s - 0.6, 1.3, 0.9)
        self._tracks.add_pulse("closure", min(rng.uniform(0.3, 1.2), 1), start_s + opening_s / 2, end_s - 1, 0.7, 0.5)
        self._blink_free_spans.append((start_s, end_s))

    def _add_speech(self, start_s: float, end_s: float) -> None:
        visemes = {"open_vowel": 0.4, "rounded_vowel": 0.2, "spread_vowel": 0.25, "pressed_lips": 0.15}
        while (syllable_end_s := start_s + self._rng.uniform(0.14, 0.3)) < end_s:
            intensity = self._rng.uniform(0.4, 1.1)
            self._tracks.add_pulse(
                sample_choice(self._rng, visemes), intensity, start_s, syllable_end_s - 0.05, 0.1, 0.1
            )
            if self._rng.random() < 0.12:  # a stressed syllable
                self._tracks.add_pulse("head_pitch", -2.5, start_s, syllable_end_s, 0.2, 0.35)
                self._tracks.add_pulse("raised_brows", 0.4, start_s, syllable_end_s, 0.2, 0.35)
            start_s = syllable_end_s + (self._rng.uniform(0.3, 0.9) if self._rng.random() < 0.1 else 0)

    def _add_laughter(self, start_s: float, end_s: float) -> None:
        self._tracks.add_pulse("laugh", self._rng.uniform(0.6, 0.85), start_s, end_s - 0.4, 0.35, 0.7)
        self._tracks.add_pulse("head_pitch", self._rng.uniform(2, 8), start_s, end_s - 0.4, 0.5, 0.8)
        while (start_s := start_s + self._rng.uniform(0.19, 0.25)) < end_s - 0.5:
            for name, amplitude in (("laugh", 0.3), ("head_pitch", 1.3), ("y", -3)):
                self._tracks.add_pulse(name, amplitude, start_s, start_s + 0.1, 0.1, 0.1)

    def _add_boarding(self, end_s: float) -> None:
        """Start outside the door, duck in while looking at the seat, and face the road at `end_s`."""
        entry_s, outboard = 0.3 * end_s, self._outboard
        for name, amplitude, release_s, travel_s in (
            ("x", 1500 * outboard, entry_s - 0.2 * end_s, 0.55 * end_s),
            ("y", -130, entry_s + 0.15 * end_s, 0.3 * end_s),
            ("torso_pitch", -13, entry_s + 0.2 * end_s, 0.3 * end_s),
            ("torso_roll", 10 * outboard, entry_s + 0.15 * end_s, 0.3 * end_s),
            ("head_yaw", -35 * outboard, 0.85 * end_s, 0.15 * end_s),
            ("head_pitch", -25, 0.8 * end_s, 0.2 * end_s),
            ("gaze_yaw", -50 * outboard, 0.85 * end_s, 0.12),
            ("gaze_pitch", -40, 0.85 * end_s, 0.12),
        ):
            self._tracks.add_pulse(name, amplitude, -2, release_s, 1, travel_s)
