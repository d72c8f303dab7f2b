"""The distribution of poses, gazes, expressions and views in a dataset."""

from dataclasses import dataclass, replace

import numpy as np

from dms_simulation.scene.appearance import sample_choice
from dms_simulation.scene.expressions import HAND_POSES, mix_expressions
from dms_simulation.scene.figure import FigurePose, HandPose
from dms_simulation.scene.viewpoint import FACE_CENTER_MM, Viewpoint, create_pinhole_camera
from dms_simulation.seeds import sample_log_uniform
from dms_simulation.spatial import (
    convert_angles_to_direction,
    convert_direction_to_angles,
    normalize_vectors,
    transform_points,
)
from edge.array_types import Floats
from edge.geometry import rotation
from edge.geometry.camera import Camera

MAX_YAW_DEG, MAX_PITCH_DEG = 100.0, 60.0

_MAX_OFF_AXIS_DEG = 55.0
_EXPRESSION_WEIGHTS = {
    "neutral": 0.4, "yawn": 0.1, "smile": 0.1, "laugh": 0.06, "open_vowel": 0.07, "rounded_vowel": 0.04,
    "spread_vowel": 0.04, "pressed_lips": 0.04, "frown": 0.04, "squint": 0.04, "raised_brows": 0.04, "slack_jaw": 0.03,
}  # fmt: skip
_ASYMMETRIC_SHAPES = (
    "mouthLeft", "mouthRight", "jawLeft", "jawRight", "mouthSmile_L", "mouthSmile_R", "browOuterUp_L", "browOuterUp_R",
    "browDown_L", "browDown_R", "cheekPuff", "mouthShrugLower",
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class Shot:
    pose: FigurePose
    viewpoint: Viewpoint
    """The whole frame, of which the image is a crop."""
    expression_name: str
    hand_name: str | None


def sample_shot(rng: np.random.Generator, camera: Camera | None) -> Shot:
    """Sample a pose and a view of it: anywhere in the frame of `camera`, or else on the axis of a pinhole camera."""
    yaw = _sample_mixture(rng, 0.55, 0, 24, -MAX_YAW_DEG, MAX_YAW_DEG)
    pitch = _sample_mixture(rng, 0.68, 2, 16, -MAX_PITCH_DEG, MAX_PITCH_DEG)
    roll = _sample_mixture(rng, 0.88, 0, 7, -35, 35)
    # The head's rotation in the cab supplies part of the view's angles, and the camera's mount supplies the rest.
    head_yaw = np.clip(0.7 * yaw + rng.normal(0, 12), -90, 90)
    head_pitch = np.clip(0.6 * pitch + rng.normal(-5, 7), -45, 35)
    head_rotation = rotation.from_vss_deg(head_yaw, head_pitch, 0.7 * roll)
    view_to_vehicle = head_rotation @ rotation.from_vss_deg(yaw, pitch, roll).T

    expression_name = sample_choice(rng, _EXPRESSION_WEIGHTS)
    expression = mix_expressions({} if expression_name == "neutral" else {expression_name: rng.uniform(0.4, 1.1)})
    for index in rng.choice(len(_ASYMMETRIC_SHAPES), 2, replace=False):
        expression[_ASYMMETRIC_SHAPES[index]] = 0.3 * rng.random() ** 2
    hand_name = None
    if expression_name == "yawn" and rng.random() < 0.3:
        hand_name = "cover_mouth"
    elif rng.random() < 0.16:
        hand_name = list(HAND_POSES)[rng.integers(len(HAND_POSES))]
    pose = FigurePose(
        head_rotation=head_rotation,
        torso_rotation=rotation.from_vss_deg(0.25 * head_yaw + rng.normal(0, 4), rng.normal(-1, 3), rng.normal(0, 3)),
        gaze_deg=_sample_gaze(rng, head_rotation, -view_to_vehicle[:, 2]),
        fixation_distance_mm=sample_log_uniform(rng, 400, 20_000),
        eyelid_closure=_sample_closure(rng, is_yawning=expression_name == "yawn"),
        expression=expression,
        hand=_perturb_hand(rng, HAND_POSES[hand_name]) if hand_name else None,
    )
    # Lights are placed about the origin, so the head goes there.
    pose = replace(pose, offset_mm=-pose.head_to_vehicle[:3, 3])
    position_mm = transform_points(pose.head_to_vehicle, FACE_CENTER_MM)
    position_mm -= sample_log_uniform(rng, 420, 1150) * view_to_vehicle[:, 2]
    if camera is None:
        viewpoint = Viewpoint(create_pinhole_camera((1024, 1024), 60), view_to_vehicle, position_mm)
    else:
        viewpoint = Viewpoint(
            camera, view_to_vehicle @ rotation.align_z_to_ray(*_sample_ray(rng, camera)).T, position_mm
        )
    return Shot(pose, viewpoint, expression_name, hand_name)


def _sample_mixture(
    rng: np.random.Generator, normal_weight: float, mean: float, deviation: float, minimum: float, maximum: float
) -> float:
    """Sample a normal distribution of everyday values, mixed with a uniform one over the whole range."""
    value = rng.normal(mean, deviation) if rng.random() < normal_weight else rng.uniform(minimum, maximum)
    return min(max(value, minimum), maximum)


def _sample_gaze(rng: np.random.Generator, head_rotation: Floats, to_camera: Floats) -> tuple[float, float]:
    yaw, pitch = _sample_mixture(rng, 0.5, 0, 14, -45, 45), _sample_mixture(rng, 0.5, -3, 10, -48, 28)
    camera_yaw, camera_pitch = convert_direction_to_angles(to_camera @ head_rotation)
    if rng.random() < 0.15 and abs(camera_yaw) < 42 and -40 < camera_pitch < 25:
        yaw, pitch = camera_yaw + rng.normal(0, 3), camera_pitch + rng.normal(0, 3)
    scale = min(1, 52 / max(np.hypot(yaw, pitch), 1))
    return convert_direction_to_angles(head_rotation @ convert_angles_to_direction(scale * yaw, scale * pitch))


def _sample_closure(rng: np.random.Generator, is_yawning: bool) -> tuple[float, float]:
    state = sample_choice(rng, {"open": 0.15 if is_yawning else 0.62, "partial": 0.19, "closed": 0.17, "wink": 0.02})
    if state == "wink":
        return (1.0, rng.uniform(0, 0.3)) if rng.random() < 0.5 else (rng.uniform(0, 0.3), 1.0)
    if state == "closed":
        return 1.0, 1.0
    closure = rng.uniform(0.05, 0.95) if state == "partial" else rng.uniform(-0.1, 0.1)
    left, right = np.clip(closure + rng.normal(0, 0.02, 2), 0, 1).tolist()
    return left, right


def _perturb_hand(rng: np.random.Generator, hand: HandPose) -> HandPose:
    x, y, z = (hand.palm_mm + rng.normal(size=3) * ((3, 8, 5) if hand.yaw_deg else (16, 16, 3))).tolist()
    return replace(
        hand,
        side="left" if rng.random() < 0.5 else "right",
        palm_mm=(x, y, z),
        roll_deg=hand.roll_deg + rng.normal(0, 12),
        curl_rad=hand.curl_rad * rng.uniform(0.6, 1.3),
        spread=rng.random() ** 2,
    )


def _sample_ray(rng: np.random.Generator, camera: Camera) -> tuple[float, float]:
    """Return the ray at z = 1 through a random pixel of the frame's central 70%."""
    ray = camera.unproject_points(rng.uniform(0.15, 0.85, 2) * camera.size_px)[0]
    x, y = (normalize_vectors(ray) * min(np.hypot(*ray), np.tan(np.radians(_MAX_OFF_AXIS_DEG)))).tolist()
    return x, y
