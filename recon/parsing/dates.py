"""Turns timestamps, and text in a known format, into days. `text_dates` reads text whose format is not known."""

from datetime import date
from typing import cast

import polars as pl

from recon.errors import ReconError, first_line
from recon.parsing.words import UNCALCULATED, WHY_UNCALCULATED

# Formats of a fixed length come first, since Polars parses them several times as fast.
_ISO_FORMATS = ["%Y-%m-%d", *(f"%Y-%m-%d{gap}%H:%M:%S{end}" for end in ("", "%.f", "%.f%#z") for gap in "T ")]
_MIN_DAY = (date(1000, 1, 1) - date(1970, 1, 1)).days  # "%Y" would read 24 as the year 24.


def to_days(values: pl.Series, timezone: str | None) -> pl.Series:
    """Turn dates or timestamps into dates. A zoned timestamp counts on its day in `timezone`, if there is one."""
    dtype = values.dtype
    if isinstance(dtype, pl.Datetime):
        return (values.dt.convert_time_zone(timezone) if dtype.time_zone and timezone else values).dt.date()
    return values


def parse_in_format(text: pl.Series, date_format: str, timezone: str | None) -> pl.Series:
    """Read text as dates, with null where it does not fit the format."""
    try:
        if date_format == "%Y-%m-%d":
            days = text.str.to_date(date_format, strict=False)
        else:
            days = to_days(text.str.to_datetime(date_format, strict=False, cache="%S" not in date_format), timezone)
    except pl.exceptions.PolarsError as error:
        raise ReconError(f"date_format {date_format!r} cannot be used: {first_line(error)}") from None
    if cast(int, days.to_physical().min() or 0) < _MIN_DAY:
        return days.set(days.to_physical() < _MIN_DAY, None)
    return days


def find_iso_format(text: pl.Series) -> str | None:
    """Find the ISO format that most of the first values fit, if there is one."""
    head = text.head(16)
    for date_format in _ISO_FORMATS:
        if parse_in_format(head, date_format, None).null_count() * 2 < len(head):
            return date_format
    return None


def why_no_day(values: pl.Series, date_format: str | None) -> pl.Series:
    """Give the reason for each value that could not be read as a date."""
    unreadable = (
        f"date does not fit {date_format}" if date_format else "date cannot be read; mend it or set date_format"
    )
    is_missing = pl.col("value").cast(pl.String).str.strip_chars().fill_null("") == ""
    reason = (
        pl.when(is_missing)
        .then(pl.lit("date is missing"))
        .when(pl.col("value").cast(pl.String) == UNCALCULATED)
        .then(pl.lit(WHY_UNCALCULATED))
        .otherwise(pl.lit(unreadable))
    )
    return values.to_frame("value").select(reason).to_series()
