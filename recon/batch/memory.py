"""Arrays as long as the books, and filling them a slice at a time.

Memory that the process has not touched before costs more than most of what the engine does with it.
So long arrays come from Arrow's pool, which reuses what was freed, and temporaries are slice-sized.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from recon.arrow import series
from recon.threads import each

# A slice stays in the processor's cache between steps, and slices can go to different cores.
SLICE_ROWS = 262_144
_SHORT_ROWS = 65_536  # Not worth cutting.


def slice_rows(rows: int) -> int:
    return min(SLICE_ROWS, max(_SHORT_ROWS, -(-rows // pl.thread_pool_size())))


def slices(rows: int) -> list[slice]:
    """At least one, so that there is always something to concatenate."""
    step = slice_rows(rows)
    return [slice(start, min(start + step, rows)) for start in range(0, max(rows, 1), step)]


def empty(rows: int, dtype: DTypeLike) -> NDArray[Any]:
    if rows <= 2 * _SHORT_ROWS:
        return np.empty(rows, dtype)
    return np.frombuffer(pa.allocate_buffer(rows * np.dtype(dtype).itemsize), dtype)


def zeros(rows: int, dtype: DTypeLike) -> NDArray[Any]:
    array = empty(rows, dtype)
    array.fill(0)
    return array


def filled(rows: int, dtype: DTypeLike, values_of: Callable[[slice], NDArray[Any]]) -> NDArray[Any]:
    """An array made of `values_of` each slice."""
    if rows <= slice_rows(rows):
        return values_of(slice(0, rows)).astype(dtype)
    array = empty(rows, dtype)
    each(lambda part: array.__setitem__(part, values_of(part)), slices(rows))
    return array


def positions(part: slice) -> NDArray[np.uint32]:
    return np.arange(part.start, part.stop, dtype=np.uint32)


def as_array(values: pl.Series, dtype: DTypeLike) -> NDArray[Any]:
    chunks = [chunk.to_numpy() for chunk in values.get_chunks()]
    return np.concatenate(chunks, out=empty(len(values), dtype), casting="unsafe")


def in_one_chunk(values: pl.Series) -> pl.Series:
    """Gathering from many chunks of text is thirty times as slow as from one."""
    if values.n_chunks() == 1 or len(values) <= 2 * _SHORT_ROWS or values.dtype != pl.String:
        return values.rechunk()
    chunks = [chunk.to_arrow(compat_level=pl.CompatLevel.newest()) for chunk in values.get_chunks()]
    return series(pa.concat_arrays(chunks), values.name)


def compacted(rows: pl.DataFrame) -> pl.DataFrame:
    """Filtered text still holds on to the buffers of all that was read. A trip through Arrow lets them go."""
    return pl.DataFrame([series(c.to_arrow(), c.name) if c.dtype == pl.String else c for c in rows])
