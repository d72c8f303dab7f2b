"""The head's render mesh, and the vertex sets that eyelids, landmarks and masks are measured on.

Everything here is derived once from the neutral face. Coordinates in the constants are the neutral face's, in mm.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import csgraph

from dms_simulation import meshes
from dms_simulation.head.facekit import FaceKit, fit_sphere_center
from dms_simulation.spatial import apply_smoothstep, normalize_vectors
from edge.array_types import Floats, Indices

EYE_SUFFIXES = ("R", "L")
"""FaceKit's suffixes for the image-left and image-right eyes, which is the order of every pair."""
FACE_ATLAS_FRACTION = 2 / 3
NECK_PIVOT_MM = np.array([0.0, 80.0, 78.0])

# Ellipses whose visibility is labelled: centre x and y, then half width and half height.
_FEATURE_ELLIPSES_MM = ((-31.5, 0.5, 15, 8), (31.5, 0.5, 15, 8), (0, 70, 28, 12))
# Where the search for each of jaw points 0 to 8 ends, as |x| and y: short of the eye, the nose and the lips.
_JAW_PATH_ENDS_MM = ((48, 0), (30, 21), (26, 41), (27, 59), (24, 79), (8, 92), (3, 98), (0, 100), (0, 96))


@dataclass(frozen=True, eq=False)
class EyeTopology:
    triangles: Indices
    vertices: Indices
    sclera_vertices: Indices
    eyelid_edges: Indices
    """(2, n) vertices of the mesh edges near the eyelids' margins."""
    is_upper_edge: NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Contour:
    """Points on mesh edges."""

    edges: Indices
    fractions: Floats

    def get_points(self, positions: Floats) -> Floats:
        start, end = positions[self.edges.T]
        return start + self.fractions[:, None] * (end - start)


