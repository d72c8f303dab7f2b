"""A video file as a source of every frame, with the file's own timestamps."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path

import cv2

from edge.capture.source import Frame, Source, sanitize_fps
from edge.errors import DmsError
from edge.fileio.images import to_opencv_filename

log = logging.getLogger(__name__)

# A read fails at a damaged packet just as at the end of the file, so only consecutive failures mean the end.
_MAX_FAILED_READ_COUNT = 100
# FFmpeg decodes any text file as a terminal animation.
_TEXT_FOURCC = cv2.VideoWriter.fourcc(*"ansi")


class VideoFile(Source):
    def __init__(self, path: Path) -> None:
        self._path = path
        with path.open("rb") as file:
            if not file.read(1):
                raise DmsError(f"{path} is empty. Record or copy it again.")
        self._capture = cv2.VideoCapture(to_opencv_filename(path), cv2.CAP_FFMPEG)
        if not self._capture.isOpened() or self._capture.get(cv2.CAP_PROP_FOURCC) == _TEXT_FOURCC:
            raise self._make_unreadable_error()
        self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        self.fps = sanitize_fps(self._capture.get(cv2.CAP_PROP_FPS))
        declared_count = self._capture.get(cv2.CAP_PROP_FRAME_COUNT)
        self.frame_count = int(declared_count) if 0 < declared_count < 2**31 else None

    def __iter__(self) -> Iterator[Frame]:
        t_s = None
        offset_s = 0.0
        failed_read_count = 0
        while failed_read_count < _MAX_FAILED_READ_COUNT:
            succeeded, image = self._capture.read()
            if not succeeded:
                failed_read_count += 1
                continue
            # A missing timestamp can be reported as -2**63, which would destroy the precision of `offset_s`.
            timestamp_s = max(0.0, self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000)
            if t_s is None:
                offset_s = -timestamp_s
            elif not timestamp_s + offset_s > t_s:
                # Raw streams have no timestamps, concatenated files restart them, and OpenCV 4 reports 0 at the end.
                offset_s = t_s + 1 / self.fps - timestamp_s
            t_s = timestamp_s + offset_s
            if failed_read_count:
                log.warning("%s is damaged just before %.1f s: frames are missing there", self._path, t_s)
            failed_read_count = 0
            yield Frame(image, t_s)
        if t_s is None:
            raise self._make_unreadable_error()
        self._check_complete(t_s)

    def close(self) -> None:
        self._capture.release()

    def _check_complete(self, last_t_s: float) -> None:
        if _is_truncated(self._path):
            raise DmsError(f"{self._path} is truncated: it ends after {last_t_s:.1f} s. Copy it again.")
        # This is only a warning, because trimmed files and files with a longer audio track also end early.
        declared_s = (self.frame_count or 0) / self.fps
        if last_t_s + 1 / self.fps < 0.95 * declared_s - 0.5:
            log.warning(
                "%s declares a duration of %.1f s, but its frames end at %.1f s", self._path, declared_s, last_t_s
            )

    def _make_unreadable_error(self) -> DmsError:
        return DmsError(f"{self._path} is damaged, or is not a video that OpenCV can decode. Copy or convert it again.")


def _is_truncated(path: Path) -> bool:
    """Return whether an AVI, Matroska or MP4 file is smaller than its headers declare. FFmpeg reports no error."""
    with path.open("rb") as file:
        file_bytes = os.fstat(file.fileno()).st_size
        header = file.read(8)
        if header[:4] == b"RIFF":
            return file_bytes < int.from_bytes(header[4:], "little") < 0xFFFFFFFF
        if header[:4] == b"\x1a\x45\xdf\xa3":
            # Muxers write the segment's length in the 8-byte form. A value of all ones means that it is unknown.
            length = file.read(100).partition(b"\x18\x53\x80\x67\x01")[2][:7]
            return file_bytes < int.from_bytes(length, "big") < 2**56 - 1
        if header[4:] != b"ftyp":
            return False
        box_end = 0
        while (box_bytes := int.from_bytes(header[:4], "big")) and len(header) == 8:
            box_end += max(8, int.from_bytes(file.read(8), "big") if box_bytes == 1 else box_bytes)
            if box_end >= file_bytes:
                return box_end > file_bytes and header[4:] == b"mdat"
            file.seek(box_end)
            header = file.read(8)
        return False
