"""Turning observations into events and the driver's state."""

from typing import Literal, NamedTuple

from edge.monitoring.alert_policy import AlertPolicy, DriverBaselines
from edge.monitoring.coverage import CoverageMonitor
from edge.monitoring.events import EVENT_LEVELS, WARNING, Event, EventName, EventTracker
from edge.monitoring.eyelids import EyelidClassifier
from edge.monitoring.forward_pose import ForwardStage
from edge.monitoring.gaze import Zone
from edge.monitoring.observation import Observation
from edge.monitoring.rules import Rules
from edge.monitoring.standby import STANDSTILL_KMH, SpeedFilter, StandbyController, StandbyReason, VehicleSignals
from edge.monitoring.timers import RECOVERY_S, AbsenceTimer, ConditionTimer, has_elapsed

Attention = Literal["attentive", "inattentive", "unknown"]
FaultCause = Literal["no_frames", "frozen", "black", "covered", "truncated", "inference"]

# A shorter gap between valid frames is interpolated across, and a longer one is a fault.
CAMERA_FAULT_S = 2.0
# The latest frame's measures are reported for this long while no other arrives.
_MAX_FRAME_AGE_S = 0.5
# A gap in a recording is stepped through at this interval, for up to this many steps, as a live run would tick.
_GAP_STEP_S = 0.5
_MAX_GAP_STEP_COUNT = 140
# After the seat has been empty for this long in standby, somebody else may take it.
_DRIVER_SWAP_S = 10.0
# An outdated forward pose can itself sustain a warning, so its reset waits for that warning only this long.
_MAX_RESET_DELAY_S = 15.0


class CameraFault(NamedTuple):
    """Stands for a tick without a valid frame."""

    cause: FaultCause


_NO_FRAMES = CameraFault("no_frames")


class DriverState(NamedTuple):
    """The driver's state at one tick. None stands for a value that is unknown."""

    t_s: float = 0.0
    standby: StandbyReason | None = None
    attention: Attention = "unknown"
    alerts: tuple[EventName, ...] = ()  # the active alerts, in order of urgency
    face_seen: bool = False
    eyes_seen: bool = False
    zone: Zone | None = None
    head_deg: tuple[float, float, float] | None = None  # yaw, pitch and roll from the forward pose
    gaze_deg: tuple[float, float] | None = None
    forward: ForwardStage = "unknown"
    perclos_percent: float | None = None
    blinks_per_min: float | None = None
    blink_duration_s: float | None = None
    distraction_percent: float | None = None
    fatigue_percent: float | None = None
    speed_kmh: float | None = None

    @property
    def top_alert(self) -> EventName | None:
        """The alert to signal to the driver."""
        return self.alerts[0] if self.alerts and not self.standby else None

    @property
    def level(self) -> int:
        """The severity of `top_alert`: 0 for none, 1 for a notice, 2 for a warning and 3 for a critical alert."""
        return EVENT_LEVELS[self.top_alert] if self.top_alert else 0


