"""The rule that matches one source row with one target row of the same key."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
import polars as pl

from recon.batch.arrays import Mask, run_starts
from recon.batch.batch import Batch
from recon.matching.agreement import uncross
from recon.matching.equal_amounts import drop_amounts_out_of_range, match_nearest_first, match_oldest_first
from recon.matching.keys import group_by_keys
from recon.matching.near_amounts import match_best_first
from recon.matching.rule import AmountRule, Matches, explain_closest_pair
from recon.parallel import parallel_map
from recon.schema import FIELD_MISMATCH


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Pair(AmountRule):
    """Matches a source row and a target row with the same key, currency and amount.

    Args:
        order: `"nearest"` serves the closest amount first, then gaps in the order 0, +1, -1, +2, ...
            `"oldest"` gives the oldest source the oldest target that fits, which suits recurring series.
            Equal rows are served by id.
    """

    kind: ClassVar[str] = "pair"

    order: Literal["nearest", "oldest"] = "nearest"

    @property
    def prefers_agreeing_rows(self) -> bool:
        """Oldest first, passing over a row that disagrees would put all later ones out of step."""
        return self.is_keyed and self.order == "nearest" and not self.link

    def find(self, unmatched: Batch) -> Matches:
        """Send each group to the cheapest search that can decide it. The first line that fits applies.

        | The group                               | Search                                        |
        | --------------------------------------- | --------------------------------------------- |
        | Comes from a pattern, so it may overlap | `match_best_first`, on all groups at once     |
        | Has one row a side                      | `_match_one_to_one`                           |
        | Needs equal amounts                     | `match_nearest_first` or `match_oldest_first` |
        | Has one amount a side, and the two fit  | The same, as if the amounts were equal        |
        | Is any other                            | `match_best_first`                            |
        """
        if not self.keys:  # The engine has cut these rows into slices already.
            return self._match_groups(unmatched)
        groups = group_by_keys(self.keys, unmatched)
        if self.has_pattern:
            return match_best_first(groups, self, self.order)
        return Matches.concat(parallel_map(self._match_groups, groups.slices()))

    def _match_groups(self, rows: Batch) -> Matches:
        one_to_one, larger = self._match_one_to_one(rows), rows.with_three_or_more()
        if not len(larger):
            return one_to_one
        match_by_day = match_nearest_first if self.order == "nearest" else match_oldest_first
        if self.needs_equal_amounts:
            by_day = match_by_day(drop_amounts_out_of_range(larger), self.window)
            return Matches.concat([one_to_one, uncross(by_day, larger)])
        is_uniform = self._has_one_amount_a_side(larger)
        uniform = larger.where(is_uniform)
        by_day = match_by_day(uniform.with_values(amount=np.zeros(len(uniform), np.int64)), self.window)
        by_amount = match_best_first(larger.where(~is_uniform), self, self.order)
        return Matches.concat([one_to_one, uncross(Matches.concat([by_day, by_amount]), larger)])

    def _match_one_to_one(self, rows: Batch) -> Matches:
        """Match the groups of one source and one target. Most are like that, and they leave nothing to choose.

        Such a target directly follows its source, so every row is compared with the next and nothing is sorted.
        """
        this, following = slice(None, -1), slice(1, None)
        is_start, is_target = rows.is_start, rows.is_target
        fits = is_start[this] & ~is_start[following] & ~is_target[this] & is_target[following]
        fits[:-1] &= is_start[2:]  # The group has no third row.

        amount, day, currency, scale = rows.amount, rows.day, rows.currency, rows.arrays.scale
        expected, is_comparable = self.expected_amount(
            amount[this], day[this], currency[this], currency[following], scale
        )
        fits &= is_comparable & self.amount_fits(expected, amount[following], scale)
        fits &= self.window.holds(day[this], day[following])

        source = np.flatnonzero(fits)
        evidence = {name: amount[following].take(source) - expected.take(source) for name in self.evidence}
        return Matches(rows.position.take(source), rows.position[following].take(source), evidence)

    def _has_one_amount_a_side(self, rows: Batch) -> Mask:
        """Mark the groups that have one amount a side, where the two fit, such as a monthly rent less its fee.

        Only the days are left to choose by there, and the searches by day have no limit on the number of rows.
        """
        if self.exchange_rates:  # The amount expected then varies by day.
            return np.zeros(len(rows), bool)
        differs_from_previous = (run_starts(rows.amount) & ~run_starts(rows.is_target)) | run_starts(rows.currency)
        is_uniform = rows.count(differs_from_previous & ~rows.is_start) == 0
        # Sources come first in a group, so its first and last row give the two amounts.
        first, last, scale = rows.starts, np.append(rows.starts[1:], [len(rows)]) - 1, rows.arrays.scale
        expected, _ = self.expected_amount(
            rows.amount[first], rows.day[first], rows.currency[first], rows.currency[last], scale
        )
        return (is_uniform & self.amount_fits(expected, rows.amount[last], scale)).take(rows.code)

    def why_not(self, sources: pl.DataFrame, targets: pl.DataFrame) -> str:
        def reasons_of(source: pl.DataFrame, target: pl.DataFrame) -> list[str | None]:
            days = self.window.why_not(source["date"][0], target["date"][0])
            return [self._why_keys_differ(source, target), self._why_amounts_differ(source, target), days]

        reason = "another row fits as well or better"
        if "type" in sources and FIELD_MISMATCH in sources["type"].to_list():
            reason = "they fit, but a compared field differs"
        elif sources.height == targets.height == 1 and self.is_keyed:
            reason = "they fit, but an earlier rule linked them or their match was undone"
        return explain_closest_pair(sources, targets, reasons_of) or self._remaining_reason(reason)
