"""Parses a chunk's amounts and dates as far as each cell alone allows, and gives their values under a format."""

from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recon.connectors.base import Chunk
from recon.feeds.feed import Feed
from recon.feeds.fields import BALANCE, DIRECTION
from recon.parsing.amounts import set_null, to_units
from recon.parsing.dates import place_in_year, to_days
from recon.parsing.text_amounts import Mark, parse_amounts
from recon.parsing.text_dates import DateOrder, ParsedDates, parse_dates

PerRow = int | NDArray[np.integer]  # One number for all of a chunk's rows, or one for each if its files differ.


class NumberAndDateFormat(NamedTuple):
    """How a file writes its amounts and dates."""

    mark: PerRow = int(Mark.POINT)
    debit_sign: PerRow = 1  # The sign with which debits are written.
    unmarked_sign: PerRow = 1  # -1 if an amount without CR or DR is a debit, and 0 if nothing shows what it is.
    date_order: PerRow = int(DateOrder.DAY_FIRST)
    credit_sign: PerRow = 1  # The sign with which credits are written.


@dataclass(frozen=True)
class ParsedCells:
    chunk: Chunk  # Its rows have one column for each field.
    feed: Feed
    amounts: dict[str, pl.DataFrame]  # By field: what `parse_amounts` gives for text, or just `units` for numbers.
    dates: ParsedDates | None  # None if the column is typed.
    direction: pl.Series | None  # From the feed's direction column: 1 for a credit, -1 for a debit, null if unknown.
    balance: pl.DataFrame | None = None  # The running balance, in the same form as an amount.

    def is_text(self, field: str) -> bool:
        return "mark" in self.amounts[field].columns

    def symbols(self) -> dict[str, pl.Series]:
        """Give the currency signs and codes written beside the amounts, for the fields that have any."""
        return {field: parsed["symbol"] for field, parsed in self.amounts.items() if "symbol" in parsed.columns}

    def cr_or_dr(self, field: str) -> NDArray[np.int8] | None:
        """Give 1 for each amount with a CR, -1 for a DR and 0 for neither; or None if no amount has one."""
        parsed = self.amounts[field]
        return parsed["direction"].fill_null(0).to_numpy() if "direction" in parsed.columns else None

    def days(self, format: NumberAndDateFormat) -> pl.Series:
        if self.dates is None:
            return to_days(self.chunk.rows["date"], self.feed.timezone)
        days, year_start = self.dates.days(format.date_order), self.feed.year_start
        return days if year_start is None else place_in_year(days, date.fromisoformat(str(year_start)))

    def units(self, field: str, format: NumberAndDateFormat) -> pl.Series:
        """Give one field's part of each amount, with money in as positive, or null where it cannot be read."""
        parsed = self.amounts[field]
        units = _read_under_mark(parsed, format.mark) if self.is_text(field) else parsed["units"]
        sign = self._sign(field, format)
        if isinstance(sign, int):
            return units if sign == 1 else -units
        return units * pl.Series(sign, dtype=pl.Int64)

    def balances(self, format: NumberAndDateFormat) -> pl.Series:
        """Give the running balances. The amounts may have no decimal mark, so each is read under its own."""
        assert self.balance is not None
        if "comma_units" not in self.balance.columns:
            return self.balance["units"]
        takes_comma = pl.Series(np.broadcast_to(np.equal(format.mark, Mark.COMMA), self.balance.height))
        return self.balance["comma_units"].zip_with(takes_comma, self.balance["units"]).fill_null(self.balance["units"])

    def _sign(self, field: str, format: NumberAndDateFormat) -> PerRow:
        """Give the factor that turns an amount as it is written into money in. The first row that fits decides.

        | The amount                                  | Factor                                |
        | ------------------------------------------- | ------------------------------------- |
        | has a CR or DR                              | 1, since that has given it its sign   |
        | is a debit, by its direction or its column  | -1 if debits are written positive     |
        | is a credit, by its direction or its column | -1 if credits are written negative    |
        | is any other                                | -1 if the feed has `unmarked="debit"` |
        """
        debit, credit = -format.debit_sign, format.credit_sign
        by_field: dict[str, PerRow] = {"debit": debit, "credit": credit, "amount": format.unmarked_sign}
        sign = by_field[field]
        if self.direction is not None:
            sign = np.where(self.direction.fill_null(1).to_numpy() == -1, debit, credit)
        cr_or_dr = self.cr_or_dr(field)
        return sign if cr_or_dr is None else np.where(cr_or_dr, 1, sign)


def parse_cells(chunk: Chunk, feed: Feed, scale: int) -> ParsedCells:
    """Parse a chunk whose rows have one column for each field."""
    rows, decimals = chunk.rows, scale - feed.minor_digits
    amounts = {
        field: chunk.parsed[field, decimals]
        if (field, decimals) in chunk.parsed
        else _parse_money(rows[field], decimals)
        for field in feed.amount_fields
    }
    balance = _parse_money(rows[BALANCE], decimals) if BALANCE in rows.columns else None
    dates = None
    if not rows["date"].dtype.is_temporal():
        dates = parse_dates(rows["date"].cast(pl.String), feed.date_format, feed.timezone)
    direction = None if feed.direction is None else _parse_directions(rows[DIRECTION], feed)
    return ParsedCells(chunk, feed, amounts, dates, direction, balance)


def _parse_money(values: pl.Series, decimals: int) -> pl.DataFrame:
    if values.dtype.is_numeric():
        return to_units(values, decimals).to_frame("units")
    return parse_amounts(values.cast(pl.String), decimals)


def _read_under_mark(parsed: pl.DataFrame, mark: PerRow) -> pl.Series:
    """Take the reading that goes with the column's decimal mark. A cell that needs the other mark becomes null."""
    marks = pl.Series(np.atleast_1d(mark), dtype=pl.UInt8)
    units = parsed["units"]
    if "comma_units" in parsed.columns:
        takes_comma = (parsed["mark"] == Mark.EITHER) & (marks == Mark.COMMA)
        units = parsed["comma_units"].zip_with(takes_comma.fill_null(False), units)
    other_marks = Mark.POINT + Mark.COMMA - marks
    return set_null(units, parsed["mark"] == other_marks)


def _parse_directions(values: pl.Series, feed: Feed) -> pl.Series:
    words = values.cast(pl.String).fill_null("").str.strip_chars().str.to_lowercase()
    return words.replace_strict(feed.direction_signs, default=None, return_dtype=pl.Int8)
