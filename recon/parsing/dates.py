"""Turns timestamps, and text in a known format, into days. `text_dates` reads text whose format is not known."""

import re
from datetime import date
from typing import cast

import polars as pl

from recon.errors import ReconError, first_line
from recon.parsing.words import UNCALCULATED, WHY_UNCALCULATED

# Formats of a fixed length come first, since Polars parses them several times as fast.
_ISO_FORMATS = ["%Y-%m-%d", *(f"%Y-%m-%d{gap}%H:%M:%S{end}" for end in ("", "%.f", "%.f%#z") for gap in "T ")]
_MIN_DAY = (date(1000, 1, 1) - date(1970, 1, 1)).days  # "%Y" would read 24 as the year 24.
_NAMES_YEAR = r"%[-_0]?[YyCGgFDxvcs+]"
_LEAP_YEAR = 2000


def to_days(values: pl.Series, timezone: str | None) -> pl.Series:
    """Turn dates or timestamps into dates. A zoned timestamp counts on its day in `timezone`, if there is one."""
    dtype = values.dtype
    if isinstance(dtype, pl.Datetime):
        return (values.dt.convert_time_zone(timezone) if dtype.time_zone and timezone else values).dt.date()
    return values


def parse_in_format(text: pl.Series, date_format: str, timezone: str | None) -> pl.Series:
    """Read text as dates, with null where it does not fit the format.

    Under a format without a year, they are in a leap year until `place_in_year` moves them.
    """
    if lacks_year(date_format):
        if date_format in ("%d%m", "%m%d"):
            text = text.str.zfill(4)  # A spreadsheet drops the zero of 0203.
        text, date_format = f"{_LEAP_YEAR} " + text, f"%Y {date_format}"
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


def lacks_year(date_format: str) -> bool:
    return bool(re.search("%[-_0]?[de]", date_format)) and not re.search(_NAMES_YEAR, date_format)


def place_in_year(days: pl.Series, year_start: date) -> pl.Series:
    """Move dates that were written without a year into the twelve months from `year_start`."""
    month, day = pl.first().dt.month(), pl.first().dt.day()
    is_earlier = (month < year_start.month) | ((month == year_start.month) & (day < year_start.day))
    text = pl.concat_str(is_earlier.cast(pl.Int32) + year_start.year, month, day, separator="-")
    return days.to_frame().select(text.str.to_date("%Y-%m-%d", strict=False).alias(days.name)).to_series()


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
