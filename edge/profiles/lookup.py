"""Locates a camera's profile, and checks that it matches the camera and the models."""

import hashlib
import logging
import os
import re
from dataclasses import replace
from pathlib import Path

from edge.bundle.manifest import Bundle
from edge.capture.camera_identity import get_camera_identity
from edge.errors import DmsError
from edge.profiles.profile import Profile, read_profile
from edge.system.xdg import get_xdg_directory

log = logging.getLogger(__name__)

SYSTEM_DIRECTORY = Path("/etc/edge-dms/cameras")


def list_profile_directories() -> list[Path]:
    """Return the profile directories in search order."""
    if override := os.environ.get("DMS_PROFILES"):
        return [Path(override)]
    return [get_xdg_directory("config") / "cameras", SYSTEM_DIRECTORY]


def find_profile(identity: str) -> Path | None:
    """Return the path of the profile whose camera identity is `identity`, regardless of its filename."""
    for directory in list_profile_directories():
        paths = sorted(directory.glob("[!.]*.y*ml")) if os.access(directory, os.R_OK | os.X_OK) else []
        matches = [path for path in paths if _has_identity(path, identity)]
        if len(matches) > 1:
            raise DmsError(f"{matches[0]} and {matches[1].name} are both for the camera {identity}. Remove one.")
        if matches:
            return matches[0]
    return None


def select_profile_path(identity: str) -> Path:
    """Return where to save the profile for `identity`: its current path, else the system directory, if writable."""
    if (existing_path := find_profile(identity)) and os.access(existing_path.parent, os.W_OK):
        return existing_path
    directories = list_profile_directories()
    directory = directories[-1] if os.access(directories[-1], os.W_OK) else directories[0]
    return directory / _make_filename(identity)


def load_profile_for_source(source: str, path: Path | None = None) -> Profile | None:
    """Read the profile at `path` and check it against `source`. Without `path`, search the profile directories."""
    identity = get_camera_identity(source)
    if path is None:
        if identity is None or (path := find_profile(identity)) is None:
            return None
        log.info("using the camera profile %s", path)
    profile = read_profile(path)
    check_identity(profile, identity)
    return profile


def check_identity(profile: Profile, identity: str | None) -> None:
    if identity and profile.identity not in (None, identity):
        raise DmsError(
            f"{profile.camera.name} is for the camera {profile.identity}, but this is {identity}. Calibrate this "
            f"one, or if it is the same camera, run: dms-calibrate import {profile.camera.name} --source SOURCE"
        )


def get_pose_model_checksums(bundle: Bundle) -> dict[str, str]:
    """Return the FP32 checksums of the networks that affect the pose. The face network always does, by its crop."""
    models = (bundle.face, bundle.pose or bundle.landmarks)
    return {model.role: model.entry.files.fp32.sha256.lower() for model in models if model}


def drop_mismatched_correction(profile: Profile, models: dict[str, str]) -> Profile:
    """Return `profile` without its correction unless that was fitted with `models`. Other networks' errors differ."""
    if profile.correction is None or profile.correction.models == models:
        return profile
    log.warning(
        "the correction in %s was fitted with other models, so it is ignored. Fit it again with dms-calibrate.",
        profile.camera.name,
    )
    return replace(profile, correction=None)


def _has_identity(path: Path, identity: str) -> bool:
    try:
        return read_profile(path).identity == identity
    except DmsError as error:
        if path.name == _make_filename(identity):
            raise
        log.warning("skipped %s", error)  # another camera's corrupt profile must not block this camera
        return False


def _make_filename(identity: str) -> str:
    slug = re.sub(r"[^a-z0-9]+", "-", identity.lower()).strip("-")[:60]
    return f"{slug}-{hashlib.sha256(identity.encode()).hexdigest()[:6]}.yaml"
