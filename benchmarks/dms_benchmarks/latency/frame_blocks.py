"""The frames to time, grouped into blocks that the worker processes read one after another."""

import itertools
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Literal, NamedTuple

import numpy as np

from edge import FaceTracker
from edge.array_types import Image
from edge.bundle.sessions import REFERENCE_CONFIG
from edge.capture import open_source

# Blocks are short so that background load affects all workers equally.
BLOCK_FRAME_COUNT = 30
_MASK_MARGIN_RATIO = 0.3  # relative to the height of the face

Phase = Literal["startup", "source", "no_face", "paced", "paced_no_face"]
"""A part of the benchmark. "source" reads every source, and the others only the first. The "no_face" phases mask the
faces, and the "paced" phases run at the source's frame rate."""


class FrameBlock(NamedTuple):
    path: str
    """The file that holds the images, as consecutive .npy arrays."""
    timestamps_s: list[float]
    phase: Phase
    starts_video: bool

    @property
    def is_paced(self) -> bool:
        return self.phase in ("paced", "paced_no_face")


class FrameBlocks:
    """Decodes `sources` into a file that it shares with the worker processes."""

    def __init__(self, sources: Sequence[str], models_path: str | None) -> None:
        self._sources = sources
        self._masking_tracker = FaceTracker(None, models_path, REFERENCE_CONFIG.backend, precision="fp32")
        # The file is in shared memory, so that no image of a driver is written to disk.
        self._block_file = tempfile.TemporaryFile(dir="/dev/shm")  # noqa: SIM115
        self._block_path = f"/proc/{os.getpid()}/fd/{self._block_file.fileno()}"

    def iter_blocks(self, phase: Phase, max_frame_count: int) -> Iterator[FrameBlock]:
        """Yield up to `max_frame_count` frames of each source of `phase`. Each block overwrites the previous one."""
        should_mask_faces = phase in ("no_face", "paced_no_face")
        for source_name in self._sources if phase == "source" else self._sources[:1]:
            with closing(open_source(source_name)) as source:
                frames = itertools.islice(source, max_frame_count)
                starts_video = True
                while block_frames := list(itertools.islice(frames, BLOCK_FRAME_COUNT)):
                    self._block_file.seek(0)
                    for frame in block_frames:
                        np.save(self._block_file, self._mask_faces(frame.image) if should_mask_faces else frame.image)
                    self._block_file.flush()
                    yield FrameBlock(self._block_path, [frame.t_s for frame in block_frames], phase, starts_video)
                    starts_video = False

    def close(self) -> None:
        self._block_file.close()

    def _mask_faces(self, image: Image) -> Image:
        """Return a copy of `image` in which a rectangle of the mean color covers each face."""
        image = image.copy()
        for face in self._masking_tracker.detect(image):
            margins_px = _MASK_MARGIN_RATIO * (face.box[3] - face.box[1]) * np.array([-1, -1, 1, 1])
            x0, y0, x1, y1 = (face.box + margins_px).clip(0).astype(int).tolist()
            image[y0:y1, x0:x1] = image.mean(axis=(0, 1))
        return image
