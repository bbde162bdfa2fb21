"""The day on which each row counts."""

import polars as pl

from recon.errors import ReconError, first_line

_ISO_TIMES = ("%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M")


def days_of(values: pl.Series, date_format: str | None, timezone: str | None) -> pl.Series:
    """`values` as dates; null where one cannot be read."""
    dtype = values.dtype
    if isinstance(dtype, pl.Datetime):
        return (values.dt.convert_time_zone(timezone) if dtype.time_zone and timezone else values).dt.date()
    if dtype == pl.Date:
        return values
    text = values.cast(pl.String).str.strip_chars()
    if date_format is not None:
        days = _parsed(text, date_format, timezone)
    else:
        days = text.str.to_date("%Y-%m-%d", strict=False)
        if days.has_nulls():
            text = text.str.replace("T", " ", literal=True)
            for pattern in (time + offset for time in _ISO_TIMES for offset in ("", "%#z")):
                days = days.fill_null(_parsed(text, pattern, timezone))
    return days.set(days.dt.year() < 1000, None)  # "%Y" would read 24 as the year 24.


def why_no_day(values: pl.Series, date_format: str | None) -> pl.Series:
    """The reason for each value that `days_of` could not read."""
    unreadable = f"date does not fit {date_format}" if date_format else "date is not YYYY-MM-DD; set date_format"
    is_missing = pl.col("value").cast(pl.String).str.strip_chars().fill_null("") == ""
    reason = pl.when(is_missing).then(pl.lit("date is missing")).otherwise(pl.lit(unreadable))
    return values.to_frame("value").select(reason).to_series()


def _parsed(text: pl.Series, pattern: str, timezone: str | None) -> pl.Series:
    try:
        return days_of(text.str.to_datetime(pattern, strict=False), None, timezone)
    except pl.exceptions.PolarsError as error:
        raise ReconError(f"date_format {pattern!r} cannot be used: {first_line(error)}") from None
