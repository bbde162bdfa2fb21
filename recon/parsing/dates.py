"""What text dates say under each order of day, month and year, before their column's order is known.

A column has few distinct days, so each spelling is read once.
"""

import re
from datetime import date
from typing import NamedTuple, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recon.errors import ReconError, first_line
from recon.parsing.words import MONTH, MONTHS, WEEKDAY, ZONES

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


ORDERS = ("day-first", "month-first", "year-first")
SERIAL = "Excel serial"

# The start of a date in any convention, whether or not there is such a day.
DATE_LIKE = (
    rf"(?i)^\s*(?:(?:{WEEKDAY})[.,\s]*)?(?:[0-9]{{5}}|[0-9]{{1,4}}\s?[-/.年년\s]\s?[0-9]{{1,2}}\s?[-/.月월\s]\s?[0-9]"
    rf"|(?:[0-9]{{1,4}}(?:st|nd|rd|th|er)?[-/.\s]*(?:de |of )?)?(?:{MONTH})[-/.,'\s]*(?:de )?[0-9])"
)

_CLOCK = r"(?:[01]?[0-9]|2[0-3]):[0-5][0-9](?::[0-6][0-9](?:[.,][0-9]+)?)?"
_ZONE = rf"(?P<zone>{'|'.join(ZONES)})?\s?(?:(?P<east>[+-])(?P<hours>[01]?[0-9]):?(?P<minutes>[0-5][0-9])?)?"
_DAY_AND_TIME = (
    rf"^(?:(?:{WEEKDAY})\b[.,\s]*)?(?P<day>.*?)(?:(?:t|,?\s+(?:at\s+|-\s+)?|[:_])(?P<hour>[01]?[0-9]|2[0-3])"
    rf":(?P<minute>[0-5][0-9])(?::[0-6][0-9](?:[.,][0-9]+)?)?\s?(?P<half>[ap]m)?\s?{_ZONE})?$"
)
# Other ways to write a time, in the order in which they are brought to the usual one.
_OTHER_TIMES = {
    r"(?: uhr| hrs?\.?|\[[a-z_/]+\])$": "",
    r"([0-9]) ?([ap])\. ?m\.?": "$1 ${2}m",
    r"^(\S{6,})[ -]([0-9]{1,2})[.h]([0-9]{2})(?:\.[0-9]{2}(?:[.,][0-9]+)?)?( .*)?$": "$1 $2:$3$4",
    r"^(\D+ [0-9]{1,2}) ([0-9]{2}:\S+(?: \S+)?) ([0-9]{4})$": "$1 $3 $2",  # Fri Mar 13 10:00:00 UTC 2026
}
_SERIAL_DAYS = (32_874, 73_050)  # 1990 to 2099: any other number is more likely something else.
_SERIAL_OF_1970 = 25_569


class Spelling(NamedTuple):
    """What one way of writing a date says about its column's order."""

    kind: str  # "fixed", "serial" or "bad"; else the first character between its numbers, if any.
    fits: tuple[bool, ...] = ()  # For each of ORDERS.
    is_torn: bool = False  # Day-first and month-first both fit, and disagree.
    years: tuple[int, int] | None = None  # With the year last and with the year first, where both fit and disagree.


class WrittenDates:
    def __init__(self, text: pl.Series, date_format: str | None, timezone: str | None) -> None:
        self.text = text
        pattern = date_format or iso_format(text)
        self._days = days_in_format(text, pattern, timezone) if pattern else None
        # The rows that the pattern left, or None for all of them.
        self.left = None if self._days is None else (self._days.is_null() & text.is_not_null()).arg_true()
        self.rows_in_format = 0 if self._days is None else len(text) - self._days.null_count()
        self.spellings: list[Spelling] = []
        self.spelling: NDArray[np.integer] = np.zeros(0, np.uint8)  # For each row left.
        if self.left is not None and self.left.is_empty():
            return
        rest = _shortened(text if self.left is None else text.gather(self.left)).fill_null("")
        distinct = rest.unique()
        self.spelling = rest.cast(pl.Enum(distinct)).to_physical().to_numpy()
        self._readings = _readings(distinct, date_format, timezone)
        self.spellings, self._spelling_of = _spellings(self._readings)
        self._distinct, self.spelling = self.spelling, self._spelling_of[self.spelling]

    def days(self, order: int | NDArray[np.integer]) -> pl.Series:
        """The dates under one of (*ORDERS, SERIAL), given by its index for all rows or for each."""
        if not self.spellings:
            return pl.Series(dtype=pl.Date) if self._days is None else self._days
        table = [self._readings[name].fill_null(self._readings["fixed"]) for name in (*ORDERS, SERIAL)]
        if isinstance(order, int):
            days = table[order].gather(self._distinct)
        else:
            order = order if self.left is None else order[self.left.to_numpy()]
            days = pl.concat(table).gather(order.astype(np.int64) * self._readings.height + self._distinct)
        return days if self._days is None or self.left is None else self._days.clone().scatter(self.left, days)


