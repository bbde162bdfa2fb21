"""Each cell votes on how its file writes amounts and dates. `inference` decides from the counts."""

import enum
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recon.feeds.cells import ParsedCells
from recon.parsing.text_amounts import Mark
from recon.parsing.text_dates import DateShape, ParsedDates
from recon.parsing.words import THREE_DECIMAL_CURRENCIES, WHOLE_CURRENCIES

_SIGNS = (-1, 0, 1)


class Topic(enum.Enum):
    """A question that cells vote on. The comments give the answers that they may vote for."""

    DECIMAL_MARK = enum.auto()  # A Mark.
    MARK_BY_CURRENCY = enum.auto()  # The Mark that its currency's decimals call for, if an amount fits either.
    SYMBOL = enum.auto()  # The currency sign or code beside the amount, or None.
    DEBIT_SIGN = enum.auto()  # The sign of a debit. Other rows, and debits with a CR or DR, vote 0.
    CREDIT_SIGN = enum.auto()  # The same for credits.
    CR_OR_DR = enum.auto()  # "CR" or "DR", or the sign of an amount that has neither.
    DATE_ORDER = enum.auto()  # A DateShape.


class FormatVote(NamedTuple):
    """How the cells of one field in one chunk vote on one topic."""

    topic: Topic
    field: str
    answers: Sequence[Hashable]
    answer: NDArray[np.integer]  # For each row, an index in `answers`.
    rows: NDArray[np.integer] | None = None  # The rows that vote, if not all do.


VoteCounts = defaultdict[Topic, Counter[Any]]  # How many of one file's cells gave each answer.


def count_votes(chunks: Iterable[ParsedCells]) -> dict[str, VoteCounts]:
    """Count the votes of each file that has rows."""
    counts: dict[str, VoteCounts] = defaultdict(lambda: defaultdict(Counter))
    for cells in chunks:
        files, file = cells.chunk.files, cells.chunk.file
        for topic, _, answers, answer, rows in cast_votes(cells):
            if file is not None:
                voters = file if rows is None else file[rows]
                tally = np.bincount(voters.astype(np.int64) * len(answers) + answer)
            elif len(answers) <= 8:  # This is much quicker than bincount, which first widens every number.
                tally = np.array([np.count_nonzero(answer == index) for index in range(len(answers))])
            else:
                tally = np.bincount(answer)
            for position in np.flatnonzero(tally).tolist():
                file_index, answer_index = divmod(position, len(answers))
                counts[files[file_index]][topic][answers[answer_index]] += int(tally[position])
    return dict(counts)


def cast_votes(cells: ParsedCells) -> Iterator[FormatVote]:
    for field in cells.amounts:
        if cells.is_text(field):
            yield from _vote_on_mark(cells, field)
        if field != "amount" or cells.direction is not None:
            yield from _vote_on_signs(cells, field)
        elif cells.is_text(field):
            yield _vote_on_cr_or_dr(cells, field)
    for field, symbol in cells.symbols().items():
        symbols = symbol.drop_nulls().unique()
        index = symbol.cast(pl.Enum(symbols)).to_physical().cast(pl.UInt16).fill_null(len(symbols))
        yield FormatVote(Topic.SYMBOL, field, [*symbols, None], index.to_numpy())
    if cells.dates is not None and cells.feed.date_format is None:
        yield from _vote_on_date_order(cells.dates)


def _vote_on_mark(cells: ParsedCells, field: str) -> Iterator[FormatVote]:
    parsed, rows = cells.amounts[field], cells.chunk.rows
    yield FormatVote(Topic.DECIMAL_MARK, field, list(Mark), parsed["mark"].fill_null(0).to_numpy())
    if "comma_units" in parsed.columns:
        currency = rows["currency"] if "currency" in rows.columns else cells.symbols().get(field)
        if currency is not None:
            amounts = pl.DataFrame({"text": rows[field], "currency": currency, "mark": parsed["mark"]})
            yield FormatVote(Topic.MARK_BY_CURRENCY, field, list(Mark), _find_mark_by_currency(amounts))


