"""The contents of the wheel and of the source distribution."""

import sys
import tarfile
import zipfile
from pathlib import PurePosixPath

import pytest

from edge import __version__
from edge.bundle.manifest import load_bundle
from tests import environments
from tests.support import ROOT

pytestmark = pytest.mark.slow

PACKAGE_DIRECTORIES = [ROOT / "edge", *ROOT.glob("*/dms_*")]


def list_package_files(package_directory):
    return [path for path in package_directory.rglob("*") if path.is_file() and "__pycache__" not in path.parts]


@pytest.fixture(scope="module")
def wheel_files(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name for name in archive.namelist() if not name.startswith(f"edge_dms-{__version__}.dist-info/")}


@pytest.fixture(scope="module")
def sdist_files(tmp_path_factory):
    """The files of an sdist that is built from a checkout which also contains a user's recording."""
    source = environments.copy_source(tmp_path_factory.mktemp("sdist") / "source")
    (source / "drive.mp4").touch()
    environments.run_checked(sys.executable, "-m", "hatchling", "build", "--target", "sdist", cwd=source)
    with tarfile.open(next(source.glob("dist/*.tar.gz"))) as archive:
        return {name.partition("/")[2] for name in archive.getnames()}


def test_wheel_contains_exactly_the_files_of_the_packages(wheel_files):
    assert wheel_files == {
        str(path.relative_to(package.parent)) for package in PACKAGE_DIRECTORIES for path in list_package_files(package)
    }


def test_wheel_contains_the_runtime_data_files(wheel_files):
    model_files = {
        f"edge/models/{file.path}" for model in load_bundle(identity=True).models for file in model.variants.values()
    }
    assert wheel_files >= model_files | {
        "edge/models/manifest.yaml",
        "edge/demo.mp4",
        "edge/daemon/dms.dbc",
        "edge/py.typed",
        "dms_calibration/wizard/static/index.html",
    }


def test_wheel_contains_no_tests_or_checkpoints(wheel_files):
    assert [name for name in wheel_files if "tests" in PurePosixPath(name).parts or name.endswith(".pt")] == []


def test_sdist_contains_the_files_needed_to_build_and_test(sdist_files):
    package_files = {
        str(path.relative_to(ROOT)) for package in PACKAGE_DIRECTORIES for path in list_package_files(package)
    }
    assert sdist_files >= package_files | {
        "pyproject.toml",
        "README.md",
        "Makefile",
        ".python-version",
        "systemd/install.sh",
        "tests/conftest.py",
        "training/weights/face.pt",
    }


def test_sdist_excludes_untracked_user_files(sdist_files):
    assert "drive.mp4" not in sdist_files
