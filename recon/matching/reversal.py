"""A row and its reversal, on one side."""

from dataclasses import dataclass
from itertools import combinations
from typing import Literal

import numpy as np
import polars as pl

from recon.batch.arrays import Ints
from recon.batch.batch import Batch
from recon.errors import ReconError
from recon.matching.keys import grouped_by
from recon.matching.oldest import oldest_first
from recon.matching.reasons import otherwise
from recon.matching.rule import Matches, Rule
from recon.matching.window import Days


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Reversal(Rule):
    """Nets off two rows of one side with the same key and currency and opposite amounts, oldest first.

    So of a booking, its reversal and its replacement, the replacement stays for the rules that follow.

    Args:
        side: Where to look.
    """

    days: Days = 30
    side: Literal["source", "target", "both"] = "both"

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.days, list | tuple):
            raise ReconError("A Reversal's days is one number, or 'any'.")

    def last_partner_day(self, day: Ints, is_target: bool) -> Ints:
        """A row that has no partner is an exception, though it might yet be reversed."""
        return day

    def find(self, open_rows: Batch) -> Matches:
        rows = grouped_by(self.keys, open_rows)
        if self.keys and self.keys[0].has_pattern:  # A row that cites several keys reverses none of them alone.
            rows = rows.where(np.bincount(rows.position).take(rows.position) == 1)
        rows = rows.groups_with(rows.amount < 0)
        rows = rows.where((rows.amount != 0) & (self.side == "both" or rows.is_target == (self.side == "target")))
        rows = rows.split_by(rows.is_target)
        rows = rows.groups_with(rows.amount > 0)
        # Seen as a pair of equal amounts, the negative row plays the target.
        return oldest_first(rows.with_values(amount=np.abs(rows.amount), is_target=rows.amount < 0), self.window)

    def why_not(self, sources: pl.DataFrame, targets: pl.DataFrame) -> str:
        sides = {"source": [sources], "target": [targets], "both": [sources, targets]}[self.side]
        for side in sides:
            for one, other in combinations(side.head(50).sort("date")["amount", "currency", "date"].rows(), 2):
                if one[0] == -other[0] != 0 and one[1] == other[1]:
                    return self.window.why_not(one[2], other[2]) or otherwise(self, "an older row was reversed")
        return "no opposite amount on the same side"
