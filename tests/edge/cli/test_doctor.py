import os
import re

import pytest

from edge.cli import doctor
from edge.system.hardware import read_board
from tests.support import ROOT, run_dms

ORIN_FILES = {
    "sys/firmware/devicetree/base/model": "NVIDIA Jetson Orin Nano Developer Kit\0",
    "etc/nv_tegra_release": "# R36 (release), REVISION: 4.3, GCID: 38968081, BOARD: generic, EABI: aarch64\n",
    "proc/cpuinfo": "model name\t: ARMv8 Processor rev 1 (v8l)\nFeatures\t: fp asimd asimddp\nCPU part\t: 0xd42\n",
    "sys/class/video4linux/video0/name": "vi-output, imx219 9-0010\n",
    "dev/video0": "",
}
PI_4_FILES = {
    "sys/firmware/devicetree/base/model": "Raspberry Pi 4 Model B Rev 1.4\0",
    "proc/cpuinfo": "processor\t: 0\nFeatures\t: fp asimd evtstrm crc32 cpuid\nCPU part\t: 0xd08\n",
    **{f"sys/class/video4linux/video{index}/name": "HD Webcam\n" for index in (0, 1)},
    **{f"sys/class/video4linux/video{index}/index": f"{index}\n" for index in (0, 1)},
    "sys/class/video4linux/video10/name": "bcm2835-codec-decode\n",
    **{f"dev/video{index}": "" for index in (0, 1, 10)},
}


def write_files(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)
    return root


def get_diagnostics(root, subject_pattern):
    return [
        diagnostic for diagnostic in doctor.run_checks(root=root) if re.fullmatch(subject_pattern, diagnostic.subject)
    ]


@pytest.fixture
def shadow_modules(tmp_path, monkeypatch):
    """A function that shadows modules in the doctor's subprocesses. Each keyword names a module and gives its code."""
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=":")
    return lambda **modules: write_files(tmp_path / "site", {f"{name}.py": code for name, code in modules.items()})


def test_read_board_on_orin_detects_cpu_and_jetpack(tmp_path):
    board = read_board(write_files(tmp_path, ORIN_FILES))
    assert board.cpu == "Cortex-A78AE"
    assert board.l4t == (36, 4, 3)
    assert board.jetpack == "6.1 or 6.2"
    assert board.has_int8_dot_product


def test_read_board_on_pi_4_detects_model_and_cpu(tmp_path):
    board = read_board(write_files(tmp_path, PI_4_FILES))
    assert board.model == "Raspberry Pi 4 Model B Rev 1.4"
    assert board.cpu == "Cortex-A72"
    assert board.l4t == ()
    assert not board.has_int8_dot_product


def test_read_board_without_system_files_reports_unknown_cpu(tmp_path):
    assert read_board(tmp_path).cpu == "unknown"


def test_doctor_on_this_machine_passes_the_basic_checks():
    result = run_dms("doctor")
    for subject in ("Board", "CPU", "Python", "numpy", "OpenCV", "ONNX Runtime", "Models", "Cache"):
        assert re.search(f"^ok +{subject} ", result.stdout, re.MULTILINE), result.stdout
    assert result.returncode == (1 if "PROBLEM" in result.stdout else 0)


def test_doctor_on_jetson_with_only_pip_packages_suggests_each_fix(tmp_path, shadow_modules):
    shadow_modules(
        tensorrt="raise ModuleNotFoundError(\"No module named 'tensorrt'\")",
        pycuda="",
        onnxruntime="__version__ = '1.21.0'",
        cv2="class videoio_registry: hasBackend = staticmethod(lambda _: False)\nCAP_GSTREAMER = __version__ = '4.12'",
    )
    jetpack_5_files = {"etc/nv_tegra_release": "# R35 (release), REVISION: 4.1, GCID: 33958178, BOARD: t186ref"}
    root = write_files(tmp_path / "root", ORIN_FILES | jetpack_5_files)
    remedies = {
        diagnostic.subject: diagnostic.remedy for diagnostic in doctor.run_checks(root=root) if diagnostic.remedy
    }
    assert set(remedies) == {"JetPack", "ONNX Runtime", "TensorRT", "pycuda", "GStreamer"}
    assert "--system-site-packages" in remedies["TensorRT"]


def test_doctor_with_usb_camera_reports_its_stable_path(tmp_path):
    root = write_files(tmp_path, PI_4_FILES)
    (root / "dev/v4l/by-id").mkdir(parents=True)
    (root / "dev/v4l/by-id/usb-cam-video-index0").symlink_to("../../video0")
    (camera,) = get_diagnostics(root, "Camera")
    assert camera.detail == f"HD Webcam: {root}/dev/v4l/by-id/usb-cam-video-index0"
    assert camera.remedy == ""


def test_doctor_without_permissions_suggests_group_and_cache_fixes(tmp_path, monkeypatch):
    root = write_files(tmp_path, PI_4_FILES)
    monkeypatch.setattr(os, "access", lambda *_: False)  # file modes do not restrict the root user
    camera, cache = get_diagnostics(root, "Camera|Cache")
    assert "usermod -aG" in camera.remedy
    assert "-aG root" not in camera.remedy
    assert "XDG_CACHE_HOME" in cache.remedy


@pytest.mark.parametrize(
    ("modules", "expected"),
    [
        ({"cv2": "raise ImportError('numpy.core.multiarray failed to import')"}, r'OpenCV .*\n.*pip install "numpy<2"'),
        ({"cv2": "raise ImportError('no libGL.so.1')"}, r"OpenCV .*libGL.*\n.*pip uninstall opencv.*headless"),
        ({"onnxruntime": "import os; os.abort()"}, r"ONNX Runtime +crashed with signal 6\n.*pip install"),
        ({"numpy": "raise ImportError('no numpy')"}, r"numpy .*no numpy\n.*pip install"),
        ({"msgspec": "raise ImportError('no msgspec')"}, r"Models .*no msgspec\n.*Reinstall edge-dms"),
    ],
)
def test_doctor_with_broken_library_starts_and_suggests_a_fix(shadow_modules, modules, expected):
    shadow_modules(**modules)
    result = run_dms("doctor")
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    assert re.search(f"PROBLEM +{expected}", result.stdout), result.stdout


@pytest.mark.parametrize("arguments", ["demo", "daemon --config cab.yaml"])
def test_dms_with_broken_library_refers_to_doctor(shadow_modules, arguments):
    shadow_modules(cv2="raise ImportError('numpy.core.multiarray failed to import')")
    result = run_dms(*arguments.split())
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert "dms doctor" in line


@pytest.mark.parametrize(
    ("settings", "expected_detail", "is_problem"),
    [("{}", "Orin", False), ('{"failing": ["init"]}', "CUDA: init failed", True)],
)
def test_doctor_with_tensorrt_initializes_the_gpu(tmp_path, monkeypatch, settings, expected_detail, is_problem):
    pytest.importorskip("onnxslim", reason="needs the [export] extra")
    monkeypatch.syspath_prepend(ROOT / "tests/doubles")
    monkeypatch.setenv("FAKE_GPU", settings)
    (gpu,) = get_diagnostics(tmp_path, "GPU")
    assert gpu.detail == expected_detail
    assert bool(gpu.remedy) == is_problem


def test_doctor_with_invalid_bundle_reports_a_problem(tmp_path):
    result = run_dms("doctor", "--models", tmp_path)
    assert re.search("PROBLEM Models .* is not a model bundle", result.stdout)
