"""The interface of `edge.DriverMonitor`."""

import math

import numpy as np
import pytest

import edge
from edge import DmsError, DriverMonitor
from edge.capture import DEMO_CLIP
from edge.monitoring.engine import DriverState
from edge.outputs.records import build_driver_record, build_event_record
from tests.edge.clip_helpers import Drive
from tests.support import ASLEEP_S, make_pinhole_matrix, parse_records, run_dms, write_profile


@pytest.fixture
def monitor():
    return DriverMonitor(backend="onnxruntime", precision="fp32")


def test_update_on_demo_clip_gives_the_events_and_states_of_dms_run(monitor, demo_frames):
    results = [monitor.update(image, t_s) for image, t_s in demo_frames]
    output = run_dms("run", DEMO_CLIP, "--backend", "onnxruntime", "--precision", "fp32", "--jsonl", "-").stdout
    events = [*(event for result in results for event in result.events), *monitor.finish()]
    assert [build_event_record(event) for event in events] == parse_records(output, "event")
    assert [result.driver.attention for result in results] == [r["driver"]["attention"] for r in parse_records(output)]


def test_result_types_are_exported_with_the_field_names_of_json_lines(demo_at):
    drive = Drive([demo_at(ASLEEP_S)] * 12)
    result = drive.results[-1]
    event = drive.find_event("microsleep")
    assert isinstance(result, edge.FrameResult)
    assert isinstance(result.face, edge.Face)
    assert isinstance(result.driver, edge.DriverState)
    assert isinstance(event, edge.Event)
    assert set(build_driver_record(result.driver)) <= set(DriverState._fields)
    assert event.severity == "warning"
    assert event.t == pytest.approx(1)
    assert event.onset_t == 0


def test_rules_argument_changes_the_thresholds(demo_at):
    drive = Drive([demo_at(ASLEEP_S)] * 25, rules={"microsleep_s": np.float64(2), "short_distraction_s": None})
    assert drive.find_event("microsleep").t == pytest.approx(2)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"sleep": 3}, r"rules\.sleep: .*sleep_s"),
        ({"sleep_s": "3s"}, r"rules\.sleep_s: .*'3s'"),
        ({"sleep_s": True}, r"rules\.sleep_s"),
        ({"sleep_s": None}, r"rules\.sleep_s"),
        ({"sleep_s": math.nan}, r"rules\.sleep_s"),
        ({"sleep_s": 7}, "less than unresponsive_s"),
        ({"preset": "addw"}, "eu-addw"),
        ("eu-addw", "expected a mapping"),
    ],
)
def test_invalid_rules_raise_error_that_names_the_key(rules, message):
    with pytest.raises(DmsError, match=message):
        DriverMonitor(rules=rules)


@pytest.mark.parametrize(
    ("signals", "standby"),
    [
        ({"speed_kmh": 0}, "standstill"),
        ({"speed_kmh": np.float32(0), "ignition": np.True_}, "standstill"),
        ({"ignition": False}, "ignition_off"),
        ({"speed_kmh": math.nan}, None),
        ({"speed_kmh": 82.0, "ignition": True}, None),
    ],
)
def test_vehicle_signals_decide_standby(front, signals, standby):
    assert Drive().play([front] * 25, **signals)[-1].driver.standby == standby


@pytest.mark.parametrize(
    ("signals", "message"),
    [({"speed_kmh": "80"}, "speed_kmh"), ({"speed_kmh": True}, "speed_kmh"), ({"ignition": "off"}, "ignition")],
)
def test_invalid_vehicle_signal_raises_error(monitor, front, signals, message):
    with pytest.raises(DmsError, match=message):
        monitor.update(front, 0, **signals)


def test_update_without_image_raises_camera_fault_after_two_seconds(monitor, front):
    monitor.update(front, 0)
    assert monitor.update(None, 1).driver.attention == "unknown"
    assert monitor.update(None, 2).driver.alerts == ("camera_fault",)


def test_time_that_runs_backwards_raises_error_until_finish(demo_at, front):
    monitor = Drive([demo_at(ASLEEP_S)] * 12).monitor
    with pytest.raises(DmsError, match=r"finish\(\)"):
        monitor.update(front, 0)
    (end,) = monitor.finish()
    assert end.event == "microsleep"
    assert end.reason == "stopped"
    assert monitor.update(front, 0).driver.alerts == ()


def test_assigning_a_profile_path_resets_the_forward_pose(front, tmp_path):
    drive = Drive([front] * 50)
    assert drive.driver.forward == "settled"
    drive.monitor.tracker.profile = write_profile(tmp_path / "cab.yaml", make_pinhole_matrix(500))
    drive.play([front])
    assert drive.driver.forward == "unknown"


def test_time_that_stops_advancing_raises_error(monitor, front):
    for _ in range(31):
        monitor.update(front, 0)
    with pytest.raises(DmsError, match="t has been 0"):
        monitor.update(front, 0)
