"""The CAN worker, on python-can's virtual bus."""

import uuid
from contextlib import closing, contextmanager

import pytest

from edge import DmsError
from edge.config import CanSettings
from edge.daemon.status import MODES, DaemonStatus
from edge.monitoring.standby import VehicleSignals
from tests.edge.daemon.harness import TIMEOUT_S
from tests.support import wait_until

can = pytest.importorskip("can")
can_bus = pytest.importorskip("edge.daemon.sinks.can_bus")

MOTION_ID = 291
VEHICLE_DBC = """VERSION ""
BO_ 291 Motion: 8 ECU
 SG_ Speed : 7|16@0- (0.01,0) [-50|200] "mph" Vector__XXX
 SG_ Key : 16|2@1+ (1,0) [0|3] "" Vector__XXX
 SG_ Wheel : 24|8@1+ (1,0) [0|0] "" Vector__XXX
VAL_ 291 Key 0 "Not available" 1 "IGN_OFF" 2 "Run" ;
VAL_ 291 Wheel 255 "SNA" ;
"""


@pytest.fixture
def bus():
    with can.Bus(uuid.uuid4().hex, "virtual") as bus:
        yield bus


@pytest.fixture
def dbc_path(tmp_path):
    (path := tmp_path / "vehicle.dbc").write_text(VEHICLE_DBC, encoding="utf-8-sig", newline="\r\n")
    return path


def send_frame(bus, can_id, payload_hex):
    bus.send(can.Message(arbitration_id=can_id, data=bytes.fromhex(payload_hex), is_extended_id=can_id > 0x7FF))


@contextmanager
def run_worker(bus, **settings):
    with closing(can_bus.CanWorker(CanSettings(bus.channel_id, "virtual", **settings), DaemonStatus("cab"))) as worker:
        worker.start()
        yield worker


def send_until_signals(worker, bus, can_id, payload_hex, speed_kmh, ignition=None):
    """Send one frame repeatedly until `worker` reports `speed_kmh` and `ignition`."""
    expected = VehicleSignals(speed_kmh, ignition)

    def send_and_compare():
        send_frame(bus, can_id, payload_hex)
        return worker.get_vehicle_signals() == pytest.approx(expected)

    wait_until(send_and_compare, expected)


def test_j1939_speed_without_valid_frames_goes_stale_and_nothing_is_sent(bus):
    with run_worker(bus, speed="j1939", stale_s=0.3) as worker:
        assert worker.get_vehicle_signals() == VehicleSignals()
        send_until_signals(worker, bus, 0x18FEF10B, "ff8050ffffffffff", speed_kmh=80.5)
        send_frame(bus, 0x18FEF200, "ff0000ff")  # another PGN
        send_frame(bus, 0x18FEF100, "ff00")  # truncated
        send_frame(bus, 0x18FEF100, "ff00fe")  # the error code

        def send_not_available_and_check():
            send_frame(bus, 0x18FEF117, "ffffffffffffffff")
            return worker.get_vehicle_signals().speed_kmh != 80.5

        wait_until(send_not_available_and_check, "the speed to go stale")
        assert worker.get_vehicle_signals() == VehicleSignals()
        assert "counts as moving" in wait_until(lambda: worker.problem, "a problem")
    assert bus.recv(0) is None


@pytest.mark.parametrize(
    ("protocol", "request_id", "response_id"), [("obd2", 0x7DF, 0x7E9), ("obd2-29bit", 0x18DB33F1, 0x18DAF110)]
)
def test_obd_speed_is_requested_and_decoded(bus, protocol, request_id, response_id):
    with run_worker(bus, speed=protocol, stale_s=10) as worker:
        request = bus.recv(TIMEOUT_S)
        assert request.arbitration_id == request_id
        assert request.is_extended_id == (protocol == "obd2-29bit")
        assert request.data.hex().startswith("02010d")
        assert request.dlc == 8
        send_frame(bus, response_id, "0341050000000000")  # the coolant temperature
        send_frame(bus, response_id, "03410d3f00000000")
        assert wait_until(lambda: worker.get_vehicle_signals().speed_kmh, "a speed") == 63


SENDER_CASES = pytest.mark.parametrize(
    ("protocol", "base_id", "payload_template"),
    [("j1939", 0x18FEF100, "ff00{:02x}"), ("obd2", 0x7E8, "03410d{:02x}"), ("obd2-29bit", 0x18DAF110, "03410d{:02x}")],
)


@SENDER_CASES
def test_speed_with_several_senders_is_highest_of_their_latest_values(bus, protocol, base_id, payload_template):
    with run_worker(bus, speed=protocol, stale_s=10) as worker:
        send_until_signals(worker, bus, base_id, payload_template.format(80), speed_kmh=80)
        send_frame(bus, base_id, payload_template.format(70))
        send_frame(bus, base_id + 1, payload_template.format(0))
        # Frames are decoded in order, so the result includes the 0 above once it shows the 90.
        send_until_signals(worker, bus, base_id + 2, payload_template.format(90), speed_kmh=90)
        send_until_signals(worker, bus, base_id + 2, payload_template.format(0), speed_kmh=70)
        send_until_signals(worker, bus, base_id, payload_template.format(0), speed_kmh=0)


