"""Collects board views from a directory of images or a video."""

import itertools
import logging
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from dms_calibration.boards.board import CalibrationBoard
from dms_calibration.boards.detection import find_board, identify_other_board, is_sharp
from dms_calibration.boards.view import BoardView
from dms_calibration.lens.view_similarity import BoardPlacement, estimate_placement
from dms_calibration.progress import ProgressCallback, ignore_progress
from edge.array_types import Image
from edge.capture import VideoFile
from edge.capture.image_files import list_images
from edge.errors import DmsError
from edge.fileio.images import read_image
from edge.fileio.readers import IMAGE_SUFFIXES

log = logging.getLogger(__name__)

MAX_IMAGE_COUNT = 2000
MAX_VIDEO_S = 30 * 60

_TARGET_SEARCH_FRAME_COUNT = 400
_DUPLICATE_SHIFT_PX = 0.5
_DIAGNOSED_MISS_COUNT = 6


def collect_views(
    path: Path, board: CalibrationBoard, progress: ProgressCallback = ignore_progress
) -> tuple[list[BoardView], tuple[int, int]]:
    """Return the distinct, sharp views of `board` in `path`, and the images' width and height."""
    if not path.exists():
        raise DmsError(f"{path} does not exist. Give an image directory or a video; `wizard` takes a live camera.")
    is_video = not path.is_dir() and path.suffix.lower() not in IMAGE_SUFFIXES
    views: list[BoardView] = []
    missed_names: list[str] = []
    other_boards: list[str | None] = []
    names_by_size: dict[tuple[int, int], str] = {}
    for name, image, completed_count, total_count in _iter_video_frames(path) if is_video else _iter_images(path):
        progress("finding the board", completed_count, total_count)
        if view := find_board(image, board, name, retry_larger=not is_video):
            views.append(view)
            names_by_size.setdefault((image.shape[1], image.shape[0]), name)
            _require_one_size(names_by_size, path)
            continue
        missed_names.append(name)
        # The diagnosed misses are spread out, because a video may begin before the board is visible.
        if len(missed_names) <= _DIAGNOSED_MISS_COUNT or len(missed_names) % max(1, total_count // 8) == 0:
            other_boards.append(identify_other_board(image, board))
        if (
            not is_video
            and not views
            and len(missed_names) == _DIAGNOSED_MISS_COUNT
            and _find_majority_board(other_boards)
        ):
            break
    if len(views) <= len(missed_names):
        _check_detection_failures(path, board, other_boards, len(views), len(views) + len(missed_names))
    if missed_names and not is_video:
        log.info("no complete board in %s", _format_names(missed_names))
    (size_px,) = names_by_size
    return _select_distinct_frames(views, size_px) if is_video else _select_distinct_images(views, size_px), size_px


def _iter_images(path: Path) -> Iterator[tuple[str, Image, int, int]]:
    paths = list_images(path) if path.is_dir() else [path]
    if len(paths) > MAX_IMAGE_COUNT:
        raise DmsError(f"{path} has {len(paths)} images, over the limit of {MAX_IMAGE_COUNT}. Thirty are enough.")
    for completed_count, image_path in enumerate(paths, start=1):
        try:
            yield image_path.name, read_image(image_path, grey=True), completed_count, len(paths)
        except DmsError as error:
            log.warning("skipped %s", error)


def _iter_video_frames(path: Path) -> Iterator[tuple[str, Image, int, int]]:
    with closing(VideoFile(path)) as video:
        frame_count = video.frame_count or round(60 * video.fps)
        too_long_error = DmsError(
            f"{path} is over the limit of {MAX_VIDEO_S // 60} minutes. Trim it to the board's part."
        )
        if frame_count / video.fps > MAX_VIDEO_S:
            raise too_long_error
        # The stride is short enough to sample a board that pauses for half a second.
        stride = max(1, min(math.ceil(frame_count / _TARGET_SEARCH_FRAME_COUNT), round(video.fps / 2)))
        for completed_count, (image, t_s) in enumerate(itertools.islice(video, 0, None, stride), start=1):
            if t_s > MAX_VIDEO_S:
                raise too_long_error
            yield f"{t_s:.2f} s", image, completed_count, math.ceil(frame_count / stride)


def _select_distinct_frames(views: Sequence[BoardView], size_px: tuple[int, int]) -> list[BoardView]:
    """Keep the sharpest of each group of similar views. Motion causes blur, so that view also moved least."""
    kept: dict[BoardView, BoardPlacement] = {}
    for view in sorted(_select_sharp_views(views, size_px), key=lambda view: view.blur_px):
        placement = estimate_placement(view, size_px)
        if not any(map(placement.is_similar_to, kept.values())):
            kept[view] = placement
    return [view for view in views if view in kept]


def _select_distinct_images(views: Sequence[BoardView], size_px: tuple[int, int]) -> list[BoardView]:
    """Keep the sharp, unique views. A duplicate adds no information, and would understate the uncertainty."""
    sharp_views = _select_sharp_views(views, size_px)
    centers_px = np.array([view.points_px.mean(axis=0) for view in sharp_views])
    kept = []
    for index, view in enumerate(sharp_views):
        nearby_indices = np.flatnonzero(
            np.linalg.norm(centers_px[:index] - centers_px[index], axis=1) < 2 * _DUPLICATE_SHIFT_PX
        )
        if all(view.measure_shift_px(sharp_views[other]) > _DUPLICATE_SHIFT_PX for other in nearby_indices):
            kept.append(view)
    for reason, before, after in (("blurred", views, set(sharp_views)), ("duplicates", sharp_views, set(kept))):
        if names := [view.name for view in before if view not in after]:
            log.info("excluded as %s: %s", reason, _format_names(names))
    return kept


def _select_sharp_views(views: Sequence[BoardView], size_px: tuple[int, int]) -> list[BoardView]:
    """Keep the views that are sharp or typical. A soft lens blurs all views equally, and can still be calibrated."""
    typical_blur_px = np.quantile([view.blur_px for view in views], 0.25)
    return [view for view in views if is_sharp(view, size_px) or view.blur_px < 1.5 * typical_blur_px]


def _require_one_size(names_by_size: dict[tuple[int, int], str], path: Path) -> None:
    if len(names_by_size) > 1:
        first, second = (f"{name} is {width}×{height}" for (width, height), name in names_by_size.items())
        raise DmsError(f"{path}: {first}, but {second}. Use images from one camera, in one capture mode.")


def _check_detection_failures(
    path: Path, board: CalibrationBoard, other_boards: list[str | None], found_count: int, searched_count: int
) -> None:
    """Raise if the images show a different board, or if `board` was never found."""
    summary = f"{board.name} was found in {found_count} of the {searched_count} images searched in {path}"
    if other := _find_majority_board(other_boards if found_count else [other for other in other_boards if other]):
        raise DmsError(
            f"{summary}, which appear to show {other}. Give that board: a chessboard counts its inner corners, "
            "and a ChArUco board its squares."
        )
    if not found_count:
        raise DmsError(f"{summary}. Check the board's kind and size, and that it is sharp, well lit and not mirrored.")


def _find_majority_board(other_boards: list[str | None]) -> str | None:
    """Return the majority value of `other_boards`. A partly visible board is misidentified, but not consistently."""
    return next((other for other, votes in Counter(other_boards).items() if votes > len(other_boards) / 2), None)


def _format_names(names: Sequence[str], max_count: int = 6) -> str:
    return ", ".join(names[:max_count]) + (f" and {len(names) - max_count} more" if len(names) > max_count else "")
