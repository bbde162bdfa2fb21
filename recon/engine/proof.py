"""The proof: no row and no money went missing."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from decimal import Decimal, localcontext

import polars as pl

from recon.errors import ReconError
from recon.vocabulary import Side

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
