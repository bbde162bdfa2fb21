"""Tells what kind of export a changed file is, and so which of the rows that it has lost are withdrawn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl
from polars import col

from recon.parallel import cached
from recon.schema import CURRENT, VALID
from recon.store.intake.contents import Contents, sum_keys, total_amount
from recon.store.intake.doubts import describe_doubtful_delivery, describe_doubtful_export, describe_doubtful_roll
from recon.store.intake.inbox import ChangedFile
from recon.store.storage.ranges import Ranges
from recon.store.storage.schema import IDENTITY
from recon.store.storage.segments import to_days
from recon.store.storage.state import StoreState

_SEVERAL_ROWS = 3
_MIN_DAYS_ROLLED_OFF = 2  # A file that has left only one day behind may just have had that day's rows deleted.
_MIN_DAYS_OF_WINDOW, _WEEKEND_DAYS = 6, 2
_MAX_SHARE_ROLLED_OFF = 1 / 4  # On a day without new rows, a rolling export loses no more than this of what it keeps.
# A new delivery may repeat a few rows of the last, up to this share of those that it lacks.
_MAX_SHARE_KEPT_BY_NEW_DELIVERY = 1 / 10

_is_valid, _day = col("status").is_in(VALID), col("date").to_physical().alias("day")


class Dropped(NamedTuple):
    """What has become of the entries that a changed file has lost."""

    entries: pl.DataFrame  # Those that it withdraws.
    has_rolled: bool  # It is known to be a rolling export.
    doubt: str | None = None  # The text of the alert, if the file can also be read in another way.


def find_dropped(state: StoreState, file: ChangedFile, has: Contents, held: Ranges) -> Dropped:
    """Compare a changed file with what it had.

    `held` are the numbers of all entries that the delivery has, in this file or another. A file that has only grown
    withdraws all that it has lost, which is a line that was read half-written.
    """
    had, has_rolled = _recall_rows(state, file, has)
    lost = state.search(file.now.side, [*CURRENT, "unused"], within=("row", had - held))
    if file.has_only_grown or lost.is_empty():
        return Dropped(lost, has_rolled)

    def read_left_behind() -> pl.Series:
        brought = state.read(file.now.side, VALID, col("origin").cast(pl.String) == file.label, ["row", "date"])
        return brought.filter(~pl.Series(had.has(brought["row"].to_numpy()))).select(_day).to_series()

    def compare(lines: pl.DataFrame, missed: pl.DataFrame) -> ChangedExport:
        was_there = pl.Series(had.has(lines["row"].to_numpy()))
        gained = pl.concat([has.new["first_day"], has.new["last_day"], lines.filter(~was_there)["date"]])
        first_gained, last_gained = gained.to_frame("date").select(_day.min(), last=_day.max()).row(0)
        kept, today = lines.filter(was_there).select("row", _day, "is_unchanged"), to_days(state.metadata.day)
        missed = missed.select("row", _day)
        return ChangedExport(kept, missed, first_gained, last_gained, today, has_rolled, read_left_behind)

    payments = lost.filter(_is_valid)
    export = compare(has.held.filter("is_payment"), payments)
    # A file may have nothing but voids, so those are judged among all its lines. Its payments are judged alone.
    dropped_lines, lines_roll = compare(has.held, lost.filter(col("status") != "rejected")).find_withdrawn()
    drops_filtered = col("row").is_in(dropped_lines.implode())
    if payments.is_empty():  # If it has lost rejected lines, this is the export mended.
        rolls = lines_roll if export.kept.is_empty() else has_rolled
        return Dropped(lost.filter(drops_filtered | (col("status") == "rejected")), rolls)
    if export.kept.is_empty():
        is_exported_anew = _is_exported_anew(payments, has.new, state.schema.scope(file.now.side))
        if is_exported_anew is None:
            return Dropped(lost.clear(), has_rolled, describe_doubtful_delivery(file.label))
        if is_exported_anew:
            return Dropped(lost, has_rolled)
    withdrawn, rolls = export.find_withdrawn()
    # Its rejected lines stay in sight unless it is exported anew, or has gained a row that may be one of them mended.
    clears_rejections = len(withdrawn) == payments.height or export.may_have_mended_rows
    is_dropped = (
        col("row").is_in(withdrawn.implode())
        | ((col("status") == "rejected") & clears_rejections)
        | ((col("status") == "unused") & drops_filtered & (not export.is_new_delivery))
    )
    return Dropped(lost.filter(is_dropped), rolls, export.find_doubt(file.label, len(withdrawn)))


def _recall_rows(state: StoreState, file: ChangedFile, has: Contents) -> tuple[Ranges, bool]:
    """Return the numbers of the rows that a file is to be compared with, and whether it had rolled by then.

    Those are the rows that it had when it was last read, unless it was half-written then. A file that begins with its
    newest rows looks like a rolling export when it is cut. That shows only now, when it regains what had rolled off.
    """
    assert file.before is not None
    side, had, has_rolled = file.now.side, file.before.rows, file.before.has_rolled
    first_day = pl.lit(has.days["recon_first_day"].min(), pl.Date)
    is_its = col("origin").cast(pl.String) == file.label
    if had is None:  # Format 1 knows only each row's file. Any from before its first day may be of an earlier delivery.
        is_its &= (col("date") >= first_day).fill_null(True)
        return Ranges.of(state.read(side, CURRENT, is_its, ["row"])["row"]), has_rolled

    payments = has.held.filter("is_payment")
    was_there = pl.Series(had.has(payments["row"].to_numpy()))
    kept, regained = payments.filter(was_there), payments.filter(~was_there, "is_unchanged")
    if kept.is_empty() or not regained.select((col("date") <= kept["date"].min()).any()).item():
        return had, has_rolled
    brought = state.read(side, VALID, is_its, ["row", "date"])
    had_rolled = brought.select((col("date") < first_day).any()).item()
    # A rolling export may begin in the middle of its first day.
    within = brought.filter(col("date") > first_day if had_rolled else col("date") >= first_day)
    still_lacking = within.join(payments, on="row", how="anti")
    if still_lacking.height > regained.height:  # It merely repeats a few old rows.
        return had, has_rolled
    return Ranges.join([had, Ranges.of(within["row"]), Ranges.of(regained["row"])]), has_rolled and had_rolled


def _is_exported_anew(lost: pl.DataFrame, new: pl.DataFrame, scope: Sequence[str]) -> bool | None:
    """Say whether a file that has none of its rows has the same payments in another form, or None if that is unclear.

    | It has as many rows, of the same first and last day, with          | Answer |
    | ------------------------------------------------------------------ | ------ |
    | The same references, and several of them                           | Yes    |
    | No ids, and the same total of several amounts or of one reference  | Yes    |
    | The same one reference or none; or no ids, and the same total      | None   |
    | Anything else                                                      | No     |
    """
    if new.is_empty() or "keys" not in new:
        return False
    days = pl.len(), col("date").min(), col("date").max().alias("last")
    if lost.select(days).row(0) != new.select(col("rows").sum(), col("first_day").min(), col("last_day").max()).row(0):
        return False
    total, keys = lost.select(total_amount, sum_keys(scope).alias("keys")).row(0)
    has_same_total = not lost[IDENTITY].has_nulls() and total == new["total"].sum()
    has_same_keys = keys == new["keys"].sum()
    shared_keys = lost["key"].drop_nulls().n_unique() if has_same_keys else 0
    # Other payments have the same total too if all are of one price, or if each is reversed.
    is_total_telling = lost["amount"].n_unique() > 1 and total != 0
    if shared_keys > 1 or (has_same_total and (shared_keys or is_total_telling)):
        return True
    return None if has_same_keys or has_same_total else False


@dataclass(frozen=True)
class ChangedExport:
    """A file's valid rows, beside those that it had when it was last read. Days are numbers from 1970.

    Args:
        kept: The `row` and `day` of those that it still has, and whether each `is_unchanged`.
        lost: The `row` and `day` of those that it no longer has.
        first_gained: The first day of those that it has gained, if it has any; `last_gained` is the last.
        today: The store's day. A row dated after it does not show how far an export reaches.
        has_rolled: Whether it has been taken to roll before.
        read_left_behind: Gives the days of the stored rows that it had brought, and no longer had by then. They show
            what its name has been used for. That takes a scan, so it is asked only where nothing else decides.
    """

    kept: pl.DataFrame
    lost: pl.DataFrame
    first_gained: int | None
    last_gained: int | None
    today: int
    has_rolled: bool
    read_left_behind: Callable[[], pl.Series]

    def find_withdrawn(self) -> tuple[pl.Series, bool]:
        """Return the numbers of the lost rows that are withdrawn, and whether the file is now known to roll.

        | The file                                                                  | Withdraws                   |
        | ------------------------------------------------------------------------- | --------------------------- |
        | Is a new delivery under an old name                                       | None                        |
        | Has gained later rows, and rolls                                          | Those after its first day   |
        | Has gained none, but rolled before or lost only several of its oldest few | Those from its first day on |
        | Is any other, and so is exported anew                                     | All                         |
        """
        if self.is_new_delivery:
            return self.lost["row"].clear(), self.has_rolled
        first_day = self._first_day
        rolled_off = self.lost.filter(col("day") < first_day).height
        rolls = self.has_rolled or rolled_off >= _SEVERAL_ROWS or self._has_slid(first_day)
        if self._has_later_rows and (rolls or self._lost_its_start(first_day)):
            return self.lost.filter(col("day") > first_day)["row"], self.has_rolled or rolled_off > 0
        is_quiet_day = _SEVERAL_ROWS <= rolled_off == self.lost.height <= self.kept.height * _MAX_SHARE_ROLLED_OFF
        if self.has_rolled or is_quiet_day:
            return self.lost.filter(col("day") >= first_day)["row"], True
        return self.lost["row"], False

    def find_doubt(self, label: str, withdrawn: int) -> str | None:
        """Word the doubt about a file that has `withdrawn` so many of its lost rows, if there is one.

        Rows roll off without a doubt if both ends of the file have moved on, or if it has clearly rolled before.
        """
        if self.is_new_delivery:
            return None
        if withdrawn and self._has_only_corrections:
            return describe_doubtful_export(label, withdrawn)
        rolled_off = self.lost["day"].filter(self.lost["day"] < self._first_day)
        if withdrawn == self.lost.height or (self._has_later_rows and len(rolled_off)):
            return None
        if self.has_rolled:
            days = pl.concat([rolled_off, self.read_left_behind()]).unique()
            if (days < self._first_day).sum() >= _MIN_DAYS_ROLLED_OFF:
                return None
        return describe_doubtful_roll(label, self.lost.height - withdrawn)

    @property
    def may_have_mended_rows(self) -> bool:
        """Whether it goes on from the last export, and has gained a row within the days that it had then."""
        if self.is_new_delivery or self.first_gained is None:
            return False
        return bool((self.kept["day"] >= self.first_gained).any())

    @cached
    def is_new_delivery(self) -> bool:
        """Whether it is one of these.

        | Of its earlier rows, it has     | And                                                 |
        | ------------------------------- | --------------------------------------------------- |
        | None                            |                                                     |
        | Only corrections, or a very few | It has later rows                                   |
        | Only corrections, of a minority | Its name has been used for a new delivery before    |
        """
        if self.kept.is_empty():
            return True
        if self._has_later_rows:
            return self.kept.filter("is_unchanged").height <= self.lost.height * _MAX_SHARE_KEPT_BY_NEW_DELIVERY
        corrects_a_minority = self._has_only_corrections and self.kept.height < self.lost.height
        return corrects_a_minority and not self.has_rolled and not self.read_left_behind().is_empty()

    @property
    def _has_only_corrections(self) -> bool:
        return not self.kept["is_unchanged"].any()

    @cached
    def _first_day(self) -> int:
        days = [*self.kept["day"].drop_nulls().sort().head(1), self.first_gained]
        return min((day for day in days if day is not None), default=-(2**31))

    @property
    def _has_later_rows(self) -> bool:
        days = pl.concat([self.kept["day"], self.lost["day"]]).drop_nulls()
        reached = days.filter(days <= self.today) if (days <= self.today).any() else days
        return self.last_gained is not None and bool((reached < self.last_gained).all())

    def _has_slid(self, first_day: int) -> bool:
        """Say whether it covers many days, and both its first and its last day have moved on by about as much."""
        days = pl.concat([self.kept["day"], self.lost["day"]]).drop_nulls().sort()
        reached = days.filter(days <= self.today)
        if self.last_gained is None or reached.is_empty() or self.last_gained - first_day < _MIN_DAYS_OF_WINDOW:
            return False
        at_start, at_end = first_day - reached[0], self.last_gained - reached[-1]
        return bool(at_start > 0 and abs(at_start - at_end) <= _WEEKEND_DAYS)

    def _lost_its_start(self, first_day: int) -> bool:
        """Say whether it has lost only rows up to its first day, as by being cut off at the old end.

        Where it has lost only a part of that day, the part must lie at one end of the day's rows, and nothing may have
        taken its place. Otherwise it is a growing file that has dropped or changed a row of its first day.
        """
        if (self.lost["day"] > first_day).any():
            return False
        if (self.lost["day"] < first_day).any():
            return True
        rows = pl.concat(
            [self.lost.select("row", is_lost=True), self.kept.filter(day=first_day).select("row", is_lost=False)]
        )
        return self.first_gained != first_day and len(rows.sort("row")["is_lost"].rle()) <= 2
