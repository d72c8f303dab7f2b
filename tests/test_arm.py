"""Runs the built wheel with the real aarch64 dependencies under qemu, which checks results but not speed."""

import os
import platform
import shutil

import numpy as np
import pytest

from tests import environments
from tests.support import DATA_DIRECTORY, PORTRAIT_CLIP, needs_data, needs_ffmpeg, parse_records, run_dms, run_ffmpeg

pytestmark = [
    pytest.mark.slow,
    needs_ffmpeg,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="compares with x86"),
]

# The part number and features of a Pi 5's core, which has INT8 dot products like an Orin's, and of a Pi 4's.
CORES = {
    "cortex-a76": ("0xd0b", "fp asimd evtstrm aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm asimddp"),
    "cortex-a72": ("0xd08", "fp asimd evtstrm crc32 cpuid"),
}
FRAME_COUNT = 30


@pytest.fixture(scope="module")
def site_packages(wheel, tmp_path_factory):
    environments.get_arm_root()
    directory = tmp_path_factory.mktemp("packages")
    environments.install_for_arm(wheel, directory)
    return directory


@pytest.fixture(scope="module", params=CORES)
def run_arm_python(request, site_packages, tmp_path_factory):
    root = shutil.copytree(environments.get_arm_root(), tmp_path_factory.mktemp("arm") / "root", symlinks=True)
    part_number, features = CORES[request.param]
    cpu_info = f"Features\t: {features}\nCPU implementer\t: 0x41\nCPU architecture: 8\nCPU variant\t: 0x0\n"
    cpu_info += f"CPU part\t: {part_number}\n"
    (root / "proc").mkdir()
    # ONNX Runtime for ARM crashes on import if it reads the host's x86 /proc/cpuinfo.
    (root / "proc/cpuinfo").write_text(
        "".join(f"processor\t: {index}\n{cpu_info}CPU revision\t: 1\n\n" for index in range(os.cpu_count()))
    )
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("OPENBLAS", "PYTHON"))}
    environment |= {"PYTHONHOME": str(root / "usr"), "PYTHONPATH": str(site_packages)}
    qemu = ("qemu-aarch64-static", "-cpu", request.param, "-L", root, root / "usr/bin/python3.11")
    return lambda *arguments: environments.run_checked(*qemu, *arguments, env=environment, cwd=root)


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(DATA_DIRECTORY / "video/cabin_glances.avi", marks=needs_data, id="in-car"),
        pytest.param(PORTRAIT_CLIP, id="portrait"),
    ],
)
def clip(request, tmp_path_factory):
    """A clip of every fourth frame, so that the few frames that can be emulated in time contain motion."""
    path = tmp_path_factory.mktemp("clip") / "clip.mkv"
    run_ffmpeg("-i", request.param, "-vf", "framestep=4", "-frames:v", FRAME_COUNT, "-an", "-c:v", "ffv1", path)
    return path


def test_emulated_python_is_aarch64_and_imports_the_wheel(run_arm_python, site_packages):
    code = "import platform, edge, onnxruntime; print(platform.machine(), edge.__file__)"
    machine, package_path = run_arm_python("-c", code).split()
    assert machine == "aarch64"
    assert package_path == str(site_packages / "edge/__init__.py")


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_dms_run_on_arm_matches_x86(run_arm_python, clip, precision):
    command = ("run", clip, "--backend", "onnxruntime", "--precision", precision, "--filter", "none", "--jsonl", "-")
    arm_faces, x86_faces = (
        [record["face"] for record in parse_records(text)]
        for text in (run_arm_python("-m", "edge", *command), run_dms(*command).stdout)
    )
    assert len(arm_faces) == FRAME_COUNT
    pairs = list(zip(arm_faces, x86_faces, strict=True))
    distance_px = np.mean(
        [np.linalg.norm(np.subtract(arm["landmarks"], x86["landmarks"]), axis=1) for arm, x86 in pairs]
    )
    angle_errors_deg = np.mean(
        [[abs(arm[key] - x86[key]) for key in ("yaw_deg", "pitch_deg", "roll_deg")] for arm, x86 in pairs], axis=0
    )
    print(f"{distance_px:.3f} px; {angle_errors_deg.round(3)}°")
    assert distance_px < 0.5
    assert angle_errors_deg.max() < 0.5
