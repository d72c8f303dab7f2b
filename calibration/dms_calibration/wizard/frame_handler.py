"""Handles each of the wizard's frames: detects the board or head, captures it, and draws it."""

from dataclasses import dataclass, field
from typing import Any, Literal

import cv2
import msgspec
import numpy as np

from dms_calibration.assessment import is_well_determined
from dms_calibration.boards.detection import find_board, identify_other_board
from dms_calibration.boards.view import BoardView
from dms_calibration.lens.view_similarity import estimate_placement
from dms_calibration.mount import (
    LENS_REQUIRED_MESSAGE,
    MEASUREMENT_TIMEOUT_S,
    POSITIONING_INSTRUCTIONS,
    MountMethod,
    compute_mount,
    describe_unsteady_pose,
    observe_board,
    observe_head,
)
from dms_calibration.pose_averaging import PoseObservation, SteadyPoseDetector
from dms_calibration.region import make_region_around_head, select_driver_face
from dms_calibration.wizard.draft import MAX_SAMPLE_COUNT, ProfileDraft
from dms_calibration.wizard.guide import CaptureFilter
from dms_calibration.wizard.session import PoseReading, SampleTarget, WizardSession
from edge.array_types import Image
from edge.capture import Frame
from edge.errors import DmsError
from edge.face import Face
from edge.fileio.images import to_bgr
from edge.outputs.overlay import draw_face
from edge.tracking.tracker import FaceTracker

MeasurementPurpose = Literal["board", "head", "driver", "sample"]

_PREVIEW_WIDTH_PX = 960
_IDENTIFICATION_INTERVAL_S = 3.0
_CORNER_COLOR = (90, 220, 60)


@dataclass
class PendingMeasurement:
    """A requested measurement that is waiting for a steady pose."""

    purpose: MeasurementPurpose
    start_s: float
    target: SampleTarget | None = None
    steady_pose_detector: SteadyPoseDetector = field(default_factory=SteadyPoseDetector)
    was_detected: bool = False

    @property
    def method(self) -> MountMethod:
        return "board" if self.purpose == "board" else "head"


class WizardNotice(msgspec.Struct):
    number: int  # increments, so that the page can detect a new notice
    ok: bool
    text: str


@dataclass(frozen=True)
class FrameDetections:
    """The latest frame, what was detected in it, and the hint for the user."""

    image: Image | None = None
    view: BoardView | None = None
    face: Face | None = None
    hint: str = ""


