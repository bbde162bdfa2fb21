"""`overcharge`: how much more was kept back from a case than the fee that a rule expects."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from recon.batch.arrays import run_starts, sum_by_group
from recon.batch.batch import Batch
from recon.engine.rule_view import RuleView
from recon.matching.rule import AmountRule


def find_overcharges(cases: Batch, rules: Sequence[AmountRule]) -> pl.Series:
    """Return a value for each valid row, in units: on a case's first row its overcharge, and otherwise null.

    A case is judged by the first rule that sees all its rows, and that would take so many. It must be in one currency.

        source   expected fee   target   difference   overcharge
        100.00   3.20           96.00    -4.00        0.80
        100.00   3.20           97.00    -3.00        -0.20
    """
    overcharges = pl.Series(dtype=pl.Int128).clear(cases.arrays.valid_rows)
    sources, targets = cases.count(~cases.is_target), cases.count(cases.is_target)
    has_one_currency = cases.count(run_starts(cases.currency) & ~cases.is_start) == 0
    for rule in reversed(rules):
        view = RuleView.of(cases.arrays, rule)
        applies = has_one_currency & rule.takes_so_many(sources, targets)
        if view.is_seen is not None:
            applies &= cases.count(~view.is_seen.take(cases.position)) == 0
        rows = view.narrow(cases.where(applies.take(cases.code)))
        if len(rows):
            expected, _ = rule.expected_amount(rows.amount, rows.day, rows.currency, rows.currency, rows.arrays.scale)
            totals = sum_by_group(rows.code, np.where(rows.is_target, -rows.amount, expected), len(rows.starts))
            overcharges.scatter(rows.position.take(rows.starts), totals.cast(pl.Int128))
    return overcharges
