"""The rule that matches a row with its reversal, on one side."""

from dataclasses import dataclass
from itertools import combinations
from typing import ClassVar, Literal

import numpy as np
import polars as pl

from recon.batch.arrays import Ints
from recon.batch.batch import Batch
from recon.errors import ReconError
from recon.matching.equal_amounts import match_oldest_first
from recon.matching.keys import group_by_keys
from recon.matching.rule import Matches, Rule
from recon.matching.window import Days

_MAX_ROWS_EXPLAINED = 50  # On each side. Every pair of them is looked at.


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Reversal(Rule):
    """Nets off two rows of one side with the same key and currency and opposite amounts, oldest first.

    So of a booking, its reversal and its replacement, the replacement stays for the rules that follow.

    Args:
        side: Where to look.
    """

    kind: ClassVar[str] = "reversal"

    days: Days = 30
    side: Literal["source", "target", "both"] = "both"

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.days, list | tuple):
            raise ReconError("A Reversal's days is one number, or 'any'.")

    def last_partner_day(self, day: Ints, is_target: bool) -> Ints:
        """Give a row no time to wait: one that has no partner is an exception, though it might yet be reversed."""
        return day

    def find(self, unmatched: Batch) -> Matches:
        rows = group_by_keys(self.keys, unmatched)
        if self.has_pattern:  # A row that cites several keys is not the reversal of any one of them.
            rows = rows.where(np.bincount(rows.position).take(rows.position) == 1)

        # Few groups have both signs on one side, so the others are dropped before anything is sorted.
        rows = rows.groups_with(rows.amount < 0)
        is_wanted = rows.amount != 0
        if self.side != "both":
            is_wanted &= rows.is_target == (self.side == "target")
        rows = rows.where(is_wanted)
        rows = rows.split_by(rows.is_target)
        rows = rows.groups_with(rows.amount > 0)

        # What remains is to pair equal amounts, with the positive rows as sources and the negative ones as targets.
        as_two_sides = rows.with_values(amount=np.abs(rows.amount), is_target=rows.amount < 0)
        return match_oldest_first(as_two_sides, self.window)

    def why_not(self, sources: pl.DataFrame, targets: pl.DataFrame) -> str:
        sides = {"source": [sources], "target": [targets], "both": [sources, targets]}[self.side]
        for side in sides:
            rows = side.head(_MAX_ROWS_EXPLAINED).sort("date")["amount", "currency", "date"].to_dicts()
            for earlier, later in combinations(rows, 2):
                are_opposite = earlier["amount"] != 0 and earlier["amount"] == -later["amount"]
                if are_opposite and earlier["currency"] == later["currency"]:
                    days = self.window.why_not(earlier["date"], later["date"])
                    return days or self._remaining_reason("an older row was reversed")
        return "no opposite amount on the same side"
