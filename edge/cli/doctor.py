"""`dms doctor`: checks this machine, and suggests a fix for each problem.

Third-party libraries are imported only in subprocesses, because a broken one can abort the interpreter.
"""

import grp
import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from edge.errors import DmsError
from edge.system.hardware import FILESYSTEM_ROOT, HardwareInfo, read_board, read_system_file
from edge.system.subprocesses import build_python_command, get_last_line
from edge.system.xdg import get_xdg_directory

_TIMEOUT_S = 120
_SYSTEM_OPENCV_REMEDY = "Use the system's OpenCV, as docs/devices.md describes."
_OPENCV_WHEELS = ("opencv-python", "opencv-python-headless", "opencv-contrib-python", "opencv-contrib-python-headless")
_GPU_NODES = ("dev/nvidiactl", "dev/nvidia0", "dev/nvmap", "dev/nvhost-ctrl-gpu", "dev/nvgpu/igpu0/ctrl")
# A Raspberry Pi also lists its codecs and image processor as video devices.
_NON_CAMERA_PATTERN = re.compile(r"bcm2835-(codec|isp)|pispbe|rpivid|rpi-hevc")
_CSI_CAMERA_PATTERN = re.compile(r"vi-output|unicam|rp1-cfe")


class Diagnostic(NamedTuple):
    subject: str
    detail: str
    remedy: str = ""  # empty unless this is a problem


class _CommandResult(NamedTuple):
    succeeded: bool
    text: str  # the last line of standard output on success, and of standard error on failure


def print_report(bundle_path: Path | None = None, root: Path = FILESYSTEM_ROOT) -> None:
    """Print each diagnostic as it completes, then raise `DmsError` if any is a problem."""
    problem_count = 0
    for subject, detail, remedy in run_checks(bundle_path, root):
        print(f"{'PROBLEM' if remedy else 'ok':<8}{subject:<14}{detail}", flush=True)
        if remedy:
            print(f"{'':<22}Fix: {remedy}", flush=True)
            problem_count += 1
    if problem_count:
        noun = "problem" if problem_count == 1 else "problems"
        raise DmsError(f"found {problem_count} {noun}. See the suggested fixes above.")


def run_checks(bundle_path: Path | None = None, root: Path = FILESYSTEM_ROOT) -> Iterator[Diagnostic]:
    """Check the libraries, the bundle at `bundle_path`, and the hardware that /sys and /dev under `root` describe."""
    board = read_board(root)
    yield from _check_platform(board)
    library_diagnostics = list(_check_libraries(board))
    yield from library_diagnostics
    if not any(diagnostic.remedy for diagnostic in library_diagnostics):
        yield _check_models(bundle_path)
    yield from _check_gpu(board, root)
    cameras = list(_find_camera_nodes(root))
    yield from _check_gstreamer(board, is_required=any(_CSI_CAMERA_PATTERN.match(name) for _, name in cameras))
    for node, name in cameras:
        yield _check_camera(node, name, root)
    if not cameras:
        yield Diagnostic("Camera", "none. Files and streams need none; for a CSI camera, check its cable and overlay")
    yield _check_cache()


def _check_platform(board: HardwareInfo) -> Iterator[Diagnostic]:
    yield Diagnostic("Board", f"{board.model or 'a PC'}, {platform.machine()}")
    dot_product = "with" if board.has_int8_dot_product else "without"
    yield Diagnostic("CPU", f"{board.cpu}, {os.cpu_count()} cores, {dot_product} INT8 dot products")
    if board.l4t:
        remedy = "Upgrade to JetPack 6.1 or later, for TensorRT 10.3. Until then, use --backend onnxruntime."
        detail = f"{board.jetpack} (L4T {'.'.join(map(str, board.l4t))})"
        yield Diagnostic("JetPack", detail, remedy if board.l4t < (36, 4) else "")
    remedy = "Install a 64-bit system: ONNX Runtime has no 32-bit wheels."
    yield Diagnostic("Python", f"{platform.python_version()}, {sys.executable}", "" if sys.maxsize > 2**32 else remedy)
    yield Diagnostic("edge-dms", _get_distribution_version("edge-dms") or "not installed; running from a checkout")


