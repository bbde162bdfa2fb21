"""Interning: brings equal keys together, so that everything after it compares integers.

There are two routes with one result. Casting to a Categorical is the plain one, but it slows down
with many distinct keys; the hash route is several times as fast there. A hash only proposes which
rows are equal: the real strings decide.
"""

from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recon.batch.arrays import Ints, Mask, ranges, row_bits, run_numbers, run_starts, sort_order, sort_packed, taken
from recon.batch.memory import as_array, filled, in_one_chunk, slices
from recon.threads import each, together

Interning = Literal["auto", "categorical"]

HASH_FROM_ROWS = 2_000  # Where the two routes take equally long, 0.2 ms.
_SAMPLE_ROWS = 30_000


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
    values = as_text(values)
    sample = values.gather_every(len(values) // _SAMPLE_ROWS + 1)
    if sample.n_unique() < 0.75 * len(sample):  # With few distinct values, as scopes have, the cast is quick.
        return categorical_codes(values)
    order, is_start = sort_by_key(values, interning)
    codes = np.empty(len(values), np.uint32)
    codes[order] = run_numbers(is_start)
    return codes


def as_text(values: pl.Series) -> pl.Series:
    if values.dtype == pl.Binary:
        return values.bin.encode("hex")
    if values.dtype == pl.Time:  # A cast would drop fractions of a second.
        return values.dt.to_string("%T%.f")
    return (values.to_physical() if values.dtype == pl.Duration else values).cast(pl.String)


def categorical_codes(keys: pl.Series) -> NDArray[np.uint32]:
    """The physical codes of a Categorical with private categories: dense ids for the keys."""
    dtype = pl.Categorical(pl.Categories.random())
    cast = pl.concat(each(lambda rows: keys[rows].cast(dtype), slices(len(keys))))
    codes = cast.to_physical()
    return as_array(codes.fill_null(codes.count()) if codes.has_nulls() else codes, np.uint32)


def sort_by_code(codes: Ints) -> tuple[Ints, Mask]:
    order = sort_order(codes)
    return order, run_starts(codes.take(order))


def sort_by_hash(keys: pl.Series) -> tuple[Ints, Mask]:
    bits = np.uint64(row_bits(len(keys)))
    words = filled(len(keys), np.uint64, lambda rows: hashes(keys[rows]) << bits)
    order, keys = together(lambda: sort_packed(words), lambda: in_one_chunk(keys), rows=len(keys))
    words >>= bits
    is_start = run_starts(words)

    def collisions(rows: slice) -> NDArray[np.uint64]:
        """The hashes under which neighbours turn out to be different keys."""
        later = np.flatnonzero(~is_start[rows]) + rows.start
        one, other = taken(keys, order.take(later)), taken(keys, order.take(later - 1))
        is_unequal = one.ne_missing(other) if keys.has_nulls() else one != other
        return words.take(later[is_unequal.to_numpy()]) if is_unequal.any() else words[:0]

    if len(shared := np.concatenate(each(collisions, slices(len(keys))))):
        shared = np.unique(shared)
        first = np.searchsorted(words, shared)
        rows = ranges(first, np.searchsorted(words, shared, side="right") - first)
        codes = categorical_codes(keys.gather(order[rows]))
        mended = sort_order(run_numbers(is_start[rows]), codes)
        order[rows], is_start[rows] = order[rows[mended]], run_starts(codes[mended])
    return order, is_start


def hashes(keys: pl.Series) -> NDArray[np.uint64]:
    return keys.hash().to_numpy()
