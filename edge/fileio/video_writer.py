"""Writing a video file."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import cv2

from edge.array_types import Image
from edge.errors import DmsError
from edge.fileio.atomic import write_atomically
from edge.fileio.images import to_opencv_filename

# OpenCV's wheels include no H.264 encoder.
_CODECS_BY_SUFFIX = {".mp4": "mp4v", ".mov": "mp4v", ".mkv": "mp4v", ".avi": "MJPG"}


@contextmanager
def write_video(path: Path, fps: float, size_px: tuple[int, int]) -> Iterator[Callable[[Image], None]]:
    """Yield a function that appends a BGR image of `size_px` (width, height).

    Images are encoded asynchronously, so the caller must not modify one after appending it.
    """
    codec = _CODECS_BY_SUFFIX.get(path.suffix.lower())
    if codec is None:
        raise DmsError(
            f"cannot write {path} as a video: unsupported suffix; expected one of {', '.join(_CODECS_BY_SUFFIX)}."
        )
    with write_atomically(path, keep_partial=True) as temporary_path:
        writer = cv2.VideoWriter(
            to_opencv_filename(temporary_path), cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*codec), fps, size_px
        )
        if not writer.isOpened():
            raise DmsError(f"cannot encode {size_px[0]}×{size_px[1]} video to {path}. Try the suffix .avi.")
        frame_count = 0
        pending_write: Future[object] | None = None

        def append_frame(image: Image) -> None:
            nonlocal frame_count, pending_write
            if pending_write:
                pending_write.result()
            pending_write = encoder.submit(writer.write, image)
            frame_count += 1

        try:
            # Encoding a frame takes longer than tracking one, so it runs in parallel with the next frame.
            with ThreadPoolExecutor(1, "encoder") as encoder:
                yield append_frame
            if pending_write:
                pending_write.result()
        finally:
            writer.release()
            if not frame_count:  # do not keep a header without frames as partial output
                temporary_path.write_bytes(b"")
        # The writer does not report a full disk.
        if cv2.VideoCapture(str(temporary_path), cv2.CAP_FFMPEG).get(cv2.CAP_PROP_FRAME_COUNT) < frame_count - 1:
            raise DmsError(f"{path} was truncated while writing. Check that the disk has free space.")
