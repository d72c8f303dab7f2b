"""One person's face shape, deformed by expressions and with eyelids solved for a given aperture."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from dms_simulation.head.eyes import ROTATION_CENTER_OFFSET_MM
from dms_simulation.head.facekit import fit_sphere_center
from dms_simulation.head.topology import EYE_SUFFIXES, HeadTopology
from dms_simulation.spatial import apply_smoothstep
from edge.array_types import Floats

_CLOSED_OVERLAP_MM = 0.2
# Where the eyelids are measured, along x from the eye's centre. The first is the aperture's.
_COLUMN_OFFSETS_MM = np.array([0, -9.5, -7.5, -5, -2.5, 2.5, 5, 7.5, 9.5], np.float32)


@dataclass(frozen=True)
class FaceShape:
    identity_weights: tuple[float, ...]
    resting_aperture_mm: tuple[float, float]
    eyelid_fold: float
    """0 for a creased upper eyelid, and 1 for one whose skin hangs to the lashes."""
    lower_eyelid_raise: float
    eyelid_follow_deg: float
    """The downward gaze at which the eyelids reach FaceKit's full `eyeLookDown` shape."""
    eyelid_shift_mm_per_deg: float
    """How far both eyelids slide with a vertical eye movement."""
    pupil_depth_fraction: float
    """The distance from the upper eyelid to the pupil's centre, over the resting aperture."""


@dataclass(frozen=True, eq=False)
class DeformedFace:
    positions: Floats
    aperture_mm: tuple[float, float]
    upper_eyelid_y_mm: tuple[float, float]


