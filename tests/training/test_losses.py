"""The losses, and the batched rotations that they use."""

import math

import numpy as np
import pytest

from edge.geometry import rotation

pytestmark = pytest.mark.slow

ANGLES_RAD = np.random.default_rng(0).uniform(-1.5, 1.5, (20, 3))
ROTATIONS = np.array([rotation.from_vss_deg(*angles_deg) for angles_deg in np.degrees(ANGLES_RAD)])


def test_rotation_from_angles_on_batch_matches_device_code(torch):
    from dms_training.rotations import rotation_from_angles

    assert rotation_from_angles(torch.tensor(ANGLES_RAD)).numpy() == pytest.approx(ROTATIONS)


def test_geodesic_on_batch_matches_device_code(torch):
    from dms_training.rotations import compute_geodesic_deg

    matrices = torch.tensor(ROTATIONS)
    expected_deg = list(map(rotation.compute_geodesic_deg, ROTATIONS[1:], ROTATIONS))
    assert compute_geodesic_deg(matrices[1:], matrices[:-1]).tolist() == pytest.approx(expected_deg)


def test_bin_expectation_of_one_hot_logits_is_within_half_a_bin(torch):
    from dms_training.rotations import BIN_COUNT, compute_bin_expectation_rad, to_bin_indices

    logits = 50 * torch.nn.functional.one_hot(to_bin_indices(torch.tensor(ANGLES_RAD)), BIN_COUNT).double()
    assert compute_bin_expectation_rad(logits).numpy() == pytest.approx(ANGLES_RAD, abs=math.radians(1.5))


@pytest.mark.parametrize(
    ("error_px", "expected_px"), [(2, 10 * math.log(2)), (9.999, 10 * math.log(6)), (15, 10 * math.log(6) + 5)]
)
def test_wing_loss_around_threshold_is_logarithmic_then_linear(torch, error_px, expected_px):
    from dms_training.losses import compute_wing_loss

    loss = compute_wing_loss({"points": torch.tensor([[[error_px / 256, 0]]])}, {"points": 0})
    assert 256 / 0.4 * loss.item() == pytest.approx(expected_px, abs=0.01)


def test_pfld_loss_for_rare_class_or_angle_error_is_higher(torch):
    from dms_training.losses import compute_pfld_loss

    angles_rad = torch.tensor([[0.2, 0, 0], [0.2, 0, 0], [0.4, 0, 0], [0.2, 0, 0]])
    batch = {"points": 0, "angles": 0, "pose_weight": torch.ones(4), "classes": torch.tensor([[1.0, 0]] * 3 + [[0, 1]])}
    losses = compute_pfld_loss({"points": torch.ones(4, 1, 2), "angles": angles_rad}, batch)
    baseline_loss, _, large_angle_loss, rare_class_loss = losses[:, 0].tolist()
    assert large_angle_loss / baseline_loss == pytest.approx((1 - math.cos(0.4)) / (1 - math.cos(0.2)), rel=1e-3)
    assert rare_class_loss / baseline_loss == pytest.approx(3, rel=1e-3)


@pytest.mark.parametrize(
    ("embedding_angles_deg", "is_cross_pose", "expected"),
    [
        pytest.param((0.0, 10, 90, 100), 1.0, 0, id="separated"),
        pytest.param((0.0, 90, 90, 0), 1.0, pytest.approx(1.2, abs=1e-3), id="profile-equals-other-frontal"),
        pytest.param((0.0, 90, 90, 0), 0.0, 0, id="not-cross-pose"),
    ],
)
def test_pair_loss_for_two_subjects_equals_margin_violation(torch, embedding_angles_deg, is_cross_pose, expected):
    from dms_training.tasks.identity import compute_pair_loss

    angles_rad = torch.tensor(embedding_angles_deg).deg2rad()
    embeddings = torch.stack([angles_rad.cos(), angles_rad.sin()], dim=1)
    batch = {"subject_index": torch.tensor([0, 1]), "is_cross_pose": torch.full((2,), is_cross_pose)}
    assert compute_pair_loss(embeddings, batch).item() == expected
