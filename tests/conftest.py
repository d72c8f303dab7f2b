"""Fixtures and plugins for the whole test suite."""

from contextlib import closing

import hypothesis
import pytest

from edge import FaceTracker
from edge.capture import open_source
from tests import environments
from tests.support import FRONT_S, PORTRAIT_CLIP, USER_CACHE

pytest_plugins = ["pytester", "tests.data_plugin"]

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _isolate_user_directories(tmp_path_factory):
    """Keep the tests away from the user's cache and camera profiles. Only pip's download cache is shared."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("DMS_PROFILES", str(tmp_path_factory.mktemp("profiles")))
        patch.setenv("PIP_CACHE_DIR", str(USER_CACHE / "pip"))
        yield


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    return environments.build_wheel(tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="session")
def portrait_frames():
    with closing(open_source(str(PORTRAIT_CLIP))) as source:
        return list(source)


@pytest.fixture(scope="session")
def portrait_at(portrait_frames):
    """A function that returns a copy of the portrait clip's image that is nearest to a time in seconds."""
    return lambda t_s: min(portrait_frames, key=lambda frame: abs(frame.t_s - t_s)).image.copy()


@pytest.fixture
def front(portrait_at):
    """An image of a frontal face with open eyes."""
    return portrait_at(FRONT_S)


@pytest.fixture
def tracker():
    """A tracker with a fixed backend and precision, because the automatic selection depends on the machine."""
    return FaceTracker(backend="onnxruntime", precision="fp32")
