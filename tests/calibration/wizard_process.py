"""Runs the wizard as a subprocess on loopback."""

import json
import re
import subprocess
import sys
from contextlib import contextmanager
from urllib.request import Request, urlopen

import pytest

from tests.support import build_checkout_environment


@contextmanager
def serve_wizard(source, output_path, port=0, program=None):
    """Run this checkout's wizard, or the installed `program`. Yield the process and its URL."""
    arguments = [
        "wizard",
        source,
        "--port",
        port,
        "--precision",
        "fp32",
        *(("--out", output_path) if output_path else ()),
    ]
    command = [*(program or (sys.executable, "-m", "dms_calibration")), *map(str, arguments)]
    environment = None if program else build_checkout_environment()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            stderr_text = ""
            while not (url_match := re.search(r"wizard is at (\S+)", stderr_text)):
                stderr_text += process.stderr.readline() or pytest.fail(stderr_text)
            yield process, url_match[1]
        finally:
            process.kill()


def request_state(url, **action):
    body = json.dumps(action).encode() if action else None
    with urlopen(Request(f"{url}state", body, {"Content-Type": "application/json"})) as response:
        return json.load(response)
