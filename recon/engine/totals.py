"""The proof: no row and no money went missing."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from decimal import Decimal, localcontext
from typing import NamedTuple

import numpy as np
import polars as pl

from recon.batch.arrays import Ints, fill_by_slice, run_numbers, run_starts, slices, sort_order, sum_by_group
from recon.batch.row_arrays import RowArrays
from recon.errors import ReconError
from recon.schema import Side


def in_order(summary: pl.DataFrame) -> pl.DataFrame:
    # As one struct, the labels sort three times as fast as column by column.
    return summary.sort(pl.struct(summary.columns[:-2]))


def added_up(parts: pl.DataFrame) -> pl.DataFrame:
    """One row for each side, currency, scope and outcome, in no order."""
    return parts.group_by(parts.columns[:-2]).agg(pl.col("rows", "amount").sum())


class Tally(NamedTuple):
    """One entry for each scope, currency, side and state that has rows."""

    state: Ints
    rows: Ints
    amount: pl.Series
    example: Ints  # The position of one of those rows.


def tally(columns: RowArrays) -> Tally:
    accepted = columns.valid_rows
    state, label = columns.state[:accepted], columns.currency[:accepted]
    for codes in columns.scope:
        label = _combined(label, codes[:accepted])
    states = int(state.max(initial=0)) + 1
    cells = (int(label.max(initial=0)) + 1) * 2 * states
    cell = fill_by_slice(
        accepted, np.intp, lambda part: np.multiply(label[part], 2 * states, dtype=np.intp) + state[part]
    )
    cell[columns.source_rows :] += states
    rows = np.bincount(cell)
    used = np.flatnonzero(rows)
    example = np.empty(cells, np.uint32)
    for part in slices(accepted):
        example[cell[part]] = np.arange(part.start, part.stop)
    return Tally(
        used % states, rows[used], sum_by_group(cell, columns.amount[:accepted], cells).gather(used), example[used]
    )


def _combined(label: Ints, codes: Ints) -> Ints:
    """Small numbers that are equal where both columns are."""
    if not len(label):
        return label
    lowest, labels = codes.min(), int(label.max()) + 1
    if (cells := (int(codes.max()) - int(lowest) + 1) * labels) <= len(label):
        cell = fill_by_slice(
            len(label),
            np.intp,
            lambda part: (codes[part].astype(np.intp) - lowest.astype(np.intp)) * labels + label[part],
        )
        is_used = np.zeros(cells, bool)
        is_used[cell] = True
        return (np.cumsum(is_used, dtype=np.uint32) - 1).take(cell)
    order = sort_order(label, codes)
    combined = np.empty(len(label), np.uint32)
    combined[order] = run_numbers(run_starts(label.take(order), codes.take(order)))
    return combined


_FEW_ROWS = 1000


def check_proof(summary: pl.DataFrame, differences: pl.DataFrame, rows_read: Mapping[Side, int]) -> None:
    """Raise unless every row read has one outcome and, per currency, the differences explain the totals.

    `differences` has the `currency` and `difference` of the matches and exceptions; it may be summed already.
    """
    placed: Counter[str] = Counter()
    # Per currency: target minus source, and what the differences make of it.
    expected: dict[str | None, Decimal] = defaultdict(Decimal)
    explained: dict[str | None, Decimal] = defaultdict(Decimal)
    if summary.height > _FEW_ROWS:
        summary = summary.group_by("side", "currency", "outcome").agg(pl.col("rows", "amount").sum())
    with localcontext(prec=76):
        for side, currency, outcome, rows, amount in summary["side", "currency", "outcome", "rows", "amount"].rows():
            placed[side] += rows if outcome else 0
            if outcome != "rejected":
                expected[currency] += amount if side == "target" else -amount
    explained.update(
        differences.lazy().group_by("currency").agg(pl.col("difference").sum()).collect(engine="in-memory").rows()
    )

    for side, read in rows_read.items():
        if placed[side] != read:
            raise ReconError(f"The proof failed: the {side} has {read:,} rows, but {placed[side]:,} have an outcome.")
    for currency in {*expected, *explained}:
        if expected[currency] != explained[currency]:
            raise ReconError(
                f"The proof failed{f' in {currency}' if currency else ''}: target minus source is "
                f"{expected[currency]}, but the differences add up to {explained[currency]}."
            )
