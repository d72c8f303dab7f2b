"""The optics of an eyeball. shaders/eye.frag traces the same model, with these constants."""

import math
from dataclasses import dataclass

import numpy as np

from dms_simulation.spatial import normalize_vectors
from edge.array_types import Floats

CORNEA_RADIUS_MM = 7.8
CORNEA_REFRACTIVE_INDEX = 1.376
# Distances in front of the centre of rotation, along the optical axis.
CORNEA_CENTER_MM = 5.4
IRIS_PLANE_MM = 9.6
# FaceKit's eyeball is 30 mm across and a real one is 24. Moving the centre of rotation forward keeps the cornea
# at the eyelids, and gives the iris its real travel.
ROTATION_CENTER_OFFSET_MM = np.array([0.0, 0.0, -4.0])


def _trace_pupil_rays() -> tuple[Floats, Floats]:
    """Trace rays from the pupil's centre out of the cornea. Return their exit angles and their polar angles on it."""
    polar = np.radians(np.linspace(0, 75, 151))
    internal = np.arctan2(
        CORNEA_RADIUS_MM * np.sin(polar), CORNEA_RADIUS_MM * np.cos(polar) - (IRIS_PLANE_MM - CORNEA_CENTER_MM)
    )
    return polar + np.arcsin(CORNEA_REFRACTIVE_INDEX * np.sin(internal - polar)), polar


_EXIT_ANGLES_RAD, _POLAR_ANGLES_RAD = _trace_pupil_rays()


@dataclass(frozen=True, eq=False)
class Eyeball:
    """In vehicle axes."""

    center_mm: Floats
    optical_axis: Floats

    def locate_apparent_pupil(self, camera_position_mm: Floats) -> Floats:
        """Return the point of the cornea through which a camera sees the pupil's centre, after refraction."""
        to_camera = normalize_vectors(camera_position_mm - self.center_mm - IRIS_PLANE_MM * self.optical_axis)
        cosine = float(np.clip(to_camera @ self.optical_axis, -1, 1))
        sideways = normalize_vectors(to_camera - cosine * self.optical_axis)
        polar = float(np.interp(math.acos(cosine), _EXIT_ANGLES_RAD, _POLAR_ANGLES_RAD))
        forward_mm = CORNEA_CENTER_MM + CORNEA_RADIUS_MM * math.cos(polar)
        return self.center_mm + forward_mm * self.optical_axis + CORNEA_RADIUS_MM * math.sin(polar) * sideways
