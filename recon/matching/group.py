"""Several rows whose totals agree."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from recon.batch.arrays import Ints, Mask, run_starts, sort_order, sum_by_group
from recon.batch.batch import Batch
from recon.errors import ReconError
from recon.matching.comparing import AmountRule
from recon.matching.keys import connected, grouped_by
from recon.matching.reasons import NO_OTHER_SIDE, otherwise, why_keys_differ
from recon.matching.rule import Matches
from recon.matching.window import Days
from recon.parallel import parallel_map


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Group(AmountRule):
    """Matches one row against several of the other side, with the same key and currency and an equal total.

    Args:
        days: Rows are cut into clusters wherever consecutive dates are further apart than this.
        many_to_many: Accepts any number of rows on each side, as a batch key needs.
    """

    days: Days = 3
    many_to_many: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.days, list | tuple):
            raise ReconError("A Group's days is the gap between consecutive rows: one number, or 'any'.")

    def find(self, open_rows: Batch) -> Matches:
        groups = grouped_by(self.keys, open_rows)
        if self.keys and self.keys[0].has_pattern:
            groups = connected(groups)
        return Matches.concat(parallel_map(self._find_in, groups.slices() if self.keys else [groups]))

    def _find_in(self, rows: Batch) -> Matches:
        clusters = self._clusters(rows if self.many_to_many else rows.with_three_or_more())
        targets, sources = clusters.count(clusters.is_target), clusters.count(~clusters.is_target)
        fewer, more = np.minimum(sources, targets), np.maximum(sources, targets)
        clusters = clusters.where((fewer > 0 if self.many_to_many else (fewer == 1) & (more > 1)).take(clusters.code))
        fits, deviation = self._balance(clusters)
        is_matched = fits.take(clusters.code)
        evidence = {name: deviation.take(clusters.code)[is_matched] for name in self.evidence}
        return Matches.of_groups(clusters.where(is_matched), **evidence)

    def _clusters(self, rows: Batch) -> Batch:
        currency = np.zeros(len(rows), np.uint8) if self.exchange else rows.currency
        order = sort_order(rows.code, currency, rows.day)
        day, is_start = rows.day.take(order), rows.is_start | run_starts(currency.take(order))
        is_start[1:] |= day[1:] > self.window.last(day[:-1])
        return rows.take(order, is_start)

    def _balance(self, rows: Batch) -> tuple[Mask, Ints]:
        """For each cluster: whether it fits, and target minus expected total."""
        code, is_target, count, scale = rows.code, rows.is_target, len(rows.starts), rows.arrays.scale
        into = np.zeros(count, rows.currency.dtype)
        into[code[is_target]] = rows.currency[is_target]
        expected, comparable = self.expected(rows.amount, rows.day, rows.currency, into.take(code), scale)
        is_sound = rows.count(~np.where(is_target, rows.currency == into.take(code), comparable)) == 0

        deviation = _capped(sum_by_group(code, np.where(is_target, rows.amount, -expected), count))
        if not self.slack:
            return is_sound & (deviation == 0), deviation
        base = _capped(sum_by_group(code, np.where(is_target, 0, expected), count))
        lowest, highest = self.allowed(base, scale)
        if self.tolerance == "any" and self.percent is None:
            return is_sound, deviation
        return is_sound & (base + deviation >= lowest) & (base + deviation <= highest) & (
            abs(deviation) < _CAP
        ), deviation

    def why_not(self, sources: pl.DataFrame, targets: pl.DataFrame) -> str:
        counts = sorted([sources.height, targets.height])
        if not counts[0]:
            return NO_OTHER_SIDE
        if not self.many_to_many and (counts[0] > 1 or counts[1] == 1):
            return f"it needs one row against several, not {sources.height} against {targets.height}"
        dates = sorted({*sources["date"], *targets["date"]})
        days = next(filter(None, map(self.window.why_not, dates, dates[1:])), None)
        faults = (why_keys_differ(self, sources, targets), self.why_amounts_differ(sources, targets), days)
        return "; ".join(filter(None, faults)) or otherwise(self, "other rows belong to the same group")


# Half of Int64's range, so that two totals add safely. A tolerance beyond it is no longer about rounding.
_CAP = 2**62 - 1


def _capped(total: pl.Series) -> Ints:
    return np.clip(
        (total if total.dtype == pl.Int64 else total.clip(-_CAP, _CAP).cast(pl.Int64)).to_numpy(), -_CAP, _CAP
    )
