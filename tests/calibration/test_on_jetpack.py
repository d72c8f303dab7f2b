"""Calibration runs on the device, so its quick tests also run on JetPack 6's versions of Python and OpenCV."""

import os

import pytest

from tests import environments
from tests.support import ROOT

pytestmark = pytest.mark.slow


def test_calibration_quick_tests_on_jetpack_6_pass():
    python = environments.get_jetpack_6_python()

    def install_requirements(directory, *requirements):
        environments.install_packages(directory, *requirements, python=python)

    extras_directory = environments.get_cached_directory(
        "jetpack-6-calibration", install_requirements, "flask", "reportlab", "waitress"
    )
    arguments = ("-q", "-m", "not slow", "-p", "no:cacheprovider", "tests/calibration")
    output = environments.run_checked(
        python, "-m", "pytest", *arguments, cwd=ROOT, env=os.environ | {"PYTHONPATH": str(extras_directory)}
    )
    assert " passed" in output.splitlines()[-1]
