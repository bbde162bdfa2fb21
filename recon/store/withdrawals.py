"""Finds the stored rows that a delivery withdraws by lacking them, and notes which rows each of its files has."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl
from polars import col

from recon.feeds.reader import FeedRows
from recon.paths import is_url
from recon.schema import CURRENT, VALID, Side
from recon.store.changed_file import ChangedExport
from recon.store.changeset import Changeset, DeliveredFile, Entries, refresh
from recon.store.delivery import Delivery
from recon.store.identity import split_by_identifier
from recon.store.inbox import ChangedFile, label_origin, read_delivered
from recon.store.index import LookupKeys
from recon.store.ranges import Ranges
from recon.store.reinstating import reinstate_versions
from recon.store.schema import DIGEST, IDENTITY, PROVENANCE
from recon.store.segments import to_days
from recon.store.state import StoreState
from recon.store.totals import TIED_OUT
from recon.store.versions import VersionDiff, clear_rejections, merge_diffs, withdraw

_HELD = {"origin": PROVENANCE["origin"], "row": pl.Int64(), "date": pl.Date()}
_HELD |= dict.fromkeys(("is_payment", "is_unchanged"), pl.Boolean())
_is_valid = col("status").is_in(VALID)
_total = col("amount").cast(pl.Int128).sum()


@dataclass(frozen=True)
class Contents:
    """What some lines of a delivery have, by file. It stays small where most rows are new.

    Args:
        held: The stored rows that they stand for, as `VersionDiff` has them.
        new: The `first_row`, `last_row`, `first_day`, `last_day`, `rows` and `total` of each file's new rows.
        days: The first and last day of each file and, for `replaces="dates"`, each scope.
    """

    held: pl.DataFrame
    new: pl.DataFrame
    days: pl.DataFrame

    @classmethod
    def of(cls, state: StoreState, delivery: Delivery, valid: pl.DataFrame, diff: VersionDiff | None) -> "Contents":
        diff = diff or VersionDiff(delivery.side)
        new = valid.clear() if diff.new is None else diff.new
        rows = {"first_row": col("row").min(), "last_row": col("row").max()}
        rows |= {"first_day": col("date").min(), "last_day": col("date").max()}
        rows |= {"rows": pl.len(), "total": _total}
        scope = state.schema.scope(delivery.side) if delivery.replaces == "dates" else []
        return cls(
            pl.DataFrame(schema=_HELD) if diff.held is None else diff.held,
            new.group_by("origin").agg(**rows),
            valid.group_by("origin", *scope).agg(recon_first_day=col("date").min(), recon_last_day=col("date").max()),
        )

    @classmethod
    def concat(cls, parts: Sequence["Contents"]) -> "Contents":
        held, new, days = (pl.concat(getattr(it, name) for it in parts) for name in ("held", "new", "days"))
        days = days.group_by(pl.exclude("recon_first_day", "recon_last_day"))
        return cls(held, new, days.agg(col("recon_first_day").min(), col("recon_last_day").max()))

    def by_file(self) -> Mapping[str, "Contents"]:
        frames = (self.held, self.new, self.days)
        parts = [frame.partition_by("origin", as_dict=True) for frame in frames]
        blanks = [frame.clear() for frame in frames]
        return {
            str(origin[0]): Contents(*(part.get(origin, blank) for part, blank in zip(parts, blanks, strict=True)))
            for origin in {origin for part in parts for origin in part}
        }

    @property
    def rows(self) -> Ranges:
        """The numbers of the rows. Those between two new rows are among them, since no other file's row can get one."""
        return Ranges.join([Ranges.of(self.held["row"]), Ranges.of(self.new["first_row"], self.new["last_row"])])


def may_withdraw(delivery: Delivery) -> bool:
    """Say whether a delivery tells anything about rows that it does not have."""
    if delivery.database is not None:
        return delivery.covers is not None
    tells_more = bool(delivery.inbox.changed) or (delivery.has_snapshots and not delivery.is_late)
    return bool(delivery.readers) and tells_more and not delivery.only_fills


