"""Arrow arrays as Series, and Arrow's memory for NumPy arrays."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray


def series(array: pa.Array, name: str = "") -> pl.Series:
    """Without a copy. Given the array itself, Polars would first spend 30 ms importing `pyarrow.compute`."""
    return pl.Series(SimpleNamespace(__arrow_c_array__=array.__arrow_c_array__)).alias(name)


def pooled(values: NDArray[Any]) -> NDArray[Any]:
    """A copy in Arrow's pool, for one of many short arrays that are kept for a while."""
    return np.concatenate([values], out=np.frombuffer(pa.allocate_buffer(values.nbytes), values.dtype))