def _check_libraries(board: HardwareInfo) -> Iterator[Diagnostic]:
    numpy = _query_module_version("numpy")
    requirement = '"numpy<2"' if board.model else "numpy"  # a board's system OpenCV is built for numpy 1
    yield Diagnostic("numpy", numpy.text, "" if numpy.succeeded else f"pip install --force-reinstall {requirement}")

    yield _check_opencv(board)

    runtime = _query_module_version("onnxruntime")
    # 1.21 aborts when a Jetson's power mode has cores offline, and 1.22 can fail to import on an Orin.
    needs_upgrade = not runtime.succeeded or (board.l4t and runtime.text.startswith(("1.21.", "1.22.")))
    yield Diagnostic("ONNX Runtime", runtime.text, 'pip install --upgrade "onnxruntime>=1.23"' if needs_upgrade else "")


def _check_opencv(board: HardwareInfo) -> Diagnostic:
    wheels = list(filter(_get_distribution_version, _OPENCV_WHEELS))
    if len(wheels) > 1:
        remedy = f"Only one package may provide cv2: pip uninstall {' '.join(wheels)}, then reinstall one of them."
        return Diagnostic("OpenCV", f"{' and '.join(wheels)} are both installed", remedy)
    opencv = _query_module_version("cv2")
    if opencv.succeeded:
        return Diagnostic("OpenCV", f"{opencv.text}, from {wheels[0] if wheels else 'the system'}")
    if re.search("numpy|_ARRAY_API", opencv.text):
        return Diagnostic("OpenCV", opencv.text, 'This OpenCV was built for numpy 1: pip install "numpy<2"')
    uninstall_step = f"pip uninstall {wheels[0]}. Then: " if wheels else ""
    install_step = _SYSTEM_OPENCV_REMEDY if board.model else "pip install opencv-python-headless"
    return Diagnostic("OpenCV", opencv.text, uninstall_step + install_step)


def _check_models(bundle_path: Path | None) -> Diagnostic:
    code = "from edge.cli.doctor import describe_models; print(describe_models(*sys.argv[1:]))"
    result = _run_python(code, *([str(bundle_path)] if bundle_path else []))
    remedy = "Copy or export the bundle again." if bundle_path else "Reinstall edge-dms."
    return Diagnostic("Models", result.text.removeprefix("edge.errors.DmsError: "), "" if result.succeeded else remedy)


def describe_models(bundle_path: str | None = None) -> str:
    """Open the bundle at `bundle_path`, verify every checksum, and list its variants. This runs in a subprocess."""
    from edge.bundle.manifest import load_bundle
    from edge.tracking.tracker import FaceTracker

    FaceTracker(models=bundle_path, backend="onnxruntime", precision="fp32").close()
    models = load_bundle(Path(bundle_path) if bundle_path else None).models
    for model in models:
        for variant in model.variants:
            model.read_graph(variant)
    return "; ".join(" ".join([model.role, *model.variants]) for model in models)


def _check_gpu(board: HardwareInfo, root: Path) -> Iterator[Diagnostic]:
    tensorrt = _query_module_version("tensorrt")
    if not tensorrt.succeeded and not board.l4t:
        if "No module named 'tensorrt'" in tensorrt.text:
            yield Diagnostic("TensorRT", "not installed, so the CPU is used")
        else:
            yield Diagnostic("TensorRT", tensorrt.text, "pip install --force-reinstall tensorrt, or uninstall it")
        return
    remedy = "sudo apt install python3-libnvinfer, and create the environment with --system-site-packages"
    yield Diagnostic("TensorRT", tensorrt.text, "" if tensorrt.succeeded else remedy)
    pycuda = _run_python("import pycuda.driver; print(pycuda.VERSION_TEXT)")
    remedy = 'PATH=/usr/local/cuda/bin:$PATH pip install "pycuda>=2025.1.2", which compiles for several minutes'
    yield Diagnostic("pycuda", pycuda.text, "" if pycuda.succeeded else remedy)
    denied_nodes = [node for name in _GPU_NODES if (node := root / name).exists() and not _is_accessible(node)]
    if denied_nodes:
        yield Diagnostic("GPU", f"no permission to use {denied_nodes[0]}", _build_permission_remedy(denied_nodes[0]))
    elif tensorrt.succeeded and pycuda.succeeded:
        gpu = _run_python(
            "from edge.backends import open_backend; open_backend('tensorrt').close()\n"
            "import pycuda.driver; print(pycuda.driver.Device(0).name())"
        )
        remedy = "Use TensorRT 10.3 or later with the NVIDIA driver it was built for, or use --backend onnxruntime."
        detail = gpu.text.removeprefix("edge.backends.base.BackendError: ")
        yield Diagnostic("GPU", detail, "" if gpu.succeeded else remedy)


