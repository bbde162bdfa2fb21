"""Reads dates that are text under each order of day, month and year, before the order of their column is known.

Rows in the feed's `date_format`, or in an ISO format, are read by Polars at once. The others are the loose rows. They
have few distinct spellings, and each of those is read once.
"""

import enum
import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recon.parsing.dates import find_iso_format, parse_in_format, to_days
from recon.parsing.words import MONTH, MONTHS, WEEKDAY, ZONES


class DateOrder(enum.IntEnum):
    DAY_FIRST = 0
    MONTH_FIRST = 1
    YEAR_FIRST = 2
    SERIAL = 3  # Excel's count of days.


# What run records call each DateOrder. These also name the columns of a table of readings.
ORDER_NAMES = ("day-first", "month-first", "year-first", "Excel serial")
*_FIELD_ORDERS, _SERIAL = ORDER_NAMES

# Matches the start of a date in any format, whether or not there is such a day.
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
    r"[\u061c\u200e\u200f]": "",  # Marks of writing direction.
    r"^(.{6,}?) \(?(?:as of|value date|valuta|wertstellung):? .*[0-9]\)?$": "$1",  # A value date follows the date.
    r"^([0-9]{8})[t ]?([0-9]{2})([0-9]{2})(?:[0-9]{2}(?:\.[0-9]+)?)?(z|[+-][0-9:]+)?$": "$1 $2:$3$4",  # 20260313T1000
    r"^([0-9]{4}-[0-9]{2}-[0-9]{2})(?:z|[+-][0-9]{2}:[0-9]{2})$": "$1",  # 2026-03-13+01:00 is still a plain date.
    r"(?: uhr| hrs?\.?|\[[a-z_/]+\])$": "",
    r"([0-9]) ?([ap])\. ?m\.?": "$1 ${2}m",
    r"^(\S{6,})[ -]([0-9]{1,2})[.h]([0-9]{2})(?:\.[0-9]{2}(?:[.,][0-9]+)?)?( .*)?$": "$1 $2:$3$4",
    r"^(\D+ [0-9]{1,2}) ([0-9]{2}:\S+(?: \S+)?) ([0-9]{4})$": "$1 $3 $2",  # Fri Mar 13 10:00:00 UTC 2026
}
_SERIAL_DAYS = (32_874, 73_050)  # 1990 to 2099: any other number is more likely something else.
_SERIAL_OF_1970 = 25_569

# The ways to cut a date into three fields.
_FIELD, _GAP = r"([0-9]{1,4}|[a-zà-ÿ]{3,10})", r"[-/.,'\s年月년월]"
_THREE_FIELDS = (
    rf"^{_FIELD}{_GAP}+{_FIELD}{_GAP}+{_FIELD}[.,日일]?$",  # 2.3.2026, mar 2, 2026
    r"^([0-9]{1,2})([a-z]{3})([0-9]{2}|[0-9]{4})$",  # 02mar26
    r"^((?:19|20)[0-9]{2})(0[1-9]|1[0-2])([0-9]{2})(?:\.0)?$",  # 20260302
    r"^([0-9]{2})([0-9]{2})([0-9]{2}|(?:19|20)[0-9]{2})$",  # 020326, 02032026
)


class DateShape(NamedTuple):
    """What one date says about the order of its column.

    | Date         | `kind`   | `fits`             | `is_ambiguous` | `years`      |
    | ------------ | -------- | ------------------ | -------------- | ------------ |
    | `13/03/2026` | `/`      | day first          | no             |              |
    | `03.04.2026` | `.`      | day or month first | yes            |              |
    | `26-03-14`   | `-`      | day or year first  | no             | (2014, 2026) |
    | `2 Mar 2026` | `fixed`  |                    | no             |              |
    | `46083`      | `serial` |                    | no             |              |
    """

    kind: str  # "fixed", "serial" or "bad"; otherwise the first character between its numbers, if there is one.
    fits: tuple[bool, ...] = ()  # Whether it is a date with the day first, the month first and the year first.
    is_ambiguous: bool = False  # Day-first and month-first both fit, and disagree.
    years: tuple[int, int] | None = None  # With the year last and with the year first, where both fit and disagree.


@dataclass(frozen=True)
class LooseDates:
    """The dates that no format has read."""

    rows: pl.Series | None  # Their positions in the column, or None if they are all of it.
    spelling: NDArray[np.integer]  # For each of them, its row in `readings`.
    readings: pl.DataFrame  # For each distinct spelling, its date under each order.
    shapes: list[DateShape]
    shape: NDArray[np.integer]  # For each of them, its index in `shapes`.

    def days(self, order: int | NDArray[np.integer]) -> pl.Series:
        by_order = [self.readings[name].fill_null(self.readings["fixed"]) for name in ORDER_NAMES]
        if isinstance(order, int):
            return by_order[order].gather(self.spelling)
        order = order if self.rows is None else order[self.rows.to_numpy()]
        return pl.concat(by_order).gather(order.astype(np.int64) * self.readings.height + self.spelling)


