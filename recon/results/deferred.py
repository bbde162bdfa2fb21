"""An eager step behind a LazyFrame."""

import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Generic, TypeVar

import polars as pl
from polars.io.plugins import register_io_source

T = TypeVar("T")

_FEW_ROWS = 100_000  # For fewer, planning a query and starting the streaming engine take longer than the work.
_AS_WRITTEN = pl.QueryOptFlags.none()


class Once(Generic[T]):
    """Calls `make` on first use, however many queries and threads ask. A failed call is tried again."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make, self._made, self._lock = make, list[T](), threading.Lock()

    def beforehand(self, step: Callable[[], None]) -> bool:
        """Takes the step unless `make` has been called, and says whether it did."""
        with self._lock:
            if not self._made:
                step()
            return not self._made

    def __call__(self) -> T:
        with self._lock:
            if not self._made:
                self._made.append(self._make())
            return self._made[0]


def deferred(
    schema: Mapping[str, pl.DataType],
    build: Callable[[list[str]], pl.LazyFrame],
    rows_held: Callable[[], int | None] = lambda: _FEW_ROWS,
) -> pl.LazyFrame:
    """A LazyFrame that, when collected, asks `build` for just the columns that the query uses.

    `rows_held` is the size of the run in memory. A run on disk gives None, and is handed on in batches.
    """

    def source(
        columns: list[str] | None, predicate: pl.Expr | None, n_rows: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        # Counting rows needs no column, but a frame needs one to have a height.
        rows = build(list(schema) if columns is None else columns or list(schema)[:1])
        if n_rows is not None:
            rows = rows.head(n_rows)
        if predicate is not None:
            rows = rows.filter(predicate)
        rows = rows.select(columns) if columns == [] else rows
        if (held := rows_held()) is None:
            yield from rows.collect_batches()
        elif held < _FEW_ROWS:
            yield rows.collect(engine="in-memory", optimizations=_AS_WRITTEN)
        else:
            yield rows.collect(engine="streaming")

    return register_io_source(source, schema=dict(schema))
