"""Builds the JSON object that the page displays. The JavaScript in `static/` reads its keys."""

import time
from typing import Any

from dms_calibration import assessment
from dms_calibration.lens.coverage import COVERAGE_GRID, compute_coverage, count_views_per_cell, find_trackable_cells
from dms_calibration.lens.models import get_lens_model
from dms_calibration.wizard.draft import ProfileDraft
from dms_calibration.wizard.frame_handler import WizardFrameHandler
from dms_calibration.wizard.guide import WizardHint, suggest_next_view


def build_status(draft: ProfileDraft, frame_handler: WizardFrameHandler) -> dict[str, Any]:
    session = draft.session
    result = draft.result
    profile = result.profile
    measurement = frame_handler.measurement
    face = frame_handler.detections.face
    hint = _select_hint(draft, frame_handler)
    return {
        "step": session.step,
        "revision": draft.revision,
        "camera": {"name": profile.identity or "Recording", "size_px": session.size_px, "fault": frame_handler.fault},
        "board": session.board,
        "hint": hint._asdict(),
        "notice": frame_handler.notice,
        "measuring": measurement and {"wait_s": max(0.0, measurement.start_s - time.monotonic())},
        "angles_deg": face and (face.vehicle_angles_deg or face.angles_deg),
        "in_vehicle": bool(profile.mount or profile.correction),
        "lens": _build_lens_status(draft, frame_handler),
        "mount": profile.mount,
        "mount_measured": session.mount is not None,
        "driver": profile.driver,
        "samples": [target for target, _ in session.samples],
        "fit": {"axes": [str(axis) for axis in result.fit.axes], "refusal": result.fit.rejection_reason},
        "verdict": assessment.assess_profile(profile, session.models),
        "notes": result.notes,
        "file": {"path": str(draft.path), "saved": session.saved, "previous": draft.backup_path},
    }


def _select_hint(draft: ProfileDraft, frame_handler: WizardFrameHandler) -> WizardHint:
    detections = frame_handler.detections
    step = draft.session.step
    if frame_handler.measurement:
        return WizardHint(detections.hint or "Hold still")
    if step == "lens":
        if frame_handler.is_lens_finished:
            return WizardHint("The lens is calibrated")
        goal = suggest_next_view(draft.views, draft.placements, draft.result.profile.camera)
        return WizardHint(detections.hint or goal.text, goal.zone)
    if step == "board":
        return WizardHint(
            detections.hint or ("The board is recognised" if detections.view else "Hold up the board to try it")
        )
    return WizardHint("" if detections.face or step == "mount" else "No face in the driver's region")


def _build_lens_status(draft: ProfileDraft, frame_handler: WizardFrameHandler) -> dict[str, Any]:
    lens = draft.lens
    views = draft.views
    camera = draft.result.profile.camera
    return {
        "views": len(views),
        "grid": COVERAGE_GRID,
        "cells": count_views_per_cell(views, camera.size_px).tolist(),
        "in_reach": find_trackable_cells(camera).tolist(),
        "coverage": lens.quality.coverage if lens and not draft.is_solving else compute_coverage(views, camera),
        "goals": {
            "views": assessment.GOOD_VIEW_COUNT,
            "coverage": assessment.GOOD_COVERAGE,
            "uncertainty_deg": assessment.GOOD_DIRECTION_DEG,
            "focal_uncertainty_percent": assessment.GOOD_FOCAL_PERCENT,
        },
        "solving": draft.is_solving,
        "finished": frame_handler.is_lens_finished,
        "problem": draft.lens_error,
        "quality": lens and lens.quality,
        "model": lens and get_lens_model(lens.camera).name,
        "rejected": len(lens.rejected) if lens else 0,
    }
