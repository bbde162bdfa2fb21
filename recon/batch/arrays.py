"""Sorting, runs and exact totals over NumPy arrays."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]


def row_bits(rows: int) -> int:
    return max(rows - 1, 1).bit_length()


def sort_packed(words: NDArray[np.uint64]) -> tuple[Ints, NDArray[np.uint64]]:
    """Sort words whose low `row_bits` are free, in place. Returns their stable order, and the words.

    With the row number packed into each word, a plain sort does the work of an argsort in a fifth of the time.
    """
    words |= np.arange(len(words), dtype=np.uint64)
    words.sort()
    return (words & np.uint64((1 << row_bits(len(words))) - 1)).view(np.int64), words


def sort_order(*columns: Ints | Mask) -> Ints:
    """The stable order that sorts rows by the first column, then the second, and so on."""
    rows = len(columns[0])
    order: Ints | None = None
    word, used = np.zeros(rows, np.uint64), row_bits(rows)

    def after_sorting_word() -> Ints:
        return sort_packed(word)[0] if order is None else order.take(sort_packed(word.take(order))[0])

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
            word, used = np.zeros(rows, np.uint64), row_bits(rows)
        rest <<= np.uint64(used)
        word |= rest
        used += bits
    return after_sorting_word()


def run_starts(*columns: Ints | Mask) -> Mask:
    """True on each row that differs, in any column, from the row before."""
    is_start = np.ones(len(columns[0]), bool)
    np.not_equal(columns[0][1:], columns[0][:-1], out=is_start[1:])
    for column in columns[1:]:
        is_start[1:] |= column[1:] != column[:-1]
    return is_start


def run_numbers(is_start: Mask) -> NDArray[np.uint32]:
    """0 on the rows of the first run, 1 on those of the second, and so on."""
    numbers = np.cumsum(is_start.view(np.uint8), dtype=np.uint32)
    numbers -= np.uint32(1)
    return numbers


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


def totals(group: Ints, amounts: Ints, groups: int, at: Ints | None = None) -> pl.Series:
    """The sum of `amounts` in each group, or in the groups `at`. It is Int128, so that it cannot wrap."""

    def summed(values: Ints) -> pl.Series:
        total = np.zeros(groups, np.int64)
        np.add.at(total, group, values)
        return pl.Series(total if at is None else total.take(at)).cast(pl.Int128)

    if len(amounts) * max(int(amounts.max(initial=0)), -int(amounts.min(initial=0))) < 2**63:
        return summed(amounts)
    return summed(amounts >> 31) * 2**31 + summed(amounts & (2**31 - 1))
