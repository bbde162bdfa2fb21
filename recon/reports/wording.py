"""Puts recon's names, users' values and the log of decisions into the words that reports and explanations share."""

import polars as pl
from polars import col

TYPE_MEANINGS = {
    "duplicate_in_source": "several open source rows share a reference, or one repeats a matched row",
    "duplicate_in_target": "several open target rows share a reference, or one repeats a matched row",
    "split_payment": "one source row against several target rows",
    "consolidated_payment": "several source rows against one target row",
    "amount_mismatch": "one row on each side, with different amounts or currencies",
    "date_mismatch": "one row on each side, with the same amount on different days",
    "missing_in_target": "a source row with no target row left for it",
    "missing_in_source": "a target row with no source row left for it",
}
NOTE_MEANINGS = {  # The other notes speak for themselves.
    "already_matched": "Reference already matched",
    "counterpart_rejected": "The other side's row was rejected",
    "no_subset": "No set of rows adds up to it",
    "limit_reached": "Too many candidates to search",
    "ambiguous": "Several candidates fit",
}

_MAX_CALENDAR_DAYS = 95_000_000  # This is some 260,000 years either side of 1970. Polars cannot print a date beyond.


def as_text(name: str, dtype: pl.DataType) -> pl.Expr:
    """Spell a column of any type, such as a user's `id`, as a person would type it."""
    column = pl.selectors.by_name(name).as_expr()
    if dtype == pl.Date:
        return format_dates(column)
    if dtype == pl.Duration:
        return column.dt.to_string("polars")
    if dtype == pl.Binary:
        return column.bin.encode("hex")
    return column.cast(pl.String)


def format_dates(dates: pl.Expr) -> pl.Expr:
    """Spell dates in ISO 8601, or as a count of days where no calendar reaches.

    A Polars date may lie far outside Python's years 1 to 9999. So a date from a user's rows leaves Polars as this
    text or as a day number, and never as a `datetime.date`.
    """
    days = dates.to_physical()
    printable = days.clip(-_MAX_CALENDAR_DAYS, _MAX_CALENDAR_DAYS)
    as_count = days.cast(pl.String) + " days from 1970-01-01"
    return pl.when(days == printable).then(printable.cast(pl.Date).cast(pl.String)).otherwise(as_count)


def flatten_decisions(decisions: pl.DataFrame) -> pl.DataFrame:
    """Give a store's decisions one plain value in each column, as a table for a reader needs."""
    return decisions.select(
        "decision",
        col("at").dt.replace_time_zone(None).dt.truncate("1s").alias("at_utc"),
        col("action", "who", "why", "case_id", "match_id"),
        col("source", "target").list.join(", "),
    )
