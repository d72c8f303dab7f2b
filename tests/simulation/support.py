"""Scenes with known answers."""

from dataclasses import replace

import numpy as np
import pytest

from dms_simulation.annotation import measure_geometry, measure_visibility
from dms_simulation.scene.appearance import sample_appearance
from dms_simulation.scene.figure import Figure, FigurePose
from dms_simulation.scene.lighting import sample_lighting
from dms_simulation.scene.viewpoint import Viewpoint, create_pinhole_camera
from tests.support import DATA_DIRECTORY

HEAD_PATH = DATA_DIRECTORY / "head" / "ict_head.npz"
CAMERA_DISTANCE_MM = 700.0

needs_head = pytest.mark.skipif(
    not HEAD_PATH.is_file(), reason="needs the packed ICT-FaceKit model at $DMS_DATA/head/ict_head.npz"
)


def create_plain_appearance(seed, **changes):
    """Return the seed's driver with nothing in front of the face."""
    appearance = sample_appearance(seed)
    hair = replace(appearance.hair, style="cropped", fringe_end_mm=None)
    return replace(appearance, **{"hair": hair, "eyewear": "none", "headwear": "none", "has_mask": False, **changes})


def create_frontal_viewpoint(size_px=(256, 256), field_of_view_deg=22.0, distance_mm=CAMERA_DISTANCE_MM):
    """Return a camera straight ahead of the eyes, whose axes are the vehicle's."""
    return Viewpoint(create_pinhole_camera(size_px, field_of_view_deg), np.eye(3), np.array([0, 0, -distance_mm]))


def create_centered_pose(**fields):
    """Return a pose whose eyes are at the origin."""
    pose = FigurePose(**fields)
    return replace(pose, offset_mm=-pose.head_to_vehicle[:3, 3])


class RenderedScene:
    def __init__(self, renderer, appearance, pose=None, viewpoint=None, lighting=None):
        self.viewpoint = viewpoint = viewpoint or create_frontal_viewpoint()
        lighting = lighting or sample_lighting(
            np.random.default_rng(0), "day", viewpoint.position_mm, appearance.skin.albedo
        )
        self.figure = Figure(renderer.topology, appearance).apply_pose(pose or FigurePose())
        layer = renderer.render_figure(self.figure, viewpoint, lighting, with_masks=True)
        self.pixels, self.masks = layer.pixels, layer.masks
        self.geometry = measure_geometry(renderer.topology, self.figure, viewpoint)
        self.visibility = measure_visibility(renderer.topology, self.figure, viewpoint, self.masks)

    def find_pixels(self, *regions):
        """Return the (n, 2) positions, in the image's pixels, of the mask samples in these regions."""
        return (np.argwhere(np.isin(self.masks.regions, regions))[:, ::-1] + 0.5) / self.masks.scale - 0.5

    def measure_distances_px(self, points_px, *regions):
        """Return each point's distance to the nearest mask sample in these regions."""
        pixels = self.find_pixels(*regions)
        return np.array([np.linalg.norm(pixels - point, axis=1).min() for point in points_px])