def _shortened(text: pl.Series) -> pl.Series:
    """Without the parts of a time that cannot change its day, so that far fewer values are distinct."""
    if not text.head(64).str.contains(":", literal=True).any():
        return text
    return text.str.replace(rf"[T ]{_CLOCK}(?: ?[AP]M)?$", "").str.replace(r":[0-6][0-9]\.[0-9]+", ":00")


def _readings(text: pl.Series, date_format: str | None, timezone: str | None) -> pl.DataFrame:
    """A date for each order, `fixed` where the order plays no part, and the `kind` of each spelling."""
    spelt = pl.col("text").str.strip_chars().str.strip_prefix("'").str.to_lowercase().str.replace_all(r"\s+", " ")
    spelt = spelt.str.replace(
        r"^([0-9]{8})[t ]?([0-9]{2})([0-9]{2})(?:[0-9]{2}(?:\.[0-9]+)?)?(z|[+-][0-9:]+)?$", "$1 $2:$3$4"
    )
    spelt = spelt.str.replace(r"^([0-9]{4}-[0-9]{2}-[0-9]{2})(?:z|[+-][0-9]{2}:[0-9]{2})$", "$1")  # Still a plain date.
    for other, usual in _OTHER_TIMES.items():
        spelt = spelt.str.replace(other, usual)
    parts = text.to_frame("text").select("text", spelt.str.extract_groups(_DAY_AND_TIME).alias("parts")).unnest("parts")
    days = parts["day"].drop_nulls().unique()
    if date_format is None:
        by_day = _by_order(days)
    else:
        fixed = days_in_format(days, date_format, None)
        by_day = days.to_frame().with_columns(
            *(pl.lit(None, pl.Date).alias(name) for name in (*ORDERS, SERIAL)), fixed=fixed, kind=pl.lit("")
        )
    read = parts.join(by_day, on="day", how="left", maintain_order="left")
    if read["zone"].is_not_null().any() or read["east"].is_not_null().any():
        read = read.with_columns(_in_zone(read, name, timezone) for name in (*ORDERS, "fixed"))
    if date_format is not None:
        read = read.with_columns(
            fixed=days_in_format(text.str.strip_chars(), date_format, timezone).fill_null(read["fixed"])
        )
    return read.select(*ORDERS, SERIAL, "fixed", "kind")


def _in_zone(read: pl.DataFrame, name: str, timezone: str | None) -> pl.Series:
    """A time with an offset counts on its day in the feed's zone."""
    hour, minute, hours, minutes = (pl.col(part).cast(pl.Int64) for part in ("hour", "minute", "hours", "minutes"))
    hour = pl.when(pl.col("half").is_null()).then(hour).otherwise(hour % 12 + 12 * (pl.col("half") == "pm"))
    offset = (hours * 60 + minutes.fill_null(0)) * pl.when(pl.col("east") == "-").then(-1).otherwise(1)
    offset = pl.coalesce(offset, pl.col("zone").replace_strict(ZONES, default=None, return_dtype=pl.Int64) * 60)
    moment = pl.col(name).cast(pl.Datetime("ms")) + pl.duration(minutes=hour * 60 + minute - offset, time_unit="ms")
    return days_of(read.select(moment.dt.replace_time_zone("UTC")).to_series(), timezone).fill_null(read[name])


