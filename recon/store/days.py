"""A store's **day** decides which rows are pending and how old they are. It never goes back."""

from datetime import date, datetime, timedelta

from recon.errors import ReconError
from recon.store.storage.past import read_commits
from recon.store.storage.state import StoreState

MAX_DAYS_AFTER_TODAY = 366


def parse_day(day: date | str | None, name: str = "as_of") -> date:
    if isinstance(day, date):
        return day.date() if isinstance(day, datetime) else day
    try:
        return date.today() if day is None else date.fromisoformat(day)
    except (ValueError, TypeError):
        raise ReconError(f"{name} must be a date such as 2026-03-31, not {day!r}.") from None


def choose_day(state: StoreState, as_of: date) -> date:
    """Return the store's day after a run. Tomorrow counts as having come, since it has in some time zone.

    | `as_of` is                                              | The day is                                  |
    | ------------------------------------------------------- | ------------------------------------------- |
    | More than a year from now                               | Refused                                     |
    | A day that has come, while the store's has yet to       | As if the runs for such days had not been   |
    | Before the store's day, as when a task is run again     | The store's                                 |
    | Any other                                               | `as_of`                                     |
    """
    tomorrow = date.today() + timedelta(1)
    if (as_of - date.today()).days > MAX_DAYS_AFTER_TODAY:
        raise ReconError(f"as_of is {as_of}, which is more than a year from now. Check its year.")
    if state.metadata.as_of is None:
        return as_of
    if as_of <= tomorrow < state.metadata.day:
        return max([as_of, *(day for day in read_commits(state).filter("is_run")["day"] if day <= tomorrow)])
    return max(as_of, state.metadata.day)
