"""The rule that matches several rows of one key whose totals agree."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import polars as pl

from recon.batch.arrays import Ints, Mask, run_starts, sort_order, sum_by_group
from recon.batch.batch import Batch
from recon.errors import ReconError
from recon.matching.amounts import MAX_SAFE_AMOUNT
from recon.matching.keys import group_by_keys, merge_overlapping_groups
from recon.matching.rule import NO_OTHER_SIDE, AmountRule, Matches
from recon.matching.window import Days
from recon.parallel import parallel_map


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Group(AmountRule):
    """Matches one row against several of the other side, with the same key and currency and an equal total.

    Args:
        days: Rows are cut into clusters wherever consecutive dates are further apart than this.
        many_to_many: Accepts any number of rows on each side, as a batch key needs.
    """

    kind: ClassVar[str] = "group"

    days: Days = 3
    many_to_many: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.days, list | tuple):
            raise ReconError("A Group's days is the gap between consecutive rows: one number, or 'any'.")

    def find(self, unmatched: Batch) -> Matches:
        """Cut each group into clusters by day, and match each cluster whole or not at all. With `days=3`:

        | Side   | Day | Amount | Cluster | Result                                                   |
        | ------ | --- | ------ | ------- | -------------------------------------------------------- |
        | source | 0   | 90     | 0       | Matched, since 30 + 60 = 90                              |
        | target | 2   | 30     | 0       | Matched                                                  |
        | target | 5   | 60     | 0       | Matched, since only the 3 days from the row before count |
        | source | 20  | 50     | 1       | Unmatched, since its cluster has no target               |
        | target | 24  | 50     | 2       | Unmatched, since its cluster has no source               |
        """
        if not self.keys:  # The engine has cut these rows into slices already.
            return self._match_groups(unmatched)
        groups = group_by_keys(self.keys, unmatched)
        if self.has_pattern:
            groups = merge_overlapping_groups(groups)
        return Matches.concat(parallel_map(self._match_groups, groups.slices()))

    def _match_groups(self, rows: Batch) -> Matches:
        clusters = self._split_into_clusters(rows if self.many_to_many else rows.with_three_or_more())
        targets, sources = clusters.count(clusters.is_target), clusters.count(~clusters.is_target)
        fewer, more = np.minimum(sources, targets), np.maximum(sources, targets)
        has_right_shape = fewer > 0 if self.many_to_many else (fewer == 1) & (more > 1)
        clusters = clusters.where(has_right_shape.take(clusters.code))

        fits, deviation = self._compare_totals(clusters)
        is_matched = fits.take(clusters.code)
        evidence = {name: deviation.take(clusters.code)[is_matched] for name in self.evidence}
        return Matches.of_groups(clusters.where(is_matched), **evidence)

    def _split_into_clusters(self, rows: Batch) -> Batch:
        """Split the groups wherever consecutive days are too far apart, and by currency unless there are rates."""
        currency = np.zeros(len(rows), np.uint8) if self.exchange_rates else rows.currency
        order = sort_order(rows.code, currency, rows.day)
        day, is_start = rows.day.take(order), rows.is_start | run_starts(currency.take(order))
        is_start[1:] |= day[1:] > self.window.last_day(day[:-1])
        return rows.take(order, is_start)

    def _compare_totals(self, clusters: Batch) -> tuple[Mask, Ints]:
        """Return, for each cluster, whether its totals fit, and the targets' total minus the total expected."""
        code, is_target, scale = clusters.code, clusters.is_target, clusters.arrays.scale
        amount, currency = clusters.amount, clusters.currency

        # A cluster's targets must all be in one currency, and each of its sources must convert into that one.
        target_currency = np.zeros(len(clusters.starts), currency.dtype)
        target_currency[code[is_target]] = currency[is_target]
        into = target_currency.take(code)
        expected, has_rate = self.expected_amount(amount, clusters.day, currency, into, scale)
        is_comparable = clusters.count(~np.where(is_target, currency == into, has_rate)) == 0

        deviation = _sum_by_cluster(clusters, np.where(is_target, amount, -expected))
        if not self.tolerance_bounds:
            return is_comparable & (deviation == 0), deviation
        if self.tolerance_bounds.allows_any:
            return is_comparable, deviation
        expected_total = _sum_by_cluster(clusters, np.where(is_target, 0, expected))
        is_near = self.amount_fits(expected_total, expected_total + deviation, scale)
        return is_comparable & is_near & (np.abs(deviation) < MAX_SAFE_AMOUNT), deviation

    def why_not(self, sources: pl.DataFrame, targets: pl.DataFrame) -> str:
        fewer, more = sorted([sources.height, targets.height])
        if not fewer:
            return NO_OTHER_SIDE
        if not self.many_to_many and (fewer > 1 or more == 1):
            return f"it needs one row against several, not {sources.height} against {targets.height}"
        dates = sorted({*sources["date"], *targets["date"]})
        first_wide_gap = next(filter(None, map(self.window.why_not, dates, dates[1:])), None)
        reasons = (self._why_keys_differ(sources, targets), self._why_amounts_differ(sources, targets), first_wide_gap)
        return "; ".join(filter(None, reasons)) or self._remaining_reason("other rows belong to the same group")


def _sum_by_cluster(clusters: Batch, amount: Ints) -> Ints:
    """Sum exactly, then clip, so that two totals can be added. A deviation that reaches the clip is never accepted."""
    total = sum_by_group(clusters.code, amount, len(clusters.starts))
    if total.dtype != pl.Int64:
        total = total.clip(-MAX_SAFE_AMOUNT, MAX_SAFE_AMOUNT).cast(pl.Int64)
    return np.clip(total.to_numpy(), -MAX_SAFE_AMOUNT, MAX_SAFE_AMOUNT)
