"""Puts Python code behind a LazyFrame. This is the only place that uses Polars' interface for I/O plugins."""

from collections.abc import Callable, Iterator, Mapping

import polars as pl
from polars.io.plugins import register_io_source


def defer_query(
    schema: Mapping[str, pl.DataType],
    build: Callable[[list[str]], pl.LazyFrame],
    evaluate: Callable[[pl.LazyFrame], Iterator[pl.DataFrame]] = lambda rows: iter([rows.collect()]),
) -> pl.LazyFrame:
    """Return a LazyFrame that, when it is collected, asks `build` for just the columns that the query uses."""

    def source(
        columns: list[str] | None, predicate: pl.Expr | None, n_rows: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        # Counting rows needs no column, but a frame needs one to have a height.
        rows = build(list(schema) if columns is None else columns or list(schema)[:1])
        if n_rows is not None:
            rows = rows.head(n_rows)
        if predicate is not None:
            rows = rows.filter(predicate)
        yield from evaluate(rows.select(columns) if columns == [] else rows)

    return register_io_source(source, schema=dict(schema))


def stream_frames(schema: Mapping[str, pl.DataType], frames: Iterator[pl.DataFrame]) -> pl.LazyFrame:
    """Return a LazyFrame over frames that are made one at a time. It serves one sink, of all its rows and columns."""
    return register_io_source(lambda *_: frames, schema=dict(schema))
