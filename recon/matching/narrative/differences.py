"""Learns by how much the two sides of true pairs and groups differ in amount, and weighs a difference by that."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from recon.batch.arrays import Ints, Mask
from recon.matching.amounts import Tolerance
from recon.matching.narrative.compete import Doubles, sum_by
from recon.matching.narrative.histogram import Recurring, Smoothed
from recon.matching.narrative.text import mix
from recon.matching.narrative.vocabulary import Floats

RATE_STEPS = 2000  # A deduction is known again by its rate, to 0.05%.
_MAX_RATE = 0.35  # A half that is missing is a part payment, whose other half is worth looking for.
_MAX_DEDUCTIONS = 3
_MIN_REPEATS = 2.5
_MIN_PAIRS_OF_A_RATE, _MIN_TIMES_COMMONER, _RATES_BESIDE = 2.5, 5, 10
_BINS_PER_DOUBLING = 3
_BINS = 64 * _BINS_PER_DOUBLING  # For shortfalls, and as many again for overpayments.
_WHOLE_AMOUNT = 2.0**40  # Shares of an amount are multiplied by this, which puts them on the same bins as money.

# What is assumed before anything is learnt counts as much as this many pairs.
_ASSUMED_PAIRS = 5
_ASSUMED_EQUAL, _ASSUMED_FLIPPED, _ASSUMED_ROUND, _ASSUMED_TOLERATED = 0.85, 0.002, 0.003, 0.5


class Deduction(NamedTuple):
    """A rate and a sum of money, such as 2.9% and 0.30, by which targets keep falling short."""

    rate: int
    fixed: int

    def apply(self, amount: Ints) -> Ints:
        """Return about what is left of the amounts, which is near enough to look for it."""
        return _limit(amount * (1 - self.rate / RATE_STEPS) - np.sign(amount) * float(self.fixed))

    def undo(self, left: Ints) -> Ints:
        """Return about what the amounts were before."""
        share_left = max(1 - self.rate / RATE_STEPS, 0.01)
        return _limit((left + np.sign(left) * float(self.fixed)) / share_left)


class _Gaps(NamedTuple):
    """Differences other than none, in each of the ways in which they may recur."""

    shortfall: Ints  # By how much less money the target moves than the source. It is negative for more.
    rate: Ints  # The same in steps of the source's amount, or 0 if it is no whole step.
    rate_after_fee: Ints  # Likewise, once the fixed part of a card fee is taken off.
    money_bin: Ints
    share_bin: Ints

    @classmethod
    def measure(cls, source: Ints, target: Ints, scale: int, fixed: int) -> "_Gaps":
        shortfall = _find_shortfall(source, target)
        size, whole = np.maximum(np.abs(shortfall.astype(np.float64)), 1), np.maximum(np.abs(source), 1.0)
        rate = _find_rate(shortfall, whole, scale)
        rate_after_fee = _find_rate(shortfall - fixed, whole, scale) if fixed else np.zeros_like(rate)
        bins = (_to_bins(value) + _BINS * (shortfall < 0) for value in (size, size / whole * _WHOLE_AMOUNT))
        return cls(shortfall, rate, rate_after_fee, *bins)


@dataclass(frozen=True)
class Differences:
    """How often each difference was seen. It may be a sum of money, such as a fee, or a share, such as a discount."""

    scale: int
    equal: float
    flipped: float
    unequal: float
    money: Smoothed
    shares: Smoothed
    fees: Recurring
    rates: Recurring
    fixed: int  # The fixed part of a card fee, or 0.
    rates_after_fee: Recurring

    @classmethod
    def count(cls, source: Ints, target: Ints, probability: Doubles, scale: int, more_equal: float) -> "Differences":
        is_equal, is_flipped, is_unequal = _tell_apart(source, target)
        is_counted = is_unequal & (probability > 1e-3)
        equal, flipped = probability[is_equal].sum() + more_equal, probability[is_flipped].sum()
        source, target, weight = source[is_counted], target[is_counted], probability[is_counted]
        fixed = _find_fixed_part(source[weight > 0.5], target[weight > 0.5], scale)
        gaps = _Gaps.measure(source, target, scale, fixed)
        money, shares = (Smoothed.of(sum_by(bins, weight, 2 * _BINS)) for bins in (gaps.money_bin, gaps.share_bin))
        # Rows of one price that are paired wrongly differ by the same each time. Such repeats count for less.
        _, same = np.unique(mix(source) + target.view(np.uint64), return_inverse=True)
        once = weight / np.sqrt(np.maximum(np.bincount(same, weight), 1)).take(same)
        fees, rates, rates_after_fee = (Recurring.of(values, once * (values != 0)) for values in gaps[:3])
        return cls(scale, equal, flipped, weight.sum(), money, shares, fees, rates, fixed, rates_after_fee)

    def list_deductions(self) -> list[tuple[Deduction, float]]:
        """List the few commonest deductions, each with how often it was seen."""
        found = [(Deduction(0, fee), count) for fee, count in self.fees.list_commonest(_MAX_DEDUCTIONS)]
        found += [(Deduction(rate, 0), count) for rate, count in self.rates.list_commonest(_MAX_DEDUCTIONS)]
        found += [
            (Deduction(rate, self.fixed), count) for rate, count in self.rates_after_fee.list_commonest(_MAX_DEDUCTIONS)
        ]
        least = max(_MIN_REPEATS, self.unequal / 10)
        return sorted((it for it in found if it[1] >= least), key=lambda it: -it[1])[:_MAX_DEDUCTIONS]

    def weigh(self, source: Ints, target: Ints, equal: Floats, density: Floats, tolerance: Tolerance | None) -> Doubles:
        """Return the bits that two amounts say. `equal` and `density` are the chances of an unrelated row."""
        pairs = self.equal + self.flipped + self.unequal
        assumed = _ASSUMED_PAIRS + pairs / 200
        is_equal, _, is_unequal = _tell_apart(source, target)
        seen = np.maximum(np.where(is_equal, self.equal, self.flipped) - 1, 0)
        odds = (seen + assumed * np.where(is_equal, _ASSUMED_EQUAL, _ASSUMED_FLIPPED)) / equal

        at = np.flatnonzero(is_unequal)
        source, target = source.take(at), target.take(at)
        gaps = _Gaps.measure(source, target, self.scale, self.fixed)
        usual_money, usual_shares = _assume_differences(self.scale)
        # Each difference was counted both as money and as a share, and so counts half as either.
        near = (self.money.less_one(gaps.money_bin) + self.shares.less_one(gaps.share_bin)) / 2
        near += assumed * (usual_money.take(gaps.money_bin) + usual_shares.take(gaps.share_bin))
        near /= np.maximum(np.abs(gaps.shortfall), 1) * np.log(2) / _BINS_PER_DOUBLING
        if tolerance:
            lowest, highest = tolerance.around(source, self.scale)
            width = highest.astype(np.float64) - lowest + count_cent_units(self.scale)
            near += assumed * _ASSUMED_TOLERATED * ((target >= lowest) & (target <= highest)) / width
        kinds = zip((self.fees, self.rates, self.rates_after_fee), gaps[:3], strict=True)
        again = np.max([kind.look_up(values) for kind, values in kinds], axis=0)
        again = np.maximum(again - 1.2, 0) + _ASSUMED_PAIRS * _ASSUMED_ROUND * self._is_round(gaps)
        odds[at] = np.maximum(near / density.take(at), again / equal.take(at))
        bits: Doubles = np.log2(odds / (max(pairs - 1, 0) + assumed))
        return bits

    def _is_round(self, gaps: _Gaps) -> Mask:
        """Mark the usual fees, of 5.00 to 50.00, and the usual discounts, of 1% to 5%."""
        fives, rest = np.divmod(np.abs(gaps.shortfall), 5 * 10**self.scale)
        percent, fraction = np.divmod(gaps.rate, RATE_STEPS // 100)
        is_round: Mask = ((rest == 0) & (fives <= 10)) | ((fraction == 0) & (percent >= 1) & (percent <= 5))
        return is_round


def has_recurring_rate(source: Ints, target: Ints, scale: int) -> Mask:
    """Mark the pairs, true or not, that fall short by a rate which is far commoner than the rates beside it.

    Round amounts differ by round rates by chance, some rate fits any small amount, and equal amounts repeat their rate.
    So none of those counts.
    """
    rate = np.maximum(_find_rate(_find_shortfall(source, target), np.maximum(np.abs(source), 1.0), scale), 0)
    at = np.flatnonzero(
        (rate > 0) & (target % 10**scale != 0) & (np.abs(source) > 2 * RATE_STEPS * count_cent_units(scale))
    )
    _, distinct = np.unique(mix(source.take(at)) + rate.take(at).view(np.uint64), return_index=True)
    count = np.bincount(rate.take(at.take(distinct)), minlength=RATE_STEPS)
    beside = (np.convolve(count, np.ones(2 * _RATES_BESIDE + 1), "same") - count) / (2 * _RATES_BESIDE)
    recurs: Mask = count >= _MIN_PAIRS_OF_A_RATE + _MIN_TIMES_COMMONER * beside
    return recurs.take(rate)


def _tell_apart(source: Ints, target: Ints) -> tuple[Mask, Mask, Mask]:
    """Mark the amounts that are equal, those that differ only in sign, and the rest."""
    is_equal, is_as_large = source == target, np.abs(source) == np.abs(target)
    return is_equal, is_as_large & ~is_equal, ~is_as_large


def _find_shortfall(source: Ints, target: Ints) -> Ints:
    source, target = _limit(source), _limit(target)
    return np.where(source < 0, target - source, source - target)


def _limit(amount: Ints | Doubles) -> Ints:
    """Hold amounts to a size whose differences cannot wrap. They only weigh evidence, and never decide a balance."""
    return np.clip(amount, -(2**61), 2**61).astype(np.int64)


def _find_rate(shortfall: Ints, whole: Doubles, scale: int) -> Ints:
    """Return each shortfall in whole steps of its amount, or 0 where no such rate gives it to the cent."""
    rate = np.rint(shortfall / whole * RATE_STEPS) * (np.abs(shortfall) < _MAX_RATE * whole)
    steps: Ints = (rate * (np.abs(rate * whole / RATE_STEPS - shortfall) <= 0.51 * count_cent_units(scale))).astype(
        np.int64
    )
    return steps


def _find_fixed_part(source: Ints, target: Ints, scale: int) -> int:
    """Draw lines through small and large amounts' shortfalls, and return where they most often meet an amount of 0."""
    whole, first = np.unique(np.abs(source), return_index=True)
    shortfall, half = _find_shortfall(source, target).take(first).astype(np.float64), len(whole) // 2
    if half < 2:
        return 0
    slope = (shortfall[-half:] - shortfall[:half]) / (whole[-half:] - whole[:half])
    rate = np.rint(slope * RATE_STEPS)
    fixed = np.rint((shortfall[:half] - rate * whole[:half] / RATE_STEPS) / count_cent_units(scale))
    lines, count = np.unique(
        np.column_stack([rate, fixed])[(rate > 0) & (np.abs(fixed) < min(10_000, 2**60 // count_cent_units(scale)))],
        axis=0,
        return_counts=True,
    )
    return int(lines[count.argmax(), 1]) * count_cent_units(scale) if count.max(initial=0) > 1 else 0


def count_cent_units(scale: int) -> int:
    """Return how many units of the scale make a cent."""
    return int(10 ** max(scale - 2, 0))


def _to_bins(value: Doubles) -> Ints:
    return np.clip(np.log2(value) * _BINS_PER_DOUBLING, 0, _BINS - 1).astype(np.int64)


@functools.cache
def _assume_differences(scale: int) -> tuple[Doubles, Doubles]:
    """Return the share of all pairs that is assumed to differ by each bin of money, and by each bin of shares."""
    size = 2.0 ** ((np.arange(_BINS) + 0.5) / _BINS_PER_DOUBLING)

    def spread(share: float, lowest: float, highest: float) -> Doubles:
        is_inside = (size >= lowest) & (size <= highest)
        shares: Doubles = share * is_inside / max(is_inside.sum(), 1) + 1e-7
        return shares

    money = spread(0.02, 0.009 * 10**scale, 50 * 10**scale)
    slight, part = (
        spread(0.02, _WHOLE_AMOUNT / 1000, _WHOLE_AMOUNT / 10),
        spread(0.02, _WHOLE_AMOUNT / 10, _WHOLE_AMOUNT),
    )
    excess = spread(0.004, _WHOLE_AMOUNT / 10, _WHOLE_AMOUNT * 10)
    return np.concatenate([money, money / 2]), np.concatenate([slight + part, slight / 2 + excess])
