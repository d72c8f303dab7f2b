"""Predicts each eye's closure, visibility and iris center from the full-resolution image."""

from typing import NamedTuple

import numpy as np

from edge.array_types import Floats, Image
from edge.bundle.manifest import EyesEntry, Model
from edge.bundle.sessions import SessionOpener
from edge.geometry import landmarks
from edge.geometry.crop import Crop
from edge.perception.face_network import FacePrediction
from edge.perception.network import Network, sigmoid

EYE_STATE_OUTPUT = "closed_logit_visible_logit_iris_in_crop_units"

# Visibility falls from 1 to 0 between these sines of the yaw, as an eye becomes too oblique to classify.
# From 42° to 52°, the nose occludes the far eye.
_FAR_EYE_FADE_SINES = (0.669, 0.788)
# From 50° to 60°, the iris of the near eye moves into its corner, and the eye appears closed.
_NEAR_EYE_FADE_SINES = (0.766, 0.866)


class EyePrediction(NamedTuple):
    """Each field gives the image-left eye first. `closed` and `visible` are probabilities."""

    closed: tuple[float, float]
    visible: tuple[float, float]
    irises_px: Floats


class EyeNetwork:
    def __init__(self, model: Model[EyesEntry], open_session: SessionOpener) -> None:
        self._size_px = model.entry.input.width_px
        self._side_ratio = model.entry.crop_side_in_face
        self._network = Network(model, open_session, 2, {EYE_STATE_OUTPUT: (2, 4)})

    def predict_eyes(self, image: Image, prediction: FacePrediction) -> EyePrediction:
        crops = make_eye_crops(prediction.next_crop, prediction.points_px, self._side_ratio)
        (states,) = self._network.run(np.array([crop.extract_pixels(image, self._size_px) for crop in crops]))
        left, right = states.tolist()
        # This is positive when the image-right eye is nearer. It is measured along the line through the eyes,
        # so it does not depend on the roll of the head or the camera.
        yaw_sine = -prediction.view_rotation.item(2, 0)
        return EyePrediction(
            (sigmoid(left[0]), sigmoid(right[0])),
            (
                min(sigmoid(left[1]), _compute_geometric_visibility(image, crops[0], yaw_sine)),
                min(sigmoid(right[1]), _compute_geometric_visibility(image, crops[1], -yaw_sine)),
            ),
            np.array((crops[0].to_image_point(left[2], left[3]), crops[1].to_image_point(right[2], right[3]))),
        )

    def predict_closed_probability(self, eye_image: Image) -> float:
        """Classify an image that shows only one eye."""
        pixels = make_whole_image_crop(eye_image).extract_pixels(eye_image, self._size_px)
        return sigmoid(self._network.run(np.array([pixels, pixels]))[0][0, 0])


def make_whole_image_crop(image: Image) -> Crop:
    height, width = image.shape[:2]
    return Crop((width - 1) / 2, (height - 1) / 2, 0.95 * min(width, height))


def make_eye_crops(face_crop: Crop, points_px: Floats, side_ratio: float) -> list[Crop]:
    """Return a crop per eye, `side_ratio` times the size of `face_crop`. An eye's own width varies with yaw."""
    side_px = face_crop.side_px * side_ratio
    return [
        Crop(x, y, side_px, face_crop.roll_rad, face_crop.distortion)
        for x, y in landmarks.compute_eye_centers(points_px).tolist()
    ]


def _compute_geometric_visibility(image: Image, eye: Crop, yaw_sine: float) -> float:
    """Return an upper bound on the visibility of `eye`, from its position and the head's yaw alone.

    `yaw_sine` is positive if this eye is the farther one from the camera.
    """
    border_px = 0.05 * eye.side_px
    if not (border_px < eye.x_px < image.shape[1] - border_px and border_px < eye.y_px < image.shape[0] - border_px):
        return 0.0
    start, end = _FAR_EYE_FADE_SINES if yaw_sine > 0 else _NEAR_EYE_FADE_SINES
    return max(0.0, (end - abs(yaw_sine)) / (end - start))
