"""Spells whole columns of any type as text."""

import polars as pl

_MAX_CALENDAR_DAYS = 95_000_000  # This is some 260,000 years either side of 1970. Polars cannot print a date beyond.


def format_as_text(name: str, dtype: pl.DataType) -> pl.Expr:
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
