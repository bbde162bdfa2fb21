"""Runs independent steps side by side. NumPy and Polars release the GIL, so threads use every core."""

import contextvars
import functools
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import polars as pl

T = TypeVar("T")
U = TypeVar("U")

# Below this, starting a thread costs more than it saves.
_PARALLEL_FROM_ROWS = 60_000


def together(*steps: Callable[[], Any], rows: int | None = None) -> list[Any]:
    """The results of `steps`, in order. `rows` is the size of the work, where it is known."""
    workers = min(len(steps), pl.thread_pool_size())
    if workers < 2 or (rows is not None and rows < _PARALLEL_FROM_ROWS):
        return [step() for step in steps]
    with ThreadPoolExecutor(workers) as pool:
        futures = [pool.submit(contextvars.copy_context().run, step) for step in steps]
        return [future.result() for future in futures]


def each(step: Callable[[T], U], items: Iterable[T], rows: int | None = None) -> list[U]:
    """`step` applied to every item, side by side."""
    return together(*(functools.partial(step, item) for item in items), rows=rows)
