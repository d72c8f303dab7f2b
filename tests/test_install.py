"""Runs the built wheel outside the checkout, with the system's OpenCV and numpy, as on a board."""

import subprocess
from urllib.request import urlopen

import cv2
import pytest

from edge.profiles.profile import read_profile
from tests.calibration import scenes
from tests.calibration.wizard_process import request_state, serve_wizard
from tests.support import (
    SYSTEM_PYTHON,
    can_system_python_run,
    make_pinhole_matrix,
    parse_records,
    read_console_scripts,
    run_dms,
    wait_until,
    write_profile,
)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run_installed(wheel, tmp_path_factory):
    """A function that runs a program of the new virtual environment, and returns the completed process."""
    if not can_system_python_run("import cv2, ensurepip"):
        pytest.skip("needs Debian's python3-opencv and python3-venv")
    directory = tmp_path_factory.mktemp("install")
    pip = directory / "venv/bin/pip"

    def run_program(*command, check=True):
        return subprocess.run(list(map(str, command)), cwd=directory, capture_output=True, text=True, check=check)

    # These are the steps in docs/devices.md.
    run_program(SYSTEM_PYTHON, "-m", "venv", "--system-site-packages", "venv")
    run_program(pip, "install", "numpy<2", "onnxruntime", "Jinja2", "msgspec", "PyYAML", "rich")
    run_program(pip, "install", "--no-deps", wheel)
    return lambda name, *args: run_program(directory / "venv/bin" / name, *args, check=False)


def test_demo_with_system_opencv_matches_development_environment(run_installed, tmp_path):
    profile = write_profile(tmp_path / "camera.yaml", make_pinhole_matrix(500), distortion=(-0.2, 0.05, 0, 0, 0))
    demo = ("demo", "--precision", "fp32", "--camera", profile, "--jsonl", "-")
    result = run_installed("dms", *demo, "--overlay", "demo.mp4")
    reference = run_dms(*demo)
    assert result.returncode == 0, result.stderr
    for record, expected in zip(parse_records(result.stdout), parse_records(reference.stdout), strict=True):
        assert record["t"] == pytest.approx(expected["t"], abs=1e-3)
        assert record["face"]["yaw_deg"] == pytest.approx(expected["face"]["yaw_deg"], abs=0.5)


@pytest.mark.parametrize("pipeline_suffix", ["", " ! videoconvert ! video/x-raw,format=GRAY8 ! appsink"])
def test_dms_run_with_gstreamer_pipeline_finds_open_eyes(run_installed, tmp_path, front, pipeline_suffix):
    cv2.imwrite(str(tmp_path / "face.jpg"), front)
    pipeline = (
        f"filesrc location={tmp_path}/face.jpg ! jpegdec ! imagefreeze is-live=true num-buffers=30{pipeline_suffix}"
    )
    result = run_installed("dms", "run", pipeline, "--jsonl", "-")
    assert {max(record["face"]["eyes_closed"]) < 0.5 for record in parse_records(result.stdout)} == {True}, (
        result.stderr
    )


@pytest.mark.parametrize("board", [scenes.CHESSBOARD, scenes.CHARUCO], ids=lambda board: board.kind)
@pytest.mark.parametrize("lens", [scenes.PINHOLE, scenes.FISHEYE], ids=["pinhole", "fisheye"])
def test_intrinsics_with_system_opencv_recovers_the_lens(run_installed, tmp_path, lens, board):
    directory = scenes.render_directory(tmp_path / "views", lens, board, 15)
    result = run_installed(
        "dms-calibrate", "intrinsics", directory, "--board", board.name, "--out", tmp_path / "cab.yaml"
    )
    assert result.returncode == 0, result.stderr
    camera = read_profile(tmp_path / "cab.yaml").camera
    assert camera.fisheye == lens.fisheye
    assert camera.matrix == pytest.approx(lens.camera.matrix, abs=1.5)


def test_wizard_names_missing_extra_and_runs_once_it_is_installed(run_installed, tmp_path):
    video = scenes.write_moving_board_video(tmp_path / "board.avi", scenes.PINHOLE, scenes.CHARUCO, 8)
    assert 'pip install ".[calibration]"' in run_installed("dms-calibrate", "wizard", video).stderr
    assert run_installed("pip", "install", "flask", "reportlab", "waitress").returncode == 0
    assert run_installed("dms-calibrate", "board", "--out", tmp_path / "board.pdf").returncode == 0
    program = run_installed("python", "-c", "import sys; print(sys.prefix)").stdout.strip() + "/bin/dms-calibrate"
    with serve_wizard(video, tmp_path / "cab.yaml", program=[program]) as (_, url):
        assert b"Print a board" in urlopen(url).read()
        assert urlopen(f"{url}static/steps.js").status == 200
        request_state(url, action="go", step="lens")
        wait_until(lambda: request_state(url)["lens"]["quality"], "the first lens solution")
        assert request_state(url, action="save")["file"]["saved"]
    assert read_profile(tmp_path / "cab.yaml").camera.matrix[0, 0] == pytest.approx(scenes.PINHOLE.focal_px, rel=0.02)


@pytest.mark.parametrize("command", read_console_scripts())
def test_command_with_system_opencv_prints_help(run_installed, command):
    assert run_installed(command, "--help").stdout.startswith(f"usage: {command}")
