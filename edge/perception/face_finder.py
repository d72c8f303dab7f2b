"""Finds and measures the faces in one image. It keeps no state between images.

To acquire a face, the detector proposes crops and the face network verifies them, in this order:

1. Each proposal's crops. Low-confidence proposals are skipped once a face has been accepted.
2. Enlarged crops for the first few proposals that step 1 rejected.

To track a face, the crop from the previous frame is verified against lower thresholds.
"""

import math
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edge.array_types import Image
from edge.bundle.manifest import Bundle
from edge.bundle.sessions import SessionOpener
from edge.geometry import rotation
from edge.geometry.camera import Camera
from edge.geometry.crop import Crop
from edge.geometry.pose import Pose, to_camera_rotation
from edge.geometry.position import PnpSolver
from edge.perception.detector import Detector, Proposal
from edge.perception.embedding import Embedder
from edge.perception.external_networks import LandmarkNetwork, PoseNetwork
from edge.perception.eyes import EyeNetwork, EyePrediction
from edge.perception.face_network import FaceNetwork, FacePrediction


@dataclass(frozen=True)
class FitThresholds:
    """The conditions under which a prediction of the face network is accepted as a face."""

    min_confidence: float
    # Above this error, the network runs again on the crop that its own landmarks give.
    max_crop_error: float
    # Replaces `min_confidence` when the expected pose error exceeds `high_pose_error_deg`. A badge or a fold of
    # cloth can be mistaken for a face, but not for a face with a well-determined pose.
    min_confidence_high_pose_error: float
    # Also applies when over `truncated_fraction` of the landmarks are outside the image. A shoulder at the
    # border can be mistaken for the visible part of a face.
    min_confidence_truncated: float = 0.0
    high_pose_error_deg: float = 9.0
    truncated_fraction: float = 0.1
    # At or below this confidence, the crop is rejected without further refinement.
    early_rejection_confidence: float = 0.1

    def accepts_prediction(self, prediction: FacePrediction, camera: Camera) -> bool:
        has_high_pose_error = (
            prediction.pose_error_deg is not None and prediction.pose_error_deg > self.high_pose_error_deg
        )
        min_confidence = self.min_confidence_high_pose_error if has_high_pose_error else self.min_confidence
        return prediction.confidence > min_confidence and (
            prediction.confidence > self.min_confidence_truncated
            or not _compute_outside_fraction(prediction, camera) > self.truncated_fraction
        )


# For high-confidence proposals. These can be lower, because the two networks seldom make the same mistake.
ACQUISITION_THRESHOLDS = FitThresholds(min_confidence=0.7, max_crop_error=0.02, min_confidence_high_pose_error=0.997)
# For all other proposals, and for enlarged crops.
STRICT_ACQUISITION_THRESHOLDS = FitThresholds(
    min_confidence=0.94, max_crop_error=0.02, min_confidence_high_pose_error=0.997, min_confidence_truncated=0.997
)
TRACKING_THRESHOLDS = FitThresholds(min_confidence=0.5, max_crop_error=0.08, min_confidence_high_pose_error=0.5)

_MIN_CROP_SIDE_PX = 12.0
_MAX_REFINEMENT_PASSES = 4
_MAX_ENLARGED_RETRIES = 3
# Both are fractions of a crop's side.
_MAX_CENTER_OUTSIDE_IMAGE = 0.1
_MIN_FACE_SEPARATION = 0.3
# After a face is lost, one crop is verified in each of this many frames, and then in one frame per stride.
_FAST_RETRY_FRAME_COUNT = 10
_SLOW_RETRY_STRIDE = 3


class FaceMeasurement(NamedTuple):
    prediction: FacePrediction
    pose: Pose
    eyes: EyePrediction


class _Candidate(NamedTuple):
    """Alternative crops for one proposal, and the thresholds to verify them against."""

    proposal: Proposal
    crops: tuple[Crop, ...]
    thresholds: FitThresholds


