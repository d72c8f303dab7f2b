"""The detectors that watch one driver between two standbys, and how they inform each other."""

from edge.monitoring.departure import DepartureDetector
from edge.monitoring.distraction import DistractionDetector
from edge.monitoring.events import EventTracker
from edge.monitoring.eye_closure import EyeClosureDetector
from edge.monitoring.eyelids import EyelidClassifier, EyelidState
from edge.monitoring.fatigue import FatigueEstimator
from edge.monitoring.forward_pose import ForwardPoseEstimator
from edge.monitoring.gaze import LOWERED_HEAD_DEG, IrisEstimator, Zone, classify_zone, is_glance_timed
from edge.monitoring.head_drop import HeadDropDetector
from edge.monitoring.mouth import MouthAnalyzer
from edge.monitoring.observation import Observation
from edge.monitoring.rules import Rules
from edge.monitoring.standby import DRIVING_KMH, STANDSTILL_KMH
from edge.monitoring.suppression import SuppressionCause

# The irises' resting direction is learned only with the head this close to forward.
_MAX_RESTING_HEAD_DEG = 12.0


class DriverBaselines:
    """What has been learned about the driver. It outlasts a standby."""

    def __init__(self, events: EventTracker) -> None:
        self.fatigue = FatigueEstimator(events)
        self.reset_posture()

    def reset_posture(self) -> None:
        self.reset_directions()
        self.eyelids = EyelidClassifier()

    def reset_directions(self) -> None:
        self.forward = ForwardPoseEstimator()
        self.irises = IrisEstimator()


