"""Solves a lens: initialization, outlier rejection, model selection and validation of the result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dms_calibration.boards.view import BoardView, solve_pose_from_rays
from dms_calibration.lens.bundle_adjustment import (
    LensSolution,
    StackedCorners,
    run_bundle_adjustment,
    run_robust_bundle_adjustment,
)
from dms_calibration.lens.coverage import compute_coverage, compute_non_invertible_fraction
from dms_calibration.lens.models import (
    FISHEYE,
    LENS_MODELS,
    PINHOLE,
    RATIONAL,
    LensModel,
    compute_angles_between_deg,
    compute_directions,
)
from dms_calibration.lens.uncertainty import estimate_uncertainty
from dms_calibration.progress import ProgressCallback, ignore_progress
from edge.array_types import Floats, Indices
from edge.errors import DmsError
from edge.geometry.camera import Camera
from edge.profiles.profile import LensQuality

MIN_VIEW_COUNT = 5

_MAX_SELECTION_VIEW_COUNT = 60
_FOLD_COUNT = 5
# The rational model extrapolates worst outside the covered area, so it must reduce the MSE by this fraction.
_RATIONAL_MARGIN = 0.1
_MIN_TILT_DEG = 12.0
# Above these limits, a calibration is no more accurate than the default lens.
_MAX_FOCAL_UNCERTAINTY_PERCENT = 25.0
_MAX_DIRECTION_UNCERTAINTY_DEG = 10.0
_TILT_REMEDY = "Tilt the board by 30° or more, in varied directions, and hold it close enough to fill half the image."


@dataclass(frozen=True, eq=False)
class LensCalibration:
    camera: Camera
    quality: LensQuality
    held_out_px: dict[str, float]  # for each model that was tried
    rejected: dict[BoardView, float]  # each rejected view's RMS error in pixels


def solve_lens(
    views: Sequence[BoardView],
    size_px: tuple[int, int],
    model: LensModel | None = None,
    progress: ProgressCallback = ignore_progress,
) -> LensCalibration:
    """Calibrate from `views` with `model`, or if that is None, with the model that best predicts held-out views."""
    _require_view_count(len(views))
    progress("solving", 0, 4)
    try:
        subset_views = [views[index] for index in _select_evenly_spaced(len(views))]
        initial_fits = _fit_every_model(StackedCorners(subset_views), size_px)
        progress("solving", 1, 4)
        best = min(initial_fits.values(), key=lambda fit: float(np.mean(np.log(fit.view_rms_px + 1e-3))))
        robust_fit = run_robust_bundle_adjustment(_reinitialize_poses(StackedCorners(views), best, size_px))
        inliers, rejected = _reject_outlier_views(robust_fit, size_px)
        _require_fit(inliers, size_px)
        _require_tilt(inliers)
        progress("solving", 2, 4)
        subset = inliers.select_views(_select_evenly_spaced(len(inliers.rotations)))
        candidate_models = [model] if model else list(LENS_MODELS.values())
        fits = [
            run_bundle_adjustment(replace(subset, model=candidate, parameters=initial_fits[candidate].parameters))
            for candidate in candidate_models
        ]
        held_out_mse = {fit: _compute_held_out_mse(fit) for fit in fits}
        selected, model_difference_deg = _select_model(held_out_mse, size_px)
        progress("solving", 3, 4)
        final = run_bundle_adjustment(replace(inliers, model=selected.model, parameters=selected.parameters))
        _require_fit(final, size_px)
        direction_deg, focal_percent = estimate_uncertainty(final, size_px)
        direction_deg = float(np.hypot(direction_deg, model_difference_deg))
    except np.linalg.LinAlgError:
        raise DmsError(f"these views do not determine a lens. {_TILT_REMEDY}") from None
    if not (focal_percent < _MAX_FOCAL_UNCERTAINTY_PERCENT and direction_deg < _MAX_DIRECTION_UNCERTAINTY_DEG):
        raise DmsError(
            f"these views leave the focal length uncertain by {focal_percent:.0f}% and directions by "
            f"{direction_deg:.1f}°: they are too few, too similar or not tilted enough. {_TILT_REMEDY}"
        )
    progress("solving", 4, 4)
    camera = final.model.make_camera(final.parameters, size_px)
    held_out_px = {fit.model.name: float(np.sqrt(mse_px2.mean())) for fit, mse_px2 in held_out_mse.items()}
    quality = LensQuality(
        views=len(final.rotations),
        rms_px=round(final.rms_px, 3),
        held_out_px=round(held_out_px[final.model.name], 3),
        uncertainty_deg=round(direction_deg, 3),
        focal_uncertainty_percent=round(focal_percent, 3),
        coverage=round(compute_coverage(final.corners.views, camera), 2),
    )
    return LensCalibration(camera, quality, held_out_px, rejected)


def _select_evenly_spaced(count: int, max_count: int = _MAX_SELECTION_VIEW_COUNT) -> Indices:
    return np.linspace(0, count - 1, min(count, max_count)).round().astype(np.intp)


def _fit_every_model(corners: StackedCorners, size_px: tuple[int, int]) -> dict[LensModel, LensSolution]:
    """Fit each model to `corners`. The fisheye is first, because it converges from an approximate focal length."""
    center_px = (np.array(size_px) - 1) / 2
    max_radius_px = np.linalg.norm(corners.points_px - center_px, axis=1).max()
    initial_solutions = []
    for max_angle_rad in (0.1, 0.25, 0.5, 0.8, 1.1, 1.4):
        parameters = FISHEYE.make_undistorted_parameters(
            np.r_[max_radius_px / max_angle_rad, max_radius_px / max_angle_rad, center_px]
        )
        initial_solutions.append(_initialize_solution(corners, FISHEYE, parameters, size_px))
    fisheye = run_robust_bundle_adjustment(
        min(initial_solutions, key=lambda initial: float(np.median(initial.view_rms_px)))
    )
    # The poses are solved again, because under an incorrect lens a small board can converge to the opposite tilt.
    fisheye = run_robust_bundle_adjustment(_reinitialize_poses(corners, fisheye, size_px))
    undistorted_solutions = [
        replace(fisheye, model=candidate, parameters=candidate.make_undistorted_parameters(fisheye.parameters[:4]))
        for candidate in (PINHOLE, RATIONAL)
    ]
    is_inlier = fisheye.view_rms_px < 3 * np.median(fisheye.view_rms_px) + 1e-3
    weights = np.where(is_inlier, 1.0, 0.0) + 1e-6
    return {FISHEYE: fisheye} | {
        initial.model: run_bundle_adjustment(initial, weights) for initial in undistorted_solutions
    }


def _initialize_solution(
    corners: StackedCorners, model: LensModel, parameters: Floats, size_px: tuple[int, int]
) -> LensSolution:
    camera = model.make_camera(parameters, size_px)
    # A ray that the model cannot invert is very large. It is clipped, and the view is later rejected for its error.
    poses = [
        solve_pose_from_rays(view.board_points, camera.unproject_points(view.points_px).clip(-30, 30))
        for view in corners.views
    ]
    rotations, positions = (np.array(part) for part in zip(*poses, strict=True))
    initial = LensSolution(corners, model, parameters, rotations, positions)
    # Misordered corners can put a board behind the lens, from where the optimizer cannot recover.
    behind_indices = np.unique(corners.view_index[~(initial.points[:, 2] > 0)])
    rotations[behind_indices] = np.eye(3)
    positions[behind_indices] = (0, 0, 20)
    return replace(initial)  # a copy, which has no cached points from the previous poses


def _reinitialize_poses(corners: StackedCorners, solution: LensSolution, size_px: tuple[int, int]) -> LensSolution:
    return _initialize_solution(corners, solution.model, solution.parameters, size_px)


def _reject_outlier_views(
    solution: LensSolution, size_px: tuple[int, int]
) -> tuple[LensSolution, dict[BoardView, float]]:
    """Return the refitted solution, and the RMS error of each view that fits far worse than the median.

    A view with only a few outlier corners is kept without those corners.
    """
    views = solution.corners.views
    errors_px = solution.errors_px
    limit_px = max(3 * float(np.median(solution.view_rms_px)), max(size_px) / 2000, 0.4)
    inliers = []
    rejected = {}
    for view, errors in zip(views, np.split(errors_px, np.cumsum(solution.corners.corner_counts)[:-1]), strict=True):
        is_inlier = errors < 2.5 * limit_px
        if is_inlier.mean() >= 0.9 and np.sqrt(np.mean(errors[is_inlier] ** 2)) < limit_px:
            inliers.append(replace(view, grid=view.grid[is_inlier], points_px=view.points_px[is_inlier]))
        else:
            rejected[view] = float(np.sqrt(np.mean(errors**2)))
    if len(rejected) > 0.4 * len(views):
        raise _make_fit_error(f"{len(rejected)} of the {len(views)} views disagree with the rest")
    _require_view_count(len(inliers), len(rejected))
    return run_bundle_adjustment(_reinitialize_poses(StackedCorners(inliers), solution, size_px)), rejected


def _compute_held_out_mse(fit: LensSolution) -> Floats:
    """Return each view's mean square error under a lens that was fitted without that view."""
    folds = np.arange(len(fit.rotations)) % _FOLD_COUNT
    mse_px2 = np.empty(len(folds))
    for fold in range(_FOLD_COUNT):
        trained = run_bundle_adjustment(fit.select_views(np.flatnonzero(folds != fold)))
        validation = replace(fit.select_views(np.flatnonzero(folds == fold)), parameters=trained.parameters)
        mse_px2[folds == fold] = run_bundle_adjustment(validation, fix_lens=True).view_rms_px ** 2
    return mse_px2


