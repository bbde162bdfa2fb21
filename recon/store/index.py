"""A hash index, which finds the entries that have a value without reading the others.

An index is a few files. Each has sorted 64-bit index entries, one for each entry in a range of addresses:

    | the first 40 bits of the value's hash | 24 bits for the entry's place in the range |

A hash only proposes entries; their real values decide. 600,000 values against 100 million entries give 50 false hits.
"""

import functools
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recon import tuning
from recon.batch.arrays import Ints, fill_by_slice, ranges, run_starts
from recon.parallel import cached
from recon.store.catalogue import StoredFile

IndexEntries = NDArray[np.uint64]

_PLACE = np.uint64(2**24 - 1)
_SPREAD = np.uint64(0x9E3779B97F4A7C15)  # This odd multiplier spreads what the low bits know into the high ones.
_MERGE_FROM_WEIGHT = 3.5


@dataclass
class Check:
    is_sound: bool | None = None  # It is None until the file's bytes have been held against their checksum.


@dataclass(frozen=True)
class IndexFile:
    """The index of one column, for the addresses from `first` up to `end`."""

    file: StoredFile
    column: str
    first: int
    end: int
    hasher: str
    check: Check = field(default_factory=Check, compare=False)

    def is_usable(self, home: Path, thorough: bool = False) -> bool:
        """Only a `thorough` look or a search checks the file's bytes, but any later look knows what was found."""
        if self.hasher != name_hasher() or self.file.find_fault(home):
            return False
        if thorough and self.check.is_sound is None:
            self.check.is_sound = self.file.find_fault(home, thorough) is None
        return self.check.is_sound is not False

    def read(self, home: Path) -> IndexEntries:
        if not self.file.size:
            return np.empty(0, np.uint64)
        return np.asarray(np.memmap(home / self.file.name, np.uint64, mode="r"))

    def search(self, home: Path, keys: "LookupKeys") -> IndexEntries | None:
        """Return the index entries that may have one of the values, or None if the file is of no use.

        The first search checks the file as it goes. Each block is then in the processor's cache when it is searched,
        which pays for the check.
        """
        if not self.is_usable(home):
            return None
        if self.check.is_sound:
            return keys.find_entries(self.read(home))
        found, checksum, block = [np.empty(0, np.uint64)], 0, np.empty(tuning.INDEX_BLOCK_ROWS, np.uint64)
        with open(home / self.file.name, "rb") as file:
            while length := file.readinto(block.data):
                entries = block[: length // block.itemsize]
                checksum = zlib.crc32(entries.data, checksum)
                found.append(keys.find_entries(entries))
        self.check.is_sound = checksum == self.file.checksum
        return np.concatenate(found) if self.check.is_sound else None


@functools.cache
def name_hasher() -> str:
    """Name the hash in use. Polars does not promise to keep it, so files that were made with another are rebuilt."""
    samples = (pl.Series([1]), pl.Series(["short"]), pl.Series(["a reference too long to be stored in line"]))
    return "-".join([pl.__version__, np.dtype(np.uint64).str, *(f"{_hash_prefixes(it)[0]:x}" for it in samples)])


def _hash_prefixes(values: pl.Series) -> IndexEntries:
    return fill_by_slice(len(values), np.uint64, lambda rows: (values[rows].hash().to_numpy() * _SPREAD) & ~_PLACE)


def build_index_entries(values: pl.Series, places: Ints) -> IndexEntries:
    """Return the sorted index entries of values at some places. Nulls are not indexed."""
    entries = _hash_prefixes(values)
    entries |= places.view(np.uint64)
    if values.has_nulls():
        entries = entries[values.is_not_null().to_numpy()]
    entries.sort()
    return entries


def choose_index_files_to_merge(index_files: Sequence[IndexFile]) -> Sequence[IndexFile]:
    """Return neighbouring files that together outweigh the first of them enough, so that entries are seldom rewritten.

    Four files of one night each become one, four of those become one, and so on, up to the most that a file can hold.
    """
    for number, first in enumerate(index_files):
        fitting = [index for index in index_files[number:] if index.end - first.first <= tuning.INDEX_FILE_ROWS]
        if fitting and fitting[-1].end - first.first >= _MERGE_FROM_WEIGHT * (first.end - first.first):
            return fitting
    return ()


def merge_index_files(home: Path, index_files: Sequence[IndexFile]) -> IndexEntries:
    """Return the entries of neighbouring files as those of one, whose places count from the first file's start."""
    merged, end = np.empty(sum(index.file.size for index in index_files) // 8, np.uint64), 0
    for index in index_files:
        entries = index.read(home)
        np.add(entries, np.uint64(index.first - index_files[0].first), out=merged[end : end + len(entries)])
        end += len(entries)
    merged.sort()
    return merged


class LookupKeys:
    """Values of one column to look up. They are hashed once, for any number of tables."""

    def __init__(self, values: pl.Series, first_days: pl.Series | None = None) -> None:
        """`first_days` gives, for each value, the number of the first day whose entries are sure to be wanted."""
        self.column, self.values = values.name, values.drop_nulls()
        self.first_days = None if first_days is None else first_days.filter(values.is_not_null())

    @cached
    def first_day_by_prefix(self) -> pl.DataFrame:
        return self.with_prefixes().select("prefix", first_day=self.first_days).group_by("prefix").min()

    def with_prefixes(self) -> pl.DataFrame:
        return pl.DataFrame([self.values, pl.Series("prefix", _hash_prefixes(self.values))])

    @cached
    def _sorted_prefixes(self) -> IndexEntries:
        prefixes = _hash_prefixes(self.values)
        prefixes.sort()
        return prefixes

    @cached
    def _distinct_prefixes(self) -> IndexEntries:
        is_first = run_starts(self._sorted_prefixes)
        return self._sorted_prefixes if is_first.all() else self._sorted_prefixes[is_first]

    def find_repeated(self) -> pl.Series:
        """Return the values that are there more than once. Only those whose hashes repeat are compared."""
        repeated = self._sorted_prefixes[~run_starts(self._sorted_prefixes)]
        if not len(repeated):
            return self.values.clear()
        suspects = self.values.filter(pl.Series(_hash_prefixes(self.values)).is_in(pl.Series(repeated).implode()))
        return suspects.filter(suspects.is_duplicated())

    @cached
    def bounds(self) -> tuple[Any, Any]:
        return self.values.min(), self.values.max()

    def within(self, least: Any, greatest: Any) -> "LookupKeys":
        """Return those of the values that lie between two others, unless that leaves most of them."""
        if least <= self.bounds[0] and self.bounds[1] <= greatest:
            return self
        values = self.values.filter((self.values >= least) & (self.values <= greatest))
        return LookupKeys(values) if 2 * len(values) < len(self.values) else self

    def find_entries(self, entries: IndexEntries) -> IndexEntries:
        """Return those of some sorted index entries that may have one of the values. The shorter list is walked."""
        if not len(entries):
            return entries
        start = np.searchsorted(self._distinct_prefixes, entries[0] & ~_PLACE)
        prefixes = self._distinct_prefixes[start : np.searchsorted(self._distinct_prefixes, entries[-1], side="right")]
        if len(entries) < len(prefixes):
            theirs = entries & ~_PLACE
            return entries[prefixes.take(np.searchsorted(prefixes, theirs), mode="clip") == theirs]
        first = np.searchsorted(entries, prefixes)
        hits = np.flatnonzero((entries.take(first, mode="clip") ^ prefixes) <= _PLACE)
        if not len(hits):
            return np.empty(0, np.uint64)
        first, end = first[hits], np.searchsorted(entries, prefixes[hits] | _PLACE, side="right")
        return entries[ranges(first, np.maximum(end - first, 0))]  # A damaged block may be out of order.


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
    return pl.DataFrame({"prefix": entries & ~_PLACE, "address": (entries & _PLACE).view(np.int64) + first_address})
