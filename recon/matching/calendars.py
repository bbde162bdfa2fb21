"""Business days: weekends, and the bank holidays of countries, regions and markets."""

import copy
import functools
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any, NamedTuple

import numpy as np

from recon.errors import ReconError, require
from recon.options import build_options, validate_options

_HOLIDAY_YEARS = range(1990, 2071)
_WEEK = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_USUAL_WEEKEND = frozenset({"sat", "sun"})

# The `holidays` library lists public holidays, and banks close on more days than those. It has most of the others in
# its category `bank`. These countries have them in another. Sweden's `bank` also lists days that are half open.
_BANK_CATEGORY = {"CA": "government", "DK": "optional", "HK": "optional", "IE": "optional", "SE": "de_facto"}
# These countries' payment systems close on the holidays of these regions, which are more than the national ones.
_CLEARING_REGIONS = {"GB": ("ENG",), "CH": ("ZH", "BE")}
# Here each region's banks keep their own holidays, and the national ones are no bank's calendar.
_REGIONAL_COUNTRIES = ("AU", "BA", "IN", "MY")

_Holiday = date | str


@dataclass(frozen=True)
class Calendar:
    """The days that are not business days.

    Args:
        holidays: Dates, and names that the `holidays` library knows: `"US"`, `"DE-BY"`, `"XECB"`.
        weekend: Days of the week, as in `["Fri", "Sat"]`. By default, the weekends of the places named, or else
            Saturday and Sunday.
    """

    holidays: str | Sequence[_Holiday] = ()
    weekend: Sequence[str] | None = None

    def __post_init__(self) -> None:
        validate_options(self)
        self.to_numpy()  # An unknown name fails here, not in the middle of a run.

    @classmethod
    def of(cls, option: Any) -> "Calendar | None":
        """Read a rule's `calendar`, in any of its forms."""
        if option is None or isinstance(option, Calendar):
            return option
        if hasattr(option, "expand"):  # An object of the holidays library, which fills in a year when asked about it.
            holidays = copy.deepcopy(option)
            for year in _HOLIDAY_YEARS:
                _ = date(year, 1, 1) in holidays
            return cls(sorted(holidays), [_WEEK[day] for day in sorted(holidays.weekend)])
        if isinstance(option, Set):
            return cls(sorted(option, key=str))
        if isinstance(option, Mapping):
            return build_options(cls, dict(option), "calendar")
        return cls() if option == "weekdays" else cls(option)

    def to_numpy(self) -> np.busdaycalendar:
        entries = (self.holidays,) if isinstance(self.holidays, str) else tuple(self.holidays)
        weekend = None if self.weekend is None else frozenset(day.lower()[:3] for day in self.weekend)
        return _build_numpy_calendar(entries, weekend)


CalendarOption = str | Sequence[_Holiday] | Set[date] | Calendar | Mapping[str, Any]


class _DaysOff(NamedTuple):
    holidays: list[date]
    weekend: frozenset[str] = frozenset()


@functools.lru_cache(maxsize=64)
def _build_numpy_calendar(entries: tuple[date | str, ...], weekend: frozenset[str] | None) -> np.busdaycalendar:
    days_off = [_read_entry(entry) for entry in entries]
    if weekend is None:
        weekend = frozenset(day for it in days_off for day in it.weekend) or _USUAL_WEEKEND
    if not weekend < set(_WEEK):
        raise ReconError(f"weekend takes some days of the week, as in ['Sat', 'Sun'], not {sorted(weekend)}.")
    holidays = [f"{day:%Y-%m-%d}" for it in days_off for day in it.holidays]
    return np.busdaycalendar([day not in weekend for day in _WEEK], np.array(holidays, "datetime64[D]"))


def _read_entry(entry: date | str) -> _DaysOff:
    """Return the days that one entry of `holidays` stands for: itself, or those of the place that it names."""
    if isinstance(entry, date):
        return _DaysOff([entry])
    try:
        return _DaysOff([datetime.fromisoformat(entry).date()]) if entry[:1].isdigit() else _look_up_banks(entry)
    except (ValueError, NotImplementedError):
        raise ReconError(
            f"{entry!r} is neither a date (YYYY-MM-DD) nor a calendar. Use 'weekdays', a country such as 'US' "
            "or 'DE-BY', or a market such as 'XECB'."
        ) from None


def _look_up_banks(name: str) -> _DaysOff:
    """Return the days on which the banks of a country, region or market settle no payments."""
    library = require("holidays", "holidays", f"The calendar {name!r}")
    place, _, region = name.upper().partition("-")
    known = library.country_holidays(place)
    country = getattr(known, "country", "")  # It is the two-letter code, whichever alias was given. A market has none.
    if country in _REGIONAL_COUNTRIES and not region:
        regions = ", ".join(f"{country}-{code}" for code in known.subdivisions)
        raise ReconError(f"{name!r} has no single banking calendar. Choose that of your bank's region: {regions}.")

    categories = {"public", _BANK_CATEGORY.get(country, "bank")} & set(known.supported_categories)
    calendars = [
        library.country_holidays(place, subdiv=code, years=_HOLIDAY_YEARS, categories=tuple(categories))
        for code in ([region] if region else _CLEARING_REGIONS.get(country, [None]))
    ]
    weekend = frozenset(_WEEK[day] for day in calendars[0].weekend)
    # Where Saturday is a working day and Sunday is not, branches may open on it, but payments are not settled.
    return _DaysOff([day for it in calendars for day in it], _USUAL_WEEKEND if weekend == {"sun"} else weekend)
