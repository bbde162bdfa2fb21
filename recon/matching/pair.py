"""One source row against one target row."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from recon.batch.arrays import Mask, run_starts
from recon.batch.batch import Batch
from recon.matching.best import best_first
from recon.matching.comparing import AmountRule
from recon.matching.keys import grouped_by
from recon.matching.nearest import nearest_first
from recon.matching.oldest import oldest_first
from recon.matching.reasons import for_closest_pair, otherwise, why_keys_differ
from recon.matching.rule import Matches
from recon.parallel import parallel_map


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Pair(AmountRule):
    """Matches a source row and a target row with the same key, currency and amount.

    Args:
        order: `"nearest"` serves the closest amount first, then gaps in the order 0, +1, -1, +2, ...
            `"oldest"` gives the oldest source the oldest target that fits, which suits recurring series.
            Equal rows are served by id.
    """

    order: Literal["nearest", "oldest"] = "nearest"

    def find(self, open_rows: Batch) -> Matches:
        if not self.keys:
            return self._find_in(open_rows)
        groups = grouped_by(self.keys, open_rows)
        if self.keys[0].has_pattern:  # A row may be in several groups, so none can be settled alone.
            return best_first(groups, self, self.order)
        return Matches.concat(parallel_map(self._find_in, groups.slices()))

    def _find_in(self, rows: Batch) -> Matches:
        couples, crowd = self._couples(rows), rows.with_three_or_more()
        if not len(crowd):
            return couples
        search = nearest_first if self.order == "nearest" else oldest_first
        if self.needs_equal_amounts:
            return Matches.concat([couples, search(crowd, self.window)])
        is_series = self._is_series(crowd)
        series = crowd.where(is_series)
        by_day = search(series.with_values(amount=np.zeros(len(series), np.int64)), self.window)
        return Matches.concat([couples, by_day, best_first(crowd.where(~is_series), self, self.order)])

    def _is_series(self, rows: Batch) -> Mask:
        """True on keys with one amount a side, and the two fit: there, only days are left to choose by."""
        if self.exchange:
            return np.zeros(len(rows), bool)
        changes = (run_starts(rows.amount) & ~run_starts(rows.is_target)) | run_starts(rows.currency)
        first, last, scale = rows.starts, np.append(rows.starts[1:], len(rows)) - 1, rows.arrays.scale
        expected, _ = self.expected(
            rows.amount[first], rows.day[first], rows.currency[first], rows.currency[last], scale
        )
        return ((rows.count(changes & ~rows.is_start) == 0) & self.fits(expected, rows.amount[last], scale)).take(
            rows.code
        )

    def _couples(self, rows: Batch) -> Matches:
        """Most keys have one row a side, which leaves nothing to choose. The target follows the source."""
        fits = rows.is_start[:-1] & ~rows.is_start[1:] & ~rows.is_target[:-1] & rows.is_target[1:]
        fits[:-1] &= rows.is_start[2:]
        amount, day, currency, scale = rows.amount, rows.day, rows.currency, rows.arrays.scale
        expected, comparable = self.expected(amount[:-1], day[:-1], currency[:-1], currency[1:], scale)
        source = np.flatnonzero(
            fits & comparable & self.fits(expected, amount[1:], scale) & self.window.holds(day[:-1], day[1:])
        )
        evidence = {name: amount[1:].take(source) - expected.take(source) for name in self.evidence}
        return Matches(rows.position.take(source), rows.position[1:].take(source), evidence)

    def why_not(self, sources: pl.DataFrame, targets: pl.DataFrame) -> str:
        def faults(source: pl.DataFrame, target: pl.DataFrame) -> list[str | None]:
            days = self.window.why_not(source["date"][0], target["date"][0])
            return [why_keys_differ(self, source, target), self.why_amounts_differ(source, target), days]

        reason = "another row fits as well or better"
        if sources.height == targets.height == 1 and self.is_keyed:
            reason = "they fit, but an earlier rule linked them or their match was undone"
        return for_closest_pair(sources, targets, faults) or otherwise(self, reason)
