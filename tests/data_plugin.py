"""The `data` marker, for tests that read the research datasets in the directory that DMS_DATA names."""

import os
from pathlib import Path

import pytest


def pytest_runtest_setup(item):
    """Skip a data test only if neither DMS_DATA nor DMS_REQUIRE_DATA is set. Otherwise, missing data fails it."""
    if not item.get_closest_marker("data"):
        return
    if data_directory := os.environ.get("DMS_DATA"):
        if not Path(data_directory).is_dir():
            pytest.fail(f"DMS_DATA is {data_directory!r}, which is not a directory", pytrace=False)
    elif os.environ.get("DMS_REQUIRE_DATA"):
        pytest.fail("DMS_REQUIRE_DATA is set, but DMS_DATA is not", pytrace=False)
    else:
        pytest.skip("needs the research datasets; set DMS_DATA to their directory")
