"""Starts and stops the wizard's frame thread, solver thread and HTTP server."""

import logging
import secrets
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from waitress.server import create_server

from dms_calibration.boards.board import CalibrationBoard, parse_board
from dms_calibration.profile_updates import read_existing_profile
from dms_calibration.wizard.access import is_loopback
from dms_calibration.wizard.app import create_app
from dms_calibration.wizard.draft import ProfileDraft
from dms_calibration.wizard.feed import FrameFeed
from dms_calibration.wizard.frame_handler import WizardFrameHandler
from dms_calibration.wizard.session import WizardSession, get_session_path, resume_session
from edge.errors import DmsError
from edge.geometry.camera import Camera
from edge.profiles.lookup import drop_mismatched_correction
from edge.profiles.profile import CaptureMode, Profile
from edge.tracking.tracker import FaceTracker

log = logging.getLogger(__name__)

_SOLVER_POLL_S = 0.1


@dataclass(frozen=True)
class WizardSettings:
    source: str
    identity: str | None
    size_px: tuple[int, int] | None
    output_path: Path
    board: CalibrationBoard | None
    host: str
    port: int


def run_wizard_server(
    settings: WizardSettings, model_checksums: dict[str, str], open_tracker: Callable[[], FaceTracker]
) -> None:
    """Serve the wizard until Ctrl-C."""
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # queued requests are normal on a slow device
    with (
        _open_listener(settings.host, settings.port) as listener,
        start_workers(settings, model_checksums, open_tracker) as (draft, frame_handler),
    ):
        address, port = listener.getsockname()[:2]
        token = None if is_loopback(address) else secrets.token_urlsafe(12)
        server = create_server(create_app(draft, frame_handler, token), sockets=[listener])
        _log_address(address, port, token)
        server.run()
    if not draft.session.saved:
        log.info("the profile was not saved. The same command resumes from %s", get_session_path(settings.output_path))


@contextmanager
def start_workers(
    settings: WizardSettings, model_checksums: dict[str, str], open_tracker: Callable[[], FaceTracker]
) -> Iterator[tuple[ProfileDraft, WizardFrameHandler]]:
    """Open the source and the draft, and run the frame and solver threads until the context exits."""
    existing_profile = read_existing_profile(settings.output_path, settings.identity)
    size_px = settings.size_px or (existing_profile.capture_size_px if existing_profile else None)
    with closing(FrameFeed(settings.source, size_px)) as feed, closing(open_tracker()) as tracker:
        if settings.size_px not in (None, feed.size_px):
            width_px, height_px = feed.size_px
            raise DmsError(f"the source gives {width_px}×{height_px} frames, not that --size. Choose a supported mode.")
        new_session = WizardSession(feed.size_px, settings.identity, model_checksums, parse_board())
        session = resume_session(get_session_path(settings.output_path), new_session)
        draft = ProfileDraft(settings.output_path, _build_base_profile(existing_profile, session, feed.fps), session)
        draft.update_session(board=settings.board or session.board)
        frame_handler = WizardFrameHandler(draft, tracker)
        stop_requested = threading.Event()

        def run_solver_loop() -> None:
            while not stop_requested.wait(_SOLVER_POLL_S):
                draft.update_lens()

        threads = [
            threading.Thread(target=target)
            for target in (
                run_solver_loop,
                lambda: feed.deliver_frames(frame_handler.process_frame, frame_handler.report_fault),
            )
        ]
        for thread in threads:
            thread.start()
        try:
            yield draft, frame_handler
        finally:
            stop_requested.set()
            feed.stop()
            for thread in threads:
                thread.join()


def _build_base_profile(existing_profile: Profile | None, session: WizardSession, fps: float | None) -> Profile:
    """Return the profile whose sections are kept for the steps that the user skips."""
    base = Profile(Camera.from_default_fov(*session.size_px))
    if existing_profile:
        try:
            base = drop_mismatched_correction(
                replace(existing_profile, camera=existing_profile.camera.rescale_to(*session.size_px)), session.models
            )
        except DmsError as error:
            log.warning("%s Saving will replace it, and keep a copy.", error)
    identity = session.identity or (existing_profile.identity if existing_profile else None)
    return replace(base, identity=identity, capture_mode=CaptureMode(*session.size_px, fps))


def _open_listener(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError, UnicodeError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise DmsError(f"cannot listen on {host} port {port}: {reason}. Choose another --host or --port.") from None


def _log_address(address: str, port: int, token: str | None) -> None:
    host = socket.gethostname() if address in ("0.0.0.0", "::") else f"[{address}]" if ":" in address else address
    log.info("the wizard is at http://%s:%d/%s", host, port, f"?token={token}" if token else "")
    if host == socket.gethostname():
        log.info("if that name does not work, replace it with this device's address: `hostname -I` shows it")
    if token:
        log.info("anyone with that link sees the camera, and it is not encrypted: use it on a network that you trust")
    else:
        log.info("from a laptop, first run: ssh -L %d:%s:%d USER@UNIT. For a phone, use --host.", port, host, port)
    log.info("press Ctrl-C to stop")