class HeadTopology:
    """FaceKit without its hidden surfaces, with a decimated mouth interior, and with vertices split at UV seams."""

    def __init__(self, facekit: FaceKit) -> None:
        expressions = dict(zip(facekit.expression_names.tolist(), facekit.expression, strict=True))
        is_upper_lash = _find_upper_lashes(facekit, expressions["eyeBlink_L"] + expressions["eyeBlink_R"])
        corners = _select_triangles(facekit, np.c_[expressions["jawOpen"][:, 1] / 10, is_upper_lash])
        unique_corners, first_uses, inverse = np.unique(
            np.concatenate(list(corners.values())).reshape(-1, 2), axis=0, return_index=True, return_inverse=True
        )
        order = np.argsort(first_uses)
        source, uv_indices = unique_corners[order].T
        all_triangles = np.argsort(order)[inverse].reshape(-1, 3)
        part_ends = np.cumsum([len(part) for part in corners.values()])
        parts = dict(zip(corners, np.split(all_triangles, part_ends[:-1]), strict=True))

        self.neutral = facekit.neutral[source].astype(np.float32)
        # Identities leave the base of the neck alone, so that every collar fits.
        identity_weight = 1 - 0.85 * apply_smoothstep(135, 175, compute_neckline_mm(self.neutral))
        self.identity = np.ascontiguousarray(facekit.identity[:, source] * identity_weight[:, None], np.float32)
        self.expressions = {name: offsets[source].astype(np.float32) for name, offsets in expressions.items()}
        self.landmarks: Indices = np.array([np.argmax(source == vertex) for vertex in facekit.landmarks68])
        self.skin_triangles = parts["skin"]
        self.skin_vertices: Indices = np.unique(self.skin_triangles)
        self.socket_triangles = parts["eye_sockets"]
        self.mouth_triangles = np.concatenate([parts["mouth"], parts["teeth"]])
        mouth_centers = self.neutral[self.mouth_triangles].mean(axis=1)
        is_behind_lips = (np.abs(mouth_centers[:, 1] - 70) < 6) & (mouth_centers[:, 2] < -8)
        self.closed_mouth_triangles = self.mouth_triangles[is_behind_lips]
        self.lash_triangles = parts["lashes"]
        shadow_keys = np.c_[self.neutral / 8, self.expressions["jawOpen"][:, 1] / 10]
        self.shadow_triangles = _cluster_vertices(self.skin_triangles, shadow_keys)

        self._lit_corners = np.concatenate([self.skin_triangles, self.mouth_triangles]).T.copy()
        triangle_indices = np.tile(np.arange(self._lit_corners.shape[1]), 3)
        self._normal_accumulator = sparse.csr_matrix(
            (np.ones(len(triangle_indices), np.float32), (source[self._lit_corners.ravel()], triangle_indices)),
            shape=(len(facekit.neutral), self._lit_corners.shape[1]),
        )[source]

        feature_fields = np.stack([_compute_ellipse_field(self.neutral, *shape) for shape in _FEATURE_ELLIPSES_MM], 1)
        self.feature_contours = tuple(_find_contour(self.skin_triangles, values) for values in feature_fields.T)
        self.eyes = tuple(self._find_eye(parts[f"eye_{suffix}"]) for suffix in EYE_SUFFIXES)
        self.expressions |= self._build_eyelid_shapes()
        self.jaw_paths = self._find_jaw_paths()
        self.vertices = self._build_vertices(parts, facekit.uv[uv_indices], feature_fields)
        self.vertices[:, meshes.PATTERN] = is_upper_lash[source]
        self.decimated_skin_triangles = self._decimate_skin(np.bincount(source)[source] > 1, feature_fields)

    def compute_normals(self, positions: Floats) -> Floats:
        first, second, third = positions.take(self._lit_corners, axis=0)
        return normalize_vectors(self._normal_accumulator @ meshes.compute_cross_product(second - first, third - first))

    def _decimate_skin(self, is_on_seam: NDArray[np.bool_], feature_fields: Floats) -> Indices:
        """Merge near vertices with similar normals. The eyelids, the landmarks and the seams are kept whole."""
        indices = np.arange(len(self.neutral))
        is_kept = is_on_seam | (feature_fields[:, :2].max(axis=1) > -0.3) | np.isin(indices, self.landmarks)
        cell_mm = np.where(feature_fields[:, 2:] > -0.1, 2.5, 5.0)
        normals, jaw_open = self.vertices[:, meshes.NORMAL], self.expressions["jawOpen"][:, 1]
        uv_tile = self.vertices[:, meshes.COORDINATES][:, 0] > FACE_ATLAS_FRACTION
        keys = np.column_stack([self.neutral / cell_mm, 1.5 * normals, jaw_open / 10, uv_tile, is_kept * (indices + 1)])
        return _cluster_vertices(self.skin_triangles, keys)

    def _find_eye(self, triangles: Indices) -> EyeTopology:
        vertices = np.unique(triangles)
        sclera = vertices[self.neutral[vertices, 2] > -12]
        offsets = self.neutral - fit_sphere_center(self.neutral[sclera])
        x, y, z = offsets.T
        is_eyelid = (np.hypot(x / 14, (y - 0.8) / 7.6) < 1) & (z < 0)
        is_upper = y < 2.2 - 0.05 * x * np.sign(self.neutral[:, 0])
        edges = _list_edges(self.skin_triangles)
        edges = edges[is_eyelid[edges].all(axis=1) & (is_upper[edges[:, 0]] == is_upper[edges[:, 1]])]
        edges = np.unique(np.sort(edges, axis=1), axis=0).T
        return EyeTopology(triangles, vertices, sclera, edges, is_upper[edges[0]])

    def _build_eyelid_shapes(self) -> dict[str, Floats]:
        """Return two shapes that FaceKit lacks.

        `eyelidFold` fills the hollow above each eye, as a monolid or a hood does. `eyelidShift` slides both eyelids
        1 mm down over the eyeball: `eyeLookDown` alone moves them too little to keep a lowered iris between them.
        """
        x, y, z = self.neutral.T
        across = np.abs(x) - 31
        is_movable = z < 10
        is_movable[np.concatenate([eye.vertices for eye in self.eyes])] = False
        height_above_lashes = -y + 0.022 * (across + 2) ** 2 - 3.5
        fold_weight = (
            apply_smoothstep(1, 4.5, height_above_lashes)
            * apply_smoothstep(19, 6, height_above_lashes)
            * apply_smoothstep(21, 9, np.abs(across + 2))
            * np.isin(np.arange(len(x)), self.skin_vertices)
        )
        shift_weight = apply_smoothstep(21, 2, np.abs(across)) * apply_smoothstep(22, 7, np.abs(y))
        sliding = np.c_[0 * x, np.clip(-z / 16, 0, 1), np.clip(y / 16, -0.5, 0.5)]
        return {
            "eyelidFold": ((is_movable * fold_weight)[:, None] * (0, 1.6, -3)).astype(np.float32),
            "eyelidShift": ((is_movable * shift_weight)[:, None] * sliding).astype(np.float32),
        }

    def _find_jaw_paths(self) -> Indices:
        """Return (17, steps) vertices, leading from each jaw landmark over the cheek towards the face's midline."""
        candidates = self.skin_vertices[self.neutral[self.skin_vertices, 2] < 44]
        points = self.neutral[candidates]
        paths = []
        for index, landmark in enumerate(self.landmarks[:17]):
            end_x, end_y = _JAW_PATH_ENDS_MM[min(index, 16 - index)]
            distances = np.hypot(points[:, 0] - end_x * np.sign(index - 8), points[:, 1] - end_y)
            end = points[np.where(distances < 4, points[:, 2], np.inf).argmin()]
            center = np.array([0, min(end_y, 75), 45])
            directions = normalize_vectors(meshes.resample_path([self.neutral[landmark], end], 24) - center)
            path = candidates[(directions @ normalize_vectors(points - center).T).argmax(axis=1)]
            paths.append(np.r_[landmark, path[1:]])
        return np.array(paths)

    def _build_vertices(self, parts: dict[str, Indices], uv: Floats, feature_fields: Floats) -> meshes.Vertices:
        x, y, z = self.neutral.T
        vertices = np.zeros((len(self.neutral), meshes.VERTEX_SIZE), np.float32)
        vertices[:, meshes.POSITION], vertices[:, meshes.NORMAL] = self.neutral, self.compute_normals(self.neutral)
        vertices[:, meshes.HEAD_WEIGHT], vertices[:, meshes.AMBIENT_VISIBILITY] = 1, 1
        skin = self.skin_vertices
        head_weight = 1 - apply_smoothstep(122, 200, y + 0.55 * z)
        vertices[skin, meshes.HEAD_WEIGHT] = head_weight[skin]
        # Skin takes its albedo from a texture, so these columns carry the mask's fields.
        vertices[skin, meshes.ALBEDO] = np.c_[feature_fields, head_weight][skin]
        atlas_u = np.interp(uv[:, 0], (0, 1, 2), (0, FACE_ATLAS_FRACTION, 1))
        vertices[skin, meshes.COORDINATES] = np.c_[atlas_u, uv[:, 1]][skin]
        vertices[skin, meshes.GLOSS] = (0.5 + 0.5 * apply_smoothstep(60, 10, np.abs(x)) * head_weight)[skin]

        mouth_darkening = 0.04 + 0.75 * apply_smoothstep(8, -32, z + 0.25 * np.abs(x)) ** 2
        for name, albedo, scale in (
            ("mouth", (0.42, 0.11, 0.11, 0.4), mouth_darkening),
            ("teeth", (0.8, 0.74, 0.6, 0.6), mouth_darkening),
            ("eye_sockets", (0.2, 0.07, 0.06, 0.25), np.ones_like(x)),
        ):
            members = np.unique(parts[name])
            vertices[members, meshes.ALBEDO] = scale[members, None] * albedo
            vertices[members, meshes.GLOSS] = 0.5 * scale[members] * (name == "teeth")

        lashes = np.unique(parts["lashes"])
        eyelids = skin[feature_fields[skin, :2].max(axis=1) > 0]
        roots = eyelids[
            np.linalg.norm(self.neutral[eyelids] - np.c_[31 * np.sign(x), 0 * y, 0 * z][eyelids], axis=1) < 19
        ]
        root_distances = np.linalg.norm(self.neutral[lashes, None] - self.neutral[roots], axis=2).min(axis=1)
        vertices[lashes, meshes.COORDINATES] = np.c_[np.arctan2(np.abs(x) - 29, -z)[lashes], root_distances]
        return vertices