def plan_withdrawals(
    state: StoreState, delivery: Delivery, contents: Contents, leaving: pl.DataFrame | None, new_from: int
) -> VersionDiff:
    """Withdraw what a whole delivery lacks, beyond what is `leaving` already. Its first line's number was `new_from`.

    | The feed           | Withdraws the stored rows that it lacks among                         |
    | ------------------ | --------------------------------------------------------------------- |
    | `replaces="file"`  | Those that a file had when it was last read, if it is exported anew   |
    | `replaces="dates"` | Those of the scopes and the days that one of its files or frames has  |
    | `replaces="all"`   | All                                                                   |
    | A database         | Those that the delivery covers                                        |
    | Bank statements    | Also those that they retract from the statement files before them     |
    """
    side, held = delivery.side, _list_held(delivery, contents, leaving)
    files, dropped = _compare_files(state, delivery, contents, held)
    if delivery.replaces != "file":  # A rejected line goes with its file whatever the option says.
        dropped = dropped.filter(~_is_valid)
    dropped, reinstated = _spare_rows_of_other_files(state, delivery, dropped)
    lacking = Ranges.of([0], [new_from - 1]) - held if new_from else Ranges.of([])
    lost = pl.concat([dropped, *_search_covered(state, delivery, contents, lacking)], how="diagonal")
    lost = lost.unique("row").sort("row")

    noted = Changeset(removed=[Entries(side, "unused", lost.filter(status="unused"))], files=files)
    gone = withdraw(state, side, lost.filter(_is_valid))
    if delivery.database is not None and delivery.replaces == "nothing":  # They stay, but are no longer tied out.
        purged = lost.filter(_is_valid, col(DIGEST).is_not_null())
        gone = VersionDiff(side, refresh(side, purged, **{DIGEST: pl.lit(None, pl.Int64)}))
    cleared = clear_rejections(state, side, lost.filter(status="rejected"))
    return merge_diffs([VersionDiff(side, noted), gone, cleared, reinstated])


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
) -> tuple[list[DeliveredFile], pl.DataFrame]:
    """Return the files as the store is to remember them, and the entries that re-exports have dropped."""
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
            dropped, has_rolled = _find_dropped(state, file, has, held)
            now = dataclasses.replace(now, has_rolled=has_rolled)
            lost.append(dropped)
        files.append(now)
    if others := by_file.keys() - {file.label for file in delivery.inbox.changed}:  # Earlier statements bring rows too.
        for earlier in read_delivered(state.catalogue, delivery.side).values():
            if (label := label_origin(earlier.origin)) in others and earlier.rows is not None:
                files.append(dataclasses.replace(earlier, rows=Ranges.join([earlier.rows, by_file[label].rows])))
    return files, pl.concat(lost, how="diagonal").unique("row")


def _find_dropped(state: StoreState, file: ChangedFile, has: Contents, held: Ranges) -> tuple[pl.DataFrame, bool]:
    """Return the entries that a changed file withdraws, and whether it is a rolling export.

    A file that has only grown withdraws all that it has lost, which is a line that was read half-written.
    """
    assert file.before is not None
    side, had, day = file.now.side, file.before.rows, col("date").to_physical().alias("day")
    if had is None:  # Format 1 knows only each row's file. Any from before its first day may be of an earlier delivery.
        first_day = pl.lit(has.days["recon_first_day"].min(), pl.Date)
        is_its = (col("origin").cast(pl.String) == file.label) & (col("date") >= first_day).fill_null(True)
        had = Ranges.of(state.read(side, CURRENT, is_its, ["row"])["row"])
    lost = state.search(side, CURRENT, within=("row", had - held))
    if file.has_only_grown or lost.is_empty():
        return lost, file.before.has_rolled

    payments = has.held.filter("is_payment")
    was_there = pl.Series(had.has(payments["row"].to_numpy()))
    gained = pl.concat([has.new["first_day"], has.new["last_day"], payments.filter(~was_there)["date"]])
    first_gained, last_gained = gained.to_frame("date").select(day.min(), last=day.max()).row(0)
    kept, lost_payments = payments.filter(was_there).select("row", day, "is_unchanged"), lost.filter(_is_valid)
    if lost_payments.is_empty():  # Only rejected lines have gone, so this is the export mended.
        return lost, file.before.has_rolled
    if kept.is_empty() and _is_same_money(lost_payments, has.new):  # Without ids, reworded rows are other rows.
        return lost, file.before.has_rolled
    today, has_rolled = to_days(state.metadata.day), file.before.has_rolled
    export = ChangedExport(kept, lost_payments.select("row", day), first_gained, last_gained, today, has_rolled)
    withdrawn, has_rolled = export.find_withdrawn()
    # Its rejected lines stay in sight unless it is exported anew, or has gained a row that may be one of them mended.
    clears_rejections = len(withdrawn) == lost_payments.height or export.may_have_mended_rows
    return lost.filter(col("row").is_in(withdrawn.implode()) | (~_is_valid & clears_rejections)), has_rolled


def _is_same_money(lost: pl.DataFrame, new: pl.DataFrame) -> bool:
    """Say whether rows without ids have given way to as many, of the same days and the same total."""
    if lost[IDENTITY].has_nulls() or new.is_empty():
        return False
    before = lost.select(pl.len(), _total, col("date").min(), last=col("date").max()).row(0)
    return before == new.select(col("rows", "total").sum(), col("first_day").min(), col("last_day").max()).row(0)


def _spare_rows_of_other_files(
    state: StoreState, delivery: Delivery, dropped: pl.DataFrame
) -> tuple[pl.DataFrame, VersionDiff]:
    """Return the entries that no unchanged file has, of those still there. While one has a row, so do the sources.

    But where a file has dropped its own correction of a row, an older file's version stands again.
    """
    if dropped.is_empty():
        return dropped, VersionDiff(delivery.side)
    changed, others = delivery.inbox.changed, read_delivered(state.catalogue, delivery.side)
    for file in changed:
        others.pop(file.now.origin, None)
    present = [
        file
        for origin, file in others.items()
        if (origin in delivery.inbox.paths if is_url(origin) else os.path.exists(state.catalogue.home / origin))
    ]
    rows = Ranges.join([Ranges.of([]), *(file.rows for file in present if file.rows is not None)])
    is_spared = pl.Series(rows.has(dropped["row"].to_numpy()))
    corrections = dropped.filter(is_spared, _is_valid, _is_from([file.label for file in changed]))
    corrected_at = min(file.before.stamp.modified_ns for file in changed if file.before is not None)
    older = [label_origin(file.origin) for file in present if file.stamp.modified_ns <= corrected_at]
    return dropped.filter(~is_spared), reinstate_versions(state, delivery.side, corrections, older)
