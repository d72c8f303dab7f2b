"""A new user's installation: a clean environment outside the checkout, from a wheel or from a git URL."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import cv2
import pytest

from edge import FaceTracker, __version__
from edge.bundle.manifest import DEFAULT_BUNDLE_DIRECTORY, read_manifest
from edge.geometry.rotation import to_aflw_deg
from tests import environments
from tests.support import PORTRAIT_CLIP, ROOT, edit_manifest, parse_records, read_console_scripts

pytestmark = pytest.mark.slow

README = (ROOT / "README.md").read_text()
USER_PACKAGES = ("export", "calibration", "training", "benchmarks")
CPU_OPTIONS = "--backend onnxruntime --precision fp32"


class Installation:
    """A virtual environment in `directory`, with the package installed from `requirement`."""

    def __init__(self, directory, requirement):
        self.directory = directory
        self.run_script(f"'{sys.executable}' -m venv .venv; pip install -q '{requirement}'")
        self.site_packages = next(directory.glob(".venv/lib/*/site-packages"))

    def run_script(self, script, cwd=None):
        """Run the shell `script` with the environment activated, and return its standard output."""
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        environment["PATH"] = f"{self.directory}/.venv/bin:{environment['PATH']}"
        return environments.run_checked("sh", "-ec", script, cwd=cwd or self.directory, env=environment)

    def read_package_files(self):
        packages = [self.site_packages / "edge", *self.site_packages.glob("dms_*")]
        paths = (path for package in packages for path in package.rglob("*") if path.suffix != ".pyc")
        return {path.relative_to(self.site_packages): path.read_bytes() for path in paths if path.is_file()}


@pytest.fixture(scope="module")
def installations(wheel, tmp_path_factory):
    repository = environments.copy_source(tmp_path_factory.mktemp("repository") / "source")
    script = "git init -q; git add .; git -c user.name=- -c user.email=- commit -qm source"
    subprocess.run(["sh", "-ec", script], cwd=repository, check=True)
    return {
        "wheel": Installation(tmp_path_factory.mktemp("wheel"), wheel),
        "git": Installation(tmp_path_factory.mktemp("git"), f"git+file://{repository}"),
    }


@pytest.fixture(params=["wheel", "git"])
def installation(request, installations):
    return installations[request.param]


@pytest.fixture
def installation_with_extras(installation):
    """Provides the extras without installing them, by appending the development site-packages to `sys.path`."""
    path_file = installation.site_packages / "development.pth"
    path_file.write_text(sysconfig.get_path("purelib"))
    yield installation
    path_file.unlink()


@pytest.fixture(scope="module")
def dataset(portrait_frames, tmp_path_factory):
    """A small dataset of portrait frames, model-labelled by the tracker."""
    directory = tmp_path_factory.mktemp("dataset")
    tracker = FaceTracker(backend="onnxruntime", precision="fp32")
    rows = []
    for index, frame in enumerate(portrait_frames[::8]):
        (face,) = tracker.detect(frame.image)
        cv2.imwrite(str(directory / f"{index}.jpg"), frame.image)
        labels = {
            "box": face.box.tolist(),
            "points": face.landmarks.tolist(),
            "pose": to_aflw_deg(face.view_rotation),
            "irises": face.irises.tolist(),
        }
        rows.append({"image": f"{index}.jpg", "eyes_closed": face.eye_states[0] == "closed", "model": labels})
    (directory / "labels.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return directory


@pytest.fixture(scope="module")
def eyes_bundle(tmp_path_factory):
    """A bundle with only the smallest network, which is the quickest to export."""
    directory = shutil.copytree(DEFAULT_BUNDLE_DIRECTORY, tmp_path_factory.mktemp("bundle") / "eyes")
    edit_manifest(directory, lambda manifest: [manifest.pop(role) for role in ("detector", "face", "identity")])
    return directory


def create_user_project(directory, has_init):
    """Create packages that have the names of the checkout's tool directories, each with its own `cli` module."""
    for package in USER_PACKAGES:
        (directory / package).mkdir()
        (directory / package / "cli.py").write_text(f"print('user {package}')\n")
        if has_init:
            (directory / package / "__init__.py").touch()


def test_readme_shell_example_reports_alerts(installation):
    shutil.copy(PORTRAIT_CLIP, installation.directory / "drive.mp4")
    _, example, *_ = re.findall(r"```sh\n(.*?)```", README, re.DOTALL)  # .ci/run runs the first block, with `make`
    events = parse_records(installation.run_script(example), "event")
    assert {event["event"] for event in events} >= {"microsleep", "yawn"}


