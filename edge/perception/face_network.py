"""Predicts landmarks, rotation and confidence from one crop."""

import math
from typing import NamedTuple

from edge.array_types import Floats, Image
from edge.bundle.manifest import FaceEntry, Model
from edge.bundle.sessions import SessionOpener
from edge.geometry import landmarks, rotation
from edge.geometry.crop import Crop
from edge.perception.network import Network, sigmoid

# The output meanings, as a manifest names them.
POINTS_OUTPUT = "ibug68_points_in_crop_units"
ROTATION_6D_OUTPUT = "rotation_6d_in_crop"
FACE_LOGIT_OUTPUT = "face_logit"
LOG_ERROR_OUTPUT = "log_of_rotation_error_in_degrees"  # optional
OUTPUTS = {POINTS_OUTPUT: (1, landmarks.LANDMARK_COUNT, 2), ROTATION_6D_OUTPUT: (1, 6), FACE_LOGIT_OUTPUT: (1, 1)}
_MAX_LOG_ERROR = math.log(180)


class FacePrediction(NamedTuple):
    confidence: float
    points_px: Floats
    view_rotation: Floats
    next_crop: Crop  # the ideal crop for `points_px`
    crop_error: float  # the distance from the input crop to `next_crop`, approximately in crop sides
    pose_error_deg: float | None = None  # the network's estimate of its own rotation error


class FaceNetwork:
    def __init__(self, model: Model[FaceEntry], open_session: SessionOpener) -> None:
        self._size_px = model.entry.input.width_px
        self._margin = model.entry.crop_margin
        optional_outputs = {LOG_ERROR_OUTPUT: (1, 1)} if LOG_ERROR_OUTPUT in model.entry.outputs.values() else {}
        self._network = Network(model, open_session, 1, OUTPUTS | optional_outputs)

    def predict_face(self, image: Image, crop: Crop) -> FacePrediction:
        points, rotation_6d, logit, *log_error = self._network.run(crop.extract_pixels(image, self._size_px))
        error_deg = math.exp(min(log_error[0].item(), _MAX_LOG_ERROR)) if log_error else None
        return decode_prediction(crop, points[0], rotation_6d[0], logit[0], self._margin, error_deg)


def decode_prediction(
    crop: Crop, points: Floats, rotation_6d: Floats, logit: Floats, margin: float, error_deg: float | None = None
) -> FacePrediction:
    """Convert the network's outputs for `crop` to image coordinates."""
    rotation_in_crop = rotation.rows_from_6d(rotation_6d.tolist())
    points = points.astype(float)
    ideal_crop = Crop.from_points(points, rotation.compute_rows_twist_rad(rotation_in_crop), margin)
    # These are in the units of `crop`, as `points` is.
    x, y = ideal_crop.x_px, ideal_crop.y_px
    side = ideal_crop.side_px
    roll_rad = ideal_crop.roll_rad
    return FacePrediction(
        sigmoid(logit.item()),
        crop.to_image(points),
        rotation.apply_roll(rotation_in_crop, crop.roll_rad),
        crop.make_subcrop(x, y, side, roll_rad),
        math.hypot(x, y, (side - 1) / 2, roll_rad / 3),
        error_deg,
    )
