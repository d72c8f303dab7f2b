"""A whole person: built once from an appearance, and posed for each frame."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from dms_simulation import meshes
from dms_simulation.head.eyes import Eyeball
from dms_simulation.head.rig import DeformedFace, FaceRig
from dms_simulation.head.topology import NECK_PIVOT_MM, HeadTopology
from dms_simulation.meshes import DrawCall, Mesh
from dms_simulation.scene import body, cab, hair
from dms_simulation.scene.accessories import FaceMask, build_glasses
from dms_simulation.scene.appearance import Appearance
from dms_simulation.spatial import (
    build_pivot_transform,
    build_transform,
    convert_angles_to_direction,
    convert_direction_to_angles,
    normalize_vectors,
    transform_points,
)
from edge.array_types import Floats
from edge.geometry import rotation
from edge.geometry.landmarks import EYE_CORNERS
from edge.geometry.vehicle import Side

_EYE_DEPTH_OFFSET_MM = 2.0  # keeps the eyelids' margins in front of the eyeball
_LEFT_PALM_ON_WHEEL_MM = np.array([185.0, 400.0, -400.0])
_MAX_ARM_REACH_MM = 640.0
_HEAD_BOX_MM = np.array(list(itertools.product((-130, 130), (-165, 230), (-60, 210))), float)


@dataclass(frozen=True)
class HandPose:
    """A hand near the head, with its palm towards the face. Values are for the right hand; the left mirrors them."""

    side: Side
    palm_mm: tuple[float, float, float]
    """In head axes."""
    roll_deg: float = 0.0
    """0 points the fingers up, and 90 across the face."""
    yaw_deg: float = 0.0
    """90 turns the palm to the side of the head."""
    curl_rad: float = 0.15
    spread: float = 0.0
    held_object: body.HeldObject = "none"
    progress: float = 1.0
    """0 is the hand's resting position and 1 is this pose."""


@dataclass(frozen=True, eq=False)
class FigurePose:
    """Rotations and angles are in vehicle axes. The defaults are an upright driver who looks straight ahead."""

    head_rotation: Floats = field(default_factory=lambda: np.eye(3))
    torso_rotation: Floats = field(default_factory=lambda: np.eye(3))
    offset_mm: Floats = field(default_factory=lambda: np.zeros(3))
    gaze_deg: tuple[float, float] = (0.0, 0.0)
    fixation_distance_mm: float = 20_000.0
    eyelid_closure: tuple[float, float] = (0.0, 0.0)
    expression: Mapping[str, float] = field(default_factory=dict)
    hand: HandPose | None = None

    @property
    def torso_to_vehicle(self) -> Floats:
        return build_transform(None, self.offset_mm) @ build_pivot_transform(self.torso_rotation, body.HIP_PIVOT_MM)

    @property
    def head_to_vehicle(self) -> Floats:
        return self.torso_to_vehicle @ build_pivot_transform(self.torso_rotation.T @ self.head_rotation, NECK_PIVOT_MM)

    @property
    def gaze_in_head_deg(self) -> tuple[float, float]:
        return convert_direction_to_angles(convert_angles_to_direction(*self.gaze_deg) @ self.head_rotation)


@dataclass(frozen=True, eq=False)
class PosedFigure:
    appearance: Appearance
    pose: FigurePose
    draw_calls: list[DrawCall]
    head_to_vehicle: Floats
    head_vertices: meshes.Vertices
    """In head axes."""
    eyeballs: tuple[Eyeball, ...]
    aperture_mm: tuple[float, float]

    def get_hull_points(self) -> Floats:
        """Return points in vehicle axes that span the figure: a box around the head, and a sample of its solids."""
        solids = (
            call for call in self.draw_calls if call.shader == "solid" and call.mesh.vertices is not self.head_vertices
        )
        return np.concatenate(
            [
                transform_points(self.head_to_vehicle, _HEAD_BOX_MM),
                *(transform_points(call.model_to_vehicle, call.mesh.vertices[::4, meshes.POSITION]) for call in solids),
            ]
        )


