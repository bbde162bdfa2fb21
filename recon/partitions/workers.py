"""Runs tasks: on threads here, or through an executor. Tasks take and return names of files, never rows."""

import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, as_completed
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import polars as pl
import pyarrow as pa

from recon.errors import ReconError, first_line, require
from recon.partitions.resources import Resources
from recon.stages import log, stopwatch
from recon.threads import each
from recon.version import __version__

T = TypeVar("T")
Task = Callable[[], T]

_CONNECT_TIMEOUT_S = 15
_is_in_task = ContextVar("recon_is_in_task", default=False)
log.addFilter(lambda record: not (_is_in_task.get() and hasattr(record, "stage")))


@dataclass(frozen=True)
class Workers:
    folder: Path
    executor: Executor | None = None

    def run(self, tasks: Sequence[Task[T]], lanes: int = 1) -> list[T]:
        """Each task's result. `lanes` is how many run at once here; an executor decides that for itself."""
        if self.executor is not None:
            return self._run_elsewhere(self.executor, tasks)
        waiting, results = list(enumerate(tasks))[::-1], {}

        def lane(_: int) -> None:
            try:
                while True:
                    try:
                        number, task = waiting.pop()
                    except IndexError:
                        return
                    results[number] = _attempt(task, self.folder)
            finally:
                waiting.clear()  # After a failure or Ctrl-C, the other lanes stop too.

        each(lane, range(lanes))
        pa.default_memory_pool().release_unused()
        return [results[number] for number in range(len(tasks))]

    def _run_elsewhere(self, executor: Executor, tasks: Sequence[Task[T]]) -> list[T]:
        futures = []
        try:
            for task in tasks:
                futures.append(executor.submit(_attempt_elsewhere, task, self.folder, _fingerprint()))
            for future in as_completed(futures):
                future.result()
            return [future.result() for future in futures]
        except ReconError:
            raise
        except Exception as error:
            raise ReconError(
                f"The workers could not finish a task ({type(error).__name__}: {first_line(error)}). Check that they "
                "are running, have recon installed, and have the memory limit free for each of their threads."
            ) from error
        finally:
            for future in futures:
                future.cancel()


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


def _attempt(task: Task[T], folder: Path) -> T:
    # Tasks overlap, so their own stages would flicker in the progress and add up to more than the run took.
    token = _is_in_task.set(True)
    try:
        with stopwatch():
            return task()
    except OSError as error:
        raise ReconError(
            f"Cannot use the temporary files in {folder.parent}: {error.strerror or first_line(error)}. "
            "Free some space there, or set temp_dir."
        ) from None
    finally:
        _is_in_task.reset(token)


def _attempt_elsewhere(task: Task[T], folder: Path, fingerprint: tuple[str, ...]) -> T:
    if _fingerprint() != fingerprint:
        raise ReconError(
            f"A worker has {', '.join(_fingerprint())}, but this process has {', '.join(fingerprint)}. "
            "They would partition keys differently. Use the same versions and kind of processor everywhere."
        )
    if not folder.is_dir():
        raise ReconError(f"A worker cannot see {folder}. Set temp_dir to a folder that every worker has at that path.")
    return _attempt(task, folder)


@functools.cache
def _fingerprint() -> tuple[str, ...]:
    hashes = pl.Series(["key" * length for length in range(20)]).hash().bitwise_xor()
    return f"recon {__version__}", f"Polars {pl.__version__}", f"hash {hashes!s}"
