"""Causes of amount mismatches: a flipped sign, cents against units, and fees.

Amounts are floats here, in units of the scale. They only pick a cause; no money is reported from them.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import polars as pl
from polars import col

from recon.reports.diagnosis.breaks import Breaks, Finding, sampled
from recon.reports.diagnosis.fees import likeliest_fee
from recon.schema import SIDES, Side

_MINOR_DIGITS = (2, 3)
_FEE_RULES = ("fee", "second_fee", "third_fee")  # No more are looked for.
_SHARE_OF_MISMATCHES = 1 / 3  # Less than this is one of many odd differences, not a fee.

source, target = col("source"), col("target")


@dataclass(frozen=True)
class Guess:
    fits: pl.Expr
    finding: Callable[[int], Finding]  # From the count.


def amount_causes(breaks: Breaks) -> list[Finding]:
    count = breaks.rows["amount_mismatch"] // 2
    if not breaks.are_many(count):
        return []
    couples = _couples(breaks)
    sample = sampled(couples, count).collect()
    guesses = list(_guesses(breaks, sample))
    if not guesses:
        return []
    tallies = [guess.fits.sum().alias(str(number)) for number, guess in enumerate(guesses)]
    counts = couples.select(tallies).collect().row(0)
    return [guess.finding(count) for guess, count in zip(guesses, counts, strict=True) if breaks.are_many(count)]


def unpaired_amount_causes(breaks: Breaks) -> list[Finding]:
    """Without shared references, a wrong sign or unit leaves no mismatches: the rows are just missing on both sides."""
    setup, missing = breaks.subject.setup, [breaks.rows["missing_in_target"], breaks.rows["missing_in_source"]]
    if not setup or not any(rule["kind"] == "similar" for rule in setup.rules) or not breaks.are_many(min(missing)):
        return []
    amount = col("amount").to_physical().cast(pl.Float64)
    sample = sampled(breaks.of_type("missing_in_target", "row", "amount", "currency"), missing[0])
    ours = sample.select("currency", amount).collect()
    theirs = breaks.of_type("missing_in_source", "amount", "currency").select("currency", amount).unique().collect()

    def partnered(changed: pl.Expr) -> int:
        rows = ours.with_columns(amount=changed).join(theirs, on=["currency", "amount"], how="semi", nulls_equal=True)
        return min(rows.height * missing[0] // max(ours.height, 1), missing[1])

    changes = [(-col("amount"), partial(_flipped_sign, breaks))]
    for digits in _MINOR_DIGITS:
        changes.append((col("amount") / 10.0**digits, partial(_minor_units, breaks, "source", digits)))
        changes.append((col("amount") * 10.0**digits, partial(_minor_units, breaks, "target", digits)))
    count, finding = max(((partnered(changed), finding) for changed, finding in changes), key=lambda pair: pair[0])
    # In large books, amounts also agree by chance. As they stand, they show how often.
    if not breaks.are_many(count) or 2 * count < min(missing) or 2 * partnered(col("amount")) > count:
        return []
    found = finding(count)
    found["message"] += " The count is an estimate, from amounts alone."
    return [found]


def _couples(breaks: Breaks) -> pl.LazyFrame:
    """Both amounts of each mismatch. One of its rows holds the difference, so no join is needed."""
    rows = breaks.of_type("amount_mismatch", "side", "row", "amount", "difference", "note")
    rows = rows.filter(col("difference").is_not_null(), col("note").ne_missing("currency_differs"))
    amount, difference = (col(name).to_physical().cast(pl.Float64) for name in ("amount", "difference"))
    of_source = pl.when(col("side") == "source").then(amount).otherwise(amount - difference)
    return rows.select("row", source=of_source, target=of_source + difference)


def _guesses(breaks: Breaks, sample: pl.DataFrame) -> Iterator[Guess]:
    sizes = {(side, digits): _is_in_minor_units(side, digits) for side in SIDES for digits in _MINOR_DIGITS}
    is_rescaled = pl.any_horizontal(*sizes.values())
    is_flipped = (source * target < 0) & ((source == -target) | is_rescaled)
    plain = [Guess(is_flipped, partial(_flipped_sign, breaks))]
    plain += [Guess(fits, partial(_minor_units, breaks, *size)) for size, fits in sizes.items()]
    seen = sample.select(guess.fits.any().alias(str(number)) for number, guess in enumerate(plain)).row(0)
    yield from (guess for guess, is_seen in zip(plain, seen, strict=True) if is_seen)

    is_left = ~is_flipped & ~is_rescaled
    fewest = max(sample.filter(is_left).height * _SHARE_OF_MISMATCHES, 3)
    for name in _FEE_RULES:
        fee = likeliest_fee(sample.filter(is_left), breaks.subject.scale, fewest)
        if fee is None:
            return
        yield Guess(is_left & fee.fits, partial(fee.finding, breaks.subject, name))
        is_left &= ~fee.fits


def _is_in_minor_units(side: Side, digits: int) -> pl.Expr:
    large, small = (source, target) if side == "source" else (target, source)
    return large.abs() == small.abs() * 10.0**digits


def _flipped_sign(breaks: Breaks, count: int) -> Finding:
    subject = breaks.subject
    side: Side = "source" if subject.feed("source").sign < subject.feed("target").sign else "target"
    message = f"{count:,} pairs have opposite signs on the two sides.{_only_some(breaks, count)}"
    setting = f"[{side}] sign = {-subject.feed(side).sign}"
    return Finding(cause="flipped_sign", count=count, message=message, setting=setting)


def _minor_units(breaks: Breaks, side: Side, digits: int, count: int) -> Finding:
    other = SIDES[side == "source"]
    message = f"In {count:,} pairs the {side} amount is {10**digits:,} times the {other}'s, like cents against units."
    if (set_already := breaks.subject.feed(other).minor_digits) >= digits:
        message += f" If the {other} is not in cents, set its minor_digits to {set_already - digits} instead."
    setting = f"[{side}] minor_digits = {breaks.subject.feed(side).minor_digits + digits}"
    return Finding(cause="minor_units", count=count, message=message + _only_some(breaks, count), setting=setting)


def _only_some(breaks: Breaks, count: int) -> str:
    """A feed's setting changes all its rows, including those that agree now."""
    if (matched := breaks.matched) * 10 < count:
        return ""
    return f" The setting would also change {matched:,} matched rows; to mend only some, give amount an expression."
