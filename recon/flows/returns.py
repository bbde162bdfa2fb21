"""Finds money that has reached the last feed and gone back, as a payout does that the bank returns a week later.

The rules have matched the credit by then, and the return is left over as a case:

    payout PO1   100  3 March ---- match ---- bank PO1   100  3 March
                                   case 9 --- bank PO1  -100 12 March

A return takes back all that a match has brought in, under the same key, currency and scope.

| The case's bank rows | Take back matches of | Because                                               |
| -------------------- | -------------------- | ----------------------------------------------------- |
| -100, -60            | 100 and 60, or 160   | Each row may be a return, and so may all together     |
| -100, 100, -60       | 60                   | The first has been paid again                         |
| -100, 40, 60         | Nothing              | They add up to nothing, and no more than that is back |
"""

import polars as pl
from polars import col

from recon.results.tables import Tables


def find_returns(tables: Tables) -> pl.DataFrame:
    """Return the `match_id` of each credit that has gone back, with the return's case, `status` and day (`since`).

    Where a key has several such credits, they are the last ones before the return.
    """
    scopes = list(dict.fromkeys(["currency", *tables.by]))
    place = pl.struct("key", *scopes).alias("place")
    returns = _list_returned_amounts(tables, scopes, place)
    found = _sum_credits(tables, scopes, place, returns).join(returns, on=["place", "amount"])
    found = found.filter(col("date") <= col("since")).sort("date", "match_id", "case_id", descending=True)
    found = found.filter(pl.int_range(pl.len()).over("case_id", "place", "amount") < col("times"))
    found = found.filter(col("amount").abs().cum_sum().over("case_id", "place") <= col("net").abs())
    return found.unique("match_id", keep="first").select("match_id", "case_id", "case_type", "status", "since")


def _list_returned_amounts(tables: Tables, scopes: list[str], place: pl.Expr) -> pl.DataFrame:
    """List each `amount` that a case may take back, how many `times`, and the `net` that it takes back in all."""
    columns = ["side", "case_id", "case_type", "amount", "date", "key", *scopes]
    unmatched = tables.table("exceptions", [*columns, "status"] if tables.has_statuses else columns)
    rows = unmatched.filter(col("key").is_not_null(), side="target").select(
        "case_id",
        place,
        col("case_type").cast(pl.String),
        -col("amount"),
        status=col("status") if tables.has_statuses else pl.lit("open"),
        since="date",
    )
    case, about = ["case_id", "place"], [col("case_type", "status").first(), col("since").max()]
    whole = rows.group_by(case).agg(*about, col("amount").sum(), times=pl.lit(1, pl.Int64))
    is_outward = (col("amount") > 0) == (col("net") > 0)
    singly = (
        rows.join(whole.select(*case, net="amount"), on=case, maintain_order="left")
        .group_by(*case, "net", amount=pl.when(is_outward).then("amount").otherwise(-col("amount")))
        .agg(*about, times=(is_outward.cast(pl.Int64) * 2 - 1).sum())
        .filter(col("times") > 0, col("amount") != col("net"))
    )
    both = pl.concat([whole.with_columns(net="amount"), singly], how="diagonal")
    return both.filter(col("net") != 0).collect()


def _sum_credits(tables: Tables, scopes: list[str], place: pl.Expr, returns: pl.DataFrame) -> pl.DataFrame:
    """Return what each match has brought in under the keys of the returns, if it has a source row."""
    legs = tables.table("matches", ["side", "match_id", "reference", "amount", "date", *scopes])
    credits = legs.filter((col("amount") > 0).is_in((returns["net"] > 0).unique().implode()), side="target")
    credits = (credits if returns.height else credits.clear()).with_columns(tables.key())
    credits = credits.filter(col("key").is_in(returns["place"].struct["key"].implode()))
    sums = credits.group_by("match_id", place).agg(col("amount").sum(), col("date").max()).collect(engine="streaming")
    paying = legs.filter(col("match_id").is_in(sums["match_id"].implode()), side="source").select("match_id")
    return sums.join((paying if sums.height else paying.clear()).collect(engine="streaming"), on="match_id", how="semi")
