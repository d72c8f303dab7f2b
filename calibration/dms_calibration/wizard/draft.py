"""The profile that results from the captures so far."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from dms_calibration.boards.view import BoardView
from dms_calibration.correction.fitting import CorrectionFit, fit_correction
from dms_calibration.correction.plot import render_plot_svg
from dms_calibration.correction.samples import CorrectionSample
from dms_calibration.lens.solver import MIN_VIEW_COUNT, LensCalibration, solve_lens
from dms_calibration.lens.view_similarity import estimate_placement
from dms_calibration.mount import compute_mount
from dms_calibration.profile_updates import describe_dropped_sections, replace_lens, replace_mount
from dms_calibration.wizard.session import (
    WizardSession,
    deserialize_view,
    get_session_path,
    save_session,
    serialize_view,
)
from edge.errors import DmsError
from edge.geometry import rotation
from edge.geometry.camera import Camera
from edge.geometry.vehicle import Mount
from edge.profiles.profile import Profile, write_profile

MAX_VIEW_COUNT = 150
MAX_SAMPLE_COUNT = 200


@dataclass(frozen=True)
class DraftResult:
    """The profile derived from a session, with the fit, SVG plot and notes that the page shows."""

    profile: Profile
    samples: list[CorrectionSample]
    fit: CorrectionFit
    plot: str
    notes: list[str]


class ProfileDraft:
    """The wizard's state. It is thread-safe, and each change is written to disk before it becomes visible."""

    def __init__(self, path: Path, base_profile: Profile, session: WizardSession) -> None:
        self.path = path
        self._base_profile = base_profile
        self.session = session
        self.views = [deserialize_view(corners) for corners in session.views]
        self.placements = [estimate_placement(view, session.size_px) for view in self.views]
        self.lens: LensCalibration | None = None
        self.lens_error = ""
        self.backup_path = ""
        self.revision = 0
        self._lock = threading.RLock()
        self._solved_views: list[BoardView] = []
        self.result = self._derive_result(session)
        self.update_lens()

    @property
    def is_solving(self) -> bool:
        return self._solved_views != self.views

    def update_session(self, **changes: Any) -> None:
        """Store `changes` to the session's fields without deriving the profile again."""
        with self._lock:
            session = msgspec.structs.replace(self.session, **changes)
            save_session(get_session_path(self.path), session)
            self.session = session

    def update_measurements(self, get_changes: Callable[[WizardSession], dict[str, Any]]) -> None:
        """Store the field values that `get_changes` computes from the current session, and derive the profile again."""
        with self._lock:
            values = get_changes(self.session) | {"saved": False}
            result = self._derive_result(msgspec.structs.replace(self.session, **values))
            self.update_session(**values)
            self.result = result
            self.revision += 1

    def add_view(self, view: BoardView) -> None:
        with self._lock:
            if len(self.views) >= MAX_VIEW_COUNT:
                raise DmsError(f"the limit is {MAX_VIEW_COUNT} views. Continue to the next step, or restart this one.")
            self.update_session(views=[*self.session.views, serialize_view(view)], saved=False)
            self.placements = [*self.placements, estimate_placement(view, self.session.size_px)]
            self.views = [*self.views, view]

    def clear_views(self) -> None:
        with self._lock:
            self.update_session(views=[], saved=False)
            self.views = []
            self.placements = []
            self.update_lens()

    def update_lens(self) -> None:
        """Solve the lens if the views have changed. The solve is slow, so it runs without taking the lock."""
        views = self.views
        lens = None
        error_message = ""
        if views == self._solved_views:
            return
        try:
            lens = solve_lens(views, self.session.size_px) if len(views) >= MIN_VIEW_COUNT else None
        except DmsError as error:
            error_message = str(error)
        with self._lock:
            if views == self.views[: len(views)]:  # the views were not cleared during the solve
                self.lens = lens
                self.lens_error = error_message
                self.result = self._derive_result(self.session)
                self.revision += 1
                self._solved_views = views

    def save_profile(self) -> None:
        with self._lock:
            self.update_lens()
            profile = self.result.profile
            if not (profile.camera.measured or profile.mount or profile.driver or profile.correction):
                raise DmsError("nothing has been measured, so there is nothing to save. Go back and complete a step.")
            self.backup_path = str(write_profile(self.path, profile) or self.backup_path)
            self.update_session(saved=True)

    def _derive_result(self, session: WizardSession) -> DraftResult:
        profile = self._base_profile
        notes = []
        if self.lens:
            profile = replace_lens(profile, self.lens.camera, self.lens.quality)
        elif session.views:
            notes.append("The captured views do not determine a lens yet, so they are not used.")
        camera = profile.camera
        if mount := _derive_mount(session, camera):
            profile = replace_mount(profile, mount)
        elif session.mount:
            notes.append("The lens has changed since the mount was measured. Measure the mount again.")
        samples = [
            CorrectionSample(target.name or f"sample {number}", target.angles_deg, rotation.to_vss_deg(head_to_camera))
            for number, (target, reading) in enumerate(session.samples, start=1)
            if (head_to_camera := reading.to_camera_rotation(camera)) is not None
        ]
        if stale_count := len(session.samples) - len(samples):
            notes.append(f"The lens has changed since {stale_count} of the samples were taken, so they are excluded.")
        fit = fit_correction(samples, profile.mount, session.models)
        if samples and fit.correction is None:
            notes.append(f"The samples are not used: {fit.rejection_reason}")
        profile = replace(
            profile, driver=session.driver or profile.driver, correction=fit.correction or profile.correction
        )
        notes += filter(None, [describe_dropped_sections(self._base_profile, profile)])
        return DraftResult(profile, samples, fit, render_plot_svg(fit.axes) if fit.axes else "", notes)


def _derive_mount(session: WizardSession, camera: Camera) -> Mount | None:
    if session.mount is None or (forward_to_camera := session.mount[1].to_camera_rotation(camera)) is None:
        return None
    method = session.mount[0]
    head_to_camera = session.any_head.to_camera_rotation(camera) if session.any_head and method == "board" else None
    try:
        return compute_mount(forward_to_camera, method, head_to_camera)
    except DmsError:  # the angle was just within the limit under the previous lens
        return None