def _check_gstreamer(board: HardwareInfo, is_required: bool) -> Iterator[Diagnostic]:
    support = _run_python("import cv2; print(cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER))")
    if not support.succeeded:  # _check_opencv has reported this failure
        return
    if support.text != "True":
        detail = "not in this OpenCV, so pipelines and CSI cameras cannot be opened"
        yield Diagnostic("GStreamer", detail, _SYSTEM_OPENCV_REMEDY if is_required else "")
        return
    yield Diagnostic("GStreamer", "in OpenCV")
    if not is_required:
        return
    element = "nvarguscamerasrc" if board.l4t else "libcamerasrc"
    package = "nvidia-l4t-gstreamer" if board.l4t else "gstreamer1.0-libcamera"
    if not shutil.which("gst-inspect-1.0"):
        yield Diagnostic("GStreamer", f"cannot check for {element}", "sudo apt install gstreamer1.0-tools")
    elif _run_subprocess(["gst-inspect-1.0", element]).succeeded:
        yield Diagnostic("GStreamer", f"has {element}")
    else:
        remedy = f"sudo apt install {package}, then delete ~/.cache/gstreamer-1.0"
        yield Diagnostic("GStreamer", f"has no {element}, which a CSI camera needs", remedy)


def _find_camera_nodes(root: Path) -> Iterator[tuple[Path, str]]:
    """Yield the device node and the name of each camera."""
    for directory in sorted(root.glob("sys/class/video4linux/video*")):
        name = read_system_file(directory / "name")
        # A USB camera's nodes with an index above 0 carry only metadata.
        if read_system_file(directory / "index") in ("", "0") and not _NON_CAMERA_PATTERN.match(name):
            yield root / "dev" / directory.name, name


def _check_camera(node: Path, name: str, root: Path) -> Diagnostic:
    if not node.exists():
        remedy = "Pass the device to this container or service."
        return Diagnostic("Camera", f"{name} is connected, but {node} does not exist", remedy)
    if not _is_accessible(node):
        return Diagnostic("Camera", f"no permission to use {node} ({name})", _build_permission_remedy(node))
    if _CSI_CAMERA_PATTERN.match(name):
        return Diagnostic("Camera", f"{name}: a CSI camera, so use the source jetson-csi or pi-libcamera, not {node}")
    # A node's number can change at the next boot, but these symlinks are stable.
    links = (link for link in sorted(root.glob("dev/v4l/by-*/*")) if link.resolve() == node.resolve())
    return Diagnostic("Camera", f"{name}: {next(links, node)}")


def _check_cache() -> Diagnostic:
    directory = get_xdg_directory("cache").absolute()
    # Before Python 3.14, Path.exists() raises if a parent is not searchable; os.path.exists() does not.
    existing_path = next(path for path in (directory, *directory.parents) if os.path.exists(path))  # noqa: PTH110
    if existing_path.is_dir() and os.access(existing_path, os.W_OK):
        return Diagnostic("Cache", str(directory))
    remedy = "Set XDG_CACHE_HOME to a writable directory."
    return Diagnostic("Cache", f"cannot write to {directory}, so every start is slow", remedy)


def _is_accessible(node: Path) -> bool:
    return os.access(node, os.R_OK | os.W_OK)


def _build_permission_remedy(node: Path) -> str:
    group = "video"
    with suppress(KeyError):
        # Never suggest the root group: a node that it owns needs a udev rule, and those rules grant video.
        group = grp.getgrgid(node.stat().st_gid).gr_name.replace("root", group)
    return f"sudo usermod -aG {group} $USER, then log in again"


def _get_distribution_version(distribution: str) -> str:
    """Return the version of `distribution`, or an empty string if it is not installed."""
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return ""


def _query_module_version(module: str) -> _CommandResult:
    return _run_python(f"import {module}; print({module}.__version__)")


def _run_python(code: str, *arguments: str) -> _CommandResult:
    return _run_subprocess(build_python_command(code, *arguments))


def _run_subprocess(command: list[str]) -> _CommandResult:
    try:
        process = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        return _CommandResult(False, f"timed out after {_TIMEOUT_S} s")
    if process.returncode < 0:
        return _CommandResult(False, f"crashed with signal {-process.returncode}")
    succeeded = process.returncode == 0
    return _CommandResult(succeeded, get_last_line(process.stdout if succeeded else process.stderr))
