"""Converts the output of each method under test to a common `Prediction` type."""

import math
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from dms_common.face_mesh.client import FaceMeshClient, compute_head_axes
from dms_common.labels import read_label_file
from edge import DmsError, Face, FaceTracker
from edge.array_types import Floats, Image
from edge.geometry import landmarks, rotation
from edge.geometry.camera import Camera
from edge.geometry.position import PnpSolver

EYES_CLOSED_THRESHOLD = 0.5


class Prediction(NamedTuple):
    """One predicted face. A field that the method does not output is None, and is not scored."""

    box: Floats | None
    """If None, the prediction is assumed to be of the labelled face."""
    points_px: Floats | None = None
    view_rotation: Floats | None = None
    eyes_closed: bool | None = None
    pose_error_deg: float | None = None

    @classmethod
    def from_face(cls, face: Face) -> "Prediction":
        eyes_closed = sum(face.eyes_closed) / 2 >= EYES_CLOSED_THRESHOLD
        return cls(face.box, face.landmarks, face.view_rotation, eyes_closed, face.pose_error_deg)


def convert_faces(faces: list[Face]) -> list[Prediction]:
    return [Prediction.from_face(face) for face in faces]


def predict_with_pnp(face: Face, image: Image, solver: PnpSolver) -> Prediction:
    """Return the pose that PnP computes from the landmarks of `face`, instead of the network's pose."""
    camera = Camera.from_default_fov(image.shape[1], image.shape[0])
    head_to_camera = solver.solve_rotation(camera, face.landmarks, face.rotation)
    return Prediction(face.box, view_rotation=face.view_rotation @ face.rotation.T @ head_to_camera)


def predict_on_rotated_image(tracker: FaceTracker, image: Image, angle_deg: float) -> list[Prediction]:
    """Detect faces in `image` rotated clockwise by `angle_deg`, and return them in the original image's coordinates.

    The rotated image is enlarged and padded with black, so that nothing is cropped.
    """
    roll_rotation = rotation.make_z_rotation(math.radians(angle_deg))
    rotation_2d = roll_rotation[:2, :2]
    size_px = np.array(image.shape[1::-1])
    rotated_size_px = np.ceil(np.abs(rotation_2d) @ size_px - 1e-6).astype(int)
    translation_px = (rotated_size_px - 1) / 2 - rotation_2d @ (size_px - 1) / 2
    rotated_image = cv2.warpAffine(image, np.c_[rotation_2d, translation_px], rotated_size_px.tolist())
    faces = [
        replace(
            face,
            landmarks=(face.landmarks - translation_px) @ rotation_2d,
            view_rotation=roll_rotation.T @ face.view_rotation,
        )
        for face in tracker.detect(rotated_image)
    ]
    return convert_faces(faces)


def predict_with_mediapipe(face_mesh: FaceMeshClient, image: Image) -> list[Prediction]:
    """Return boxes and poses without landmarks, because the mesh's vertices do not coincide with iBUG's points."""
    return [
        Prediction(landmarks.compute_bounding_box(mesh[:, :2]), view_rotation=rotation.from_6d(compute_head_axes(mesh)))
        for mesh in face_mesh.find_meshes(image)
    ]


def read_predictions(path: Path, image_names: set[str]) -> dict[str, list[Prediction]]:
    """Return the predictions in `path` by image name. The file has the labels.jsonl format, with one row per face.

    Raise DmsError if it predicts a face in none of `image_names`.
    """
    predictions = defaultdict(list)
    for row in read_label_file(path):
        if row.no_face:
            continue
        points_px = None if row.points is None else np.array(row.points)
        box = np.array(row.box) if row.box else None
        if box is None and points_px is not None:
            box = landmarks.compute_bounding_box(points_px)
        view_rotation = rotation.from_aflw_deg(*row.pose) if row.pose else None
        predictions[row.image].append(Prediction(box, points_px, view_rotation, row.eyes_closed))
    if image_names.isdisjoint(predictions):
        raise DmsError(
            f"{path}: no `image` value matches an image of the dataset; expected names such as {min(image_names)!r}."
        )
    return predictions
