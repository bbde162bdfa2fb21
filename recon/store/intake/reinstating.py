"""Brings back a line that had lost to another, once that other has gone from its file. A full run would have it."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from polars import col

from recon.schema import VALID, Side
from recon.store.intake.contents import Contents
from recon.store.intake.delivery import Delivery
from recon.store.intake.filtered_lines import is_later, is_like_row
from recon.store.intake.inbox import is_named_later, label_origin, read_delivered
from recon.store.intake.verdicts import CONFLICT, REUSED
from recon.store.intake.versions import VersionDiff, count_versions, withdraw
from recon.store.storage.changeset import Changeset, DeliveredFile, Entries, Receipt
from recon.store.storage.index import LookupKeys
from recon.store.storage.schema import IDENTITY, SINCE, VERSION, VOIDED_BY, WITHDRAWN
from recon.store.storage.state import StoreState


def reinstate_versions(state: StoreState, side: Side, dropped: pl.DataFrame, holders: Sequence[str]) -> VersionDiff:
    """Put back the version that an older file still has, for rows whose correction has been `dropped` from its own."""
    history = state.find(side, ["replaced"], LookupKeys(dropped["id"])).join(dropped, on="row", how="semi")
    was_valid = col("reason").is_null() & col(WITHDRAWN).is_null()
    earlier = history.filter(was_valid, col("origin").cast(pl.String).is_in(holders)).sort(SINCE)
    earlier = earlier.unique("row", keep="last").select(state.schema.blank_rows(side).columns)
    ended = withdraw(state, side, dropped.join(earlier, on="row", how="semi"))
    changes = ended.changes.then(Changeset(received=[Receipt(side, earlier)]))
    return VersionDiff(side, changes, corrected=earlier, leaving=ended.leaving)


def lift_voids(
    state: StoreState,
    delivery: Delivery,
    contents: Contents,
    diff: VersionDiff,
    dropped: pl.DataFrame,
    files: Sequence[DeliveredFile],
) -> VersionDiff:
    """Bring back the rows whose last void has been `dropped` from its file, if one of the `files` still has them.

    A row stays away if a later snapshot lacks it. Under `replaces="all"`, the file that has dropped the void is one.
    """
    side = diff.side
    identifier = state.metadata.identifier(side)
    same_row = state.schema.same_row(side, identifier)
    if dropped.is_empty() or delivery.replaces == "all":
        return VersionDiff(side)
    ids = LookupKeys(dropped[identifier])
    history = state.find(side, ["replaced"], ids).filter(col("reason").is_null())
    withdrawn = history.drop_nulls(WITHDRAWN).sort("replaced_in").unique(same_row, keep="last")
    for in_force in (state.find(side, VALID, ids), diff.returned):
        withdrawn = withdrawn if in_force is None else withdrawn.join(in_force, on="row", how="anti")

    noted = state.find(side, ["unused"], ids).join(dropped, on="row", how="anti")
    freed = _keep_voided(withdrawn, dropped, same_row).join(_keep_voided(withdrawn, noted, same_row), "row", "anti")
    holders = [(label_origin(file.origin), file.rows.has(freed["row"].to_numpy())) for file in files if file.rows]
    held = [
        freed.filter(pl.Series(has)).select("row", recon_holder=pl.lit(label)) for label, has in holders if has.any()
    ]
    if not held:
        return VersionDiff(side)
    # A row returns in its latest version that came in one of the files that have it, or else as it last was.
    versions = history.drop("row").join(freed.select(*same_row, "row"), on=same_row, nulls_equal=True)
    versions = versions.join(pl.concat(held), on="row")
    is_theirs = col("origin").cast(pl.String).eq_missing(col("recon_holder"))
    latest = versions.sort(is_theirs, VERSION, "replaced_in", col(WITHDRAWN).is_not_null()).unique("row", keep="last")
    returned = latest.select(state.schema.blank_rows(side).columns).sort("row")
    if delivery.replaces == "dates":
        returned = _keep_uncovered(state, delivery, contents, returned, files)
    if identifier == IDENTITY:
        returned = returned.with_columns(id="row")
    changes = Changeset(received=[Receipt(side, returned)], counts=count_versions(side, rows_new=returned.height))
    return VersionDiff(side, changes, returned=returned)


def _keep_uncovered(
    state: StoreState, delivery: Delivery, contents: Contents, rows: pl.DataFrame, files: Sequence[DeliveredFile]
) -> pl.DataFrame:
    """Return the rows that no snapshot has replaced since the last of the `files` that have them was written."""
    side, scope, numbers = delivery.side, state.schema.scope(delivery.side), rows["row"].to_numpy()
    written = np.zeros(rows.height, np.int64)
    for file in files:
        if file.rows:
            written = np.maximum(written, file.rows.has(numbers) * file.stamp.modified_ns)

    first, last = col("recon_first_day"), col("recon_last_day")
    spans = [contents.days.select(*scope, first, last, recon_written=pl.lit(2**63 - 1, pl.Int64))]
    changed = {file.now.origin for file in delivery.inbox.changed}
    for origin, file in read_delivered(state.catalogue, side).items():
        if origin not in changed and file.rows and (written < file.stamp.modified_ns).any():
            theirs = state.search(side, VALID, within=("row", file.rows))
            at = pl.lit(file.stamp.modified_ns, pl.Int64).alias("recon_written")
            days = theirs.group_by(*scope, at).agg(recon_first_day=col("date").min(), recon_last_day=col("date").max())
            spans.append(days.select(spans[0].columns))
    dated, days = rows.select("row", "date", *scope, recon_held=pl.Series(written)), pl.concat(spans)
    pairs = dated.join(days, on=scope, nulls_equal=True) if scope else dated.join(days, how="cross")
    covered = pairs.filter(col("date").is_between(first, last), col("recon_written") > col("recon_held"))
    return rows.join(covered, on="row", how="anti", maintain_order="left")


def _keep_voided(withdrawn: pl.DataFrame, filtered: pl.DataFrame, same_row: Sequence[str]) -> pl.DataFrame:
    """Return the withdrawn rows that one of some filtered lines voids.

    Without watermarks, it must have come in the run that withdrew the row, or since. If the row came in that run too,
    the line must be in a later file.
    """
    said = filtered.select(*same_row, col("key", "amount", "date", "origin", "run", VERSION).name.prefix("recon_void_"))
    pairs, run = withdrawn.join(said, on=same_row, nulls_equal=True), col("recon_void_run")
    is_in_later_file = is_named_later(pairs, "recon_void_origin", "origin") | (
        col("recon_void_origin") == col(VOIDED_BY)
    )
    came_later = (run >= col("replaced_in")) & ((run > col("run")) | is_in_later_file)
    voided = pairs.filter(
        is_like_row("recon_void_", ""), is_later(col(f"recon_void_{VERSION}"), col(VERSION), came_later)
    )
    return withdrawn.join(voided, on="row", how="semi")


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
