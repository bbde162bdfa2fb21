"""Finds the stored rows that a delivery withdraws by lacking them, and notes which rows each of its files has."""

import dataclasses
import os
from collections.abc import Sequence

import polars as pl
from polars import col

from recon.feeds.reader import FeedRows
from recon.paths import is_url
from recon.schema import CURRENT, VALID, Side
from recon.store.intake.archived import find_archived_holders
from recon.store.intake.changed_file import find_dropped
from recon.store.intake.contents import Contents
from recon.store.intake.delivery import Delivery
from recon.store.intake.doubts import doubt_repeated_rows
from recon.store.intake.filtered_lines import leave_traces
from recon.store.intake.identity import split_by_identifier
from recon.store.intake.inbox import label_origin, read_delivered
from recon.store.intake.reinstating import lift_voids, reinstate_versions
from recon.store.intake.versions import VersionDiff, clear_rejections, merge_diffs, withdraw
from recon.store.storage.changeset import Changeset, Counts, DeliveredFile, Entries, refresh
from recon.store.storage.index import LookupKeys
from recon.store.storage.ranges import Ranges
from recon.store.storage.schema import DIGEST
from recon.store.storage.state import StoreState
from recon.store.storage.totals import TIED_OUT

_is_valid = col("status").is_in(VALID)


def may_withdraw(delivery: Delivery) -> bool:
    """Say whether a delivery tells anything about rows that it does not have."""
    if delivery.database is not None:
        return delivery.covers is not None
    tells_more = bool(delivery.inbox.changed) or (delivery.has_snapshots and not delivery.is_late)
    return bool(delivery.readers) and tells_more and not delivery.only_fills


def plan_withdrawals(
    state: StoreState, delivery: Delivery, contents: Contents, diff: VersionDiff, new_from: int
) -> VersionDiff:
    """Withdraw what a whole delivery lacks, beyond the `diff` of its lines. The first of those was `new_from`.

    | The feed           | Withdraws the stored rows that it lacks among                         |
    | ------------------ | --------------------------------------------------------------------- |
    | `replaces="file"`  | Those that a file had when it was last read, if it is exported anew   |
    | `replaces="dates"` | Those of the scopes and the days that one of its files or frames has  |
    | `replaces="all"`   | All                                                                   |
    | A database         | Those that the delivery covers                                        |
    | Bank statements    | Also those that they retract from the statement files before them     |
    """
    side, held = delivery.side, _list_held(delivery, contents, diff.leaving)
    files, dropped, doubts = _compare_files(state, delivery, contents, held)
    if delivery.replaces == "file" and contents.held.height and not state.metadata.has_ids(side):
        doubts += doubt_repeated_rows(state, side, contents, diff.new, [*_list_other_files(state, delivery), *files])
    if delivery.replaces != "file":  # A rejected or filtered line goes with its file whatever the option says.
        dropped = dropped.filter(~_is_valid)
    reinstated = []
    if dropped.height:
        others = _list_other_files(state, delivery)
        archived, archive_doubts = find_archived_holders(state, delivery, dropped, others)
        doubts += archive_doubts
        dropped, versions = _spare_rows_of_other_files(state, delivery, dropped, [*others, *archived])
        reinstated = [versions, _drop_filtered(state, delivery, contents, diff, dropped, [*others, *files])]
    lacking = Ranges.of([0], [new_from - 1]) - held if new_from else Ranges.of([])
    lost = pl.concat([dropped, *_search_covered(state, delivery, contents, lacking)], how="diagonal")
    lost = lost.unique("row").sort("row")

    unused = Entries(side, "unused", lost.filter(status="unused"))
    noted = Changeset(removed=[unused], files=files, counts=Counts(doubts=tuple(doubts)))
    gone = withdraw(state, side, lost.filter(_is_valid))
    if delivery.database is not None and delivery.replaces == "nothing":
        gone = _keep_purged(state, side, lost)
    cleared = clear_rejections(state, side, lost.filter(status="rejected"))
    return merge_diffs([VersionDiff(side, noted), gone, cleared, *reinstated])


