"""Looks for recurring series that may have been paired out of step.

Of five daily payments that are paid two days late, three have come. Both orders match three, so the rule `series`
leaves them alone, and equal days are served first:

    source   S0  S1  S2  S3  S4
    target           T2  T3  T4      Now S0 and S1 are open. Oldest first, S3 and S4 would be.

The sign of this is a series whose oldest row is open, although a target is within its reach.
"""

from collections.abc import Iterator

import polars as pl
from polars import col

from recon.reports.findings import MIN_BREAKS, Breaks, Finding, format_pair_rule, rules_in_use

MAX_SERIES_KEYS = 1000
MAX_SUSPECT_ROWS = 100_000
_WINDOW_DAYS = 3


def find_shifted_series(breaks: Breaks) -> Iterator[Finding]:
    """Find series of equal payments that would have other partners if they were paired oldest first."""
    tables, rules = breaks.tables, rules_in_use(breaks.tables)
    starts_with_series = any(rule["kind"] == "series" for rule in rules[:1])
    if not starts_with_series or breaks.matched_rows < 2 * MIN_BREAKS or not breaks.rows_by_type.total():
        return
    timeline = ["key", "currency", "amount", *(name for name in tables.by if name != "currency")]
    beside_matches = breaks.select([*timeline, "note"]).filter(col("note") == "already_matched").drop("note")
    suspects = beside_matches.tail(MAX_SUSPECT_ROWS).unique().sort(timeline).head(MAX_SERIES_KEYS).collect()
    if suspects.is_empty():
        return

    # Keys are worked out only for the few legs that have a suspect's amount.
    stored = ["side", "row", "date", *timeline[1:]]
    legs = tables.scan_series(suspects["key"], MIN_BREAKS).select(*stored, "reference", "match_id")
    legs = legs.filter(col("amount").is_in(suspects["amount"].implode())).with_columns(tables.key()).drop("reference")
    found = legs.join(suspects.lazy(), on=timeline, how="semi", nulls_equal=True).collect()
    if found.height < 2 * MIN_BREAKS:
        return
    rows = pl.concat([found.lazy(), tables.undecided([*stored, "key"])], how="diagonal")
    rows = rows.join(suspects.lazy(), on=timeline, how="semi", nulls_equal=True)

    moved = _list_moved_pairs(rows, timeline).filter(pl.len().over(timeline) >= MIN_BREAKS).collect()
    if moved.height:
        message = (
            f"{moved.height:,} pairs of equal recurring payments, such as those of {moved['key'].min()!r}, were "
            "matched by nearest day, which leaves the oldest open. If they are paid some days late, their partners "
            "are wrong: add this rule ahead of all others. "
            'If the job has no rules, follow it with one of kind = "default".'
        )
        setting = format_pair_rule(tables, "oldest_first", {"days": _WINDOW_DAYS, "order": "oldest"})
        yield Finding(cause="recurring_series", count=moved.height, message=message, setting=setting)


def _list_moved_pairs(rows: pl.LazyFrame, timeline: list[str]) -> pl.LazyFrame:
    """Pair each timeline's k-th source with its k-th target while they fit, and keep the pairs that are new."""
    turn, day = col("recon_turn"), col("date").to_physical().cast(pl.Int64)
    rows = rows.sort("date", "row").with_columns(day, recon_turn=pl.int_range(pl.len()).over("side", *timeline))
    pairs = rows.filter(side="source").join(
        rows.filter(side="target"), on=[*timeline, "recon_turn"], suffix="_recon", nulls_equal=True
    )
    fits = (col("date_recon") - col("date")).abs() <= _WINDOW_DAYS
    is_oldest_open = (turn == 0) & (col("match_id").is_null() | col("match_id_recon").is_null())
    pairs = pairs.sort(turn).filter(fits.cum_min().over(timeline) & is_oldest_open.any().over(timeline))
    return pairs.filter((col("match_id") != col("match_id_recon")).fill_null(True))