class FaceFinder:
    def __init__(self, bundle: Bundle, open_session: SessionOpener) -> None:
        self._detector = Detector(bundle.detector, open_session)
        self._face_network = FaceNetwork(bundle.face, open_session)
        self._eye_network = EyeNetwork(bundle.eyes, open_session)
        self._landmark_network = bundle.landmarks and LandmarkNetwork(bundle.landmarks, open_session)
        self._pose_network = bundle.pose and PoseNetwork(bundle.pose, open_session)
        self.embedder = Embedder(bundle.identity, open_session) if bundle.identity else None
        self._pnp_solver = PnpSolver(bundle.mean_face_mm)
        self._crop_margin = bundle.face.entry.crop_margin

    def track_face(self, image: Image, camera: Camera, crop: Crop) -> FaceMeasurement | None:
        """Measure the face that was in `crop` in the previous frame, or return None if it is lost."""
        return self._verify_crop(image, camera, crop, TRACKING_THRESHOLDS)

    def find_primary_face(self, image: Image, camera: Camera) -> FaceMeasurement | None:
        """Verify proposals in order of prominence, and return the first face."""
        proposals = self._detector.propose_faces(image)
        proposals = sorted(proposals, key=lambda proposal: -compute_prominence(proposal.crops[0], camera))
        return next(self._verify_proposals(image, camera, proposals), None)

    def find_faces(self, image: Image, camera: Camera, mirrored: bool = False) -> list[FaceMeasurement]:
        """Return every face, the most prominent first. With `mirrored`, the detector runs on the flipped image."""
        proposals = self._detector.propose_faces(image, mirrored)
        return _sort_by_prominence(self._verify_proposals(image, camera, proposals), camera)

    def reacquire_faces(self, image: Image, camera: Camera, missed_frame_count: int) -> list[FaceMeasurement]:
        """A cheaper `find_faces`, for use after `missed_frame_count` consecutive frames without a face.

        Without a high-confidence proposal, at most one crop is verified first, chosen round-robin. Otherwise a
        permanent false proposal, such as a headrest, would cost a full search in every frame.
        """
        proposals = self._detector.propose_faces(image)
        if not any(proposal.is_high_confidence for proposal in proposals):
            crop = _select_round_robin_crop(proposals, missed_frame_count)
            if crop is None or self._verify_crop(image, camera, crop, STRICT_ACQUISITION_THRESHOLDS) is None:
                return []
        return _sort_by_prominence(self._verify_proposals(image, camera, proposals), camera)

    def get_face_box(self, prediction: FacePrediction) -> Crop:
        """Return the square around the landmarks of `prediction`, aligned with the face and without a margin."""
        return prediction.next_crop.make_subcrop(0, 0, 1 / self._crop_margin)

    def _verify_proposals(self, image: Image, camera: Camera, proposals: list[Proposal]) -> Iterator[FaceMeasurement]:
        """Yield each distinct face lazily. Enlarged crops come last, so that a better proposal for a face wins."""
        accepted_crops: list[Crop] = []
        rejected = yield from self._verify_candidates(image, camera, _generate_candidates(proposals), accepted_crops)
        yield from self._verify_candidates(image, camera, _generate_enlarged_candidates(rejected), accepted_crops)

    def _verify_candidates(
        self, image: Image, camera: Camera, candidates: Iterable[_Candidate], accepted_crops: list[Crop]
    ) -> Generator[FaceMeasurement, None, list[Proposal]]:
        """Yield each face that is not yet in `accepted_crops`, and add it there. Return the rejected proposals."""
        rejected = []
        for proposal, crops, thresholds in candidates:
            if accepted_crops and proposal.is_low_confidence:
                continue
            measurements = filter(None, (self._verify_crop(image, camera, crop, thresholds) for crop in crops))
            best = max(measurements, key=lambda measurement: measurement.prediction.confidence, default=None)
            if best is None:
                rejected.append(proposal)
            elif all(_are_distinct_faces(best.prediction.next_crop, other) for other in accepted_crops):
                accepted_crops.append(best.prediction.next_crop)
                yield best
        return rejected

    def _verify_crop(
        self, image: Image, camera: Camera, crop: Crop, thresholds: FitThresholds
    ) -> FaceMeasurement | None:
        """Refine `crop` with the face network, and measure the face if the last prediction meets `thresholds`."""
        for _ in range(_MAX_REFINEMENT_PASSES):
            view = camera.compute_local_view(crop.x_px, crop.y_px, crop.side_px / 3)
            if view is None:
                return None
            ray, distortion = view
            prediction = self._face_network.predict_face(image, crop.with_distortion(distortion))
            crop = prediction.next_crop
            # The condition is negated so that NaN is rejected.
            if not (prediction.confidence > thresholds.early_rejection_confidence and _is_valid_crop(crop, camera)):
                return None
            if prediction.crop_error < thresholds.max_crop_error:
                break
        if not thresholds.accepts_prediction(prediction, camera):
            return None
        return self._measure_face(image, camera, prediction, ray)

    def _measure_face(
        self, image: Image, camera: Camera, prediction: FacePrediction, ray: tuple[float, float]
    ) -> FaceMeasurement | None:
        if self._landmark_network or self._pose_network:
            if (external_prediction := self._apply_external_networks(image, camera, prediction, ray)) is None:
                return None
            prediction = external_prediction
        head_to_camera = to_camera_rotation(prediction.view_rotation, ray)
        position_mm = self._pnp_solver.solve_position_mm(camera, prediction.points_px, head_to_camera)
        pose = Pose(prediction.view_rotation, ray, position_mm)
        return FaceMeasurement(prediction, pose, self._eye_network.predict_eyes(image, prediction))

    def _apply_external_networks(
        self, image: Image, camera: Camera, prediction: FacePrediction, ray: tuple[float, float]
    ) -> FacePrediction | None:
        """Return `prediction` with the external networks' outputs substituted, or None if they are not finite."""
        box = self.get_face_box(prediction)
        network = self._landmark_network
        points_px = network.predict_points_px(image, box) if network else prediction.points_px
        if points_px is None:
            return None
        if self._pose_network:
            view_rotation = self._pose_network.predict_view_rotation(image, box)
        else:
            initial_rotation = to_camera_rotation(prediction.view_rotation, ray)
            head_to_camera = self._pnp_solver.solve_rotation(camera, points_px, initial_rotation)
            view_rotation = rotation.align_z_to_ray(*ray).T @ head_to_camera
        if view_rotation is None or not np.isfinite(view_rotation).all():
            return None
        return prediction._replace(points_px=points_px, view_rotation=view_rotation, pose_error_deg=None)


