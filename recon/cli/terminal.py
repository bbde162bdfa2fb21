"""Writing to a terminal or a log: exit codes and progress."""

import logging
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from recon.display import escape_controls

EXIT_DONE, EXIT_FAILED, EXIT_NEEDS_ATTENTION = 0, 1, 3

_QUIET_FOR_S = 2.0  # A short run says nothing until it is done.
_REPEAT_AFTER_S = 10.0


@contextmanager
def progress() -> Iterator[None]:
    """On a long run, say on standard error which stage is under way."""
    start, stop, current = time.monotonic(), threading.Event(), ["start"]

    class Stages(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.levelno >= logging.WARNING:
                print(f"recon: {escape_controls(record.getMessage())}", file=sys.stderr)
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
