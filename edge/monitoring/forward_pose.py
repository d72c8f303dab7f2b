"""Learning the head pose in which the driver looks at the road.

    unknown ──► provisional ──► settled ──► settled, in another pose
                   │    ▲
                   └────┘ a pose that is not warned of has more weight

A pose is `settled` by a measured mount, by a driving pattern (glancing away and returning), or by a dwell time that
grows with its angle from the camera. Only a settled pose supports `attentive`. Another pose replaces it only through a
driving pattern, with the old pose abandoned. Dwell time alone replaces only a pose held for under `_BRIEF_DWELL_S`.
"""

import math
from typing import Literal

from edge.geometry import rotation
from edge.monitoring.observation import Axes, Observation
from edge.monitoring.pose_clusters import PoseCluster, PoseClusters, compute_dot, compute_drop_sine

ForwardStage = Literal["unknown", "provisional", "settled"]

_SAMPLE_INTERVAL_S = 0.08
_MIN_PROVISIONAL_S = 1.0
# To become forward, a pose needs this fraction of the recent weight. A downward one is more often a phone.
_MIN_WEIGHT_FRACTION = 0.6
_DOWNWARD_WEIGHT_FACTOR = 0.2
_PATTERN_RETURN_COUNT = 2
_PATTERN_DWELL_S = 4.0
# While the pose is provisional, a glance is timed only if its pose needs this many times the dwell time.
_IMPLAUSIBILITY_RATIO = 1.25

# What replacing a settled pose needs, as after the camera has been moved. One with a driving pattern needs twice this.
_RELEARN_RETURN_COUNT = 3
_RELEARN_DWELL_S = 30.0
_RELEARN_WEIGHT_RATIO = 6.0
# A pose that has been held for less than the first of these yields to one that is held for the second.
_BRIEF_DWELL_S = 8.0
_OVERRULING_DWELL_S = 60.0
# A lower pose may be a phone, so it needs more weight. One that was reached gradually is a sinking head.
_LOWER_SINE = math.sin(math.radians(10))
_LOWER_WEIGHT_RATIO = 18.0
_MIN_ABRUPT_DROP_SINE = math.sin(math.radians(15))
_MAX_ANGLE_FROM_MOUNT_COSINE = math.cos(math.radians(22))
# A pose that has been abandoned, to this weight, starts collecting evidence again.
_ABANDONED_WEIGHT_S = 0.5


