"""Finds entries by a column's value, without reading the others.

An index is a few spans. Each is a file of sorted words, one for each entry in a range of addresses:
the start of its value's hash, then its place in the range. A hash only proposes; the real value decides.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recon.batch.arrays import Ints, fill_by_slice, ranges, run_starts
from recon.parallel import cached
from recon.store.files import INDEX, File

Words = NDArray[np.uint64]

_PLACE_BITS = 24  # That leaves 40 for the hash: 600,000 values against 100 million entries give 50 false hits.
_PLACE = np.uint64(2**_PLACE_BITS - 1)
_SPREAD = np.uint64(0x9E3779B97F4A7C15)
_MERGED_AT_ONCE = 4


@dataclass(frozen=True)
class IndexRun:
    file: File
    column: str
    first: int
    end: int
    hasher: str

    @classmethod
    def written(cls, home: Path, shelf: str, column: str, first: int, end: int, words: Words) -> "IndexRun":
        file = File.written(home, f"{INDEX}/{shelf}-{column}-{first}", "u64", lambda path: path.write_bytes(words.data))
        return cls(file, column, first, end, hasher())

    def is_usable(self, home: Path) -> bool:
        return self.hasher == hasher() and self.file.fault(home) is None

    def words(self, home: Path) -> Words:
        if not self.file.size:
            return np.empty(0, np.uint64)
        return np.asarray(np.memmap(home / self.file.name, np.uint64, mode="r"))


@functools.cache
def hasher() -> str:
    """Names the hash in use. Polars does not promise to keep it, so spans made with another are rebuilt."""
    samples = (pl.Series([1]), pl.Series(["short"]), pl.Series(["a reference too long to be stored in line"]))
    return "-".join([pl.__version__, np.dtype(np.uint64).str, *(f"{_prefixes(sample)[0]:x}" for sample in samples)])


def _prefixes(values: pl.Series) -> Words:
    # The odd multiplier spreads whatever the low bits know into the high ones.
    return fill_by_slice(len(values), np.uint64, lambda rows: (values[rows].hash().to_numpy() * _SPREAD) & ~_PLACE)


def words_of(values: pl.Series, places: Ints) -> Words:
    """Sorted. Nulls are not indexed."""
    words = _prefixes(values)
    words |= places.view(np.uint64)
    if values.has_nulls():
        words = words[values.is_not_null().to_numpy()]
    words.sort()
    return words


def due_to_merge(spans: Sequence[IndexRun]) -> Sequence[IndexRun]:
    """Neighbours, once they outweigh the first of them enough. So each word is rewritten only a few times."""
    for number, first in enumerate(spans):
        fitting = [span for span in spans[number:] if span.end - first.first <= 2**_PLACE_BITS]
        if fitting[-1].end - first.first >= (_MERGED_AT_ONCE - 0.5) * (first.end - first.first):
            return fitting
    return ()


def merged(home: Path, spans: Sequence[IndexRun]) -> Words:
    words, end = np.empty(sum(span.file.size for span in spans) // 8, np.uint64), 0
    for span in spans:
        part = span.words(home)
        np.add(part, np.uint64(span.first - spans[0].first), out=words[end : end + len(part)])
        end += len(part)
    words.sort()
    return words


class LookupKeys:
    """Values of one column to look up, on any number of shelves."""

    def __init__(self, values: pl.Series) -> None:
        self.column, self.values = values.name, values.drop_nulls()

    @cached
    def _sorted(self) -> Words:
        prefixes = _prefixes(self.values)
        prefixes.sort()
        return prefixes

    @cached
    def prefixes(self) -> Words:
        """Sorted and distinct."""
        is_first = run_starts(self._sorted)
        return self._sorted if is_first.all() else self._sorted[is_first]

    def repeated(self) -> pl.Series:
        """The values that are there more than once. Only those whose hashes repeat are compared."""
        if not len(shared := self._sorted[~run_starts(self._sorted)]):
            return self.values.clear()
        suspects = self.values.filter(pl.Series(_prefixes(self.values)).is_in(pl.Series(shared).implode()))
        return suspects.filter(suspects.is_duplicated())

    def places_in(self, words: Words) -> Ints:
        """The places of the entries that may have one of the values."""
        prefixes = self.prefixes
        if len(words) < len(prefixes):
            theirs = words & ~_PLACE
            found = words[prefixes.take(np.searchsorted(prefixes, theirs), mode="clip") == theirs]
        else:
            first = np.searchsorted(words, prefixes)
            hits = np.flatnonzero((words.take(first, mode="clip") ^ prefixes) <= _PLACE)
            first, end = first[hits], np.searchsorted(words, prefixes[hits] | _PLACE, side="right")
            found = words[ranges(first, end - first)]
        return (found & _PLACE).view(np.int64)