def _generate_candidates(proposals: list[Proposal]) -> Iterator[_Candidate]:
    for proposal in proposals:
        thresholds = ACQUISITION_THRESHOLDS if proposal.is_high_confidence else STRICT_ACQUISITION_THRESHOLDS
        yield _Candidate(proposal, proposal.crops, thresholds)


def _generate_enlarged_candidates(rejected_proposals: list[Proposal]) -> Iterator[_Candidate]:
    for proposal in rejected_proposals[:_MAX_ENLARGED_RETRIES]:
        yield _Candidate(proposal, proposal.enlarged_crops, STRICT_ACQUISITION_THRESHOLDS)


def _select_round_robin_crop(proposals: list[Proposal], missed_frame_count: int) -> Crop | None:
    """Return the next crop to verify, or None if this frame is skipped or `proposals` is empty."""
    stride = 1 if missed_frame_count < _FAST_RETRY_FRAME_COUNT else _SLOW_RETRY_STRIDE
    attempt_index, remainder = divmod(missed_frame_count, stride)
    crops = [crop for proposal in proposals for crop in (*proposal.crops, *proposal.enlarged_crops)]
    if remainder or not crops:
        return None
    return crops[attempt_index % len(crops)]


def _sort_by_prominence(measurements: Iterable[FaceMeasurement], camera: Camera) -> list[FaceMeasurement]:
    return sorted(measurements, key=lambda measurement: -compute_prominence(measurement.prediction.next_crop, camera))


def compute_prominence(crop: Crop, camera: Camera) -> float:
    """Score a face by its size and centrality, because the driver is usually the large, central face."""
    center_offset = math.hypot(crop.x_px / camera.width_px - 0.5, crop.y_px / camera.height_px - 0.5)
    return crop.side_px * (1 - center_offset)


def _compute_outside_fraction(prediction: FacePrediction, camera: Camera) -> float:
    """Return the fraction of the landmarks that lie outside the image."""
    is_outside = (prediction.points_px < 0) | (prediction.points_px > (camera.width_px, camera.height_px))
    return float(is_outside.any(axis=1).mean())


def _are_distinct_faces(crop: Crop, other: Crop) -> bool:
    return crop.compute_distance_px(other) > _MIN_FACE_SEPARATION * max(crop.side_px, other.side_px)


def _is_valid_crop(crop: Crop, camera: Camera) -> bool:
    """Return whether `crop` is large enough, and centered inside the image or just outside it."""
    margin_px = _MAX_CENTER_OUTSIDE_IMAGE * crop.side_px
    return (
        crop.side_px > _MIN_CROP_SIDE_PX
        and -margin_px < crop.x_px < camera.width_px + margin_px
        and -margin_px < crop.y_px < camera.height_px + margin_px
    )
