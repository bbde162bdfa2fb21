"""Runs independent steps side by side. NumPy and Polars release the GIL, so threads use every core."""

import contextvars
import functools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, Self, TypeVar, overload

import numpy as np
import polars as pl

from recon import tuning

T = TypeVar("T")
U = TypeVar("U")


def parallel_map(step: Callable[[T], U], items: Iterable[T], rows: int | None = None) -> list[U]:
    """Apply `step` to every item on all cores, and return the results in order.

    Work on few `rows` stays on this thread. The caller takes items too, and waits only for steps that are under way,
    so calls may nest without the deadlock that a plain thread pool would run into.
    """
    waiting = deque(enumerate(items))
    results: dict[int, U] = {}
    errors: dict[int, BaseException] = {}

    def work() -> None:
        while not errors:
            try:
                number, item = waiting.popleft()
            except IndexError:
                return
            try:
                results[number] = step(item)
            except BaseException as error:
                errors[number] = error

    is_small = rows is not None and rows < tuning.PARALLEL_FROM_ROWS
    threads = 0 if is_small else min(len(waiting), pl.thread_pool_size()) - 1
    helpers = [_pool().submit(contextvars.copy_context().run, work) for _ in range(threads)]
    work()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    if errors:
        raise errors[min(errors)]
    # A cancelled helper lingers in the pool's queue, and must not keep the results alive.
    return [results.pop(number) for number in range(len(results))]


def prefetch(step: Callable[[T], U], items: Iterable[T], threads: int) -> Iterator[U]:
    """Yield `step` of every item, in order. While the caller uses one result, threads make the next ones."""
    with start_threads(threads) as pool:
        coming: deque[Future[U]] = deque()
        for item in items:
            coming.append(pool.submit(contextvars.copy_context().run, step, item))
            if len(coming) > threads:
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()


def start_threads(count: int) -> ThreadPoolExecutor:
    # Polars loads NumPy when it first meets an array, and fails if two threads make it do that at once.
    pl.Series(np.zeros(1))
    return ThreadPoolExecutor(count, thread_name_prefix="recon")


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return start_threads(pl.thread_pool_size())


class cached(Generic[T]):
    """A property that is worked out once, however many threads ask. If that fails, the next use tries again.

    `functools.cached_property` will not do: Python 3.11 makes all instances wait on one lock, and later ones take none.
    """

    def __init__(self, make: Callable[[Any], T]) -> None:
        self._make, self.__doc__ = make, make.__doc__

    @overload
    def __get__(self, owner: None, kind: type) -> Self: ...
    @overload
    def __get__(self, owner: object, kind: type) -> T: ...
    def __get__(self, owner: object, kind: type) -> "T | Self":
        if owner is None:
            return self
        name, values = self._make.__name__, vars(owner)
        with values.setdefault(f"_{name}_lock", threading.Lock()):
            if name not in values:
                values[name] = self._make(owner)
        values.pop(f"_{name}_lock", None)  # A lock would keep its owner from being pickled.
        return values[name]
