"""The simulated matrix: every driver performs every scenario once, with the mount and the lighting in rotation."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import cast

import msgspec

import dms_simulation
from dms_benchmarks.alerts.evaluation import TrackedJob
from dms_benchmarks.alerts.fingerprints import hash_file, hash_sources
from dms_benchmarks.alerts.labels import Label
from dms_benchmarks.alerts.tracking import TrackingInput
from dms_simulation.head.facekit import get_default_head_path, load_facekit
from dms_simulation.scenarios import (
    BENCHMARK_SEEDS,
    LIGHTING_KINDS,
    MOUNT_NAMES,
    Clip,
    ClipOptions,
    Scenario,
    list_scenarios,
    load_scenario,
)
from edge.capture.source import Tick
from edge.monitoring.events import EventName
from edge.monitoring.standby import VehicleSignals

SIZE_PX = (640, 480)
ATTENTIVE_SCENARIO = "attentive"
_ATTENTIVE_DURATION_S = 300.0
# One driver in this many sits on the right. It is coprime with the numbers of mounts and of lighting kinds.
_RIGHT_SEAT_PERIOD = 3
# These do not affect a clip's frames. Each scenario file is keyed by its own content.
_NON_RENDERING_NAMES = ("__main__.py", "cli.py", "progress.py", "dataset", "scenarios/library", "scenarios/writer.py")


@dataclass(frozen=True, eq=False)
class SimulatedJob(TrackedJob):
    scenario_name: str
    scenario: Scenario
    seed: int
    options: ClipOptions
    is_calibrated: bool
    simulator_key: str

    @property
    def name(self) -> str:  # type: ignore[override]
        options = self.options
        return f"{self.scenario_name}/{self.seed}/{options.mount}/{options.lighting}/{options.seat}"

    @cached_property
    def _clip(self) -> Clip:
        return Clip(self.scenario, self.seed, self.options)

    def get_labels(self) -> Sequence[Label]:
        return [
            Label(cast(EventName, each.event), float(each.start_s), float(each.end_s)) for each in self._clip.events
        ]

    def get_groups(self) -> Mapping[str, str]:
        attributes = self._clip.appearance.get_attributes()
        return {
            "scenario": self.scenario_name,
            "mount": str(self.options.mount),
            "lighting": self.options.lighting,
            "eyewear": str(attributes["eyewear"]),
            "mask": "mask" if attributes["mask"] else "none",
            "driver": str(self.seed),
        }

    def estimate_frame_count(self) -> int:
        return round((self.options.duration_s or self.scenario.duration_s) * self.options.fps)

    def compute_key(self) -> object:
        scenario = msgspec.json.encode(msgspec.structs.replace(self.scenario, description=""))
        return self.simulator_key, scenario, self.seed, replace(self.options, head_path=None), self.is_calibrated

    @contextmanager
    def open_input(self) -> Iterator[TrackingInput]:
        clip = self._clip
        yield TrackingInput(
            (Tick(image, t_s) for t_s, image in clip.render_frames()),
            lambda t_s: VehicleSignals(clip.get_speed_kmh(t_s)),
            clip.profile if self.is_calibrated else None,
            clip.seat,
        )


def compute_simulator_key(head_path: Path | None) -> str:
    """Return a checksum of the head model and the simulator's code."""
    head_path = head_path or get_default_head_path()
    load_facekit(head_path)  # reports a missing or invalid model before any worker starts
    return hash_file(head_path) + hash_sources(Path(dms_simulation.__file__).parent, _NON_RENDERING_NAMES)


def build_matrix(
    driver_count: int, fps: float, is_calibrated: bool, head_path: Path | None, simulator_key: str
) -> list[SimulatedJob]:
    """Return a job for each scenario and driver.

    In each scenario, every 4 consecutive drivers cover the 4 mounts and the 4 kinds of lighting, and every 16 cover
    their 16 pairs. The same holds for the scenarios of each driver.
    """
    jobs = []
    for scenario_index, name in enumerate(list_scenarios()):
        scenario = load_scenario(name)
        for driver_index in range(driver_count):
            offset = driver_index + scenario_index
            lighting_offset = driver_index // len(MOUNT_NAMES) + scenario_index // len(MOUNT_NAMES)
            options = ClipOptions(
                mount=MOUNT_NAMES[offset % len(MOUNT_NAMES)],
                lighting=LIGHTING_KINDS[(offset + lighting_offset) % len(LIGHTING_KINDS)],
                seat="right" if driver_index % _RIGHT_SEAT_PERIOD == _RIGHT_SEAT_PERIOD - 1 else "left",
                duration_s=_ATTENTIVE_DURATION_S if name == ATTENTIVE_SCENARIO else None,
                fps=fps,
                size_px=SIZE_PX,
                grayscale=True,
                head_path=head_path,
            )
            seed = BENCHMARK_SEEDS[driver_index]
            jobs.append(SimulatedJob(name, scenario, seed, options, is_calibrated, simulator_key))
    return jobs


def select_subset(matrix: Sequence[SimulatedJob]) -> list[SimulatedJob]:
    """Return one job for each scenario, spread over drivers, mounts and lighting, with a short attentive drive."""
    use_counts: Counter[object] = Counter()

    def list_factors(job: SimulatedJob) -> tuple[object, ...]:
        return job.seed, job.options.mount, job.options.lighting, (job.options.mount, job.options.lighting)

    subset = []
    for _, jobs in itertools.groupby(matrix, lambda job: job.scenario_name):
        job = min(jobs, key=lambda job: sum(use_counts[factor] for factor in list_factors(job)))
        use_counts.update(list_factors(job))
        subset.append(replace(job, options=replace(job.options, duration_s=None)))
    return subset


def select_shard(jobs: Sequence[SimulatedJob], shard_number: int, shard_count: int) -> list[SimulatedJob]:
    """Return shard `shard_number`, counted from 1. The shards are disjoint, cover `jobs`, and cost about the same."""
    selected = set(sorted(jobs, key=lambda job: -job.estimate_frame_count())[shard_number - 1 :: shard_count])
    return [job for job in jobs if job in selected]
