"""Sorting, runs and exact sums over NumPy arrays, and working on long arrays a slice at a time.

A **run** is a stretch of neighbouring rows that are equal. Runs are described by `is_start`:

    values     7  7  3  9  9  9
    is_start   T  F  T  T  F  F
    number     0  0  1  2  2  2
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from recon import tuning
from recon.arrow import to_series
from recon.parallel import parallel_map

Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]


def slice_length(rows: int) -> int:
    """Return how many rows to work on at a time, so that they stay in the cache and every core has some."""
    return min(tuning.MAX_SLICE_ROWS, max(tuning.MIN_SLICE_ROWS, -(-rows // pl.thread_pool_size())))


def slices(rows: int) -> list[slice]:
    """Cut so many rows into slices. There is always one, so that there is something to concatenate."""
    step = slice_length(rows)
    return [slice(start, min(start + step, rows)) for start in range(0, max(rows, 1), step)]


def allocate(rows: int, dtype: DTypeLike) -> NDArray[Any]:
    """Return a long array that is yet to be filled.

    It comes from Arrow's memory pool, which reuses what was freed, where NumPy would ask the system for fresh pages.
    That saves a fifth of the time of classifying a million references.
    """
    return np.frombuffer(pa.allocate_buffer(rows * np.dtype(dtype).itemsize), dtype)


def copy_to_pool(values: NDArray[Any]) -> NDArray[Any]:
    """Copy an array that will wait among hundreds like it.

    When NumPy frees so many short arrays, the C library keeps their memory, and makes no long array of it. Arrow's pool
    gives it back to the system on `release_pool`.
    """
    return np.concatenate([values], out=allocate(len(values), values.dtype))


def release_pool() -> None:
    pa.default_memory_pool().release_unused()


def fill_by_slice(rows: int, dtype: DTypeLike, values_of: Callable[[slice], NDArray[Any]]) -> NDArray[Any]:
    """Build an array from `values_of` each slice, on all cores. The temporary arrays then stay small."""
    array = allocate(rows, dtype)
    parallel_map(lambda part: array.__setitem__(part, values_of(part)), slices(rows))
    return array


def to_array(values: pl.Series, dtype: DTypeLike) -> NDArray[Any]:
    """Copy a Series into one array, however many chunks it has."""
    chunks = [chunk.to_numpy() for chunk in values.get_chunks()]
    return np.concatenate(chunks, out=allocate(len(values), dtype), casting="unsafe")


def to_nullable(values: NDArray[Any], is_valid: Mask) -> pl.Series:
    """Wrap an array as a Series that is null where it is not valid, without a copy."""
    buffers = [pa.py_buffer(np.packbits(is_valid, bitorder="little")), pa.py_buffer(values)]
    return to_series(pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers))


def filter_rows(rows: pl.DataFrame, is_kept: Mask) -> pl.DataFrame:
    """Filter a column at a time. Filtering the frame would first copy every column, to line up their chunks."""
    mask = pl.Series(is_kept)
    return pl.DataFrame([column.filter(mask) for column in rows])


def release_buffers(rows: pl.DataFrame) -> pl.DataFrame:
    """Copy filtered text through Arrow, because it still holds on to the buffers of all the text that was read."""
    return pl.DataFrame([to_series(it.to_arrow(), it.name) if it.dtype == pl.String else it for it in rows])


def row_bits(rows: int) -> int:
    """Return how many bits it takes to number so many rows."""
    return max(rows - 1, 1).bit_length()


def sort_packed(words: NDArray[np.uint64]) -> Ints:
    """Sort words whose low `row_bits` are free, in place, and return their stable order.

    With the row number packed into each word, a plain sort does the work of an argsort in a fifth of the time.
    """
    for part in slices(len(words)):
        words[part] |= np.arange(part.start, part.stop, dtype=np.uint64)
    sort_in_place(words)
    return np.bitwise_and(words.view(np.int64), (1 << row_bits(len(words))) - 1, out=allocate(len(words), np.int64))


def sort_in_place(words: NDArray[np.uint64], cores: int | None = None) -> None:
    """Sort on all cores. NumPy uses only one, so the words are parted at their median and each half is sorted alone."""
    cores = cores or pl.thread_pool_size()
    if cores == 1 or len(words) <= tuning.PARALLEL_SORT_FROM_ROWS:
        return words.sort()
    half = len(words) // 2
    words.partition(half)
    parallel_map(lambda part: sort_in_place(part, (cores + 1) // 2), (words[:half], words[half:]))


def sort_order(*columns: Ints | Mask) -> Ints:
    """Return the stable order that sorts rows by the first column, then the second, and so on.

    Each column is reduced to the bits that its range of values needs, and packed into one word above the row number:

        | unused | first column | second column | row number |

    Where the columns do not fit one word, the low bits are sorted first and the rest afterwards, as in a radix sort.
    """
    rows = len(columns[0])
    order: Ints | None = None
    word, used = np.zeros(rows, np.uint64), row_bits(rows)

    def sort_by_word() -> Ints:
        return sort_packed(word) if order is None else order.take(sort_packed(word.take(order)))

    for column in reversed(columns if rows else ()):
        low = int(column.min())
        bits = (int(column.max()) - low).bit_length()
        if not bits:
            continue
        rest = column.astype(np.uint64)
        rest -= np.uint64(low % 2**64)
        while bits > 64 - used:
            room = 64 - used
            if room:
                word |= rest << np.uint64(used)
                rest >>= np.uint64(room)
            order, bits = sort_by_word(), bits - room
            word, used = np.zeros(rows, np.uint64), row_bits(rows)
        rest <<= np.uint64(used)
        word |= rest
        used += bits
    return sort_by_word()


def run_starts(*columns: Ints | Mask) -> Mask:
    """Mark each row that differs, in any column, from the row before."""
    is_start = np.empty(len(columns[0]), bool)
    is_start[:1] = True
    np.not_equal(columns[0][1:], columns[0][:-1], out=is_start[1:])
    for column in columns[1:]:
        is_start[1:] |= column[1:] != column[:-1]
    return is_start


def run_numbers(is_start: Mask) -> NDArray[np.uint32]:
    """Give 0 to the rows of the first run, 1 to those of the second, and so on."""
    numbers = is_start.astype(np.uint32)
    numbers[:1] = 0
    return np.cumsum(numbers, dtype=np.uint32, out=numbers)


def run_firsts(is_start: Mask) -> Ints:
    """Give each row the index of the first row of its run."""
    return np.flatnonzero(is_start).take(run_numbers(is_start))


def places_in_run(is_start: Mask) -> Ints:
    """Give 0 to the first row of each run, 1 to its second, and so on."""
    return np.arange(len(is_start)) - run_firsts(is_start)


def in_long_run(is_start: Mask) -> Mask:
    """Mark the rows of the runs that have more than one."""
    is_long = ~is_start
    is_long[:-1] |= ~is_start[1:]
    return is_long


def ranges(starts: Ints, lengths: Ints) -> Ints:
    """List ranges end to end: starts [10, 20] with lengths [2, 3] give [10, 11, 20, 21, 22]."""
    ends = np.cumsum(lengths)
    return np.arange(ends[-1] if len(ends) else 0) + np.repeat(starts - (ends - lengths), lengths)


def sum_by_group(group: Ints, amounts: Ints, groups: int) -> pl.Series:
    """Sum `amounts` exactly in each of the groups, which are numbered from 0. Where Int64 could wrap, use Int128."""

    def add_up(values: Ints) -> pl.Series:
        total = np.zeros(groups, np.int64)
        np.add.at(total, group, values)
        return pl.Series(total)

    if len(amounts) * max(int(amounts.max(initial=0)), -int(amounts.min(initial=0))) < 2**63:
        return add_up(amounts)
    high, low = (pl.lit(add_up(part)).cast(pl.Int128) for part in (amounts >> 31, amounts & (2**31 - 1)))
    return pl.select(high * 2**31 + low).to_series()
