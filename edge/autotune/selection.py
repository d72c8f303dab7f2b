"""Selects each network's backend and precision: the requested ones, or the fastest whose outputs are correct."""

import importlib.util
import logging
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Final, Literal, TypeVar, cast

import msgspec

from edge.backends import BACKENDS, MAX_THREADS, BackendName
from edge.bundle.manifest import Bundle, Model, NetworkEntry
from edge.bundle.sessions import PRECISIONS, REFERENCE_CONFIG, Precision, RuntimeConfig, SessionFactory
from edge.errors import DmsError
from edge.perception.face_finder import FaceFinder
from edge.system import cache
from edge.system.hardware import read_board
from edge.system.subprocesses import build_python_command, get_last_line

log = logging.getLogger(__name__)

AUTO: Final = "auto"
BackendOption = Literal["auto", BackendName]
PrecisionOption = Literal["auto", Precision]

# The exit status of a probe that failed before it ran any precision.
STARTUP_FAILURE_STATUS = 3

_PROBE_TIMEOUT_S = 1800  # long enough for a Jetson to build all its engines
_MIN_SPEEDUP = 1.05  # a smaller difference is within the timing noise
_BACKEND_MODULES = {"onnxruntime": ("onnxruntime",), "tensorrt": ("tensorrt", "pycuda")}

T = TypeVar("T")


class ProbeResult(msgspec.Struct, forbid_unknown_fields=True):
    """The median run time of one network in one configuration, or in `fault` the reason why it is unusable.

    The field names are the cache's format. Unknown fields are rejected, because a fault that is stored under
    another name would otherwise decode as a success.
    """

    role: str
    backend: BackendName
    precision: Precision
    time_ms: float = 0.0
    fault: str = ""


class _ProbeStartupError(DmsError):
    """The probe's process or its backend did not start. This result is never cached."""


def open_selected_backends(
    bundle: Bundle, backend: str, precision: str, thread_count: int
) -> tuple[SessionFactory, FaceFinder]:
    """Validate the user's options, and open the networks of `bundle` in the selected configurations.

    If `backend` is "auto" and the selected GPU fails to open, fall back to the CPU.
    """
    for option, value, names in (("backend", backend, BACKENDS), ("precision", precision, PRECISIONS)):
        if value not in (AUTO, *names):
            raise DmsError(f"invalid {option} {value!r}; expected one of: {', '.join((AUTO, *names))}.")
    if not isinstance(thread_count, int) or not 1 <= thread_count <= MAX_THREADS:
        raise DmsError(f"threads is {thread_count!r}; expected an integer between 1 and {MAX_THREADS}.")
    precision = cast(PrecisionOption, precision)
    configs = select_runtime_configs(bundle, cast(BackendOption, backend), precision)
    try:
        return _open_networks(bundle, configs, thread_count)
    except DmsError as error:
        if backend != AUTO or all(config.backend == REFERENCE_CONFIG.backend for config in configs.values()):
            raise
        log.warning("the GPU has stopped working, so the CPU is used: %s", error)
        return _open_networks(bundle, select_runtime_configs(bundle, REFERENCE_CONFIG.backend, precision), thread_count)


def select_runtime_configs(
    bundle: Bundle, backend: BackendOption, precision: PrecisionOption
) -> dict[str, RuntimeConfig]:
    """Return the fastest working configuration that `backend` and `precision` allow, for each role of `bundle`."""
    backends = list_installed_backends() if backend == AUTO else [backend]
    candidates = {model.role: _list_candidates(model, backends, precision) for model in bundle.models}
    results: list[ProbeResult] = []
    for name in backends:
        backend_candidates = {
            role: [config for config in configs if config.backend == name] for role, configs in candidates.items()
        }
        used_precisions = {config.precision for configs in backend_candidates.values() for config in configs}
        highest_precision_results = [
            ProbeResult(role, *configs[0]) for role, configs in backend_candidates.items() if configs
        ]
        # `dms-export` has validated the outputs on the CPU. Those on a GPU can be validated only on the device.
        if name == REFERENCE_CONFIG.backend and all(len(configs) == 1 for configs in candidates.values()):
            results += highest_precision_results
            continue
        try:
            results += get_probe_results(bundle, name, sorted(used_precisions, key=PRECISIONS.index))
        except _ProbeStartupError as error:
            if name == REFERENCE_CONFIG.backend:
                log.warning("cannot compare precisions, so the highest precision is used: %s", error)
                results += highest_precision_results
            elif name == backend:
                raise
            else:
                log.warning("%s", error)
    return {role: _select_config(role, configs, results) for role, configs in candidates.items()}


def get_probe_results(
    bundle: Bundle, backend: BackendName, precisions: Sequence[Precision] = PRECISIONS, ignore_cache: bool = False
) -> list[ProbeResult]:
    """Return the result of each network of `bundle` at each of `precisions` on `backend`, and log the faults.

    The probe runs only if the cache has no usable results, or if `ignore_cache` is true.
    """
    files = [(model.role, model.entry.files) for model in bundle.models]
    fingerprints = [_get_module_fingerprint(module) for module in ("edge", *_BACKEND_MODULES[backend])]
    path = cache.get_entry_path("trials", backend, list(precisions), files, fingerprints, read_board())
    results = [] if ignore_cache else _read_cached_results(path)
    # A network that failed at every precision is probed again, because the cause may have been temporary,
    # such as a shortage of GPU memory at boot.
    working_roles = {result.role for result in results if not result.fault}
    if not results or working_roles != {result.role for result in results}:
        for model in bundle.models:  # a corrupt file must raise an error, and not be cached as a backend fault
            for variant in model.variants:
                model.read_graph(variant)
        duration_note = ", which builds engines and can take minutes" if backend == "tensorrt" else ""
        log.info("checking and timing these models on %s%s; the result is cached", backend, duration_note)
        results = _run_probe(bundle, backend, precisions)
        cache.write_entry(path, msgspec.json.encode(results))
    for result in results:
        if result.fault:
            log.warning("%s on %s %s is excluded: %s", result.role, result.backend, result.precision, result.fault)
    return results


