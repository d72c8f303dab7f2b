"""Replaces one section of a profile, and drops the later sections that the change invalidates."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from dms_calibration.lens.coverage import compute_cell_centers_px
from dms_calibration.lens.models import compute_angles_between_deg, compute_directions
from edge.errors import DmsError
from edge.geometry import rotation
from edge.geometry.camera import Camera
from edge.geometry.vehicle import Mount
from edge.profiles.lookup import check_identity
from edge.profiles.profile import LensQuality, Profile, read_profile

log = logging.getLogger(__name__)

# A change below this angle is within the measurement error of the later steps.
NEGLIGIBLE_DEG = 1.0


def read_existing_profile(path: Path, identity: str | None) -> Profile | None:
    """Return the profile at `path`, or None if it is absent or invalid. Raise if `identity` does not match it."""
    if not path.is_file():
        return None
    try:
        profile = read_profile(path)
    except DmsError as error:
        log.warning("%s Saving will replace it, and keep a copy.", error)
        return None
    check_identity(profile, identity)
    return profile


def replace_lens(profile: Profile | None, camera: Camera, quality: LensQuality | None) -> Profile:
    if profile is None:
        return Profile(camera, lens_quality=quality)
    try:
        previous_camera = profile.camera.rescale_to(*camera.size_px)
    except DmsError:  # the field of view differs, so the driver's region is also invalid
        return Profile(camera, profile.identity, lens_quality=quality)
    mode = profile.capture_mode if profile.capture_size_px == camera.size_px else None
    profile = replace(profile, camera=camera, capture_mode=mode, lens_quality=quality)
    centers_px = compute_cell_centers_px(camera.size_px)
    previous_rays = compute_directions(previous_camera, centers_px)
    rays = compute_directions(camera, centers_px)
    direction_changes_deg = np.nan_to_num(compute_angles_between_deg(previous_rays, rays), nan=180)
    if np.median(direction_changes_deg) < NEGLIGIBLE_DEG:
        return profile
    return replace(profile, mount=None, correction=None)


def replace_mount(profile: Profile, mount: Mount) -> Profile:
    previous_rotation = profile.mount.camera_to_vehicle if profile.mount else np.eye(3)
    is_unchanged = rotation.compute_geodesic_deg(previous_rotation, mount.camera_to_vehicle) < NEGLIGIBLE_DEG
    return replace(profile, mount=mount, correction=profile.correction if is_unchanged else None)


def describe_dropped_sections(before: Profile | None, after: Profile) -> str | None:
    """Return a sentence that names the sections in `before` that `after` lacks, or None if there are none."""
    section_names = {"mount": "mount", "driver": "driver's region", "correction": "correction"}
    dropped_names = [
        name for key, name in section_names.items() if getattr(before, key, None) and not getattr(after, key)
    ]
    if not dropped_names:
        return None
    return f"The earlier {' and '.join(dropped_names)} became invalid, and must be measured again."
