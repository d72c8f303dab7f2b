"""The entry point that all commands share: `--version`, logging, and errors without tracebacks or credentials."""

import argparse
import glob
import io
import logging
import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr, suppress
from pathlib import Path
from typing import NoReturn

from edge import __version__
from edge.errors import DmsError
from edge.fileio.redaction import redact_credentials


class _RedactingHandler(logging.Handler):
    """Prints messages to standard error, with any credentials from the command-line `arguments` redacted."""

    def __init__(self, arguments: Sequence[str]) -> None:
        super().__init__()
        values = [argument.partition("=")[2] if argument.startswith("--") else argument for argument in arguments]
        # A URL that is passed to a path option appears in messages as a `Path`, which collapses its slashes.
        self._replacements = {
            text: redacted
            for value in values
            if "***" in (redacted := redact_credentials(value))
            for text in (value, str(Path(value)))
        }

    def emit(self, record: logging.LogRecord) -> None:
        self.print_message(("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())

    def print_message(self, message: str) -> None:
        for text, redacted in self._replacements.items():
            message = message.replace(text, redacted)
        # A closed terminal must not abort the command. `sys.stderr` is resolved on each call, because the status
        # line replaces it in order to print messages above itself.
        with suppress(OSError):
            print(message, file=sys.stderr, flush=True)


def run_command(parser: argparse.ArgumentParser, argv: Sequence[str] | None) -> int:
    """Add `--version` to `parser`, parse `argv`, and call the `handler` attribute of the parsed arguments.

    Return the exit status: the handler's return value, 0 if that is None, or a non-zero status after an error.
    """
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    log_handler = _RedactingHandler(sys.argv[1:] if argv is None else argv)
    try:
        with redirect_stderr(io.StringIO()) as parser_output:
            args = parser.parse_args(argv)
    except SystemExit:
        if parser_output.getvalue():
            log_handler.print_message(parser_output.getvalue().rstrip())
        raise
    for package in _find_project_packages():
        logger = logging.getLogger(package)
        logger.handlers = [log_handler]
        logger.setLevel(logging.INFO)
    _silence_opencv()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # an ASCII locale cannot encode the degree sign
    # Treat a service stop or a terminal hangup like Ctrl-C, so that files and cameras are closed.
    stop_signals = [number for number in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(number) is signal.SIG_DFL]
    for number in stop_signals:
        signal.signal(number, _raise_keyboard_interrupt)
    try:
        return args.handler(args) or 0
    except BrokenPipeError:
        # The reader, such as `head`, closed the pipe. Without this redirection, the flush at exit would fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except DmsError as error:
        log_handler.print_message(f"{parser.prog}: error: {error}")
        return 1
    except OSError as error:
        location = f"{error.filename}: " if error.filename else ""
        log_handler.print_message(
            f"{parser.prog}: error: {location}{error.strerror}. Check the path, its permissions and free space."
        )
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    finally:
        for number in stop_signals:
            signal.signal(number, signal.SIG_DFL)


def make_integer_parser(minimum: int, maximum: int = 2**31 - 1) -> Callable[[str], int]:
    """Return an argparse `type` that accepts a non-negative integer between `minimum` and `maximum`, inclusive."""

    def parse_integer(text: str) -> int:
        if not text.isdecimal() or not minimum <= int(text) <= maximum:
            raise argparse.ArgumentTypeError(
                f"invalid value {text!r}; expected an integer between {minimum} and {maximum}"
            )
        return int(text)

    return parse_integer


def make_number_parser(minimum: float, maximum: float) -> Callable[[str], float]:
    """Return an argparse `type` that accepts a number between `minimum` and `maximum`, inclusive."""

    def parse_number(text: str) -> float:
        with suppress(ValueError):
            if minimum <= float(text) <= maximum:
                return float(text)
        raise argparse.ArgumentTypeError(
            f"invalid value {text!r}; expected a number between {minimum:g} and {maximum:g}"
        )

    return parse_number


def _find_project_packages() -> set[str]:
    """Return the names of `edge` and of the `dms_` tool packages on `sys.path`, including those not yet imported."""
    # Unlike Path.glob() on Python 3.10, glob.glob() ignores a directory that cannot be accessed.
    return {"edge", *(name for entry in sys.path for name in glob.glob("dms_*", root_dir=entry))}  # noqa: PTH207


def _silence_opencv() -> None:
    """Disable OpenCV's log, which is verbose and can contain a stream's password, unless OPENCV_LOG_LEVEL is set."""
    if "OPENCV_LOG_LEVEL" not in os.environ:
        os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
        os.environ["OPENCV_LOG_LEVEL"] = "SILENT"  # OpenCV reads this on import
    if os.environ["OPENCV_LOG_LEVEL"] == "SILENT" and (cv2 := sys.modules.get("cv2")):
        getattr(cv2.utils, "logging", cv2).setLogLevel(0)  # OpenCV 5 moved this function to cv2.utils.logging


def _raise_keyboard_interrupt(*_: object) -> NoReturn:
    raise KeyboardInterrupt