class Figure:
    def __init__(
        self, topology: HeadTopology, appearance: Appearance, seat: Side = "left", is_driver: bool = True
    ) -> None:
        self.appearance, self._topology, self._is_driver = appearance, topology, is_driver
        self._rig = FaceRig(topology, appearance.shape)
        rest = self._rig.rest_positions
        landmarks_mm = rest[topology.landmarks]
        skull = hair.Skull(rest[topology.skin_vertices])
        self._hair = hair.build_hair(appearance, skull)
        self._torso = body.build_torso(appearance, seat)
        self._glasses = None
        self._mask = FaceMask(appearance, rest, topology.skin_vertices, landmarks_mm) if appearance.has_mask else None
        rigid_parts = [self._mask.straps] if self._mask else []
        if appearance.eyewear != "none":
            self._glasses = build_glasses(appearance, landmarks_mm, self._rig.eye_centers_mm)
            rigid_parts.append(self._glasses.frame)
        if appearance.headwear != "none":
            rigid_parts.append(hair.build_headwear(appearance, skull))
        self._rigid_accessories = meshes.merge_meshes(rigid_parts) if rigid_parts else None
        self._resting_hands = {side: body.build_hand(appearance, side, 0.9, 0.0, "none") for side in get_args(Side)}
        self._arm_segments = body.build_arm_segments(appearance.clothing)

    def apply_pose(self, pose: FigurePose, with_resting_arms: bool = True) -> PosedFigure:
        """Arms that rest on the wheel are outside a face crop, which can save drawing them."""
        topology = self._topology
        face = self._rig.deform(pose.expression, pose.gaze_in_head_deg, pose.eyelid_closure)
        vertices = topology.vertices.copy()
        vertices[:, meshes.POSITION], vertices[:, meshes.NORMAL] = (
            face.positions,
            topology.compute_normals(face.positions),
        )
        torso_to_vehicle, head_to_vehicle = pose.torso_to_vehicle, pose.head_to_vehicle
        neck_rotation = Rotation.from_matrix(pose.torso_rotation.T @ pose.head_rotation).as_rotvec()
        eyeballs = self._aim_eyeballs(pose, head_to_vehicle)
        eyes = self.appearance.eyes
        upper_lip, lower_lip = face.positions[topology.landmarks[[62, 66]], 1]

        # Near surfaces come first, so that the depth test saves shading what is behind them.
        sides = get_args(Side) if with_resting_arms else [pose.hand.side] if pose.hand else []
        calls = [call for side in sides for call in self._build_arm(pose, side, torso_to_vehicle, head_to_vehicle)]
        for mesh in filter(
            None, [self._rigid_accessories, self._mask.build_mesh(face.positions) if self._mask else None]
        ):
            calls.append(DrawCall("solid", mesh, head_to_vehicle, shadow_triangles=mesh.triangles))
        skin = Mesh(vertices, topology.decimated_skin_triangles)
        skin_uniforms = {"gloss_scale": self.appearance.skin.gloss}
        calls.append(DrawCall("skin", skin, torso_to_vehicle, neck_rotation, skin_uniforms, topology.shadow_triangles))
        if self._hair:
            hair_uniforms = {"curliness": float(self.appearance.hair.style == "curly")}
            opaque = DrawCall("hair", self._hair.opaque, torso_to_vehicle, neck_rotation, hair_uniforms)
            tips = replace(
                opaque, shader="hair_tips", mesh=self._hair.tips, shadow_triangles=self._hair.shadow_triangles
            )
            calls += [opaque, tips]
        calls.append(DrawCall("solid", self._torso, torso_to_vehicle))
        calls += [self._build_eye(index, eyeballs[index], face, vertices, head_to_vehicle) for index in range(2)]
        sockets = Mesh(vertices, topology.socket_triangles)
        calls.append(DrawCall("solid", sockets, head_to_vehicle, uniforms={"depth_offset": 4 * _EYE_DEPTH_OFFSET_MM}))
        if not self._mask:
            is_open = lower_lip - upper_lip > 1.5 or max(pose.expression.values(), default=0) > 0.3
            triangles = topology.mouth_triangles if is_open else topology.closed_mouth_triangles
            calls.append(DrawCall("solid", Mesh(vertices, triangles), head_to_vehicle, uniforms={"is_mouth": 1}))
        lash_uniforms = {"depth_offset": -1.5, "lash_length": eyes.lash_length_mm, "lash_density": eyes.lash_density}
        calls.append(
            DrawCall("lashes", Mesh(vertices, topology.lash_triangles), head_to_vehicle, uniforms=lash_uniforms)
        )
        if self._glasses:
            calls.append(DrawCall("lens", self._glasses.lenses, head_to_vehicle, uniforms=self._glasses.lens_uniforms))
        return PosedFigure(self.appearance, pose, calls, head_to_vehicle, vertices, eyeballs, face.aperture_mm)

    def _build_eye(
        self, index: int, eyeball: Eyeball, face: DeformedFace, vertices: meshes.Vertices, head_to_vehicle: Floats
    ) -> DrawCall:
        """Return one eye's draw call, after fitting its part of `vertices` to the eyelids."""
        eye, eyes = self._topology.eyes[index], self.appearance.eyes
        upper_mm, aperture_mm = face.upper_eyelid_y_mm[index], face.aperture_mm[index]
        # The mesh's cornea does not rotate, and would show through the eyelids if it did not retreat behind them.
        behind_eyelid_mm = np.abs(vertices[eye.vertices, 1] - upper_mm - aperture_mm / 2) - aperture_mm / 2
        vertices[eye.vertices, 2] += 0.4 + np.clip(behind_eyelid_mm + max(1 - aperture_mm / 3, 0), 0, 3.5)
        corners = face.positions[self._topology.landmarks[EYE_CORNERS[index]]]
        center_x, corner_y, _ = corners.mean(axis=0)
        uniforms: dict[str, ArrayLike] = {
            "depth_offset": _EYE_DEPTH_OFFSET_MM,
            "eye_index": index,
            "eye_center": eyeball.center_mm,
            "optical_axis": eyeball.optical_axis,
            "iris_albedo": eyes.iris_albedo,
            "sclera_brightness": eyes.sclera_brightness,
            "limbus_radius": eyes.limbus_radius_mm,
            "upper_eyelid": (center_x, upper_mm, corners[1, 0] - center_x, corner_y),
        }
        return DrawCall("eye", Mesh(vertices, eye.triangles), head_to_vehicle, uniforms=uniforms)

    def _aim_eyeballs(self, pose: FigurePose, head_to_vehicle: Floats) -> tuple[Eyeball, ...]:
        """Converge both visual axes on the fixation point, and offset each optical axis by the angle kappa."""
        centers = self._rig.eye_centers_mm
        fixation = centers.mean(axis=0) + pose.fixation_distance_mm * convert_angles_to_direction(
            *pose.gaze_in_head_deg
        )
        outward_deg, upward_deg = self.appearance.eyes.kappa_deg
        eyeballs = []
        for center, outward_sign in zip(centers, (-1, 1), strict=True):
            yaw_deg, pitch_deg = convert_direction_to_angles(fixation - center)
            axis = convert_angles_to_direction(yaw_deg + outward_sign * outward_deg, pitch_deg + upward_deg)
            eyeballs.append(Eyeball(transform_points(head_to_vehicle, center), pose.head_rotation @ axis))
        return tuple(eyeballs)

    def _build_arm(
        self, pose: FigurePose, side: Side, torso_to_vehicle: Floats, head_to_vehicle: Floats
    ) -> list[DrawCall]:
        sign = cab.get_outboard_sign(side)
        shoulder = transform_points(torso_to_vehicle, body.LEFT_SHOULDER_MM * (sign, 1, 1))
        palm: Floats = _LEFT_PALM_ON_WHEEL_MM * (sign, 1, 1)
        if not self._is_driver:
            palm = transform_points(torso_to_vehicle, (sign * 130, 660, -230))
        palm = shoulder + normalize_vectors(palm - shoulder) * min(np.linalg.norm(palm - shoulder), _MAX_ARM_REACH_MM)
        hand_rotation = rotation.make_x_rotation(1.2) @ rotation.make_y_rotation(-sign * math.pi / 2)
        mesh, hand, shadow_triangles = self._resting_hands[side], pose.hand, None
        if hand and hand.side == side:
            mesh = body.build_hand(self.appearance, side, hand.curl_rad, hand.spread, hand.held_object)
            shadow_triangles = mesh.triangles
            raised_rotation = (
                pose.head_rotation
                @ rotation.make_y_rotation(-sign * math.radians(hand.yaw_deg))
                @ rotation.make_z_rotation(-sign * math.radians(hand.roll_deg))
            )
            raised_palm = transform_points(head_to_vehicle, np.array(hand.palm_mm) * (-sign, 1, 1))
            palm = palm + hand.progress * (raised_palm - palm)
            hand_rotation = rotation.average_rotations(
                [(1 - hand.progress) * hand_rotation, hand.progress * raised_rotation]
            )
        hand_to_vehicle = build_transform(hand_rotation, palm)
        wrist = transform_points(hand_to_vehicle, body.WRIST_MM)
        transforms = body.place_arm_segments(shoulder, wrist, sign)
        return [
            DrawCall("solid", mesh, hand_to_vehicle, shadow_triangles=shadow_triangles),
            *(DrawCall("solid", *segment) for segment in zip(self._arm_segments, transforms, strict=True)),
        ]
