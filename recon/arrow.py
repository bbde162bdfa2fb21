"""Arrow arrays as Series."""

from types import SimpleNamespace

import polars as pl
import pyarrow as pa


def series(array: pa.Array, name: str = "") -> pl.Series:
    """Without a copy. Given the array itself, Polars would first spend 30 ms importing `pyarrow.compute`."""
    return pl.Series(SimpleNamespace(__arrow_c_array__=array.__arrow_c_array__)).alias(name)
