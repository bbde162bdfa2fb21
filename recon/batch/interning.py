"""Interning: brings equal keys together, so that everything after it compares integers.

There are two routes with one result. Casting to a Categorical is the plain one, but it slows down
with many distinct keys; the hash route is several times as fast there. A hash only proposes which
rows are equal: the real strings decide.
"""

from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recon.batch.arrays import Ints, Mask, ranges, row_bits, run_numbers, run_starts, sort_order, sort_packed
from recon.threads import each

Interning = Literal["auto", "categorical"]

HASH_FROM_ROWS = 4_000  # Where the routes cross in benchmarks/test_stages.py.
_SLICE_ROWS = 262_144


def sort_by_key(keys: pl.Series, interning: Interning) -> tuple[Ints, Mask]:
    """An order that makes equal keys contiguous, and where each key starts in it. Nulls count as equal.

    Within a key, rows keep their order. The order of the keys themselves means nothing.
    """
    if interning == "auto" and len(keys) >= HASH_FROM_ROWS:
        return sort_by_hash(keys)
    return sort_by_code(categorical_codes(keys))


def dense_codes(values: pl.Series, interning: Interning) -> Ints:
    """An integer for each value, equal where the values are. Nulls count as equal."""
    if values.dtype.is_integer() and values.dtype.base_type() not in (pl.Int128, pl.UInt128) and not values.has_nulls():
        return values.to_numpy()
    order, is_start = sort_by_key(values.cast(pl.String), interning)
    codes = np.empty(len(values), np.uint32)
    codes[order] = run_numbers(is_start)
    return codes


def categorical_codes(keys: pl.Series) -> NDArray[np.uint32]:
    """The physical codes of a Categorical with private categories: dense ids for the keys."""
    return keys.cast(pl.Categorical(pl.Categories.random())).cat.physical().fill_null(len(keys)).to_numpy()


def sort_by_code(codes: Ints) -> tuple[Ints, Mask]:
    order = sort_order(codes)
    return order, run_starts(codes.take(order))


def sort_by_hash(keys: pl.Series) -> tuple[Ints, Mask]:
    bits = np.uint64(row_bits(len(keys)))
    order, words = sort_packed(hashes(keys) << bits)
    words >>= bits
    is_start = run_starts(words)

    collided = _unequal_to_previous(keys.rechunk(), order, is_start)
    if len(collided):
        hashes_shared = np.unique(words[collided])
        firsts = np.searchsorted(words, hashes_shared)
        rows = ranges(firsts, np.searchsorted(words, hashes_shared, side="right") - firsts)
        mended, is_start[rows] = _sort_within_runs(words[rows], categorical_codes(keys.gather(order[rows])))
        order[rows] = order[rows[mended]]
    return order, is_start


def hashes(keys: pl.Series) -> NDArray[np.uint64]:
    return keys.hash().to_numpy()


def _unequal_to_previous(keys: pl.Series, order: Ints, is_start: Mask) -> Ints:
    """The places in `order` where a key shares its run with the one before, yet differs from it."""

    def in_slice(start: int) -> Ints:
        places = np.flatnonzero(~is_start[start : start + _SLICE_ROWS]) + start
        is_unequal = keys.gather(order.take(places)).ne_missing(keys.gather(order.take(places - 1)))
        return places[is_unequal.arg_true().to_numpy()]

    return np.concatenate(each(in_slice, range(0, len(order) + 1, _SLICE_ROWS)))


def _sort_within_runs(run: Ints, codes: Ints) -> tuple[Ints, Mask]:
    order = sort_order(run, codes)
    return order, run_starts(codes.take(order))
