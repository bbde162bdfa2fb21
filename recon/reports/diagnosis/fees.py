"""Fits a fee, a percentage plus a fixed part, to a sample of couples. Amounts are floats in units of the scale."""

import math
from dataclasses import dataclass, replace
from decimal import Decimal

import numpy as np
import polars as pl
from numpy.typing import NDArray
from polars import col

from recon.display import format_value
from recon.reports.diagnosis.breaks import Finding
from recon.reports.diagnosis.rules import how_to_add, pair_rule
from recon.reports.subjects import Subject

_RATES_TRIED = 8  # At each of three precisions.
_HIGHEST_RATE = 0.5
_TO_NEAREST, _EITHER_WAY = 0.500001, 0.999999  # How many coins rounding can move a fee.

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class FittedFee:
    """What the target is short by: `rate` of the source's size, plus `fixed`, rounded to a `coin`."""

    rate: float
    fixed: float
    coin: float
    rounding: float = _TO_NEAREST
    most_over: float = 0  # Where the target is the larger: the greatest excess seen, as a share of the source.

    @property
    def fits(self) -> pl.Expr:
        return (col("source") - col("target") - self.fixed - self.rate * col("source").abs()).abs() <= self._slack

    def fitted(self, size: Floats, short: Floats) -> NDArray[np.bool_]:
        return np.abs(short - self.fixed - self.rate * size) <= self._slack

    @property
    def _slack(self) -> float:
        return self.coin * self.rounding if self.rate else 0

    def finding(self, subject: Subject, name: str, count: int) -> Finding:
        percent = (Decimal(str(self.rate)) * 100).normalize()
        fixed, coin = (Decimal(round(units)).scaleb(-subject.scale).normalize() for units in (self.fixed, self.coin))
        options: dict[str, object]
        if (percent or fixed) > 0:
            digits = -coin.adjusted() if percent and coin.adjusted() != -2 else None
            fee = {"percent": percent or None, "fixed": fixed or None, "digits": digits}
            options = {"fee": {key: value for key, value in fee.items() if value is not None}}
            options |= {"tolerance": coin} if self.rounding == _EITHER_WAY else {}
        elif percent:  # A rule's fee is only ever deducted, so an excess takes a one-sided tolerance.
            options = {"percent": [0, Decimal(min(math.ceil(self.most_over * 200), 200)) / 2]}
        else:
            options = {"tolerance": [-fixed, -fixed]}
        parts = [f"{abs(percent):f}%"] * bool(percent) + [format_value(abs(fixed) + Decimal("0.00"))] * bool(fixed)
        message = (
            f"In {count:,} pairs the target is {'less' if 'fee' in options else 'more'} than the source by "
            f"{' plus '.join(parts)}, like a fee. {how_to_add(subject)}"
        )
        cause = "percentage_fee" if percent else "constant_fee"
        return Finding(cause=cause, count=count, message=message, setting=pair_rule(subject, name, **options))


def likeliest_fee(couples: pl.DataFrame, scale: int, fewest: float) -> FittedFee | None:
    """The fee that most of the couples show, if at least `fewest` do."""
    if couples.height < fewest:
        return None
    ordered = couples.select(size=col("source").abs(), short=col("source") - col("target")).sort("size", "short")
    size, short = ordered["size"].to_numpy(), ordered["short"].to_numpy()
    coins = (10.0**digits for digits in (scale, scale - 2, scale - 3) if digits >= 0)
    coin = next((coin for coin in coins if np.mean((short % coin == 0) & (size % coin == 0)) > 0.9), 1.0)

    fees = [FittedFee(0, fixed, coin) for fixed in _commonest(short, 1)]
    for rate in _rates(size, short):
        fixed_parts = sorted(_commonest(np.round((short - rate * size) / coin), 2), key=lambda coins: coins % 5)
        fees += [FittedFee(rate, coins * coin, coin) for coins in fixed_parts if coins * rate >= 0]
    fees += [replace(fee, rounding=_EITHER_WAY) for fee in fees[1:]]
    # The plainest come first, and another must fit clearly more to be preferred.
    fitted = np.array([fee.fitted(size, short).sum() for fee in fees])
    best = int(np.argmax(fitted >= 0.97 * fitted.max()))
    if fitted[best] < fewest:
        return None
    seen = fees[best].fitted(size, short) & (size > 0)
    return replace(fees[best], most_over=float(np.max(-short[seen] / size[seen], initial=0)))


def _rates(size: Floats, short: Floats) -> list[float]:
    """The commonest slopes between a small payment and a large one, in ever finer steps."""
    half = len(size) // 2
    rise, run = (np.append(values[-half:] - values[:half], values[-half:]) for values in (short, size))
    slopes = rise[run > 0] / run[run > 0]
    rates = (rate for decimals in (3, 4, 5) for rate in _commonest(slopes.round(decimals), _RATES_TRIED))
    return [rate for rate in dict.fromkeys(rates) if 0 < abs(rate) <= _HIGHEST_RATE]


def _commonest(values: Floats, count: int) -> list[float]:
    distinct, counts = np.unique(values, return_counts=True)
    return distinct[np.argsort(-counts, kind="stable")[:count]].tolist()
