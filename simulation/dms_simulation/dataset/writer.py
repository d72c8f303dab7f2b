"""Writing a dataset on several cores, so that an interrupted run can resume."""

import fcntl
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Generator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import cv2
import msgspec

from dms_common.labels import LABELS_FILE
from dms_simulation.dataset.faces import IMAGES_PER_DRIVER, ImageOptions, render_faces
from dms_simulation.head.facekit import load_facekit
from dms_simulation.progress import report_progress
from dms_simulation.rendering.renderer import get_renderer
from dms_simulation.seeds import TRAINING_SEEDS
from edge.errors import DmsError
from edge.fileio.atomic import save_bytes, wrap_write_errors
from edge.fileio.readers import read_bytes

SETTINGS_FILE = "simulation.json"

_JPEG_QUALITY = 93
_MAX_SETTINGS_BYTES = 1 << 20


@dataclass(frozen=True)
class DatasetJob:
    output_directory: Path
    head_path: Path
    options: ImageOptions
    first_driver_seed: int = 0


def write_dataset(job: DatasetJob, image_count: int, process_count: int) -> int:
    """Extend the dataset to `image_count` images, and return how many were added.

    Rows are appended in order, each after its image, so the rows in labels.jsonl are the record of what is done.
    """
    last_seed = job.first_driver_seed + (image_count - 1) // IMAGES_PER_DRIVER
    if last_seed not in TRAINING_SEEDS:
        raise DmsError(
            f"driver seed {last_seed} is reserved for benchmarks; datasets use 0 to {TRAINING_SEEDS[-1]}. "
            "Lower --first-driver."
        )
    load_facekit(job.head_path)  # fails before anything is written
    _prepare_directory(job)
    labels_path = job.output_directory / LABELS_FILE
    with wrap_write_errors(labels_path), labels_path.open("a+b") as labels:
        try:
            fcntl.flock(labels, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise DmsError(f"{job.output_directory} is being written by another run. Wait for it to end.") from None
        existing_count = _count_complete_rows(labels)
        if existing_count >= image_count:
            return 0
        with (
            report_progress("images", image_count, existing_count) as advance_progress,
            closing(_render_batches(job, range(existing_count, image_count), process_count)) as batches,
        ):
            for rows in batches:
                labels.write(rows)
                labels.flush()
                advance_progress(rows.count(b"\n"))
        os.fsync(labels.fileno())
    return image_count - existing_count


def _prepare_directory(job: DatasetJob) -> None:
    """Record the settings in a new directory, or check that they equal those of the run that is being resumed."""
    directory, camera = job.output_directory, job.options.camera
    settings = {
        "format_version": 1,
        "first-driver": job.first_driver_seed,
        "size": job.options.size_px,
        "lighting": list(job.options.lighting_kinds),
        "camera": camera and [*camera.size_px, camera.distortion_model, *camera.matrix.flat, *camera.distortion],
    }
    content = msgspec.json.encode(settings, enc_hook=float)
    settings_path = directory / SETTINGS_FILE
    if not settings_path.exists():
        with wrap_write_errors(directory):
            directory.mkdir(parents=True, exist_ok=True)
        if (directory / LABELS_FILE).exists() or (directory / "images").exists():
            raise DmsError(f"{directory} contains data that dms-simulate did not write. Choose a new directory.")
        save_bytes(settings_path, content + b"\n")
        return
    try:
        previous = msgspec.json.decode(read_bytes(settings_path, _MAX_SETTINGS_BYTES), type=dict)
    except msgspec.DecodeError as error:
        raise DmsError(f"{settings_path} is invalid: {error}. Choose a new directory.") from None
    for key, value in msgspec.json.decode(content).items():
        if previous.get(key) != value:
            raise DmsError(
                f"{directory} was started with {key} {previous.get(key)}, and this run has {value}. "
                "Use the same options to resume it, or choose a new directory."
            )


def _count_complete_rows(labels: BinaryIO) -> int:
    """Count the rows, and remove a last one that was only partly written."""
    labels.seek(0)
    row_sizes = [len(row) for row in labels if row.endswith(b"\n")]
    labels.truncate(sum(row_sizes))
    return len(row_sizes)


def _render_batches(job: DatasetJob, image_numbers: range, process_count: int) -> Generator[bytes, None, None]:
    """Yield the label rows of one driver at a time, in order."""
    # Read by numpy when a worker imports it. Its thread pool would compete with the other workers.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    executor = ProcessPoolExecutor(process_count, multiprocessing.get_context("spawn"), _initialize_worker)
    pending: deque[Future[bytes]] = deque()
    try:
        for driver_index in range(image_numbers[0] // IMAGES_PER_DRIVER, image_numbers[-1] // IMAGES_PER_DRIVER + 1):
            offset = driver_index * IMAGES_PER_DRIVER
            indices = range(max(image_numbers.start - offset, 0), min(image_numbers.stop - offset, IMAGES_PER_DRIVER))
            pending.append(executor.submit(_write_driver_images, job, job.first_driver_seed + driver_index, indices))
            if len(pending) > 2 * process_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except BrokenProcessPool:
        raise DmsError("a rendering process was killed or crashed. Run again to resume, with fewer --jobs.") from None
    finally:
        executor.shutdown(cancel_futures=True)


def _initialize_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    cv2.setNumThreads(1)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _write_driver_images(job: DatasetJob, driver_seed: int, indices: range) -> bytes:
    rows = []
    for face in render_faces(get_renderer(job.head_path), driver_seed, indices, job.options):
        path = job.output_directory / face.label.image
        with wrap_write_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
        save_bytes(path, cv2.imencode(".jpg", face.image, (cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY))[1].tobytes())
        rows.append(face.label.encode_row())
    return b"".join(rows)