class AlertPolicy:
    def __init__(self, events: EventTracker, baselines: DriverBaselines) -> None:
        self._events = events
        self._baselines = baselines
        self.closure = EyeClosureDetector(events, baselines.fatigue)
        self.distraction = DistractionDetector(events)
        self._mouth = MouthAnalyzer(events, baselines.fatigue.yawns)
        self._head_drop = HeadDropDetector()
        self._departure = DepartureDetector()
        self._has_glanced_sideways = False
        self.eyelids: EyelidState = "unseen"
        self.head_deg: tuple[float, float, float] | None = None
        self.gaze_deg: tuple[float, float] | None = None
        self.zone: Zone | None = None

    @property
    def is_asleep(self) -> bool:
        """Whether a sustained closure has been observed, with no recovery since."""
        return self.closure.is_alerting or self.closure.state == "sustained"

    @property
    def is_head_dropped(self) -> bool:
        return self._head_drop.unresponsive_onset_s is not None

    def update_gaze(
        self, t_s: float, dt_s: float, observation: Observation | None, seat: str | None, rules: Rules
    ) -> None:
        """Set `eyelids`, `head_deg`, `gaze_deg` and `zone` from a frame."""
        baselines = self._baselines
        irises = baselines.irises
        self.eyelids = baselines.eyelids.classify_eyelids(dt_s, observation) if observation else "unseen"
        self.head_deg = head_deg = baselines.forward.compute_head_deg(observation) if observation else None
        if observation is None or head_deg is None:
            irises.update(t_s, dt_s, None)
            self.gaze_deg = self.zone = None
            return
        if self.eyelids == "closed":
            irises.update_closed(head_deg[1] < LOWERED_HEAD_DEG)
        else:  # a yawn narrows the eyes, and their irises are then misread
            irises.update(t_s, dt_s, None if self._events.is_active("yawn") else observation.iris_deg)
        self.gaze_deg = head_deg[0] + irises.yaw_deg, head_deg[1] + irises.pitch_deg
        self.zone = classify_zone(*self.gaze_deg, seat, rules)

    def update_baselines(self, dt_s: float, observation: Observation, speed_kmh: float | None) -> None:
        """Learn from a frame, if it shows an awake driver in a vehicle that moves forwards."""
        is_awake = self.eyelids == "open" or (self.eyelids == "unseen" and not (self.is_asleep or self.is_head_dropped))
        is_moving = speed_kmh is None or speed_kmh >= STANDSTILL_KMH
        if observation.axes is None or not is_awake or not is_moving or self._events.is_active("yawn"):
            return
        baselines = self._baselines
        replacement_count = baselines.forward.replacement_count
        baselines.forward.learn_pose(dt_s, observation.axes, observation, speed_kmh is None or speed_kmh >= DRIVING_KMH)
        if baselines.forward.replacement_count != replacement_count:
            self.distraction.end_alerts("relearned")
            baselines.irises = IrisEstimator()
            self.gaze_deg = self.zone = None
        elif observation.iris_deg and self.zone == "road" and self.head_deg and _is_head_forward(self.head_deg):
            baselines.irises.learn_rest(dt_s, observation.iris_deg)

    def update_alerts(
        self, t_s: float, dt_s: float, observation: Observation | None, speed_kmh: float, rules: Rules
    ) -> None:
        """Start and end alerts for a frame, after `update_gaze`. `observation` is None if it shows no driver."""
        self._mouth.update(t_s, dt_s, observation.mouth if observation else None, rules)
        is_head_sideways = self.head_deg is not None and abs(self.head_deg[0]) > rules.road_yaw_deg
        self.closure.update(t_s, dt_s, self.eyelids, self._find_suppression_cause(t_s), is_head_sideways, rules)
        if observation:
            may_warn = speed_kmh >= rules.drowsy_from_kmh
            self._baselines.fatigue.update_alert(t_s, self.eyelids != "unseen", may_warn, rules)
        self._update_distraction(t_s, observation, self._select_glance_limit_s(speed_kmh, rules), rules)
        self._update_head_recovery(is_head_sideways)
        self._head_drop.update(t_s, self.head_deg, self.eyelids, rules)
        self._update_unresponsive()

    def note_outage(self, t_s: float, rules: Rules) -> None:
        """Note that the gap in the frames up to `t_s` is too long to interpolate across."""
        self.closure.note_outage()
        self._mouth.note_outage()
        self._departure = DepartureDetector()
        self.eyelids = "unseen"
        self._head_drop.note_outage()
        self._head_drop.update(t_s, None, "unseen", rules)
        if not self._is_glance_ongoing():
            self.distraction.pause_timers(t_s)

    def extrapolate_alerts(self, t_s: float, speed_kmh: float, is_lens_covered: bool, rules: Rules) -> None:
        """Advance to `t_s` without a valid frame.

        A sustained closure goes on. A covered lens hides the driver like any other occlusion. Other faults occur
        regardless of what the driver does, so an ordinary glance raises no alert during them.
        """
        self.closure.extrapolate_closure(t_s, rules)
        if is_lens_covered or self._is_glance_ongoing():
            self._update_distraction(t_s, None, self._select_glance_limit_s(speed_kmh, rules), rules)
        self._update_unresponsive()

    def end_unseen_alerts(self) -> None:
        """End the alerts that were carried on for a driver who has left the vehicle."""
        self.distraction.end_alerts("unseen")
        self._head_drop = HeadDropDetector()

    def _update_head_recovery(self, is_head_sideways: bool) -> None:
        """With the eyes hidden for good, a glance sideways and back is the only sign of being awake."""
        if not (self.closure.is_alerting and self.eyelids == "unseen" and self._events.is_active("eyes_unseen")):
            self._has_glanced_sideways = False
        elif is_head_sideways and self.head_deg and self.head_deg[1] > LOWERED_HEAD_DEG:
            self._has_glanced_sideways = True
        elif self._has_glanced_sideways and self.head_deg and _is_head_forward(self.head_deg):
            self.closure.end_alerts("head_moved")

    def _is_glance_ongoing(self) -> bool:
        """Return whether the current glance goes on through a camera fault."""
        state = self.distraction.state
        return state == "out_of_view" or (state == "away" and self.distraction.is_alerting)

    def _find_suppression_cause(self, t_s: float) -> SuppressionCause | None:
        if self._baselines.irises.is_lowered or (self.head_deg and self.head_deg[1] < LOWERED_HEAD_DEG):
            return "downward_glance"
        if self._mouth.explains_closure(t_s, t_s if self.closure.state == "open" else self.closure.onset_s):
            return "laugh" if self.eyelids == "one_closed" else "expression"
        return "one_eye" if self.eyelids == "one_closed" else None

    def _select_glance_limit_s(self, speed_kmh: float, rules: Rules) -> float | None:
        """Return the longest allowed glance, or None if no distraction warning may start."""
        if speed_kmh < rules.distraction_from_kmh or (self.closure.is_alerting and self.eyelids != "open"):
            return None
        return rules.long_distraction_slow_s if speed_kmh < rules.slow_below_kmh else rules.long_distraction_s

    def _update_distraction(
        self, t_s: float, observation: Observation | None, limit_s: float | None, rules: Rules
    ) -> None:
        if not (observation and self.head_deg and self.gaze_deg and self.zone):
            departure = self._departure.pop_departure()
            has_departed = departure == "downward" or (departure is not None and rules.timed_glances == "off-road")
            self.distraction.extrapolate_glance(t_s, has_departed, limit_s, rules)
            return
        forward = self._baselines.forward
        self._departure.add_sample(t_s, self.head_deg, observation)
        is_timed = forward.is_current_pose_timed
        is_away = is_timed and is_glance_timed(*self.gaze_deg, self.zone, rules)
        # Closed eyes are not on the road, wherever the head points.
        is_on_road = self.zone == "road" and (self.eyelids != "closed" or self.closure.is_blinking(t_s))
        self.distraction.update(t_s, is_away, is_on_road, observation.is_pose_precise, limit_s, rules)
        # No zone is reported that rests on a forward pose which may itself be a glance.
        is_zone_known = is_on_road and forward.stage == "settled" if self.zone == "road" else is_timed
        if not is_zone_known:
            self.gaze_deg = self.zone = None

    def _update_unresponsive(self) -> None:
        for onset_s, reason in (
            (self.closure.unresponsive_onset_s, "eyes_shut"),
            (self.distraction.unresponsive_onset_s, "looking_away"),
            (self._head_drop.unresponsive_onset_s, "head_dropped"),
        ):
            if onset_s is not None:
                self._events.start_event("unresponsive", onset_s, reason)
                return
        self._events.end_event("unresponsive", "recovered")


def _is_head_forward(head_deg: tuple[float, float, float]) -> bool:
    return abs(head_deg[0]) < _MAX_RESTING_HEAD_DEG and abs(head_deg[1]) < _MAX_RESTING_HEAD_DEG
