"""A checksum of where every valid row of a store stands: its side, number, amount, day and match.

It is a sum, so each commit keeps it up to date from the entries that it adds and removes, and a close need not read the
history to fix it. Closes store it, so the arithmetic must never change.
"""

from collections.abc import Callable

import numpy as np
import polars as pl

from recon.schema import SIDES, VALID, Side
from recon.store.changeset import Changeset
from recon.store.schema import StoredTable

_MODULUS = 2**64
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # It is odd, so multiplying by it loses nothing.


def update_row_checksum(checksum: int, changes: Changeset) -> int:
    for entries, sign in ((changes.added, 1), (changes.removed, -1)):
        checksum += sign * sum(_add_up(*it) for it in entries if it.status in VALID)
    return checksum % _MODULUS


def count_row_checksum(scan: Callable[[Side, StoredTable], pl.LazyFrame]) -> int:
    """Work the checksum out from all the entries of a store, given its `scan`."""
    total = 0
    for side in SIDES:
        for status in VALID:
            batches = scan(side, status).select(_list_columns(status)).collect_batches()
            total += sum(_add_up(side, status, rows) for rows in batches)
    return total % _MODULUS


def _list_columns(status: StoredTable) -> list[str]:
    return ["row", "amount", "date", *(["match_id"] if status == "matched" else [])]


def _add_up(side: Side, status: StoredTable, rows: pl.DataFrame) -> int:
    mixed = np.full(rows.height, SIDES.index(side) + 1, np.uint64)
    for name in _list_columns(status):
        mixed *= _MULTIPLIER
        mixed += rows[name].to_physical().cast(pl.Int64).to_numpy().view(np.uint64)
        mixed *= _MULTIPLIER
        mixed ^= mixed >> np.uint64(29)
    return int(mixed.sum())
