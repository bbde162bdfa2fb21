"""The open rows that come nearest to being a case's partner."""

from decimal import Decimal
from typing import Any

import polars as pl
from polars import col

from recon.display import format_count, format_value
from recon.reports.subjects import Subject
from recon.schema import SIDES

MOST_CANDIDATES = 5
# Distance is counted in percent of the amount. These are what other differences weigh in that unit.
_A_DAY, _ANOTHER_SIGN, _ANOTHER_SCOPE, _UNRELATED_REFERENCE = 0.2, 2.0, 5.0, 20.0
_FARTHEST = 40.0
_SHORTEST_CITATION = 4


def nearest(subject: Subject, case: pl.DataFrame) -> pl.DataFrame:
    """Open rows of other cases, on the side opposite to the case's largest row, with how each `differs` from it."""
    ours = case.sort(col("amount").abs(), descending=True, maintain_order=True).row(0, named=True)
    scope = ["currency", *subject.by]
    names = ["side", "id", "row", "reference", "key", "date", "amount", *scope, "case_id", *subject.described]
    others = subject.unsettled(names).filter(
        col("side") == SIDES[ours["side"] == "source"], col("case_id") != ours["case_id"]
    )

    amount, theirs = float(ours["amount"]), col("amount").cast(pl.Float64)
    distance = ((theirs.abs() - abs(amount)).abs() * 100 / (abs(amount) or 1)).clip(
        upper_bound=_UNRELATED_REFERENCE + 1
    )
    distance += ((col("date") - ours["date"]).dt.total_days().abs() * _A_DAY).clip(upper_bound=_FARTHEST / 3)
    distance += (theirs * amount < 0) * _ANOTHER_SIGN + ~_is_related(ours["key"]) * _UNRELATED_REFERENCE
    distance += pl.any_horizontal(col(name).ne_missing(ours[name]) for name in scope) * _ANOTHER_SCOPE
    near = others.with_columns(recon_distance=distance).filter(col("recon_distance") <= _FARTHEST)
    order = ["recon_distance", "row"]
    found = near.bottom_k(MOST_CANDIDATES, by=order).sort(order).drop("recon_distance").collect()
    differs = [_how_it_differs(row, ours, scope) for row in found.to_dicts()]
    return found.with_columns(differs=pl.Series(differs, dtype=pl.String))


def _is_related(key: str | None) -> pl.Expr:
    """Whether one key is the other, or holds it."""
    theirs = col("key")
    if key is None or len(key) < _SHORTEST_CITATION:
        return (theirs == pl.lit(key, pl.String)).fill_null(False)
    is_cited = pl.lit(key).str.contains(theirs, literal=True) & (theirs.str.len_bytes() >= _SHORTEST_CITATION)
    return (theirs.str.contains(key, literal=True) | is_cited).fill_null(False)


def _how_it_differs(theirs: dict[str, Any], ours: dict[str, Any], scope: list[str]) -> str:
    ways = [name for name in scope if theirs[name] != ours[name]]
    if theirs["key"] != ours["key"] or ours["key"] is None:
        ways.insert(0, "reference")
    gap: Decimal = theirs["amount"] - ours["amount"]
    if gap:
        ways.append("sign" if theirs["amount"] == -ours["amount"] else f"amount {'+' * (gap > 0)}{format_value(gap)}")
    if days := (theirs["date"] - ours["date"]).days:
        ways.append(f"{format_count(abs(days), 'day')} {'later' if days > 0 else 'earlier'}")
    return ", ".join(ways)
