"""Interning brings equal keys together, so that everything after it compares integers.

There are two routes with one result. Casting to a Categorical is the plain one, but it slows down with many distinct
keys; the hash route is several times as fast there. A hash only proposes which rows are equal: the real strings decide.
"""

import operator
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recon import tuning
from recon.batch.arrays import (
    Ints,
    Mask,
    fill_by_slice,
    ranges,
    row_bits,
    run_numbers,
    run_starts,
    slices,
    sort_order,
    sort_packed,
    to_array,
)
from recon.parallel import parallel_map

Interning = Literal["auto", "categorical"]


def sort_by_key(keys: pl.Series, interning: Interning) -> tuple[Ints, Mask]:
    """Return an order that makes equal keys contiguous, and where each key starts in it. Nulls count as equal.

    Within a key, rows keep their order. The order of the keys themselves means nothing.
    """
    if interning == "auto" and len(keys) >= tuning.HASH_FROM_ROWS:
        return sort_by_hash(keys)
    return sort_by_code(categorical_codes(keys))


def dense_codes(values: pl.Series, interning: Interning) -> Ints:
    """Return an integer for each value, which is equal where the values are. Nulls count as equal."""
    if values.dtype.is_integer() and values.dtype.base_type() not in (pl.Int128, pl.UInt128) and not values.has_nulls():
        return values.to_numpy()
    values = to_key_text(values)
    sample = values.gather_every(len(values) // tuning.CARDINALITY_SAMPLE_ROWS + 1)
    if sample.n_unique() < 0.75 * len(sample):  # With few distinct values, as scopes have, the cast is quick.
        return categorical_codes(values)
    order, is_start = sort_by_key(values, interning)
    codes = np.empty(len(values), np.uint32)
    codes[order] = run_numbers(is_start)
    return codes


def to_key_text(values: pl.Series) -> pl.Series:
    """Spell values of any plain dtype so that only equal values are spelt alike."""
    if values.dtype == pl.Binary:
        return values.bin.encode("hex")
    if values.dtype == pl.Time:  # A cast would drop fractions of a second.
        return values.dt.to_string("%T%.f")
    return (values.to_physical() if values.dtype in (pl.Duration, pl.Date) else values).cast(pl.String)


def categorical_codes(keys: pl.Series) -> NDArray[np.uint32]:
    """Cast to a Categorical with private categories, and return its physical codes, which are dense."""
    dtype = pl.Categorical(pl.Categories.random())
    cast = pl.concat(parallel_map(lambda rows: keys[rows].cast(dtype), slices(len(keys))))
    codes = cast.to_physical()
    return to_array(codes.fill_null(codes.count()) if codes.has_nulls() else codes, np.uint32)


def sort_by_code(codes: Ints) -> tuple[Ints, Mask]:
    order = sort_order(codes)
    return order, run_starts(codes.take(order))


def sort_by_hash(keys: pl.Series) -> tuple[Ints, Mask]:
    """Sort by the keys' hashes, then compare neighbours, and sort any run that mixes keys again by its real keys."""
    bits = np.uint64(row_bits(len(keys)))
    words = fill_by_slice(len(keys), np.uint64, lambda rows: hash_keys(keys[rows]) << bits)
    # Gathering text from many chunks is thirty times as slow as from one, so they are joined during the sort.
    steps: list[Callable[[], Any]] = [lambda: sort_packed(words), keys.rechunk]
    order, keys = parallel_map(operator.call, steps, rows=len(keys))
    words >>= bits
    is_start = run_starts(words)

    def find_collisions(rows: slice) -> NDArray[np.uint64]:
        later = np.flatnonzero(~is_start[rows]) + rows.start
        one, other = keys[order.take(later)], keys[order.take(later - 1)]
        is_unequal = one.ne_missing(other) if keys.has_nulls() else one != other
        return words.take(later[is_unequal.to_numpy()]) if is_unequal.any() else words[:0]

    collided = np.unique(np.concatenate(parallel_map(find_collisions, slices(len(keys)))))
    if len(collided):
        first = np.searchsorted(words, collided)
        rows = ranges(first, np.searchsorted(words, collided, side="right") - first)
        codes = categorical_codes(keys.gather(order[rows]))
        by_real_key = sort_order(run_numbers(is_start[rows]), codes)
        order[rows], is_start[rows] = order[rows[by_real_key]], run_starts(codes[by_real_key])
    return order, is_start


def hash_keys(keys: pl.Series) -> NDArray[np.uint64]:
    return keys.hash().to_numpy()
