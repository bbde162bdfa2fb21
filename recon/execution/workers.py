"""Runs tasks: on threads here, or through an executor. Tasks take and return names of files, never rows."""

import functools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import polars as pl
import pyarrow as pa

from recon.errors import ReconError, first_line, require
from recon.execution.budget import Resources
from recon.stages import log, time_stages
from recon.version import __version__

T = TypeVar("T")
Task = Callable[[], T]

_CONNECT_TIMEOUT_S = 15
_given_up: ContextVar[threading.Event | None] = ContextVar("recon_given_up", default=None)  # Set within a task.
log.addFilter(lambda record: not (_given_up.get() and hasattr(record, "stage")))


@dataclass(frozen=True)
class Workers:
    folder: Path
    executor: Executor | None = None

    def run(self, tasks: Sequence[Task[T]], lanes: int = 1) -> list[T]:
        """Each task's result. `lanes` is how many run at once here; an executor decides that for itself."""
        if self.executor is not None:
            return self._run_elsewhere(self.executor, tasks)
        # This thread only waits, so that it can take a signal at once.
        given_up = threading.Event()
        with ThreadPoolExecutor(lanes, "recon-lane") as threads:
            try:
                results = _results(threads.submit(_attempt, task, self.folder, given_up) for task in tasks)
            finally:
                given_up.set()
        pa.default_memory_pool().release_unused()
        return results

    def _run_elsewhere(self, executor: Executor, tasks: Sequence[Task[T]]) -> list[T]:
        try:
            return _results(executor.submit(_attempt_elsewhere, task, self.folder, _fingerprint()) for task in tasks)
        except ReconError:
            raise
        except Exception as error:
            raise ReconError(
                f"The workers could not finish a task ({type(error).__name__}: {first_line(error)}). Check that they "
                "are running, have recon installed, and have the memory limit free for each of their threads."
            ) from error


def _results(submitted: Iterable[Future[T]]) -> list[T]:
    """In order. The first failure cancels the rest."""
    futures: list[Future[T]] = []
    try:
        futures.extend(submitted)
        for future in as_completed(futures):
            future.result()
        return [future.result() for future in futures]
    finally:
        for future in futures:
            future.cancel()


def while_wanted(items: Iterable[T]) -> Iterator[T]:
    """For the loop of a long task, so that it stops soon after Ctrl-C or another task's failure."""
    given_up = _given_up.get()  # Asked now, because Polars may iterate on a thread of its own.

    def checked(item: T) -> T:
        if given_up is not None and given_up.is_set():
            raise CancelledError
        return item

    return map(checked, items)


@contextmanager
def open_workers(resources: Resources, folder: Path) -> Iterator[Workers]:
    if resources.scheduler is None:
        yield Workers(folder, resources.executor)
        return
    distributed = require("distributed", "cluster", "A scheduler")
    try:
        client = distributed.Client(resources.scheduler, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise ReconError(f"Cannot reach the Dask scheduler: {first_line(error)}. Check its address.") from None
    with client:
        yield Workers(folder, client.get_executor(pure=False))


def _attempt(task: Task[T], folder: Path, given_up: threading.Event) -> T:
    # Tasks overlap, so their own stages would flicker in the progress and add up to more than the run took.
    token = _given_up.set(given_up)
    try:
        with time_stages():
            return task()
    except OSError as error:
        raise ReconError(
            f"Cannot use the temporary files in {folder.parent}: {error.strerror or first_line(error)}. "
            "Free some space there, or set temp_dir."
        ) from None
    finally:
        _given_up.reset(token)


def _attempt_elsewhere(task: Task[T], folder: Path, fingerprint: tuple[str, ...]) -> T:
    if _fingerprint() != fingerprint:
        raise ReconError(
            f"A worker has {', '.join(_fingerprint())}, but this process has {', '.join(fingerprint)}. "
            "They would partition keys differently. Use the same versions and kind of processor everywhere."
        )
    if not folder.is_dir():
        raise ReconError(f"A worker cannot see {folder}. Set temp_dir to a folder that every worker has at that path.")
    return _attempt(task, folder, threading.Event())


@functools.cache
def _fingerprint() -> tuple[str, ...]:
    hashes = pl.Series(["key" * length for length in range(20)]).hash().bitwise_xor()
    return f"recon {__version__}", f"Polars {pl.__version__}", f"hash {hashes!s}"
