"""Holds the first rows of a file, says what each column's values look like, and reads them under trial options."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from recon.connectors.files import Files
from recon.connectors.headers import is_value
from recon.connectors.statements.files import COLUMNS as STATEMENT_COLUMNS
from recon.feeds.feed import Feed
from recon.feeds.reader import FeedRows, Reader, open_files
from recon.jobs.proposal.names import is_named, select_by_name, sort_by_name
from recon.parsing.dates import parse_in_format
from recon.parsing.text_amounts import parse_amounts
from recon.parsing.text_dates import DATE_LIKE
from recon.parsing.words import CURRENCY_CODE, DIRECTION_SIGNS

MAX_SAMPLE_ROWS = 200_000  # This is enough for two files in unrelated orders to have payments in common.
TRIAL_SCALE = 4  # The proposed job sets no scale, and this is the default.
_MAX_PROFILED_ROWS = 2_000

_DEBIT_MARK = r"(?i)(?:^|[\s0-9])(?:d|dr|debit|s|soll)\.?$"
_COMPACT_DATE = r"^20[0-9]{2}(0[1-9]|1[0-2])[0-3][0-9]$"  # As in 20260302.
_NUMBER_OR_UUID = r"^[0-9]{5}|^.{36}"
# The formats that a feed does not infer, by the shape of their values: dates without a year, and Unix time.
_ODD_DATES = {
    r"^[0-9]{3,4}$": ("%d%m", "%m%d"),
    r"^[0-9]{1,2}/[0-9]{1,2}$": ("%d/%m", "%m/%d"),
    r"^[0-9]{1,2}-[0-9]{1,2}$": ("%d-%m", "%m-%d"),
    r"^[0-9]{1,2}\.[0-9]{1,2}\.?$": ("%d.%m.", "%d.%m"),
    r"^[0-9]{1,2}[ -]?[A-Za-z]{3}$": ("%d %b", "%d-%b"),
    r"^[A-Za-z]{3} [0-9]{1,2}$": ("%b %d",),
    r"^[12][0-9]{9}$": ("%s",),
}

Options = dict[str, Any]  # Of a Feed.


@dataclass(frozen=True)
class Sample:
    """The first rows of a feed. The tests on values allow for some misfits, such as totals and balance lines."""

    path: str
    options: Options  # Those with which the rows were read.
    rows: pl.DataFrame

    @property
    def columns(self) -> list[str]:
        return self.rows.columns

    @property
    def is_statement(self) -> bool:
        """Whether it is in a bank statement format, which says what each column is."""
        return self.rows.schema == pl.Schema(STATEMENT_COLUMNS)

    @cached_property
    def cells(self) -> dict[str, pl.Series]:
        """The first values of each column, as trimmed text. Blank ones are null."""
        return {column.name: _trim(column) for column in self.rows.head(_MAX_PROFILED_ROWS)}

    def values(self, column: str) -> pl.Series:
        """Return a column's first values as text, without the blank ones."""
        return self.cells[column].drop_nulls()

    def fraction_matching(self, column: str, pattern: str) -> float:
        values = self.values(column)
        return int(values.str.contains(pattern).sum()) / len(values) if len(values) else 0.0

    def is_mostly_filled(self, column: str) -> bool:
        return len(self.values(column)) > 0.8 * len(self.cells[column])

    def are_complementary(self, first: str, second: str) -> bool:
        """Say whether most rows have an amount in exactly one of two columns, as with debits and credits."""
        in_first, in_second = (self.cells[column].str.contains("[1-9]").fill_null(False) for column in (first, second))
        return in_first.any() and in_second.any() and (in_first ^ in_second).sum() > 0.8 * len(in_first)

    def numbers_lines(self, column: str) -> bool:
        """Say whether a column only counts the lines, upwards or downwards."""
        numbers = self.rows[column].cast(pl.String).cast(pl.Int64, strict=False)
        return numbers.min() in (0, 1) and bool((numbers.diff().abs() == 1).sum() > 0.9 * (len(numbers) - 1))

    def list_words(self, column: str) -> list[str]:
        """Return a column's distinct values in lower case, as a feed compares the words of a direction."""
        return _trim(self.rows[column]).drop_nulls().str.to_lowercase().unique().sort().to_list()

    @cached_property
    def dates(self) -> dict[str, list[str]]:
        """The columns of dates, the likeliest first, each with the formats that it may need spelt out."""
        if self.is_statement:
            return {"date": []}
        if self.rows.is_empty():
            return {column: [] for column in select_by_name("date", self.columns)}
        columns = sort_by_name("date", self.columns)
        if plain := [column for column in columns if self._holds_dates(column)]:
            return {column: [] for column in plain}
        odd = {column: formats for column in columns if (formats := self._find_odd_formats(column))}
        return {column: odd[column] for column in select_by_name("date", list(odd)) or odd}

    @cached_property
    def numbers(self) -> list[str]:
        """The columns that could hold amounts. Empty ones count, since a file may have no debits."""
        if self.is_statement:
            return ["amount"]
        numbers = []
        for column in (column for column in self.columns if column not in self.dates):
            values = self.values(column)
            values = values.filter(~values.is_in(["-", "--", "–"]))
            unreadable = parse_amounts(values, 8)["units"].null_count()
            if unreadable <= 0.4 * len(values) or self.rows[column].dtype.is_float():
                numbers.append(column)
        return numbers

    def find_currencies(self) -> list[str]:
        """Return the columns of three-letter codes that have a currency's name, then those that hold known codes."""
        named = select_by_name("currency", self.columns)
        known = [column for column in self.columns if self.fraction_matching(column, f"^(?i:{CURRENCY_CODE})$") > 0.9]
        return [
            column
            for column in dict.fromkeys(named + known)
            if self.is_mostly_filled(column) and self.fraction_matching(column, "^[A-Za-z]{3}$") > 0.8
        ]

    def find_directions(self) -> list[str]:
        """Return the columns that hold known words for credit and debit, then those named as a direction."""
        words = "|".join(map(re.escape, DIRECTION_SIGNS))
        known = [column for column in self.columns if self.fraction_matching(column, f"^(?i:{words})$") > 0.9]
        named = select_by_name("direction", self.columns)
        named = [column for column in named if self.fraction_matching(column, r"^\p{L}+$") > 0.9]
        return [column for column in dict.fromkeys(known + named) if self.is_mostly_filled(column)]

    def says_debit(self, options: Options) -> bool:
        """Say whether amounts that are read so get their signs from the word "debit", in a header or in the cells."""
        columns = [options[field] for field in ("amount", "debit", "direction") if field in options]
        return any(is_named("ledger debit", it) or self.fraction_matching(it, _DEBIT_MARK) > 0 for it in columns)

    def read(self, options: Options, rows: pl.DataFrame | None = None) -> FeedRows:
        """Read the rows, or others like them, with only the fields that the options name."""
        nothing: Options = {"date": pl.date(2000, 1, 1), "reference": None, "currency": None, "id": None}
        nothing |= {"description": None, "balance": None} | ({} if "debit" in options else {"amount": pl.lit(0)})
        feed = Feed(self.rows if rows is None else rows, **nothing | options)
        return Reader(feed, "sample", TRIAL_SCALE, {}).read_all()

    def _holds_dates(self, column: str) -> bool:
        """Bare numbers and UUIDs can look like dates, so they need a date's name too."""
        is_plausible = is_named("date", column) or self.fraction_matching(column, _NUMBER_OR_UUID) < 0.4
        is_date_like = self.fraction_matching(column, DATE_LIKE) > 0.6
        is_too_long = self.fraction_matching(column, "^[0-9]{10}$|^(?:[0-9]{1,2} ?[A-Za-z]{3}|[A-Za-z]{3} [0-9]{1,2})$")
        return (is_date_like and is_plausible and is_too_long < 0.5) or (
            self.fraction_matching(column, _COMPACT_DATE) > 0.9
        )

    def _find_odd_formats(self, column: str) -> list[str]:
        values = self.values(column)
        shapes = (shape for shape in _ODD_DATES if self.fraction_matching(column, shape) > 0.8)
        formats = (format for shape in shapes for format in _ODD_DATES[shape])
        return [each for each in formats if parse_in_format(values, each, None).null_count() < 0.2 * len(values)]


