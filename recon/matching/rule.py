"""What all rules have in common: their options, the matches they return, and their reasons for not matching."""

import dataclasses
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, ClassVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recon.batch.arrays import Ints, Mask
from recon.batch.batch import Batch
from recon.display import format_value
from recon.errors import ReconError
from recon.matching.amounts import Fee, Limits, Rates, RateTable, Tolerance
from recon.matching.calendars import Calendar, CalendarOption
from recon.matching.fees import FeeFormula
from recon.matching.formulas import Formula, Where, parse_where
from recon.matching.keys import Key, On, parse_keys
from recon.matching.window import Days, Window
from recon.options import validate_options
from recon.parallel import cached
from recon.schema import CURRENCY, Side

NO_ROWS: Ints = np.zeros(0, np.int64)
NO_OTHER_SIDE = "no row on the other side"
_MAX_ROWS_EXPLAINED = 12  # On each side. Every pair of them is looked at.


@dataclass(frozen=True)
class Matches:
    """Matches, as the position of each leg beside the position of its match's first leg.

    A match of the rows 0 and 5, and one of the rows 1, 6 and 7, are:

        first_leg   0  1  1
        leg         5  6  7

    A first leg may be listed as a leg too, but need not be. `evidence` holds further columns of the `matches` table,
    such as `score`, with one value for each leg listed.
    """

    first_leg: Ints
    leg: Ints
    evidence: dict[str, NDArray[Any]] = field(default_factory=dict)

    @classmethod
    def of_pairs(cls, one: Ints, other: Ints) -> "Matches":
        """Make a match of each pair of positions, whichever of the two comes first."""
        return cls(np.minimum(one, other), np.maximum(one, other))

    @classmethod
    def of_groups(cls, groups: Batch, **evidence: NDArray[Any]) -> "Matches":
        """Make a match of each group."""
        first_legs = np.minimum.reduceat(groups.position, groups.starts)
        return cls(first_legs.take(groups.code), groups.position, evidence)

    @classmethod
    def concat(cls, parts: Sequence["Matches"]) -> "Matches":
        parts = [part for part in parts if len(part.leg)]
        if not parts:
            return cls(NO_ROWS, NO_ROWS)
        if len(parts) == 1:
            return parts[0]
        return cls(
            np.concatenate([part.first_leg for part in parts]),
            np.concatenate([part.leg for part in parts]),
            {name: np.concatenate([part.evidence[name] for part in parts]) for name in parts[0].evidence},
        )

    def where(self, is_kept: Mask) -> "Matches":
        """Keep the marked legs."""
        evidence = {name: values[is_kept] for name, values in self.evidence.items()}
        return Matches(self.first_leg[is_kept], self.leg[is_kept], evidence)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Rule(ABC):
    """One way to find matches among the rows that earlier rules have left.

    Args:
        name: Shown as `rule` in the matches.
        days: How far apart rows may be: a number, a pair (earliest, latest) of target day minus source day,
            or `"any"`.
        calendar: Counts `days` in business days: `"weekdays"`, a country or market such as `"US"` or `"XECB"`,
            holidays as dates or as an object of the `holidays` library, or a `Calendar`.
        on: What rows must share in place of the key: a column, an expression, a `Key`, or a list of these.
        link: Puts the rows into one case instead of matching them.
        where: Limits the rows that the rule sees: an expression or SQL text, which holds for each side that has its
            columns, or a table with one for `source`, for `target` or for each.
        account: The account of the general ledger to which `recon.journal` books what its matches differ by.
    """

    # Job files and stores call a rule by its kind, and its options by the names of its fields. Neither may change.
    kind: ClassVar[str]

    name: str | None = None
    days: Days = 0
    calendar: CalendarOption | None = None
    on: On | Sequence[On] | None = None
    link: bool = False
    where: Where | None = None
    account: str | None = None

    def __post_init__(self) -> None:
        validate_options(self)
        _ = self.window, self.keys, self.conditions  # A bad option fails here, not in the middle of a run.

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in self.options.items())
        return f"{type(self).__name__}({options})"

    @property
    def options(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        options = {}
        for option in dataclasses.fields(self):
            value = getattr(self, option.name)
            # The types are compared first, because `!=` on an expression or a frame gives no truth value.
            if type(value) is not type(option.default) or value != option.default:
                options[option.name] = value
        if isinstance(self.calendar, Mapping | Set):  # A set has no order, and a `holidays` object fills as it is used.
            options["calendar"] = Calendar.of(self.calendar)
        return options

    @cached
    def window(self) -> Window:
        return Window.of(self.days, Calendar.of(self.calendar))

    @cached
    def keys(self) -> list[Key]:
        """The keys that `on` gives. There are none if the rule uses the feed's own."""
        return parse_keys(self.on)

    @cached
    def conditions(self) -> dict[Side, Formula]:
        """`where`, for each side that it may limit."""
        return parse_where(self.where)

    @property
    def fee_formula(self) -> FeeFormula | None:
        """A fee that is an expression. The engine deducts it before the rule sees the rows."""
        return None

    def formulas(self, side: Side) -> list[Formula]:
        """Return all of its expressions over the rows of a side."""
        fee = self.fee_formula if side == "source" else None
        condition = [self.conditions[side]] if side in self.conditions else []
        return [*condition, fee.percent, fee.fixed] if fee else condition

    def test_where(self, rows: pl.DataFrame, side: Side, scale: int) -> pl.Series | None:
        """Mark those of a side's valid rows that the rule sees, or return None if it sees them all."""
        condition = self.conditions.get(side)
        if condition is None or (condition.is_optional and condition.missing_from(rows.columns)):
            return None
        fits = condition.evaluate(rows, side, scale)
        if fits.dtype != pl.Boolean:
            raise ReconError("where must be true or false for each row, as in kind = 'card'.")
        return fits.fill_null(False)

    @property
    def prefers_agreeing_rows(self) -> bool:
        """Whether it should first be run on the rows of a key that agree on the fields of `compare`."""
        return False

    @property
    def has_pattern(self) -> bool:
        """Whether a key is taken from text by a pattern, so that one row may be in several groups."""
        return any(key.has_pattern for key in self.keys)

    @abstractmethod
    def find(self, unmatched: Batch) -> Matches:
        """Find matches among the unmatched rows, which come grouped by key and scope.

        A rule marks no row as matched; the engine does. It may leave a note on the rows that it could not decide.
        """

    @abstractmethod
    def why_not(self, sources: pl.DataFrame, targets: pl.DataFrame) -> str:
        """Say in a phrase why these few rows of the result tables are no match under this rule."""

    def last_partner_day(self, day: Ints, is_target: bool) -> Ints:
        """Return, for rows of these days, the last day on which a partner may be dated.

        In a store, a row waits that long before it counts as an exception. So a rule without a limit gives no time
        at all: its rows would otherwise wait for ever.
        """
        if self.days == "any" or self.link:
            return day
        return np.maximum(self.window.seen_from(is_target).last_day(day), day)

    def last_pending_day(self, unmatched: Batch) -> Ints:
        """Return that day for each of the rows left over, which come grouped by key and scope."""
        as_source, as_target = (self.last_partner_day(unmatched.day, is_target) for is_target in (False, True))
        return np.where(unmatched.is_target, as_target, as_source)

    @property
    def is_keyed(self) -> bool:
        """Whether the rule's result for one of the feed's keys depends on that key's rows alone."""
        return not self.keys

    @property
    def is_exact(self) -> bool:
        """Whether each of its matches is in one currency and has no difference."""
        return True

    @property
    def evidence(self) -> tuple[str, ...]:
        """The names of the further columns of `matches` that the rule fills."""
        return ()

    @property
    def rate_rows(self) -> list[dict[str, str]]:
        """The rule's exchange rates, each with `base`, `quote`, `rate` and perhaps `date`, all as text."""
        return []

    def columns(self, side: Side) -> dict[str, str | pl.Expr]:
        """Return the further columns that must be read from a side, under the names by which the rule knows them."""
        return {key.name: key.column(side) for key in self.keys if key.name}

    def _why_keys_differ(self, sources: pl.DataFrame, targets: pl.DataFrame) -> str | None:
        if not self.is_keyed or "key" not in sources.columns or "key" not in targets.columns:
            return None
        keys = pl.concat([sources["key"], targets["key"]])
        if keys.has_nulls():
            return "no reference to match on"
        return "references differ" if keys.n_unique() > 1 else None

    def _remaining_reason(self, reason: str) -> str:
        """Word the reason for rows whose dates and amounts fit. The tables lack the `on` columns, which may differ."""
        if self.fee_formula:
            reason = f"the amounts differ after the fee, or {reason}"
        if self.conditions:
            reason = f"where leaves a row out, or {reason}"
        if not self.keys:
            return reason
        return f"{', '.join(map(str, self.keys))} differs, or {reason}"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class AmountRule(Rule):
    """A rule that works out from a source's amount what the target's should be, and may allow a deviation from that.

    Args:
        tolerance: How far the target may be from the amount expected: a number, or a pair (lowest, highest)
            of target minus expected. A rule that links may take `"any"`.
        percent: The same, as a percentage of the amount expected. Given both, both must hold.
        fee: Expected to be deducted from each source row: a `Fee`, or an expression.
        rates: A table of `base`, `quote`, `rate` and optionally `date`, through which currencies are compared.
    """

    tolerance: Limits | None = None
    percent: Limits | None = None
    fee: Fee | Mapping[str, Any] | pl.Expr | None = None
    rates: RateTable | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self.tolerance_bounds, self.expected_fee, self.exchange_rates
        if self.tolerance == "any" and not self.link:
            raise ReconError("tolerance='any' would absorb any difference. Use it with link, or give a limit.")

    @cached
    def tolerance_bounds(self) -> Tolerance | None:
        """`tolerance` and `percent` together, or None if neither is given."""
        return Tolerance.of(self.tolerance, self.percent)

    @cached
    def expected_fee(self) -> Fee | None:
        """A fee that follows from the amount alone. The searches deduct it themselves."""
        fee = Fee.of(self.fee)
        return None if fee is None or fee.has_expression else fee

    @property
    def fee_formula(self) -> FeeFormula | None:
        fee = Fee.of(self.fee)
        return FeeFormula.of(fee) if fee and fee.has_expression else None

    def takes_so_many(self, sources: Ints, targets: Ints) -> Mask:
        """Mark the numbers of rows of which the rule could make one match."""
        return (sources == 1) & (targets == 1)

    @cached
    def exchange_rates(self) -> Rates | None:
        return None if self.rates is None else Rates.of(self.rates)

    @property
    def options(self) -> dict[str, Any]:
        options = super().options
        if self.exchange_rates:
            options["rates"] = self.rate_rows
        return options

    @property
    def rate_rows(self) -> list[dict[str, str]]:
        return self.exchange_rates.rows if self.exchange_rates else []

    @property
    def needs_equal_amounts(self) -> bool:
        return not (self.tolerance_bounds or self.expected_fee or self.exchange_rates)

    @property
    def is_exact(self) -> bool:
        return self.link or (self.needs_equal_amounts and self.fee is None)

    @property
    def evidence(self) -> tuple[str, ...]:
        return ("exchange_difference",) if self.exchange_rates else ()

    def expected_amount(self, amount: Ints, day: Ints, currency: Ints, into: Ints, scale: int) -> tuple[Ints, Mask]:
        """Convert source amounts `into` their targets' currencies, and deduct the fee.

        Also returns where the two can be compared at all: where the currencies are equal, or have a rate.
        """
        is_comparable = currency == into
        if self.exchange_rates:
            amount, is_comparable = self.exchange_rates.convert(amount, day, currency, into)
        if self.expected_fee:
            amount = self.expected_fee.deduct_from(amount, scale)
        return amount, is_comparable

    def allowed_range(self, expected: Ints, scale: int) -> tuple[Ints, Ints]:
        """Return the lowest and the highest amount that a target may have."""
        return self.tolerance_bounds.around(expected, scale) if self.tolerance_bounds else (expected, expected)

    def amount_fits(self, expected: Ints, amount: Ints, scale: int) -> Mask:
        """Mark the target amounts that are near enough to the amounts expected."""
        if not self.tolerance_bounds:
            return amount == expected
        lowest, highest = self.allowed_range(expected, scale)
        return (amount >= lowest) & (amount <= highest)

    def _why_amounts_differ(self, sources: pl.DataFrame, targets: pl.DataFrame) -> str | None:
        if self.fee_formula:  # The tables lack the columns that it needs.
            return None
        dtype = sources["amount"].dtype
        assert isinstance(dtype, pl.Decimal)
        rows = pl.concat([side["amount", "currency", "date"] for side in (sources, targets)])
        amount = rows["amount"].to_physical().cast(pl.Int64).to_numpy()
        day = rows["date"].to_physical().to_numpy()
        currency = rows["currency"].cast(CURRENCY).to_physical().fill_null(0).to_numpy()
        into = np.full_like(currency, currency[-1])
        expected, is_comparable = self.expected_amount(amount, day, currency, into, dtype.scale)
        if not is_comparable.all():
            currencies = " and ".join(rows["currency"].unique(maintain_order=True))
            return f"no rate between {currencies}" if self.exchange_rates else f"currencies differ: {currencies}"

        # The totals are Python's integers, which cannot wrap.
        wanted, found = sum(expected[: sources.height].tolist()), sum(amount[sources.height :].tolist())
        if wanted == found:
            return None
        if max(abs(wanted), abs(found)) < 2**63 and self.amount_fits(
            np.array([wanted]), np.array([found]), dtype.scale
        ):
            return None

        what = "amounts" if rows.height == 2 else "totals"
        sign = "+" if found > wanted else ""
        reason = f"{what} differ by {sign}{format_value(Decimal(found - wanted).scaleb(-dtype.scale))}"
        if self.expected_fee:
            reason += " after the fee"
        elif self.exchange_rates:
            reason += " after conversion"
        return f"{reason}, beyond the tolerance" if self.tolerance_bounds else reason


def explain_closest_pair(
    sources: pl.DataFrame, targets: pl.DataFrame, reasons_of: Callable[[pl.DataFrame, pl.DataFrame], list[str | None]]
) -> str:
    """Give the reasons against the source and target that have the fewest. The text is empty if some pair has none."""
    pairs = itertools.product(_likeliest_rows(sources, targets), _likeliest_rows(targets, sources))
    reasons = [list(filter(None, reasons_of(source, target))) for source, target in pairs]
    if not reasons:
        return NO_OTHER_SIDE
    fewest = min(reasons, key=len)
    return "; ".join(fewest)


def _likeliest_rows(rows: pl.DataFrame, other_side: pl.DataFrame) -> list[pl.DataFrame]:
    """Pick a few rows, each as a frame of its own, starting with those whose amount the other side has."""
    is_unlike = ~pl.col("amount").is_in(other_side["amount"].implode())
    return list(rows.sort(is_unlike, maintain_order=True).head(_MAX_ROWS_EXPLAINED).iter_slices(1))
