"""The per-frame sequence. `DriverMonitor`, `dms run`, the daemon and the benchmarks all run this one."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple

from edge.array_types import Image
from edge.capture.source import Tick
from edge.face import Face
from edge.monitoring.driver_change import DriverChangeDetector, FaceSample
from edge.monitoring.engine import CameraFault, DriverState, FaultCause, MonitoringEngine
from edge.monitoring.events import Event
from edge.monitoring.observation import Observation, extract_observation
from edge.monitoring.rules import Rules
from edge.monitoring.standby import VehicleSignals
from edge.pipeline.frame_faults import FrameFaultDetector
from edge.tracking.tracker import FaceTracker

_UNKNOWN_VEHICLE = VehicleSignals()

VehicleReader = Callable[[float], VehicleSignals]
"""Returns the vehicle's signals at a time in seconds."""
ErrorHandler = Callable[[float, Exception], None]
"""Receives the time of the frame on which the tracker raised, and the exception."""

Notification = Literal["forward_reset", "view_shift", "driver_change"]
NOTIFICATION_HANDLERS: dict[Notification, Callable[[MonitoringEngine], None]] = {
    "forward_reset": MonitoringEngine.reset_forward_pose,
    "view_shift": MonitoringEngine.report_view_shift,
    "driver_change": MonitoringEngine.report_driver_change,
}


class FrameContext(NamedTuple):
    """The engine's inputs at one tick, other than the face. A replay needs them."""

    fault: FaultCause | None = None
    seat: str | None = None
    is_driver_ambiguous: bool = False
    notifications: tuple[Notification, ...] = ()  # those since the previous frame, in order
    vehicle: VehicleSignals = _UNKNOWN_VEHICLE


class FrameResult(NamedTuple):
    """The outcome of one tick. It holds no image."""

    t: float
    """The tick's time in seconds."""
    face: Face | None
    """The driver's face, or None if it was not found."""
    driver: DriverState
    """The driver's state after this tick."""
    events: tuple[Event, ...]
    """The events that started or ended at this tick."""
    processing_s: float
    """The wall time that this result took to compute."""
    context: FrameContext = FrameContext()
    """What the rules were given besides `face`."""


class FrameProcessor:
    """Turns ticks into results. Use it from one thread."""

    def __init__(self, tracker: FaceTracker, rules: Rules, on_error: ErrorHandler | None = None) -> None:
        """Detect driver changes if `tracker` has the identity network.

        Without `on_error`, the tracker's exceptions propagate. With it, they are passed to it, and the frame counts
        as a camera fault with the cause "inference". `self.tracker` may be replaced between ticks.
        """
        self.tracker = tracker
        self.engine = MonitoringEngine(rules)
        self.frame_fault: FaultCause | None = None
        self._on_error = on_error
        self._fault_detector = FrameFaultDetector()
        self._driver_change = DriverChangeDetector() if "identity" in tracker.backends else None
        self._observation: Observation | None = None
        self._replacement_count = tracker.selector.replacement_count
        self._relocation_count = tracker.selector.relocation_count
        self._last_standby: str | None = None
        self._notifications: tuple[Notification, ...] = ()

    def process_ticks(
        self, ticks: Iterable[Tick], read_vehicle: VehicleReader = lambda _: _UNKNOWN_VEHICLE
    ) -> Iterator[tuple[Tick, FrameResult]]:
        """Yield each tick with its result. Occasional work runs when the consumer resumes, so it delays no alert."""
        for tick in ticks:
            start_s = time.perf_counter()
            face, evidence = self._analyze_frame(tick)
            context = self._pop_context(evidence, read_vehicle(tick.t_s))
            events = self.engine.update(tick.t_s, evidence, context.vehicle)
            state = self.engine.state
            self.tracker.selector.is_held = self.engine.is_driver_asleep
            yield tick, FrameResult(tick.t_s, face, state, tuple(events), time.perf_counter() - start_s, context)
            if self._last_standby == "ignition_off" != state.standby:  # another driver may have taken the seat
                self.tracker.reset()
            self._last_standby = state.standby
            if tick.image is not None:
                try:
                    self._run_deferred_checks(tick.image, tick.t_s, face)
                except Exception as error:
                    self._handle_error(tick.t_s, error)

    def change_camera(self) -> None:
        """Discard what depends on the viewpoint: the track, the forward pose and the face template."""
        self.tracker.reset()
        self._notify_engine("forward_reset")
        self._driver_change = self._driver_change and DriverChangeDetector()

    def _analyze_frame(self, tick: Tick) -> tuple[Face | None, Observation | CameraFault | None]:
        image, t_s = tick
        if image is None:
            return None, CameraFault("no_frames")
        try:
            face = self.tracker.update(image, t_s)
        except Exception as error:  # the backends' exceptions share no base class
            self._handle_error(t_s, error)
            return None, CameraFault("inference")
        fault = self.frame_fault = self._fault_detector.detect_fault(image, t_s, face)
        self._forward_selection()
        self._observation = extract_observation(face) if face and not fault else None
        return face, CameraFault(fault) if fault else self._observation

    def _forward_selection(self) -> None:
        """Tell the engine what the tracker knows about who the driver is."""
        tracker, engine = self.tracker, self.engine
        engine.seat = tracker.seat
        engine.is_driver_ambiguous = tracker.driver_choice == "ambiguous"
        if tracker.selector.replacement_count > self._replacement_count:
            self._notify_engine("forward_reset")
        if tracker.selector.relocation_count > self._relocation_count:
            self._notify_engine("view_shift")
        self._replacement_count = tracker.selector.replacement_count
        self._relocation_count = tracker.selector.relocation_count

    def _notify_engine(self, notification: Notification) -> None:
        NOTIFICATION_HANDLERS[notification](self.engine)
        self._notifications += (notification,)

    def _pop_context(self, evidence: Observation | CameraFault | None, vehicle: VehicleSignals) -> FrameContext:
        fault = evidence.cause if isinstance(evidence, CameraFault) else None
        notifications: tuple[Notification, ...] = ()
        if fault != "no_frames":  # a tick without a frame is not recorded
            notifications, self._notifications = self._notifications, ()
        return FrameContext(fault, self.engine.seat, self.engine.is_driver_ambiguous, notifications, vehicle)

    def _run_deferred_checks(self, image: Image, t_s: float, face: Face | None) -> None:
        if self._driver_change and self._driver_change.should_sample(t_s, face, self._observation) and face:
            sample = FaceSample(t_s, self.tracker.embedding(image, face), face.view_rotation[:, 2])
            if self._driver_change.add_sample(sample):
                self._notify_engine("driver_change")
        elif face and self.tracker.selector.is_review_due():
            self.tracker.review(image)

    def _handle_error(self, t_s: float, error: Exception) -> None:
        if self._on_error is None:
            raise error
        self._on_error(t_s, error)
