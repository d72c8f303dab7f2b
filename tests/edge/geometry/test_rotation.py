import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.geometry import rotation

NOSE = np.array([0, 0, -1])
CROWN = np.array([0, -1, 0])
SIN_30 = 0.5
COS_30 = math.sqrt(3) / 2
angles_within_180 = st.floats(-179, 179)
angles_within_90 = st.floats(-89, 89)


@pytest.mark.parametrize(
    ("make_rotation", "angles_deg", "axis", "expected"),
    [
        # The camera faces the driver, whose left is therefore the image's right.
        (rotation.from_vss_deg, (30, 0, 0), NOSE, (SIN_30, 0, -COS_30)),
        (rotation.from_vss_deg, (0, 30, 0), NOSE, (0, -SIN_30, -COS_30)),
        (rotation.from_vss_deg, (0, 0, 30), CROWN, (-SIN_30, -COS_30, 0)),
        (rotation.from_vss_deg, (90, 30, 0), NOSE, (COS_30, -SIN_30, 0)),
        (rotation.from_aflw_deg, (30, 0, 0), NOSE, (-SIN_30, 0, -COS_30)),
        (rotation.from_aflw_deg, (0, 30, 0), NOSE, (0, -SIN_30, -COS_30)),
        (rotation.from_aflw_deg, (0, 0, 30), CROWN, (SIN_30, -COS_30, 0)),
        (rotation.from_aflw_deg, (90, 30, 0), NOSE, (-1, 0, 0)),
    ],
)
def test_euler_conversion_moves_head_axis_in_documented_direction(make_rotation, angles_deg, axis, expected):
    assert make_rotation(*angles_deg) @ axis == pytest.approx(expected)


@given(angles_within_180, angles_within_90, angles_within_180)
def test_vss_angles_round_trip_unchanged(yaw, pitch, roll):
    assert rotation.to_vss_deg(rotation.from_vss_deg(yaw, pitch, roll)) == pytest.approx((yaw, pitch, roll), abs=1e-6)


@given(angles_within_90, angles_within_180, angles_within_180)
def test_aflw_angles_round_trip_unchanged(yaw, pitch, roll):
    assert rotation.to_aflw_deg(rotation.from_aflw_deg(yaw, pitch, roll)) == pytest.approx((yaw, pitch, roll), abs=1e-6)


def test_vss_angles_at_90_degrees_yaw_are_not_singular():
    assert rotation.to_vss_deg(rotation.from_vss_deg(90, -10, 5)) == pytest.approx((90, -10, 5))


@given(angles_within_180, angles_within_90, angles_within_180, st.floats(0.1, 9), st.floats(-2, 2))
def test_from_6d_scaled_and_sheared_columns_give_same_rotation(yaw, pitch, roll, length, shear):
    expected = rotation.from_vss_deg(yaw, pitch, roll)
    x, y, _ = expected.T
    assert rotation.from_6d([*(length * x), *(y + shear * x)]) == pytest.approx(expected, abs=1e-9)


def test_mirror_rotation_negates_yaw_and_roll():
    assert rotation.to_vss_deg(rotation.mirror_rotation(rotation.from_vss_deg(40, 20, 10))) == pytest.approx(
        (-40, 20, -10)
    )


@given(st.floats(-120, 120), st.floats(-3, 3))
def test_twist_at_any_yaw_equals_image_rotation(yaw, twist_rad):
    rotated = rotation.make_z_rotation(twist_rad) @ rotation.from_vss_deg(yaw, 0, 0)
    assert rotation.compute_twist_rad(rotated) == pytest.approx(twist_rad, abs=1e-9)


@given(st.floats(-3, 3), st.floats(-3, 3))
def test_align_z_to_ray_points_along_ray_without_twist(x, y):
    alignment = rotation.align_z_to_ray(x, y)
    assert alignment @ alignment.T == pytest.approx(np.eye(3), abs=1e-9)
    assert alignment[:, 2] / alignment[2, 2] == pytest.approx((x, y, 1), abs=1e-9)
    assert rotation.compute_twist_rad(alignment) == pytest.approx(0, abs=1e-9)


def test_geodesic_across_180_degrees_is_shortest_angle():
    assert rotation.compute_geodesic_deg(
        rotation.from_vss_deg(175, 0, 0), rotation.from_vss_deg(-175, 0, 0)
    ) == pytest.approx(10)