@dataclass(frozen=True)
class ParsedDates:
    """A column of text dates. At least one of the two parts is there."""

    in_format: pl.Series | None  # The whole column as a format read it, with null for the loose rows.
    loose: LooseDates | None

    def days(self, order: int | NDArray[np.integer]) -> pl.Series:
        """Give the dates under a DateOrder, which is one for all rows or one for each."""
        if self.loose is None:
            assert self.in_format is not None
            return self.in_format
        if self.in_format is None or self.loose.rows is None:
            return self.loose.days(order)
        return self.in_format.clone().scatter(self.loose.rows, self.loose.days(order))


def parse_dates(text: pl.Series, date_format: str | None, timezone: str | None) -> ParsedDates:
    if text.is_empty():
        return ParsedDates(parse_in_format(text, date_format or "%Y-%m-%d", timezone), None)
    in_format = rows = None
    if known_format := date_format or find_iso_format(text):
        in_format = parse_in_format(text, known_format, timezone)
        if in_format.null_count() == text.null_count():
            return ParsedDates(in_format, None)
        rows = (in_format.is_null() & text.is_not_null()).arg_true()
        text = text.gather(rows)
    text = _drop_idle_times(text).fill_null("")
    distinct = text.unique()
    spelling = text.cast(pl.Enum(distinct)).to_physical().to_numpy()
    readings = _read_spellings(distinct, date_format, timezone)
    shapes, shape_of_spelling = _find_shapes(readings)
    return ParsedDates(in_format, LooseDates(rows, spelling, readings, shapes, shape_of_spelling[spelling]))


def describe_reading(text: str, order: DateOrder) -> tuple[str, str]:
    """For a message, give a date under one order, and the format that says so: ("3 April 2026", "%d/%m/%Y")."""
    day = _read_spellings(pl.Series([text]), None, None)[ORDER_NAMES[order]].item()
    found = re.search(r"([0-9]{1,2})(\D*)([0-9]{1,2})(\D*)([0-9]{4}|[0-9]{2})", text)
    assert found is not None, "Only dates of three numbers can be read in two ways."
    year = "%Y" if len(found[5]) == 4 else "%y"
    first, second, third = (("%d", "%m", year), ("%m", "%d", year), (year, "%m", "%d"))[order]
    return f"{day.day} {day:%B %Y}" if day else "no date", f"{first}{found[2]}{second}{found[4]}{third}"


def _drop_idle_times(text: pl.Series) -> pl.Series:
    """Drop the parts of a time that cannot change its day, so that far fewer spellings are distinct."""
    if not text.head(64).str.contains(":", literal=True).any():
        return text
    return text.str.replace(rf"[T ]{_CLOCK}(?: ?[AP]M)?$", "").str.replace(r":[0-6][0-9]\.[0-9]+", ":00")


def _read_spellings(text: pl.Series, date_format: str | None, timezone: str | None) -> pl.DataFrame:
    """Make the table of readings. Its column `fixed` has the dates in which the order plays no part.

    | Spelling                 | day-first  | month-first | year-first | `fixed`    |
    | ------------------------ | ---------- | ----------- | ---------- | ---------- |
    | `03/04/26`               | 2026-04-03 | 2026-03-04  | 2003-04-26 |            |
    | `13.03.2026 10:00 Uhr`   | 2026-03-13 |             |            |            |
    | `Mon, 2 March 2026`      |            |             |            | 2026-03-02 |
    | `2026/03/02 23:30 -0500` |            |             |            | 2026-03-03 |
    """
    tidy = pl.col("text").str.strip_chars().str.strip_prefix("'").str.to_lowercase().str.replace_all(r"\s+", " ")
    for other, usual in _OTHER_TIMES.items():
        tidy = tidy.str.replace(other, usual)
    parts = text.to_frame("text").select(tidy.str.extract_groups(_DAY_AND_TIME).alias("parts")).unnest("parts")
    days = parts["day"].drop_nulls().unique()
    if date_format is None:
        by_day = _read_under_each_order(days)
    else:  # The format need not spell out a time, so it is tried on the day alone too.
        no_orders = [pl.lit(None, pl.Date).alias(name) for name in ORDER_NAMES]
        by_day = days.to_frame().with_columns(no_orders, fixed=parse_in_format(days, date_format, None), gap=pl.lit(""))
    parts = parts.join(by_day, on="day", how="left", maintain_order="left")
    if parts["zone"].is_not_null().any() or parts["east"].is_not_null().any():
        parts = parts.with_columns(_move_to_zone(parts, name, timezone) for name in (*_FIELD_ORDERS, "fixed"))
    if date_format is not None:
        whole = parse_in_format(text.str.strip_chars(), date_format, timezone)
        parts = parts.with_columns(fixed=whole.fill_null(parts["fixed"]))
    return parts.select(*ORDER_NAMES, "fixed", "gap")


