"""Clusters of the head poses that a driver holds. They are whole rotations, so the camera may be at any angle."""

import math
from collections.abc import Sequence

import numpy as np

from edge.geometry import rotation
from edge.monitoring.observation import Axes

_MAX_CLUSTER_COUNT = 8
_MEMBER_COSINE = math.cos(math.radians(12))
_EXCURSION_COSINE = math.cos(math.radians(17))
_WEIGHT_TIME_CONSTANT_S = 20.0
# The mean of this much dwell time anchors a cluster. Afterwards its mean may move only so far from the anchor, so
# that it follows a change of posture but not a slowly sinking head.
_ANCHOR_DWELL_S = 10.0
_MAX_DRIFT_COSINE = math.cos(math.radians(12))
_MAX_DOWNWARD_DRIFT_SINE = math.sin(math.radians(5))
_MAX_MOUNT_DOWNWARD_DRIFT_SINE = math.sin(math.radians(9))

# Cameras are mounted in front of the driver, so a forward pose is seldom this far from the camera's line of sight.
_PLAUSIBLE_YAW_DEG = 41.0
_PLAUSIBLE_DOWN_DEG = 23.0
_PLAUSIBLE_UP_DEG = 50.0
# The dwell time that alone shows a pose to be forward, against the pose's fraction of those limits.
_ECCENTRICITIES = (0.5, 0.9, 1.0, 2.0)
_REQUIRED_DWELLS_S = (4.0, 5.0, 60.0, 300.0)


def compute_dot(a: Sequence[float], b: Sequence[float]) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def compute_drop_sine(reference: Axes, axes: Axes) -> float:
    """Return the sine of the angle by which the nose of `axes` is below that of `reference`."""
    # The z axis points out of the back of the head, so it rises as the nose drops.
    return -compute_dot(reference[1], axes[2])


class PoseCluster:
    def __init__(self, axes: Axes, sight_line: Sequence[float], is_mount: bool = False) -> None:
        """With `is_mount`, `axes` come from a measured mount, and anchor the cluster at once."""
        self.axes = axes
        self.weight_s = 0.0  # the dwell time, decaying exponentially
        self.dwell_s = 0.0  # counted only while driving
        self.return_count = 0  # how often the head came back from a glance
        self.has_left = False
        self.has_followed_forward = False  # whether the forward pose was the most held one when this one began
        self.anchor = axes if is_mount else None
        self._max_drop_sine = _MAX_MOUNT_DOWNWARD_DRIFT_SINE if is_mount else _MAX_DOWNWARD_DRIFT_SINE
        x, y, z = sight_line
        self._view_yaw_deg = math.degrees(math.atan2(x, z))
        self._view_down_deg = math.degrees(math.atan2(y, math.hypot(x, z)))

    @property
    def is_downward(self) -> bool:
        """Whether the head points further below the camera than a forward pose plausibly does."""
        return self._view_down_deg > _PLAUSIBLE_DOWN_DEG

    @property
    def required_dwell_s(self) -> float:
        """The dwell time that would show this to be the forward pose without a glance pattern."""
        if self.is_downward:
            return math.inf
        eccentricity = max(
            abs(self._view_yaw_deg) / _PLAUSIBLE_YAW_DEG,
            self._view_down_deg / _PLAUSIBLE_DOWN_DEG,
            -self._view_down_deg / _PLAUSIBLE_UP_DEG,
        )
        return float(np.interp(eccentricity, _ECCENTRICITIES, _REQUIRED_DWELLS_S))

    def add_sample(self, axes: Axes, sight_line: Sequence[float], dt_s: float, is_driving: bool) -> None:
        self.weight_s += dt_s
        if is_driving:
            self.dwell_s += dt_s
        alpha = dt_s / self.weight_s
        columns = zip((*self.axes[0], *self.axes[1]), (*axes[0], *axes[1]), strict=True)
        mean = list(zip(*rotation.rows_from_6d([old + alpha * (new - old) for old, new in columns]), strict=True))
        if self.anchor is None:
            x, y, z = sight_line
            self._view_yaw_deg += alpha * (math.degrees(math.atan2(x, z)) - self._view_yaw_deg)
            self._view_down_deg += alpha * (math.degrees(math.atan2(y, math.hypot(x, z))) - self._view_down_deg)
            self.axes = mean
            if self.dwell_s >= _ANCHOR_DWELL_S:
                self.anchor = mean
        elif (
            compute_dot(self.anchor[2], mean[2]) >= _MAX_DRIFT_COSINE
            and compute_drop_sine(self.anchor, mean) <= self._max_drop_sine
        ):
            self.axes = mean


class PoseClusters:
    def __init__(self) -> None:
        self.clusters: list[PoseCluster] = []

    def assign_cluster(
        self, axes: Axes, sight_line: Sequence[float], dt_s: float, preferred: PoseCluster | None
    ) -> PoseCluster:
        """Decay all weights by `dt_s`, and return the cluster for `axes`. `preferred` wins ties, and is kept."""
        decay = math.exp(-dt_s / _WEIGHT_TIME_CONSTANT_S)
        best = None
        best_cosine = _MEMBER_COSINE
        for cluster in self.clusters:
            cluster.weight_s *= decay
            cosine = compute_dot(axes[2], cluster.axes[2])
            if cosine < _EXCURSION_COSINE:
                cluster.has_left = True
            elif cosine > _MEMBER_COSINE and cluster is preferred:
                best, best_cosine = cluster, math.inf
            elif cosine > best_cosine:
                best, best_cosine = cluster, cosine
        if best is None:
            if len(self.clusters) == _MAX_CLUSTER_COUNT:
                evictable = (cluster for cluster in self.clusters if cluster is not preferred)
                self.clusters.remove(min(evictable, key=lambda cluster: cluster.weight_s))
            best = PoseCluster(axes, sight_line)
            self.clusters.append(best)
        return best
