"""Per-stage timing. Public functions are wrapped from outside, so the device code has no instrumentation overhead."""

import functools
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from edge.geometry.camera import Camera
from edge.geometry.crop import Crop
from edge.geometry.position import PnpSolver
from edge.monitoring.engine import MonitoringEngine
from edge.monitoring.observation import extract_observation
from edge.perception.detector import Detector
from edge.perception.external_networks import LandmarkNetwork, PoseNetwork
from edge.perception.eyes import EyeNetwork
from edge.perception.face_network import FaceNetwork
from edge.pipeline.frame_faults import FrameFaultDetector
from edge.tracking.pose_filter import PoseFilter

StageFunctions = Mapping[str, Sequence[Callable[..., Any]]]

# The stage names are keys of the JSON report.
STAGES: StageFunctions = {
    "detector": [Detector.propose_faces],
    "crops": [Crop.extract_pixels],
    "face": [FaceNetwork.predict_face],
    "separate networks": [LandmarkNetwork.predict_points_px, PoseNetwork.predict_view_rotation],
    "eyes": [EyeNetwork.predict_eyes],
    "geometry": [Camera.compute_local_view, PnpSolver.solve_position_mm, PnpSolver.solve_rotation],
    "filter": [PoseFilter.update],
    "driver state": [extract_observation, FrameFaultDetector.detect_fault, MonitoringEngine.update],
}


@contextmanager
def time_stages(stage_times_ms: dict[str, float], stages: StageFunctions = STAGES) -> Iterator[None]:
    """Within the context, add the duration of each call in `stages` to its stage's entry in `stage_times_ms`.

    Durations are exclusive: a nested timed call counts only toward its own stage.
    """
    nested_times_ms = [0.0]  # a stack: for each active call, the time spent in the timed calls that it made

    def wrap_function(stage: str, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call_and_time(*args: Any, **kwargs: Any) -> Any:
            nested_times_ms.append(0.0)
            start_s = time.perf_counter()
            try:
                return function(*args, **kwargs)
            finally:
                inclusive_ms = 1000 * (time.perf_counter() - start_s)
                stage_times_ms[stage] = stage_times_ms.get(stage, 0.0) + inclusive_ms - nested_times_ms.pop()
                nested_times_ms[-1] += inclusive_ms

        return call_and_time

    with ExitStack() as stack:
        for stage, functions in stages.items():
            for function in functions:
                for namespace in _find_namespaces(function):
                    setattr(namespace, function.__name__, wrap_function(stage, function))
                    stack.callback(setattr, namespace, function.__name__, function)
        yield


def _find_namespaces(function: Callable[..., Any]) -> list[object]:
    """Return the class of a method, or each loaded module of `edge` that defines or imports a plain function."""
    class_name, _, function_name = function.__qualname__.rpartition(".")
    if class_name:
        return [getattr(sys.modules[function.__module__], class_name)]
    return [
        module
        for module_name, module in sys.modules.copy().items()
        if module_name.startswith("edge.") and vars(module).get(function_name) is function
    ]
