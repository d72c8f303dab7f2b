"""The lens models. Parameters are fx, fy, cx, cy and then OpenCV's distortion coefficients."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from edge.array_types import Floats
from edge.geometry.camera import Camera


class LensProjection(NamedTuple):
    points_px: Floats  # (n, 2)
    parameter_jacobian: Floats  # (n, 2, parameters)
    point_jacobian: Floats  # (n, 2, 3)


@dataclass(frozen=True)
class LensModel:
    name: str
    ros_name: str
    # These far exceed real lenses' coefficients, so they only affect coefficients that the views leave unconstrained.
    coefficient_prior_stds: tuple[float, ...]

    @property
    def fisheye(self) -> bool:
        return self.ros_name == "equidistant"

    def make_undistorted_parameters(self, focal_and_center_px: Floats) -> Floats:
        return np.r_[focal_and_center_px, np.zeros(len(self.coefficient_prior_stds))]

    def make_camera(self, parameters: Floats, size_px: tuple[int, int]) -> Camera:
        return Camera(
            "the new calibration", *size_px, _build_camera_matrix(parameters), parameters[4:].copy(), self.fisheye
        )

    def project(self, parameters: Floats, points: Floats) -> LensProjection:
        """Project (n, 3) `points` in camera axes, through the same OpenCV model that the device inverts."""
        arguments = points.reshape(-1, 1, 3), np.zeros(3), np.zeros(3), _build_camera_matrix(parameters), parameters[4:]
        points_px, jacobian = cv2.fisheye.projectPoints(*arguments) if self.fisheye else cv2.projectPoints(*arguments)
        derivatives = np.asarray(jacobian, float).reshape(len(points), 2, -1)
        # With no rotation, the derivative by translation is the derivative by the point.
        parameter_columns, translation_columns = (
            (slice(0, 8), slice(11, 14)) if self.fisheye else (slice(6, None), slice(3, 6))
        )
        return LensProjection(
            np.reshape(points_px, (-1, 2)), derivatives[..., parameter_columns], derivatives[..., translation_columns]
        )


PINHOLE = LensModel("pinhole", "plumb_bob", (2, 2, 0.1, 0.1, 2))
FISHEYE = LensModel("fisheye", "equidistant", (1, 1, 1, 1))
RATIONAL = LensModel("rational", "rational_polynomial", (2, 2, 0.1, 0.1, 2, 2, 2, 2))
LENS_MODELS = {model.name: model for model in (PINHOLE, FISHEYE, RATIONAL)}  # a tie selects the earlier model


def get_lens_model(camera: Camera) -> LensModel:
    return next(model for model in LENS_MODELS.values() if model.ros_name == camera.distortion_model)


def compute_directions(camera: Camera, points_px: Floats) -> Floats:
    """Return (n, 3) unit rays as the device computes them, with NaN where the lens model is not invertible."""
    rays = np.c_[camera.unproject_points(points_px), np.ones(len(points_px))]
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    (fx, _, cx), (_, fy, cy), _ = camera.matrix.tolist()
    reprojected_px = get_lens_model(camera).project(np.r_[fx, fy, cx, cy, camera.distortion], rays).points_px
    return np.where(np.linalg.norm(reprojected_px - points_px, axis=1, keepdims=True) < 0.25, rays, np.nan)


def compute_angles_between_deg(first: Floats, second: Floats) -> Floats:
    """Return the angles between the unit vectors `first` and `second`, which lie along the last axis."""
    return np.degrees(np.arccos(np.clip((first * second).sum(axis=-1), -1, 1)))


def _build_camera_matrix(parameters: Floats) -> Floats:
    fx, fy, cx, cy = parameters[:4]
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
