"""Names and times the stages of a run, for the log, the progress display and the run record."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

log = logging.getLogger("recon")
_seconds: ContextVar[dict[str, float] | None] = ContextVar("recon_stage_seconds", default=None)


@contextmanager
def collect_stage_times() -> Iterator[dict[str, float]]:
    """Collect the seconds spent in each stage that runs inside the block."""
    seconds: dict[str, float] = {}
    token = _seconds.set(seconds)
    try:
        yield seconds
    finally:
        _seconds.reset(token)


@contextmanager
def timed_stage(name: str) -> Iterator[None]:
    """Log that a stage begins, and add the time of the block to it."""
    log.info("%s", name, extra={"stage": name})
    start = time.perf_counter()
    try:
        yield
    finally:
        if (seconds := _seconds.get()) is not None:
            seconds[name] = seconds.get(name, 0.0) + time.perf_counter() - start
