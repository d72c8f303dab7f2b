"""Renders boards and faces through known lenses. The lens equations are independent of the product's."""

from dataclasses import dataclass
from functools import cache, cached_property

import cv2
import numpy as np

from dms_calibration.boards.board import parse_board
from dms_calibration.boards.view import BoardView
from edge.fileio.video_writer import write_video
from edge.geometry import rotation
from edge.geometry.camera import Camera

CHESSBOARD = parse_board("chessboard:9x6")
CHARUCO = parse_board()
SQUARE_PX = 120


@dataclass(frozen=True)
class GroundTruthLens:
    size_px: tuple
    focal_px: float
    distortion: tuple
    fisheye: bool = False

    @cached_property
    def camera(self):
        width, height = self.size_px
        matrix = np.array([[self.focal_px, 0, 0.51 * width], [0, 1.002 * self.focal_px, 0.49 * height], [0, 0, 1]])
        return Camera("truth", width, height, matrix, np.array(self.distortion, float), self.fisheye)

    def _distort(self, x, y):
        r2 = x * x + y * y
        if self.fisheye:
            theta = np.arctan(np.sqrt(r2))
            scale = theta * np.polyval([*self.distortion[::-1], 1], theta**2) / np.sqrt(r2 + 1e-30)
            return x * scale, y * scale
        k1, k2, p1, p2, k3, k4, k5, k6 = (*self.distortion, 0, 0, 0)[:8]
        scale = np.polyval([k3, k2, k1, 1], r2) / np.polyval([k6, k5, k4, 1], r2)
        return x * scale + 2 * p1 * x * y + p2 * (r2 + 2 * x * x), y * scale + p1 * (r2 + 2 * y * y) + 2 * p2 * x * y

    def project(self, points):
        distorted = np.stack(self._distort(points[:, 0] / points[:, 2], points[:, 1] / points[:, 2]), axis=1)
        return distorted * np.diag(self.camera.matrix)[:2] + self.camera.matrix[:2, 2]

    def unproject(self, points_px):
        """Return unit rays, inverting the radial distortion by a table and the tangential distortion by iteration."""
        target = (points_px - self.camera.matrix[:2, 2]) / np.diag(self.camera.matrix)[:2]
        radii = np.tan(np.radians(np.linspace(1e-6, 88, 20_000)))
        distorted = np.maximum.accumulate(
            (self._distort(radii, 0 * radii)[0] - self._distort(-radii, 0 * radii)[0]) / 2
        )
        corrected_target = target
        for _ in range(1 if self.fisheye else 4):
            length = np.linalg.norm(corrected_target, axis=-1, keepdims=True) + 1e-12
            plane = corrected_target / length * np.tan(np.interp(length, distorted, np.arctan(radii)))
            corrected_target = (
                corrected_target + target - np.stack(self._distort(plane[..., 0], plane[..., 1]), axis=-1)
            )
        rays = np.concatenate([plane, np.ones_like(length)], axis=-1)
        return rays / np.linalg.norm(rays, axis=-1, keepdims=True)

    @cached_property
    def pixel_rays(self):
        return self.unproject(np.stack(np.indices(self.size_px[::-1])[::-1], axis=-1)).astype(np.float32)

    def render_plane(self, texture, homography, background):
        """Return the image of a planar `texture`. `homography` maps a ray to the texture's pixels."""
        homogeneous_px = cv2.transform(self.pixel_rays, homography)
        depth = np.where(homogeneous_px[..., 2] > 1e-6, homogeneous_px[..., 2], np.float32(1e-6))
        x, y = ((homogeneous_px[..., axis] / depth).clip(-9, 30_000) for axis in (0, 1))
        x[homogeneous_px[..., 2] <= 1e-6] = -9
        return cv2.remap(texture, x, y, cv2.INTER_LINEAR, borderValue=background)


PINHOLE = GroundTruthLens((640, 480), 520, (-0.2, 0.06, 0.001, -0.0007, 0))
FISHEYE = GroundTruthLens((640, 480), 290, (-0.03, 0.006, -0.002, 0), fisheye=True)
RATIONAL = GroundTruthLens((640, 480), 340, (0.6, 0.05, 0.002, -0.002, 0.001, 0.95, 0.17, 0.006))
FULL_HD = GroundTruthLens((1920, 1080), 1400, (-0.2, 0.06, 0.001, -0.0007, 0))


def make_corner_grid(board):
    columns, rows = board.squares
    return np.indices((rows - 1, columns - 1))[::-1].reshape(2, -1).T.astype(float)


def project_corners_px(lens, board, pose, margin=0, bow=(0, 0)):
    grid = make_corner_grid(board) - make_corner_grid(board).mean(axis=0)
    grid = grid * (1 + margin / grid.max(axis=0))
    return lens.project(np.c_[grid, (grid / grid.max(axis=0)) ** 2 @ bow] @ pose[0].T + pose[1])


