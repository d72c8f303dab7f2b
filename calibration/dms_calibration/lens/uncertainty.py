"""Estimates the uncertainty of a solved lens."""

from typing import NamedTuple

import numpy as np

from dms_calibration.lens.bundle_adjustment import LensSolution
from dms_calibration.lens.coverage import compute_cell_indices
from edge.array_types import Floats

CONFIDENCE = 0.95

_DRAW_COUNT = 4000
_SAMPLING_GRID = (16, 12)


class LensUncertainty(NamedTuple):
    direction_deg: float  # bounds the RMS error of a pixel's direction, in the area that the board covered
    focal_percent: float


def estimate_uncertainty(solution: LensSolution, size_px: tuple[int, int]) -> LensUncertainty:
    """Return the larger of two estimates of each bound.

    The first assumes independent corner errors, and underestimates the error of a board that flexes or blurs. The
    second is the jackknife over views, which is noisy when there are few views.
    """
    information, gradient, _ = solution.compute_schur_blocks()
    view_count, parameter_count = gradient.shape
    total_information = information.sum(axis=0) + np.diag(solution.prior)
    # The parameters differ in scale by many orders of magnitude.
    scale = 1 / np.sqrt(np.abs(np.diag(total_information)) + 1e-30)
    total_information = total_information * np.outer(scale, scale)
    information = information * np.outer(scale, scale)
    gradient = gradient * scale
    ridge = 1e-12 * np.eye(parameter_count)

    degrees_of_freedom = max(1, 2 * len(solution.errors_px) - 6 * view_count - parameter_count)
    independent = np.linalg.inv(total_information + ridge) * np.sum(solution.errors_px**2) / degrees_of_freedom
    jackknife_steps = np.linalg.solve(total_information - information + ridge, gradient[..., None])[..., 0]
    jackknife = (view_count - 1) * np.cov(jackknife_steps.T, bias=True)

    focal_metric = np.diag(np.r_[(scale[0] / solution.parameters[0]) ** 2, np.zeros(parameter_count - 1)])
    direction_metric = _compute_direction_metric(solution, size_px) * np.outer(scale, scale)
    direction_rad, focal_fraction = (
        max(
            _compute_confidence_bound(metric, independent, degrees_of_freedom),
            _compute_confidence_bound(metric, jackknife, view_count - 1),
        )
        for metric in (direction_metric, focal_metric)
    )
    return LensUncertainty(float(np.degrees(direction_rad)), 100 * focal_fraction)


def _compute_direction_metric(solution: LensSolution, size_px: tuple[int, int]) -> Floats:
    """Return M such that a parameter change d rotates the pixels' rays by a mean square angle of d·M·d."""
    # One corner is taken from each cell, so that a densely covered center does not outweigh the edges.
    _, corner_indices = np.unique(
        compute_cell_indices(solution.corners.points_px, size_px, _SAMPLING_GRID), return_index=True
    )
    rays = solution.points[corner_indices] / np.linalg.norm(solution.points[corner_indices], axis=1, keepdims=True)
    _, parameter_jacobian, ray_jacobian = solution.model.project(solution.parameters, rays)
    ray_derivatives = np.linalg.pinv(ray_jacobian) @ parameter_jacobian
    return np.einsum("nij,nik->jk", ray_derivatives, ray_derivatives) / len(rays)


def _compute_confidence_bound(metric: Floats, covariance: Floats, degrees_of_freedom: int) -> float:
    """Return the `CONFIDENCE` quantile of √(d·`metric`·d) for Student-distributed d. It has no closed form."""
    variances = np.abs(np.linalg.eigvals(metric @ covariance))
    rng = np.random.default_rng(0)
    squares = rng.chisquare(1, (_DRAW_COUNT, len(variances))) @ np.sort(variances)
    return float(
        np.sqrt(np.quantile(squares * degrees_of_freedom / rng.chisquare(degrees_of_freedom, _DRAW_COUNT), CONFIDENCE))
    )
