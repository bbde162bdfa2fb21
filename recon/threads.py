"""Runs independent steps side by side. NumPy and Polars release the GIL, so threads use every core."""

import contextvars
import functools
import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, Self, TypeVar, overload

import polars as pl

T = TypeVar("T")
U = TypeVar("U")

# Below this, handing work to a thread costs more than it saves.
_PARALLEL_FROM_ROWS = 60_000


def each(step: Callable[[T], U], items: Iterable[T], rows: int | None = None) -> list[U]:
    """`step` applied to every item, side by side. `rows` is the size of the work, where it is known.

    The caller works too and waits only for steps under way, so calls may nest without deadlock.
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

    is_small = rows is not None and rows < _PARALLEL_FROM_ROWS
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


def together(*steps: Callable[[], Any], rows: int | None = None) -> list[Any]:
    return each(lambda step: step(), steps, rows)


def each_ahead(step: Callable[[T], U], items: Iterable[T], threads: int) -> Iterator[U]:
    """`step` applied to every item, in order. While the caller uses one result, threads make the next ones."""
    with ThreadPoolExecutor(threads, "recon-ahead") as pool:
        coming: deque[Future[U]] = deque()
        for item in items:
            coming.append(pool.submit(contextvars.copy_context().run, step, item))
            if len(coming) > threads:
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()


def ahead(items: Iterator[T]) -> Iterator[T]:
    """The same items, but while the caller uses one, a thread makes the next."""
    for drawn in each_ahead(lambda _: list(itertools.islice(items, 1)), itertools.count(), threads=1):
        if not drawn:
            return
        yield drawn.pop()


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(pl.thread_pool_size(), thread_name_prefix="recon")


class cached(Generic[T]):
    """A property worked out once. Python 3.11's `cached_property` makes all instances wait on one lock."""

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
        lock = values.setdefault(f"_{name}_lock", threading.Lock())
        try:
            with lock:
                if name not in values:
                    values[name] = self._make(owner)
                return values[name]
        finally:
            values.pop(f"_{name}_lock", None)  # A lock would keep its owner from being pickled.
