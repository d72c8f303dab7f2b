"""`dms-train label`: convert a user's video into a model-labelled dataset for fine-tuning."""

import itertools
import logging
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import msgspec
import numpy as np

from dms_common.labels import LABELS_FILE
from dms_training.distillation import TeacherPredictor
from edge.array_types import Image
from edge.bundle.manifest import load_bundle
from edge.bundle.sessions import SessionFactory
from edge.capture import open_source
from edge.errors import DmsError
from edge.fileio.atomic import wrap_write_errors
from edge.fileio.images import to_grey
from edge.geometry import landmarks, rotation
from edge.geometry.camera import Camera
from edge.perception.face_finder import FaceFinder, FaceMeasurement
from edge.perception.face_network import FacePrediction

log = logging.getLogger(__name__)

_FRAMES_PER_BATCH = 32
# Frames within this span are nearly identical, so they share a subject and fall on one side of the validation split.
_SUBJECT_SPAN_S = 5.0


class _SampledFrame(NamedTuple):
    subject: str
    image: Image
    device_prediction: FacePrediction
    other_boxes_px: list[Any]


def label_sources(
    sources: Sequence[Path],
    teacher_path: Path,
    output_directory: Path,
    interval_s: float,
    bundle_directory: Path | None,
) -> None:
    """Label one frame of `sources` every `interval_s`. Nothing is stored unless the whole dataset is written."""
    if output_directory.exists() and (not output_directory.is_dir() or any(output_directory.iterdir())):
        raise DmsError(f"{output_directory} is not an empty directory. Choose another --out.")
    for source in sources:
        if not source.exists():
            raise DmsError(f"{source} does not exist. Pass a video or a directory of images.")
    teacher = TeacherPredictor(teacher_path)
    finder = FaceFinder(load_bundle(bundle_directory), SessionFactory().open)
    parent_directory = output_directory.absolute().parent
    with wrap_write_errors(output_directory):
        parent_directory.mkdir(parents=True, exist_ok=True)
        staging_directory = Path(tempfile.mkdtemp(prefix=f".{output_directory.name}.", dir=parent_directory))
    try:
        (staging_directory / "images").mkdir()
        rows: list[dict[str, Any]] = []
        frames = _sample_frames(sources, interval_s, finder)
        while batch := list(itertools.islice(frames, _FRAMES_PER_BATCH)):
            for frame, labels in _label_frames(teacher, batch):
                image_name = f"images/{len(rows):06}.jpg"
                _, jpeg = cv2.imencode(".jpg", frame.image, (cv2.IMWRITE_JPEG_QUALITY, 95))
                (staging_directory / image_name).write_bytes(jpeg.tobytes())
                rows.append({"image": image_name, "subject": frame.subject, "model": labels})
        if not rows:
            raise DmsError(f"no face was found in {', '.join(map(str, sources))}. Check it with `dms run --overlay`.")
        (staging_directory / LABELS_FILE).write_bytes(msgspec.json.Encoder().encode_lines(rows))
        staging_directory.replace(output_directory)
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)
    log.info("wrote %d model-labelled faces, including their images, to %s", len(rows), output_directory)


def _sample_frames(sources: Sequence[Path], interval_s: float, finder: FaceFinder) -> Iterator[_SampledFrame]:
    """Yield each sampled frame with the driver's face and the bounding boxes of all other faces."""
    for source_number, path in enumerate(sources, start=1):
        with closing(open_source(str(path.absolute()))) as source:
            next_sample_s = 0.0
            measurement: FaceMeasurement | None = None
            for image, t_s in source:
                # Track through every frame, because tracking keeps faces that detection alone would miss.
                camera = Camera.from_default_fov(image.shape[1], image.shape[0])
                tracked = measurement and finder.track_face(image, camera, measurement.prediction.next_crop)
                measurement = tracked or finder.find_primary_face(image, camera)
                if measurement and t_s >= next_sample_s - 1e-6:
                    next_sample_s = t_s + interval_s
                    driver_crop = measurement.prediction.next_crop
                    other_boxes_px = [
                        landmarks.compute_bounding_box(face.prediction.points_px).round(1).tolist()
                        for face in finder.find_faces(image, camera)
                        if face.prediction.next_crop.compute_distance_px(driver_crop) > 0.3 * driver_crop.side_px
                    ]
                    subject = f"{source_number}/{int(t_s / _SUBJECT_SPAN_S)}"
                    yield _SampledFrame(subject, to_grey(image), measurement.prediction, other_boxes_px)


def _label_frames(
    teacher: TeacherPredictor, frames: list[_SampledFrame]
) -> Iterator[tuple[_SampledFrame, dict[str, Any]]]:
    """Yield labels that average the teacher's and the device network's predictions, because their errors differ."""
    predictions = teacher.predict_faces([(frame.image, frame.device_prediction.next_crop) for frame in frames])
    for frame, prediction in zip(frames, predictions, strict=True):
        if not prediction.is_face:
            continue
        points_px = (prediction.points_px + frame.device_prediction.points_px) / 2
        rotations = [prediction.view_rotation, frame.device_prediction.view_rotation]
        spread_deg = max(prediction.spread_deg, 2 * rotation.compute_geodesic_deg(*rotations))
        labels = {
            "box": landmarks.compute_bounding_box(points_px).round(1).tolist(),
            "other_faces": frame.other_boxes_px,
            "points": points_px.round(2).tolist(),
            "pose": np.round(rotation.to_aflw_deg(rotation.average_rotations(rotations)), 2).tolist(),
            "pose_spread": round(spread_deg, 1),
        }
        yield frame, labels
