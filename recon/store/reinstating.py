"""Brings back a line that had lost to another, once that other has gone from its file. A full run would have it."""

from collections.abc import Sequence

import polars as pl
from polars import col

from recon.schema import VALID, Side
from recon.store.changeset import Changeset, Entries, Receipt
from recon.store.index import LookupKeys
from recon.store.schema import SINCE, WITHDRAWN
from recon.store.state import StoreState
from recon.store.verdicts import CONFLICT, REUSED
from recon.store.versions import VersionDiff, withdraw


def reinstate_versions(state: StoreState, side: Side, dropped: pl.DataFrame, holders: Sequence[str]) -> VersionDiff:
    """Put back the version that an older file still has, for rows whose correction has been `dropped` from its own."""
    history = state.find(side, ["replaced"], LookupKeys(dropped["id"])).join(dropped, on="row", how="semi")
    was_valid = col("reason").is_null() & col(WITHDRAWN).is_null()
    earlier = history.filter(was_valid, col("origin").cast(pl.String).is_in(holders)).sort(SINCE)
    earlier = earlier.unique("row", keep="last").select(state.schema.blank_rows(side).columns)
    ended = withdraw(state, side, dropped.join(earlier, on="row", how="semi"))
    changes = ended.changes.then(Changeset(received=[Receipt(side, earlier)]))
    return VersionDiff(side, changes, corrected=earlier, leaving=ended.leaving)


def reinstate_rivals(state: StoreState, diff: VersionDiff) -> VersionDiff:
    """Take in the lines that were rejected only over their id, and now have it alone. `state` is after `diff`."""
    side = diff.side
    same_id = ["id", *state.schema.scope(side)]
    ended = [it.rows for it in diff.changes.added if it.status == "replaced"]
    ended += [] if diff.leaving is None else [diff.leaving]
    ids = LookupKeys(pl.concat([state.schema.blank_rows(side)["id"], *(rows["id"] for rows in ended)]))
    rivals = state.find(side, ["rejected"], ids).filter(col("reason").is_in([CONFLICT, REUSED]))
    if rivals.is_empty():
        return VersionDiff(side)
    in_force = state.find(side, VALID, LookupKeys(rivals["id"]))
    if diff.leaving is not None:
        in_force = in_force.join(diff.leaving, on="row", how="anti")
    arriving = [rows.select(same_id) for rows in (diff.new, diff.corrected, diff.returned) if rows is not None]
    taken = pl.concat([in_force.select(same_id), *arriving])
    alone = rivals.filter(pl.len().over(same_id) == 1).join(taken, on=same_id, how="anti", nulls_equal=True)
    changes = Changeset(removed=[Entries(side, "rejected", alone)], received=[Receipt(side, alone)])
    return VersionDiff(side, changes, returned=alone.select(state.schema.blank_rows(side).columns))
