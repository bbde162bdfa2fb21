"""A **period** is the days up to one on which the books are closed, from the day after the close before."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

_STORED = ("who", "approved_by", "why", "at", "digest", "run", "commit")  # These keys must never change.


@dataclass(frozen=True, kw_only=True)
class ClosedPeriod:
    """What `Store.close` has fixed, and who stands for it.

    Args:
        through: Its last day.
        who: The person who prepared it.
        at: When it was closed, in ISO form.
        digest: The SHA-256 of its entry in the log, which has its balances, its rows' checksum and its input files.
        run: The last run before the close.
        commit: The commit of the close, at which the store shows the period's rows and matches.
    """

    through: date
    who: str
    approved_by: str | None
    why: str
    at: str
    digest: str
    run: int
    commit: int

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "ClosedPeriod":
        return cls(through=date.fromisoformat(stored["through"]), **{key: stored[key] for key in _STORED})

    def to_stored(self) -> dict[str, Any]:
        return {"through": str(self.through), **{key: getattr(self, key) for key in _STORED}}


def find_period(periods: Sequence[ClosedPeriod], day: date) -> ClosedPeriod | None:
    """Return the closed period that a day lies in."""
    return next((period for period in periods if day <= period.through), None)


def find_period_before(periods: Sequence[ClosedPeriod], day: date) -> ClosedPeriod | None:
    """Return the last closed period that ends before a day."""
    return next((period for period in reversed(periods) if period.through < day), None)
