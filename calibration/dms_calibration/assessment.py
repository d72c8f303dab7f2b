"""Grades a profile and describes it as text, for `show`, the other commands and the wizard."""

import math
import textwrap
from typing import Literal

import msgspec
import numpy as np

from dms_calibration.correction.fitting import describe_axis_correction
from dms_calibration.lens.models import compute_angles_between_deg, compute_directions, get_lens_model
from edge.geometry.camera import ASSUMED_FIELD_OF_VIEW_DEG, Camera
from edge.geometry.vehicle import AXES
from edge.profiles.profile import LensQuality, Profile

Grade = Literal["good", "fair", "poor", "absent"]

GOOD_VIEW_COUNT = 12
GOOD_COVERAGE = 0.6
GOOD_DIRECTION_DEG = 0.5
GOOD_FOCAL_PERCENT = 0.5

_FAIR_DIRECTION_DEG = 1.5
_GOOD_ERROR_DEG = 3.0
_FAIR_ERROR_DEG = 5.0


class CheckResult(msgspec.Struct):
    """The grade and description of one section of a profile."""

    subject: str
    grade: Grade
    text: str


class ProfileAssessment(msgspec.Struct):
    grade: Grade
    text: str
    checks: list[CheckResult] = msgspec.field(name="findings")  # the key that the wizard's page reads


def is_well_determined(quality: LensQuality) -> bool:
    return (
        quality.views >= GOOD_VIEW_COUNT
        and quality.coverage >= GOOD_COVERAGE
        and quality.uncertainty_deg <= GOOD_DIRECTION_DEG
        and quality.focal_uncertainty_percent <= GOOD_FOCAL_PERCENT
    )


def assess_profile(profile: Profile, model_checksums: dict[str, str]) -> ProfileAssessment:
    """Grade each section and the whole. `model_checksums` identify the networks that will use `profile`."""
    lens = _assess_lens(profile)
    mount = _assess_mount(profile)
    driver = _assess_driver_region(profile)
    correction = _assess_correction(profile, model_checksums)
    checks = [lens, mount, driver, correction]
    if poor_subjects := [check.subject.lower() for check in checks if check.grade == "poor"]:
        return ProfileAssessment("poor", f"Do not rely on it yet: redo the {' and the '.join(poor_subjects)}.", checks)
    if lens.grade == "absent":
        return ProfileAssessment(
            "poor", "Approximate: the lens is not calibrated, so angles can be wrong by several degrees.", checks
        )
    if mount.grade == "absent" and correction.grade == "absent":
        return ProfileAssessment("fair", "Usable, for angles relative to the camera.", checks)
    if correction.grade == "absent":
        return ProfileAssessment("fair", "Usable, with the head's angles uncorrected.", checks)
    if lens.grade == correction.grade == driver.grade == "good" and mount.grade != "absent":
        return ProfileAssessment("good", "Good: every step is measured, and the angles were checked.", checks)
    return ProfileAssessment("fair", "Usable, within the limits given for each step.", checks)


def describe_profile(profile: Profile, model_checksums: dict[str, str]) -> str:
    camera = profile.camera
    mode = profile.capture_mode
    assessment = assess_profile(profile, model_checksums)
    (fx, _, cx), (_, fy, cy), _ = camera.matrix.tolist()
    fps_text = f" at {mode.fps:g} fps" if mode and mode.fps else ""
    rows = [
        ("Camera", f"{profile.identity or 'not named'}, {camera.width_px}×{camera.height_px}{fps_text}"),
        ("Intrinsics", f"fx {fx:.2f}, fy {fy:.2f}, cx {cx:.2f}, cy {cy:.2f}"),
        *((check.subject, f"[{check.grade}] {check.text}") for check in assessment.checks),
        ("Verdict", assessment.text),
    ]
    return "\n".join(
        textwrap.fill(text, 100, initial_indent=f"{name:12}", subsequent_indent=" " * 12, break_long_words=False)
        for name, text in rows
    )


