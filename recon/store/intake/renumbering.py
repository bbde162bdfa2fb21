"""Finds the files that number their rows afresh, so that their ids are those of other, stored payments.

Such a file may well repeat a price, and that line alone would look like a correction. What gives the file away is that
several of its ids are known, and all of those have another reference and a later day.

| The file                                                  | Its lines with known ids are |
| --------------------------------------------------------- | ---------------------------- |
| Is a full snapshot, or comes from a database              | Judged one by one            |
| Brought those rows itself, and has all their amounts      | Corrections, with a doubt    |
| Is any other                                              | Other payments               |
"""

from collections.abc import Sequence

import polars as pl
from polars import col

from recon.schema import VALID
from recon.store.intake.delivery import Delivery
from recon.store.storage.index import LookupKeys
from recon.store.storage.schema import NTH, PROVENANCE
from recon.store.storage.state import StoreState

# The line has another reference than its row, and a later day.
is_moved_on = ((col("key") != col("recon_known_key")) & (col("date") > col("recon_known_date"))).fill_null(False)

_COUNTS = {"origin": PROVENANCE["origin"], **dict.fromkeys(("known", "moved_on", "own"), pl.Int64())}


def count_known_ids(
    state: StoreState, delivery: Delivery, valid: pl.DataFrame, known: pl.DataFrame | None = None
) -> pl.DataFrame:
    """Count by file the lines whose ids are `known`, those that have `moved_on`, and its `own` rows at their amounts.

    The stored entries of the ids are looked up, unless they are given.
    """
    side, blank = delivery.side, pl.DataFrame(schema=_COUNTS)
    if delivery.database is not None or delivery.replaces == "all" or not state.metadata.has_ids(side):
        return blank
    if known is None:
        if not state.metadata.next_row[side]:
            return blank
        known = state.find(side, VALID, LookupKeys(valid["id"]))
    if known.is_empty():
        return blank
    same_id, compared = ["id", *state.schema.scope(side)], ("key", "date", "amount", "origin")
    stored = known.filter(col("status").is_in(VALID), col(NTH).is_null()).drop_nulls("id")
    stored = stored.select(*same_id, col(compared).name.prefix("recon_known_"))
    pairs = valid.select(*dict.fromkeys([*same_id, *compared])).join(stored, on=same_id, nulls_equal=True)
    is_own = (col("origin") == col("recon_known_origin")) & (col("amount") == col("recon_known_amount"))
    return pairs.group_by("origin").agg(known=pl.len(), moved_on=is_moved_on.sum(), own=is_own.sum()).cast(blank.schema)


def find_renumbered(counts: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Return the files that seem to number their rows afresh, given the counts of all the delivery's lines."""
    files = pl.concat(counts).group_by("origin").sum().filter(col("known") > 1, col("moved_on") == col("known"))
    return files.select("origin", recon_is_renumbered=True, recon_may_be_corrected=col("own") == col("known"))