def read_sample(path: str, **options: Any) -> Sample:
    """Read the first rows of a feed. If a column's name is a number or a date, the file is taken to have no header."""
    files = open_files(Feed(path, **options))
    with files.translate_errors("file"):
        if files.schema() and files.has_headers and any(map(is_value, files.schema())):
            options["has_header"] = False
            files = open_files(Feed(path, **options))
        rows = _read_first_rows(files)
    rows = pl.DataFrame([column for column in rows if _can_be_tried(column)])
    if rows.width > 1:  # A line of one cell is a heading or small print.
        rows = rows.filter(pl.sum_horizontal(pl.lit(_trim(column).is_not_null()) for column in rows) > 1)
    sample = Sample(path, options, rows)
    if dates := [pl.lit(rows[column].cast(pl.String).str.contains("[0-9]")) for column in sample.dates]:
        return Sample(path, options, rows.filter(pl.any_horizontal(dates)))
    return sample


def _read_first_rows(files: Files) -> pl.DataFrame:
    parts = [pl.DataFrame(schema=files.schema())]
    for chunk in files.chunks(None, MAX_SAMPLE_ROWS):
        parts.append(chunk.rows)
        if sum(part.height for part in parts) >= MAX_SAMPLE_ROWS:
            break
    return pl.concat(parts).head(MAX_SAMPLE_ROWS)


def _can_be_tried(column: pl.Series) -> bool:
    """Say whether a column can be cast to text. Polars takes a name such as `^a$` for a pattern, and cannot."""
    is_pattern = column.name.startswith("^") and column.name.endswith("$")
    return not (is_pattern or column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Duration))


def _trim(column: pl.Series) -> pl.Series:
    return column.cast(pl.String).str.strip_chars().replace("", None)