def test_readme_python_example_runs_on_a_frame(installation):
    (example,) = re.findall(r"```python\n(.*?)```", README, re.DOTALL)
    first_frame = f"import cv2; image, t = cv2.VideoCapture('{PORTRAIT_CLIP}').read()[1], 0"
    assert "('open', 'open')" in installation.run_script(f"python - <<'END'\n{first_frame}\n{example}END")


def test_demo_without_extras_writes_overlay(installation, tmp_path):
    installation.run_script("dms demo --overlay demo.mp4", cwd=tmp_path)
    assert (tmp_path / "demo.mp4").stat().st_size > 0


def test_bench_latency_without_extras_prints_report(installation):
    assert "whole frame" in installation.run_script("bench-latency --frames 20 --paced 3")


@pytest.mark.parametrize("command", read_console_scripts())
def test_command_and_subcommands_without_extras_print_help(installation, command):
    help_text = installation.run_script(f"{command} --help")
    assert help_text.startswith(f"usage: {command}")
    for subcommand in re.findall(r"^    (\w[\w-]*)(?:  |$)", help_text, re.MULTILINE):
        assert installation.run_script(f"{command} {subcommand} --help").startswith(f"usage: {command}")


def test_installation_from_git_has_the_same_files_as_from_wheel(installations):
    wheel_files = installations["wheel"].read_package_files()
    assert Path("dms_export/cli.py") in wheel_files
    assert installations["git"].read_package_files() == wheel_files


@pytest.mark.parametrize("python_path", ["", "."], ids=["no-pythonpath", "pythonpath"])
@pytest.mark.parametrize("has_init", [True, False], ids=["regular", "namespace"])
def test_commands_and_user_packages_in_one_project_both_import(installation, tmp_path, has_init, python_path):
    create_user_project(tmp_path, has_init)

    def run_in_project(script):
        return installation.run_script(f"PYTHONPATH={python_path} {script}", cwd=tmp_path)

    for package in USER_PACKAGES:
        assert run_in_project(f"python -m {package}.cli") == f"user {package}\n"
    for command in read_console_scripts():
        assert run_in_project(f"{command} --version") == f"{command} {__version__}\n"


# The two installations have identical files, so each project layout runs the jobs on one of them.
@pytest.mark.parametrize(
    ("installation", "has_init", "python_path"),
    [
        pytest.param("wheel", True, ".", id="wheel-regular-pythonpath"),
        pytest.param("wheel", False, "", id="wheel-namespace-no-pythonpath"),
        pytest.param("git", True, "", id="git-regular-no-pythonpath"),
        pytest.param("git", False, ".", id="git-namespace-pythonpath"),
    ],
    indirect=["installation"],
)
def test_commands_beside_user_packages_complete_a_job(
    installation_with_extras, dataset, eyes_bundle, tmp_path, has_init, python_path
):
    create_user_project(tmp_path, has_init)

    def run_in_project(script):
        return installation_with_extras.run_script(f"PYTHONPATH={python_path} {script}", cwd=tmp_path)

    for package in ("edge", "dms_common", "dms_benchmarks", "dms_calibration", "dms_export", "dms_training"):
        origin = run_in_project(f"python -c 'import {package}; print({package}.__file__)'")
        assert Path(origin.strip()).is_relative_to(installation_with_extras.site_packages)

    run_in_project(f"dms run '{dataset}' {CPU_OPTIONS} --jsonl trip.jsonl")
    assert len(parse_records((tmp_path / "trip.jsonl").read_text())) == len(list(dataset.glob("*.jpg")))
    run_in_project("dms report trip.jsonl --out report.html")
    assert "<svg" in (tmp_path / "report.html").read_text()
    run_in_project("dms-calibrate board --out board.pdf")
    assert (tmp_path / "board.pdf").read_bytes().startswith(b"%PDF")
    run_in_project(f"dms-train fit '{dataset}' --only eyes --steps 1 --no-turns --out run")
    assert (tmp_path / "run/eyes.pt").stat().st_size > 0
    run_in_project(f"dms-export '{eyes_bundle}' --images '{dataset}' --out exported")
    assert read_manifest(tmp_path / "exported").eyes.files.fp16 is not None
    run_in_project(f"bench-accuracy '{dataset}' {CPU_OPTIONS} --json accuracy.json")
    assert "eyes_right_percent" in (tmp_path / "accuracy.json").read_text()
    assert "whole frame" in run_in_project(f"bench-latency {CPU_OPTIONS} --frames 20 --paced 3")
    run_in_project(f"bench-daemon {CPU_OPTIONS} --frames 30 --json daemon.json")
    assert json.loads((tmp_path / "daemon.json").read_text())["peak_memory_mb"] > 0
