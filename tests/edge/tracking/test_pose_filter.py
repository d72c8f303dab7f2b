import numpy as np
import pytest

from edge import DmsError
from edge.geometry import rotation
from edge.geometry.pose import Pose
from edge.tracking.pose_filter import PoseFilter

SMOOTHING_FILTERS = ["moving-average", "one-euro", "kalman"]


def make_pose(yaw=0.0, roll=0.0, z_mm=600.0):
    return Pose(rotation.from_vss_deg(yaw, 0, roll), (0.0, 0.0), np.array([0, 0, z_mm]))


def filter_angles_deg(pose_filter, poses, fps=30):
    return np.array(
        [rotation.to_vss_deg(pose_filter.update(pose, index / fps).view_rotation) for index, pose in enumerate(poses)]
    )


def test_default_filter_averages_five_frames():
    pose_filter = PoseFilter()
    depths_mm = [
        pose_filter.update(make_pose(z_mm=z), index / 30).position_mm[2]
        for index, z in enumerate([500] * 5 + [600] * 6)
    ]
    assert depths_mm[4:] == pytest.approx([500, 520, 540, 560, 580, 600, 600])
    assert filter_angles_deg(PoseFilter(), [make_pose(yaw) for yaw in range(0, 20, 2)])[-1, 0] == pytest.approx(14)


@pytest.mark.parametrize("name", SMOOTHING_FILTERS)
@pytest.mark.parametrize(("angle", "column"), [("yaw", 0), ("roll", 2)])
def test_filter_across_180_degrees_is_continuous(name, angle, column):
    filtered_deg = filter_angles_deg(PoseFilter(name), [make_pose(**{angle: value}) for value in (179, -179) * 10])
    assert np.abs(filtered_deg[:, column]).min() > 178.5


@pytest.mark.parametrize("name", SMOOTHING_FILTERS)
def test_filter_noisy_yaw_reduces_jitter(name):
    yaws = np.random.default_rng(0).normal(20, 1, 600)
    filtered_deg = filter_angles_deg(PoseFilter(name), [make_pose(yaw) for yaw in yaws])[30:, 0]
    assert filtered_deg.mean() == pytest.approx(20, abs=0.15)
    assert filtered_deg.std() < 0.7


@pytest.mark.parametrize("name", ["one-euro", "kalman"])
@pytest.mark.parametrize("fps", [15, 30, 60])
def test_adaptive_filter_fast_rotation_lags_under_30_ms(name, fps):
    poses = [make_pose(120 * index / fps) for index in range(fps)]
    lag_s = (120 * (fps - 1) / fps - filter_angles_deg(PoseFilter(name), poses, fps)[-1, 0]) / 120
    assert abs(lag_s) < 0.03


@pytest.mark.parametrize("name", SMOOTHING_FILTERS)
@pytest.mark.parametrize("next_t_s", [11.0, 3.0])
def test_filter_time_discontinuity_resets_state(name, next_t_s):
    pose_filter = PoseFilter(name)
    pose_filter.update(make_pose(0), 10.0)
    assert pose_filter.update(make_pose(40), next_t_s).view_rotation == pytest.approx(make_pose(40).view_rotation)


@pytest.mark.parametrize("name", SMOOTHING_FILTERS)
def test_filter_repeated_timestamp_keeps_position(name):
    pose_filter = PoseFilter(name)
    assert [pose_filter.update(make_pose(), 1.0).position_mm[2] for _ in range(3)] == pytest.approx([600] * 3)


def test_none_filter_returns_input():
    assert filter_angles_deg(PoseFilter("none"), [make_pose(0), make_pose(50)])[:, 0] == pytest.approx([0, 50])


@pytest.mark.parametrize(("options", "message"), [(("median", 5), "one-euro"), (("moving-average", 0), "1 to 1000")])
def test_filter_invalid_option_raises_with_valid_values(options, message):
    with pytest.raises(DmsError, match=message):
        PoseFilter(*options)
