"""The exact labels of a posed figure, as a camera sees it."""

from dataclasses import dataclass

import cv2
import numpy as np

from dms_simulation import meshes
from dms_simulation.head.topology import HeadTopology
from dms_simulation.rendering.masks import Masks, Region
from dms_simulation.scene.figure import PosedFigure
from dms_simulation.scene.viewpoint import Viewpoint
from dms_simulation.spatial import (
    convert_angles_to_direction,
    convert_direction_to_angles,
    normalize_vectors,
    transform_points,
)
from edge.array_types import Floats
from edge.geometry import rotation
from edge.geometry.landmarks import compute_bounding_box

# A feature that is foreshortened to less than this fraction of its frontal area counts as partly hidden.
_MIN_PROJECTED_FRACTION = 0.3


@dataclass(frozen=True, eq=False)
class FaceGeometry:
    """Pairs give the image-left eye of an upright face first."""

    points_px: Floats
    """(68, 2) in iBUG's convention: the jaw follows the visible outline."""
    fixed_points_px: Floats
    """(68, 2) with the jaw at fixed vertices, as in AFLW2000."""
    irises_px: Floats
    """(2, 2) the centres of the pupils as they appear through the corneas."""
    view_rotation: Floats
    """Head to camera, relative to the line of sight to the centre of the points' box."""
    gaze_deg: tuple[float, float]
    """Yaw and pitch from the line of sight to the eyes; positive is image-right and up."""
    position_mm: Floats
    """The point midway between the eyes, in camera axes."""


@dataclass(frozen=True)
class Visibility:
    """Fractions from 0 to 1."""

    eyes: tuple[float, float]
    """Of the eyelids and whatever lies between them, so a closed eye can be fully visible."""
    irises: tuple[float, float]
    """Of each iris, which the eyelids and lashes hide too."""
    mouth: float


def measure_geometry(topology: HeadTopology, figure: PosedFigure, viewpoint: Viewpoint) -> FaceGeometry:
    positions = figure.head_vertices[:, meshes.POSITION]
    camera_in_head = transform_points(np.linalg.inv(figure.head_to_vehicle), viewpoint.position_mm)
    jaw = _find_jaw_outline(figure.head_vertices[topology.jaw_paths], camera_in_head)
    head_points = transform_points(figure.head_to_vehicle, np.concatenate([positions[topology.landmarks], jaw]))
    pupils = [eyeball.locate_apparent_pupil(viewpoint.position_mm) for eyeball in figure.eyeballs]
    fixed_px, jaw_px, irises_px = np.split(viewpoint.project_points(np.concatenate([head_points, pupils])), [68, 85])
    points_px = np.concatenate([jaw_px, fixed_px[17:]])

    box_center_px = compute_bounding_box(points_px).reshape(2, 2).mean(axis=0)
    face_view = rotation.align_z_to_ray(*viewpoint.camera.unproject_points(box_center_px)[0])
    position_mm = transform_points(viewpoint.vehicle_to_camera, figure.head_to_vehicle[:3, 3])
    eye_view = rotation.align_z_to_ray(*position_mm[:2] / position_mm[2])
    gaze_direction = convert_angles_to_direction(*figure.pose.gaze_deg) @ viewpoint.camera_to_vehicle @ eye_view
    return FaceGeometry(
        points_px=points_px,
        fixed_points_px=fixed_px,
        irises_px=irises_px,
        view_rotation=face_view.T @ viewpoint.camera_to_vehicle.T @ figure.pose.head_rotation,
        gaze_deg=convert_direction_to_angles(gaze_direction),
        position_mm=position_mm,
    )


def _find_jaw_outline(path_vertices: meshes.Vertices, camera_in_head: Floats) -> Floats:
    """Move each jaw point that faces away from the camera along its path, to where the surface is seen edge-on."""
    positions = path_vertices[..., meshes.POSITION]
    facing = (path_vertices[..., meshes.NORMAL] * normalize_vectors(camera_in_head - positions)).sum(axis=-1)
    is_facing = facing > 0
    after = np.where(is_facing.any(axis=1), is_facing.argmax(axis=1), facing.shape[1] - 1)
    before, rows = np.maximum(after - 1, 0), np.arange(len(facing))
    fraction = np.clip(-facing[rows, before] / np.maximum(facing[rows, after] - facing[rows, before], 1e-6), 0, 1)
    return positions[rows, before] + fraction[:, None] * (positions[rows, after] - positions[rows, before])


def measure_visibility(topology: HeadTopology, figure: PosedFigure, viewpoint: Viewpoint, masks: Masks) -> Visibility:
    """Divide each feature's area in the rendered masks by the area that it would have if nothing hid it."""
    is_feature = masks.regions >= Region.MOUTH
    regions = masks.regions[is_feature]
    areas_px, areas_with_lashes_px = (
        np.bincount(regions, clarity[is_feature], len(Region)) / (255 * masks.scale**2)
        for clarity in (masks.clarity, masks.clarity_with_lashes)
    )
    distance_mm = np.linalg.norm(figure.head_to_vehicle[:3, 3] - viewpoint.position_mm)
    # A square of 1 mm that faces the camera at the eyes gives the lens's local scale.
    square = np.array([[0, 0, 0], [1.0, 0, 0], [0, 1.0, 0]])
    x, y, z = transform_points(viewpoint.vehicle_to_camera, figure.head_to_vehicle[:3, 3]) / distance_mm
    square = square @ (viewpoint.camera_to_vehicle @ rotation.align_z_to_ray(x / z, y / z)).T
    corner_px, *edges_px = viewpoint.project_points(figure.head_to_vehicle[:3, 3] + square)
    px_per_mm2 = abs(float(np.linalg.det(np.array(edges_px) - corner_px)))

    unoccluded_px = []
    for contour in topology.feature_contours:
        points = contour.get_points(figure.head_vertices[:, meshes.POSITION])
        projected_px = _measure_hull_area(viewpoint.project_points(transform_points(figure.head_to_vehicle, points)))
        unoccluded_px.append(
            max(projected_px, _MIN_PROJECTED_FRACTION * px_per_mm2 * _measure_hull_area(points[:, :2]))
        )
    iris_px = np.pi * figure.appearance.eyes.limbus_radius_mm**2 * px_per_mm2
    left_eye, right_eye, mouth = np.minimum(
        np.r_[areas_px[Region.LEFT_EYELIDS :].reshape(-1, 2).sum(axis=0), areas_px[Region.MOUTH]] / unoccluded_px, 1
    ).tolist()
    left_iris, right_iris = np.minimum(
        areas_with_lashes_px[Region.LEFT_IRIS :].reshape(-1, 2).sum(axis=0) / iris_px, 1
    ).tolist()
    return Visibility((left_eye, right_eye), (left_iris, right_iris), mouth)


def _measure_hull_area(points: Floats) -> float:
    return cv2.contourArea(cv2.convexHull(points.astype(np.float32)))
