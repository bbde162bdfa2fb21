"""Measures how far two files agree under one reading of each: by the amounts that both have at about the same time."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recon.jobs.proposal.candidates import Candidate
from recon.jobs.proposal.sample import TRIAL_SCALE

NEAR_DAYS, FAR_DAYS, ANY_DAYS = 3, 45, 2**21
_MAX_AMOUNTS_SOUGHT = 3_000
_MIN_SHARED_FRACTION = 0.05
_DAY_BITS = 23  # Room for any date, and for the widest window on both sides of it.
_UNUSUAL_SIGN_WEIGHT = 0.98
# A candidate's likelihood is raised to this power. So amounts that are half as likely must share 7% more to be chosen.
_AMOUNT_TRUST, _DATE_TRUST = 0.1, 0.5


class Payments:
    """The amounts and days of one side's rows, ready to be searched."""

    def __init__(self, amounts: pl.Series, days: pl.Series | None) -> None:
        day = pl.zeros(len(amounts), pl.Int32, eager=True) if days is None else days.to_physical()
        rows = pl.DataFrame({"amount": amounts, "day": day}).with_row_index("row").drop_nulls()
        self.rows = rows.filter(pl.col("amount") != 0)
        distinct = self.rows.unique("amount", keep="first", maintain_order=True)
        self.distinct = distinct.height
        # One row for each amount, so that a column with the same figure throughout agrees only once.
        self._sought = distinct.gather_every(distinct.height // _MAX_AMOUNTS_SOUGHT + 1)
        self._codes = np.sort(_encode(self.rows, 1, 0))

    def find_in(self, other: "Payments", sign: int, days: int) -> pl.Series:
        """Return the numbers of the rows whose amount the other side has within so many days."""
        return self.rows["row"].filter(other._has(_encode(self.rows, sign, 0), days))

    def count_shared(self, other: "Payments", sign: int, windows: Sequence[int]) -> float:
        """Count the amounts that both sides have, on average over the windows of days. Too few count as none.

        Long files share many amounts by chance. As many are shared when each is raised by 1.00, so those are taken off.
        """
        fewer, more = sorted((self, other), key=lambda payments: payments.distinct)
        sought, raised = (_encode(fewer._sought, sign, offset) for offset in (0, 10**TRIAL_SCALE))
        excess = sum(int(more._has(sought, days).sum()) - int(more._has(raised, days).sum()) for days in windows)
        shared = excess / len(windows) * fewer.distinct / max(len(sought), 1)
        is_enough = shared >= max(_MIN_SHARED_FRACTION * fewer.distinct, 1.5 if fewer.distinct > 1 else 0.5)
        return shared if is_enough else 0

    def _has(self, codes: NDArray[np.int64], days: int) -> NDArray[np.bool_]:
        return np.searchsorted(self._codes, codes + days, "right") > np.searchsorted(self._codes, codes - days)


def _encode(rows: pl.DataFrame, sign: int, offset: int) -> NDArray[np.int64]:
    """Put a hash of the amount above the day, so that equal amounts on near days have near codes."""
    hashed = (rows["amount"] * sign + offset).hash().to_numpy().astype(np.int64)
    return (hashed << _DAY_BITS) + rows["day"].to_numpy() + ANY_DAYS


class Choice(NamedTuple):
    """A candidate of each side, and how many amounts the files share under them."""

    candidates: tuple[Candidate, Candidate]
    sign: int  # -1 if the amounts agree with opposite signs.
    shared: float


def rank_amounts(candidates: Sequence[Sequence[Candidate]], dates: Sequence[Candidate] | None) -> list[Choice]:
    """Try each side's amounts against each of the other's, with both signs. The best choice comes first."""
    windows = (ANY_DAYS,) if dates is None else (NEAR_DAYS, FAR_DAYS)
    sides = [
        [(each, Payments(each.values, None if dates is None else dates[side].values)) for each in candidates[side]]
        for side in (0, 1)
    ]
    return _rank(sides, (1, -1), windows, _AMOUNT_TRUST)


def rank_dates(candidates: Sequence[Sequence[Candidate]], amounts: Choice) -> list[Choice]:
    """Try each side's dates against each of the other's. The best choice comes first."""
    sides = [
        [(each, Payments(amounts.candidates[side].values, each.values)) for each in candidates[side]] for side in (0, 1)
    ]
    return _rank(sides, (amounts.sign,), (NEAR_DAYS, FAR_DAYS), _DATE_TRUST)


def _rank(
    sides: Sequence[Sequence[tuple[Candidate, Payments]]], signs: Sequence[int], windows: Sequence[int], trust: float
) -> list[Choice]:
    """Rank by the amounts shared. The candidates' likelihood decides close calls, and where none are shared."""

    def score(choice: Choice) -> tuple[float, float]:
        source, target = choice.candidates
        # Where both signs agree alike, the usual one is taken. A ledger's debits are a statement's credits.
        usual_sign = -1 if source.says_debit else 1
        likelihood = source.likelihood * target.likelihood * (1 if choice.sign == usual_sign else _UNUSUAL_SIGN_WEIGHT)
        return choice.shared * likelihood**trust, likelihood

    choices = [
        Choice((source, target), sign, ours.count_shared(theirs, sign, windows))
        for (source, ours), (target, theirs), sign in itertools.product(sides[0], sides[1], signs)
    ]
    return sorted(choices, key=score, reverse=True)
