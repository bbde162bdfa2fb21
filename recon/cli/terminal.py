"""Writing to a terminal or a log: exit codes, safe text, aligned tables and progress."""

import logging
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal

EXIT_DONE, EXIT_FAILED, EXIT_NEEDS_ATTENTION = 0, 1, 3

_QUIET_FOR_S = 2.0  # A short run says nothing until it is done.
_REPEAT_AFTER_S = 10.0


def printable(text: str, keep_lines: bool = False) -> str:
    """Users' text with control characters spelt out, so that it cannot steer the terminal."""
    return "".join(c if c.isprintable() or (keep_lines and c == "\n") else repr(c)[1:-1] for c in text)


def cell(value: object) -> str:
    if isinstance(value, Decimal):
        whole, _, fraction = f"{value:,f}".partition(".")
        return f"{whole}.{fraction.rstrip('0'):0<2}" if fraction else whole
    return "" if value is None else f"{value:,}" if isinstance(value, int) else printable(str(value))


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Aligned columns, numbers to the right. Nothing is cut to fit a width."""
    lines = [list(header), *([cell(value) for value in row] for row in rows)]
    for column in range(len(header)):
        width = max(len(line[column]) for line in lines)
        is_numeric = any(isinstance(row[column], int | float | Decimal) for row in rows)
        for line in lines:
            line[column] = line[column].rjust(width) if is_numeric else line[column].ljust(width)
    return "\n".join("  ".join(line).rstrip() for line in lines)


@contextmanager
def progress() -> Iterator[None]:
    """On a long run, say on standard error which stage is under way."""
    start, stop, current = time.monotonic(), threading.Event(), ["start"]

    class Stages(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.levelno >= logging.WARNING:
                print(f"recon: {printable(record.getMessage())}", file=sys.stderr)
            elif hasattr(record, "stage"):
                current[0] = record.getMessage()

    def report() -> None:
        said, said_at, wait = None, start, _QUIET_FOR_S
        while not stop.wait(wait):
            now, wait = time.monotonic(), 1.0
            if current[0] != said or now - said_at >= _REPEAT_AFTER_S:
                said, said_at = current[0], now
                print(f"[{now - start:4.0f} s] {said}", file=sys.stderr, flush=True)

    log, handler = logging.getLogger("recon"), Stages()
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    threading.Thread(target=report, daemon=True).start()
    try:
        yield
    finally:
        stop.set()
        log.removeHandler(handler)
        log.setLevel(level)
