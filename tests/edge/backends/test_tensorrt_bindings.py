"""Compares the tensorrt double with NVIDIA's bindings. The double defines exactly the API that the backend uses."""

import enum
import inspect
import json
import os
import platform
import re
from typing import NamedTuple

import pytest

from edge.bundle.manifest import load_bundle
from tests import environments
from tests.support import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.skipif(platform.machine() != "x86_64", reason="NVIDIA's wheels are x86-64")]

VERSIONS = ["10.3.0", "10.16.1.11", "11.5.0.63"]
EQUIVALENT_TYPES = {"bytes": ("buffer", "Buffer"), "int": ("int", "SupportsInt")}
DESCRIBE_MEMBERS_SCRIPT = """
import functools, inspect, json, sys, tensorrt
def describe_member(name):
    member = functools.reduce(lambda owner, part: getattr(owner, part, None), name.split("."), tensorrt)
    if inspect.isfunction(member):
        return f"{name}{inspect.signature(member)}"
    if hasattr(member, "__int__") and not callable(member):
        return int(member)
    return None if member is None else member.__doc__ or ""
print(json.dumps({name: describe_member(name) for name in sys.argv[1:]}))
"""


class BindingParameter(NamedTuple):
    name: str
    type_name: str | None
    has_default: bool


def run_with_bindings(version, *arguments):
    directory = environments.get_tensorrt_bindings(version)
    environment = {**os.environ, "PYTHONPATH": f"{directory}:{ROOT}", "LD_LIBRARY_PATH": str(directory)}
    return environments.run_checked(environments.get_jetpack_6_python(), *arguments, env=environment)


def iter_public_members(owner, prefix=""):
    for name, member in vars(owner).items():
        if inspect.ismodule(member) or (name.startswith("_") and name != "__init__"):
            continue
        yield prefix + name, member
        if isinstance(member, enum.EnumMeta):
            yield from ((f"{prefix}{name}.{value.name}", value) for value in member)
        elif inspect.isclass(member):
            yield from iter_public_members(member, f"{prefix}{name}.")


def parse_overloads(name, docstring):
    """Yield the parameters of each overload of `name`, from the signatures that pybind11 writes into `docstring`."""
    for text in re.findall(rf"^(?:\d\. )?{name}\((\w.*?)\)(?: ->|$)", docstring, re.MULTILINE):
        matches = (re.match(r"(\w+)(?:: ([\w.]+))?( = )?", parameter) for parameter in text.split(", "))
        yield [BindingParameter(match[1], match[2], bool(match[3])) for match in matches]


def is_compatible(overload, double_parameters):
    """Return whether NVIDIA's `overload` accepts a call with the double's parameters."""
    if len(double_parameters) > len(overload):
        return False
    if not all(parameter.has_default for parameter in overload[len(double_parameters) :]):
        return False
    for real, double in zip(overload, double_parameters, strict=False):
        if real.name != double.name:
            return False
        if real.type_name and double.annotation is not double.empty:
            declared_type = double.annotation.__name__
            if real.type_name.split(".")[-1] not in EQUIVALENT_TYPES.get(declared_type, (declared_type,)):
                return False
    return True


@pytest.mark.parametrize("version", VERSIONS)
def test_double_names_and_signatures_exist_in_real_bindings(gpu, version):
    gpu.reinstall(version=version)
    import tensorrt

    double_members = dict(iter_public_members(tensorrt))
    assert {"IExecutionContext.execute_async_v3", "ILogger.Severity.ERROR", "ICudaEngine.num_io_tensors"} < set(
        double_members
    )
    real_members = json.loads(run_with_bindings(version, "-c", DESCRIBE_MEMBERS_SCRIPT, *double_members))
    assert [name for name in double_members if real_members[name] is None] == []
    for name, member in double_members.items():
        if inspect.isfunction(member):
            parameters = list(inspect.signature(member).parameters.values())
            assert any(
                is_compatible(overload, parameters)
                for overload in parse_overloads(name.split(".")[-1], real_members[name])
            ), name
    flag = "NetworkDefinitionCreationFlag.STRONGLY_TYPED"
    assert real_members[flag] == int(double_members[flag])


@pytest.mark.parametrize("version", VERSIONS)
def test_engine_store_with_real_bindings_and_null_runtime_reports_logged_error(version):
    code = """
import tensorrt as trt
from edge.backends import tensorrt_engines
trt.ILogger.log(tensorrt_engines._get_logger(trt), trt.ILogger.Severity.ERROR, "no\\ndriver")
try:
    tensorrt_engines.EngineStore(trt, "gpu")
except tensorrt_engines.BackendError as error:
    print(error)
"""
    assert run_with_bindings(version, "-c", code) == "TensorRT cannot initialize: no driver\n"


def test_real_builder_accepts_bundled_graphs_except_onnxruntime_int8():
    is_buildable_by_path = {
        str(model.get_path(variant)): variant != "int8" for model in load_bundle().models for variant in model.variants
    }
    assert len(is_buildable_by_path) == 12
    assert environments.build_with_tensorrt_rtx(is_buildable_by_path) == is_buildable_by_path
