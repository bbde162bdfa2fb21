"""One row against several."""

from dataclasses import dataclass

import numpy as np

from recon.batch import Batch
from recon.batch.arrays import run_starts, sort_order, totals
from recon.matching.rule import Found, Rule
from recon.matching.window import Window


@dataclass(frozen=True, kw_only=True, eq=False)
class Group(Rule):
    """Matches one row against several of the other side, with the same key and currency and an equal total.

    Args:
        days: Rows are cut into clusters wherever consecutive dates are further apart than this.
        name: Shown as `rule` in the matches.
    """

    days: int = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        Window.of(self.days)

    @property
    def reach_days(self) -> tuple[int, int]:
        return self.days, self.days

    def find(self, open_rows: Batch) -> Found:
        rows = open_rows.crowded()
        order = sort_order(rows.code, rows.currency, rows.day)
        is_start = rows.is_start | run_starts(rows.currency.take(order))
        is_start[1:] |= np.diff(rows.day.take(order)) > self.days
        clusters = rows.take(order, is_start)

        targets, sources = clusters.count(clusters.is_target), clusters.count(~clusters.is_target)
        signed = np.where(clusters.is_target, clusters.amount, -clusters.amount)
        balances = (totals(clusters.code, signed, len(targets)) == 0).to_numpy()
        is_match = balances & (np.minimum(sources, targets) == 1) & (np.maximum(sources, targets) > 1)
        matched = clusters.where(is_match.take(clusters.code))
        return Found(np.minimum.reduceat(matched.position, matched.starts).take(matched.code), matched.position)
