"""What every rule has in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import date
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recon.batch.arrays import Ints, Mask
from recon.batch.batch import Batch
from recon.matching.keys import Key, keys_from
from recon.matching.window import Calendar, Days, Window
from recon.options import validate_options
from recon.parallel import cached
from recon.schema import Side

NO_ROWS: Ints = np.zeros(0, np.int64)


@dataclass(frozen=True)
class Matches:
    """Matches by position: each row of a match, beside the match's first leg.

    The first leg need not be listed under `leg`. `evidence` has one value for each leg listed.
    """

    first_leg: Ints
    leg: Ints
    evidence: dict[str, NDArray[Any]] = field(default_factory=dict)

    @classmethod
    def of_pairs(cls, one: Ints, other: Ints, **evidence: NDArray[Any]) -> "Matches":
        return cls(np.minimum(one, other), np.maximum(one, other), evidence)

    @classmethod
    def of_groups(cls, groups: Batch, **evidence: NDArray[Any]) -> "Matches":
        return cls(np.minimum.reduceat(groups.position, groups.starts).take(groups.code), groups.position, evidence)

    @classmethod
    def concat(cls, parts: Sequence["Matches"]) -> "Matches":
        parts = [part for part in parts if len(part.first_leg)]
        if len(parts) < 2:
            return parts[0] if parts else cls(NO_ROWS, NO_ROWS)
        evidence = {name: np.concatenate([part.evidence[name] for part in parts]) for name in parts[0].evidence}
        return cls(np.concatenate([p.first_leg for p in parts]), np.concatenate([p.leg for p in parts]), evidence)

    def where(self, is_kept: Mask) -> "Matches":
        return Matches(self.first_leg[is_kept], self.leg[is_kept], {k: v[is_kept] for k, v in self.evidence.items()})


On = str | pl.Expr | Key | Mapping[str, Any]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Rule(ABC):
    """
    Args:
        name: Shown as `rule` in the matches.
        days: How far apart rows may be: a number, a pair (earliest, latest) of target day minus source day,
            or `"any"`.
        calendar: Counts `days` in business days: `"weekdays"`, a country or market such as `"US"` or `"XECB"`,
            holidays as dates or as an object of the `holidays` library, or a `Calendar`.
        on: What rows must share in place of the key: a column, an expression, a `Key`, or a list of these.
        link: Puts the rows into one case instead of matching them.
    """

    name: str | None = None
    days: Days = 0
    calendar: str | Sequence[date | str] | Set[date] | Calendar | Mapping[str, Any] | None = None
    on: On | Sequence[On] | None = None
    link: bool = False

    def __post_init__(self) -> None:
        validate_options(self)
        _ = self.window, self.keys  # A bad option fails here, not in the middle of a run.

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self.options.items())})"

    @property
    def options(self) -> dict[str, Any]:
        """Those that differ from the default."""
        given = ((field, getattr(self, field.name)) for field in self.__dataclass_fields__.values())
        options = {f.name: value for f, value in given if type(value) is not type(f.default) or value != f.default}
        return options | ({"calendar": Calendar.of(self.calendar)} if isinstance(self.calendar, Mapping | Set) else {})

    @cached
    def window(self) -> Window:
        return Window.of(self.days, Calendar.of(self.calendar))

    @cached
    def keys(self) -> list[Key]:
        return keys_from(self.on)

    @abstractmethod
    def find(self, open_rows: Batch) -> Matches:
        """The matches among the open rows, which come grouped by key and scope."""

    @abstractmethod
    def why_not(self, sources: pl.DataFrame, targets: pl.DataFrame) -> str:
        """Why these few rows of the row tables are no match under this rule, as a phrase."""

    def last_partner_day(self, day: Ints, is_target: bool) -> Ints:
        """For rows of these days: the last day on which a partner may be dated.

        A row waits that long before it counts as an exception. So a rule without a limit gives no time
        at all: its rows would otherwise wait for ever.
        """
        if self.days == "any" or self.link:
            return day
        return np.maximum((self.window.reversed() if is_target else self.window).last(day), day)

    @property
    def is_keyed(self) -> bool:
        """Whether the rule's result for a key depends on that key's rows alone."""
        return not self.keys

    @property
    def is_exact(self) -> bool:
        """Whether each of its matches is in one currency and balances."""
        return True

    @property
    def evidence(self) -> tuple[str, ...]:
        """The names of further columns of `matches` that the rule fills."""
        return ()

    @property
    def rate_rows(self) -> list[dict[str, str]]:
        """The rule's exchange rates, each with `base`, `quote`, `rate` and perhaps `date`, all as text."""
        return []

    def columns(self, side: Side) -> dict[str, str | pl.Expr]:
        """Further columns that the rule needs read from a side, by the names it knows them by."""
        return {key.name: key.column(side) for key in self.keys if key.name}
