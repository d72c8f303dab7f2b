"""Tracks a clip once, and caches every input of the rules at full precision. The cache holds no image.

The rules affect tracking in one way: nobody replaces a sleeping driver. An entry lists the frames at which that
decided something, and is valid for any rules that agree at those frames.
"""

import copy
import dataclasses
import hashlib
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

import edge
from dms_benchmarks.alerts.fingerprints import hash_python_file, hash_sources
from dms_benchmarks.alerts.timeline import Timeline, check_frame_count, replay_clip
from edge.autotune.selection import select_runtime_configs
from edge.bundle.manifest import load_bundle
from edge.capture.source import Tick
from edge.config import TrackerSettings
from edge.face import Face
from edge.geometry.camera import Camera
from edge.geometry.crop import Crop
from edge.geometry.vehicle import DriverRegion, Side
from edge.monitoring.rules import Rules
from edge.pipeline.processor import FrameContext, FrameProcessor, FrameResult, VehicleReader
from edge.pipeline.replay import RecordedFrame
from edge.profiles.profile import Profile
from edge.system.cache import read_entry, write_entry
from edge.tracking.driver_selector import DriverSelector

_EDGE_DIRECTORY = Path(edge.__file__).parent
# Every other file in `edge` counts as tracking code, so that a new module invalidates the cache by default.
_NON_TRACKING_NAMES = (
    *("__init__.py", "__main__.py", "demo.mp4", "eventstore.py", "fileio/csv_reader.py"),
    *("cli", "daemon", "models", "monitoring", "outputs", "report"),
    *("pipeline/driver_monitor.py", "pipeline/recording.py"),
)
# With driver-change detection, these decide the notifications and the frames that are searched for other faces.
_DRIVER_CHANGE_NAMES = ("monitoring/driver_change.py", "monitoring/observation.py")
_FRAME_DECODER = msgspec.msgpack.Decoder(tuple[float, list[Any] | None, FrameContext])


class TrackingInput(NamedTuple):
    ticks: Iterable[Tick]
    read_vehicle: VehicleReader
    profile: Profile | None
    seat: Side | None


class TrackedClip(msgspec.Struct):
    frames: list[msgspec.Raw]  # each is a `RecordedFrame`, decoded only while it is replayed
    required_holds: dict[int, bool]
    """Whether the driver was asleep after a frame, by index, for each frame at which that affected tracking."""

    def replay(self, name: str, rules: Rules) -> Timeline | None:
        """Return the timeline under `rules`, or None if they would have changed the tracking."""
        timeline = replay_clip(name, map(_decode_frame, self.frames), rules, None)
        is_valid = all(timeline.is_driver_asleep[index] == is_held for index, is_held in self.required_holds.items())
        return timeline if is_valid else None


def compute_tracker_key(settings: TrackerSettings) -> str:
    """Return a checksum of the models, the tracker's options and the tracking code. It contains no path."""
    bundle = load_bundle(settings.models, identity=settings.driver_change, quiet=True)
    configs = select_runtime_configs(bundle, settings.backend, settings.precision)
    parts = (
        # The manifest has the checksum of each network, which is verified when that network is loaded.
        msgspec.json.encode(([(model.role, model.entry) for model in bundle.models], bundle.mean_face_mm.tolist())),
        sorted((role, *config) for role, config in configs.items()),
        msgspec.json.encode(msgspec.structs.replace(settings, models=None, backend="auto", precision="auto")),
        hash_sources(_EDGE_DIRECTORY, _NON_TRACKING_NAMES),
        [hash_python_file(_EDGE_DIRECTORY / name) for name in _DRIVER_CHANGE_NAMES if settings.driver_change],
        hash_python_file(Path(__file__)),
    )
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def get_cache_path(directory: Path, tracker_key: str, clip_key: object) -> Path:
    return directory / hashlib.sha256(repr((tracker_key, clip_key)).encode()).hexdigest()[:32]


def load_tracked_clip(path: Path) -> TrackedClip | None:
    """Return the entry at `path`, or None if it is missing or corrupt."""
    content = read_entry(path)
    return msgspec.msgpack.decode(content, type=TrackedClip) if content else None


def save_tracked_clip(path: Path, clip: TrackedClip) -> None:
    write_entry(path, msgspec.msgpack.encode(clip))


def track_clip(name: str, source: TrackingInput, settings: TrackerSettings, rules: Rules) -> TrackedClip:
    """Run the product's per-frame sequence over `source`, and record the inputs of its rules."""
    clip = TrackedClip([], {})

    def require_hold(is_held: bool) -> None:
        if clip.frames:
            clip.required_holds[len(clip.frames) - 1] = is_held

    with closing(settings.build_tracker(source.profile, source.seat)) as tracker:
        region = tracker.profile.driver if tracker.profile else None
        tracker.selector = _HoldProbingSelector(source.seat, region, require_hold)
        for _, result in FrameProcessor(tracker, rules).process_ticks(source.ticks, source.read_vehicle):
            clip.frames.append(_encode_frame(result))
            check_frame_count(name, len(clip.frames))
    return clip


class _HoldProbingSelector(DriverSelector):
    """Calls `on_dependence` with `is_held` whenever its other value would give another result or state."""

    def __init__(self, side: Side | None, region: DriverRegion | None, on_dependence: Callable[[bool], None]) -> None:
        super().__init__(side, region)
        self._on_dependence = on_dependence

    def select_driver(self, crops: Sequence[Crop], camera: Camera, t_s: float) -> int | None:
        self._probe_hold(lambda selector: DriverSelector.select_driver(selector, crops, camera, t_s))
        return super().select_driver(crops, camera, t_s)

    def review_driver(self, crops: Sequence[Crop], camera: Camera) -> int | None:
        self._probe_hold(lambda selector: DriverSelector.review_driver(selector, crops, camera))
        return super().review_driver(crops, camera)

    def _probe_hold(self, call: Callable[[DriverSelector], int | None]) -> None:
        if len(set(self._iter_outcomes(call))) > 1:
            self._on_dependence(self.is_held)

    def _iter_outcomes(self, call: Callable[[DriverSelector], int | None]) -> Iterator[bytes]:
        for is_held in (False, True):
            selector = copy.deepcopy(self)
            selector.is_held = is_held
            index = call(selector)
            yield pickle.dumps((index, vars(selector) | {"is_held": None, "_on_dependence": None}))


def _encode_frame(result: FrameResult) -> msgspec.Raw:
    values = [getattr(result.face, field.name) for field in dataclasses.fields(Face)] if result.face else None
    return msgspec.Raw(msgspec.msgpack.encode((result.t, values, result.context), enc_hook=_encode_numpy))


def _encode_numpy(value: Any) -> object:
    if isinstance(value, np.ndarray):
        return {"dtype": value.dtype.str, "shape": value.shape, "buffer": value.tobytes()}
    return value.item()


def _decode_frame(content: msgspec.Raw) -> RecordedFrame:
    t_s, values, context = _FRAME_DECODER.decode(content)
    return RecordedFrame(t_s, Face(*map(_decode_face_value, values)) if values else None, context)


def _decode_face_value(value: Any) -> Any:
    if isinstance(value, dict):
        return np.ndarray(**value)
    return tuple(value) if isinstance(value, list) else value
