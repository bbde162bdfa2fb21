"""A file of an index. A search reads, and checks, only the parts of it that it needs.

| Part          | Holds                                                                                             |
| ------------- | ------------------------------------------------------------------------------------------------- |
| Many blocks   | The sorted index entries, a few hundred to a block.                                               |
| The filter    | In a large file, a Bloom filter of the entries. Most of a night's values are new, and stop here.  |
| The tails     | A byte for each place. They are read only if some entries have been found.                        |
| The directory | A line for each part, itself included: where it starts, the checksum so far, and its first entry. |

The checksum runs through the whole file, and the catalogue has its last value. That value vouches for the directory,
and the directory for every other part.
"""

import itertools
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from recon import tuning
from recon.batch.arrays import Ints, run_starts
from recon.store.storage.bloom import Words, build_filter, sift
from recon.store.storage.catalogue import StoredFile
from recon.store.storage.index import IndexContents, IndexEntries, LookupKeys, find_entries, name_hasher, strip_places

_LINE = np.dtype([("start", np.uint64), ("checksum", np.uint64), ("first_entry", np.uint64)])
_FILTER, _TAILS = -3, -2  # Their lines in the directory.
_NO_ENTRY = 2**64 - 1
_BLOCKS_PER_VALUE_WORTH_FILTERING = 32  # For fewer values than that, reading their blocks is quicker than the filter.
_MERGE_FROM_WEIGHT = 3.5


@dataclass
class Check:
    is_sound: bool | None = None  # It is None until the whole file has been checked, or a part found damaged.
    sound_parts: set[int] = field(default_factory=set)  # The filter and the tails are large, and checked only once.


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

    def search(self, home: Path, keys: LookupKeys) -> IndexEntries | None:
        """Return the index entries that may have one of the values, or None if the file is of no use."""
        if not self.is_usable(home):
            return None
        try:
            return _OpenFile(home, self).search(keys)
        except FileNotFoundError:  # A writer has just merged it into another.
            return None
        except _DamageError:
            self.check.is_sound = False
            return None


def write_index_file(path: Path, contents: IndexContents) -> None:
    entries, step = contents.entries, tuning.INDEX_BLOCK_ROWS
    bloom = build_filter(entries) if len(entries) >= tuning.INDEX_FILTER_FROM_ROWS else entries[:0]
    tails = np.pad(contents.tails, (0, -len(contents.tails) % 8)).view(np.uint64)
    parts = [*(entries[at : at + step] for at in range(0, len(entries), step)), bloom, tails]
    directory = np.full(len(parts) + 1, _NO_ENTRY, _LINE)
    directory["start"] = np.cumsum([0, *map(len, parts)])
    directory["checksum"] = list(itertools.accumulate(parts, _continue_checksum, initial=0))
    directory["first_entry"][:_FILTER] = entries[::step]
    with open(path, "wb") as file:
        file.writelines(it.data for it in (entries, bloom, tails, directory))


def choose_index_files_to_merge(index_files: Sequence[IndexFile]) -> Sequence[IndexFile]:
    """Return neighbouring files that together outweigh the first of them enough, so that entries are seldom rewritten.

    Four files of one night each become one, four of those become one, and so on, up to the most that a file can hold.
    """
    for number, first in enumerate(index_files):
        fitting = [index for index in index_files[number:] if index.end - first.first <= tuning.INDEX_FILE_ROWS]
        if fitting and fitting[-1].end - first.first >= _MERGE_FROM_WEIGHT * (first.end - first.first):
            return fitting
    return ()


def merge_index_files(home: Path, index_files: Sequence[IndexFile]) -> IndexContents:
    """Return the contents of sound, neighbouring files as those of one, whose places count from the first's start."""
    length, end = index_files[-1].end - index_files[0].first, 0
    entries, tails = np.empty(length, np.uint64), np.zeros(length, np.uint8)
    for index in index_files:
        its, shift = _OpenFile(home, index).read_unchecked(), index.first - index_files[0].first
        np.add(its.entries, np.uint64(shift), out=entries[end : end + len(its.entries)])
        tails[shift : shift + index.end - index.first] = its.tails[: index.end - index.first]
        end += len(its.entries)
    entries[:end].sort()
    return IndexContents(entries[:end], tails)


class _DamageError(Exception):
    pass


class _OpenFile:
    def __init__(self, home: Path, index: IndexFile) -> None:
        self._sound_parts = index.check.sound_parts
        self._words = np.asarray(np.memmap(home / index.file.name, np.uint64, mode="r"))
        start, checksum, _ = self._words[-3:].tolist()  # The directory's own line ends the file.
        self._directory = self._check(start, len(self._words), checksum, index.file.checksum).view(_LINE)

    def read_unchecked(self) -> IndexContents:
        starts = self._directory["start"]
        return IndexContents(self._words[: starts[_FILTER]], self._words[starts[_TAILS] : starts[-1]].view(np.uint8))

    def search(self, keys: LookupKeys) -> IndexEntries:
        prefixes = keys.prefixes
        if len(prefixes) * _BLOCKS_PER_VALUE_WORTH_FILTERING > len(self._directory):
            bloom = self._read_part(_FILTER)
            prefixes = sift(prefixes, bloom) if len(bloom) else prefixes
        found = self._search_blocks(prefixes)
        return keys.check_tails(found, self._read_part(_TAILS).view(np.uint8)) if len(found) else found

    def _search_blocks(self, prefixes: Words) -> IndexEntries:
        # A block's entries lie between its own first entry and that of the next.
        firsts = self._directory["first_entry"][: _FILTER + 1]
        before_block = np.searchsorted(prefixes, strip_places(firsts[:-1]))
        wanted = np.flatnonzero(before_block < np.searchsorted(prefixes, firsts[1:], side="right"))
        found = [np.empty(0, np.uint64)]
        for at in range(0, len(wanted), tuning.INDEX_BLOCKS_AT_A_TIME):
            entries = np.concatenate([*self._read_blocks(wanted[at : at + tuning.INDEX_BLOCKS_AT_A_TIME])])
            found.append(find_entries(entries, prefixes))
        return np.concatenate(found)

    def _read_part(self, number: int) -> Words:
        (start, checksum_before, _), (end, checksum_after, _) = self._directory[[number, number + 1]].tolist()
        if number not in self._sound_parts:
            self._check(start, end, checksum_before, checksum_after)
            self._sound_parts.add(number)
        return self._words[start:end]

    def _read_blocks(self, blocks: Ints) -> Iterator[Words]:
        """Yield the blocks that have these ascending numbers. Neighbours are checked, and yielded, as one."""
        starts_run = run_starts(blocks - np.arange(len(blocks)))
        firsts, lasts = blocks[starts_run], blocks[np.roll(starts_run, -1)]
        for line, next_line in zip(self._directory[firsts].tolist(), self._directory[lasts + 1].tolist(), strict=True):
            yield self._check(line[0], next_line[0], line[1], next_line[1])

    def _check(self, start: int, end: int, checksum_before: int, checksum_after: int) -> Words:
        words = self._words[start:end]
        if _continue_checksum(checksum_before, words) != checksum_after:
            raise _DamageError
        return words


def _continue_checksum(checksum: int, words: Words) -> int:
    return zlib.crc32(words.data, checksum)
