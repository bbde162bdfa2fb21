"""Scores for the matches of rules whose rows share no key.

A match's **chance** is the number of unrelated rows that could be expected to agree as well as its rows do. Its score
is 1 / (1 + chance). This file estimates the parts of that number from the books themselves; `Similar` and `Subset`
multiply them.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recon.batch.arrays import Ints
from recon.batch.batch import Batch
from recon.errors import ReconError
from recon.matching.amounts import Number, parse_number
from recon.matching.rule import Rule
from recon.matching.window import Days

Chances = NDArray[np.float64]
Floats = NDArray[np.float32]
Shared = Literal["digits", "text", "nothing"]

# The amounts in a set of books spread over orders of magnitude. This is the standard deviation of their logarithms.
USUAL_AMOUNT_SPREAD = 1.6
# The peak of that bell curve, 0.25. So about 0.25% of all amounts lie in a range 1% wide around a usual one.
_AMOUNT_DENSITY = 0.4 / USUAL_AMOUNT_SPREAD
_MIN_PERIOD_DAYS = 30  # The rows of shorter books are taken to be spread over this many days.


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ScoredRule(Rule):
    """A rule that weighs evidence, because its rows share no key.

    Args:
        shared: What rows must have in common: `"digits"`, `"text"` (digits or part of a name), or `"nothing"`.
        min_score: From 0 to 1. A match's `score` falls as unrelated rows become likelier to agree as well.
    """

    days: Days = 7
    shared: Shared = "nothing"
    min_score: Number = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= parse_number(self.min_score, "min_score") <= 1:
            raise ReconError(f"min_score must be from 0 to 1, not {self.min_score}.")

    @property
    def max_chance(self) -> float:
        """The highest chance that still scores `min_score`."""
        return 1 / max(float(self.min_score), 1e-30) - 1

    @property
    def is_keyed(self) -> bool:
        return False

    @property
    def evidence(self) -> tuple[str, ...]:
        return ("score",)


def score_of(chance: Chances) -> Chances:
    return 1 / (1 + chance)


def other_side_rows_per_day(scope_groups: Batch) -> Floats:
    """Return, by position, how many rows of the other side a day brings in the row's scope group."""
    per_day = np.zeros(scope_groups.arrays.valid_rows, np.float32)
    if not len(scope_groups):
        return per_day
    day, starts, is_target = scope_groups.day, scope_groups.starts, scope_groups.is_target
    period = np.maximum.reduceat(day, starts) - np.minimum.reduceat(day, starts)
    # One stray date must not make busy books look quiet, so each day that has rows counts for a week at most.
    max_period = max(pl.Series(day).n_unique() * 7, _MIN_PERIOD_DAYS)
    period = np.clip(period, _MIN_PERIOD_DAYS, max_period)
    sources, targets = scope_groups.count(~is_target) / period, scope_groups.count(is_target) / period
    code = scope_groups.code
    per_day[scope_groups.position] = np.where(is_target, sources.take(code), targets.take(code))
    return per_day


def amount_frequencies(scope_groups: Batch) -> Floats:
    """Return, by position, the fraction of the row's scope group that has an amount of its size, beyond one pair.

    If 12 of 100 rows are for 9.99, that is 0.1 for each of them. Where many amounts recur, any amount may, even if its
    other rows are absent. So the 88 others get 0.0012: the 12% of rows that recur, as a fraction of one row in 100.
    """
    frequency = np.zeros(scope_groups.arrays.valid_rows, np.float32)
    same_size = scope_groups.split_by(np.abs(scope_groups.amount))  # Each scope group's rows stay in its range.
    others = np.maximum(np.bincount(same_size.code) - 2, 0).take(same_size.code)
    rows = np.bincount(scope_groups.code).take(scope_groups.code)
    recurring_fraction = scope_groups.count(others > 0).take(scope_groups.code) / rows
    frequency[same_size.position] = np.maximum(others, recurring_fraction) / rows
    return frequency


def roundness(amount: Ints, scale: int) -> NDArray[np.float64]:
    """Return the largest power of ten, in units, that divides each amount and is at most a tenth of it.

    Round amounts coincide more often. 123.45 is round to 0.01, 120.00 to 10.00, and 100.00 also to 10.00.
    """
    step = np.ones(len(amount))
    rows, size = np.arange(len(amount)), np.abs(amount)
    for _ in range(scale + 6):  # Nothing counts as rounder than a million.
        is_round = (size % 10 == 0) & (size >= 100)
        rows, size = rows[is_round], size[is_round] // 10
        step[rows] *= 10
    return step


def chance_of_amount(amount: Ints, deviation: Ints, scale: int) -> Chances:
    """Estimate how likely one unrelated amount is to come this close.

    | Amount | Deviation | Width of the range that is as close | Chance  |
    | ------ | --------- | ----------------------------------- | ------- |
    | 125.01 | 0         | 0.01, its roundness                 | 0.00002 |
    | 125.00 | 0         | 1.00, its roundness                 | 0.002   |
    | 100.00 | 0         | 10.00, its roundness                | 0.025   |
    | 125.00 | -5.00     | 10.00, for 5.00 either way          | 0.02    |
    """
    width = np.maximum(roundness(amount, scale), 2.0 * np.abs(deviation))
    return np.minimum(_AMOUNT_DENSITY * width / np.maximum(np.abs(amount), 1), 1)


def widest_deviation(amount: Ints, chance: Chances) -> Ints:
    """Return the deviation at which `chance_of_amount` reaches `chance`."""
    return np.minimum(np.abs(amount) * chance / (2 * _AMOUNT_DENSITY), 2.0**62).astype(np.int64)
