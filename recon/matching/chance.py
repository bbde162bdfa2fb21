"""How often unrelated rows would agree as well by chance. A match's score is 1 / (1 + that number)."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recon.batch.arrays import Ints
from recon.batch.batch import Batch

Odds = NDArray[np.float64]

_LEAST_DAYS = 30
# Books' amounts spread over orders of magnitude: about a quarter lie within a factor of e of any one.
USUAL_SPREAD = 1.6  # The standard deviation of their logarithms.
_SHARE_NEAR_AN_AMOUNT = 0.4 / USUAL_SPREAD


def score_of(chance: Odds) -> Odds:
    return 1 / (1 + chance)


def rows_per_day(ledgers: Batch) -> NDArray[np.float32]:
    """By position: how many rows of the other side a day brings, in the row's scope and currency."""
    density = np.zeros(ledgers.arrays.valid_rows, np.float32)
    if len(ledgers):
        days = np.maximum.reduceat(ledgers.day, ledgers.starts) - np.minimum.reduceat(ledgers.day, ledgers.starts)
        most_days = max(pl.Series(ledgers.day).n_unique() * 7, _LEAST_DAYS)  # Stray dates do not thin it.
        days = np.clip(days, _LEAST_DAYS, most_days)
        sources, targets = (ledgers.count(side) / days for side in (~ledgers.is_target, ledgers.is_target))
        density[ledgers.position] = np.where(ledgers.is_target, sources.take(ledgers.code), targets.take(ledgers.code))
    return density


def amount_share(ledgers: Batch) -> NDArray[np.float32]:
    """By position: the share of rows, beyond one pair, that have an amount of the same size."""
    share = np.zeros(ledgers.arrays.valid_rows, np.float32)
    alike = ledgers.split_by(np.abs(ledgers.amount))
    others = np.maximum(np.bincount(alike.code) - 2, 0).take(alike.code)
    rows = np.bincount(ledgers.code).take(ledgers.code)
    # Where many amounts recur, any amount may, even if its other rows are absent.
    share[alike.position] = np.maximum(others, ledgers.count(others > 0).take(ledgers.code) / rows) / rows
    return share


def coarsest_step(amount: Ints, scale: int) -> Odds:
    """The power of ten that an amount is a multiple of: round amounts coincide more often. At most a tenth of it."""
    step = np.ones(len(amount))
    rows, size = np.arange(len(amount)), np.abs(amount)
    for _ in range(scale + 6):
        is_round = (size % 10 == 0) & (size >= 100)
        rows, size = rows[is_round], size[is_round] // 10
        step[rows] *= 10
    return step


def chance_of_amount(amount: Ints, deviation: Ints, scale: int) -> Odds:
    """That an unrelated amount is this close."""
    closeness = np.maximum(coarsest_step(amount, scale), 2.0 * np.abs(deviation))
    return np.minimum(_SHARE_NEAR_AN_AMOUNT * closeness / np.maximum(np.abs(amount), 1), 1)


def widest_deviation(amount: Ints, chance: Odds) -> Ints:
    """The inverse of `chance_of_amount`."""
    return np.minimum(np.abs(amount) * chance / (2 * _SHARE_NEAR_AN_AMOUNT), 2.0**62).astype(np.int64)
