"""`dms-export engine`: builds the TensorRT engines ahead of time, instead of at the first start."""

from pathlib import Path

from edge.autotune.selection import get_probe_results
from edge.bundle.manifest import load_bundle
from edge.errors import DmsError
from edge.system.cache import get_cache_directory


def build_engines(bundle_directory: Path | None) -> None:
    """Build and probe every engine of the bundle in `bundle_directory`, or of the default bundle if that is None."""
    # A start with `driver_change` enabled has its own cached probe results, but uses the same engines.
    for with_identity in (False, True):
        bundle = load_bundle(bundle_directory, quiet=with_identity, identity=with_identity)
        results = get_probe_results(bundle, "tensorrt", ignore_cache=True)
    for result in results:
        status = "failed" if result.fault else f"{result.time_ms:.2f} ms"
        print(f"{result.role:<11}{result.precision:<6}{status}")
    for model in bundle.models:
        if all(result.fault for result in results if result.role == model.role):
            raise DmsError(f"every TensorRT engine of the {model.role} network failed. See the messages above.")
    print(f"The engines are in {get_cache_directory() / 'engines'}")