class MonitoringEngine:
    def __init__(self, rules: Rules, seat: str | None = None) -> None:
        """`rules`, `seat` and `is_driver_ambiguous` may be assigned between updates."""
        self.rules = rules
        self.seat = seat
        self.is_driver_ambiguous = False  # whether a visible face may or may not be the driver's
        self._events = EventTracker()
        self._baselines = DriverBaselines(self._events)
        self._policy = AlertPolicy(self._events, self._baselines)
        self._coverage = CoverageMonitor(self._events)
        self._speed = SpeedFilter()
        self._standby = StandbyController()
        self._standby_reason: StandbyReason | None = None
        self._vehicle = VehicleSignals()
        self._face_missing = AbsenceTimer()
        self._valid_frames = ConditionTimer()
        self._last_tick_s: float | None = None
        self._last_frame_s = 0.0
        self._has_current_frame = False
        self._has_face = False
        self._directions_outdated_s: float | None = None
        self._are_eyelids_outdated = False
        self._is_fatigue_outdated = False

    @property
    def is_driver_asleep(self) -> bool:
        """Whether a sustained eye closure has been observed, with no recovery since."""
        return self._policy.is_asleep

    def update(self, t_s: float, evidence: Observation | CameraFault | None, vehicle: VehicleSignals) -> list[Event]:
        """Process one tick and return its events. `evidence` is None for a valid frame that shows no driver."""
        if self._last_tick_s is None:
            self._last_tick_s = self._last_frame_s = t_s
        t_s = max(t_s, self._last_tick_s)
        if t_s - self._last_tick_s > _GAP_STEP_S:
            for step_index in range(1, _MAX_GAP_STEP_COUNT + 1):
                if self._last_tick_s < (step_s := self._last_frame_s + step_index * _GAP_STEP_S) < t_s:
                    self._process_tick(step_s, _NO_FRAMES)
        self._vehicle = vehicle
        self._speed.update(t_s, vehicle.speed_kmh)
        self._process_tick(t_s, evidence)
        self._reset_outdated_baselines(t_s)
        return self._events.pop_events()

    def command_standby(self, is_requested: bool) -> None:
        self._standby.set_command((self._last_tick_s or 0.0) if is_requested else None)

    def reset_forward_pose(self) -> None:
        """Discard the posture baselines now, because they belong to another camera, profile or person."""
        self._baselines.reset_posture()
        self._policy.distraction.end_alerts("relearned")

    def report_view_shift(self) -> None:
        """Discard the forward pose once no warning rests on it, because the camera or the driver's seat has moved."""
        if self._directions_outdated_s is None:
            self._directions_outdated_s = self._events.t_s

    def report_driver_change(self) -> None:
        """Emit `driver_changed` with the next update, and discard each baseline once no warning rests on it."""
        self._events.start_event("driver_changed", self._events.t_s)
        self._events.end_event("driver_changed", "recovered")
        self.report_view_shift()
        self._are_eyelids_outdated = self._is_fatigue_outdated = True

    def report_source_failure(self) -> list[Event]:
        """Start `camera_fault` at once, for a run that will not wait for the camera to return."""
        self._events.start_event("camera_fault", self._last_frame_s, "no_frames")
        return self._events.pop_events()

    def stop(self) -> list[Event]:
        """End the run, and return an end for each active event."""
        self._events.end_all_events("stopped")
        return self._events.pop_events()

    @property
    def state(self) -> DriverState:
        policy = self._policy
        fatigue = self._baselines.fatigue
        is_current = self._has_current_frame
        zone = policy.zone if is_current else None
        return DriverState(
            t_s=self._events.t_s,
            standby=self._standby_reason,
            attention=self._classify_attention(zone),
            alerts=self._events.alerts,
            face_seen=is_current and self._has_face,
            eyes_seen=is_current and policy.eyelids != "unseen",
            zone=zone,
            head_deg=policy.head_deg if is_current else None,
            gaze_deg=policy.gaze_deg if is_current else None,
            forward=self._baselines.forward.stage,
            perclos_percent=fatigue.perclos_percent,
            blinks_per_min=fatigue.blinks_per_min,
            blink_duration_s=fatigue.blink_duration_s,
            distraction_percent=policy.distraction.percent if zone and not self._standby_reason else None,
            fatigue_percent=fatigue.compute_percent(self.rules),
            speed_kmh=self._vehicle.speed_kmh,
        )

    def _classify_attention(self, zone: Zone | None) -> Attention:
        alerts = self._events.alerts
        if self._standby_reason:
            return "unknown"
        if zone not in ("road", None) or (alerts and EVENT_LEVELS[alerts[0]] >= WARNING):
            return "inattentive"
        # The zone is `road` only in a current frame, with a settled forward pose.
        eyelids = self._policy.eyelids
        are_eyes_open = eyelids == "open" or (
            eyelids != "unseen" and self._policy.closure.is_blinking(self._events.t_s)
        )
        return "attentive" if zone and are_eyes_open and not alerts and not self.is_driver_ambiguous else "unknown"

    def _process_tick(self, t_s: float, evidence: Observation | CameraFault | None) -> None:
        gap_s = t_s - self._last_frame_s
        is_outage = has_elapsed(gap_s, CAMERA_FAULT_S)
        self._events.t_s = self._last_tick_s = t_s
        if is_outage:
            cause = evidence.cause if isinstance(evidence, CameraFault) else "no_frames"
            self._events.start_event("camera_fault", self._last_frame_s, cause)
            self._valid_frames.reset()
        if isinstance(evidence, CameraFault):
            self._process_fault(t_s, gap_s, is_outage, evidence.cause)
            return
        if is_outage:
            self._policy.note_outage(t_s, self.rules)
        self._process_frame(t_s, 0.0 if is_outage else gap_s, evidence)

    def _process_fault(self, t_s: float, gap_s: float, is_outage: bool, cause: FaultCause) -> None:
        self._has_current_frame &= cause == "no_frames" and gap_s <= _MAX_FRAME_AGE_S
        self._baselines.fatigue.update_measures(t_s, 0.0)
        self._update_standby(t_s)
        if self._standby_reason:
            return
        if is_outage:
            self._policy.note_outage(t_s, self.rules)
            self._coverage.start_outage(self._last_frame_s)
            self._coverage.update_driver(t_s, 0.0, None, 0.0, self.rules)
        self._policy.extrapolate_alerts(t_s, self._speed.assumed_kmh, cause in ("black", "covered"), self.rules)

    def _process_frame(self, t_s: float, dt_s: float, observation: Observation | None) -> None:
        rules = self.rules
        self._last_frame_s = t_s
        self._has_current_frame = True
        self._has_face = observation is not None
        if has_elapsed(self._valid_frames.update(t_s, True), RECOVERY_S):
            self._events.end_event("camera_fault", "recovered", self._valid_frames.since_s)
        # Only valid frames count, so that a dead or covered camera is never taken for an empty seat.
        self._face_missing.update(t_s, dt_s, observation is None)
        self._update_standby(t_s)
        policy = self._policy
        baselines = self._baselines
        policy.update_gaze(t_s, dt_s, observation, self.seat, rules)
        if self._standby_reason:
            if observation is None and self._face_missing.missing_s > _DRIVER_SWAP_S:
                baselines.reset_posture()
            baselines.fatigue.update_measures(t_s, 0.0)
            return
        baselines.fatigue.update_measures(t_s, 0.0 if policy.eyelids == "unseen" else dt_s)
        if observation:
            policy.update_baselines(dt_s, observation, self._vehicle.speed_kmh)
            self._coverage.update_eyes(t_s, dt_s, policy.eyelids, baselines.eyelids.movement_count, rules)
        self._coverage.update_driver(t_s, dt_s, observation, baselines.forward.unsettled_s, rules)
        policy.update_alerts(t_s, dt_s, observation, self._speed.assumed_kmh, rules)

    def _update_standby(self, t_s: float) -> None:
        policy = self._policy
        is_seat_empty = has_elapsed(self._face_missing.missing_s, self.rules.nobody_seen_s)
        is_seat_empty = is_seat_empty and not self._events.is_active("camera_fault")
        if is_seat_empty and self.is_driver_ambiguous:
            # The face that is visible may be the driver's, so `driver_unseen` must keep sounding.
            is_seat_empty = False
            if self._speed.known_kmh < STANDSTILL_KMH:
                policy.end_unseen_alerts()
        # A driver who bends down to get out also drops the head, so that alone does not outlast an empty seat.
        is_incapacitated = policy.is_asleep or (policy.is_head_dropped and not is_seat_empty)
        reason = self._standby.update(
            t_s, self._speed, self._vehicle.ignition, is_seat_empty, is_incapacitated, self.rules
        )
        if reason == self._standby_reason:
            return
        if reason in ("ignition_off", "nobody_seen"):  # the seat may be adjusted, or taken by somebody else
            self._baselines.reset_posture()
            self._coverage = CoverageMonitor(self._events)
        if not self._standby_reason:
            # The fleet still needs to know of a broken camera, though nothing sounds for it.
            self._events.end_all_events("standby", excluded="camera_fault")
            self._policy = AlertPolicy(self._events, self._baselines)
            self._coverage.reset_absences()
        self._standby_reason = reason

    def _reset_outdated_baselines(self, t_s: float) -> None:
        """Keep a baseline while a warning rests on it. Otherwise the warned behaviour would be learned as normal."""
        alerts = self._events.alerts
        policy = self._policy
        if self._directions_outdated_s is not None and not (policy.is_asleep or policy.is_head_dropped):
            is_overdue = t_s - self._directions_outdated_s > _MAX_RESET_DELAY_S
            if is_overdue or not policy.distraction.is_alerting:
                self._baselines.reset_directions()
                policy.distraction.end_alerts("relearned")
                self._directions_outdated_s = None
        if self._are_eyelids_outdated and not policy.is_asleep:
            self._baselines.eyelids = EyelidClassifier()
            self._are_eyelids_outdated = False
        if self._is_fatigue_outdated and "drowsy" not in alerts:
            self._baselines.fatigue.reset()
            self._is_fatigue_outdated = False
