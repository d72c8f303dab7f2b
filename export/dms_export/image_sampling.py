"""Finds the images and videos that `--images` names, and samples their frames evenly."""

import itertools
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from edge.array_types import Image
from edge.capture import VideoFile
from edge.errors import DmsError
from edge.fileio.images import read_image
from edge.fileio.readers import IMAGE_SUFFIXES, VIDEO_SUFFIXES

_MAX_IMAGE_COUNT = 400
_MAX_FILE_COUNT = 1_000_000
_FALLBACK_FRAME_COUNT = 1000  # Assumed for a video whose container has no frame count.


def sample_images(paths: Sequence[Path]) -> Iterator[Image]:
    """Yield up to `_MAX_IMAGE_COUNT` images, evenly spaced over all frames of the files and directories in `paths`."""
    files = [file for path in paths for file in _find_media_files(path)]
    frame_counts = list(map(_count_frames, files))
    stride = math.ceil(sum(frame_counts) / _MAX_IMAGE_COUNT)
    preceding_frame_count = 0
    for file, frame_count in zip(files, frame_counts, strict=True):
        first_index = -preceding_frame_count % stride
        if first_index < frame_count:
            if file.suffix.lower() in IMAGE_SUFFIXES:
                yield read_image(file)
            else:
                with closing(VideoFile(file)) as video:
                    yield from (frame.image for frame in itertools.islice(video, first_index, frame_count, stride))
        preceding_frame_count += frame_count


def _find_media_files(path: Path) -> list[Path]:
    """Return `path` if it is a file. Otherwise, return the images and videos under it, except hidden ones."""
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise DmsError(
            f"{path} is not a file or directory. Set --images to a video, or to a directory of images or videos."
        )
    files = []
    entry_count = 0
    visited_directories = set()
    for directory, subdirectories, filenames in os.walk(path, followlinks=True):
        real_directory = os.path.realpath(directory)
        if real_directory in visited_directories:  # Symbolic links can form a cycle.
            subdirectories.clear()
            continue
        visited_directories.add(real_directory)
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        files += [Path(directory, name) for name in sorted(filenames) if _is_media_filename(name)]
        entry_count += 1 + len(filenames)
        if entry_count > _MAX_FILE_COUNT:
            raise DmsError(f"{path} contains more than {_MAX_FILE_COUNT:,} files. Set --images to a smaller directory.")
    if not files:
        raise DmsError(f"{path} contains no images or videos. Set --images to a directory of face images or videos.")
    return files


def _is_media_filename(filename: str) -> bool:
    return filename.lower().endswith((*IMAGE_SUFFIXES, *VIDEO_SUFFIXES)) and not filename.startswith(".")


def _count_frames(file: Path) -> int:
    if file.suffix.lower() in IMAGE_SUFFIXES:
        return 1
    with closing(VideoFile(file)) as video:
        return video.frame_count or _FALLBACK_FRAME_COUNT
