"""Tracking the driver's face from frame to frame."""

import logging
import math
from numbers import Real
from os import PathLike
from pathlib import Path

import numpy as np

from edge.array_types import Floats, Image
from edge.autotune.selection import AUTO, open_selected_backends
from edge.backends import BackendName
from edge.bundle.manifest import load_bundle
from edge.bundle.sessions import Precision
from edge.errors import DmsError
from edge.face import Face
from edge.geometry.camera import ASSUMED_FIELD_OF_VIEW_DEG, Camera
from edge.geometry.crop import Crop
from edge.geometry.pose import Pose, to_camera_rotation
from edge.geometry.rotation import compute_twist_rad
from edge.perception.face_finder import FaceMeasurement
from edge.profiles.lookup import drop_mismatched_correction, get_pose_model_checksums
from edge.profiles.profile import Profile, read_profile
from edge.tracking.driver_selector import DriverChoice, DriverSelector
from edge.tracking.pose_filter import DEFAULT_FILTER, DEFAULT_WINDOW, PoseFilter
from edge.tracking.view_shift import ViewReference

log = logging.getLogger(__name__)

MAX_IMAGE_SIDE_PX = 16_384
# If the caller has not called `review` this long after it was due, `update` does it.
_REVIEW_GRACE_S = 0.5

_UNCALIBRATED_CONSEQUENCE = "distances and off-centre angles are approximate"