def _by_order(days: pl.Series) -> pl.DataFrame:
    day = pl.col("day")
    spelt = day.str.replace_all(r"([0-9])(?:st|nd|rd|th|er)\b", "$1").str.replace_all(" (?:de|of) ", " ")
    spelt = spelt.str.replace("^([1-9][0-9]{2}20[0-9]{2})$", "0$1")  # A spreadsheet drops the zero of 01032026.
    field, gap = r"([0-9]{1,4}|[a-zà-ÿ]{3,10})", r"[-/.,'\s年月년월]"
    patterns = [
        rf"^{field}{gap}+{field}{gap}+{field}[.,日일]?$",
        r"^([0-9]{1,2})([a-z]{3})([0-9]{2}|[0-9]{4})$",
        r"^((?:19|20)[0-9]{2})(0[1-9]|1[0-2])([0-9]{2})(?:\.0)?$",
        r"^([0-9]{2})([0-9]{2})([0-9]{2}|(?:19|20)[0-9]{2})$",
    ]
    fields = pl.coalesce(pl.when(spelt.str.contains(p)).then(spelt.str.extract_groups(p)) for p in patterns)
    frame = days.to_frame().with_columns(fields=fields).unnest("fields")
    first, second, third = pl.col("1"), pl.col("2"), pl.col("3")

    def date(day: pl.Expr, month: pl.Expr, year: pl.Expr) -> pl.Expr:
        century = pl.when(year < "70").then(pl.lit("20")).otherwise(pl.lit("19"))
        year = pl.when(year.str.len_bytes() == 2).then(century + year).otherwise(year)
        spelt = pl.concat_str(year, month.replace({name: str(n) for name, n in MONTHS.items()}), day, separator="-")
        # Years such as 2569 and 1404 belong to other calendars.
        is_year = year.str.contains("^(?:19|20|21)[0-9]{2}$") | pl.col("day").str.contains("^[1-9][0-9]{3}-")
        return pl.when(is_year & (year.str.len_bytes() == 4)).then(spelt.str.to_date("%Y-%m-%d", strict=False))

    orders = dict(
        zip(ORDERS, (date(first, second, third), date(second, first, third), date(third, second, first)), strict=True)
    )
    is_named = pl.any_horizontal(part.str.contains("^[^0-9]") for part in (first, second))
    starts_with_year = first.str.contains("^[0-9]{4}$")
    serial = day.str.extract(r"^([0-9]{5})(?:[.,][0-9]+)?$").cast(pl.Int32)
    frame = frame.with_columns(**orders).with_columns(
        pl.when(serial.is_between(*_SERIAL_DAYS)).then(serial - _SERIAL_OF_1970).cast(pl.Date).alias(SERIAL),
        fixed=pl.when(is_named & ~starts_with_year)
        .then(pl.coalesce(ORDERS[:2]))
        .when(starts_with_year)
        .then(ORDERS[2]),
        kind=day.str.extract("([^0-9])").fill_null(""),
    )
    return frame.with_columns(pl.when(~is_named & ~starts_with_year).then(name).alias(name) for name in ORDERS)


def _spellings(readings: pl.DataFrame) -> tuple[list[Spelling], NDArray[np.integer]]:
    """The few things that readings can say, and which of them each says."""
    day_first, month_first, year_first = map(pl.col, ORDERS)
    year_last = pl.coalesce(day_first, month_first)
    fixed = pl.when(pl.col("fixed").is_not_null()).then(pl.lit("fixed"))
    kind = fixed.when(pl.col(SERIAL).is_not_null()).then(pl.lit("serial"))
    said = readings.select(
        *(pl.col(name).is_not_null() for name in ORDERS),
        kind=kind.when(pl.coalesce(ORDERS).is_null()).then(pl.lit("bad")).otherwise("kind"),
        is_torn=(day_first != month_first).fill_null(False),
        last=pl.when(year_last != year_first).then(year_last.dt.year()).fill_null(0),
        first=pl.when(year_last != year_first).then(year_first.dt.year()).fill_null(0),
    )
    distinct = said.unique(maintain_order=True)
    index = said.join(distinct.with_row_index(), on=said.columns, how="left", maintain_order="left")["index"]
    spellings = [
        Spelling(kind, tuple(fits), is_torn, (last, first) if last else None)
        for *fits, kind, is_torn, last, first in distinct.iter_rows()
    ]
    return spellings, index.cast(pl.UInt16).to_numpy()


def both_readings(text: str, orders: tuple[int, int]) -> list[tuple[str, str]]:
    """For a message: a date under each of two orders, and the date_format that says so."""
    readings = _readings(pl.Series([text]), None, None)
    found = re.search(r"([0-9]{1,2})(\D*)([0-9]{1,2})(\D*)([0-9]{4}|[0-9]{2})", text)
    assert found is not None, "Only dates of three numbers can be read in two ways."
    year = "%Y" if len(found[5]) == 4 else "%y"
    fields = (("%d", "%m", year), ("%m", "%d", year), (year, "%m", "%d"))
    return [
        (
            f"{day.day} {day:%B %Y}" if (day := readings[ORDERS[order]].item()) else "no date",
            f"{fields[order][0]}{found[2]}{fields[order][1]}{found[4]}{fields[order][2]}",
        )
        for order in orders
    ]
