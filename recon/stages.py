"""Names, times and counts the stages of a run, for the log, the progress bar and the run record.

Work says how far it has got without knowing who looks on:

    with timed_stage("export", rows=total):
        for batch in batches:
            send(batch)
            count_done(batch.height)

Rows count towards the innermost stage. Only outermost stages are logged and shown, so the engine's own stages stay out
of sight where it runs once for each partition.
"""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

log = logging.getLogger("recon")


class Stage:
    """A stage that is under way. Any thread may count its rows."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.rows_expected = self.rows_done = 0
        self._expected_at = self._counted_at = time.monotonic()
        self._lock = threading.Lock()

    def expect(self, rows: int) -> None:
        with self._lock:
            if not self.rows_expected and not self.rows_done:  # The time until now says nothing about the pace.
                self._expected_at = time.monotonic()
            self.rows_expected += rows

    def count(self, rows: int) -> None:
        with self._lock:
            self.rows_done += rows
            self._counted_at = time.monotonic()

    @property
    def seconds_left(self) -> float | None:
        """How long the other rows will take at the pace so far. It is None before there is a pace, and once overdue."""
        if not self.rows_done:
            return None
        whole = (self._counted_at - self._expected_at) * self.rows_expected / self.rows_done
        left = self._expected_at + whole - time.monotonic()
        return left if left > 0 else None


_seconds: ContextVar[dict[str, float] | None] = ContextVar("recon_stage_seconds", default=None)
_innermost: ContextVar[Stage | None] = ContextVar("recon_stage", default=None)
_under_way: ContextVar[list[Stage] | None] = ContextVar("recon_stages_under_way", default=None)
_label: ContextVar[str] = ContextVar("recon_stage_label", default="")


@contextmanager
def collect_stage_times() -> Iterator[dict[str, float]]:
    """Collect the seconds spent in each stage that runs inside the block."""
    seconds: dict[str, float] = {}
    with _setting(_seconds, seconds):
        yield seconds


@contextmanager
def follow_stages() -> Iterator[list[Stage]]:
    """Give a list that always holds the block's outermost stages that are under way."""
    under_way: list[Stage] = []
    with _setting(_under_way, under_way):
        yield under_way


@contextmanager
def label_stages(label: str) -> Iterator[None]:
    """Show the block's stages under a label, such as the name of a leg."""
    with _setting(_label, f"{label}: "):
        yield


@contextmanager
def timed_stage(name: str, rows: int = 0) -> Iterator[None]:
    """Make the block a stage, and add its time to that of the same name in the run record."""
    start = time.perf_counter()
    try:
        with untimed_stage(name, rows):
            yield
    finally:
        if (seconds := _seconds.get()) is not None:
            seconds[name] = seconds.get(name, 0.0) + time.perf_counter() - start


@contextmanager
def untimed_stage(name: str, rows: int = 0) -> Iterator[Stage]:
    """Make the block a stage that the run record leaves out. `rows` is about how many it has to do, if known."""
    stage, followed = Stage(_label.get() + name), None
    stage.expect(rows)
    if _innermost.get() is None:
        log.info("%s", name, extra={"stage": name})
        followed = _under_way.get()
    if followed is not None:
        followed.append(stage)
    try:
        with _setting(_innermost, stage):
            yield stage
    finally:
        if followed is not None:
            followed.remove(stage)


def current_stage() -> Stage:
    """Return the innermost stage, for work that counts on a thread of Polars'. Outside any, nobody sees the counts."""
    return _innermost.get() or Stage("")


def expect_rows(rows: int) -> None:
    """Add to the rows that the current stage has to do."""
    current_stage().expect(rows)


def count_done(rows: int) -> None:
    """Add to the rows that the current stage has done."""
    current_stage().count(rows)


@contextmanager
def _setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