class FaceRig:
    """Positions are in head axes, with the origin midway between this person's eyes."""

    def __init__(self, topology: HeadTopology, shape: FaceShape) -> None:
        self._topology, self._shape = topology, shape
        weights = np.array(shape.identity_weights, np.float32)
        positions = topology.neutral + np.tensordot(weights, topology.identity[: len(weights)], 1)
        centers = np.array([fit_sphere_center(positions[eye.sclera_vertices]) for eye in topology.eyes])
        positions -= centers.mean(axis=0)
        self.eye_centers_mm: Floats = centers - centers.mean(axis=0) + ROTATION_CENTER_OFFSET_MM
        positions += shape.eyelid_fold * topology.expressions["eyelidFold"]
        for index, suffix in enumerate(EYE_SUFFIXES):
            positions += shape.lower_eyelid_raise * topology.expressions[f"eyeSquint_{suffix}"]
            target_mm = shape.resting_aperture_mm[index]
            upper_mm, lower_mm = self._measure_margins(positions, index)
            is_too_narrow = lower_mm - upper_mm < target_mm
            offsets = topology.expressions[f"eyeWide_{suffix}" if is_too_narrow else f"eyeBlink_{suffix}"]
            positions += np.float32(self._solve_weight(positions, offsets, index, target_mm, 1)) * offsets
        # The pupils sit between the eyelids, so that narrow eyes do not look like drooping ones.
        upper_mm = sum(self._measure_margins(positions, index)[0] for index in range(2)) / 2
        positions[:, 1] -= upper_mm + shape.pupil_depth_fraction * np.mean(shape.resting_aperture_mm)
        self.rest_positions: Floats = positions

    def deform(
        self, expression: Mapping[str, float], gaze_in_head_deg: tuple[float, float], closure: tuple[float, float]
    ) -> DeformedFace:
        """Apply FaceKit shapes by name, where a name without its `_L` or `_R` means both. Then move the eyelids.

        The eyelids follow the gaze, and then each closes by the fraction `closure` of the distance that remains.
        """
        shapes = self._topology.expressions
        yaw_deg, pitch_deg = gaze_in_head_deg
        outward, inward = ("L", "R") if yaw_deg > 0 else ("R", "L")
        weights = {
            **expression,
            f"eyeLookOut_{outward}": min(abs(yaw_deg) / 45, 1),
            f"eyeLookIn_{inward}": min(abs(yaw_deg) / 45, 1),
            "eyelidShift": -pitch_deg * self._shape.eyelid_shift_mm_per_deg * (1 if pitch_deg < 0 else 0.4),
            "eyeLookUp": min(max(pitch_deg, 0) / 30, 1.2),
            # A narrow eye has less room to move, and must not close just by looking down.
            "eyeLookDown": min(max(-pitch_deg, 0) / self._shape.eyelid_follow_deg, 1.25)
            * min(min(self._shape.resting_aperture_mm) / 9, 1.1),
        }
        positions = self.rest_positions.copy()
        for name, weight in weights.items():
            if abs(weight) > 0.003:
                for shape_name in (name,) if name in shapes else (f"{name}_L", f"{name}_R"):
                    positions += np.float32(weight) * shapes[shape_name]
        for index, suffix in enumerate(EYE_SUFFIXES):
            if closure[index] > 0:
                self._close_eye(positions, shapes[f"eyeBlink_{suffix}"], index, closure[index])
        upper_mm, lower_mm = np.array([self._measure_margins(positions, index) for index in range(2)]).T
        left_mm, right_mm = np.maximum(lower_mm - upper_mm, 0).tolist()
        return DeformedFace(positions, (left_mm, right_mm), (float(upper_mm[0]), float(upper_mm[1])))

    def _close_eye(self, positions: Floats, blink: Floats, eye_index: int, closure: float) -> None:
        """Close the eye's centre in proportion, in place. Its corners, which may lag, catch up at the end."""
        weight = closure * max(self._solve_weight(positions, blink, eye_index, 0, 1), 0)
        if closure > 0.9:
            sealed = self._solve_weight(positions, blink, eye_index, -_CLOSED_OVERLAP_MM, len(_COLUMN_OFFSETS_MM))
            weight += float(apply_smoothstep(0.9, 1, closure)) * max(sealed - weight, 0)
        positions += np.float32(weight) * blink

    def _solve_weight(
        self, positions: Floats, offsets: Floats, eye_index: int, target_mm: float, column_count: int
    ) -> float:
        """Return the weight of `offsets` at which the widest of the first `column_count` gaps equals `target_mm`."""

        edges, edge_offsets = (self._gather_eyelid_edges(values, eye_index) for values in (positions, offsets))

        def compute_error_mm(weight: float) -> float:
            upper_mm, lower_mm = self._intersect_eyelids(edges + weight * edge_offsets, eye_index, column_count)
            # A column that misses either eyelid is beyond the eye's corner.
            return float(np.max(lower_mm - upper_mm, where=np.isfinite(lower_mm - upper_mm), initial=-9)) - target_mm

        # The secant method. The gap is nearly linear in the weight, so it takes one or two steps.
        previous_weight, previous_error_mm, weight = 0.0, compute_error_mm(0), 0.7
        for _ in range(6):
            error_mm = compute_error_mm(weight)
            if abs(error_mm) < 0.01 or abs(error_mm - previous_error_mm) < 1e-4:
                break
            step = error_mm * (weight - previous_weight) / (error_mm - previous_error_mm)
            previous_weight, previous_error_mm, weight = weight, error_mm, min(max(weight - step, -1), 3)
        return weight

    def _measure_margins(self, positions: Floats, eye_index: int) -> tuple[float, float]:
        """Return the y of the upper and of the lower eyelid's margin at the eye's centre."""
        upper_mm, lower_mm = self._intersect_eyelids(self._gather_eyelid_edges(positions, eye_index), eye_index, 1)
        return float(upper_mm[0]), float(lower_mm[0])

    def _gather_eyelid_edges(self, values: Floats, eye_index: int) -> Floats:
        return values.take(self._topology.eyes[eye_index].eyelid_edges, axis=0)

    def _intersect_eyelids(self, edges: Floats, eye_index: int, column_count: int) -> tuple[Floats, Floats]:
        """Return the y of each eyelid's silhouette in each column, seen from straight ahead; infinite if it misses."""
        (start_x, start_y, _), (end_x, end_y, _) = edges.transpose(0, 2, 1)
        columns_mm = np.float32(self.eye_centers_mm[eye_index, 0]) + _COLUMN_OFFSETS_MM[:column_count, None]
        fractions = (columns_mm - start_x) / (end_x - start_x + 1e-9)
        heights_mm, is_crossed = start_y + fractions * (end_y - start_y), (fractions >= 0) & (fractions <= 1)
        is_upper = self._topology.eyes[eye_index].is_upper_edge
        return (
            np.where(is_crossed & is_upper, heights_mm, -np.inf).max(axis=1),
            np.where(is_crossed & ~is_upper, heights_mm, np.inf).min(axis=1),
        )
