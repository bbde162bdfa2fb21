"""The proof: no row and no money went missing."""

from collections.abc import Mapping

import polars as pl

from recon.errors import ReconError
from recon.vocabulary import Side


def check_proof(summary: pl.DataFrame, differences: pl.DataFrame, rows_read: Mapping[Side, int]) -> None:
    """Raise unless every row read has one outcome and, per currency, the differences explain the totals.

    `differences` has the `currency` and `difference` of the matches and exceptions; it may be summed already.
    """
    for side, read in rows_read.items():
        if (placed := summary.filter((summary["side"] == side) & summary["outcome"].is_not_null())["rows"].sum()) != read:
            raise ReconError(f"The proof failed: the {side} has {read:,} rows, but {placed:,} have an outcome.")
    amount = pl.col("amount")
    gap = summary.lazy().filter(pl.col("outcome") != "rejected")
    gap = gap.select("currency", gap=pl.when(pl.col("side") == "target").then(amount).otherwise(-amount))
    both = pl.concat([gap, differences.lazy().select("currency", "difference")], how="diagonal")
    for currency, expected, explained in both.group_by("currency").sum().collect(engine="in-memory").rows():
        if expected != explained:
            raise ReconError(
                f"The proof failed{f' in {currency}' if currency else ''}: target minus source is {expected}, "
                f"but the differences add up to {explained}."
            )
