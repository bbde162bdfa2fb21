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
from recon.store.schema import DIGEST, PROVENANCE
from recon.store.segments import to_days
from recon.store.state import StoreState
from recon.store.totals import TIED_OUT
from recon.store.versions import VersionDiff, clear_rejections, merge_diffs, withdraw

_HELD = {"origin": PROVENANCE["origin"], "row": pl.Int64(), "date": pl.Date()}
_HELD |= dict.fromkeys(("is_payment", "is_unchanged"), pl.Boolean())
_is_valid = col("status").is_in(VALID)


@dataclass(frozen=True)
class Contents:
    """What some lines of a delivery have, by file. It stays small where most rows are new.

    Args:
        held: The stored rows that they stand for, as `VersionDiff` has them.
        new: The `first_row`, `last_row`, `first_day` and `last_day` of each file's new rows.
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
    tells_more = bool(delivery.inbox.changed) or (delivery.replaces in ("dates", "all") and not delivery.is_late)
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
    side, held = delivery.side, Ranges.of(pl.concat([it["row"] for it in (contents.held, leaving) if it is not None]))
    lacking = ("row", Ranges.of([0], [new_from - 1]) - held if new_from else Ranges.of([]))
    files, lost = _compare_files(state, delivery, contents, held)
    if delivery.replaces != "file":
        lost = lost.filter(~_is_valid)
    # An old snapshot that has merely been touched does not replace the newer ones.
    touched = [file.label for file in delivery.inbox.changed if file.is_only_touched]
    if delivery.covers is not None:
        lost = state.search(side, TIED_OUT, delivery.covers, lacking)
    elif delivery.replaces == "all" and not 0 < len(touched) == len(delivery.inbox.changed):
        lost = state.search(side, CURRENT, within=lacking)
    elif delivery.replaces == "dates":
        days = contents.days.filter(~col("origin").cast(pl.String).is_in(touched).fill_null(False))
        lost = pl.concat([lost, _search_days(state, delivery, days, lacking[1])], how="diagonal").unique("row")
    elif (retracted := delivery.read_retracted(state)) is not None:
        lost = pl.concat([lost, _find_entries(state, side, retracted, held)], how="diagonal").unique("row").sort("row")

    unused = Changeset(removed=[Entries(side, "unused", lost.filter(status="unused"))], files=files)
    gone = withdraw(state, side, lost.filter(_is_valid))
    if delivery.database is not None and delivery.replaces == "nothing":  # They stay, but are no longer tied out.
        purged = lost.filter(_is_valid, col(DIGEST).is_not_null())
        gone = VersionDiff(side, refresh(side, purged, **{DIGEST: pl.lit(None, pl.Int64)}))
    return merge_diffs([VersionDiff(side, unused), gone, clear_rejections(state, side, lost.filter(status="rejected"))])


def _find_entries(state: StoreState, side: Side, rows: FeedRows, held: Ranges) -> pl.DataFrame:
    """Return the stored entries of some rows, except those that are `held`."""
    found = []
    for identifier, parts in split_by_identifier(state.metadata, side, rows).items():
        same = [identifier, *state.schema.scope(side)]
        named = pl.concat(part.select(same) for part in parts)
        entries = state.find(side, CURRENT, LookupKeys(named[identifier]))
        found.append(entries.join(named, on=same, how="semi", nulls_equal=True))
    entries = pl.concat(found, how="diagonal")
    return entries.filter(pl.Series(~held.has(entries["row"].to_numpy())))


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
            now = dataclasses.replace(now, rows=file.before.rows, has_rolled=file.before.has_rolled)
        elif file.before is not None:
            dropped, has_rolled = _find_dropped(state, file, has, held)
            now = dataclasses.replace(now, has_rolled=has_rolled)
            lost.append(dropped)
        files.append(now)
    if others := by_file.keys() - {file.label for file in delivery.inbox.changed}:  # Earlier statements bring rows too.
        for earlier in read_delivered(state.catalogue, delivery.side).values():
            if (label := label_origin(earlier.origin)) in others and earlier.rows is not None:
                files.append(dataclasses.replace(earlier, rows=Ranges.join([earlier.rows, by_file[label].rows])))
    entries = pl.concat(lost, how="diagonal").unique("row").sort("row")
    if entries.height:
        entries = entries.filter(pl.Series(~_find_rows_of_other_files(state, delivery).has(entries["row"].to_numpy())))
    return files, entries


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
    today = to_days(state.metadata.day)
    export = ChangedExport(
        kept, lost_payments.select("row", day), first_gained, last_gained, today, file.before.has_rolled
    )
    withdrawn, has_rolled = export.find_withdrawn()
    # Its rejected lines stay in sight unless it is exported anew.
    is_anew = len(withdrawn) == lost_payments.height
    return lost.filter(col("row").is_in(withdrawn.implode()) | (~_is_valid & is_anew)), has_rolled


def _find_rows_of_other_files(state: StoreState, delivery: Delivery) -> Ranges:
    """Return the rows of the side's unchanged files that are still there. While one has a row, so do the sources."""
    changed, rows = {file.now.origin for file in delivery.inbox.changed}, [Ranges.of([])]
    for origin, file in read_delivered(state.catalogue, delivery.side).items():
        is_there = origin in delivery.inbox.paths if is_url(origin) else os.path.exists(state.catalogue.home / origin)
        if is_there and file.rows is not None and origin not in changed:
            rows.append(file.rows)
    return Ranges.join(rows)
