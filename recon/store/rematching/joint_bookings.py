"""Finds the bookings that clear only together: the rows that cite some entries, if they add up to what those absorb.

the rows                          the entries absorb
-20 (C1, C2)                      C1 -12, C2 -8        One line posts a whole journal.
-5 (C1), -7 (C1)                  C1 -12               An entry is posted in parts.
-12 (C1), +12 (C1)                nothing any more     An entry was posted, taken back and reversed.
-20 (C1, C2), +12 (C1)            C2 -8                So was one entry of a whole journal.
"""

from collections.abc import Sequence

import polars as pl
from polars import col


def join_by_citations(postings: pl.DataFrame, due: pl.DataFrame, scope: Sequence[str]) -> pl.DataFrame:
    """Return the `row` and each `recon_cited` entry of the postings that clear, numbered by `recon_set`.

    `postings` have a `row` and the list that it cites; `due` has what each cited entry absorbs in each currency. Both
    have the `scope`, `currency` and `amount`. The rows of one scope that cite a common entry are in one set.
    """
    entry = [*scope, "recon_cited"]
    links = postings.explode("recon_cited").drop_nulls("recon_cited").with_columns(recon_set="row")
    while True:
        merged = links.with_columns(col("recon_set").min().over(entry)).with_columns(col("recon_set").min().over("row"))
        if merged["recon_set"].equals(links["recon_set"]):
            break
        links = merged
    absorbed = due.join(links.select(*entry, "recon_set").unique(), on=entry, nulls_equal=True)
    parts = [
        links.unique("row").select("recon_set", "currency", "amount"),
        absorbed.select("recon_set", "currency", -col("amount")),
    ]
    gaps = pl.concat(parts).group_by("recon_set", "currency").agg(col("amount").sum()).filter(col("amount") != 0)
    links = links.join(gaps, on="recon_set", how="anti").filter(col("amount") != 0)
    return links.select("row", *entry, "recon_set")
