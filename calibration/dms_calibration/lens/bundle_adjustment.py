"""Least squares over one lens and a pose for each view.

The OpenCV releases on the target devices solve for all poses at once, in cubic time, and their fisheye solver fails on
a single ill-conditioned view. Here each pose is eliminated separately (the Schur complement). That takes linear time,
and retains each view's information matrix for the uncertainty estimate.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dms_calibration.boards.view import BoardView
from dms_calibration.lens.models import LensModel
from edge.array_types import Floats, Indices

_CORNER_NOISE_PX = 0.2  # scales the coefficient priors against the corner residuals
_MAX_ITERATION_COUNT = 60


class StackedCorners:
    """The corners of several views, concatenated into flat arrays."""

    def __init__(self, views: Sequence[BoardView]) -> None:
        self.views = list(views)
        self.corner_counts = np.array([len(view.grid) for view in views])
        self.view_index = np.repeat(np.arange(len(views)), self.corner_counts)
        self.index_in_view = np.concatenate([np.arange(count) for count in self.corner_counts])
        self.board_points = np.concatenate([view.board_points for view in views])
        self.points_px = np.concatenate([view.points_px for view in views])


@dataclass(frozen=True, eq=False)
class LensSolution:
    corners: StackedCorners
    model: LensModel
    parameters: Floats
    rotations: Floats  # (views, 3, 3) board to camera
    positions: Floats  # (views, 3)

    def select_views(self, view_indices: Indices) -> "LensSolution":
        corners = StackedCorners([self.corners.views[index] for index in view_indices])
        return replace(
            self, corners=corners, rotations=self.rotations[view_indices], positions=self.positions[view_indices]
        )

    @cached_property
    def points(self) -> Floats:
        """The (corners, 3) positions in camera axes."""
        index = self.corners.view_index
        return np.einsum("nij,nj->ni", self.rotations[index], self.corners.board_points) + self.positions[index]

    @cached_property
    def _augmented_jacobian(self) -> Floats:
        """The (corners, 2, columns) derivatives by lens, board rotation and board translation, then the residual."""
        points_px, parameter_jacobian, point_jacobian = self.model.project(self.parameters, self.points)
        rotation_jacobian = np.cross((self.points - self.positions[self.corners.view_index])[:, None], point_jacobian)
        residuals_px = points_px - self.corners.points_px
        return np.concatenate([parameter_jacobian, rotation_jacobian, point_jacobian, residuals_px[..., None]], axis=2)

    @property
    def errors_px(self) -> Floats:
        return np.linalg.norm(self._augmented_jacobian[..., -1], axis=1)

    @property
    def rms_px(self) -> float:
        return float(np.sqrt(np.mean(self.errors_px**2)))

    @property
    def view_rms_px(self) -> Floats:
        return np.sqrt(np.bincount(self.corners.view_index, self.errors_px**2) / self.corners.corner_counts)

    @property
    def prior(self) -> Floats:
        """The weight of the zero-mean prior on each parameter."""
        return np.r_[np.zeros(4), (_CORNER_NOISE_PX / np.array(self.model.coefficient_prior_stds)) ** 2]

    def compute_cost(self, weights: Floats) -> float:
        if not (self.points[:, 2] > 0).all() or not (self.parameters[:2] > 0).all():
            return np.inf
        return float(weights[self.corners.view_index] @ self.errors_px**2 + self.prior @ self.parameters**2)

    @cached_property
    def _normal_equations(self) -> Floats:
        corners = self.corners
        column_count = self._augmented_jacobian.shape[2]
        padded = np.zeros((len(corners.views), corners.corner_counts.max(), 2, column_count))
        padded[corners.view_index, corners.index_in_view] = self._augmented_jacobian
        padded = padded.reshape(len(padded), -1, column_count)
        return padded.swapaxes(1, 2) @ padded

    def compute_schur_blocks(self, damping: float = 0.0) -> tuple[Floats, Floats, Floats]:
        """Return, for each view with its pose eliminated, the lens's information matrix and gradient.

        The third item is `pose_response`: for a `step` of the lens, the pose's step is `-pose_response @ (step, 1)`.
        """
        parameter_count = len(self.parameters)
        normal_equations = self._normal_equations
        pose_indices = np.arange(parameter_count, parameter_count + 6)
        other_indices = np.r_[:parameter_count, -1]
        pose_block = normal_equations[:, pose_indices][:, :, pose_indices] * (1 + (damping + 1e-12) * np.eye(6))
        coupling = normal_equations[:, pose_indices][:, :, other_indices]
        pose_response = np.linalg.solve(pose_block + 1e-12 * np.eye(6), coupling)
        reduced = normal_equations[:, other_indices][:, :, other_indices] - coupling.swapaxes(1, 2) @ pose_response
        return (
            reduced[:, :parameter_count, :parameter_count],
            reduced[:, :parameter_count, parameter_count],
            pose_response,
        )

    def take_step(self, weights: Floats, damping: float, fix_lens: bool) -> "LensSolution":
        information, gradient, pose_response = self.compute_schur_blocks(damping)
        step: Floats = np.zeros(len(self.parameters))
        if not fix_lens:
            total_information = np.tensordot(weights, information, 1) + np.diag(self.prior)
            total_information += np.diag(damping * np.abs(np.diag(total_information)) + 1e-12)
            step = -np.linalg.solve(total_information, weights @ gradient + self.prior * self.parameters)
        pose_steps = -pose_response @ np.r_[step, 1]
        # The Cayley transform gives an exact rotation matrix that matches the step to first order.
        half_skew = np.cross(np.eye(3), pose_steps[:, None, :3] / 2)
        rotation_steps = np.linalg.solve(np.eye(3) - half_skew, np.eye(3) + half_skew)
        return LensSolution(
            self.corners,
            self.model,
            self.parameters + step,
            rotation_steps @ self.rotations,
            self.positions + pose_steps[:, 3:],
        )


def run_bundle_adjustment(initial: LensSolution, weights: Floats | None = None, fix_lens: bool = False) -> LensSolution:
    """Run Levenberg-Marquardt from `initial`. `weights` has one value per view; `fix_lens` optimizes only poses."""
    weights = np.ones(len(initial.rotations)) if weights is None else weights
    best = initial
    cost = initial.compute_cost(weights)
    damping = 1e-4
    for _ in range(_MAX_ITERATION_COUNT):
        with np.errstate(all="ignore"):  # a divergent step is rejected by its cost
            candidate = best.take_step(weights, damping, fix_lens)
            cost_reduction = cost - (candidate_cost := candidate.compute_cost(weights))
        if cost_reduction > 0:
            best = candidate
            cost = candidate_cost
            damping /= 10
        else:
            damping = max(10 * damping, 1e-6)
        if abs(cost_reduction) < 1e-5 * cost or damping > 1e4:
            break
    return best


def run_robust_bundle_adjustment(initial: LensSolution) -> LensSolution:
    """Optimize with lower weights for the views that fit worst, so that an outlier does not bias the lens."""
    solution = run_bundle_adjustment(initial, fix_lens=True)
    for _ in range(3):
        rms_px = solution.view_rms_px
        solution = run_bundle_adjustment(solution, 1 / (1 + (rms_px / (2 * np.median(rms_px) + 1e-3)) ** 4))
    return solution
