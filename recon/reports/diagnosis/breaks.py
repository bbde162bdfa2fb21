"""What the searches share: how many breaks there are, how many count as many, and samples of them."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypedDict

import polars as pl

from recon.reports.subjects import OfStore, Subject
from recon.results.outcomes import OutcomeCounts

FEWEST_BREAKS = 5
SAMPLE_ROWS = 1000
# Any books have a few fees and late payments. A cause stands out when it has either of these shares.
_SHARE_OF_EXCEPTIONS = 0.4
_SHARE_OF_ALL_ROWS = 0.02


class Finding(TypedDict):
    cause: str
    count: int  # Pairs of rows; for an absent day, the rows left without a partner.
    message: str
    setting: str | None  # In a job file's words. None where the data, and no setting, must change.


class Breaks:
    """All the exceptions; or, if `recent`, a store's last few nights, with the rows that are still pending."""

    def __init__(self, subject: Subject, recent: bool = False) -> None:
        self.subject, outcomes = subject, OutcomeCounts.of(subject.summary, None)
        self.matched, self.accepted = outcomes.matched, outcomes.rows - outcomes.rejected
        self.table: Callable[[Sequence[str]], pl.LazyFrame] = subject.exceptions
        self.rows = Counter(outcomes.by_type)
        if recent and isinstance(subject, OfStore):
            self.table = subject.recent
            self.rows = Counter(dict(self.table(["type"]).group_by("type").len().collect().rows()))
        self.exceptions = self.rows.total()

    def are_many(self, pairs: float) -> bool:
        beyond_chance = pairs - 1.5 * math.sqrt(pairs)
        needed = min(_SHARE_OF_EXCEPTIONS * self.exceptions, _SHARE_OF_ALL_ROWS * self.accepted) / 2
        return pairs >= FEWEST_BREAKS and beyond_chance >= needed

    def of_type(self, name: str, *columns: str) -> pl.LazyFrame:
        return self.table(["type", *columns]).filter(pl.col("type") == name)


def sampled(rows: pl.LazyFrame, count: int) -> pl.LazyFrame:
    """About `SAMPLE_ROWS` of `count` rows. Hashing, unlike a stride, cannot fall in step with a pattern."""
    return rows if count <= SAMPLE_ROWS else rows.filter(pl.col("row").hash() < 2**64 * SAMPLE_ROWS // count)
