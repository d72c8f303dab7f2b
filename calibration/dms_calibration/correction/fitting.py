"""Fits a robust line for each axis, and decides whether to accept it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dms_calibration.correction.samples import CorrectionSample
from edge.array_types import Floats
from edge.errors import DmsError
from edge.geometry import rotation
from edge.geometry.vehicle import AXES, MAX_GAIN, MIN_GAIN, AxisCorrection, Correction, Mount

MIN_SAMPLE_COUNT = 10
MIN_SPAN_DEG = 15.0

# The residual, in standard deviations, at which a sample's weight is zero. It is 95% efficient on normal noise.
_TUKEY_CUTOFF = 4.685
# A head cannot be aimed more precisely than this, so smaller residuals never count as outliers.
_MIN_NOISE_DEG = 0.5
_MAX_OUTLIER_FRACTION = 0.3
_MAX_OFFSET_DEG = 20.0  # in addition to the mount
_MAX_INITIAL_SAMPLE_COUNT = 60


@dataclass(frozen=True, eq=False)
class AxisFit:
    axis: str
    names: list[str]
    true_deg: Floats
    before_deg: Floats  # measured angles, in vehicle axes
    after_deg: Floats  # leave-one-out predictions
    outliers: tuple[int, ...] = ()
    line: AxisCorrection | None = None  # None leaves the axis uncorrected
    reason: str = ""  # why `line` is None
    is_implausible: bool = False

    @property
    def errors_deg(self) -> tuple[float, float]:
        """The mean absolute errors before and after the correction, excluding outliers."""
        errors = np.delete(np.abs(np.array([self.before_deg, self.after_deg]) - self.true_deg), list(self.outliers), 1)
        before_deg, after_deg = errors.mean(axis=1).tolist()
        return before_deg, after_deg

    def __str__(self) -> str:
        text = describe_axis_correction(self.line) if self.line else f"not corrected: {self.reason}"
        ignored = ", ".join(self.names[index] for index in self.outliers[:8]) + ("…" if len(self.outliers) > 8 else "")
        return f"{self.axis} {text}" + (f"; outliers ignored: {ignored}" if ignored else "")


@dataclass(frozen=True)
class CorrectionFit:
    axes: list[AxisFit]
    correction: Correction | None
    rejection_reason: str = ""  # why `correction` is None


def fit_correction(
    samples: Sequence[CorrectionSample], mount: Mount | None, model_checksums: dict[str, str]
) -> CorrectionFit:
    if len(samples) < MIN_SAMPLE_COUNT:
        return CorrectionFit(
            [], None, f"{len(samples)} samples are too few. At least {MIN_SAMPLE_COUNT} are required; use 20 to 30."
        )
    true_deg = np.array([sample.true_deg for sample in samples])
    measured_deg = np.array([_to_vehicle_angles_deg(sample, mount) for sample in samples])
    axes = []
    for axis, axis_true_deg, axis_measured_deg in zip(AXES, true_deg.T, measured_deg.T, strict=True):
        known_indices = np.flatnonzero(np.isfinite(axis_true_deg + axis_measured_deg))
        names = [samples[index].name for index in known_indices.tolist()]
        before_deg = axis_measured_deg[known_indices]
        uncorrected = AxisFit(axis, names, axis_true_deg[known_indices], before_deg, after_deg=before_deg)
        axes.append(_fit_axis(uncorrected, has_mount=mount is not None))
    if implausible_fits := [fit for fit in axes if fit.is_implausible]:
        return CorrectionFit(
            axes, None, f"the {implausible_fits[0].axis} fit is implausible, so there is no correction."
        )
    if not any(fit.line for fit in axes):
        return CorrectionFit(axes, None, "no axis would be improved, so there is no correction.")
    return CorrectionFit(axes, Correction(model_checksums, len(samples), *(fit.line for fit in axes)))


def describe_axis_correction(line: AxisCorrection) -> str:
    text = f"× {line.gain:.3f} {line.offset_deg:+.1f}°"
    if line.error_before_deg is None or line.error_after_deg is None:
        return text
    return f"{text}: leave-one-out error {line.error_before_deg:.1f}° before, {line.error_after_deg:.1f}° after"


def _to_vehicle_angles_deg(sample: CorrectionSample, mount: Mount | None) -> tuple[float, float, float]:
    if mount is None:
        return sample.measured_deg
    if any(map(math.isnan, sample.measured_deg)):
        raise DmsError(
            f"{sample.name} of the samples lacks a measured angle, and applying the mount requires all three. "
            "Give the yaw_deg, pitch_deg and roll_deg of `dms run`."
        )
    return rotation.to_vss_deg(mount.camera_to_vehicle @ rotation.from_vss_deg(*sample.measured_deg))


def _fit_axis(uncorrected: AxisFit, has_mount: bool) -> AxisFit:
    true_deg = uncorrected.true_deg
    measured_deg = uncorrected.before_deg
    sample_count = len(true_deg)
    if sample_count < MIN_SAMPLE_COUNT:
        return replace(
            uncorrected,
            reason=f"only {sample_count} samples have this axis" if sample_count else "no sample has this axis",
        )
    narrow_span_reason = f"the samples must span {MIN_SPAN_DEG:.0f}° on this axis, with two or more near each end"
    if _compute_span_deg(true_deg) < MIN_SPAN_DEG:
        return replace(uncorrected, reason=narrow_span_reason)
    gain, offset_deg, weights = _fit_robust_line(measured_deg, true_deg)
    outliers = tuple(np.flatnonzero(weights == 0).tolist())
    if _compute_span_deg(true_deg[weights > 0]) < MIN_SPAN_DEG:
        return replace(uncorrected, outliers=outliers, reason=narrow_span_reason)
    if implausibility := _describe_implausibility(gain, offset_deg if has_mount else 0.0, len(outliers) / sample_count):
        return replace(uncorrected, reason=implausibility, is_implausible=True)

    lines = np.array(
        [
            _fit_robust_line(np.delete(measured_deg, index), np.delete(true_deg, index))[:2]
            for index in range(sample_count)
        ]
    )
    fit = replace(uncorrected, after_deg=lines[:, 0] * measured_deg + lines[:, 1], outliers=outliers)
    before_deg, after_deg = fit.errors_deg
    # A smaller improvement than this occurs by chance on angles that are already correct.
    if after_deg > min(0.85 * before_deg, before_deg - 0.1):
        return replace(fit, reason=f"leave-one-out error {before_deg:.1f}° before, and still {after_deg:.1f}° after")
    return replace(
        fit, line=AxisCorrection(round(gain, 4), round(offset_deg, 2), round(before_deg, 2), round(after_deg, 2))
    )


def _compute_span_deg(angles_deg: Floats) -> float:
    """Return the range of `angles_deg` without its two extremes, so that a line cannot depend on one sample."""
    sorted_deg = np.sort(angles_deg)
    return float(sorted_deg[-2] - sorted_deg[1])


def _describe_implausibility(gain: float, offset_deg: float, outlier_fraction: float) -> str | None:
    if gain < 0:
        return f"a gain of {gain:.2f} means that the signs disagree. Positive is the driver's left, up, leaning right"
    if not MIN_GAIN <= gain <= MAX_GAIN:
        return (
            f"a gain of {gain:.2f} is outside {MIN_GAIN} to {MAX_GAIN}. Check that the angles are in degrees, "
            "and that the head was aimed, not only the eyes"
        )
    if abs(offset_deg) > _MAX_OFFSET_DEG:
        return (
            f"an offset of {offset_deg:+.0f}° is too large. Measure the mount again, and check that the measured "
            "angles are relative to the camera"
        )
    if outlier_fraction > _MAX_OUTLIER_FRACTION:
        return f"{outlier_fraction:.0%} of the samples disagree with the rest"
    return None


def _fit_robust_line(x: Floats, y: Floats) -> tuple[float, float, Floats]:
    """Return the gain, offset and sample weights of Tukey's biweight, initialized by Siegel's repeated medians."""
    subset_indices = np.argsort(y)[
        np.linspace(0, len(y) - 1, min(len(y), _MAX_INITIAL_SAMPLE_COUNT)).round().astype(int)
    ]
    run = x[subset_indices, None] - x[subset_indices]
    rise = y[subset_indices, None] - y[subset_indices]
    # Two samples of the same target do not constrain the slope.
    is_usable_pair = (np.abs(rise) >= MIN_SPAN_DEG / 3) & (run != 0)
    slopes = np.sort(np.divide(rise, run, out=np.full_like(run, np.inf), where=is_usable_pair), axis=1)
    medians = slopes[np.arange(len(subset_indices)), is_usable_pair.sum(axis=1) // 2][is_usable_pair.any(axis=1)]
    gain = float(np.median(medians)) if len(medians) else 0.0
    offset = float(np.median(y - gain * x))
    noise = max(1.4826 * float(np.median(np.abs(y - gain * x - offset))), _MIN_NOISE_DEG)
    for _ in range(12):
        weights = np.clip(1 - ((y - gain * x - offset) / (_TUKEY_CUTOFF * noise)) ** 2, 0, 1) ** 2
        mean_x = weights @ x / weights.sum()
        mean_y = weights @ y / weights.sum()
        gain = float(weights @ ((x - mean_x) * (y - mean_y)) / (weights @ (x - mean_x) ** 2 + 1e-12))
        offset = float(mean_y - gain * mean_x)
    return gain, offset, weights