def _find_mark_by_currency(amounts: pl.DataFrame) -> NDArray[np.integer]:
    """Give the decimal mark of each amount that fits either mark, where its currency's decimals show it.

    | Amount   | Currency | Mark   | Why                                                    |
    | -------- | -------- | ------ | ------------------------------------------------------ |
    | `12.500` | KWD      | POINT  | Dinars have three decimals.                            |
    | `12,500` | JPY      | POINT  | Yen have none, so the comma sets off thousands.        |
    | `12.500` | CLP      | COMMA  | So does the point here.                                |
    | `12.000` | CLP      | EITHER | A program may have written twelve with three decimals. |
    | `12,500` | EUR      | NONE   |                                                        |
    """
    text, currency = pl.col("text").cast(pl.String), pl.col("currency").cast(pl.String)
    currency = currency.str.strip_chars().str.to_uppercase()
    is_whole, has_comma = currency.is_in(WHOLE_CURRENCIES), text.str.contains("[0-9],[0-9]")
    mark = (
        pl.when(pl.col("mark").ne_missing(int(Mark.EITHER)))
        .then(int(Mark.NONE))
        .when((is_whole & has_comma) | (currency.is_in(THREE_DECIMAL_CURRENCIES) & ~has_comma))
        .then(int(Mark.POINT))
        .when(is_whole & text.str.contains(".000", literal=True))
        .then(int(Mark.EITHER))
        .when(is_whole)
        .then(int(Mark.COMMA))
        .otherwise(int(Mark.NONE))
    )
    return amounts.select(mark.cast(pl.UInt8)).to_series().to_numpy()


def _vote_on_signs(cells: ParsedCells, field: str) -> Iterator[FormatVote]:
    """Vote with a column of debits or of credits, or with one of amounts that has a direction column beside it."""
    signs, cr_or_dr = _signs(cells.amounts[field]["units"]), cells.cr_or_dr(field)
    debits = credits = signs if cr_or_dr is None else signs * (cr_or_dr == 0)
    if cells.direction is not None:
        direction = cells.direction.fill_null(0).to_numpy()
        debits, credits = debits * (direction == -1), credits * (direction == 1)
    if field != "credit":
        yield FormatVote(Topic.DEBIT_SIGN, field, _SIGNS, debits + 1)
    if field != "debit" and cells.is_text(field):
        yield FormatVote(Topic.CREDIT_SIGN, field, _SIGNS, credits + 1)


def _vote_on_cr_or_dr(cells: ParsedCells, field: str) -> FormatVote:
    answers, units, cr_or_dr = (*_SIGNS, "DR", "CR"), cells.amounts[field]["units"], cells.cr_or_dr(field)
    if cr_or_dr is not None:
        answer = np.where(cr_or_dr, (cr_or_dr > 0) + np.int8(answers.index("DR")), _signs(units) + 1)
        return FormatVote(Topic.CR_OR_DR, field, answers, answer)
    if cells.chunk.file is not None:
        return FormatVote(Topic.CR_OR_DR, field, answers, _signs(units) + 1)
    # It matters only whether a sign occurs in a file, and the least and the greatest amount show that.
    rows = np.array([row for row in (units.arg_min(), units.arg_max()) if row is not None], np.int64)
    return FormatVote(Topic.CR_OR_DR, field, answers, _signs(units.gather(rows)) + 1, rows)


def _vote_on_date_order(dates: ParsedDates) -> Iterator[FormatVote]:
    loose_rows = None
    if dates.loose is not None:
        loose_rows = None if dates.loose.rows is None else dates.loose.rows.to_numpy()
        yield FormatVote(Topic.DATE_ORDER, "date", dates.loose.shapes, dates.loose.shape, loose_rows)
    if dates.in_format is not None:
        is_iso = np.ones(len(dates.in_format), np.uint8)
        if loose_rows is not None:
            is_iso[loose_rows] = 0  # They have voted above, and a vote for "bad" counts for nothing.
        yield FormatVote(Topic.DATE_ORDER, "date", (DateShape("bad"), DateShape("fixed")), is_iso)


def _signs(units: pl.Series) -> NDArray[np.int8]:
    return ((units > 0).cast(pl.Int8) - (units < 0).cast(pl.Int8)).fill_null(0).to_numpy()