def _move_to_zone(parts: pl.DataFrame, name: str, timezone: str | None) -> pl.Series:
    """Give one reading's dates, where a time with an offset counts on its day in the feed's zone."""
    hour, minute, hours, minutes = (pl.col(part).cast(pl.Int64) for part in ("hour", "minute", "hours", "minutes"))
    hour = pl.when(pl.col("half").is_null()).then(hour).otherwise(hour % 12 + 12 * (pl.col("half") == "pm"))
    offset = (hours * 60 + minutes.fill_null(0)) * pl.when(pl.col("east") == "-").then(-1).otherwise(1)
    offset = pl.coalesce(offset, pl.col("zone").replace_strict(ZONES, default=None, return_dtype=pl.Int64) * 60)
    moment = pl.col(name).cast(pl.Datetime("ms")) + pl.duration(minutes=hour * 60 + minute - offset, time_unit="ms")
    return to_days(parts.select(moment.dt.replace_time_zone("UTC")).to_series(), timezone).fill_null(parts[name])


def _read_under_each_order(days: pl.Series) -> pl.DataFrame:
    """Read dates that have no time. A month's name, or a year of four digits in front, fixes the order."""
    day = pl.col("day")
    tidy = day.str.replace_all(r"([0-9])(?:st|nd|rd|th|er)\b", "$1").str.replace_all(" (?:de|of) ", " ")
    tidy = tidy.str.replace("^([1-9][0-9]{2}20[0-9]{2})$", "0$1")  # A spreadsheet drops the zero of 01032026.
    fields = pl.coalesce(pl.when(tidy.str.contains(way)).then(tidy.str.extract_groups(way)) for way in _THREE_FIELDS)
    first, second, third = pl.col("1"), pl.col("2"), pl.col("3")
    dates = (_make_date(first, second, third), _make_date(second, first, third), _make_date(third, second, first))
    frame = days.to_frame().with_columns(fields=fields).unnest("fields")
    frame = frame.with_columns(date.alias(name) for name, date in zip(_FIELD_ORDERS, dates, strict=True))

    day_first, month_first, year_first = map(pl.col, _FIELD_ORDERS)
    names_month = first.str.contains("^[^0-9]") | second.str.contains("^[^0-9]")
    starts_with_year = first.str.contains("^[0-9]{4}$")
    serial = day.str.extract(r"^([0-9]{5})(?:[.,][0-9]+)?$").cast(pl.Int32)
    return frame.with_columns(
        *(pl.when(~names_month & ~starts_with_year).then(name).alias(name) for name in _FIELD_ORDERS),
        pl.when(serial.is_between(*_SERIAL_DAYS)).then(serial - _SERIAL_OF_1970).cast(pl.Date).alias(_SERIAL),
        fixed=pl.when(starts_with_year).then(year_first).when(names_month).then(day_first.fill_null(month_first)),
        gap=day.str.extract("([^0-9])").fill_null(""),
    )


def _make_date(day: pl.Expr, month: pl.Expr, year: pl.Expr) -> pl.Expr:
    """Make a date from three fields of the column `day`, or null if there is no such date."""
    century = pl.when(year < "70").then(pl.lit("20")).otherwise(pl.lit("19"))
    year = pl.when(year.str.len_bytes() == 2).then(century + year).otherwise(year)
    month = month.replace({name: str(number) for name, number in MONTHS.items()})
    # Years such as 2569 and 1404 belong to other calendars, unless the date is written in the ISO way.
    is_year = year.str.contains("^(?:19|20|21)[0-9]{2}$") | pl.col("day").str.contains("^[1-9][0-9]{3}-")
    date = pl.concat_str(year, month, day, separator="-").str.to_date("%Y-%m-%d", strict=False)
    return pl.when(is_year & (year.str.len_bytes() == 4)).then(date)


def _find_shapes(readings: pl.DataFrame) -> tuple[list[DateShape], NDArray[np.integer]]:
    """List the few distinct shapes in a table of readings, and give each reading's index in that list."""
    day_first, month_first, year_first = map(pl.col, _FIELD_ORDERS)
    year_last = pl.coalesce(day_first, month_first)
    kind = (
        pl.when(pl.col("fixed").is_not_null())
        .then(pl.lit("fixed"))
        .when(pl.col(_SERIAL).is_not_null())
        .then(pl.lit("serial"))
        .when(pl.coalesce(_FIELD_ORDERS).is_null())
        .then(pl.lit("bad"))
        .otherwise("gap")
    )
    traits = readings.select(
        pl.col(_FIELD_ORDERS).is_not_null(),
        kind=kind,
        is_ambiguous=(day_first != month_first).fill_null(False),
        last=pl.when(year_last != year_first).then(year_last.dt.year()).fill_null(0),
        first=pl.when(year_last != year_first).then(year_first.dt.year()).fill_null(0),
    )
    distinct = traits.unique(maintain_order=True)
    index = traits.join(distinct.with_row_index(), on=traits.columns, how="left", maintain_order="left")["index"]
    shapes = [
        DateShape(kind, tuple(fits), is_ambiguous, (last, first) if last else None)
        for *fits, kind, is_ambiguous, last, first in distinct.iter_rows()
    ]
    return shapes, index.cast(pl.UInt16).to_numpy()