def _assess_lens(profile: Profile) -> CheckResult:
    camera = profile.camera
    quality = profile.lens_quality
    if not camera.measured:
        return CheckResult("Lens", "absent", f"Not measured. A {ASSUMED_FIELD_OF_VIEW_DEG:.0f}° lens is assumed.")
    text = f"{get_lens_model(camera).name.title()} model{_describe_field_of_view(camera)}."
    if quality is None:
        return CheckResult("Lens", "fair", f"{text} It was calibrated elsewhere, so its uncertainty is not known.")
    text += (
        f" Directions are within {quality.uncertainty_deg:.2f}° and the focal length within "
        f"{quality.focal_uncertainty_percent:.2f}% (95% confidence), in the {quality.coverage:.0%} of the frame that "
        f"the board covered. {quality.views} views fit to {quality.rms_px:.2f} px RMS, {quality.held_out_px:.2f} px "
        "when held out."
    )
    if is_well_determined(quality):
        return CheckResult("Lens", "good", text)
    grade: Grade = "fair" if quality.uncertainty_deg <= _FAIR_DIRECTION_DEG else "poor"
    return CheckResult("Lens", grade, f"{text} Add views, with varied tilts and near the frame's edges.")


def _describe_field_of_view(camera: Camera) -> str:
    _, _, cy = camera.matrix[1]
    edge_rays = compute_directions(camera, np.array([[0.0, cy], [camera.width_px - 1, cy]]))
    field_of_view_deg = float(compute_angles_between_deg(edge_rays[0], edge_rays[1]))
    return "" if math.isnan(field_of_view_deg) else f", {field_of_view_deg:.0f}° across"


def _assess_mount(profile: Profile) -> CheckResult:
    if (mount := profile.mount) is None:
        return CheckResult("Mount", "absent", "Not measured, so angles are relative to the camera.")
    text = f"Yaw {mount.yaw_deg:+.1f}°, pitch {mount.pitch_deg:+.1f}°, roll {mount.roll_deg:+.1f}°"
    if mount.measured_from == "head":
        return CheckResult("Mount", "fair", f"{text}, from a head: it includes a few degrees of that person's posture.")
    origin = ", from the board: as accurate as the board's alignment with the vehicle" if mount.measured_from else ""
    return CheckResult("Mount", "good", f"{text}{origin}.")


def _assess_driver_region(profile: Profile) -> CheckResult:
    if (driver := profile.driver) is None:
        return CheckResult("Driver", "absent", "No region, so the largest central face is selected as the driver.")
    region = "{0:.0%} to {2:.0%} across the frame and {1:.0%} to {3:.0%} down".format(*driver.region)
    return CheckResult("Driver", "good", f"{driver.side.title()}-hand drive, {region}.")


def _assess_correction(profile: Profile, model_checksums: dict[str, str]) -> CheckResult:
    if (correction := profile.correction) is None:
        return CheckResult("Correction", "absent", "None, so the network's angles are used as they are.")
    if correction.models != model_checksums:
        return CheckResult("Correction", "poor", "It was fitted with other models, so it is not applied.")
    axis_corrections = {axis: getattr(correction, axis) for axis in AXES}
    descriptions = [
        f"{axis.title()} {describe_axis_correction(line) if line else 'is not corrected'}."
        for axis, line in axis_corrections.items()
    ]
    errors_deg = [line.error_after_deg for line in axis_corrections.values() if line]
    max_error_deg = max((_FAIR_ERROR_DEG if error is None else error for error in errors_deg), default=_FAIR_ERROR_DEG)
    grade: Grade = (
        "good" if max_error_deg <= _GOOD_ERROR_DEG else "fair" if max_error_deg <= _FAIR_ERROR_DEG else "poor"
    )
    return CheckResult("Correction", grade, " ".join(descriptions))
