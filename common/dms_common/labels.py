"""The labels.jsonl dataset format, which training and the accuracy benchmark both read."""

import io
import zlib
from pathlib import Path
from typing import Annotated, Any

import msgspec

from edge.errors import DmsError
from edge.fileio.readers import read_text

LABELS_FILE = "labels.jsonl"
MAX_LABELS_BYTES = 2 << 30

_HELD_OUT_PERCENT = 5
# Demonstrating a false-positive rate below 1% takes more than 100 images without a face.
_HELD_OUT_NO_FACE_PERCENT = 30

Point = tuple[float, float]
Box = tuple[float, float, float, float]
Pose = tuple[float, float, float]
Points68 = Annotated[list[Point], msgspec.Meta(min_length=68, max_length=68)]
Fiducials = Annotated[list[Point], msgspec.Meta(min_length=30, max_length=30)]


class FaceLabels(msgspec.Struct, kw_only=True, gc=False):
    box: Box | None = None
    other_faces: list[Box] = []
    points: Points68 | None = None
    pose: Pose | None = None
    irises: tuple[Point, Point] | None = None


class ModelLabels(FaceLabels):
    pose_spread: float = 0.0
    blink: tuple[float, float] | None = None
    jaw_open: float = 0.0


class Label(FaceLabels, kw_only=True):
    """One row of labels.jsonl. Top-level fields are the dataset's own; those under `model` are model-labelled."""

    image: str
    subject: str | int | None = None
    view: Any = msgspec.UNSET
    fiducials: Fiducials | None = None
    points_3d_projected: Points68 | None = None
    eyes_closed: bool | None = None
    no_face: bool = False
    model: ModelLabels = msgspec.field(default_factory=ModelLabels)

    @property
    def is_held_out(self) -> bool:
        """Whether training excludes this row. All rows of one `subject` are in the same split."""
        percent = _HELD_OUT_NO_FACE_PERCENT if self.no_face else _HELD_OUT_PERCENT
        key = self.image if self.subject is None else str(self.subject)
        return zlib.crc32(key.encode()) % 100 < percent


def find_datasets(directory: Path) -> list[Path]:
    """Return `directory` if it is a dataset, or otherwise its immediate subdirectories that are datasets."""
    if (directory / LABELS_FILE).is_file():
        return [directory]
    dataset_directories = sorted(path.parent for path in directory.glob(f"*/{LABELS_FILE}"))
    if not dataset_directories:
        raise DmsError(
            f"{directory}: no {LABELS_FILE} in this directory or its subdirectories. Specify a dataset directory."
        )
    return dataset_directories


def read_labels(directory: Path) -> list[Label]:
    return read_label_file(directory / LABELS_FILE)


def read_label_file(path: Path) -> list[Label]:
    decoder = msgspec.json.Decoder(Label)
    labels = []
    for line_number, line in enumerate(io.StringIO(read_text(path, MAX_LABELS_BYTES), newline=None), start=1):
        if not line.strip():
            continue
        try:
            labels.append(decoder.decode(line))
        except msgspec.DecodeError as error:
            raise DmsError(
                f"{path}, line {line_number}: {error}. Write one JSON object per line, as in docs/training.md."
            ) from None
    if not labels:
        raise DmsError(f"{path} is empty. Add one JSON object for each image.")
    return labels
