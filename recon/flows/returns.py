"""Finds money that has reached the last feed and gone back, as a payout does that the bank returns a week later.

The rules have matched the credit by then, and the return is a case without a source row:

    payout PO1   100  3 March ---- match ---- bank PO1   100  3 March
                                   case 9 --- bank PO1  -100 12 March

A case is taken for a return only if it takes back the whole of a matched row with its key, currency and scope. So one
in which the money has come a second time, and which adds up to nothing, is no return.
"""

import polars as pl
from polars import col

from recon.results.tables import Tables


def find_returns(tables: Tables) -> pl.DataFrame:
    """Return the `match_id` of each credit that has gone back, with the return's case, `status` and day (`since`).

    Where a key has several such credits, it is the last one before the return.
    """
    scopes = list(dict.fromkeys(["currency", *tables.by]))
    place = pl.struct("key", *scopes).alias("place")
    columns = ["side", "case_id", "case_type", "amount", "date", "key", *scopes]
    unmatched = tables.table("exceptions", [*columns, "status"] if tables.has_statuses else columns)
    cases = (
        unmatched.filter(col("key").is_not_null(), side="target")
        .join(unmatched.filter(side="source"), on="case_id", how="anti", maintain_order="left")
        .group_by("case_id", place)
        .agg(
            col("case_type").first().cast(pl.String),
            -col("amount").sum(),
            status=col("status").first() if tables.has_statuses else pl.lit("open"),
            since=col("date").max(),
        )
        .collect()
    )
    credits = tables.table("matches", ["side", "row", "match_id", "reference", "amount", "date", *scopes])
    credits = credits.filter(col("amount").is_in(cases["amount"].implode()), side="target")
    # Keys are worked out only for the few rows that have the amount of such a case.
    rows = (credits if cases.height else credits.clear()).collect(engine="streaming").with_columns(tables.key())
    found = rows.select("row", "match_id", "amount", "date", place).join(cases, on=["place", "amount"])
    found = found.filter(col("date") <= col("since")).sort("date", "row").unique("case_id", keep="last")
    return found.select("match_id", "case_id", "case_type", "status", "since")
