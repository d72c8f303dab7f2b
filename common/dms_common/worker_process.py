"""A subprocess that reads requests from standard input and writes responses to standard output."""

import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from typing import IO

from edge.errors import DmsError
from edge.system.subprocesses import get_last_line


class WorkerProcess:
    def __init__(self, name: str, command: Sequence[str]) -> None:
        """Start `command`. `name` identifies the process in error messages."""
        self.name = name
        self._stderr_file = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._stderr_file
        )

    def send_request(self, request: bytes) -> IO[bytes]:
        """Write `request` to the process, and return the stream from which to read its response."""
        assert self._process.stdin
        assert self._process.stdout
        with suppress(BrokenPipeError):  # the caller detects the failure from the missing response
            self._process.stdin.write(request)
            self._process.stdin.flush()
        return self._process.stdout

    def kill_and_build_error(self) -> DmsError:
        """Kill a process that did not respond, and return an error that quotes the last line of its standard error."""
        self._process.kill()
        self._stderr_file.seek(0)
        reason = get_last_line(self._stderr_file.read())
        return DmsError(
            f"the {self.name} worker process failed: {reason}. "
            f"Check that {self.name} is installed for the Python interpreter that runs it."
        )

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()
        self._stderr_file.close()
