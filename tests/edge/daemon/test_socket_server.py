from contextlib import closing

import pytest

from edge import DmsError
from edge.daemon.sinks.socket_server import MAX_CLIENT_COUNT, SocketServer
from edge.daemon.status import DaemonStatus
from tests.edge.daemon.harness import DaemonHarness
from tests.support import wait_until


@pytest.fixture
def harness(short_directory):
    with closing(DaemonHarness(short_directory, source="")) as harness:
        yield harness


@pytest.fixture
def server(harness):
    with closing(SocketServer(harness.socket_path, DaemonStatus("cab"))) as server:
        server.start()
        yield server


def test_socket_server_at_client_limit_still_sends_status(harness, server):
    for _ in range(MAX_CLIENT_COUNT + 3):
        harness.connect_client()
    assert harness.get_status()["mode"] == "starting"
    wait_until(lambda: server.client_count == MAX_CLIENT_COUNT, "the excess clients to be disconnected")


def test_broadcast_to_stalled_client_disconnects_it_only_for_unskippable_lines(harness, server):
    for _ in range(3):
        harness.connect_client()
    wait_until(lambda: server.client_count == 3, "the clients to be accepted")
    for _ in range(1000):
        server.broadcast_line(bytes(2000), skippable=True)
    assert server.client_count == 3
    for _ in range(40):
        server.broadcast_line(bytes(2000))
    assert server.client_count == 0


def test_socket_file_is_accessible_to_owner_and_group_only(harness, server):
    assert harness.socket_path.stat().st_mode & 0o777 == 0o660


def test_socket_server_on_regular_file_raises_and_keeps_file(short_directory):
    (path := short_directory / "notes").write_text("user data")
    with pytest.raises(DmsError, match="is not a socket"):
        SocketServer(path, DaemonStatus("cab"))
    assert path.read_text() == "user data"


def test_socket_server_with_overlong_path_raises(short_directory):
    with pytest.raises(DmsError, match="short, writable path"):
        SocketServer(short_directory / ("x" * 120), DaemonStatus("cab"))