def _select_model(held_out_mse: dict[LensSolution, Floats], size_px: tuple[int, int]) -> tuple[LensSolution, float]:
    """Among the fits within a standard error of the best, select the simplest that is invertible over most cells.

    Also return its RMS difference in degrees from a fit that was significantly better but by less than
    `_RATIONAL_MARGIN`, or 0 if there is no such fit.
    """
    cameras = {fit: fit.model.make_camera(fit.parameters, size_px) for fit in held_out_mse}
    usable = [
        fit for fit in held_out_mse if np.isnan(compute_directions(cameras[fit], fit.corners.points_px)).mean() < 0.01
    ]
    if not usable:
        raise DmsError("the lens model is not invertible within the views, so it does not fit. Try another --model.")
    best = min(usable, key=lambda fit: float(held_out_mse[fit].mean()))
    excess = {fit: held_out_mse[fit] - held_out_mse[best] for fit in usable}
    excess_lower_bound = {
        fit: differences.mean() - differences.std(ddof=1) / np.sqrt(len(differences))
        for fit, differences in excess.items()
    }
    margin = _RATIONAL_MARGIN * held_out_mse[best].mean() if best.model is RATIONAL else 0.0
    tied = [fit for fit in usable if excess_lower_bound[fit] <= margin]
    selected = min(tied, key=lambda fit: round(5 * compute_non_invertible_fraction(cameras[fit])))
    if excess_lower_bound[selected] <= 0:
        return selected, 0.0
    rays = (compute_directions(cameras[fit], fit.corners.points_px) for fit in (selected, best))
    return selected, float(np.sqrt(np.nanmean(compute_angles_between_deg(*rays) ** 2)))


