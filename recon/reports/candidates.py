"""Finds the open rows that `explain` shows beside a case: those that `suggest` ranks first for its largest row."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import polars as pl
from polars import col

from recon.column_text import format_dates
from recon.display import format_count, format_value
from recon.reports.suggest import is_plausible, list_columns, rank_partners
from recon.results.tables import Tables
from recon.schema import WEIGHTS

MAX_CANDIDATES = 5
MAX_ROWS_SCORED = 5_000  # Of more open rows, those with the case's key or amount count, and then the nearest in days.
_MIN_CITED_CHARACTERS = 4  # A shorter key turns up inside others by chance.


class Candidates(NamedTuple):
    others: pl.DataFrame  # Rows of other cases, the likeliest first.
    partner: pl.DataFrame  # The likeliest row of the case itself, if it has rows of both sides.


def find_candidates(tables: Tables, case: pl.DataFrame) -> Candidates:
    """Rows of another scope or currency can be no partner, but those with the case's key are worth seeing too."""
    columns, scope = list_columns(tables), list(dict.fromkeys(["currency", *tables.by]))
    ours = case.sort(col("amount").abs(), descending=True, maintain_order=True).head(1)
    others = tables.undecided(columns).filter(col("case_id") != ours["case_id"][0])
    is_in_scope = pl.all_horizontal(col(name).eq_missing(pl.lit(ours[name]).first()) for name in scope)

    days_apart = (col("date").to_physical().cast(pl.Int64) - ours["date"].to_physical()[0]).abs()
    is_like = _is_related(ours["key"][0]) | (col("amount").abs() == pl.lit(ours["amount"]).first().abs())
    near = others.filter(is_in_scope).bottom_k(MAX_ROWS_SCORED, by=[~is_like, days_apart, "side", "row"])
    rows = pl.concat([case.select(columns), near.collect()]).sort("side", "row")
    own = ((rows["side"] == ours["side"][0]) & (rows["row"] == ours["row"][0])).arg_max()
    ranked = rank_partners(tables, rows).filter(own=own)
    ranked = rows[ranked["other"]].hstack(ranked.select("score", "reasons", *WEIGHTS))

    is_own_case = col("case_id") == ours["case_id"][0]
    likely = ranked.filter(~is_own_case, is_like | is_plausible())
    has_our_key = col("key") == pl.lit(ours["key"]).first()
    elsewhere = others.filter(~is_in_scope, has_our_key, col("side") != ours["side"][0]).bottom_k(2, by="row").collect()
    listed = pl.concat([likely.head(MAX_CANDIDATES - elsewhere.height), elsewhere.sort("row")], how="diagonal")
    return Candidates(_add_how_each_differs(listed, ours, scope), ranked.filter(is_own_case).head(1))


def _is_related(our_key: str | None) -> pl.Expr:
    """Say whether a row's key is ours, holds ours, or is held in ours."""
    key = col("key")
    if our_key is None or len(our_key) < _MIN_CITED_CHARACTERS:
        return (key == pl.lit(our_key, pl.String)).fill_null(False)
    is_cited = pl.lit(our_key).str.contains(key, literal=True) & (key.str.len_bytes() >= _MIN_CITED_CHARACTERS)
    return (key.str.contains(our_key, literal=True) | is_cited).fill_null(False)


def _add_how_each_differs(candidates: pl.DataFrame, own: pl.DataFrame, scope: Sequence[str]) -> pl.DataFrame:
    both = pl.concat([rows.select("key", "amount", "date", *scope) for rows in (own, candidates)])
    ours, *theirs = both.with_columns(col("date").to_physical()).with_columns(format_dates(col(pl.Date))).to_dicts()
    differs = pl.Series([_describe_how_row_differs(row, ours, scope) for row in theirs], dtype=pl.String)
    name = "recon_differs" if "differs" in scope else "differs"
    return candidates.with_columns(differs.alias(name), col("reasons").fill_null("differs in " + differs))


def _describe_how_row_differs(theirs: dict[str, Any], ours: dict[str, Any], scope: Sequence[str]) -> str:
    ways = []
    if ours["key"] is None or theirs["key"] != ours["key"]:
        ways.append("reference")
    ways += [name for name in scope if theirs[name] != ours[name]]
    gap = theirs["amount"] - ours["amount"]
    if gap and theirs["amount"] == -ours["amount"]:
        ways.append("sign")
    elif gap:
        ways.append(f"amount {'+' if gap > 0 else ''}{format_value(gap)}")
    days = theirs["date"] - ours["date"]
    if days:
        ways.append(f"{format_count(abs(days), 'day')} {'later' if days > 0 else 'earlier'}")
    return ", ".join(ways)