class WizardFrameHandler:
    """Handles frames. Only the frame thread calls `process_frame` and `report_fault`, and only it uses the tracker."""

    def __init__(self, draft: ProfileDraft, tracker: FaceTracker) -> None:
        self._draft = draft
        self._tracker = tracker
        self._capture_filter = CaptureFilter(draft.session.size_px)
        self._tracked_profile: object = None
        self._last_identification: tuple[float, str | None] = (0.0, None)
        self.detections = FrameDetections()
        self.fault = ""
        self.measurement: PendingMeasurement | None = None
        self.notice = WizardNotice(0, True, "")

    @property
    def is_lens_finished(self) -> bool:
        lens = self._draft.lens
        return lens is not None and is_well_determined(lens.quality)

    def start_measurement(self, measurement: PendingMeasurement) -> None:
        session = self._draft.session
        if measurement.purpose == "board" and not self._draft.result.profile.camera.measured:
            raise DmsError(LENS_REQUIRED_MESSAGE)
        if measurement.purpose in ("head", "driver") and self._draft.result.profile.driver is None:
            raise DmsError(
                "choose left-hand or right-hand drive first, so that the driver can be distinguished from a passenger."
            )
        if measurement.purpose == "sample" and len(session.samples) >= MAX_SAMPLE_COUNT:
            raise DmsError(f"the limit is {MAX_SAMPLE_COUNT} samples. Remove some, or continue to the check.")
        self.measurement = measurement

    def capture_view(self) -> None:
        """Capture the current view regardless of sharpness, because a soft lens never passes `CaptureFilter`."""
        if (view := self.detections.view) is None:
            raise DmsError("no board is in the image. Hold it up, then try again.")
        if any(map(estimate_placement(view, self._draft.session.size_px).is_similar_to, self._draft.placements)):
            raise DmsError("a similar view is already captured. Move or tilt the board.")
        self._add_view(view)

    def process_frame(self, frame: Frame) -> None:
        step = self._draft.session.step
        measurement = self.measurement
        try:
            if measurement:
                self.detections = self._advance_measurement(frame, measurement)
            elif step in ("board", "lens"):
                self.detections = self._process_board_frame(
                    frame, should_capture=step == "lens" and not self.is_lens_finished
                )
            else:
                self.detections = FrameDetections(frame.image, face=self._prepare_tracker().update(*frame))
        except DmsError as error:
            self.detections = FrameDetections(frame.image)
            self.measurement = None
            self._set_notice(str(error), ok=False)
        self.fault = ""

    def report_fault(self, fault: str) -> None:
        self.detections = FrameDetections()
        self.measurement = None
        self.fault = fault

    def render_jpeg(self) -> bytes | None:
        """Return the latest frame as JPEG with its detections drawn, or None if there is no frame."""
        detections = self.detections
        if detections.image is None:
            return None
        image = to_bgr(detections.image)
        if detections.face:
            draw_face(image, detections.face)
        for x_px, y_px in detections.view.points_px.round().astype(int).tolist() if detections.view else ():
            cv2.circle(image, (x_px, y_px), max(3, image.shape[1] // 180), _CORNER_COLOR, -1, cv2.LINE_AA)
        if (scale := _PREVIEW_WIDTH_PX / image.shape[1]) < 1:
            image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        return np.asarray(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 75])[1]).tobytes()

    def _prepare_tracker(self) -> FaceTracker:
        if (profile := self._draft.result.profile) is not self._tracked_profile:
            self._tracker.profile = self._tracked_profile = profile
        self._tracker.forget_seat()  # the installer moves around the cabin
        return self._tracker

    def _process_board_frame(self, frame: Frame, should_capture: bool) -> FrameDetections:
        view = find_board(frame.image, self._draft.session.board, retry_larger=False)
        hint = (
            self._capture_filter.get_rejection_reason(view, frame.t_s, self._draft.placements) if should_capture else ""
        )
        if view and hint is None:
            self._add_view(view)
        # This applies only before the first view. After it, a miss is the correct board partly outside the frame.
        if view is None and not self._draft.views and (other_name := self._identify_board(frame)):
            hint = f"This looks like {other_name}. Show all of it, or choose that board in step 1"
        return FrameDetections(frame.image, view=view, hint=hint or "")

    def _identify_board(self, frame: Frame) -> str | None:
        if frame.t_s - self._last_identification[0] > _IDENTIFICATION_INTERVAL_S:
            self._last_identification = frame.t_s, identify_other_board(frame.image, self._draft.session.board)
        return self._last_identification[1]

    def _add_view(self, view: BoardView) -> None:
        self._draft.add_view(view)
        self._set_notice(f"View {len(self._draft.views)} captured")

    def _advance_measurement(self, frame: Frame, measurement: PendingMeasurement) -> FrameDetections:
        profile = self._draft.result.profile
        view = face = observation = error_message = None
        if measurement.purpose == "board":
            try:
                view = find_board(frame.image, self._draft.session.board, retry_larger=False)
                observation = observe_board(view, profile.camera) if view else None
            except DmsError as error:  # the user can fix this before the timeout
                error_message = str(error)
        elif measurement.purpose == "sample" or (measurement.purpose == "head" and self._draft.session.driver_placed):
            face = self._prepare_tracker().update(*frame)
        else:
            side = profile.driver.side if profile.driver else None
            face = select_driver_face(self._prepare_tracker().detect(frame.image), side)
        observation = observe_head(face) if face else observation
        if frame.t_s >= measurement.start_s and self.measurement is measurement:
            measurement.was_detected |= observation is not None
            if steady_pose := measurement.steady_pose_detector.add_observation(frame.t_s, observation):
                self._record_measurement(measurement, steady_pose)
                self.measurement = None
            elif frame.t_s > measurement.start_s + MEASUREMENT_TIMEOUT_S:
                remedy = (
                    "Check the driver's region." if measurement.target else POSITIONING_INSTRUCTIONS[measurement.method]
                )
                remedy = "Try again." if measurement.was_detected else remedy
                raise DmsError(
                    error_message or f"{describe_unsteady_pose(measurement.method, measurement.was_detected)} {remedy}"
                )
        return FrameDetections(
            frame.image, view, face, error_message or ("" if observation else f"Looking for the {measurement.method}")
        )

    def _record_measurement(self, measurement: PendingMeasurement, observation: PoseObservation) -> None:
        profile = self._draft.result.profile
        purpose = measurement.purpose
        if purpose in ("board", "head"):
            # This raises for an invalid mount, which must not replace a valid one.
            compute_mount(observation.rotation, measurement.method)
        reading = PoseReading.from_observation(observation, profile.camera)

        def get_changes(session: WizardSession) -> dict[str, Any]:
            values: dict[str, Any] = {} if purpose == "board" else {"any_head": reading}
            if measurement.target:
                values["samples"] = [*session.samples, (measurement.target, reading)]
            if purpose in ("board", "head"):
                values["mount"] = (measurement.method, reading)
            if profile.driver and (purpose == "driver" or (purpose == "head" and not session.driver_placed)):
                values |= {
                    "driver": make_region_around_head(observation, profile.driver.side, session.size_px),
                    "driver_placed": True,
                }
            return values

        self._draft.update_measurements(get_changes)
        messages = {"driver": "Driver's region set", "sample": f"Sample {len(self._draft.session.samples)} taken"}
        self._set_notice(messages.get(purpose, "Mount measured"))

    def _set_notice(self, text: str, ok: bool = True) -> None:
        self.notice = WizardNotice(self.notice.number + 1, ok, text)
