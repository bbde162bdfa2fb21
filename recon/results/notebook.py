"""A result at a glance, for a notebook."""

import polars as pl

from recon.display import format_count, format_percent
from recon.markup import grid, tag
from recon.results.config import RunConfig
from recon.results.outcomes import OutcomeCounts
from recon.results.tables import Tables
from recon.schema import SIDES, TYPES

_MOST_CURRENCIES = 10


def summary_html(tables: Tables) -> str:
    summary = tables.table("summary").collect()
    outcomes = OutcomeCounts.of(summary, RunConfig.of(tables.plan))
    cases = tables.count_cases()
    headline = (
        f"{format_count(outcomes.rows, 'row')}: {outcomes.matched:,} matched ({format_percent(outcomes.matched, outcomes.rows)}), "  # noqa: E501
        f"{format_count(outcomes.unmatched, 'exception')} in {format_count(cases, 'case')}, {outcomes.rejected:,} rejected"  # noqa: E501
    )
    amounts = {side: pl.col("amount").filter(side=side).sum() for side in SIDES}
    money = summary.filter(pl.col("outcome").is_in(TYPES)).group_by("currency").agg(**amounts).sort("currency")
    listed = {
        ("Matched by", "Rows"): list(outcomes.by_rule.items()),
        ("Exceptions", "Rows"): list(outcomes.by_type.items()),
        ("Unmatched", "Source", "Target"): money.head(_MOST_CURRENCIES).rows(),
    }
    grids = [grid(header, rows) for header, rows in listed.items() if rows]
    parts = [tag("p", tag("b", headline)), tag("div", *grids, style="display:flex;gap:2em;align-items:flex-start")]
    if money.height > _MOST_CURRENCIES:
        parts.append(tag("p", f"{money.height - _MOST_CURRENCIES:,} more currencies are in .summary."))
    return tag("div", *parts)
