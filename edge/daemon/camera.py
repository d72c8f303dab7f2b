"""The daemon's frame input: the configured camera or recording, and its camera profile."""

import os
from collections.abc import Iterator
from pathlib import Path

from edge.capture import Source, open_source
from edge.capture.camera_identity import get_camera_identity
from edge.capture.paced import PacedSource
from edge.capture.reconnecting import ReconnectingSource
from edge.capture.replay import ReplaySource
from edge.capture.source import DEFAULT_FPS, Tick
from edge.capture.source_names import classify_source
from edge.config import CameraSettings
from edge.daemon.worker import CLOSE_TIMEOUT_S, Component
from edge.errors import DmsError
from edge.fileio.redaction import redact_credentials
from edge.profiles.lookup import find_profile, load_profile_for_source
from edge.profiles.profile import Profile, read_profile


class CameraInput(Component):
    """Reconnects a camera indefinitely, or plays a recording in real time."""

    def __init__(self, settings: CameraSettings, base_directory: Path, source: Source | None = None) -> None:
        """Raise DmsError for `settings` that can never work. A camera that is merely absent is retried after `start`.

        A recording's path is relative to `base_directory`. If `source` is given, it replaces `settings.source`.
        """
        super().__init__("camera")
        self.settings = settings
        self.profile: Profile | None = read_profile(settings.profile) if settings.profile else None
        recording_path = base_directory / settings.source
        # os.path is used because the methods of Path raise on a pipeline that is too long for a file name.
        is_recording = not settings.source.isdecimal() and (
            os.path.isfile(recording_path) or os.path.isdir(recording_path)  # noqa: PTH112, PTH113
        )
        self._source_name = str(recording_path) if is_recording else settings.source
        if source:
            self._source = source
        elif is_recording:
            self._source = PacedSource(ReplaySource(self._open_source, settings.loop))
        else:
            try:
                classify_source(settings.source)
            except DmsError as error:
                raise DmsError(f"camera.source: {error}") from None
            self._source = ReconnectingSource(self._open_source, self._report_problem, CLOSE_TIMEOUT_S)
            self.problem = "not open yet"

    def start(self) -> None:
        if isinstance(self._source, ReconnectingSource):
            self._source.start()

    def close(self) -> None:
        self._source.close()

    def iter_ticks(self, start_s: float) -> Iterator[Tick]:
        """Yield the source's ticks, with timestamps that begin at `start_s`."""
        for image, t_s in self._source.iter_ticks():
            yield Tick(image, start_s + t_s)

    def load_profile(self) -> Profile | None:
        """Load the configured profile, or else the one that is saved for this camera."""
        # The lookup is done here because `load_profile_for_source` would log its result at every retry.
        identity = None if self.settings.profile else get_camera_identity(self._source_name)
        path = self.settings.profile or (find_profile(identity) if identity else None)
        return load_profile_for_source(self._source_name, path) if path else None

    def reconnect_frozen_camera(self) -> None:
        """Reopen a camera whose image is frozen, which may fix it. A recording is not affected."""
        if isinstance(self._source, ReconnectingSource):
            name = redact_credentials(self._source_name)
            self._source.request_reconnect(DmsError(f"{name} repeats the same frame. Check the camera."))

    def _open_source(self) -> Source:
        profile = self.load_profile()
        mode = self.settings.mode
        size_px = mode.size_px or (profile.capture_size_px if profile else None)
        source = open_source(self._source_name, mode.fps or DEFAULT_FPS, size_px, mode.fps, mode.pixel_format)
        self.profile = profile
        return source
