"""When a data test runs, skips or fails, and how `make` and `.ci/run` configure that."""

import os
import shutil

import pytest

from tests import data_plugin
from tests.environments import require_programs, run_checked
from tests.support import ROOT

SAMPLE_TESTS = """
import os
from pathlib import Path
import pytest

@pytest.mark.data
def test_with_data():
    assert (Path(os.environ["DMS_DATA"]) / "sample.txt").exists()

def test_without_data():
    pass
"""
# Replaces `make` and the other programs that `.ci/run` calls, and prints the variable that they would inherit.
STUB_PROGRAM = '#!/bin/sh\necho "${DMS_REQUIRE_DATA:-unset}"\n'


@pytest.fixture(autouse=True)
def _unset_data_variables(monkeypatch):
    for name in ("DMS_DATA", "DMS_REQUIRE_DATA", "MAKEFLAGS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def checkout(tmp_path):
    """A checkout that contains only the build and CI scripts."""
    directory = tmp_path / "checkout"
    shutil.copytree(ROOT / ".ci", directory / ".ci")
    for name in ("Makefile", ".python-version"):
        shutil.copy(ROOT / name, directory)
    return directory


def get_make_data_directory(checkout):
    """Return the value of DMS_DATA that the Makefile's recipes inherit."""
    require_programs("make")
    return run_checked("make", "--silent", "--eval", 'show: ; @echo "$$DMS_DATA"', "show", cwd=checkout).strip()


@pytest.mark.parametrize(
    ("variables", "expected_outcomes"),
    [
        pytest.param({}, {"passed": 1, "skipped": 1}, id="unset"),
        pytest.param({"DMS_DATA": "complete"}, {"passed": 2}, id="complete"),
        pytest.param({"DMS_DATA": "empty"}, {"passed": 1, "failed": 1}, id="file-missing"),
        pytest.param({"DMS_DATA": "missing"}, {"passed": 1, "errors": 1}, id="directory-missing"),
        pytest.param({"DMS_REQUIRE_DATA": "1"}, {"passed": 1, "errors": 1}, id="required-but-unset"),
        pytest.param({"DMS_REQUIRE_DATA": "1", "DMS_DATA": "complete"}, {"passed": 2}, id="required-and-complete"),
    ],
)
def test_data_marker_skips_only_when_no_data_is_expected(pytester, monkeypatch, variables, expected_outcomes):
    pytester.mkdir("empty")
    (pytester.mkdir("complete") / "sample.txt").touch()
    pytester.makeini("[pytest]\nmarkers = data")
    pytester.makepyfile(SAMPLE_TESTS)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    pytester.runpytest_inprocess(plugins=[data_plugin]).assert_outcomes(**expected_outcomes)


def test_data_plugin_in_this_suite_is_registered(pytestconfig):
    assert pytestconfig.pluginmanager.is_registered(data_plugin)


def test_makefile_without_shared_data_leaves_dms_data_unset(checkout):
    assert get_make_data_directory(checkout) == ""


def test_makefile_with_shared_data_exports_its_absolute_path(checkout, tmp_path):
    (tmp_path / "shared/data").mkdir(parents=True)
    assert get_make_data_directory(checkout) == str(tmp_path / "shared/data")


def test_makefile_with_dms_data_set_keeps_it(checkout, tmp_path, monkeypatch):
    (tmp_path / "shared/data").mkdir(parents=True)
    monkeypatch.setenv("DMS_DATA", "/datasets")
    assert get_make_data_directory(checkout) == "/datasets"


@pytest.mark.parametrize(("has_data", "expected_value"), [(True, "1"), (False, "unset")])
def test_ci_script_requires_data_exactly_when_it_is_present(checkout, tmp_path, monkeypatch, has_data, expected_value):
    (tmp_path / "bin").mkdir()
    for name in ("apt-get", "make", "micromamba"):
        (tmp_path / "bin" / name).write_text(STUB_PROGRAM)
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    if has_data:
        (tmp_path / "shared/data").mkdir(parents=True)
    assert run_checked(checkout / ".ci/run").splitlines()[-1] == expected_value
