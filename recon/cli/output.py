"""What the commands give back: exit codes, and text that cannot steer a terminal."""

import io
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from recon.display import escape_controls
from recon.stages import log

EXIT_DONE = 0
EXIT_FAILED = 1
EXIT_NEEDS_ATTENTION = 3  # argparse uses 2, for wrong usage.


def configure_streams() -> None:
    """Make standard output and standard error take any text.

    A file or a pipe gets UTF-8, which TOML and JSON require. Python would otherwise use the locale's encoding, which
    on Windows is a code page without most of the world's letters. A terminal keeps its own encoding, and shows a
    character that it lacks as an escape.
    """
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=stream.encoding if stream.isatty() else "utf-8", errors="backslashreplace")


def print_lines(*lines: str) -> None:
    """Print each on a line of its own. They may hold users' text, such as a path."""
    for line in lines:
        print(escape_controls(line))


def print_error(message: str, keep_lines: bool = False) -> None:
    print(f"recon: {escape_controls(message, keep_lines)}", file=sys.stderr)


@contextmanager
def print_warnings() -> Iterator[None]:
    """Print on standard error the warnings that recon logs within the block."""
    printer = _WarningPrinter(logging.WARNING)
    log.addHandler(printer)
    try:
        yield
    finally:
        log.removeHandler(printer)


class _WarningPrinter(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_error(record.getMessage())
