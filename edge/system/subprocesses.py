"""Helpers for running Python code in a subprocess."""

import sys


def build_python_command(code: str, *arguments: str) -> list[str]:
    """Return a command that runs `code` with `sys` imported and `arguments` in `sys.argv[1:]`.

    The subprocess uses this process's `sys.path`, so that files in the working directory cannot shadow its imports.
    """
    return [sys.executable, "-c", f"import sys; sys.path[:] = {list(map(str, sys.path))!r}\n{code}", *arguments]


def get_last_line(output: str) -> str:
    return output.strip().rpartition("\n")[2]
