"""A chunk's amounts and dates as they are written: the clues they give, and their values under conventions."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recon.connectors.base import Chunk
from recon.feeds.feed import Feed
from recon.feeds.fields import DIRECTION
from recon.parallel import together
from recon.parsing.amounts import to_units
from recon.parsing.dates import to_days
from recon.parsing.text_amounts import Mark, parse_amounts
from recon.parsing.text_dates import DateShape, ParsedDates, parse_dates
from recon.parsing.words import CREDIT_WORDS, DEBIT_WORDS, THREE_DECIMAL_CURRENCIES

Choice = int | NDArray[np.integer]  # One for all rows, or one for each.


class Choices(NamedTuple):
    """The conventions of a chunk's rows, as numbers."""

    mark: Choice = int(Mark.POINT)
    debit_sign: Choice = 1
    unmarked_sign: Choice = 1
    order: Choice = 0


class Clue(NamedTuple):
    topic: str
    field: str
    labels: Sequence[Hashable]
    label: NDArray[np.integer]  # For each row, an index in `labels`.
    rows: NDArray[np.integer] | None = None  # Where it is not about all rows.


def has_conventions(feed: Feed, dtypes: Mapping[str, pl.DataType]) -> bool:
    """Whether any value's meaning depends on the rest of its column."""
    has_debits = feed.debit is not None or feed.direction is not None
    has_text = any(not dtypes[name].is_numeric() for name in feed.amount_fields)
    return (
        has_text or (has_debits and feed.debit_sign is None) or not (dtypes["date"].is_temporal() or feed.date_format)
    )