def _drop_filtered(
    state: StoreState,
    delivery: Delivery,
    contents: Contents,
    diff: VersionDiff,
    dropped: pl.DataFrame,
    files: Sequence[DeliveredFile],
) -> VersionDiff:
    """Lift the voids among the `dropped`. Those leave no trace, so that they void their rows again if they return."""
    side, lines = delivery.side, dropped.filter(status="unused")
    lifted = lift_voids(state, delivery, contents, diff, lines, files)
    if lifted.returned is not None:
        same_row = state.schema.same_row(side, state.metadata.identifier(side))
        lines = lines.join(lifted.returned, on=same_row, how="anti", nulls_equal=True)
    return merge_diffs([lifted, VersionDiff(side, Changeset([leave_traces(delivery, lines)]))])


def _keep_purged(state: StoreState, side: Side, lost: pl.DataFrame) -> VersionDiff:
    """Keep the rows that a database has purged. One that it still shows, in a rejected line, is withdrawn."""
    rows, same_id = lost.filter(_is_valid), ["id", *state.schema.scope(side)]
    rejected = state.find(side, ["rejected"], LookupKeys(rows["id"])).drop_nulls(DIGEST).join(lost, "row", "anti")
    purged, spoilt = (rows.join(rejected, on=same_id, how=how, nulls_equal=True) for how in ("anti", "semi"))
    kept = refresh(side, purged.drop_nulls(DIGEST), **{DIGEST: pl.lit(None, pl.Int64)})
    return merge_diffs([VersionDiff(side, kept), withdraw(state, side, spoilt)])


def _list_held(delivery: Delivery, contents: Contents, leaving: pl.DataFrame | None) -> Ranges:
    """Return the stored rows that a delivery does not lack.

    A file that has only been touched may be a part of a snapshot, or an old snapshot. Only the second shares rows with
    a file that is new, and it then has no say.
    """
    held = contents.held
    if delivery.has_snapshots and delivery.inbox.touched:
        is_touched = _is_from(delivery.inbox.touched)
        old = held.filter(is_touched).join(held.filter(~is_touched), on="row", how="semi")
        held = held.join(old, on="origin", how="anti")
    return Ranges.of(pl.concat([rows["row"] for rows in (held, leaving) if rows is not None]))


def _search_covered(state: StoreState, delivery: Delivery, contents: Contents, lacking: Ranges) -> list[pl.DataFrame]:
    """Return the entries that a database or a snapshot lacks. A file that has only been touched is no new snapshot."""
    side, touched = delivery.side, delivery.inbox.touched
    if delivery.covers is not None:
        return [state.search(side, TIED_OUT, delivery.covers, ("row", lacking))]
    if delivery.replaces == "dates":
        return [_search_days(state, delivery, contents.days.filter(~_is_from(touched)), lacking)]
    if delivery.replaces == "all" and not 0 < len(touched) == len(delivery.inbox.changed):
        return [state.search(side, CURRENT, within=("row", lacking))]
    retracted = delivery.read_retracted(state)
    return [] if retracted is None else [_find_entries(state, side, retracted, lacking)]


def _is_from(origins: Sequence[str]) -> pl.Expr:
    return col("origin").cast(pl.String).is_in(origins).fill_null(False)


def _find_entries(state: StoreState, side: Side, rows: FeedRows, lacking: Ranges) -> pl.DataFrame:
    """Return the stored entries of some rows, if their numbers are among the `lacking`."""
    found = []
    for identifier, parts in split_by_identifier(state.metadata, side, rows).items():
        same = [identifier, *state.schema.scope(side)]
        named = pl.concat(part.select(same) for part in parts)
        entries = state.find(side, CURRENT, LookupKeys(named[identifier]))
        found.append(entries.join(named, on=same, how="semi", nulls_equal=True))
    entries = pl.concat(found, how="diagonal")
    return entries.filter(pl.Series(lacking.has(entries["row"].to_numpy())))


