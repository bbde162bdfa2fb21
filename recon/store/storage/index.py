"""A hash index, which finds the entries that have a value without reading the others.

An index is a few files (`index_file.py`). Each has a sorted 64-bit index entry for each entry in a range of addresses:

    | the prefix: the first 40 bits of the value's hash | 24 bits for the entry's place in the range |

The next 8 bits of the hash are its **tail**, and are kept apart. A hash only proposes entries; their real values
decide. Each false hit costs a read of a segment. For 600,000 values against 100 million entries, prefixes alone would
give 50 of them. With the tails, there is one in five such searches.
"""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recon.batch.arrays import Ints, Mask, allocate, fill_by_slice, ranges, run_starts
from recon.parallel import cached
from recon.store.storage.bloom import Words

IndexEntries = Words
Tails = NDArray[np.uint8]

_PLACE = np.uint64(2**24 - 1)
_TAIL_SHIFT = 16
_HASH = np.uint64(2**64 - 2**_TAIL_SHIFT)  # The bits of the prefix and the tail.
_SPREAD = np.uint64(0x9E3779B97F4A7C15)  # This odd multiplier spreads what the low bits know into the high ones.
_LAYOUT = "tails"  # Give this a new name whenever the bytes of an index file or its filter change their meaning.


class IndexContents(NamedTuple):
    entries: IndexEntries  # These are sorted. Nulls have none.
    tails: Tails  # One for each place.


@functools.cache
def name_hasher() -> str:
    """Name the hash and the layout in use. Polars does not promise to keep its hash. Files of another are rebuilt."""
    samples = (pl.Series([1]), pl.Series(["short"]), pl.Series(["a reference too long to be stored in line"]))
    hashes = [f"{_hash(it)[0]:x}" for it in samples]
    return "-".join([pl.__version__, np.dtype(np.uint64).str, *hashes, _LAYOUT])


def _hash(values: pl.Series) -> Words:
    return fill_by_slice(len(values), np.uint64, lambda rows: (values[rows].hash().to_numpy() * _SPREAD) & _HASH)


def strip_places(entries: IndexEntries) -> Words:
    return entries & ~_PLACE


def build_index(parts: Iterable[tuple[pl.Series, Ints]], length: int) -> IndexContents:
    """Index a range of so many places, given some values at a time with their places."""
    entries, tails, end = allocate(length, np.uint64), np.zeros(length, np.uint8), 0
    for values, places in parts:
        hashes = _hash(values.drop_nulls())
        places = places[values.is_not_null().to_numpy()] if values.has_nulls() else places
        tails[places] = (hashes >> _TAIL_SHIFT).astype(np.uint8)
        np.bitwise_or(strip_places(hashes), places.view(np.uint64), out=entries[end : end + len(places)])
        end += len(places)
    entries[:end].sort()
    return IndexContents(entries[:end], tails)


class LookupKeys:
    """Values of one column to look up. They are hashed once, for any number of tables."""

    def __init__(self, values: pl.Series, first_days: pl.Series | None = None) -> None:
        """`first_days` gives, for each value, the number of the first day whose entries are sure to be wanted."""
        self.column, self.values = values.name, values.drop_nulls()
        self.first_days = None if first_days is None else first_days.filter(values.is_not_null())

    def list_first_days(self) -> pl.LazyFrame:
        """Return each value's `prefix` and `first_day`."""
        return self.with_prefixes().select("prefix", first_day=self.first_days).lazy()

    def with_prefixes(self) -> pl.DataFrame:
        return pl.DataFrame([self.values, pl.Series("prefix", strip_places(_hash(self.values)))])

    @cached
    def _sorted_hashes(self) -> Words:
        hashes = _hash(self.values)
        hashes.sort()
        return hashes

    @cached
    def prefixes(self) -> Words:
        """The prefixes of the values, sorted, and each once."""
        prefixes = strip_places(self._sorted_hashes)
        is_first = run_starts(prefixes)
        return prefixes if is_first.all() else prefixes[is_first]

    def check_tails(self, entries: IndexEntries, tails: Tails) -> IndexEntries:
        """Return those of some index entries whose prefix and tail together are the hash of a value."""
        their_tails = tails.take((entries & _PLACE).view(np.int64)).astype(np.uint64)
        hashes = strip_places(entries) | their_tails << np.uint64(_TAIL_SHIFT)
        return entries[_is_among(hashes, self._sorted_hashes)]

    def find_repeated(self) -> pl.Series:
        """Return the values that are there more than once. Only those whose hashes repeat are compared."""
        repeated = self._sorted_hashes[~run_starts(self._sorted_hashes)]
        if not len(repeated):
            return self.values.clear()
        suspects = self.values.filter(pl.Series(_hash(self.values)).is_in(pl.Series(repeated).implode()))
        return suspects.filter(suspects.is_duplicated())

    @cached
    def bounds(self) -> tuple[Any, Any]:
        return self.values.min(), self.values.max()

    def within(self, least: Any, greatest: Any) -> "LookupKeys":
        """Return those of the values that lie between two others, unless that leaves most of them."""
        if least <= self.bounds[0] and self.bounds[1] <= greatest:
            return self
        if self.bounds[1] < least or greatest < self.bounds[0]:
            return LookupKeys(self.values.clear())
        values = self.values.filter((self.values >= least) & (self.values <= greatest))
        return LookupKeys(values) if 2 * len(values) < len(self.values) else self


def keep_shared(many: pl.Series, few: pl.Series) -> pl.Series:
    """Return those of many values that are among a few. A join might hash the many; this hashes only the few."""
    return many.filter(many.is_in(few.implode())) if len(few) else many.clear()


def find_entries(entries: IndexEntries, prefixes: Words) -> IndexEntries:
    """Return the sorted index entries that have one of some sorted, distinct prefixes. The shorter list is walked."""
    if not len(entries):
        return entries
    start = np.searchsorted(prefixes, strip_places(entries[0]))
    prefixes = prefixes[start : np.searchsorted(prefixes, entries[-1], side="right")]
    if len(entries) < len(prefixes):
        return entries[_is_among(strip_places(entries), prefixes)]
    first = np.searchsorted(entries, prefixes)
    hits = np.flatnonzero((entries.take(first, mode="clip") ^ prefixes) <= _PLACE)
    first, end = first[hits], np.searchsorted(entries, prefixes[hits] | _PLACE, side="right")
    return entries[ranges(first, end - first)]


def _is_among(words: Words, sorted_words: Words) -> Mask:
    return sorted_words.take(np.searchsorted(sorted_words, words), mode="clip") == words


def thin_entries(entries: IndexEntries, before_place: int, keep: int) -> IndexEntries:
    """Drop the sorted index entries that lie before a place, except for the last `keep` of each prefix."""
    if before_place <= 0 or len(entries) <= keep:
        return entries
    earlier, later = entries[:-keep], entries[keep:]
    is_wanted = np.ones(len(entries), bool)
    is_wanted[:-keep] = ((earlier ^ later) > _PLACE) | ((earlier & _PLACE) >= before_place)
    return entries[is_wanted]


def split_entries(entries: IndexEntries, first_address: int) -> pl.DataFrame:
    """Return the `prefix` and the `address` of each index entry."""
    return pl.DataFrame({"prefix": strip_places(entries), "address": (entries & _PLACE).view(np.int64) + first_address})
