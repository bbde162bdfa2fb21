"""Business days."""

import copy
import functools
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np

from recon.errors import ReconError, require
from recon.options import check_types, from_table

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
        check_types(self)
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
            return from_table(cls, dict(option), "calendar")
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
