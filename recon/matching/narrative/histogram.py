"""Counts of values: smoothed where near values are alike, and exact where only the same value counts."""

import functools
from typing import NamedTuple

import numpy as np

from recon.batch.arrays import Ints
from recon.matching.narrative.compete import Doubles

_WIDTHS = (0.01, 1, 3, 9, 27)  # In bins.
_ROUNDS = 12


class Smoothed(NamedTuple):
    """Counts, each spread over its neighbours.

    The spread is the blend of bell curves under which each count is best foretold by all the others. So a thousand lags
    of exactly 2 days stay a spike, and ten lags between 5 and 50 days become one low hill.
    """

    counts: Doubles
    kept: float  # The share of a count that stays in its own bin.

    @classmethod
    def of(cls, counts: Doubles) -> "Smoothed":
        kernels, seen = _bell_curves(), np.flatnonzero(counts > 0.01)
        reach = kernels.shape[1] // 2
        blurred = np.array([np.convolve(counts, kernel)[reach:-reach] for kernel in kernels])
        by_others = np.maximum(blurred[:, seen] - kernels[:, [reach]] * np.minimum(counts[seen], 1), 0) + 1e-9
        blend = np.full(len(kernels), 1 / len(kernels))
        for _ in range(_ROUNDS):
            credit = blend[:, None] * by_others
            blend = (credit / credit.sum(axis=0)) @ counts[seen] + 0.5
            blend /= blend.sum()
        return cls(blend @ blurred, float(blend @ kernels[:, reach]))

    def less_one(self, place: Ints) -> Doubles:
        """Return the counts at some bins, less one: the asker itself, or a rival for its rows that is much like it."""
        return np.maximum(self.counts.take(place) - self.kept, 0)


class Recurring(NamedTuple):
    """The values that were seen more than once, in order, each with how often."""

    values: Ints
    counts: Doubles

    @classmethod
    def of(cls, values: Ints, probability: Doubles) -> "Recurring":
        distinct, index = np.unique(np.append(values, [0]), return_inverse=True)
        counts = np.bincount(index, np.append(probability, [0]))
        recurs = (counts > 1) | (distinct == 0)
        return cls(distinct[recurs], counts[recurs])

    def list_commonest(self, count: int) -> list[tuple[int, float]]:
        commonest = np.argsort(-self.counts, kind="stable")[:count]
        return list(zip(self.values.take(commonest).tolist(), self.counts.take(commonest).tolist(), strict=True))

    def look_up(self, values: Ints) -> Doubles:
        place = np.minimum(np.searchsorted(self.values, values), len(self.values) - 1)
        counts: Doubles = self.counts.take(place) * (self.values.take(place) == values)
        return counts


@functools.cache
def _bell_curves() -> Doubles:
    curves: Doubles = np.exp(-0.5 * (np.arange(-80, 81) / np.array(_WIDTHS)[:, None]) ** 2)
    return curves / curves.sum(axis=1, keepdims=True)
