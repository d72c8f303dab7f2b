"""Checksums of the files and the code that cached tracking depends on."""

import ast
import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path


def hash_file(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def hash_sources(directory: Path, excluded_names: Iterable[str] = ()) -> str:
    """Return a checksum of the code under `directory`. Comments, docstrings and formatting of Python do not affect it.

    `excluded_names` are files or directories, relative to `directory`.
    """
    excluded_paths = [directory / name for name in excluded_names]
    digest = hashlib.sha256()
    for path in sorted(directory.rglob("[!.]*")):
        if path.is_file() and "__pycache__" not in path.parts and not any(map(path.is_relative_to, excluded_paths)):
            content = hash_python_file(path) if path.suffix == ".py" else hash_file(path)
            digest.update(f"{path.relative_to(directory).as_posix()} {content}\n".encode())
    return digest.hexdigest()


def hash_python_file(path: Path) -> str:
    return hashlib.sha256("\n".join(_iter_tokens(ast.parse(path.read_bytes()))).encode()).hexdigest()


def _iter_tokens(node: object) -> Iterator[str]:
    """Serialize a syntax tree. Unlike `ast.dump`, this omits the empty fields that each Python version adds."""
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):  # a docstring
        return
    if isinstance(node, list):
        for child in node:
            yield from _iter_tokens(child)
    elif isinstance(node, ast.AST):
        yield type(node).__name__
        for name, value in ast.iter_fields(node):
            if value is not None and value != []:
                yield name
                yield from _iter_tokens(value)
        yield ")"
    else:
        yield repr(node)
