"""A checksum of where every valid row of a store stands: its side, number, id, reference, amount, day and match.

It is a sum, so each commit keeps it up to date from the entries that it adds and removes, and a close need not read the
history to fix it. Closes store it, so the arithmetic must never change.
"""

from collections.abc import Callable

import numpy as np
import numpy.typing as npt
import polars as pl

from recon.schema import SIDES, VALID, Side
from recon.store.storage.changeset import Changeset
from recon.store.storage.schema import StoredTable

_MODULUS = 2**64
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # It is odd, so multiplying by it loses nothing.
_WORD = 8  # Text is taken this many bytes at a time.
_KEEP_BYTES = np.array([2 ** (8 * count) - 1 for count in range(_WORD + 1)], np.uint64)
_TEXTS = ("id", "reference")
_SLICE_ROWS = 2**16  # The arrays of so many rows stay in the processor's cache.

Words = npt.NDArray[np.uint64]


def update_row_checksum(checksum: int, changes: Changeset) -> int:
    for entries, sign in ((changes.added, 1), (changes.removed, -1)):
        checksum += sign * sum(_add_up(*it) for it in entries if it.status in VALID)
    return checksum % _MODULUS


def count_row_checksum(scan: Callable[[Side, StoredTable], pl.LazyFrame]) -> int:
    """Work the checksum out from all the entries of a store, given its `scan`."""
    total = 0
    for side in SIDES:
        for status in VALID:
            batches = scan(side, status).select(*_list_numbers(status), *_TEXTS).collect_batches()
            total += sum(_add_up(side, status, rows) for rows in batches)
    return total % _MODULUS


def _list_numbers(status: StoredTable) -> list[str]:
    return ["row", "amount", "date", *(["match_id"] if status == "matched" else [])]


def _add_up(side: Side, status: StoredTable, rows: pl.DataFrame) -> int:
    total = 0
    for some in rows.select(*_list_numbers(status), *_TEXTS).iter_slices(_SLICE_ROWS):
        mixed = np.full(some.height, SIDES.index(side) + 1, np.uint64)
        for name in _list_numbers(status):
            _mix(mixed, some[name].to_physical().cast(pl.Int64).to_numpy().view(np.uint64))
        for name in _TEXTS:
            _mix(mixed, _hash_texts(some[name].cast(pl.String).fill_null("")))
        total += int(mixed.sum())
    return total


def _hash_texts(texts: pl.Series) -> Words:
    """Mix each text's length with its bytes. Polars' own hashes may change from one release to the next."""
    lengths = texts.str.len_bytes().cast(pl.Int64).to_numpy()
    joined = texts.str.join("").cast(pl.Binary).item() + bytes(_WORD)
    word_at: Words = np.ndarray(len(joined) - _WORD + 1, "<u8", joined, strides=(1,))  # One begins at every byte.
    hashes, ends = lengths.astype(np.uint64), lengths.cumsum()
    unfinished = np.flatnonzero(lengths)
    left = lengths[unfinished]
    while len(unfinished):
        words = word_at[ends[unfinished] - left] & _KEEP_BYTES[np.minimum(left, _WORD)]
        hashes[unfinished] = _mix(hashes[unfinished], words)
        unfinished, left = unfinished[left > _WORD], left[left > _WORD] - _WORD
    return hashes


def _mix(mixed: Words, words: Words) -> Words:
    """Stir a word into each sum, in place."""
    mixed *= _MULTIPLIER
    mixed += words
    mixed *= _MULTIPLIER
    mixed ^= mixed >> np.uint64(29)
    return mixed