def generate_poses(lens, board, count, seed=0, tilt_deg=35, frontal=False):
    """Return `count` random (rotation, position in squares) pairs that keep all of `board` inside the image."""
    rng = np.random.default_rng(seed)
    accepted_poses = []
    while len(accepted_poses) < count:
        (ray,) = lens.unproject(rng.uniform(0.1, 0.9, (1, 2)) * lens.size_px)
        base_rotation = np.eye(3) if frontal else rotation.align_z_to_ray(*(0.7 * ray[:2] / ray[2]))
        rotation_matrix = base_rotation @ rotation.from_vss_deg(*rng.uniform(-1, 1, 3) * (tilt_deg, tilt_deg, 25))
        pose = rotation_matrix, ray * board.squares[0] * lens.focal_px / lens.size_px[0] / rng.uniform(0.36, 0.62)
        outline = project_corners_px(lens, board, pose, margin=1.2 if board.kind == "chessboard" else 0.6)
        if (outline > 0).all() and (outline < lens.size_px).all():
            accepted_poses.append(pose)
    return accepted_poses


def generate_views(lens, count, seed=0, noise_px=0.15, board=CHESSBOARD, flex=0.0, **options):
    """Return projected corners with noise, without rendering. `flex` is the board edges' deflection, in squares."""
    rng = np.random.default_rng(seed + 1000)
    grid = make_corner_grid(board)
    return [
        BoardView(
            grid,
            project_corners_px(lens, board, pose, bow=rng.normal(0, flex, 2)) + rng.normal(0, noise_px, grid.shape),
            name=str(index),
        )
        for index, pose in enumerate(generate_poses(lens, board, count, seed, **options))
    ]


@cache
def draw_pattern(board, legacy=False):
    """Return `board` as OpenCV draws it, with a white border one square wide."""
    columns, rows = board.squares
    if board.kind == "chessboard":
        pattern = np.kron(np.indices((rows, columns)).sum(axis=0) % 2 * 255, np.ones((SQUARE_PX, SQUARE_PX)))
    else:
        markers = cv2.aruco.getPredefinedDictionary(getattr(cv2.aruco, board.dictionary))
        charuco_board = cv2.aruco.CharucoBoard((columns, rows), board.square_mm, board.marker_mm, markers)
        charuco_board.setLegacyPattern(legacy)
        pattern = charuco_board.generateImage((columns * SQUARE_PX, rows * SQUARE_PX))
    return (30 + 0.75 * np.pad(pattern, SQUARE_PX, constant_values=255)).astype(np.uint8)


def render_board(lens, board, pose, seed=0, noise=2.0, legacy=False):
    texture = draw_pattern(board, legacy)
    rotation_matrix, position = pose
    # The texture is first blurred by about half an image pixel, as by a lens, so that the edges do not alias.
    texture_per_pixel = SQUARE_PX * np.linalg.norm(position) / lens.focal_px
    texture = cv2.GaussianBlur(texture, (0, 0), 0.6 * texture_per_pixel)
    height, width = texture.shape
    to_texture = np.array([[SQUARE_PX, 0, (width - 1) / 2], [0, SQUARE_PX, (height - 1) / 2], [0, 0, 1]])
    image = lens.render_plane(texture, to_texture @ np.linalg.inv(np.c_[rotation_matrix[:, :2], position]), 110)
    noise_image = noise * np.random.default_rng(seed).standard_normal(image.shape, np.float32)
    return (cv2.GaussianBlur(image.astype(np.float32), (0, 0), 0.5) + noise_image).round().clip(0, 255).astype(np.uint8)


def render_directory(directory, lens, board, count, seed=0, **options):
    directory.mkdir(exist_ok=True)
    for index, pose in enumerate(generate_poses(lens, board, count, seed, **options)):
        cv2.imwrite(str(directory / f"view{index}.jpg"), render_board(lens, board, pose, index))
    return directory


def render_rotated_photo(lens, photo, rotation_matrix, photo_focal_px, center_px=None):
    """Return `photo` as seen through `lens`, with the scene rotated about the camera by `rotation_matrix`."""
    x, y = center_px if center_px is not None else (np.array(photo.shape[1::-1]) - 1) / 2
    matrix = np.array([[photo_focal_px, 0, x], [0, photo_focal_px, y], [0, 0, 1]])
    return lens.render_plane(photo, matrix @ rotation_matrix.T, np.atleast_1d(photo[0, 0]).tolist())


def compute_direction_error_deg(lens, camera, views):
    """Return the RMS angle between the rays of `camera` and `lens`, over the area that `views` cover."""
    points_px = np.concatenate([view.points_px for view in views])
    _, corner_indices = np.unique((points_px // 32).astype(int), axis=0, return_index=True)
    rays = np.c_[camera.unproject_points(points_px[corner_indices]), np.ones(len(corner_indices))]
    sines = np.linalg.norm(np.cross(rays, lens.unproject(points_px[corner_indices])), axis=1) / np.linalg.norm(
        rays, axis=1
    )
    return np.degrees(np.sqrt(np.mean(sines**2)))


def write_moving_board_video(path, lens, board, count, seed=0, fps=10, held_s=0.6):
    """Write a video that holds each of `count` poses for `held_s`, with a blurred frame before each."""
    with write_video(path, fps, lens.size_px) as append:
        for index, pose in enumerate(generate_poses(lens, board, count, seed)):
            image = cv2.cvtColor(render_board(lens, board, pose, index), cv2.COLOR_GRAY2BGR)
            for frame in [cv2.blur(np.roll(image, 20, axis=1), (9, 1))] + [image] * round(held_s * fps):
                append(frame)
    return path


def make_forward_board_pose(mount, distance=14):
    """Return the pose of a board that faces straight ahead, for the camera-to-vehicle rotation `mount`."""
    return mount.T, np.array([0.5, 0.2, distance])
