"""The day on which each row counts, where the column's type or a format leaves no doubt."""

from datetime import date
from typing import cast

import polars as pl

from recon.errors import ReconError, first_line

# Patterns of a fixed length come first: Polars parses them several times as fast.
_ISO_TIMES = [f"%Y-%m-%d{gap}%H:%M:%S{end}" for end in ("", "%.f", "%.f%#z") for gap in "T "]
_EARLIEST_DAY = (date(1000, 1, 1) - date(1970, 1, 1)).days  # "%Y" would read 24 as the year 24.


def days_of(values: pl.Series, timezone: str | None) -> pl.Series:
    """Dates or timestamps as dates."""
    dtype = values.dtype
    if isinstance(dtype, pl.Datetime):
        return (values.dt.convert_time_zone(timezone) if dtype.time_zone and timezone else values).dt.date()
    return values


def days_in_format(text: pl.Series, pattern: str, timezone: str | None) -> pl.Series:
    """`text` as dates; null where it does not fit the pattern."""
    try:
        if pattern == "%Y-%m-%d":
            days = text.str.to_date(pattern, strict=False)
        else:
            days = days_of(text.str.to_datetime(pattern, strict=False, cache="%S" not in pattern), timezone)
    except pl.exceptions.PolarsError as error:
        raise ReconError(f"date_format {pattern!r} cannot be used: {first_line(error)}") from None
    return (
        days.set(days.to_physical() < _EARLIEST_DAY, None)
        if cast(int, days.to_physical().min() or 0) < _EARLIEST_DAY
        else days
    )


def iso_format(text: pl.Series) -> str | None:
    """The ISO pattern that most of the first values fit, if there is one."""
    head = text.head(16)
    for pattern in ("%Y-%m-%d", *_ISO_TIMES):
        if days_in_format(head, pattern, None).null_count() * 2 < len(head):
            return pattern
    return None


def why_no_day(values: pl.Series, date_format: str | None) -> pl.Series:
    """The reason for each value that could not be read as a date."""
    unreadable = (
        f"date does not fit {date_format}" if date_format else "date cannot be read; mend it or set date_format"
    )
    is_missing = pl.col("value").cast(pl.String).str.strip_chars().fill_null("") == ""
    reason = pl.when(is_missing).then(pl.lit("date is missing")).otherwise(pl.lit(unreadable))
    return values.to_frame("value").select(reason).to_series()