def select_fastest(options: Sequence[T], get_time_ms: Callable[[T], float]) -> T | None:
    """Return the fastest of `options`, which are in order of preference, or None if there are none.

    A later option replaces an earlier one only if it is faster by more than the timing noise.
    """
    best = None
    for option in options:
        if best is None or get_time_ms(option) * _MIN_SPEEDUP < get_time_ms(best):
            best = option
    return best


def list_installed_backends() -> list[BackendName]:
    return [name for name in BACKENDS if _is_installed(name)]


def _is_installed(backend: BackendName) -> bool:
    missing_modules = [module for module in _BACKEND_MODULES[backend] if not _get_module_fingerprint(module)]
    if 0 < len(missing_modules) < len(_BACKEND_MODULES[backend]):  # JetPack ships TensorRT without pycuda
        log.info("%s is not used, because %s is not installed", backend, missing_modules[0])
    return backend == REFERENCE_CONFIG.backend or not missing_modules


def _open_networks(
    bundle: Bundle, configs: dict[str, RuntimeConfig], thread_count: int
) -> tuple[SessionFactory, FaceFinder]:
    sessions = SessionFactory(configs, thread_count)
    try:
        finder = FaceFinder(bundle, sessions.open)
    except BaseException:
        sessions.close()
        raise
    return sessions, finder


def _list_candidates(
    model: Model[NetworkEntry], backends: Sequence[BackendName], precision: PrecisionOption
) -> list[RuntimeConfig]:
    """Return the configurations of `model` that match `backends` and `precision`, in order of preference."""
    configs = (RuntimeConfig(backend, name) for backend in backends for name in PRECISIONS)
    available = [config for config in configs if config.variant in model.variants]
    if requested := [config for config in available if precision in (AUTO, config.precision)]:
        return requested
    log.warning("the bundle has no %s for its %s network, which therefore runs in fp32", precision, model.role)
    return [config for config in available if config.precision == "fp32"]


def _select_config(role: str, candidates: list[RuntimeConfig], results: list[ProbeResult]) -> RuntimeConfig:
    result_by_config = {
        RuntimeConfig(result.backend, result.precision): result for result in results if result.role == role
    }
    probed = [config for config in candidates if config in result_by_config]
    working = [config for config in probed if not result_by_config[config].fault]
    best = select_fastest(working, lambda config: result_by_config[config].time_ms)
    if best is None and REFERENCE_CONFIG not in candidates:
        reason = f"{probed[0]}: {result_by_config[probed[0]].fault.rstrip('.')}" if probed else "this machine"
        raise DmsError(f"the {role} network does not work on {reason}. Choose another --backend or --precision.")
    return best or REFERENCE_CONFIG


def _read_cached_results(path: Path) -> list[ProbeResult]:
    """Return the results cached at `path`, or an empty list if the entry is missing, corrupt or in another format."""
    try:
        return msgspec.json.decode(cache.read_entry(path) or b"[]", type=list[ProbeResult])
    except msgspec.DecodeError:
        return []


def _run_probe(bundle: Bundle, backend: BackendName, precisions: Sequence[Precision]) -> list[ProbeResult]:
    command = build_python_command(
        "from edge.autotune.probe import main; main(*sys.argv[1:])",
        str(bundle.directory),
        "identity" if bundle.identity else "",
        backend,
        *precisions,
    )
    try:
        process = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PROBE_TIMEOUT_S)
    except OSError as error:
        raise _ProbeStartupError(f"cannot start {sys.executable}: {error.strerror}. Specify --precision.") from None
    except subprocess.TimeoutExpired:
        fault = f"the probe timed out after {_PROBE_TIMEOUT_S} s"
    else:
        if process.returncode == 0:
            return msgspec.json.Decoder(ProbeResult).decode_lines(process.stdout)
        last_line = get_last_line(process.stderr.decode(errors="replace"))
        # `reason` must not be empty, because an empty `fault` means success.
        reason = last_line or f"the probe exited with status {process.returncode}"
        if process.returncode == STARTUP_FAILURE_STATUS:
            raise _ProbeStartupError(reason)
        fault = reason if process.returncode > 0 else f"the probe crashed with signal {-process.returncode}"
    if len(precisions) > 1:  # a crash or a CUDA fault ends the whole process, so retry each precision separately
        return [result for precision in precisions for result in _run_probe(bundle, backend, [precision])]
    return [ProbeResult(model.role, backend, precisions[0], fault=fault) for model in bundle.models]


def _get_module_fingerprint(module: str) -> tuple[str, int] | None:
    """Return the path and modification time of `module` without importing it, or None if it is not installed."""
    with suppress(OSError, ValueError):
        if (spec := importlib.util.find_spec(module)) and spec.origin:
            return spec.origin, Path(spec.origin).stat().st_mtime_ns
    return None