class ForwardPoseEstimator:
    def __init__(self) -> None:
        self.stage: ForwardStage = "unknown"
        self.replacement_count = 0  # how often one forward pose has replaced another
        self.unsettled_s = 0.0  # the driving time over which the pose has not settled
        self._clusters = PoseClusters()
        self._forward: PoseCluster | None = None
        self._current: PoseCluster | None = None
        self._mount_axes: Axes | None = None
        self._pending_s = 0.0

    @property
    def is_current_pose_timed(self) -> bool:
        """Whether the latest pose may count as a distraction. It may not while it could itself become forward."""
        forward, current = self._forward, self._current
        if self.stage == "settled" or forward is None or current is None or current is forward:
            return True
        return current.required_dwell_s > _IMPLAUSIBILITY_RATIO * forward.required_dwell_s

    def compute_head_deg(self, observation: Observation) -> tuple[float, float, float] | None:
        """Return yaw, pitch and roll from the forward pose, or None if either pose is unknown."""
        if self._forward is None and observation.is_vehicle_frame and observation.axes:
            self._adopt_mount(observation.axes, observation)
        if self._forward is None or observation.axes is None:
            return None
        (ax, ay, az), (bx, by, bz), (cx, cy, cz) = observation.axes
        return rotation.rows_to_vss_deg(
            [
                (x * ax + y * ay + z * az, x * bx + y * by + z * bz, x * cx + y * cy + z * cz)
                for x, y, z in self._forward.axes
            ]
        )

    def learn_pose(self, dt_s: float, axes: Axes, observation: Observation, is_driving: bool) -> None:
        """Add a sample of an awake driver in a vehicle that moves forwards. Without `is_driving`, it is manoeuvring."""
        if not is_driving and self.stage == "settled":
            return
        self._pending_s += dt_s
        if self._pending_s < _SAMPLE_INTERVAL_S:
            return
        dt_s, self._pending_s = self._pending_s, 0.0
        if is_driving and self.stage != "settled":
            if not self.unsettled_s and self._forward:  # a manoeuvring driver looks anywhere
                self._clusters = PoseClusters()
                self._forward = None
                self.stage = "unknown"
                self.replacement_count += 1
            self.unsettled_s += dt_s
        cluster = self._current = self._clusters.assign_cluster(axes, observation.sight_line, dt_s, self._forward)
        self._count_return(cluster, is_driving)
        cluster.add_sample(axes, observation.sight_line, dt_s, is_driving)
        if self._forward is None or self.stage != "settled":
            self._update_unsettled(cluster)
        elif cluster is not self._forward and _should_replace(self._forward, cluster, self._mount_axes):
            self._select_forward(cluster)

    def _adopt_mount(self, axes: Axes, observation: Observation) -> None:
        # A mount that was measured from a board cannot show that the camera is rolled by a multiple of 90°.
        quarter_count = round(rotation.compute_rows_twist_rad(list(zip(*axes, strict=True))) / (math.pi / 2))
        self._mount_axes = rotation.make_z_rotation(quarter_count * math.pi / 2).T.tolist()
        self._forward = PoseCluster(self._mount_axes, observation.sight_line, is_mount=True)
        self._forward.weight_s = _MIN_PROVISIONAL_S
        self._clusters.clusters.append(self._forward)
        self.stage = "settled"

    def _count_return(self, cluster: PoseCluster, is_driving: bool) -> None:
        if cluster is not self._forward and cluster.weight_s < _ABANDONED_WEIGHT_S < cluster.dwell_s / 2:
            cluster.dwell_s = 0.0
            cluster.return_count = 0
        elif cluster.has_left and is_driving:
            cluster.return_count += 1
        cluster.has_left = False
        if not cluster.dwell_s:
            cluster.has_followed_forward = self._forward is max(self._clusters.clusters, key=lambda each: each.weight_s)
        if cluster is self._forward and self.stage == "settled":
            # Going back to a phone after a look at the road is no driving pattern.
            for other in self._clusters.clusters:
                other.has_left = False

    def _update_unsettled(self, cluster: PoseCluster) -> None:
        clusters = self._clusters.clusters
        is_dominant = _compute_score(cluster) >= _MIN_WEIGHT_FRACTION * sum(map(_compute_score, clusters))
        has_pattern = _has_driving_pattern(cluster)
        if self._forward is None:
            if sum(other.weight_s for other in clusters) < _MIN_PROVISIONAL_S:
                return
            self._select_forward(max(clusters, key=_compute_score))
            self.stage = "provisional"
        elif cluster is not self._forward and is_dominant and (has_pattern or not self.is_current_pose_timed):
            self._select_forward(cluster)
        if cluster is self._forward and is_dominant and (has_pattern or cluster.dwell_s >= cluster.required_dwell_s):
            self.stage = "settled"
            self.unsettled_s = 0.0

    def _select_forward(self, cluster: PoseCluster) -> None:
        if self._forward:
            self.replacement_count += 1
        self._forward = cluster


def _compute_score(cluster: PoseCluster) -> float:
    return _DOWNWARD_WEIGHT_FACTOR * cluster.weight_s if cluster.is_downward else cluster.weight_s


def _has_driving_pattern(cluster: PoseCluster) -> bool:
    return cluster.return_count >= _PATTERN_RETURN_COUNT and cluster.dwell_s >= _PATTERN_DWELL_S


def _should_replace(forward: PoseCluster, candidate: PoseCluster, mount_axes: Axes | None) -> bool:
    """Return whether `candidate` replaces the settled pose `forward`."""
    if mount_axes and compute_dot(mount_axes[2], candidate.axes[2]) < _MAX_ANGLE_FROM_MOUNT_COSINE:
        return False
    evidence_factor = 2 if _has_driving_pattern(forward) else 1
    has_pattern = (
        candidate.return_count >= evidence_factor * _RELEARN_RETURN_COUNT
        and candidate.dwell_s >= evidence_factor * _RELEARN_DWELL_S
    )
    is_brief = not mount_axes and forward.dwell_s < _BRIEF_DWELL_S
    if not (has_pattern or (is_brief and candidate.dwell_s >= max(_OVERRULING_DWELL_S, candidate.required_dwell_s))):
        return False
    if compute_drop_sine(forward.axes, candidate.axes) > _LOWER_SINE:
        drop_sine = compute_drop_sine(forward.axes, candidate.anchor or candidate.axes)
        is_abrupt = candidate.has_followed_forward and drop_sine > _MIN_ABRUPT_DROP_SINE
        return is_abrupt and candidate.weight_s > _LOWER_WEIGHT_RATIO * forward.weight_s
    return candidate.weight_s > _RELEARN_WEIGHT_RATIO * forward.weight_s
