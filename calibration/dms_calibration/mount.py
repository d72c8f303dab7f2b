"""Measures the camera's rotation in the vehicle."""

import math
from collections.abc import Callable, Iterable
from typing import Literal

import numpy as np

from dms_calibration.boards.view import BoardView
from dms_calibration.lens.models import compute_angles_between_deg, compute_directions
from dms_calibration.pose_averaging import STEADY_DURATION_S, PoseObservation, SteadyPoseDetector, average_if_steady
from edge.array_types import Floats, Image
from edge.capture import Frame
from edge.errors import DmsError
from edge.face import Face
from edge.geometry import landmarks, rotation
from edge.geometry.camera import Camera
from edge.geometry.vehicle import Mount

MountMethod = Literal["board", "head"]

MEASUREMENT_TIMEOUT_S = 20.0
POSITIONING_INSTRUCTIONS: dict[MountMethod, str] = {
    "board": "Hold the board upright and close, where the driver's face will be, with its print facing straight ahead.",
    "head": "Sit in the driver's seat with the head level and facing straight ahead.",
}
LENS_REQUIRED_MESSAGE = "measuring a board requires a calibrated lens. Calibrate the lens first, or use a head."

_MAX_RAY_ERROR_DEG = 0.5
# For a smaller board, a tilt towards the lens cannot be distinguished from a tilt away from it.
_MIN_BOARD_SIZE_DEG = 8.0
_MAX_OFF_AXIS_DEG = 75.0


def observe_board(view: BoardView, camera: Camera) -> PoseObservation:
    """Return the board's pose in a head's axes. The side nearest the top of the image is the board's top."""
    rays = compute_directions(camera, view.points_px)
    if np.isnan(rays).any():
        raise DmsError("the board extends outside the lens's calibrated area. Move it towards the center.")
    if compute_angles_between_deg(rays[:, None], rays).max() < _MIN_BOARD_SIZE_DEG:
        raise DmsError("the board is too small in the image to measure its angle. Bring it closer.")
    board_to_camera, position = view.solve_pose(camera)
    points = view.board_points @ board_to_camera.T + position
    ray_errors_deg = compute_angles_between_deg(rays, points / np.linalg.norm(points, axis=1, keepdims=True))
    if ray_errors_deg.mean() > _MAX_RAY_ERROR_DEG:
        raise DmsError("the board does not look flat through this lens. Flatten it, or calibrate the lens again.")
    if board_to_camera[:, 2] @ position < 0:  # its corners were numbered as if from behind
        board_to_camera = board_to_camera @ rotation.make_x_rotation(math.pi)
    return PoseObservation(
        board_to_camera @ _compute_upright_rotation(board_to_camera), landmarks.compute_bounding_box(view.points_px)
    )


def observe_head(face: Face) -> PoseObservation:
    return PoseObservation(face.rotation, face.box)


def compute_mount(forward_to_camera: Floats, method: MountMethod, head_to_camera: Floats | None = None) -> Mount:
    """Compute the mount from the rotation of a board or head that faces straight ahead.

    A board cannot show that the camera is rolled by a multiple of 90°. `head_to_camera`, a head in any pose, resolves
    that ambiguity.
    """
    camera_to_vehicle = forward_to_camera.T
    if head_to_camera is not None:
        camera_to_vehicle = _compute_upright_rotation(camera_to_vehicle @ head_to_camera) @ camera_to_vehicle
    if (off_axis_deg := rotation.compute_off_axis_deg(camera_to_vehicle)) > _MAX_OFF_AXIS_DEG:
        raise DmsError(
            f"the {method} faces {off_axis_deg:.0f}° away from the camera's axis. {POSITIONING_INSTRUCTIONS[method]}"
        )
    yaw_deg, pitch_deg, roll_deg = (round(angle, 2) for angle in rotation.to_vss_deg(camera_to_vehicle))
    return Mount(yaw_deg, pitch_deg, roll_deg, method)


def measure_steady_pose(
    frames: Iterable[Frame],
    observe_pose: Callable[[Image], PoseObservation | None],
    method: MountMethod,
    start_delay_s: float | None,
) -> PoseObservation:
    """Return the mean pose over the first steady second of `frames`, or over still images that agree.

    `start_delay_s` is None for a recording. For a live camera, measuring starts after it and then times out.
    """
    steady_pose_detector = SteadyPoseDetector()
    observations: list[PoseObservation] = []
    t_s = 0.0
    last_error = None
    for image, t_s in frames:
        if start_delay_s is not None and t_s < start_delay_s:
            continue
        if start_delay_s is not None and t_s > start_delay_s + MEASUREMENT_TIMEOUT_S:
            break
        try:
            observation = observe_pose(image)
        except DmsError as error:  # the next frame may be usable
            observation = None
            last_error = error
        if steady_pose := steady_pose_detector.add_observation(t_s, observation):
            return steady_pose
        if observation:
            observations.append(observation)
    if observations and t_s < STEADY_DURATION_S and (steady_pose := average_if_steady(observations)):
        return steady_pose
    raise last_error or DmsError(
        f"{describe_unsteady_pose(method, bool(observations))} {POSITIONING_INSTRUCTIONS[method]}"
    )


def describe_unsteady_pose(method: MountMethod, was_detected: bool) -> str:
    return f"the {method} was never still for one second." if was_detected else f"no {method} was found."


def _compute_upright_rotation(rotation_matrix: Floats) -> Floats:
    """Return the rotation about z, by a multiple of 90°, that brings `rotation_matrix` nearest to upright."""
    return rotation.make_z_rotation(-round(rotation.compute_twist_rad(rotation_matrix) / (math.pi / 2)) * math.pi / 2)
