"""`dms-train fit`: load the data, then train each network with a progress bar."""

import ctypes
import logging
import platform
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import cv2
import torch
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TaskID, TextColumn

from dms_training.checkpoint import get_checkpoint_path, load_checkpoint
from dms_training.data import TrainingData, load_data
from dms_training.depth import attach_depth_maps
from dms_training.distillation import TeacherPredictor, distill_labels
from dms_training.landmark_imputation import impute_landmarks
from dms_training.loop import TrainingRun, train_network
from dms_training.options import Role, TrainingOptions
from dms_training.shapes import estimate_mean_face_mm
from dms_training.tasks import TASKS
from edge.errors import DmsError

log = logging.getLogger(__name__)

# Parameters of glibc's mallopt.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


def fit_networks(
    data_directories: Sequence[Path],
    output_directory: Path,
    *,
    oversampled_directories: Sequence[Path],
    roles: Sequence[Role],
    steps: int | None,
    seed: int,
    init_directory: Path | None,
    thread_count: int | None,
    worker_count: int,
    options: TrainingOptions,
    teacher_path: Path | None,
) -> None:
    cv2.setNumThreads(1)
    if thread_count:
        torch.set_num_threads(thread_count)
    _retain_freed_memory()

    init_paths = {role: get_checkpoint_path(init_directory, role) for role in roles} if init_directory else {}
    for init_path in init_paths.values():  # Fail now rather than after hours of training the preceding roles.
        load_checkpoint(init_path)
    teacher = TeacherPredictor(teacher_path) if teacher_path else None
    data = _prepare_data(data_directories, oversampled_directories)
    for role in roles:
        if requirement := TASKS[role](data.train, options).unmet_requirement:
            raise DmsError(f"the {role} network cannot be trained on this data: {requirement}. Add such a dataset.")

    output_directory.mkdir(parents=True, exist_ok=True)
    mean_face_mm = estimate_mean_face_mm(data.train.faces) if "face" in roles else None
    if options.turns:
        try:
            attach_depth_maps(data.train.faces, output_directory / f"depths-{data.labels_crc:08x}.npz")
        except DmsError as error:
            log.warning("training continues without synthetic head rotations: %s", error)
    if teacher:
        distill_labels(teacher, data.train.faces)
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TextColumn("loss {task.fields[loss]:.4f}"))
    with Progress(*columns, console=console, disable=not console.is_terminal) as progress:

        def update_progress(bar_id: TaskID, step: int, loss: float) -> None:
            progress.update(bar_id, completed=step, loss=loss)

        for role in roles:
            task_class = TASKS[role]
            path = get_checkpoint_path(output_directory, role)
            run = TrainingRun(
                role=role,
                checkpoint_path=path,
                steps=steps or (load_checkpoint(path).steps if path.exists() else task_class.default_steps),
                seed=seed,
                data_names=data.dataset_names,
                labels_crc=data.labels_crc,
                init_path=init_paths.get(role),
                worker_count=worker_count,
                mean_face_mm=mean_face_mm if role == "face" else None,
                teacher_data_names=tuple(teacher.data_names if teacher else ()),
            )
            bar_id = progress.add_task(role, total=run.steps, loss=0.0)
            validation_task = task_class(data.validation, options) if data.validation.faces else None
            if validation_task and validation_task.unmet_requirement:
                validation_task = None
            train_network(task_class(data.train, options), validation_task, run, partial(update_progress, bar_id))


def _prepare_data(directories: Sequence[Path], oversampled_directories: Sequence[Path]) -> TrainingData:
    """Load the datasets, impute missing training landmarks, and drop the faces that still have none."""
    data = load_data(directories, oversampled_directories)
    if data.validation.faces and not data.train.faces:
        raise DmsError("every face is held out for validation by its `subject`. Add more subjects, or omit `subject`.")
    usable_faces = impute_landmarks(data.train.faces)
    if skipped_count := len(data.train.faces) - len(usable_faces):
        log.warning(
            "skipped %d faces without `points`: imputing them requires a reliable pose and enough labeled faces",
            skipped_count,
        )
    data.train.faces = usable_faces
    # Imputed points would make the validation metrics optimistic.
    data.validation.faces = [face for face in data.validation.faces if face.has_points]
    for name, split in (("training", data.train), ("validation", data.validation)):
        counts = (len(split.faces), len(split.eyes), len(split.scenes))
        log.info("%s: %d faces, %d eye crops, %d scenes with no face", name, *counts)
    if not data.train.scenes:
        log.warning("no training row has `no_face`, so expect more false detections. Add scenes with no face.")
    return data


def _retain_freed_memory() -> None:
    """Stop glibc from returning each step's activations to the kernel, which causes page faults in the next step."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
