"""Test environments that are downloaded once and cached: NVIDIA's bindings, an ARM system and JetPack's versions."""

import hashlib
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, SYSTEM_PYTHON, USER_CACHE

_ARM_PACKAGES = (
    "python3.11-minimal libpython3.11-minimal libpython3.11-stdlib libc6 zlib1g libexpat1 libstdc++6 libgcc-s1 "
    "libffi8 libssl3 libbz2-1.0 liblzma5"
)
_ARM_PLATFORMS = ("manylinux_2_28_aarch64", "manylinux_2_27_aarch64", "manylinux2014_aarch64")
_JETPACK_6_REQUIREMENTS = ("numpy==1.26.4", "opencv-python-headless==4.8.1.78", "onnxruntime==1.23.2")
# The symbols that the bindings link against. Stubs that return null suffice to import and inspect the bindings.
_NVINFER_SYMBOLS = (
    "createInferBuilder_INTERNAL createInferRefitter_INTERNAL createInferRuntime_INTERNAL createNvOnnxParser_INTERNAL "
    "createNvOnnxParserRefitter_INTERNAL getPluginRegistry getBuilderPluginRegistry getNvOnnxParserVersion "
    "initLibNvInferPlugins"
)
_BUILD_SCRIPT = """
import sys, tensorrt_rtx_libs, tensorrt_rtx_bindings as trt
from edge.backends.tensorrt_engines import BackendError, build_plan
for path in sys.argv[1:]:
    try:
        print(build_plan(trt, open(path, "rb").read(), "no GPU") and "built")
    except BackendError as error:
        print(repr(error))
"""


def run_checked(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, f"{command}\n{result.stdout[-4000:]}\n{result.stderr[-4000:]}"
    return result.stdout


def require_programs(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"needs {', '.join(missing)}")


def get_cached_directory(name, populate, *arguments):
    """Return a cached directory for `name` and `arguments`. `populate(directory, *arguments)` fills it if it is new."""
    directory = USER_CACHE / "edge-dms-tests" / f"{name}-{hashlib.sha256(repr(arguments).encode()).hexdigest()[:8]}"
    if not (directory / "complete").exists():
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(parents=True)
        populate(directory, *arguments)
        (directory / "complete").touch()
    return directory


def run_pip(python, command, *arguments):
    """Run pip for the interpreter `python`, which determines the environment markers regardless of --python-version."""
    run_checked(sys.executable, "-m", "pip", "--python", python, command, "--only-binary=:all:", *arguments)


def install_packages(directory, *requirements, python=sys.executable):
    run_pip(python, "install", "--no-compile", "--target", directory, *requirements)


def copy_source(directory):
    """Copy the checkout to `directory` without its build outputs. The build backend reads .gitignore."""
    ignored = (".git", ".venv*", ".*_cache", ".hypothesis", "runs", "build", "dist", "*.egg-info", "__pycache__")
    return shutil.copytree(ROOT, directory, ignore=shutil.ignore_patterns(*ignored))


def build_wheel(directory):
    source = copy_source(directory / "source")
    run_checked(sys.executable, "-m", "pip", "wheel", "--no-deps", source, cwd=directory)
    shutil.rmtree(source)
    return next(directory.glob("*.whl"))


def get_tensorrt_bindings(version):
    """Return a directory with NVIDIA's bindings and stub libraries, for both PYTHONPATH and LD_LIBRARY_PATH.

    The bindings are for JetPack's Python, because TensorRT 10 has none for Python 3.14.
    """

    def populate(directory, version, symbols):
        install_packages(directory, "--no-deps", f"tensorrt-cu12-bindings=={version}", python=get_jetpack_6_python())
        code = "".join(f"void *{symbol}(void) {{ return 0; }}\n" for symbol in symbols.split())
        for library in ("nvinfer", "nvonnxparser", "nvinfer_plugin"):
            path = directory / f"lib{library}.so.{version.split('.')[0]}"
            run_checked("cc", "-shared", "-fPIC", "-x", "c", "-", "-o", path, input=code)
        (directory / "tensorrt.py").write_text(
            "from tensorrt_bindings import *\nfrom tensorrt_bindings import __version__\n"
        )

    require_programs("cc")
    return get_cached_directory("tensorrt", populate, version, _NVINFER_SYMBOLS)


def build_with_tensorrt_rtx(paths):
    """Return, for each ONNX file in `paths`, whether `build_plan` builds an engine with TensorRT for RTX.

    That product has the same ONNX parser and API as TensorRT, and its builder needs no GPU.
    """

    def populate(directory, version, _):
        install_packages(
            directory, "--no-deps", *(f"tensorrt-rtx-cu13-{part}=={version}" for part in ("libs", "bindings"))
        )

    if platform.machine() != "x86_64":
        pytest.skip("NVIDIA's wheels are x86-64")
    directory = get_cached_directory("tensorrt-rtx", populate, "1.7.1.116", sys.version_info[:2])
    output = run_checked(
        sys.executable, "-c", _BUILD_SCRIPT, *paths, env={**os.environ, "PYTHONPATH": f"{directory}:{ROOT}"}
    )
    return dict(zip(paths, (line == "built" for line in output.splitlines()), strict=True))


def get_arm_root():
    """Return a root directory that contains Debian's arm64 Python."""

    def populate(directory, packages):
        for name in ("lists/partial", "debs"):
            (directory / name).mkdir(parents=True)
        settings = {
            "APT::Architecture": "arm64",
            "APT::Architectures": "arm64",
            "Dir::State::Lists": directory / "lists",
            "Dir::State::status": "/dev/null",
            "Dir::Cache": directory / "debs",
        }
        apt = ["apt-get", *(f"-o{name}={value}" for name, value in settings.items())]
        run_checked(*apt, "update")
        run_checked(*apt, "download", *packages.split(), cwd=directory / "debs")
        for package in (directory / "debs").glob("*.deb"):
            run_checked("dpkg", "-x", package, directory / "root")
        for name in ("lists", "debs"):
            shutil.rmtree(directory / name)

    require_programs("qemu-aarch64-static", "apt-get", "dpkg")
    if "bookworm" not in Path("/etc/os-release").read_text():
        pytest.skip("needs Debian 12's arm64 packages")
    return get_cached_directory("arm64", populate, _ARM_PACKAGES) / "root"


def install_for_arm(wheel, directory):
    platforms = (f"--platform={tag}" for tag in _ARM_PLATFORMS)
    install_packages(directory, "--python-version=3.11", *platforms, wheel, python=SYSTEM_PYTHON)


def get_jetpack_6_python():
    """Return the path of a Python 3.10 interpreter that has JetPack 6's version of each library."""

    def populate(directory, *requirements):
        python = shutil.which("python3.10")
        if not python or subprocess.run([python, "-m", "venv", directory / "env"], capture_output=True).returncode:
            shutil.rmtree(directory / "env", ignore_errors=True)
            require_programs("micromamba")
            run_checked(
                "micromamba",
                "create",
                "--yes",
                "--prefix",
                directory / "env",
                "-c",
                "conda-forge",
                "python=3.10",
                "pip",
            )
        run_checked(directory / "env/bin/python", "-m", "pip", "install", *requirements)

    other_requirements = ("Jinja2", "msgspec", "PyYAML", "rich", "pytest", "hypothesis", "onnx", "onnxslim")
    return get_cached_directory("jetpack-6", populate, *_JETPACK_6_REQUIREMENTS, *other_requirements) / "env/bin/python"
