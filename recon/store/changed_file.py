"""Tells what kind of export a changed file is, and so which of the rows that it has lost are withdrawn."""

from dataclasses import dataclass

import polars as pl
from polars import col

_SEVERAL_ROWS = 3
_MAX_SHARE_ROLLED_OFF = 1 / 4  # On a day without new rows, a rolling export loses no more than this of what it keeps.
_MAX_SHARE_KEPT_BY_NEW_DELIVERY = (
    1 / 10
)  # One may repeat a few rows of the last, up to this share of those that it lacks.


@dataclass(frozen=True)
class ChangedExport:
    """A file's valid rows, beside those that it had when it was last read. Days are numbers from 1970.

    Args:
        kept: The `row` and `day` of those that it still has, and whether each `is_unchanged`.
        lost: The `row` and `day` of those that it no longer has.
        first_gained: The first day of those that it has gained, if it has any; `last_gained` is the last.
        today: The store's day. A row dated after it does not show how far an export reaches.
    """

    kept: pl.DataFrame
    lost: pl.DataFrame
    first_gained: int | None
    last_gained: int | None
    today: int
    has_rolled: bool

    def find_withdrawn(self) -> tuple[pl.Series, bool]:
        """Return the numbers of the lost rows that are withdrawn, and whether the file is now known to roll.

        | The file                                                                  | Withdraws                   |
        | ------------------------------------------------------------------------- | --------------------------- |
        | Is a new delivery under an old name                                       | None                        |
        | Has gained later rows, and rolls                                          | Those after its first day   |
        | Has gained none, but rolled before or lost only several of its oldest few | Those from its first day on |
        | Is any other, and so is exported anew                                     | All                         |
        """
        if self._is_new_delivery:
            return self.lost["row"].clear(), self.has_rolled
        days = [*self.kept["day"].drop_nulls().sort().head(1), self.first_gained]
        first_day = min((day for day in days if day is not None), default=-(2**31))
        rolled_off = self.lost.filter(col("day") < first_day).height
        if self._has_later_rows and (self.has_rolled or rolled_off >= _SEVERAL_ROWS or self._lost_its_start(first_day)):
            return self.lost.filter(col("day") > first_day)["row"], self.has_rolled or rolled_off > 0
        is_quiet_day = _SEVERAL_ROWS <= rolled_off == self.lost.height <= self.kept.height * _MAX_SHARE_ROLLED_OFF
        if self.has_rolled or is_quiet_day:
            return self.lost.filter(col("day") >= first_day)["row"], True
        return self.lost["row"], False

    @property
    def may_have_mended_rows(self) -> bool:
        """Whether it goes on from the last export, and has gained a row within the days that it had then."""
        if self._is_new_delivery or self.first_gained is None:
            return False
        return bool((self.kept["day"] >= self.first_gained).any())

    @property
    def _is_new_delivery(self) -> bool:
        """It has none of its earlier rows; or it has later ones, and of the earlier only corrections or a very few."""
        repeated = self.kept.filter("is_unchanged").height
        is_mostly_new = self._has_later_rows and repeated <= self.lost.height * _MAX_SHARE_KEPT_BY_NEW_DELIVERY
        return self.kept.is_empty() or is_mostly_new

    @property
    def _has_later_rows(self) -> bool:
        days = pl.concat([self.kept["day"], self.lost["day"]]).drop_nulls()
        reached = days.filter(days <= self.today) if (days <= self.today).any() else days
        return self.last_gained is not None and bool((reached < self.last_gained).all())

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