def compute_neckline_mm(points: Floats) -> Floats:
    """Return the height along the neck, in planes that are tilted like a collar. A collar is at about 170."""
    return points[..., 1] + 0.42 * (points[..., 2] - 70)


def _select_triangles(facekit: FaceKit, group_keys: Floats) -> dict[str, Indices]:
    """Return each rendered part as (triangles, 3, 2) pairs of a vertex index and a UV index.

    Decimation merges only vertices with equal rounded `group_keys`, and keeps those that are shared with the skin.
    """
    triangles, part_names = facekit.triangles.astype(np.intp), facekit.part_names[facekit.triangle_part]
    centers = facekit.neutral[triangles].mean(axis=1)
    is_skin = np.isin(part_names, ("face", "head_neck")) & (compute_neckline_mm(centers) < 182)
    is_skin &= (centers[:, 1] < 125) | (np.hypot(centers[:, 0], centers[:, 2] - 78) < 72)  # the shoulders are clothed
    corners = {"skin": np.stack([triangles[is_skin], facekit.triangle_uvs[is_skin]], axis=-1)}
    is_skin_vertex = np.isin(np.arange(len(facekit.neutral)), triangles[is_skin])
    # Name, FaceKit's parts, the greatest depth that can be seen, and the cell size for decimation.
    for name, sources, max_z_mm, cell_mm in (
        ("mouth", ("mouth_socket", "gums_tongue"), 100, 6.5),
        ("teeth", ("teeth",), 5, 2.8),
        ("eye_sockets", ("eye_socket_L", "eye_socket_R"), -4, 3.0),
        ("lashes", ("lashes_L", "lashes_R"), 0, 1.6),
        ("eye_R", ("sclera_R",), 5, 2.0),
        ("eye_L", ("sclera_L",), 5, 2.0),
    ):
        selected = triangles[np.isin(part_names, sources) & (centers[:, 2] < max_z_mm)]
        keys = np.c_[facekit.neutral / cell_mm, group_keys, is_skin_vertex * np.arange(len(is_skin_vertex))]
        decimated = _cluster_vertices(selected, keys.astype(float))
        corners[name] = np.stack([decimated, np.zeros_like(decimated) - 1], axis=-1)
    return {name: part[_compute_morton_order(facekit.neutral[part[:, 0, 0]])] for name, part in corners.items()}