class ParsedCells:
    def __init__(self, chunk: Chunk, feed: Feed, scale: int) -> None:
        """`chunk` has one column for each field."""
        self.chunk, self._feed = chunk, feed
        given, decimals = chunk.rows, scale - feed.minor_digits
        self._units: dict[str, pl.Series] = {}
        self._text: dict[str, pl.DataFrame] = {}
        self._dates: ParsedDates | None = None
        self._date = given["date"]

        def read_amounts() -> None:
            for name in feed.amount_fields:
                if (values := given[name]).dtype.is_numeric():
                    self._units[name] = to_units(values, decimals)
                else:
                    self._text[name] = parse_amounts(values.cast(pl.String), decimals)
                    self._units[name] = self._text[name]["units"]

        def read_dates() -> None:
            self._dates = parse_dates(self._date.cast(pl.String), feed.date_format, feed.timezone)

        if self._date.dtype.is_temporal():
            read_amounts()
        else:
            together(read_amounts, read_dates, rows=given.height)
        self.direction = None if feed.direction is None else _directions(given[DIRECTION], feed)

    def symbols(self) -> dict[str, pl.Series]:
        """The currency signs and codes written beside the amounts, for the fields that have any."""
        return {name: text["symbol"] for name, text in self._text.items() if "symbol" in text.columns}

    def clues(self) -> Iterator[Clue]:
        for name, text in self._text.items():
            yield Clue("mark", name, list(Mark), text["mark"].fill_null(0).to_numpy())
            if "comma_units" in text.columns and "currency" in self.chunk.rows.columns:
                currency, cell = (self.chunk.rows[field].cast(pl.String) for field in ("currency", name))
                fits = currency.str.strip_chars().str.to_uppercase().is_in(THREE_DECIMAL_CURRENCIES)
                fits &= (text["mark"] == Mark.EITHER) & ~cell.str.contains(",", literal=True)
                yield Clue("thousandths", name, (False, True), fits.fill_null(False).cast(pl.UInt8).to_numpy())
        for name, symbol in self.symbols().items():
            symbols = symbol.drop_nulls().unique()
            codes = symbol.cast(pl.Enum(symbols)).to_physical().cast(pl.UInt16).fill_null(len(symbols))
            yield Clue("symbol", name, [*symbols, None], codes.to_numpy())
        for name in self._units:
            if name != "amount" or self.direction is not None:
                for topic, way in (("debit", -1), ("credit", 1)):
                    if name in (topic, "amount") and (topic == "debit" or name in self._text):
                        is_so = self._side(name) == 0
                        is_so &= True if self.direction is None else self.direction.fill_null(0).to_numpy() == way
                        yield Clue(topic, name, (-1, 0, 1), _signs(self._units[name]) * is_so + 1)
            elif name in self._text:
                yield self._sides(name)
        if self._dates is not None and self._feed.date_format is None:
            if (loose := self._dates.loose) is not None:
                yield Clue(
                    "date", "date", loose.shapes, loose.shape, None if loose.rows is None else loose.rows.to_numpy()
                )
            if self._dates.in_format is not None:
                in_format = np.ones(len(self._date), np.uint8)
                if loose is not None and loose.rows is not None:
                    in_format[loose.rows.to_numpy()] = 0
                yield Clue("date", "date", (DateShape("bad"), DateShape("fixed")), in_format)

    def days(self, choices: Choices) -> pl.Series:
        return to_days(self._date, self._feed.timezone) if self._dates is None else self._dates.days(choices.order)

    def units(self, name: str, choices: Choices) -> pl.Series:
        """One amount field's part of the amount, money in being positive. Null where it cannot be read."""
        units = self._units[name] if name not in self._text else _under_mark(self._text[name], choices.mark)
        credit_sign = self._feed.credit_sign or 1
        sign: Any = {"debit": -choices.debit_sign, "credit": credit_sign, "amount": choices.unmarked_sign}[name]
        if self.direction is not None:
            sign = np.where(self.direction.fill_null(1).to_numpy() == -1, -choices.debit_sign, credit_sign)
        if name in self._text and "direction" in self._text[name].columns:
            sign = np.where(self._side(name), 1, sign)  # CR and DR mean the same in any column.
        if isinstance(sign, int):
            return units if sign == 1 else -units
        return units * pl.Series(sign, dtype=pl.Int64)

    def _sides(self, name: str) -> Clue:
        """Which amounts have a CR or DR, and the signs of the others."""
        labels, units = (-1, 0, 1, "DR", "CR"), self._units[name]
        if "direction" in self._text[name].columns or self.chunk.file is not None:
            side = self._side(name)
            return Clue("side", name, labels, np.where(side, (side > 0) + np.int8(3), _signs(units) + 1))
        # It matters only whether a sign occurs, and the extremes show that.
        rows = np.array([row for row in (units.arg_min(), units.arg_max()) if row is not None], np.int64)
        return Clue("side", name, labels, _signs(units.gather(rows)) + 1, rows)

    def _side(self, name: str) -> NDArray[np.int8]:
        if name in self._text and "direction" in self._text[name].columns:
            return self._text[name]["direction"].fill_null(0).to_numpy()
        return np.zeros(self.chunk.rows.height, np.int8)


def _signs(units: pl.Series) -> NDArray[np.int8]:
    return ((units > 0).cast(pl.Int8) - (units < 0).cast(pl.Int8)).fill_null(0).to_numpy()


def _under_mark(text: pl.DataFrame, mark: Choice) -> pl.Series:
    marks = pl.Series(np.atleast_1d(mark), dtype=pl.UInt8)
    units = text["units"]
    if "comma_units" in text.columns:
        is_comma = (text["mark"] == Mark.EITHER) & (marks == Mark.COMMA)
        units = text["comma_units"].zip_with(is_comma.fill_null(False), units)
    is_other = text["mark"] == Mark.POINT + Mark.COMMA - marks
    return units.set(is_other, None) if is_other.any() else units


def _directions(values: pl.Series, feed: Feed) -> pl.Series:
    """1 for a credit and -1 for a debit; null for any other word."""
    signs = dict.fromkeys(CREDIT_WORDS.split("|"), 1) | dict.fromkeys(DEBIT_WORDS.split("|"), -1)
    signs |= {word.strip().lower(): 1 for word in feed.credit_words}
    signs |= {word.strip().lower(): -1 for word in feed.debit_words}
    words = values.cast(pl.String).fill_null("").str.strip_chars().str.to_lowercase()
    return words.replace_strict(signs, default=None, return_dtype=pl.Int8)
