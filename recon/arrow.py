"""Hands arrays that were built with Arrow over to Polars."""

import polars as pl
import pyarrow as pa


def to_series(array: pa.Array, name: str = "") -> pl.Series:
    """Wrap an array without a copy.

    The array is handed over as a stream. Given the array itself, Polars would first import `pyarrow.compute`, which
    takes 5% of the time of a short command.
    """
    stream = pa.table([array], names=["values"]).to_reader()
    return pl.DataFrame(stream).to_series().alias(name)
