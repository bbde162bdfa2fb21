"""The `difference` of a match or a case: its target total minus its source total, in each currency."""

import numpy as np
import polars as pl
from polars import col

from recon.batch.arrays import Ints, run_firsts, run_starts, sort_order, sum_by_group, to_nullable
from recon.errors import ReconError


def place_differences(first_row: Ints, amount: Ints, currency: Ints | None, source_rows: int) -> pl.Series:
    """Return the difference, in units, on the first row of each group and currency, and null on the other rows.

    The rows are the source's and then the target's. `first_row` is the index of the first row of each row's group,
    and `currency` has codes, or is None where all rows have the same.

        side     first_row   amount   currency   difference
        source   0           100      EUR        -40
        source   1           7        EUR        -7
        target   0           60       EUR        null
        target   0           45       USD        45
    """
    holder = first_row
    if currency is not None:  # A row in another currency than its group's first counts on the first row in its own.
        foreign = np.flatnonzero(currency != currency[first_row])
        foreign = foreign.take(sort_order(first_row.take(foreign), currency.take(foreign)))
        holder = first_row.copy()
        holder[foreign] = foreign.take(run_firsts(run_starts(first_row.take(foreign), currency.take(foreign))))
    signed = amount.copy()
    signed[:source_rows] *= -1
    total, is_holder = sum_by_group(holder, signed, len(holder)), holder == np.arange(len(holder), dtype=holder.dtype)
    if total.dtype == pl.Int64:
        return to_nullable(total.to_numpy(), is_holder)
    return total.set(pl.Series(~is_holder), None)


def signed_amount() -> pl.Expr:
    """Return what each row of a table adds to target minus source."""
    return pl.when(col("side") == "target").then("amount").otherwise(-col("amount"))


def check_match_differences(matches: pl.LazyFrame) -> None:
    """Raise unless the legs of every match add up to its `difference`, in each currency.

    The totals of a run cannot show two wrong matches that cancel out. Grouping by match would, but needs memory for
    each one. So each match gets a random weight, and only if the weighted errors do not add up to zero is the match
    looked for. Wrong matches slip through that sum about once in a billion times.
    """
    error = signed_amount().to_physical() - col("difference").to_physical().fill_null(0)
    weight = (col("match_id").hash() ^ col("currency").hash()) % 2**30 + 1
    if not matches.select((error * weight.cast(pl.Int128)).sum()).collect().item():
        return
    sums = matches.group_by("match_id", "currency").agg(col("difference").sum(), legs=signed_amount().sum())
    wrong = sums.filter(col("legs") != col("difference")).sort("match_id", "currency").head(1).collect()
    match_id, currency, stated, legs = wrong.row(0)
    raise ReconError(
        f"The proof failed{f' in {currency}' if currency else ''}: the legs of match {match_id} differ by {legs}, "
        f"but its difference is {stated}."
    )
