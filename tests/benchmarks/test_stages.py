import shutil
import time

import pytest

from dms_benchmarks.latency.stages import STAGES, time_stages
from edge import FaceTracker
from edge.bundle.manifest import DEFAULT_BUNDLE_DIRECTORY
from edge.capture.source import Tick
from edge.geometry.crop import Crop
from edge.monitoring.rules import Rules
from edge.pipeline.processor import FrameProcessor
from tests.support import edit_manifest

# One stage for each function, so that a function that never runs is not masked by another in its stage.
STAGE_PER_FUNCTION = {function.__qualname__: [function] for functions in STAGES.values() for function in functions}


class NestedWorkload:
    """Has two nested methods that advance a simulated clock."""

    def __init__(self):
        self.now_s = 0.0

    def run_outer(self):
        self.now_s += 0.001
        self.run_inner()
        self.run_inner()

    def run_inner(self):
        self.now_s += 0.01


def list_timed_functions(image, models_directory=None):
    """Process `image` twice, and return the names of the functions timed on the first frame and on the tracked one."""
    tracker = FaceTracker(models=models_directory, backend="onnxruntime", precision="fp32")
    processor = FrameProcessor(tracker, Rules())
    stage_times_ms = {}
    names_by_frame = []
    with time_stages(stage_times_ms, STAGE_PER_FUNCTION):
        for t_s in (0.0, 0.03):
            stage_times_ms.clear()
            _, result = next(processor.process_ticks([Tick(image, t_s)]))
            assert result.face is not None
            names_by_frame.append(set(stage_times_ms))
    return names_by_frame


def write_external_bundle(directory, role):
    """Write a bundle in which the face network is also the external network for `role`."""
    shutil.copytree(DEFAULT_BUNDLE_DIRECTORY, directory)
    edit_manifest(directory, lambda manifest: manifest.update({role: manifest["face"]}))
    return directory


def test_stages_on_tracked_frame_call_every_function_except_detector(tmp_path, front):
    # Without an external pose network, external landmarks get their rotation from PnP.
    _, called_with_landmarks = list_timed_functions(front, write_external_bundle(tmp_path / "a", "landmarks"))
    _, called_with_pose = list_timed_functions(front, write_external_bundle(tmp_path / "b", "pose"))
    uncalled_names = set(STAGE_PER_FUNCTION) - called_with_landmarks - called_with_pose
    assert uncalled_names == {function.__qualname__ for function in STAGES["detector"]}


def test_stages_on_first_frame_call_detector(front):
    called_on_first_frame, _ = list_timed_functions(front)
    assert called_on_first_frame >= {function.__qualname__ for function in STAGES["detector"]}


def test_stages_by_qualified_name_include_nothing_private():
    assert [name for name in STAGE_PER_FUNCTION if name.startswith("_") or "._" in name] == []


def test_time_stages_with_keyword_arguments_forwards_them(front):
    stage_times_ms = {}
    with time_stages(stage_times_ms):
        pixels = Crop(100, 100, 50).extract_pixels(image=front, size_px=16)
    assert pixels.shape == (16, 16)
    assert list(stage_times_ms) == ["crops"]


def test_time_stages_with_nested_calls_records_exclusive_times(monkeypatch):
    workload = NestedWorkload()
    monkeypatch.setattr(time, "perf_counter", lambda: workload.now_s)
    stage_times_ms = {}
    with time_stages(stage_times_ms, {"outer": [NestedWorkload.run_outer], "inner": [NestedWorkload.run_inner]}):
        workload.run_outer()
    assert stage_times_ms == pytest.approx({"outer": 1, "inner": 20})


def test_time_stages_on_exit_restores_original_functions():
    original_function = Crop.extract_pixels
    with time_stages({}):
        assert Crop.extract_pixels is not original_function
    assert Crop.extract_pixels is original_function
