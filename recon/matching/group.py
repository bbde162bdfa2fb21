"""The rule that matches several rows of one key whose totals agree."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import polars as pl

from recon.batch.arrays import Ints, Mask, run_starts, sort_order, sum_by_group
from recon.batch.batch import Batch
from recon.matching.amounts import MAX_SAFE_AMOUNT
from recon.matching.keys import group_by_keys, merge_overlapping_groups
from recon.matching.rule import NO_OTHER_SIDE, AmountRule, Matches
from recon.matching.window import Days
from recon.parallel import parallel_map

MAX_BATCH_WAIT_DAYS = 31  # A batch that never stops growing must not keep its first rows pending for ever.


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Group(AmountRule):
    """Matches one row against several of the other side, with the same key and currency and an equal total.

    Args:
        days: One number cuts the rows into clusters wherever consecutive dates are further apart than that. A pair
            (earliest, latest) bounds the last target's day minus the last source's, however old the other rows are.
        many_to_many: Accepts any number of rows on each side, as a batch key needs.
    """

    kind: ClassVar[str] = "group"

    days: Days = 3
    many_to_many: bool = False

    @property
    def _counts_from_last_row(self) -> bool:
        return isinstance(self.days, list | tuple)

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
        return Matches.concat(parallel_map(self._match_groups, self._regroup(unmatched).slices()))

    def last_pending_day(self, unmatched: Batch) -> Ints:
        """Let the rows of a cluster that has only one side so far wait for as long as its last row does."""
        clusters = self._split_into_clusters(self._regroup(unmatched))
        is_one_sided = (clusters.count(clusters.is_target) == 0) | (clusters.count(~clusters.is_target) == 0)
        clusters = clusters.where(is_one_sided.take(clusters.code))
        own_day = super().last_pending_day(clusters)
        last_of_cluster = np.maximum.reduceat(own_day, clusters.starts).take(clusters.code)

        last_day = np.empty(unmatched.arrays.valid_rows, np.int64)
        last_day[unmatched.position] = super().last_pending_day(unmatched)
        if self.days != "any" and not self.link:
            last_day[clusters.position] = np.minimum(last_of_cluster, own_day + MAX_BATCH_WAIT_DAYS)
        return last_day.take(unmatched.position)

    def takes_so_many(self, sources: Ints, targets: Ints) -> Mask:
        fewer, more = np.minimum(sources, targets), np.maximum(sources, targets)
        return fewer > 0 if self.many_to_many else (fewer == 1) & (more > 1)

    def _regroup(self, rows: Batch) -> Batch:
        groups = group_by_keys(self.keys, rows)
        return merge_overlapping_groups(groups) if self.has_pattern else groups

    def _match_groups(self, rows: Batch) -> Matches:
        clusters = self._split_into_clusters(rows if self.many_to_many else rows.with_three_or_more())
        targets, sources = clusters.count(clusters.is_target), clusters.count(~clusters.is_target)
        clusters = clusters.where(self.takes_so_many(sources, targets).take(clusters.code))

        fits, deviation = self._compare_totals(clusters)
        if self._counts_from_last_row:
            fits &= self.window.holds(*(_last_day(clusters, it) for it in (~clusters.is_target, clusters.is_target)))
        is_matched = fits.take(clusters.code)
        evidence = {name: deviation.take(clusters.code)[is_matched] for name in self.evidence}
        return Matches.of_groups(clusters.where(is_matched), **evidence)

    def _split_into_clusters(self, rows: Batch) -> Batch:
        """Split the groups by currency unless there are rates, and then by day.

        With one number for `days`, a cluster ends where the next day is too far off. With a pair, it ends with its
        targets: a source that is too late for them starts the next. With `days=(1, 3)`, and S0 for a source on day 0,
        S0 S20 S21 T21 T23 gives the clusters S0 S20 T21 and S21 T23.
        """
        currency = np.zeros(len(rows), np.uint8) if self.exchange_rates else rows.currency
        day = rows.day
        if self._counts_from_last_row:  # Each target is placed behind the last source that it could pay for.
            day = np.where(rows.is_target, self.window.seen_from(is_target=True).last_day(day), day)
        order = sort_order(rows.code, currency, day)
        day, is_target = day.take(order), rows.is_target.take(order)
        is_start = rows.is_start | run_starts(currency.take(order))
        if self._counts_from_last_row:
            is_start[1:] |= is_target[:-1] & ~is_target[1:]
        else:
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
        if self._counts_from_last_row:
            days = self.window.why_not(max(sources["date"]), max(targets["date"]))
        else:
            dates = sorted({*sources["date"], *targets["date"]})
            days = next(filter(None, map(self.window.why_not, dates, dates[1:])), None)
        reasons = (self._why_keys_differ(sources, targets), self._why_amounts_differ(sources, targets), days)
        return "; ".join(filter(None, reasons)) or self._remaining_reason("other rows belong to the same group")


def _last_day(clusters: Batch, is_counted: Mask) -> Ints:
    """Return the last day of each cluster's marked rows. Every cluster must have one."""
    return np.maximum.reduceat(np.where(is_counted, clusters.day, np.iinfo(np.int32).min), clusters.starts)


def _sum_by_cluster(clusters: Batch, amount: Ints) -> Ints:
    """Sum exactly, then clip, so that two totals can be added. A deviation that reaches the clip is never accepted."""
    total = sum_by_group(clusters.code, amount, len(clusters.starts))
    if total.dtype != pl.Int64:
        total = total.clip(-MAX_SAFE_AMOUNT, MAX_SAFE_AMOUNT).cast(pl.Int64)
    return np.clip(total.to_numpy(), -MAX_SAFE_AMOUNT, MAX_SAFE_AMOUNT)
