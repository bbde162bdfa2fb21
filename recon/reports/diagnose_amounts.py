"""Looks for the causes of amounts that differ: a flipped sign, cents against units, and fees.

Amounts are floats here, in units of the scale. They only pick a cause, and no money is reported from them.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial

import numpy as np
import polars as pl
from numpy.typing import NDArray
from polars import col

from recon.display import format_value
from recon.reports.findings import Breaks, Finding, format_pair_rule, rules_in_use, sample_rows, say_where_rule_goes
from recon.results.tables import Tables
from recon.schema import OTHER_SIDE, SIDES, Side

_MINOR_DIGITS = (2, 3)
_FEE_RULE_NAMES = ("fee", "second_fee", "third_fee")  # No more fees than these are looked for.
_MIN_FRACTION_WITH_FEE = 1 / 3  # What fewer of the mismatches show is one of many odd differences, and no fee.
_MAX_RATES_TRIED = 8  # This many are tried at each of three precisions.
_MAX_RATE = 0.5
# Rounding moves a fee by up to half a coin if it goes to the nearest, and by under one if it goes up or down.
_TO_NEAREST, _UP_OR_DOWN = 0.500001, 0.999999

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class _Guess:
    """A cause that a sample suggests, and that is yet to be counted on all rows."""

    fits: pl.Expr  # This is true of a pair whose `source` and `target` amounts show the cause.
    describe: Callable[[int], Finding]  # It takes the number of such pairs.


def find_amount_causes(breaks: Breaks) -> list[Finding]:
    return _find_among_mismatches(breaks) or _find_among_missing_rows(breaks)


def _find_among_mismatches(breaks: Breaks) -> list[Finding]:
    mismatches = breaks.rows_by_type["amount_mismatch"] // 2
    if not breaks.are_many(mismatches):
        return []
    pairs = _select_pairs(breaks)
    guesses = list(_guess_causes(breaks, sample_rows(pairs, mismatches).collect()))
    if not guesses:
        return []
    counts = _count_fits(pairs, guesses)
    return [guess.describe(count) for guess, count in zip(guesses, counts, strict=True) if breaks.are_many(count)]


def _find_among_missing_rows(breaks: Breaks) -> list[Finding]:
    """Find a wrong sign or unit in books without shared references, where it leaves both sides' rows missing."""
    source_rows, target_rows = breaks.missing_rows
    max_pairs = min(source_rows, target_rows)
    has_similar_rule = any(rule["kind"] == "similar" for rule in rules_in_use(breaks.tables))
    if not has_similar_rule or not breaks.are_many(max_pairs):
        return []
    sample = sample_rows(breaks.of_type("missing_in_target", ["row", "amount", "currency"]), source_rows)
    sources = sample.select("currency", _as_units("amount")).collect()
    targets = breaks.of_type("missing_in_source", ["amount", "currency"]).select("currency", _as_units("amount"))
    target_amounts = targets.unique().collect()

    def estimate_pairs(new_amount: pl.Expr) -> int:
        changed = sources.with_columns(amount=new_amount)
        partnered = changed.join(target_amounts, on=["currency", "amount"], how="semi", nulls_equal=True)
        return min(partnered.height * source_rows // max(sources.height, 1), target_rows)

    amount = col("amount")
    findings = [_describe_flipped_sign(breaks, estimate_pairs(-amount))]
    for digits in _MINOR_DIGITS:
        findings.append(_describe_minor_units(breaks, "source", digits, estimate_pairs(amount / 10.0**digits)))
        findings.append(_describe_minor_units(breaks, "target", digits, estimate_pairs(amount * 10.0**digits)))
    best = max(findings, key=lambda finding: finding["count"])
    if not breaks.are_many(best["count"]) or 2 * best["count"] < max_pairs:
        return []
    # In large books, amounts also agree by chance. The amounts as they stand show how often.
    if 2 * estimate_pairs(amount) > best["count"]:
        return []
    best["message"] += " The count is an estimate, from amounts alone."
    return [best]


def _as_units(name: str) -> pl.Expr:
    return col(name).to_physical().cast(pl.Float64)


def _select_pairs(breaks: Breaks) -> pl.LazyFrame:
    """Give each mismatch's `source` and `target` amounts. One of its rows has the difference, so no join is needed."""
    rows = breaks.of_type("amount_mismatch", ["side", "row", "amount", "difference", "note"])
    rows = rows.filter(col("difference").is_not_null(), col("note").ne_missing("currency_differs"))
    amount, difference = _as_units("amount"), _as_units("difference")
    source = pl.when(col("side") == "source").then(amount).otherwise(amount - difference)
    return rows.select("row", source=source, target=source + difference)


def _count_fits(pairs: pl.LazyFrame, guesses: list[_Guess]) -> tuple[int, ...]:
    return pairs.select(guess.fits.sum().alias(str(number)) for number, guess in enumerate(guesses)).collect().row(0)


def _guess_causes(breaks: Breaks, sample: pl.DataFrame) -> Iterator[_Guess]:
    """Yield the causes that show in a sample of pairs. Each fee is fitted to the pairs that no earlier cause explains.

    source   target   guess
    12.50    -12.50   a flipped sign
    12.50    1250     the target is in minor units
    12.50    -1250    both of those
    12.50    12.20    a fee, if a third of the pairs without another cause show the same one
    """
    source, target = col("source"), col("target")
    unit_guesses = [
        _Guess(
            col(side).abs() == col(OTHER_SIDE[side]).abs() * 10.0**digits,
            partial(_describe_minor_units, breaks, side, digits),
        )
        for side in SIDES
        for digits in _MINOR_DIGITS
    ]
    is_rescaled = pl.any_horizontal(guess.fits for guess in unit_guesses)
    is_flipped = (source * target < 0) & ((source == -target) | is_rescaled)
    guesses = [_Guess(is_flipped, partial(_describe_flipped_sign, breaks)), *unit_guesses]
    for guess, count in zip(guesses, _count_fits(sample.lazy(), guesses), strict=True):
        if count:
            yield guess

    is_unexplained = ~is_flipped & ~is_rescaled
    min_pairs = max(sample.filter(is_unexplained).height * _MIN_FRACTION_WITH_FEE, 3)
    for rule_name in _FEE_RULE_NAMES:
        fee = _fit_fee(sample.filter(is_unexplained), breaks.tables.scale, min_pairs)
        if fee is None:
            return
        yield _Guess(is_unexplained & fee.fits, partial(_describe_fee, breaks.tables, fee, rule_name))
        is_unexplained &= ~fee.fits


# Signs and units.


def _describe_flipped_sign(breaks: Breaks, count: int) -> Finding:
    signs = {side: breaks.tables.feed(side).sign for side in SIDES}
    # If only the source is negated already, the advice is to undo that.
    side: Side = "source" if signs["source"] < signs["target"] else "target"
    message = f"{count:,} pairs have opposite signs on the two sides.{_warn_of_matched_rows(breaks, count)}"
    return Finding(cause="flipped_sign", count=count, message=message, setting=f"[{side}] sign = {-signs[side]}")


def _describe_minor_units(breaks: Breaks, side: Side, digits: int, count: int) -> Finding:
    other = OTHER_SIDE[side]
    message = f"In {count:,} pairs the {side} amount is {10**digits:,} times the {other}'s, like cents against units."
    other_digits = breaks.tables.feed(other).minor_digits
    if other_digits >= digits:
        message += f" If the {other} is not in cents, set its minor_digits to {other_digits - digits} instead."
    message += _warn_of_matched_rows(breaks, count)
    setting = f"[{side}] minor_digits = {breaks.tables.feed(side).minor_digits + digits}"
    return Finding(cause="minor_units", count=count, message=message, setting=setting)


def _warn_of_matched_rows(breaks: Breaks, count: int) -> str:
    """Warn that a feed's setting changes all its rows, unless next to none of them are matched now."""
    matched = breaks.matched_rows
    if matched * 10 < count:
        return ""
    return f" The setting would also change {matched:,} matched rows; to mend only some, give amount an expression."


# Fees.


@dataclass(frozen=True)
class _FittedFee:
    """The target falls short by `rate` of the source's size plus `fixed`, rounded to a `coin` such as a cent.

    Where the target is the larger, `rate` and `fixed` are negative.
    """

    rate: float
    fixed: float
    coin: float
    rounding: float = _TO_NEAREST
    max_excess: float = 0  # This is the most by which a target was seen to exceed its source, as a fraction of it.

    @property
    def fits(self) -> pl.Expr:
        shortfall = col("source") - col("target")
        return (shortfall - self.fixed - self.rate * col("source").abs()).abs() <= self._tolerance

    def fits_sample(self, sizes: Floats, shortfalls: Floats) -> NDArray[np.bool_]:
        """Do what `fits` does in NumPy, where trying a hundred fees on a sample takes no time."""
        return np.abs(shortfalls - self.fixed - self.rate * sizes) <= self._tolerance

    @property
    def _tolerance(self) -> float:
        return self.coin * self.rounding if self.rate else 0


def _fit_fee(pairs: pl.DataFrame, scale: int, min_pairs: float) -> _FittedFee | None:
    """Return the fee that most of the pairs show, if at least `min_pairs` do.

    A fee is a line through the points (size, shortfall). Its slope is read off between small and large payments, and
    its fixed part is the commonest remainder. These pairs give 2.9% plus 0.30:

        size     shortfall   slope from two rows up   shortfall less 2.9%
        10.00    0.59                                 0.30
        20.00    0.88                                 0.30
        100.00   3.20        2.61 / 90 = 0.029        0.30
        200.00   6.10        5.22 / 180 = 0.029       0.30
    """
    if pairs.height < min_pairs:
        return None
    points = pairs.select(size=col("source").abs(), shortfall=col("source") - col("target")).sort("size", "shortfall")
    sizes, shortfalls = points["size"].to_numpy(), points["shortfall"].to_numpy()
    fees = _list_possible_fees(sizes, shortfalls, _guess_coin(sizes, shortfalls, scale))
    counts = np.array([fee.fits_sample(sizes, shortfalls).sum() for fee in fees])
    # The plainest fees come first, and a later one must fit clearly more pairs to be preferred.
    best = int(np.argmax(counts >= 0.97 * counts.max()))
    if counts[best] < min_pairs:
        return None
    fitting = fees[best].fits_sample(sizes, shortfalls) & (sizes > 0)
    return replace(fees[best], max_excess=float(np.max(-shortfalls[fitting] / sizes[fitting], initial=0)))


def _guess_coin(sizes: Floats, shortfalls: Floats, scale: int) -> float:
    """Return the largest of 1, 0.01 and 0.001 that divides nearly all the amounts, in units of the scale."""
    for decimals in (0, 2, 3):
        coin = 10.0 ** (scale - decimals)
        if decimals <= scale and np.mean((shortfalls % coin == 0) & (sizes % coin == 0)) > 0.9:
            return coin
    return 1.0


def _list_possible_fees(sizes: Floats, shortfalls: Floats, coin: float) -> list[_FittedFee]:
    """List the fees worth trying, the plainest first: a flat one, percentages, and those with looser rounding."""
    flat = _FittedFee(0, _find_commonest(shortfalls, 1)[0], coin)
    percentages = []
    for rate in _guess_rates(sizes, shortfalls):
        fixed_coins = _find_commonest(np.round((shortfalls - rate * sizes) / coin), 2)
        for coins in sorted(fixed_coins, key=lambda coins: coins % 5):  # A tariff is likelier to say 0.30 than 0.29.
            if coins * rate >= 0:
                percentages.append(_FittedFee(rate, coins * coin, coin))
    return [flat, *percentages, *(replace(fee, rounding=_UP_OR_DOWN) for fee in percentages)]


def _guess_rates(sizes: Floats, shortfalls: Floats) -> list[float]:
    """Return the commonest slopes up to a large payment, from a small one and from zero, in ever finer steps."""
    half = len(sizes) // 2
    rise = np.append(shortfalls[-half:] - shortfalls[:half], shortfalls[-half:])
    run = np.append(sizes[-half:] - sizes[:half], sizes[-half:])
    slopes = rise[run > 0] / run[run > 0]
    rates = [rate for decimals in (3, 4, 5) for rate in _find_commonest(slopes.round(decimals), _MAX_RATES_TRIED)]
    return [rate for rate in dict.fromkeys(rates) if 0 < abs(rate) <= _MAX_RATE]


def _find_commonest(values: Floats, count: int) -> list[float]:
    distinct, counts = np.unique(values, return_counts=True)
    return distinct[np.argsort(-counts, kind="stable")[:count]].tolist()


def _describe_fee(tables: Tables, fee: _FittedFee, rule_name: str, count: int) -> Finding:
    """Describe a fee, with the rule that absorbs it. A rule's `fee` is only deducted, so an excess takes a tolerance.

    the target is          the rule's options
    2.9% plus 0.30 less    fee = { percent = 2.9, fixed = 0.3 }
    2% more                percent = [0, 2], or the next half percent that covers the rounding
    5.00 more              tolerance = [5, 5]
    """
    percent = (Decimal(str(fee.rate)) * 100).normalize()
    fixed = Decimal(round(fee.fixed)).scaleb(-tables.scale).normalize()
    coin = Decimal(round(fee.coin)).scaleb(-tables.scale).normalize()
    is_deducted = (percent or fixed) > 0

    options: dict[str, object]
    if is_deducted:
        terms: dict[str, object] = {name: part for name, part in (("percent", percent), ("fixed", fixed)) if part}
        digits = -coin.adjusted()
        if percent and digits != 2:
            terms["digits"] = digits
        options = {"fee": terms}
        if fee.rounding == _UP_OR_DOWN:
            options["tolerance"] = coin
    elif percent:
        half_percents = min(math.ceil(fee.max_excess * 200), 200)
        options = {"percent": [0, Decimal(half_percents) / 2]}
    else:
        options = {"tolerance": [-fixed, -fixed]}

    parts = []
    if percent:
        parts.append(f"{abs(percent):f}%")
    if fixed:
        parts.append(format_value(abs(fixed) + Decimal("0.00")))
    message = (
        f"In {count:,} pairs the target is {'less' if is_deducted else 'more'} than the source by "
        f"{' plus '.join(parts)}, like a fee. {say_where_rule_goes(tables)}"
    )
    cause = "percentage_fee" if percent else "constant_fee"
    return Finding(cause=cause, count=count, message=message, setting=format_pair_rule(tables, rule_name, options))
