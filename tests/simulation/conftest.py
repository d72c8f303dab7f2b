import pytest

from dms_simulation.head.facekit import HEAD_PATH_VARIABLE
from dms_simulation.rendering.renderer import get_renderer
from tests.simulation.support import HEAD_PATH


@pytest.fixture(autouse=True)
def _set_head_path(monkeypatch):
    monkeypatch.setenv(HEAD_PATH_VARIABLE, str(HEAD_PATH))


@pytest.fixture(scope="session")
def renderer():
    return get_renderer(HEAD_PATH)
