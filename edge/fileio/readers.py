"""Size-limited file readers, whose errors give the path and a remedy."""

import itertools
import math
from pathlib import Path
from typing import TypeVar

import msgspec
import yaml

from edge.errors import DmsError

MAX_YAML_BYTES = 1 << 20
_MAX_YAML_VALUES = 1_000_000
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".pgm", ".ppm")
VIDEO_SUFFIXES = (".avi", ".mkv", ".mov", ".mp4", ".mpg", ".ts", ".webm")

T = TypeVar("T")


def read_bytes(path: Path, max_bytes: int) -> bytes:
    try:
        if path.stat().st_size > max_bytes:
            raise DmsError(f"{path} exceeds the size limit of {max_bytes >> 20} MB. Check that it is the correct file.")
        return path.read_bytes()
    except OSError as error:
        raise DmsError(f"{path}: {error.strerror}. Check the path and its permissions.") from None


def read_text(path: Path, max_bytes: int) -> str:
    try:
        return read_bytes(path, max_bytes).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise DmsError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def read_yaml(path: Path) -> object:
    return parse_yaml(read_text(path, MAX_YAML_BYTES), path)


def parse_yaml(text: str, path: Path) -> object:
    try:
        root = (loader := yaml.SafeLoader(text)).get_single_node()
        if root and _count_values(root, {}) > _MAX_YAML_VALUES:
            raise DmsError(f"{path}: its aliases expand to over {_MAX_YAML_VALUES:,} values. Use fewer aliases.")
        return root and loader.construct_document(root)
    except (yaml.YAMLError, RecursionError, ValueError, LookupError, AttributeError) as error:
        reason = " ".join(str(error).replace('in "<unicode string>",', "at").split())
        raise DmsError(f"{path} is not valid YAML: {reason}. Fix that line; use spaces, not tabs.") from None


def _count_values(node: yaml.Node, counts: dict[yaml.Node, float]) -> float:
    """Count the values under `node` with every alias expanded. `counts` memoizes the results."""
    if node not in counts:
        counts[node] = math.inf  # the result for a node that contains itself
        children = itertools.chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value
        is_scalar = isinstance(node, yaml.ScalarNode)
        counts[node] = 1 if is_scalar else 1 + sum(_count_values(child, counts) for child in children)
    return min(counts[node], _MAX_YAML_VALUES + 1)


def validate_content(content: object, schema: type[T], path: Path, remedy: str) -> T:
    """Convert the parsed `content` of `path` to `schema`. An error message ends with `remedy`.

    The conversion is not strict, because YAML 1.1 parses 1e-5 as a string.
    """
    try:
        return msgspec.convert(content, schema, strict=False)
    except msgspec.ValidationError as error:
        raise DmsError(f"{path}: {error}. {remedy}") from None