class FaceTracker:
    """Finds and tracks a driver's face. Use one for each camera, from one thread at a time.

    `camera` is a camera profile or its path, and `models` a model bundle's path. `backend` is "auto",
    "onnxruntime" or "tensorrt", and `precision` is "auto", "fp32", "fp16" or "int8". `filter` is
    "moving-average" (over `window` frames), "one-euro", "kalman" or "none". `seat` is the side of
    the vehicle where the driver sits, "left" or "right". `identity` loads the network that `embedding` needs.
    `threads` is the number of CPU threads for each network.
    """

    def __init__(
        self,
        camera: str | PathLike[str] | Profile | None = None,
        models: str | PathLike[str] | None = None,
        backend: str = AUTO,
        *,
        precision: str = AUTO,
        filter: str = DEFAULT_FILTER,
        window: int = DEFAULT_WINDOW,
        seat: str | None = None,
        identity: bool = False,
        threads: int = 1,
    ) -> None:
        self._filter = PoseFilter(filter, window)
        self.selector = DriverSelector(seat, None)
        profile = _load_profile(camera)
        bundle = load_bundle(None if models is None else Path(models), identity=identity)
        self._sessions, self._finder = open_selected_backends(bundle, backend, precision, threads)
        self._pose_model_checksums = get_pose_model_checksums(bundle)
        self._crop: Crop | None = None
        self._view_reference: ViewReference | None = None
        self._tracked_shape: tuple[int, ...] = ()
        self._missed_frame_count = 0
        self.profile = profile

    @property
    def profile(self) -> Profile | None:
        """The camera profile in use, without a correction that was fitted with other models.

        Assign a profile, its path or None. That resets the track.
        """
        return self._profile

    @profile.setter
    def profile(self, camera: str | PathLike[str] | Profile | None) -> None:
        profile = _load_profile(camera)
        if profile and not profile.camera.measured:
            log.warning("the lens in %s was never measured, so %s", profile.camera.name, _UNCALIBRATED_CONSEQUENCE)
        self._profile = drop_mismatched_correction(profile, self._pose_model_checksums) if profile else None
        self._camera: Camera | None = None
        self.seat = self.selector.side

    @property
    def seat(self) -> str | None:
        """The driver's side of the vehicle: the profile's, or else the one given. Assigning it resets the track."""
        return self._profile.driver.side if self._profile and self._profile.driver else self.selector.side

    @seat.setter
    def seat(self, side: str | None) -> None:
        self.selector = DriverSelector(side, self._profile.driver if self._profile else None)
        self.reset()

    @property
    def driver_choice(self) -> DriverChoice:
        """What the choice of driver rests on, or "ambiguous" while it is in doubt."""
        return self.selector.driver_choice

    @property
    def backends(self) -> dict[str, tuple[BackendName, Precision]]:
        """The backend and the precision of each network, by role."""
        return {role: (backend, precision) for role, (backend, precision) in self._sessions.configs.items()}

    def update(self, image: Image, t: float) -> Face | None:
        """Return the driver's face in a BGR or grey video frame taken at `t` seconds, or None if it is not found."""
        camera = self._get_camera(image)
        t_s = check_timestamp(t)
        if image.shape[:2] != self._tracked_shape:
            self.reset()
            self._tracked_shape = image.shape[:2]
        measurement = self._crop and self._finder.track_face(image, camera, self._crop)
        if not measurement and not (measurement := self._acquire_driver(image, camera, t_s)):
            return None
        self._crop = measurement.prediction.next_crop
        self.selector.record_tracked(self._crop, camera, t_s)
        if self.selector.is_review_due(_REVIEW_GRACE_S):
            measurement = self._review_driver(image, camera) or measurement
        return self._build_face(measurement, self._filter.update(measurement.pose, t_s))

    def review(self, image: Image) -> None:
        """Search the latest frame of `update` for other faces, and change to one that is more likely the driver's.

        `update` does this itself when it is overdue. Calling it between frames keeps that cost out of `update`.
        """
        self._review_driver(image, self._get_camera(image))

    def detect(self, image: Image) -> list[Face]:
        """Return every face in a still image, the most likely driver first. It neither uses nor changes the track."""
        camera = self._get_camera(image)
        measurements = self._finder.find_faces(image, camera) or self._finder.find_faces(image, camera, mirrored=True)
        measurements.sort(key=lambda each: not self.selector.is_in_allowed_region(each.prediction.next_crop, camera))
        return [self._build_face(measurement, measurement.pose) for measurement in measurements]

    def embedding(self, image: Image, face: Face) -> Floats:
        """Return a unit vector that is near those of other images of the same person. It is biometric data."""
        if self._finder.embedder is None:
            raise DmsError("the identity network is not loaded. Create the tracker with identity=True.")
        box = Crop.from_points(face.landmarks, compute_twist_rad(face.view_rotation), 1.0)
        view = self._get_camera(image).compute_local_view(box.x_px, box.y_px, box.side_px / 2)
        return self._finder.embedder.compute_embedding(image, box.with_distortion(view[1]) if view else box)

    def reset(self) -> None:
        """Discard the track and the driver's seat, as before another video."""
        self._crop = None
        self._filter.reset()
        self.forget_seat()

    def forget_seat(self) -> None:
        """Keep the track, but accept any face once it is lost."""
        self._missed_frame_count = 0
        self._view_reference = None
        self.selector.reset()

    def close(self) -> None:
        """Release the GPU now. Otherwise that happens when the tracker is garbage-collected, or at exit."""
        self._sessions.close()

    def _acquire_driver(self, image: Image, camera: Camera, t_s: float) -> FaceMeasurement | None:
        self._crop = None
        self._filter.reset()
        if self._missed_frame_count:
            measurements = self._finder.reacquire_faces(image, camera, self._missed_frame_count)
        else:
            measurements = self._finder.find_faces(image, camera)
        self._missed_frame_count = 0 if measurements else self._missed_frame_count + 1
        crops = [measurement.prediction.next_crop for measurement in measurements]
        if self._view_reference and (shift_px := self._view_reference.find_shift_px(image, crops)):
            self.selector.translate_positions(*shift_px)
            self._view_reference = None
        index = self.selector.select_driver(crops, camera, t_s)
        if index is None:
            return None
        self._view_reference = ViewReference(image, crops[index])
        return measurements[index]

    def _review_driver(self, image: Image, camera: Camera) -> FaceMeasurement | None:
        """Return the face that the track has moved to, or None if it stays."""
        if self._crop is None:
            return None
        measurements = self._finder.find_faces(image, camera)
        index = self.selector.review_driver([measurement.prediction.next_crop for measurement in measurements], camera)
        if index is not None:
            self._crop = measurements[index].prediction.next_crop
            self._filter.reset()
        self._view_reference = ViewReference(image, self._crop)
        return None if index is None else measurements[index]

    def _build_face(self, measurement: FaceMeasurement, pose: Pose) -> Face:
        prediction, _, eyes = measurement
        head_to_camera = to_camera_rotation(pose.view_rotation, pose.ray)
        return Face(
            landmarks=prediction.points_px,
            rotation=head_to_camera,
            view_rotation=pose.view_rotation,
            position_mm=pose.position_mm,
            confidence=prediction.confidence,
            eyes_closed=eyes.closed,
            eyes_visible=eyes.visible,
            irises=eyes.irises_px,
            pose_error_deg=prediction.pose_error_deg,
            vehicle_rotation=self._profile.to_vehicle_rotation(head_to_camera) if self._profile else None,
        )

    def _get_camera(self, image: Image) -> Camera:
        """Validate `image`, and return the lens model at its size."""
        _check_image(image)
        height_px, width_px = image.shape[:2]
        if self._camera and (self._camera.height_px, self._camera.width_px) == (height_px, width_px):
            return self._camera
        if self._profile:
            self._camera = self._profile.camera.rescale_to(width_px, height_px)
            return self._camera
        if self._camera is None:
            log.warning(
                "no camera profile: assuming a %.0f° field of view, so %s",
                ASSUMED_FIELD_OF_VIEW_DEG,
                _UNCALIBRATED_CONSEQUENCE,
            )
        self._camera = Camera.from_default_fov(width_px, height_px)
        return self._camera


def _load_profile(camera: str | PathLike[str] | Profile | None) -> Profile | None:
    if camera is None or isinstance(camera, Profile):
        return camera
    if not isinstance(camera, (str, PathLike)):
        raise DmsError(f"camera: invalid value {camera!r}; expected the path of a camera profile, or None.")
    return read_profile(Path(camera))


def check_timestamp(t: object) -> float:
    """Return `t` as a float, or raise DmsError if it is not a finite number."""
    if not isinstance(t, (float, Real)) or not math.isfinite(t):
        raise DmsError(f"t: invalid value {t!r}; expected the frame's time as a number of seconds.")
    return float(t)


def _check_image(image: object) -> None:
    if not isinstance(image, np.ndarray):
        raise DmsError(f"the image is {type(image).__name__}, not a numpy array. Check that it was read.")
    if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (1,), (3,), (4,)) or not image.size:
        raise DmsError(f"the image is {image.dtype} {image.shape}. Give uint8: (h, w) grey or (h, w, 3) BGR.")
    if max(image.shape) > MAX_IMAGE_SIDE_PX:
        raise DmsError(
            f"the image is {image.shape[1]}×{image.shape[0]}. Shrink it to {MAX_IMAGE_SIDE_PX} pixels a side."
        )
