"""What amount a target row is expected to have, and how far from it it may be: fees, tolerances and exchange rates.

Amounts are whole **units** of 10^-scale in Int64, so at the usual scale of 4, 19.99 is 199,900. All arithmetic is on
integers and fractions, and nothing wraps.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal, InvalidOperation
from fractions import Fraction
from math import ceil, floor
from typing import Annotated, Any

import numpy as np
import polars as pl
from annotated_types import Interval

from recon.batch.arrays import Ints, Mask
from recon.errors import ReconError
from recon.options import build_options, check_keys, validate_options
from recon.schema import CURRENCY, MAX_AMOUNT, MAX_DECIMALS

Number = int | float | Decimal | str
Limits = Number | tuple[Number, Number]
RateTable = pl.DataFrame | pl.LazyFrame | Sequence[Mapping[str, Any]]

MAX_SAFE_AMOUNT = 2**62 - 1  # Any two amounts up to this size can be added or subtracted in Int64.
_MAX_PERCENT_DECIMALS = 6
_MAX_RATE = 5 * 10**6  # This keeps an amount times a rate within Int128.
_RATE_ONE = 10**12  # Rates are held as whole numbers, to 12 decimals.
_RATE_COLUMNS = ("base", "quote", "rate", "date")
_BEFORE_ALL_DAYS = -(2**31)  # The day from which a rate without a date counts.


def parse_number(value: Number, option: str) -> Decimal:
    """Read an option as an exact number. A float is taken as it prints, so 0.1 is one tenth."""
    try:
        exact = Decimal(str(value))
        if exact.is_finite() and -40 < exact.adjusted() < 40:
            return exact
    except InvalidOperation:
        pass
    raise ReconError(f"{option} takes a number, not {value!r}.")


def _parse_percent(percent: Number, option: str) -> Fraction:
    """Read a percentage as a fraction of 1."""
    exact = Fraction(parse_number(percent, option))
    if abs(exact) > 100 or (exact * 10**_MAX_PERCENT_DECIMALS).denominator != 1:
        raise ReconError(f"{option} must be at most 100, with up to {_MAX_PERCENT_DECIMALS} decimals, not {percent}.")
    return exact / 100


def _fraction_of(size: Ints, fraction: Fraction, plus: Fraction = Fraction(0)) -> Ints:
    """Return `size * fraction + plus`, rounded down. Dividing `size` first keeps every product within Int64."""
    whole, rest = np.divmod(size, fraction.denominator)
    rest_numerator = rest * (fraction.numerator * plus.denominator) + plus.numerator * fraction.denominator
    return whole * fraction.numerator + rest_numerator // (fraction.denominator * plus.denominator)


def saturating_add(amount: Ints, change: Ints | int) -> Ints:
    """Add, but stop at the largest amount of either sign instead of wrapping."""
    return np.clip(amount, -MAX_AMOUNT - np.minimum(change, 0), MAX_AMOUNT - np.maximum(change, 0)) + change


def _saturate(units: int) -> int:
    return max(-MAX_AMOUNT, min(units, MAX_AMOUNT))


@dataclass(frozen=True)
class Fee:
    """What the target is expected to be short of each source row.

    Args:
        percent: Of the row's size, rounded half up to `digits` decimals.
        fixed: Added for each row.
        digits: The decimals that the percentage is rounded to.

    Either may be an expression over the source's columns, and a rule's `fee` may be one expression for the whole fee.
    """

    percent: Number | pl.Expr = 0
    fixed: Number | pl.Expr = 0
    digits: Annotated[int, Interval(ge=0, le=MAX_DECIMALS)] = 2

    def __post_init__(self) -> None:
        validate_options(self)
        percent, fixed = (0 if isinstance(part, pl.Expr) else part for part in (self.percent, self.fixed))
        if _parse_percent(percent, "percent") < 0 or parse_number(fixed, "fixed") < 0:
            raise ReconError("A fee's percent and fixed part cannot be negative.")

    @classmethod
    def of(cls, option: "Fee | Mapping[str, Any] | pl.Expr | None") -> "Fee | None":
        if isinstance(option, pl.Expr):
            return cls(fixed=option)
        return build_options(cls, dict(option), "fee") if isinstance(option, Mapping) else option

    @property
    def has_expression(self) -> bool:
        return isinstance(self.percent, pl.Expr) or isinstance(self.fixed, pl.Expr)

    def deduct_from(self, amount: Ints, scale: int) -> Ints:
        """Return the amounts less their fees. A fee lowers an amount of either sign.

        At 2.9% and 0.30, the fee on 19.99 is 0.58 + 0.30. So 19.99 becomes 19.11, and -19.99 becomes -20.87.
        """
        assert not isinstance(self.percent, pl.Expr), "`FeeFormula` works out expressions."
        assert not isinstance(self.fixed, pl.Expr)
        size, fraction = np.abs(amount), _parse_percent(self.percent, "percent")
        step = 10 ** max(scale - self.digits, 0)  # The units that the fee is rounded to.
        if step == 1:
            variable = _fraction_of(size, fraction, plus=Fraction(1, 2))
        else:
            variable = saturating_add(_fraction_of(size, fraction), step // 2) // step * step
        fixed = _saturate(round(Fraction(parse_number(self.fixed, "fixed")) * 10**scale))
        return saturating_add(saturating_add(amount, -variable), -fixed)


@dataclass(frozen=True)
class Tolerance:
    """The lowest and highest deviation allowed. Where both kinds of bound are given, both must hold.

    With neither, as for `tolerance="any"`, every amount is allowed.
    """

    absolute: tuple[Fraction, Fraction] | None
    relative: tuple[Fraction, Fraction] | None  # As fractions of the expected amount's size.

    @classmethod
    def of(cls, tolerance: Limits | None, percent: Limits | None) -> "Tolerance | None":
        if tolerance is None and percent is None:
            return None
        absolute = None if tolerance in (None, "any") else _parse_limits(tolerance, "tolerance", parse_number)
        relative = None if percent is None else _parse_limits(percent, "percent", _parse_percent)
        return cls(absolute, relative)

    @property
    def allows_any(self) -> bool:
        return self.absolute is None and self.relative is None

    def around(self, expected: Ints, scale: int) -> tuple[Ints, Ints]:
        """Return the lowest and highest amount allowed. A bound that falls between two units is rounded inwards."""
        lowest, highest = np.full(len(expected), -MAX_AMOUNT), np.full(len(expected), MAX_AMOUNT)
        if self.absolute:
            below, above = self.absolute
            lowest = saturating_add(expected, _saturate(ceil(below * 10**scale)))
            highest = saturating_add(expected, _saturate(floor(above * 10**scale)))
        if self.relative:
            below, above = self.relative
            size = np.abs(expected)
            lowest = np.maximum(lowest, saturating_add(expected, -_fraction_of(size, -below)))
            highest = np.minimum(highest, saturating_add(expected, _fraction_of(size, above)))
        return lowest, highest


def _parse_limits(
    given: Any, option: str, parse: Callable[[Any, str], Decimal | Fraction]
) -> tuple[Fraction, Fraction]:
    """Read a pair as (lowest, highest), and a single number as that much either way."""
    if isinstance(given, Sequence) and not isinstance(given, str):
        lowest, highest = (Fraction(parse(limit, option)) for limit in given)
    else:
        highest = Fraction(parse(given, option))
        lowest = -highest
    if lowest > highest:
        raise ReconError(
            f"{option} must be 0 or more, or a pair (lowest, highest) of target minus source, not {given}."
        )
    return lowest, highest


@dataclass(frozen=True, eq=False)
class Rates:
    """The exchange rates that the user gave.

    Args:
        rows: Each has `base`, `quote`, `rate` and perhaps `date`, as text. From that day, 1 base buys `rate` quote.
        ratios: The same as `base`, `quote`, `day`, `times` and `over`, in both directions. Keeping a rate as a ratio
            of whole numbers makes its inverse exact.
    """

    rows: list[dict[str, str]]
    ratios: pl.DataFrame

    @classmethod
    def of(cls, table: RateTable) -> "Rates":
        if isinstance(table, pl.DataFrame | pl.LazyFrame):
            columns = [pl.selectors.matches(f"(?i)^\\s*{name}\\s*$").alias(name) for name in _RATE_COLUMNS]
            table = table.lazy().select(columns).collect().to_dicts()
        rows = [_parse_rate_row(row) for row in table]
        return cls(rows, _ratios_of(rows))

    def convert(self, amount: Ints, day: Ints, currency: Ints, into: Ints) -> tuple[Ints, Mask]:
        """Convert amounts at the latest rate on or before their day, rounding half away from zero.

        Also returns where that was possible. An amount that is in the right currency already needs no rate.
        """
        converted, has_rate = amount.copy(), currency == into
        foreign = np.flatnonzero(~has_rate)
        if not len(foreign) or self.ratios.is_empty():
            return converted, has_rate

        # This is an as-of join: take the last rate that sorts no later, and check that it is for the same currencies.
        base, quote = (self.ratios[name].cast(CURRENCY).to_physical().to_numpy() for name in ("base", "quote"))
        known = _pack_currencies_and_day(base, quote, self.ratios["day"].to_numpy())
        wanted = _pack_currencies_and_day(currency[foreign], into[foreign], day[foreign])
        order = np.argsort(known)
        place = np.searchsorted(known[order], wanted, side="right") - 1
        is_found = (place >= 0) & (known[order[place]] >> 32 == wanted >> 32)

        size, over = pl.lit(pl.Series(np.abs(amount[foreign]))).cast(pl.Int128), pl.col("over").cast(pl.Int128)
        rounded = (size * pl.col("times") * 2 + over) // (over * 2)
        sizes = self.ratios[order[place]].select(rounded.cast(pl.Int64, strict=False)).to_series()
        has_rate[foreign] = is_found & sizes.is_not_null().to_numpy()  # A result beyond Int64 matches nothing.
        converted[foreign] = sizes.fill_null(0).to_numpy() * np.sign(amount[foreign])
        return converted, has_rate


def _parse_rate_row(row: Mapping[str, Any]) -> dict[str, str]:
    check_keys(row, _RATE_COLUMNS, "rates")
    if any(row.get(name) is None for name in ("base", "quote", "rate")):
        raise ReconError(f"Each of the rates needs base, quote and rate; one has {dict(row)}.")
    rate = parse_number(row["rate"], "rate")
    if not 1 <= rate * _RATE_ONE <= _MAX_RATE * _RATE_ONE:
        raise ReconError(f"A rate must be above 0 and at most {_MAX_RATE:,}, not {rate}.")
    parsed = {"base": str(row["base"]).strip().upper(), "quote": str(row["quote"]).strip().upper(), "rate": str(rate)}
    if row.get("date") is not None:
        try:
            parsed["date"] = date.fromisoformat(str(row["date"])[:10]).isoformat()
        except ValueError:
            raise ReconError(f"A rate's date must be YYYY-MM-DD, not {row['date']!r}.") from None
    return parsed


def _ratios_of(rows: list[dict[str, str]]) -> pl.DataFrame:
    """List each rate as a ratio, and its inverse too unless that direction has a rate of its own for the day."""
    rates: dict[tuple[str, str, int], int] = {}
    for row in rows:
        day = (date.fromisoformat(row["date"]) - date(1970, 1, 1)).days if "date" in row else _BEFORE_ALL_DAYS
        rate = round(Decimal(row["rate"]) * _RATE_ONE)
        if rates.setdefault((row["base"], row["quote"], day), rate) != rate:
            raise ReconError(f"rates has two different rates for {row['base']}/{row['quote']} on one date.")
    ratios = []
    for (base, quote, day), rate in rates.items():
        ratios.append((base, quote, day, rate, _RATE_ONE))
        if (quote, base, day) not in rates:
            ratios.append((quote, base, day, _RATE_ONE, rate))
    schema = {"base": pl.String, "quote": pl.String, "day": pl.Int32, "times": pl.Int64, "over": pl.Int64}
    return pl.DataFrame(ratios, schema=schema, orient="row")


def _pack_currencies_and_day(base: Ints, quote: Ints, day: Ints) -> Ints:
    """Return numbers that sort by the pair of currencies, in their upper 32 bits, and then by day."""
    days_since = (day - np.int64(_BEFORE_ALL_DAYS)).view(np.uint64)
    return (base.astype(np.uint64) << 48) | (quote.astype(np.uint64) << 32) | days_since
