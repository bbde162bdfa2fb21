"""What a run has learnt about its books, in words for the run record and in counts for whatever comes after it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np

from recon.display import format_count, format_value
from recon.matching.narrative.compare import Name, Number
from recon.matching.narrative.differences import RATE_STEPS, Deduction, Differences
from recon.matching.narrative.habits import MAX_LAG_DAYS, Habits, Tally
from recon.matching.narrative.model import Model

MIN_PAIRS = 5  # Fewer show no habit.
USUAL_SHARE = 0.95  # A lag is usual if this share of the pairs takes no longer.
ASSUMED_DAYS = 7  # So long is taken to be usual until there are enough pairs to tell.


@dataclass(frozen=True)
class Learnt:
    sentences: Sequence[str]
    tally: Tally  # Of the rows that balance, and so are no longer open.

    @classmethod
    def of(cls, model: Model) -> "Learnt":
        proposals, outcome = model.contested.proposals, model.contested.outcome
        is_matched = outcome.is_best & proposals.is_balanced & ~model.contested.weights.is_vetoed
        counted = proposals.spread(outcome.probability * is_matched)
        return cls(_describe(model.habits), model.known + Tally.count(model.books, proposals.pairs, counted))

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "Learnt":
        lags = np.zeros(2 * MAX_LAG_DAYS + 1)
        lags[[int(lag) + MAX_LAG_DAYS for lag in stored["lags"]]] = list(stored["lags"].values())
        numbers = np.array([stored["numbers"][it.name.lower()] for it in Number], np.float64)
        names = np.array([stored["names"][it.name.lower()] for it in Name], np.float64)
        return cls(stored["sentences"], Tally(lags, numbers, names))

    def to_stored(self) -> dict[str, Any]:
        """Stores and output folders keep this as JSON, so its keys must never change."""
        lags, numbers, names = (counts.round(2) for counts in (self.tally.lags, self.tally.numbers, self.tally.names))
        return {
            "sentences": list(self.sentences),
            "lags": {str(place - MAX_LAG_DAYS): float(lags[place]) for place in np.flatnonzero(lags)},
            "numbers": {it.name.lower(): numbers[it].tolist() for it in Number},
            "names": {it.name.lower(): float(names[it]) for it in Name},
        }

    @property
    def has_habits(self) -> bool:
        return bool(self.tally.lags.sum() >= MIN_PAIRS - 0.5)


def count_usual_days(learnt: Learnt | None, is_target: bool) -> int:
    """Return how many days after a row of one side its partner is usually dated at the latest."""
    if learnt is None or not learnt.has_habits:
        return ASSUMED_DAYS
    return max(-learnt.tally.find_lag(1 - USUAL_SHARE) if is_target else learnt.tally.find_lag(USUAL_SHARE), 0)


def _describe(habits: Habits) -> list[str]:
    tally = habits.tally
    pairs = tally.lags.sum()
    if pairs < MIN_PAIRS - 0.5:
        return ["Too few rows belong together to show the habits of these books, so the usual ones were assumed."]

    def percent(count: float) -> str:
        return f"{count / pairs:.0%}"

    earliest, usual, latest = (tally.find_lag(share) for share in (1 - USUAL_SHARE, 0.5, USUAL_SHARE))
    numbers = tally.numbers.sum(axis=(1, 2))
    sentences = [
        f"Learnt from about {format_count(round(pairs), 'pair')} of rows that no shared reference had matched.",
        f"The target is typically dated {_describe_lag(usual)}. In 9 pairs of 10, the lag is from {earliest} to "
        f"{latest} days.",
        f"{percent(numbers[Number.SAME_SHORT :].sum())} of pairs share a number, {percent(numbers[Number.SLIP])} have "
        f"it with a slip, and {percent(numbers[Number.OTHER] + numbers[Number.NEXT])} have different ones.",
        f"{percent(tally.names[Name.PARTLY :].sum())} of pairs share a name, and {percent(tally.names[Name.OTHERS])} "
        "name different parties.",
        _describe_differences(habits.differences),
    ]
    for count, one, several in zip(
        habits.sizes[:, 2:].sum(axis=1), ("target", "source"), ("source", "target"), strict=True
    ):
        if round(count):
            groups = format_count(round(count), "group")
            sentences.append(f"The books have about {groups} of one {one} row against several {several} rows.")
    return sentences


def _describe_lag(days: int) -> str:
    return f"{format_count(abs(days), 'day')} {'later' if days > 0 else 'earlier'}" if days else "the same day"


def _describe_differences(differences: Differences) -> str:
    share = differences.equal / (differences.equal + differences.flipped + differences.unequal)
    deductions = [_describe_deduction(it, differences.scale) for it, _ in differences.list_deductions()]
    recurring = f" The target often falls short by {' or '.join(deductions)}." if deductions else ""
    return f"Amounts agree exactly in {share:.0%}.{recurring}"


def _describe_deduction(deduction: Deduction, scale: int) -> str:
    parts = [f"{100 * deduction.rate / RATE_STEPS:g}%"] if deduction.rate else []
    if deduction.fixed:
        parts.append(format_value(Decimal(deduction.fixed).scaleb(-scale)))
    return " plus ".join(parts)
