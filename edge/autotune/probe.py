"""Validates and times a backend. This runs in a subprocess, because GPU libraries can crash and cannot be unloaded."""

import itertools
import math
import os
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import TypeVar

import cv2
import msgspec

from edge.array_types import Image
from edge.autotune.drift import DRIFT_LIMITS, Drift, compute_outputs, find_worst_drift, measure_drift
from edge.autotune.input_recorder import InputRecorder, RecordedInputs
from edge.autotune.selection import STARTUP_FAILURE_STATUS, ProbeResult
from edge.backends import BackendName
from edge.backends.base import Session
from edge.bundle.manifest import Bundle, Model, NetworkEntry, load_bundle
from edge.bundle.sessions import REFERENCE_CONFIG, Precision, RuntimeConfig, SessionFactory
from edge.capture import DEMO_CLIP, open_source
from edge.errors import DmsError

_FRAME_STRIDE = 20
_ROUND_COUNT = 12
_RUNS_PER_ROUND = 4
# The probe only has to detect a backend that computes incorrectly, and uses one synthetic face. `dms-export` has
# already checked each variant against the exact limits, on many real faces.
_DRIFT_TOLERANCE_FACTOR = 2.0

Key = TypeVar("Key")


def measure_median_times_ms(
    sessions: Mapping[Key, Session], input_name: str, inputs: Sequence[Image]
) -> dict[Key, float]:
    """Return the median run time of each of `sessions`, interleaved so that system load affects them equally."""
    times_ms = defaultdict(list)
    input_cycle = itertools.cycle(inputs)
    for _ in range(_ROUND_COUNT):
        for key, session in sessions.items():
            for pixels in itertools.islice(input_cycle, _RUNS_PER_ROUND):
                start_s = time.perf_counter()
                session.run({input_name: pixels})
                times_ms[key].append(1000 * (time.perf_counter() - start_s))
    return {key: statistics.median(samples_ms) for key, samples_ms in times_ms.items()}


def _probe_model(
    sessions: SessionFactory, model: Model[NetworkEntry], configs: list[RuntimeConfig], inputs: list[Image]
) -> Iterator[ProbeResult]:
    def open_session(config: RuntimeConfig) -> Session:
        sessions.configs[model.role] = config
        return sessions.open(model)

    reference = open_session(REFERENCE_CONFIG)
    if not inputs:
        fault = "its outputs cannot be validated, because these models find no face in the demo clip"
        for config in configs:
            yield ProbeResult(model.role, *config, fault="" if config.precision == "fp32" else fault)
        return
    expected = compute_outputs(reference, model.entry, inputs)
    valid_sessions = {}
    for config in configs:
        try:
            session = reference if config == REFERENCE_CONFIG else open_session(config)
            drift = measure_drift(expected, compute_outputs(session, model.entry, inputs))
        except DmsError as error:
            yield ProbeResult(model.role, *config, fault=str(error.__cause__ or error))
            continue
        if fault := _describe_excess_drift(drift):
            yield ProbeResult(model.role, *config, fault=fault)
        else:
            valid_sessions[config] = session
    for config, time_ms in measure_median_times_ms(valid_sessions, model.entry.input.name, inputs).items():
        yield ProbeResult(model.role, *config, time_ms)


def _describe_excess_drift(drift: Drift) -> str:
    """Describe the worst metric in `drift`, or return an empty string if every measured one is within tolerance."""
    measured = {metric: value for metric, value in drift.items() if not math.isnan(value)}
    if not measured:
        return ""
    metric, ratio = find_worst_drift(measured)
    if ratio <= _DRIFT_TOLERANCE_FACTOR:
        return ""
    limit = _DRIFT_TOLERANCE_FACTOR * DRIFT_LIMITS[metric]
    return f"its outputs differ from the FP32 reference ({metric}: {drift[metric]:.3g}; the limit is {limit:g})"


def _record_demo_inputs(bundle: Bundle) -> RecordedInputs:
    recorder = InputRecorder(bundle)
    inputs: RecordedInputs = defaultdict(list)
    with closing(open_source(str(DEMO_CLIP))) as source:
        for frame in itertools.islice(source, 0, None, _FRAME_STRIDE):
            for role, pixels in recorder.record_inputs(frame.image).items():
                inputs[role] += pixels
    return inputs


def main(bundle_directory: str, identity_flag: str, backend: BackendName, *precisions: Precision) -> None:
    """Write one JSON `ProbeResult` per line to standard output. An empty `identity_flag` skips the identity network."""
    # Libraries print to standard output, so redirect it to standard error and keep a duplicate for the results.
    result_file = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)
    cv2.setNumThreads(1)
    with closing(SessionFactory()) as sessions:
        try:
            sessions.get_backend(backend)
            bundle = load_bundle(Path(bundle_directory), quiet=True, identity=bool(identity_flag))
            inputs = _record_demo_inputs(bundle)
        except DmsError as error:
            print(error, file=sys.stderr)
            sys.exit(STARTUP_FAILURE_STATUS)
        requested = [RuntimeConfig(backend, precision) for precision in precisions]
        for model in bundle.models:
            configs = [config for config in requested if config.variant in model.variants]
            for result in _probe_model(sessions, model, configs, inputs[model.role]):
                result_file.write(msgspec.json.encode(result) + b"\n")
