import sys

import pytest

from tests.environments import run_checked
from tests.support import ROOT

LIST_IMPORTED_MODULES = """
import contextlib, sys
from edge.cli.main import main
with contextlib.suppress(SystemExit):
    main(sys.argv[1:])
print(*sys.modules)
"""


@pytest.mark.parametrize("arguments", ["--help", "--version", "doctor --help", "status missing.sock"])
def test_dms_without_tracking_imports_no_third_party_library(arguments):
    output = run_checked(sys.executable, "-c", LIST_IMPORTED_MODULES, *arguments.split(), cwd=ROOT)
    modules = set(output.splitlines()[-1].split())
    assert "edge.cli.main" in modules
    assert modules & {"cv2", "jinja2", "msgspec", "numpy", "onnxruntime", "rich", "yaml"} == set()
