"""Pose accuracy with and without a profile. Run with -s for the documented figures, which depend on the weights."""

import math

import numpy as np
import pytest

from dms_calibration.lens.solver import solve_lens
from dms_common.labels import read_labels
from edge import FaceTracker
from edge.fileio.images import read_image
from edge.geometry import rotation
from edge.profiles.profile import Profile
from tests.calibration import scenes
from tests.support import DATA_DIRECTORY, needs_data

LENSES = {
    "barrel": scenes.GroundTruthLens((960, 720), 510, scenes.RATIONAL.distortion),
    "fisheye": scenes.GroundTruthLens((960, 720), 435, scenes.FISHEYE.distortion, fisheye=True),
}
FACE_WIDTH_DEG = 17  # the angular width of a face at 0.5 m


@needs_data
@pytest.mark.slow
@pytest.mark.parametrize("name", LENSES)
def test_profile_with_real_faces_35_degrees_off_axis_keeps_pose_error_low(tracker, name):
    lens = LENSES[name]
    directory = DATA_DIRECTORY / "train/300w"
    profile = Profile(solve_lens(scenes.generate_views(lens, 20), lens.size_px).camera)
    trackers = {"with the profile": FaceTracker(profile, backend="onnxruntime", precision="fp32"), "without": tracker}
    labels = [label for label in read_labels(directory) if label.is_held_out and not label.model.other_faces]
    errors_deg = {key: [] for key in trackers}
    for index, label in enumerate(labels):
        photo = read_image(directory / label.image, grey=True)
        box = np.reshape(label.model.box, (2, 2))
        focal_px = np.ptp(box[:, 0]) / math.radians(FACE_WIDTH_DEG)
        azimuth_rad = index * math.pi / 4
        rotation_matrix = rotation.align_z_to_ray(
            *math.tan(math.radians(35)) * np.array([np.cos(azimuth_rad), np.sin(azimuth_rad)])
        )
        images = [
            scenes.render_rotated_photo(lens, photo, scene_rotation, focal_px, box.mean(axis=0))
            for scene_rotation in (np.eye(3), rotation_matrix)
        ]
        for key, face_tracker in trackers.items():
            on_axis, off_axis = (face_tracker.detect(image) for image in images)
            if on_axis and off_axis:
                errors_deg[key].append(
                    rotation.compute_geodesic_deg(off_axis[0].rotation, rotation_matrix @ on_axis[0].rotation)
                )
    for key, errors in errors_deg.items():
        print(f"\n{name}, {key}: {np.mean(errors):.2f}° over {len(errors)} of {len(labels)} faces")
    assert len(errors_deg["with the profile"]) > 0.9 * len(labels) > 40
    assert np.mean(errors_deg["with the profile"]) < 2 < np.mean(errors_deg["without"])