def _search_days(state: StoreState, delivery: Delivery, days: pl.DataFrame, lacking: Ranges) -> pl.DataFrame:
    """Return the entries with one of the `lacking` numbers that lie within the days of some file, in its scope."""
    first, last = col("recon_first_day"), col("recon_last_day")
    is_lacking = col("row").map_batches(lambda rows: pl.Series(lacking.has(rows.to_numpy())), pl.Boolean)
    span = Ranges.of(*days.select(first.to_physical(), last.to_physical()))
    found, scope = state.search(delivery.side, CURRENT, is_lacking, ("date", span)), state.schema.scope(delivery.side)
    if not scope:
        return found
    covered = found.select("row", "date", *scope).join(days, on=scope, nulls_equal=True)
    return found.join(covered.filter(col("date").is_between(first, last)), on="row", how="semi")


def _compare_files(
    state: StoreState, delivery: Delivery, contents: Contents, held: Ranges
) -> tuple[list[DeliveredFile], pl.DataFrame, list[str]]:
    """Return the files as the store is to remember them, the entries that re-exports have dropped, and any doubts."""
    doubts = []
    by_file, blank = contents.by_file(), Contents(contents.held.clear(), contents.new.clear(), contents.days.clear())
    files, lost = [], [state.search(delivery.side, CURRENT, within=("row", Ranges.of([])))]
    for file in delivery.inbox.changed:
        has = by_file.get(file.label, blank)
        now = dataclasses.replace(file.now, rows=has.rows)
        for copies in delivery.statements:
            now = copies.add_copies(file, now)
        if any(copies.is_new_delivery(file) for copies in delivery.statements):
            pass  # The rows that it had are those of its copy now.
        elif file.before is not None and not now.rows and not file.has_only_grown:
            # An export that broke off after its header says nothing, and the next is compared with the one before.
            now = dataclasses.replace(now, rows=file.before.rows, has_rolled=file.before.has_rolled, is_empty=True)
        elif file.before is not None:
            dropped = find_dropped(state, file, has, held)
            now = dataclasses.replace(now, has_rolled=dropped.has_rolled)
            lost.append(dropped.entries)
            if dropped.doubt and delivery.replaces == "file":
                doubts.append(dropped.doubt)
        files.append(now)
    if others := by_file.keys() - {file.label for file in delivery.inbox.changed}:  # Earlier statements bring rows too.
        for earlier in read_delivered(state.catalogue, delivery.side).values():
            if (label := label_origin(earlier.origin)) in others and earlier.rows is not None:
                files.append(dataclasses.replace(earlier, rows=Ranges.join([earlier.rows, by_file[label].rows])))
    return files, pl.concat(lost, how="diagonal").unique("row"), doubts


def _list_other_files(state: StoreState, delivery: Delivery) -> list[DeliveredFile]:
    """Return the files that were read before, are unchanged, and are still there."""
    changed = {file.now.origin for file in delivery.inbox.changed}
    return [
        file
        for origin, file in read_delivered(state.catalogue, delivery.side).items()
        if origin not in changed
        and (origin in delivery.inbox.paths if is_url(origin) else os.path.exists(state.catalogue.home / origin))
    ]


def _spare_rows_of_other_files(
    state: StoreState, delivery: Delivery, dropped: pl.DataFrame, others: Sequence[DeliveredFile]
) -> tuple[pl.DataFrame, VersionDiff]:
    """Return the entries that none of the other files has. While one has a row, so do the sources.

    But where a file has dropped its own correction of a row, an older file's version stands again.
    """
    changed = delivery.inbox.changed
    rows = Ranges.join([Ranges.of([]), *(file.rows for file in others if file.rows is not None)])
    is_spared = pl.Series(rows.has(dropped["row"].to_numpy()))
    corrections = dropped.filter(is_spared, _is_valid, _is_from([file.label for file in changed]))
    corrected_at = min(file.before.stamp.modified_ns for file in changed if file.before is not None)
    older = [label_origin(file.origin) for file in others if file.stamp.modified_ns <= corrected_at]
    return dropped.filter(~is_spared), reinstate_versions(state, delivery.side, corrections, older)
