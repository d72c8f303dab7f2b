"""The tracker's result for one face in one image."""

from dataclasses import dataclass
from typing import Literal

from edge.array_types import Floats
from edge.geometry import landmarks, rotation

EyeState = Literal["open", "closed", "unseen"]


@dataclass(frozen=True, slots=True, eq=False)
class Face:
    """Camera axes are x right, y down and z forward. Pairs give the image-left eye first."""

    landmarks: Floats
    """The (68, 2) landmarks in pixels, in iBUG order."""
    rotation: Floats
    """The (3, 3) head-to-camera rotation. The identity faces the lens along the optical axis."""
    view_rotation: Floats
    """The rotation relative to the line of sight to the face, which is what datasets label."""
    position_mm: Floats
    """The (3,) midpoint between the eyes, in camera axes."""
    confidence: float
    """The probability that this is a face."""
    eyes_closed: tuple[float, float]
    """The probability that each eye is closed. It is valid only while that eye is visible."""
    eyes_visible: tuple[float, float]
    """The probability that each eye is visible enough to classify."""
    irises: Floats
    """The (2, 2) iris centers in pixels. Each is valid only while that eye is visible and open."""
    vehicle_rotation: Floats | None = None
    """The corrected (3, 3) head-to-vehicle rotation, or None without a mount or a correction.

    The identity faces straight ahead.
    """
    pose_error_deg: float | None = None
    """The expected rotation error, or None if the models do not estimate it."""

    @property
    def box(self) -> Floats:
        """The bounding box of the landmarks in pixels: x0, y0, x1, y1."""
        return landmarks.compute_bounding_box(self.landmarks)

    @property
    def angles_deg(self) -> tuple[float, float, float]:
        """Yaw, pitch and roll of `rotation`: positive is the driver's left, up, and leaning right."""
        return rotation.to_vss_deg(self.rotation)

    @property
    def vehicle_angles_deg(self) -> tuple[float, float, float] | None:
        """Yaw, pitch and roll of `vehicle_rotation`."""
        return None if self.vehicle_rotation is None else rotation.to_vss_deg(self.vehicle_rotation)

    @property
    def eye_states(self) -> tuple[EyeState, EyeState]:
        """The state of each eye, from `eyes_closed` and `eyes_visible` with a threshold of 0.5."""
        left_closed, right_closed = self.eyes_closed
        left_visible, right_visible = self.eyes_visible
        return _classify_eye(left_closed, left_visible), _classify_eye(right_closed, right_visible)


def _classify_eye(closed_probability: float, visible_probability: float) -> EyeState:
    # Every comparison with NaN is false, so NaN gives "unseen".
    if visible_probability >= 0.5:
        if closed_probability < 0.5:
            return "open"
        if closed_probability >= 0.5:
            return "closed"
    return "unseen"
