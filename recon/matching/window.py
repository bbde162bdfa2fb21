"""How far apart in time rows may be, in days or in business days."""

from dataclasses import dataclass
from datetime import date
from typing import Literal

import numpy as np

from recon.batch.arrays import Ints, Mask
from recon.errors import ReconError
from recon.matching.calendars import Calendar

MAX_DAYS = 4_000_000  # More than lie between the years 1 and 9999.

Days = int | tuple[int, int] | Literal["any"]


@dataclass(frozen=True)
class Window:
    """The gaps allowed between two rows, as target day minus source day.

    With a calendar, gaps are counted in business days, and a day off counts as the next business day. Either way, a
    row's window is one unbroken range of ordinary days, so the searches need know nothing of calendars. With `days=1`
    and `calendar="weekdays"`:

    | Source | Counts as | `first_day`                  | `last_day` |
    | ------ | --------- | ---------------------------- | ---------- |
    | Thu 5  | Thu 5     | Wed 4                        | Fri 6      |
    | Fri 6  | Fri 6     | Thu 5                        | Mon 9      |
    | Sat 7  | Mon 9     | Fri 6                        | Tue 10     |
    | Mon 9  | Mon 9     | Fri 6                        | Tue 10     |
    | Tue 10 | Tue 10    | Sat 7, which counts as Mon 9 | Wed 11     |

    A window that only looks forward, such as (0, 2), never reaches back to a day off before the source's own day.
    Nor does one that only looks back reach forward.
    """

    earliest: int
    latest: int
    calendar: Calendar | None = None

    @classmethod
    def of(cls, days: Days, calendar: Calendar | None) -> "Window":
        if days == "any":
            return cls(-MAX_DAYS, MAX_DAYS)
        earliest, latest = (-days, days) if isinstance(days, int) else days
        if not -MAX_DAYS <= earliest <= latest <= MAX_DAYS:
            raise ReconError(f"days must be from 0 to {MAX_DAYS:,}, or a pair (earliest, latest), not {days!r}.")
        return cls(earliest, latest, calendar)

    def __str__(self) -> str:
        return str(self.latest) if self.earliest == -self.latest else f"{self.earliest} to {self.latest}"

    @property
    def width(self) -> int:
        return self.latest - self.earliest + 1

    def seen_from(self, is_target: bool) -> "Window":
        """Return the window in which a row of one side looks for its partner. A target's is the mirror image."""
        return Window(-self.latest, -self.earliest, self.calendar) if is_target else self

    def first_day(self, day: Ints) -> Ints:
        """Return the first day on which a partner may be dated.

        That is the day after the last one that is too early, which takes in the days off that follow that one.
        """
        return day if self.earliest == 0 < self.latest else self._add_days(day, self.earliest - 1) + 1

    def last_day(self, day: Ints) -> Ints:
        """Return the last day on which a partner may be dated."""
        return day if self.earliest < 0 == self.latest else self._add_days(day, self.latest)

    def holds(self, source_day: Ints, target_day: Ints) -> Mask:
        return (target_day >= self.first_day(source_day)) & (target_day <= self.last_day(source_day))

    def rank_gaps(self, source_day: Ints, target_day: Ints) -> Ints:
        """Return numbers that order gaps as 0, +1, -1, +2, -2 and so on.

        With a calendar, the gap in business days comes first, and the gap in ordinary days breaks ties.
        """
        rank = _rank_gap(np.subtract(target_day, source_day, dtype=np.int64))
        if self.calendar is None:
            return rank
        start, end = (self._add_days(day, 0).astype("datetime64[D]") for day in (source_day, target_day))
        business_gap = np.busday_count(start, end, busdaycal=self.calendar.to_numpy())
        return rank + (_rank_gap(business_gap) << 30)

    def why_not(self, source: date, target: date) -> str | None:
        """Say how two dates miss the window, or return None if they do not."""
        gap, unit = (target - source).days, "day"
        is_wrong_way = (gap < 0 == self.earliest < self.latest) or (gap > 0 == self.latest > self.earliest)
        if self.calendar and not is_wrong_way:
            calendar = self.calendar.to_numpy()
            start, end = (np.busday_offset(day, 0, "forward", busdaycal=calendar) for day in (source, target))
            gap, unit = int(np.busday_count(start, end, busdaycal=calendar)), "business day"
        if self.earliest <= gap <= self.latest:
            return None
        direction = "later" if gap >= 0 else "earlier"
        if self.earliest == -self.latest:
            direction = "apart"
        return f"{abs(gap)} {unit}{'' if abs(gap) == 1 else 's'} {direction}, window {self}"

    def _add_days(self, day: Ints, count: int) -> Ints:
        """Move days on by `count`. With a calendar, each first moves to a business day, and then by business days."""
        if self.calendar is None or not len(day):
            return day + count
        # Books have far fewer days than rows, so each day is looked up once.
        lowest = day.min()
        all_days = np.arange(lowest, day.max() + 1).astype("datetime64[D]")
        moved = np.busday_offset(all_days, count, "forward", busdaycal=self.calendar.to_numpy())
        return moved.astype(np.int32).take(day - lowest)


def _rank_gap(gap: Ints) -> Ints:
    return 2 * np.abs(gap) - (gap > 0)
