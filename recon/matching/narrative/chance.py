"""Estimates how likely an unrelated row is to have a row's amount or day. An agreement is weighed against that."""

import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from recon.batch.arrays import Ints, Mask, run_starts, sort_order
from recon.matching.narrative.vocabulary import UNSEEN_ROWS, Floats, Sides
from recon.parallel import parallel_map

# In books that are too small to show it, about 0.25% of all amounts lie in a range 1% wide around a usual one.
_USUAL_DENSITY = 0.25
_BAND_WIDTH = 0.2  # Amounts count as near within a band of 20%, and the bands on either side.
_UNSEEN_ROWS_OF_A_PARTY = 3
_MAX_ROUND_DIGITS = 5  # Nothing counts as rounder than 100,000.
_UNSEEN_AMOUNTS = 10
_NEAR_DAYS = 7


class AmountChances(NamedTuple):
    """For each row, in two lines: among all rows of its scope, and among the rows that name its party.

    A party's rows are often for one amount, or of one size. Among them, an amount that agrees says little.
    """

    equal: Floats  # The chance that another row has exactly this amount.
    density: Floats  # The chance that it has any one amount near it, in units of the scale.

    @classmethod
    def estimate(cls, amount: Ints, party: Ints, sides: Sides, scale: int) -> "AmountChances":
        size = np.maximum(np.abs(amount), 1).astype(np.float32)
        band = (np.log(size) / _BAND_WIDTH).astype(np.int16) + 2
        band = np.where(amount < 0, -band, band)
        steps: list[Callable[[], Floats]] = [
            lambda: _count_company(sides.scope, band, amount),
            lambda: _count_company(party, band, amount),
            lambda: _estimate_steps(amount, scale),
        ]
        *company, step = parallel_map(operator.call, steps, rows=len(amount))
        equal, density = np.empty((2, 2, len(amount)), np.float32)
        usual: Floats | float = _USUAL_DENSITY
        for line, unseen in enumerate((UNSEEN_ROWS, _UNSEEN_ROWS_OF_A_PARTY)):
            # The row itself and its partner are no evidence of what other rows are like.
            rows, near, same = np.maximum(company[line] - np.float32(2), 0)
            usual = (near / np.float32(3 * _BAND_WIDTH) + unseen * usual) / (rows + unseen)
            density[line] = usual / size
            equal[line] = np.minimum(density[line] * step + same / (rows + unseen), 1)
        equal[1], density[1] = np.maximum(*equal), np.maximum(*density)
        return cls(equal, density)


def _count_company(group: Ints, band: Ints, amount: Ints) -> Floats:
    """Count, for each row, the rows of its group, those of them with a near amount, and those with the same."""
    order = sort_order(group, amount)
    group, band = group.take(order), band.take(order)
    starts_band = run_starts(group, band)
    rows = _measure_runs(starts_band)
    adjoins = (np.diff(group[starts_band]) == 0) & (np.diff(band[starts_band]) == 1)
    near = rows + np.append(rows[1:] * adjoins, [0]) + np.insert(rows[:-1] * adjoins, 0, 0)
    counts = np.empty((3, len(order)), np.float32)
    in_group, same = _measure_runs(run_starts(group)), _measure_runs(starts_band | run_starts(amount.take(order)))
    for line, (count, length) in enumerate([(in_group, in_group), (near, rows), (same, same)]):
        counts[line][order] = np.repeat(count.astype(np.float32), length)
    return counts


def _measure_runs(is_start: Mask) -> Ints:
    return np.diff(np.flatnonzero(is_start), append=len(is_start)).astype(np.int32)


def _estimate_steps(amount: Ints, scale: int) -> Floats:
    """Return how many units' worth of chance each amount gathers. Round amounts coincide more often.

    If a tenth of the amounts are whole hundreds, each whole hundred gathers a tenth of the chance of a range 100.00
    wide. So 1,200.00 is then as likely as a thousand amounts like 1,234.56 together.
    """
    zeros = np.zeros(len(amount), np.int8)
    rows, size = np.arange(len(amount)), np.abs(amount)
    for _ in range(scale + _MAX_ROUND_DIGITS):
        tenth = size // 10
        is_round = (tenth * 10 == size) & (size > 0)
        rows, size = rows[is_round], tenth[is_round]
        zeros[rows] += 1
    count = np.bincount(zeros, minlength=scale + _MAX_ROUND_DIGITS + 1)
    cent = min(max(scale - 2, 0), int(zeros.min(initial=scale)))
    unseen = np.where(np.arange(len(count)) == cent, 0.5, 0.1) * _UNSEEN_AMOUNTS
    step = 10.0 ** np.arange(len(count)) * (count + unseen) / (len(amount) + _UNSEEN_AMOUNTS)
    steps: Floats = np.maximum.accumulate(np.maximum(step, 10.0**cent)).astype(np.float32).take(zeros)
    return steps


def estimate_day_chances(day: Ints, source_rows: int) -> Floats:
    """Return the chance that another row of a row's side has its day. Each side's rows are in order of day."""
    chances = []
    for days in np.split(day, [source_rows]):
        starts = np.flatnonzero(run_starts(days))
        distinct, same = days.take(starts), np.diff(starts, append=len(days))
        near = np.searchsorted(days, distinct + _NEAR_DAYS, "right") - np.searchsorted(days, distinct - _NEAR_DAYS)
        # Five unseen rows, spread over a month, stand in for what small books cannot show.
        chance = (np.maximum((near - 1) / (2 * _NEAR_DAYS + 1), same - 1) + 5 / 30) / (len(days) + 4)
        chances.append(np.repeat(chance.astype(np.float32), same))
    return np.concatenate(chances)
