"""Image files as a source of frames."""

import re
from collections.abc import Iterator
from pathlib import Path

from edge.capture.source import Frame, Source
from edge.errors import DmsError
from edge.fileio.images import read_image
from edge.fileio.readers import IMAGE_SUFFIXES


class ImageFiles(Source):
    def __init__(self, paths: list[Path], fps: float) -> None:
        self.fps = fps
        self.frame_count = len(paths)
        self._paths = paths

    def __iter__(self) -> Iterator[Frame]:
        for index, path in enumerate(self._paths):
            yield Frame(read_image(path), index / self.fps)


def list_images(directory: Path) -> list[Path]:
    """List the images in `directory` in natural order (frame2 before frame10), excluding hidden files."""
    paths = [
        path
        for path in directory.iterdir()
        if path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".") and not path.is_dir()
    ]
    if not paths:
        raise DmsError(f"{directory} contains no images; expected a directory of {', '.join(IMAGE_SUFFIXES)} files.")
    return sorted(paths, key=lambda path: (_make_natural_sort_key(path.name), path.name))


def _make_natural_sort_key(name: str) -> list[str | int]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name.lower())]
