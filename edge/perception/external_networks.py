"""Networks that predict only landmarks or only pose.

They have no confidence output, so the face network still verifies and tracks the face.
"""

from collections.abc import Callable, Sequence

import numpy as np

from edge.array_types import Floats, Image
from edge.bundle.manifest import ExternalEntry, Model
from edge.bundle.sessions import SessionOpener
from edge.geometry import landmarks, rotation
from edge.geometry.crop import Crop
from edge.perception.face_network import POINTS_OUTPUT, ROTATION_6D_OUTPUT
from edge.perception.network import Network

INVERSE_6D_OUTPUT = "inverse_rotation_6d_in_crop"
AFLW_ANGLES_OUTPUT = "aflw_degrees_in_crop"
VSS_ANGLES_OUTPUT = "vss_degrees_in_crop"

# Maps each output meaning to its value count, and to the function that converts the values to a rotation matrix.
ROTATION_DECODERS: dict[str, tuple[int, Callable[[Sequence[float]], Floats]]] = {
    ROTATION_6D_OUTPUT: (6, rotation.from_6d),
    INVERSE_6D_OUTPUT: (6, lambda values: rotation.from_6d(values).T),
    AFLW_ANGLES_OUTPUT: (3, lambda angles: rotation.from_aflw_deg(*angles)),
    VSS_ANGLES_OUTPUT: (3, lambda angles: rotation.from_vss_deg(*angles)),
}


class _ExternalNetwork:
    def __init__(
        self, model: Model[ExternalEntry], open_session: SessionOpener, meaning: str, shape: tuple[int, ...]
    ) -> None:
        self._entry = model.entry
        self._network = Network(model, open_session, 1, {meaning: shape})

    def _run_on_face(self, image: Image, face_box: Crop) -> tuple[Crop, Floats | None]:
        """Return the input crop and the output values. The values are None if any of them is not finite."""
        crop = face_box.make_subcrop(0, 0, self._entry.crop_margin)
        pixels = crop.extract_pixels(image, self._entry.input.width_px, self._entry.input.is_color)
        values = self._network.run(pixels)[0][0]
        return crop, values if np.isfinite(values).all() else None


class LandmarkNetwork(_ExternalNetwork):
    def __init__(self, model: Model[ExternalEntry], open_session: SessionOpener) -> None:
        super().__init__(model, open_session, POINTS_OUTPUT, (1, landmarks.LANDMARK_COUNT, 2))

    def predict_points_px(self, image: Image, face_box: Crop) -> Floats | None:
        crop, points = self._run_on_face(image, face_box)
        return None if points is None else crop.to_image(points)


class PoseNetwork(_ExternalNetwork):
    def __init__(self, model: Model[ExternalEntry], open_session: SessionOpener) -> None:
        meaning = next(
            (meaning for meaning in model.entry.outputs.values() if meaning in ROTATION_DECODERS), ROTATION_6D_OUTPUT
        )
        value_count, self._decode_rotation = ROTATION_DECODERS[meaning]
        super().__init__(model, open_session, meaning, (1, value_count))

    def predict_view_rotation(self, image: Image, face_box: Crop) -> Floats | None:
        crop, values = self._run_on_face(image, face_box)
        if values is None:
            return None
        return rotation.make_z_rotation(crop.roll_rad) @ self._decode_rotation(values.tolist())
