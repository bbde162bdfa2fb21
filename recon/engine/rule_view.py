"""The rows as one rule sees them: only those that its `where` lets through, and net of a fee that is an expression.

So no search needs to know of either option. With `where="kind = 'card'"` and a fee of 3% on charges only:

    side     kind   amount    the rule sees
    source   card   100.00    97.00
    source   card   -20.00    -20.00
    source   cash   50.00     nothing
    target   card   97.00     97.00
"""

import copy
from dataclasses import dataclass

import numpy as np
import polars as pl

from recon.batch.arrays import Mask
from recon.batch.batch import Batch
from recon.batch.row_arrays import RowArrays
from recon.matching.amounts import saturating_add
from recon.matching.rule import Rule
from recon.schema import SIDES


@dataclass(frozen=True)
class RuleView:
    arrays: RowArrays  # They share `state`, notes and evidence with the real ones.
    is_seen: Mask | None  # None where the rule sees the rows as they are.

    @classmethod
    def of(cls, arrays: RowArrays, rule: Rule) -> "RuleView":
        if not any(map(rule.formulas, SIDES)):
            return cls(arrays, None)
        view, is_seen = copy.copy(arrays), np.ones(arrays.height, bool)
        view.first_leg = arrays.first_leg  # It is built on first use, and must be shared too.
        view.rule_cache = {}  # What other rules have worked out holds for other rows.
        for side, rows, first in zip(SIDES, arrays.input.valid, (0, arrays.source_rows), strict=True):
            if rows.height and (fits := rule.test_where(rows, side, arrays.scale)) is not None:
                is_seen[first : first + rows.height] = fits.to_numpy()

        # Only the rows seen need a fee, so a table of rates may lack the others.
        sources = np.flatnonzero(is_seen[: arrays.source_rows])
        if rule.fee_formula is not None and len(sources):
            rows = arrays.input.valid[0].filter(pl.Series(is_seen[: arrays.source_rows]))
            fees = rule.fee_formula.evaluate(rows, arrays.scale)
            is_seen[sources] = fees.is_not_null().to_numpy()
            view.amount = arrays.amount.copy()
            view.amount[sources] = saturating_add(view.amount[sources], -fees.fill_null(0).to_numpy())
        return cls(view, is_seen)

    def narrow(self, rows: Batch) -> Batch:
        """Return what the rule sees of some rows, in their groups."""
        if self.is_seen is None:
            return rows
        return Batch(self.arrays, rows.position, rows.is_start).where(self.is_seen.take(rows.position))