@SENDER_CASES
def test_speed_of_sender_that_stops_sending_goes_stale(bus, protocol, base_id, payload_template):
    with run_worker(bus, speed=protocol, stale_s=0.3) as worker:
        send_until_signals(worker, bus, base_id, payload_template.format(80), speed_kmh=80)
        send_until_signals(worker, bus, base_id + 1, payload_template.format(5), speed_kmh=5)


def test_j1939_sender_with_changed_priority_replaces_its_own_speed(bus):
    with run_worker(bus, speed="j1939", stale_s=TIMEOUT_S * 2) as worker:
        send_until_signals(worker, bus, 0x18FEF100, "ff0050", speed_kmh=80)
        send_until_signals(worker, bus, 0x0CFEF100, "ff0000", speed_kmh=0)


def test_dbc_speed_and_ignition_are_decoded_and_only_speed_goes_stale(bus, dbc_path):
    signals = {"speed_signal": "Motion.Speed", "ignition_signal": "Key"}
    with run_worker(bus, speed="dbc", dbc=dbc_path, stale_s=0.3, **signals) as worker:
        send_until_signals(worker, bus, MOTION_ID, "1388020000000000", speed_kmh=80.4672, ignition=True)
        send_until_signals(worker, bus, MOTION_ID, "ff38000000000000", speed_kmh=-3.218688, ignition=True)
        send_until_signals(worker, bus, MOTION_ID, "7fff020000000000", speed_kmh=None, ignition=True)
        send_until_signals(worker, bus, MOTION_ID, "0000010000000000", speed_kmh=0, ignition=False)
        wait_until(lambda: worker.get_vehicle_signals().speed_kmh is None, "the speed to go stale")
        assert worker.get_vehicle_signals().ignition is False


def test_dbc_speed_with_configured_unit_is_converted_and_labeled_code_is_ignored(bus, dbc_path):
    with run_worker(bus, speed="dbc", dbc=dbc_path, speed_signal="Wheel", speed_unit="m/s", stale_s=0.3) as worker:
        send_until_signals(worker, bus, MOTION_ID, "0000000a", speed_kmh=36)
        send_until_signals(worker, bus, MOTION_ID, "000000ff", speed_kmh=None)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"speed_signal": "Motion.Sped"}, "Did you mean Motion.Speed"),
        ({"speed_signal": "Wheel"}, "Set can.speed_unit"),
        ({"speed_signal": "Speed", "dbc": can_bus.DBC_PATH.with_name("service.py")}, "is not a DBC file"),
        ({"speed_signal": "Speed", "interface": "sockcan"}, "expected one of: .*socketcan"),
    ],
)
def test_can_worker_with_invalid_setting_raises(dbc_path, settings, message):
    with pytest.raises(DmsError, match=message):
        can_bus.CanWorker(CanSettings("can0", **{"speed": "dbc", "dbc": dbc_path} | settings), DaemonStatus("cab"))


def test_can_worker_after_receive_error_reopens_bus(bus, monkeypatch):
    def raise_bus_error(*_):
        raise can.CanOperationError("the adapter was unplugged")

    with run_worker(bus, speed="j1939", stale_s=0.3) as worker:
        send_until_signals(worker, bus, 0x18FEF100, "ff0050", speed_kmh=80)
        with monkeypatch.context() as patch:
            patch.setattr(type(bus), "recv", raise_bus_error)
            wait_until(lambda: "ip link show" in (worker.problem or ""), "the bus error to be reported")
        send_until_signals(worker, bus, 0x18FEF100, "ff0010", speed_kmh=16)


def test_status_dbc_lists_every_mode_and_zone():
    signals = {signal.name: signal for signal in can_bus.load_status_message().signals}
    assert list(map(str, signals["Mode"].choices.values())) == list(MODES)
    zones = ("road", "left_mirror", "right_mirror", "rear_mirror", "cluster", "console", "lap", "other")
    assert list(map(str, signals["Zone"].choices.values())) == ["unknown", *zones]


def test_daemon_with_can_follows_speed_and_sends_status(harness, camera, bus):
    message = can_bus.load_status_message()
    camera.set_scene("asleep")
    harness.start_in_thread(
        can={"interface": "virtual", "channel": bus.channel_id, "speed": "j1939", "status_id": 0x18FF5A80}
    )

    def wait_for_status_frame(speed_kmh, **expected):
        def exchange_frames():
            send_frame(bus, 0x18FEF100, f"ff00{speed_kmh:02x}")
            frame = bus.recv(TIMEOUT_S)
            assert frame.arbitration_id == message.frame_id
            assert frame.is_extended_id
            signals = {name: str(value) for name, value in message.decode(frame.data).items()}
            return signals if signals.items() >= expected.items() else None

        return wait_until(exchange_frames, f"a status frame with {expected}")

    driving = wait_for_status_frame(
        90, Mode="monitoring", Microsleep="1", Level="warning", Attention="inattentive", Perclos="unknown"
    )
    camera.set_scene("awake")  # an eye alert outlasts a standstill
    parked = wait_for_status_frame(
        0, Mode="standby", Standby="standstill", Microsleep="0", Level="none", Attention="unknown"
    )
    assert driving["Counter"] != parked["Counter"]
    camera.set_scene("asleep")
    wait_for_status_frame(30, Mode="monitoring", Microsleep="1")
    harness.daemon.stop_requested = True
    wait_for_status_frame(30, Mode="stopped", Level="none")
