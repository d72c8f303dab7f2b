"""Runs the device's quick tests with the Python and library versions of JetPack 6."""

import pytest

from tests import environments
from tests.support import ROOT

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("module", "attribute", "expected_prefix"),
    [
        ("sys", "version", "3.10."),
        ("numpy", "__version__", "1."),
        ("cv2", "__version__", "4.8."),
        ("onnxruntime", "__version__", "1.23."),
    ],
)
def test_jetpack_environment_has_the_expected_version(module, attribute, expected_prefix):
    code = f"import {module}; print({module}.{attribute})"
    assert environments.run_checked(environments.get_jetpack_6_python(), "-c", code).startswith(expected_prefix)


def test_device_tests_on_jetpack_6_pass():
    python = environments.get_jetpack_6_python()
    output = environments.run_checked(
        python, "-m", "pytest", "-q", "-m", "not slow", "-p", "no:cacheprovider", "tests/edge", cwd=ROOT
    )
    assert " passed" in output.splitlines()[-1]
