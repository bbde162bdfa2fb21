"""Rules that compare a source amount with a target amount."""

from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl

from recon.batch.arrays import Ints, Mask
from recon.display import format_value
from recon.errors import ReconError
from recon.matching.amounts import Fee, Limits, Tolerance
from recon.matching.rates import Rates, RateTable
from recon.matching.rule import Rule
from recon.parallel import cached
from recon.schema import CURRENCY


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class AmountRule(Rule):
    """
    Args:
        tolerance: How far the target may be from the amount expected: a number, or a pair (lowest, highest)
            of target minus expected. A rule that links may take `"any"`.
        percent: The same, as a percentage of the amount expected. Given both, both must hold.
        fee: Expected to be deducted from each source row.
        rates: A table of `base`, `quote`, `rate` and optionally `date`, through which currencies are compared.
    """

    tolerance: Limits | None = None
    percent: Limits | None = None
    fee: Fee | Mapping[str, Any] | None = None
    rates: RateTable | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self.slack, self.expected_fee, self.exchange
        if self.tolerance == "any" and not self.link:
            raise ReconError("tolerance='any' would absorb any difference. Use it with link, or give a limit.")

    @cached
    def slack(self) -> Tolerance | None:
        return Tolerance.of(self.tolerance, self.percent)

    @cached
    def expected_fee(self) -> Fee | None:
        return Fee.of(self.fee)

    @cached
    def exchange(self) -> Rates | None:
        return None if self.rates is None else Rates(self.rates)

    @property
    def options(self) -> dict[str, Any]:
        return super().options | ({"rates": self.exchange.rows} if self.exchange else {})

    @property
    def rate_rows(self) -> list[dict[str, str]]:
        return self.exchange.rows if self.exchange else []

    @property
    def needs_equal_amounts(self) -> bool:
        return not (self.slack or self.expected_fee or self.exchange)

    @property
    def is_exact(self) -> bool:
        return self.link or self.needs_equal_amounts

    @property
    def evidence(self) -> tuple[str, ...]:
        return ("exchange_difference",) if self.exchange else ()

    def expected(self, amount: Ints, day: Ints, currency: Ints, into: Ints, scale: int) -> tuple[Ints, Mask]:
        """What source amounts should be in the target's currency, and where the two can be compared at all."""
        comparable = currency == into
        if self.exchange:
            amount, comparable = self.exchange.convert(amount, day, currency, into)
        return (self.expected_fee.deducted_from(amount, scale) if self.expected_fee else amount), comparable

    def allowed(self, expected: Ints, scale: int) -> tuple[Ints, Ints]:
        """The lowest and highest target amount."""
        return self.slack.around(expected, scale) if self.slack else (expected, expected)

    def fits(self, expected: Ints, amount: Ints, scale: int) -> Mask:
        if not self.slack:
            return amount == expected
        lowest, highest = self.allowed(expected, scale)
        return (amount >= lowest) & (amount <= highest)

    def why_amounts_differ(self, sources: pl.DataFrame, targets: pl.DataFrame) -> str | None:
        rows, scale = pl.concat([side["amount", "currency", "date"] for side in (sources, targets)]), _scale(sources)
        currency = rows["currency"].cast(CURRENCY).to_physical().fill_null(0).to_numpy()
        amount, day = rows["amount"].to_physical().cast(pl.Int64).to_numpy(), rows["date"].to_physical().to_numpy()
        expected, comparable = self.expected(amount, day, currency, np.full_like(currency, currency[-1]), scale)
        if not comparable.all():
            currencies = " and ".join(rows["currency"].unique(maintain_order=True))
            return f"no rate between {currencies}" if self.exchange else f"currencies differ: {currencies}"
        wanted, found = sum(expected[: sources.height].tolist()), sum(amount[sources.height :].tolist())
        if wanted == found or (
            max(abs(wanted), abs(found)) < 2**63 and self.fits(np.array([wanted]), np.array([found]), scale)
        ):
            return None
        what = "amounts differ" if rows.height == 2 else "totals differ"
        gap = "+" * (found > wanted) + format_value(Decimal(found - wanted).scaleb(-scale))
        after = " after the fee" if self.expected_fee else " after conversion" if self.exchange else ""
        return f"{what} by {gap}{after}{', beyond the tolerance' if self.slack else ''}"


def _scale(rows: pl.DataFrame) -> int:
    dtype = rows["amount"].dtype
    assert isinstance(dtype, pl.Decimal)
    return dtype.scale
