"""How far apart in time rows may be."""

import copy
import functools
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import date
from typing import Any, Literal

import numpy as np

from recon.batch.arrays import Ints, Mask
from recon.errors import ReconError, require
from recon.options import build_options, validate_options

_WEEK = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
HOLIDAY_YEARS = range(1990, 2071)


@dataclass(frozen=True)
class Calendar:
    """The days that are not business days.

    Args:
        holidays: Dates, and names that the `holidays` library knows: `"US"`, `"DE-BY"`, `"XECB"`.
        weekend: Days of the week, as in `["Fri", "Sat"]`.
    """

    holidays: str | Sequence[date | str] = ()
    weekend: Sequence[str] = ("Sat", "Sun")

    def __post_init__(self) -> None:
        validate_options(self)
        self.for_numpy()

    @classmethod
    def of(cls, option: Any) -> "Calendar | None":
        if option is None or isinstance(option, Calendar):
            return option
        if hasattr(option, "expand"):  # An object of the holidays library, which fills in a year when asked about it.
            holidays = copy.deepcopy(option)
            for year in HOLIDAY_YEARS:
                _ = date(year, 1, 1) in holidays
            return cls(sorted(holidays), [_WEEK[day] for day in sorted(holidays.weekend)])
        if isinstance(option, Set):
            return cls(sorted(option, key=str))
        if isinstance(option, Mapping):
            return build_options(cls, dict(option), "calendar")
        return cls() if option == "weekdays" else cls(option)

    def for_numpy(self) -> np.busdaycalendar:
        entries = (self.holidays,) if isinstance(self.holidays, str) else tuple(self.holidays)
        return _for_numpy(entries, frozenset(day.lower()[:3] for day in self.weekend))


@functools.lru_cache(maxsize=64)
def _for_numpy(entries: tuple[date | str, ...], weekend: frozenset[str]) -> np.busdaycalendar:
    if not weekend < set(_WEEK):
        raise ReconError(f"weekend takes some days of the week, as in ['Sat', 'Sun'], not {sorted(weekend)}.")
    holidays = [f"{day:%Y-%m-%d}" for entry in entries for day in _holidays(entry)]
    return np.busdaycalendar([day not in weekend for day in _WEEK], np.array(holidays, "datetime64[D]"))


def _holidays(entry: date | str) -> list[date]:
    if isinstance(entry, date):
        return [entry]
    try:
        if entry[:1].isdigit():
            return [date.fromisoformat(entry)]
        library = require("holidays", "holidays", f"The calendar {entry!r}")
        place, _, region = entry.upper().partition("-")
        return list(library.country_holidays(place, subdiv=region or None, years=HOLIDAY_YEARS))
    except (ValueError, NotImplementedError):
        raise ReconError(
            f"{entry!r} is neither a date (YYYY-MM-DD) nor a calendar. Use 'weekdays', a country such as 'US' "
            "or 'DE-BY', or a market such as 'XECB'."
        ) from None


MOST_DAYS = 4_000_000  # More than lie between the years 1 and 9999.

Days = int | tuple[int, int] | Literal["any"]


@dataclass(frozen=True)
class Window:
    """The gaps allowed, as target day minus source day. A day off counts as the next business day."""

    earliest: int
    latest: int
    calendar: Calendar | None = None

    @classmethod
    def of(cls, days: Days, calendar: Calendar | None) -> "Window":
        if days == "any":
            return cls(-MOST_DAYS, MOST_DAYS)
        earliest, latest = (-days, days) if isinstance(days, int) else days
        if not -MOST_DAYS <= earliest <= latest <= MOST_DAYS:
            raise ReconError(f"days must be from 0 to {MOST_DAYS:,}, or a pair (earliest, latest), not {days!r}.")
        return cls(earliest, latest, calendar)

    def __str__(self) -> str:
        return str(self.latest) if self.earliest == -self.latest else f"{self.earliest} to {self.latest}"

    @property
    def width(self) -> int:
        return self.latest - self.earliest + 1

    def reversed(self) -> "Window":
        """As seen from the target."""
        return Window(-self.latest, -self.earliest, self.calendar)

    def first(self, day: Ints) -> Ints:
        """The first day on which a partner may be dated."""
        return self._moved(day, self.earliest - 1) + 1

    def last(self, day: Ints) -> Ints:
        return self._moved(day, self.latest)

    def holds(self, source_day: Ints, target_day: Ints) -> Mask:
        return (target_day >= self.first(source_day)) & (target_day <= self.last(source_day))

    def rank(self, source_day: Ints, target_day: Ints) -> Ints:
        """Orders gaps as 0, +1, -1, +2, -2, ...: in business days if there is a calendar, then in days."""
        rank = _gap_order(np.subtract(target_day, source_day, dtype=np.int64))
        if self.calendar is None:
            return rank
        start, end = (self._moved(day, 0).astype("datetime64[D]") for day in (source_day, target_day))
        return rank + (_gap_order(np.busday_count(start, end, busdaycal=self.calendar.for_numpy())) << 30)

    def why_not(self, source: date, target: date) -> str | None:
        gap, unit = (target - source).days, "day"
        if self.calendar:
            days = self.calendar.for_numpy()
            start, end = (np.busday_offset(day, 0, "forward", busdaycal=days) for day in (source, target))
            gap, unit = int(np.busday_count(start, end, busdaycal=days)), "business day"
        if self.earliest <= gap <= self.latest:
            return None
        direction = "apart" if self.earliest == -self.latest else "later" if gap >= 0 else "earlier"
        return f"{abs(gap)} {unit}{'' if abs(gap) == 1 else 's'} {direction}, window {self}"

    def _moved(self, day: Ints, count: int) -> Ints:
        if self.calendar is None or not len(day):
            return day + count
        # Books have far fewer days than rows, so each day is looked up once.
        lowest = day.min()
        span = np.arange(lowest, day.max() + 1).astype("datetime64[D]")
        moved = np.busday_offset(span, count, "forward", busdaycal=self.calendar.for_numpy())
        return moved.astype(np.int32).take(day - lowest)


def _gap_order(gap: Ints) -> Ints:
    return 2 * np.abs(gap) - (gap > 0)
