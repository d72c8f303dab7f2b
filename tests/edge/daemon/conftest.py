import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from tests.edge.daemon.harness import EYES_CLOSED_S, DaemonHarness, MosquittoBroker, SceneCamera
from tests.support import FRONT_S


@pytest.fixture
def short_directory():
    """A temporary directory whose path is short enough for a Unix socket."""
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


@pytest.fixture
def camera(portrait_at):
    front = portrait_at(FRONT_S)
    with closing(SceneCamera(awake=front, asleep=portrait_at(EYES_CLOSED_S), black=np.zeros_like(front))) as camera:
        yield camera


@pytest.fixture
def broker(short_directory):
    with closing(MosquittoBroker(short_directory)) as broker:
        yield broker


@pytest.fixture
def harness(short_directory, camera):
    with closing(DaemonHarness(short_directory, camera.url)) as harness:
        yield harness
