"""Scores clips in parallel, tracking only those that the cache lacks."""

import logging
import multiprocessing
import os
import signal
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from dms_benchmarks.alerts.fingerprints import hash_file
from dms_benchmarks.alerts.labels import Label, LabelledFile
from dms_benchmarks.alerts.matching import ClipScore, score_clip
from dms_benchmarks.alerts.timeline import Timeline, check_frame_count, replay_clip
from dms_benchmarks.alerts.tracking import (
    TrackingInput,
    get_cache_path,
    load_tracked_clip,
    save_tracked_clip,
    track_clip,
)
from dms_simulation.progress import report_progress
from edge.capture import VideoFile
from edge.config import TrackerSettings
from edge.errors import DmsError
from edge.geometry.vehicle import Side
from edge.monitoring.rules import Rules
from edge.monitoring.standby import VehicleSignals
from edge.pipeline.recording import read_recorded_frames
from edge.profiles.profile import read_profile

_FRAME_RECORD_BYTES = 1700  # of a typical line of JSON Lines


@dataclass(frozen=True)
class EvaluationSettings:
    rules: Rules
    tolerance_s: float
    tracker: TrackerSettings
    tracker_key: str
    cache_directory: Path | None  # None disables the cache


class ClipResult(NamedTuple):
    name: str
    groups: Mapping[str, str]  # the clip's value of each factor that results are broken down by
    score: ClipScore
    tracking_cpu_s: float | None  # None if the clip was not tracked in this run


class Job(ABC):
    """One clip to score. It is pickled to a worker process."""

    name: str

    @abstractmethod
    def get_labels(self) -> Sequence[Label]: ...

    @abstractmethod
    def build_timeline(self, settings: EvaluationSettings) -> tuple[Timeline, float | None]:
        """Return the timeline, and the CPU time that tracking took, if any was needed."""

    def get_groups(self) -> Mapping[str, str]:
        return {}

    @abstractmethod
    def estimate_frame_count(self) -> int:
        """Return the number of frames, for scheduling and progress. It may be inexact."""


class TrackedJob(Job):
    @abstractmethod
    def compute_key(self) -> object:
        """Return a value whose `repr` covers everything that `open_input` yields."""

    @abstractmethod
    def open_input(self) -> AbstractContextManager[TrackingInput]: ...

    def build_timeline(self, settings: EvaluationSettings) -> tuple[Timeline, float | None]:
        directory = settings.cache_directory
        path = get_cache_path(directory, settings.tracker_key, self.compute_key()) if directory else None
        if path and (clip := load_tracked_clip(path)) and (timeline := clip.replay(self.name, settings.rules)):
            return timeline, None
        start_cpu_s = time.process_time()
        with self.open_input() as source:
            clip = track_clip(self.name, source, settings.tracker, settings.rules)
        cpu_s = time.process_time() - start_cpu_s
        if path:
            save_tracked_clip(path, clip)
        timeline = clip.replay(self.name, settings.rules)
        assert timeline, "the replay differs from the run that it was recorded from"
        return timeline, cpu_s


class _FileJob(Job):
    def __init__(self, file: LabelledFile, seat: Side | None, profile_path: Path | None = None) -> None:
        self.name, self._path, self._labels = file
        self._seat = seat
        self._profile_path = profile_path

    def get_labels(self) -> Sequence[Label]:
        return self._labels


class RecordingJob(_FileJob):
    def estimate_frame_count(self) -> int:
        return self._path.stat().st_size // _FRAME_RECORD_BYTES + 1

    def build_timeline(self, settings: EvaluationSettings) -> tuple[Timeline, None]:
        return replay_clip(self.name, read_recorded_frames(self._path), settings.rules, self._seat), None


class VideoJob(_FileJob, TrackedJob):
    def estimate_frame_count(self) -> int:
        with closing(VideoFile(self._path)) as video:  # this also rejects an unreadable file before any is tracked
            return video.frame_count or 1

    def compute_key(self) -> object:
        library_versions = cv2.__version__, np.__version__, version("onnxruntime")
        return hash_file(self._path), self._profile_path and hash_file(self._profile_path), self._seat, library_versions

    @contextmanager
    def open_input(self) -> Iterator[TrackingInput]:
        profile = read_profile(self._profile_path) if self._profile_path else None
        with closing(VideoFile(self._path)) as video:
            check_frame_count(self.name, video.frame_count or 0)
            yield TrackingInput(video.iter_ticks(), lambda _: VehicleSignals(), profile, self._seat)


def evaluate_job(job: Job, settings: EvaluationSettings) -> ClipResult:
    timeline, tracking_cpu_s = job.build_timeline(settings)
    score = score_clip(job.name, job.get_labels(), timeline, settings.rules, settings.tolerance_s)
    return ClipResult(job.name, job.get_groups(), score, tracking_cpu_s)


def evaluate_jobs(jobs: Sequence[Job], settings: EvaluationSettings, process_count: int) -> list[ClipResult]:
    """Return the result of each of `jobs`, in order. The first error stops the run; finished clips stay cached."""
    # Read by numpy when a worker imports it. Its thread pool would compete with the other workers.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    frame_counts = {job: job.estimate_frame_count() for job in jobs}
    other_processes = set(multiprocessing.active_children())
    context = multiprocessing.get_context("spawn")
    with (
        report_progress("frames", sum(frame_counts.values())) as advance_progress,
        ProcessPoolExecutor(min(process_count, len(jobs)), context, _initialize_worker) as executor,
    ):
        try:
            # The longest jobs start first, so that no core is idle at the end.
            longest_first = sorted(jobs, key=lambda job: -frame_counts[job])
            futures = {executor.submit(evaluate_job, job, settings): job for job in longest_first}
            results = {}
            for future in as_completed(futures):
                results[futures[future]] = future.result()
                advance_progress(frame_counts[futures[future]])
        except BrokenProcessPool:
            raise DmsError("a worker process was killed or crashed. Run again to resume, with fewer --jobs.") from None
        except BaseException:
            for process in set(multiprocessing.active_children()) - other_processes:
                process.terminate()  # leaving the executor would otherwise wait for every job
            raise
    return [results[job] for job in jobs]


def _initialize_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    cv2.setNumThreads(1)
    logging.basicConfig(format="warning: %(message)s")
    for name in ("edge.bundle", "edge.profiles", "edge.tracking"):  # these would repeat for every clip
        logging.getLogger(name).setLevel(logging.ERROR)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
