"""TLS and credentials, against a real Mosquitto broker."""

from contextlib import closing, contextmanager

import pytest

from edge import DmsError
from edge.config import MqttSettings
from edge.daemon.sinks.store_writer import StoreWriter
from edge.daemon.status import DaemonStatus
from tests.edge.daemon.harness import MosquittoBroker
from tests.environments import require_programs, run_checked
from tests.support import wait_until

mqtt = pytest.importorskip("edge.daemon.sinks.mqtt", exc_type=ImportError)


@pytest.fixture
def tls_broker(short_directory):
    require_programs("openssl", "mosquitto_passwd")
    for name in ("broker", "truck"):
        options = f"-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} -keyout {name}.key"
        options += f" -addext subjectAltName=IP:127.0.0.1 -out {name}.pem"
        run_checked("openssl", "req", *options.split(), cwd=short_directory)
    run_checked("mosquitto_passwd", "-c", "-b", short_directory / "passwords", "truck", "hunter2")
    (short_directory / "password").write_text("hunter2\r\n")
    (short_directory / "acl").write_text("user truck\ntopic write fleet/7/#\ntopic write fleet/8/online\n")
    files = {"certfile": "broker.pem", "keyfile": "broker.key", "cafile": "truck.pem", "password_file": "passwords"}
    lines = [f"{key} {short_directory / name}" for key, name in (files | {"acl_file": "acl"}).items()]
    with closing(MosquittoBroker(short_directory, *lines, "require_certificate true")) as broker:
        yield broker


@contextmanager
def run_publisher(directory, broker, **overrides):
    """Yield a running publisher and its store, which contains the undelivered event "r-1"."""
    files = {"ca_file": "broker.pem", "cert_file": "truck.pem", "key_file": "truck.key", "password_file": "password"}
    settings = {"url": f"mqtts://127.0.0.1:{broker.port}", "topic": "fleet/7", "username": "truck"}
    settings |= {key: directory / name for key, name in files.items()} | overrides
    status = DaemonStatus("cab")
    with (
        closing(StoreWriter(directory / "events.db", 1, status, has_broker=True)) as store,
        closing(mqtt.MqttPublisher(MqttSettings(**settings), status, store)) as publisher,
    ):
        store.on_records_available = publisher.wake
        store.add_record({"type": "event", "id": "r-1", "severity": "info"})
        store.start()
        publisher.start()
        yield publisher, store


def test_publisher_with_tls_password_and_client_certificate_delivers(short_directory, tls_broker):
    with run_publisher(short_directory, tls_broker):
        assert wait_until(lambda: tls_broker.events, "an event")[0]["id"] == "r-1"
        signals = wait_until(lambda: tls_broker.get_payloads("vss"), "the VSS signals")[0]
    assert signals["Vehicle.Driver.IsEyesOnRoad"] is None
    assert signals["Vehicle.Occupant.Row1.DriverSide.HeadPosition.Yaw"] is None


@pytest.mark.parametrize(
    ("overrides", "problem"),
    [
        ({"password_file": None, "password": "hunter3"}, "Not authorized"),
        ({"ca_file": None}, "certificate verify failed"),
        ({"topic": "fleet/8"}, "Not authorized"),
    ],
    ids=["wrong password", "untrusted broker", "forbidden topic"],
)
def test_publisher_when_rejected_reports_problem_and_keeps_event(
    short_directory, tls_broker, overrides, problem, caplog
):
    with run_publisher(short_directory, tls_broker, **overrides) as (publisher, store):
        wait_until(lambda: problem in (publisher.problem or ""), f"the problem {problem!r}")
        assert len(store.get_undelivered_records(10)) == 1
        assert tls_broker.events == []
    assert "hunter" not in caplog.text


def test_load_credentials_with_missing_certificate_raises(tmp_path):
    with pytest.raises(DmsError, match=r"cannot load .*none\.pem.*mqtt\.ca_file"):
        mqtt.load_credentials(MqttSettings("mqtts://127.0.0.1", ca_file=tmp_path / "none.pem"))
