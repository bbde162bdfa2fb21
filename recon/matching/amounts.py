"""What amount a target row is expected to have, and how far from it it may be. All of it is exact."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from fractions import Fraction
from math import ceil, floor
from typing import Any

import numpy as np

from recon.batch.arrays import Ints
from recon.errors import ReconError
from recon.options import build_options, validate_options
from recon.schema import MAX_AMOUNT, MAX_DECIMALS

Number = int | float | Decimal | str
Limits = Number | tuple[Number, Number]

_PERCENT_DECIMALS = 6


def number(value: Number, option: str) -> Decimal:
    """A float is taken as it prints: 0.1 is one tenth."""
    try:
        if (exact := Decimal(str(value))).is_finite() and -40 < exact.adjusted() < 40:
            return exact
    except InvalidOperation:
        pass
    raise ReconError(f"{option} takes a number, not {value!r}.")


def _fraction(percent: Number, option: str) -> Fraction:
    exact = Fraction(number(percent, option))
    if abs(exact) > 100 or (exact * 10**_PERCENT_DECIMALS).denominator != 1:
        raise ReconError(f"{option} must be at most 100, with up to {_PERCENT_DECIMALS} decimals, not {percent}.")
    return exact / 100


def share(size: Ints, part: Fraction, plus: Fraction = Fraction(0)) -> Ints:
    """`size * part + plus`, rounded down. Splitting `size` first keeps every product within Int64."""
    whole, rest = np.divmod(size, part.denominator)
    rest_share = rest * (part.numerator * plus.denominator) + plus.numerator * part.denominator
    return whole * part.numerator + rest_share // (part.denominator * plus.denominator)


def capped_sum(amount: Ints, change: Ints | int) -> Ints:
    """Stops at the largest amount instead of wrapping."""
    return np.clip(amount, -MAX_AMOUNT - np.minimum(change, 0), MAX_AMOUNT - np.maximum(change, 0)) + change


def _capped(units: int) -> int:
    return max(-MAX_AMOUNT, min(units, MAX_AMOUNT))


@dataclass(frozen=True)
class Fee:
    """What the target is expected to be short of each source row.

    Args:
        percent: Of the row's size, rounded half up to `digits` decimals.
        fixed: Added for each row.
    """

    percent: Number = 0
    fixed: Number = 0
    digits: int = 2

    def __post_init__(self) -> None:
        validate_options(self)
        if _fraction(self.percent, "percent") < 0 or number(self.fixed, "fixed") < 0:
            raise ReconError("A fee's percent and fixed part cannot be negative.")
        if not 0 <= self.digits <= MAX_DECIMALS:
            raise ReconError(f"digits must be from 0 to {MAX_DECIMALS}, not {self.digits}.")

    @classmethod
    def of(cls, option: "Fee | Mapping[str, Any] | None") -> "Fee | None":
        return build_options(cls, dict(option), "fee") if isinstance(option, Mapping) else option

    def deducted_from(self, amount: Ints, scale: int) -> Ints:
        coin, part = 10 ** max(scale - self.digits, 0), _fraction(self.percent, "percent")
        units = share(np.abs(amount), part, plus=Fraction(1, 2) if coin == 1 else Fraction(0))
        rounded = capped_sum(units, coin // 2) // coin * coin
        fixed = _capped(round(Fraction(number(self.fixed, "fixed")) * 10**scale))
        return capped_sum(capped_sum(amount, -rounded), -fixed)


@dataclass(frozen=True)
class Tolerance:
    """Bounds on target minus expected amount. Where both kinds are given, both must hold."""

    absolute: tuple[Fraction, Fraction] | None
    relative: tuple[Fraction, Fraction] | None

    @classmethod
    def of(cls, tolerance: Limits | None, percent: Limits | None) -> "Tolerance | None":
        if tolerance is None and percent is None:
            return None
        absolute = None if tolerance in (None, "any") else _limits(tolerance, "tolerance", number)
        return cls(absolute, None if percent is None else _limits(percent, "percent", _fraction))

    def around(self, expected: Ints, scale: int) -> tuple[Ints, Ints]:
        """The lowest and highest amount allowed."""
        lowest, highest = np.full(len(expected), -MAX_AMOUNT), np.full(len(expected), MAX_AMOUNT)
        if self.absolute:
            below, above = (limit * 10**scale for limit in self.absolute)
            lowest, highest = capped_sum(expected, _capped(ceil(below))), capped_sum(expected, _capped(floor(above)))
        if self.relative:
            size, (below, above) = np.abs(expected), self.relative
            lowest = np.maximum(lowest, capped_sum(expected, -share(size, -below)))
            highest = np.minimum(highest, capped_sum(expected, share(size, above)))
        return lowest, highest


def _limits(given: Any, option: str, read: Any) -> tuple[Fraction, Fraction]:
    if isinstance(given, Sequence) and not isinstance(given, str):
        low, high = (Fraction(read(limit, option)) for limit in given)
    else:
        low, high = -Fraction(read(given, option)), Fraction(read(given, option))
    if low > high:
        raise ReconError(
            f"{option} must be 0 or more, or a pair (lowest, highest) of target minus source, not {given}."
        )
    return low, high
