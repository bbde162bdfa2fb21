"""One type for a column whose files disagree, without changing any value."""

import polars as pl

from recon.feeds.amount_text import never_ambiguous
from recon.feeds.amounts import number_text, widened
from recon.feeds.feed import Feed


def common_dtype(one: pl.DataType, other: pl.DataType, timezone: str | None) -> pl.DataType | None:
    """None where no type holds both."""
    if one == other or pl.Null in (one, other):
        return other if one == pl.Null else one
    both = (one, other)
    if any(dtype.is_nested() or dtype in (pl.Binary, pl.Object) for dtype in both):
        return None
    if all(dtype.is_integer() for dtype in both):
        return pl.Decimal(38, 0) if {pl.UInt64(), pl.Int128()} & {one, other} else pl.Int64()
    if all(dtype.is_integer() or dtype.is_decimal() for dtype in both):
        return pl.Decimal(38, max(getattr(dtype, "scale", 0) for dtype in both))
    if all(dtype.is_float() for dtype in both):
        return pl.Float64()
    zones = {getattr(dtype, "time_zone", None) for dtype in both}
    if len(zones) > 1 and timezone is None:
        return None  # Each would count on its day in its own zone.
    if all(dtype in (pl.Date, pl.Datetime) for dtype in both):
        return pl.Datetime("us", None if None in zones else zones.pop() if len(zones) == 1 else timezone)
    return pl.String()


def conformed(values: pl.Series, dtype: pl.DataType, is_amount: bool, feed: Feed) -> pl.Series:
    given = values.dtype
    if isinstance(given, pl.Datetime) and given.time_zone and given.time_zone != getattr(dtype, "time_zone", None):
        values = values.dt.convert_time_zone(feed.timezone or given.time_zone)
        values = values if getattr(dtype, "time_zone", None) else values.dt.replace_time_zone(None)
    if dtype == pl.String and given.is_numeric():
        return never_ambiguous(number_text(values), feed.decimal_mark) if is_amount else number_text(values)
    if dtype == pl.String and given.is_temporal() and feed.date_format is not None:
        return values.cast(pl.Datetime).dt.to_string(feed.date_format)  # As the other files' dates are written.
    return widened(values) if given.is_float() else values.cast(dtype)