def _compute_morton_order(points: Floats) -> Indices:
    """Return an order that keeps neighbours together, so that the rasteriser's vertex cache is effective."""
    cells = ((points - points.min(axis=0)) / 2).astype(int)
    codes = sum((cells[:, axis] >> bit & 1) << (3 * bit + axis) for bit in range(8) for axis in range(3))
    return np.argsort(codes, kind="stable")


def _find_upper_lashes(facekit: FaceKit, blink: Floats) -> Floats:
    """Return 1 for each vertex of a connected mesh that a blink moves by over 2 mm on average, and 0 for the rest."""
    first, second, third = facekit.triangles.T
    edges = (np.ones(2 * len(first)), (np.r_[first, first], np.r_[second, third]))
    _, components = csgraph.connected_components(sparse.coo_matrix(edges, (len(blink), len(blink))), directed=False)
    return (np.bincount(components, blink[:, 1]) > 2 * np.bincount(components))[components].astype(float)


def _cluster_vertices(triangles: Indices, keys: Floats) -> Indices:
    """Decimate by merging the vertices whose rounded keys are equal into the one nearest to the cell's centre."""
    used = np.unique(triangles)
    used = used[np.argsort(np.abs(keys[used] - keys[used].round()).sum(axis=1), kind="stable")]
    _, first, inverse = np.unique(keys[used].round().astype(int), axis=0, return_index=True, return_inverse=True)
    representatives = np.zeros(len(keys), np.intp)
    representatives[used] = used[first[inverse.ravel()]]
    merged = representatives[triangles]
    return merged[(merged != np.roll(merged, 1, axis=1)).all(axis=1)]


def _compute_ellipse_field(points: Floats, x_mm: float, y_mm: float, half_width: float, half_height: float) -> Floats:
    """Return values that are positive inside the ellipse, on the front of the head."""
    radius = np.hypot((points[:, 0] - x_mm) / half_width, (points[:, 1] - y_mm) / half_height)
    return np.minimum(1 - radius, (15 - points[:, 2]) / 10)


def _list_edges(triangles: Indices) -> Indices:
    return np.concatenate([triangles[:, :2], triangles[:, 1:], triangles[:, [2, 0]]])


def _find_contour(triangles: Indices, values: Floats) -> Contour:
    edges = _list_edges(triangles)
    edges = edges[(values[edges[:, 0]] > 0) & (values[edges[:, 1]] <= 0)]
    start, end = values[edges.T]
    return Contour(edges, start / (start - end))
