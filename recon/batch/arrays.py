"""Sorting, runs and exact totals over NumPy arrays."""

from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from recon.arrow import series
from recon.batch.memory import empty, slices, zeros
from recon.threads import each

Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]

_SORTED_BY_ONE_CORE = 131_072


def row_bits(rows: int) -> int:
    return max(rows - 1, 1).bit_length()


def sort_packed(words: NDArray[np.uint64]) -> Ints:
    """Sort words whose low `row_bits` are free, in place, and return their stable order.

    With the row number packed into each word, a plain sort does the work of an argsort in a fifth of the time.
    """
    for part in slices(len(words)):
        words[part] |= np.arange(part.start, part.stop, dtype=np.uint64)
    sort_in_place(words)
    row_mask = np.uint64((1 << row_bits(len(words))) - 1)
    return np.bitwise_and(words, row_mask, out=empty(len(words), np.uint64)).view(np.int64)


def sort_in_place(words: NDArray[np.uint64], cores: int | None = None) -> None:
    """NumPy sorts on one core. Parted at their median, the halves can be sorted side by side."""
    cores = cores or pl.thread_pool_size()
    if cores == 1 or len(words) <= _SORTED_BY_ONE_CORE:
        return words.sort()
    words.partition(half := len(words) // 2)
    each(lambda part: sort_in_place(part, (cores + 1) // 2), (words[:half], words[half:]))


def sort_order(*columns: Ints | Mask) -> Ints:
    """The stable order that sorts rows by the first column, then the second, and so on."""
    rows = len(columns[0])
    order: Ints | None = None
    word, used = zeros(rows, np.uint64), row_bits(rows)

    def after_sorting_word() -> Ints:
        return sort_packed(word) if order is None else order.take(sort_packed(word.take(order)))

    # A radix sort, least significant digit first; a digit is as many bits as fit beside the row number.
    for column in reversed(columns if rows else ()):
        low = int(column.min())
        if not (bits := (int(column.max()) - low).bit_length()):
            continue
        rest = column.astype(np.uint64)
        rest -= np.uint64(low % 2**64)
        while bits > 64 - used:
            if room := 64 - used:
                word |= rest << np.uint64(used)
                rest >>= np.uint64(room)
            order, bits = after_sorting_word(), bits - room
            word, used = zeros(rows, np.uint64), row_bits(rows)
        rest <<= np.uint64(used)
        word |= rest
        used += bits
    return after_sorting_word()


def run_starts(*columns: Ints | Mask) -> Mask:
    """True on each row that differs, in any column, from the row before."""
    is_start = empty(len(columns[0]), bool)
    is_start[:1] = True
    np.not_equal(columns[0][1:], columns[0][:-1], out=is_start[1:])
    for column in columns[1:]:
        is_start[1:] |= column[1:] != column[:-1]
    return is_start


def run_numbers(is_start: Mask) -> NDArray[np.uint32]:
    """0 on the rows of the first run, 1 on those of the second, and so on."""
    numbers = is_start.astype(np.uint32)
    numbers[:1] = 0
    return np.cumsum(numbers, dtype=np.uint32, out=numbers)


def run_firsts(is_start: Mask) -> Ints:
    """For each row, the index of the first row of its run."""
    return np.flatnonzero(is_start).take(run_numbers(is_start))


def in_long_run(is_start: Mask) -> Mask:
    """True on the rows of runs that have more than one."""
    is_long = ~is_start
    is_long[:-1] |= ~is_start[1:]
    return is_long


def ranges(starts: Ints, lengths: Ints) -> Ints:
    """The ranges `start, start + 1, ...` of the given lengths, end to end."""
    ends = np.cumsum(lengths)
    return np.arange(ends[-1] if len(ends) else 0) + np.repeat(starts - (ends - lengths), lengths)


def totals(group: Ints, amounts: Ints, groups: int, at: Ints | slice = slice(None)) -> pl.Series:
    """The sum of `amounts` in each group, or in the groups `at`: as Int128 wherever Int64 could wrap."""

    def summed(values: Ints) -> pl.Series:
        total = zeros(groups, np.int64)
        np.add.at(total, group, values)
        return pl.Series(total[at])

    if len(amounts) * max(int(amounts.max(initial=0)), -int(amounts.min(initial=0))) < 2**63:
        return summed(amounts)
    high, low = (pl.lit(summed(part)).cast(pl.Int128) for part in (amounts >> 31, amounts & (2**31 - 1)))
    return pl.select(high * 2**31 + low).to_series()


def taken(values: pl.Series, rows: Ints) -> pl.Series:
    """As `gather`, which first builds and runs a query: that costs a short call more than the work does."""
    return values[pl.Series(rows.astype(np.uint32, copy=False))]


def nullable(values: Ints, is_valid: Mask) -> pl.Series:
    """`values`, null where they are not valid, without a copy."""
    buffers = [pa.py_buffer(np.packbits(is_valid, bitorder="little")), pa.py_buffer(values)]
    return series(pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers))
