"""Runs tasks, on threads here or through an executor. Tasks take and return the names of files, never rows."""

import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Executor, Future, as_completed
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import polars as pl

from recon.batch.arrays import release_pool
from recon.errors import ReconError, first_line, require, translate_errors
from recon.execution.budget import Resources
from recon.parallel import start_threads
from recon.stages import collect_stage_times, count_done, log, untimed_stage
from recon.version import __version__

T = TypeVar("T")
Task = Callable[[], T]

_CONNECT_TIMEOUT_S = 15
_IMPORTED_BY_PROCESS = os.getpid()

# Within a task, this is an event that is set once nobody waits for the task any more.
_given_up: ContextVar[threading.Event | None] = ContextVar("recon_given_up", default=None)


@dataclass(frozen=True)
class Workers:
    """Whoever runs a partitioned run's tasks, and the folder that they share."""

    folder: Path
    executor: Executor | None = None

    def run(self, tasks: Sequence[Task[T]], slots: int = 1) -> list[T]:
        """Return each task's result. `slots` is how many run at once here; an executor decides that for itself."""
        if self.executor is not None:
            with _blaming_workers():
                futures = (self.executor.submit(_attempt_elsewhere, it, self.folder, _versions()) for it in tasks)
                return [result for result, _ in _collect(futures, on_result=lambda done: count_done(done[1]))]
        # This thread only waits, so that it can take a signal at once.
        given_up = threading.Event()
        with start_threads(slots) as threads:
            try:
                results = _collect(
                    threads.submit(copy_context().run, _attempt, it, self.folder, given_up) for it in tasks
                )
            finally:
                given_up.set()
        release_pool()
        return results


@contextmanager
def open_workers(resources: Resources, folder: Path) -> Iterator[Workers]:
    """Connect to the scheduler if there is one. An executor whose workers are forked is passed over.

    Polars hangs in a process that was forked from one in which it has run. Such workers are on this machine, where
    threads do the same work.
    """
    if resources.scheduler is not None:
        distributed = require("distributed", "cluster", "A scheduler")
        try:
            client = distributed.Client(resources.scheduler, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise ReconError(f"Cannot reach the Dask scheduler: {first_line(error)}. Check its address.") from None
        with client:
            yield Workers(folder, client.get_executor(pure=False))
        return
    executor = resources.executor
    with _blaming_workers():
        if executor is not None and executor.submit(_is_forked_from, os.getpid()).result():
            log.info("The executor forks its workers, in which Polars cannot run. Its tasks run on threads instead.")
            executor = None
    yield Workers(folder, executor)


def stop_if_cancelled(items: Iterable[T]) -> Iterator[T]:
    """Wrap the loop of a long task, so that it stops soon after Ctrl-C or another task's failure."""
    given_up = _given_up.get()  # It is asked for now, because Polars may iterate on a thread of its own.

    def check(item: T) -> T:
        if given_up is not None and given_up.is_set():
            raise CancelledError
        return item

    return map(check, items)


def _is_forked_from(coordinator: int) -> bool:
    """A forked worker finds the modules that its parent imported. Any other has imported them itself."""
    return os.getpid() not in (coordinator, _IMPORTED_BY_PROCESS) and os.getppid() == coordinator


@contextmanager
def _blaming_workers() -> Iterator[None]:
    try:
        yield
    except ReconError:
        raise
    except Exception as error:
        raise ReconError(
            f"The workers could not finish a task ({type(error).__name__}: {first_line(error)}). Check that they "
            "are running, have recon installed, and have the memory limit free for each of their threads."
        ) from error


def _collect(submitted: Iterable[Future[T]], on_result: Callable[[T], None] = lambda result: None) -> list[T]:
    """Return the results in order. The first failure cancels the rest."""
    futures: list[Future[T]] = []
    try:
        futures.extend(submitted)
        for future in as_completed(futures):
            on_result(future.result())
        return [future.result() for future in futures]
    finally:
        for future in futures:
            future.cancel()


def _attempt(task: Task[T], folder: Path, given_up: threading.Event) -> T:
    def describe(reason: str) -> str:
        return f"Cannot use the temporary files in {folder.parent}: {reason}. Free some space there, or set temp_dir."

    token = _given_up.set(given_up)
    try:
        # The task's stages are timed apart, or they would add up to more than the run took.
        with collect_stage_times(), translate_errors(describe):
            return task()
    finally:
        _given_up.reset(token)


def _attempt_elsewhere(task: Task[T], folder: Path, versions: tuple[str, ...]) -> tuple[T, int]:
    """Return the task's result and the rows that it has done, which the progress bar cannot see from afar."""
    if _versions() != versions:
        raise ReconError(
            f"A worker has {', '.join(_versions())}, but this process has {', '.join(versions)}. "
            "They would partition keys differently. Use the same versions and kind of processor everywhere."
        )
    if not folder.is_dir():
        raise ReconError(f"A worker cannot see {folder}. Set temp_dir to a folder that every worker has at that path.")
    with untimed_stage("task") as stage:
        return _attempt(task, folder, threading.Event()), stage.rows_done


@functools.cache
def _versions() -> tuple[str, ...]:
    hashes = pl.Series(["key" * length for length in range(20)]).hash().bitwise_xor()
    return f"recon {__version__}", f"Polars {pl.__version__}", f"hash {hashes!s}"
