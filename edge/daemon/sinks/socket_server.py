"""JSON Lines on a Unix socket. The main loop writes without blocking; a thread accepts clients and their commands."""

import selectors
import socket
import threading
from collections import deque
from contextlib import suppress
from pathlib import Path

import msgspec

from edge.daemon.client import CommandName
from edge.daemon.paths import acquire_lock
from edge.daemon.status import DaemonStatus
from edge.daemon.worker import Worker
from edge.errors import DmsError
from edge.outputs.records import encode_line

MAX_CLIENT_COUNT = 32
_MAX_UNSENT_BYTES = 64_000
_MAX_COMMAND_BYTES = 1000
_MAX_QUEUED_COMMANDS = 100


class _CommandMessage(msgspec.Struct):
    command: CommandName


class SocketServer(Worker):
    def __init__(self, path: Path, status: DaemonStatus) -> None:
        super().__init__("socket")
        self.commands: deque[CommandName] = deque(maxlen=_MAX_QUEUED_COMMANDS)  # consumed by the main loop
        self._path = path
        self._status = status
        self._send_buffers: dict[socket.socket, bytearray] = {}  # the unsent bytes of each client
        self._lock = threading.Lock()
        if path.exists() and not path.is_socket():
            raise DmsError(f"{path} exists and is not a socket. Set `socket` to another path, or move that file.")
        self._lock_file = acquire_lock(path)
        path.unlink(missing_ok=True)  # This process holds the lock, so an existing socket was left by a crash.
        self._listener = socket.socket(socket.AF_UNIX)
        try:
            self._listener.bind(str(path))
        except OSError as error:
            self._listener.close()
            self._lock_file.close()
            raise DmsError(f"cannot listen on {path}: {error}. Set `socket` to a short, writable path.") from None
        path.chmod(0o660)
        self._listener.listen(MAX_CLIENT_COUNT)
        self._listener.setblocking(False)

    @property
    def client_count(self) -> int:
        return len(self._send_buffers)

    def broadcast_line(self, line: bytes, skippable: bool = False) -> None:
        """Send `line` to every client, except that a client with unsent data misses a `skippable` line.

        A client whose unsent data exceeds `_MAX_UNSENT_BYTES` is disconnected.
        """
        with self._lock:
            for client in list(self._send_buffers):
                self._send_line(client, line, skippable)

    def close(self) -> None:
        self._stop_requested.set()
        self._listener.shutdown(socket.SHUT_RDWR)  # This ends the thread's `select`.
        super().close()
        self._listener.close()
        with self._lock:
            for client in list(self._send_buffers):
                self._disconnect_client(client)
        self._path.unlink(missing_ok=True)
        self._lock_file.close()

    def _send_line(self, client: socket.socket, line: bytes, skippable: bool = False) -> None:
        buffer = self._send_buffers[client]
        if not (buffer and skippable):
            buffer += line
        try:
            del buffer[: client.send(buffer, socket.MSG_NOSIGNAL)]
        except BlockingIOError:
            if len(buffer) > _MAX_UNSENT_BYTES:
                self._disconnect_client(client)
        except OSError:
            self._disconnect_client(client)

    def _disconnect_client(self, client: socket.socket) -> None:
        del self._send_buffers[client]
        with suppress(OSError):
            client.shutdown(socket.SHUT_RDWR)  # This also ends reading on the thread's duplicate.
        client.close()

    def _run_until_stopped(self) -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(self._listener, selectors.EVENT_READ)
            while not self._stop_requested.is_set():
                for key, _ in selector.select():
                    assert isinstance(key.fileobj, socket.socket)
                    if self._stop_requested.is_set():
                        break
                    if key.fileobj is self._listener:
                        self._accept_client(selector)
                    elif not self._read_commands(key.fileobj, *key.data):
                        selector.unregister(key.fileobj)
                        key.fileobj.close()
                self._report_problem(None)
            for key in selector.get_map().values():
                if isinstance(key.fileobj, socket.socket) and key.fileobj is not self._listener:
                    key.fileobj.close()

    def _accept_client(self, selector: selectors.BaseSelector) -> None:
        """Send a new client the status. One beyond `MAX_CLIENT_COUNT` also gets it, and is then disconnected."""
        client, _ = self._listener.accept()
        client.setblocking(False)
        status_line = encode_line(self._status.build_status_record())
        with self._lock:
            self._send_buffers[client] = bytearray()
            if self.client_count <= MAX_CLIENT_COUNT:
                # The thread reads from a duplicate, so that the main loop can close `client` at any time.
                selector.register(client.dup(), selectors.EVENT_READ, (client, bytearray()))
            self._send_line(client, status_line)
            if self.client_count > MAX_CLIENT_COUNT and client in self._send_buffers:
                self._disconnect_client(client)

    def _read_commands(self, duplicate: socket.socket, client: socket.socket, receive_buffer: bytearray) -> bool:
        """Queue each complete command from `duplicate`, and return whether to keep reading. Errors go to `client`."""
        try:
            data = duplicate.recv(_MAX_COMMAND_BYTES)
        except OSError:
            return False
        *lines, partial_line = (bytes(receive_buffer) + (data or b"\n")).split(b"\n")
        receive_buffer[:] = partial_line
        for line in filter(bytes.strip, lines):
            try:
                self.commands.append(msgspec.json.decode(line, type=_CommandMessage).command)
            except (msgspec.DecodeError, UnicodeDecodeError):
                message = 'invalid command; expected {"command": "standby"} or {"command": "resume"}'
                with self._lock:
                    if client in self._send_buffers:
                        self._send_line(client, encode_line({"type": "error", "message": message}))
                return False
        return bool(data) and len(partial_line) < _MAX_COMMAND_BYTES