def _require_view_count(view_count: int, rejected_count: int = 0) -> None:
    if view_count < MIN_VIEW_COUNT:
        rejection_text = f", after rejecting {rejected_count} that did not fit" if rejected_count else ""
        raise DmsError(
            f"too few views of the board: {view_count}{rejection_text}. At least {MIN_VIEW_COUNT} distinct views "
            "are required, and 15 to 30 are recommended. Move and tilt the board between them."
        )


def _require_tilt(solution: LensSolution) -> None:
    """Raise if every board is frontal, because focal length and distance then cannot be separated."""
    normals = solution.rotations[:, :, 2] * np.sign(solution.rotations[:, 2:, 2])
    if compute_angles_between_deg(normals, np.array([0.0, 0.0, 1.0])).max() < _MIN_TILT_DEG:
        raise DmsError(f"the board faces the camera in every view, so the focal length is unknown. {_TILT_REMEDY}")


def _require_fit(solution: LensSolution, size_px: tuple[int, int]) -> None:
    if not solution.rms_px < max(1.5, max(size_px) / 800):
        raise _make_fit_error(f"the {solution.model.name} model's reprojection error is {solution.rms_px:.1f} pixels")


def _make_fit_error(description: str) -> DmsError:
    return DmsError(
        f"{description}. Check the board's size, that it is flat and still, and that every view is from one camera "
        "at one zoom."
    )
