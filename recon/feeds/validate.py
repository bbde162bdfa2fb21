"""Parts a chunk's rows into valid and rejected, and says why each is rejected."""

import functools
import operator
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from recon import tuning
from recon.connectors.base import IN_DOUBT, UNDECIDED, Chunk
from recon.feeds.cells import NumberAndDateFormat, ParsedCells
from recon.feeds.feed import Feed
from recon.feeds.fields import DIRECTION, FILTER, Field
from recon.parsing.amounts import to_units
from recon.parsing.dates import why_no_day
from recon.parsing.text_amounts import why_no_amount
from recon.parsing.words import UNCALCULATED, WHY_UNCALCULATED, contradicts_currency
from recon.references import make_keys, reference_text
from recon.schema import CURRENCY, REJECTION

_MAX_CURRENCIES_COMPARED = 6
_BLANK_AMOUNT = r"^[\s$€£]*(?:--?|[–—])?[\s€]*$"  # Accounting formats show a dash for nothing.
_KEPT_AS_TEXT = r"^'([^']*[0-9][^']*|[=+@-][^']*)'?$"  # Exports write '007 to keep a spreadsheet from changing it.


@dataclass(frozen=True)
class RowError:
    """The rows on which one field cannot be read."""

    field: str
    is_bad: pl.Series
    reason: str | Callable[[pl.Series], pl.Series]  # A function gives the reason for each of the bad values.


class Identifiers(NamedTuple):
    """The fields that are read in the same way under any number and date format."""

    reference: pl.Series
    key: pl.Series
    currency: pl.Series
    errors: list[RowError]


class ValidatedRows(NamedTuple):
    valid: pl.DataFrame
    rejected: pl.DataFrame
    filtered: pl.DataFrame  # The rows that the feed's filter took out, as far as they could be read.
    every_row: pl.DataFrame  # All of them in order, for the controls.


def read_identifiers(rows: pl.DataFrame, feed: Feed, fields: Mapping[str, Field]) -> Identifiers:
    """Read them from rows that have one column for each field."""
    currency, currency_errors = _read_currency(rows, fields)
    reference, reference_errors = _read_reference(rows, fields)
    key = make_keys(reference, feed.normalize, feed.placeholders)
    return Identifiers(reference, key, currency, currency_errors + reference_errors)


def validate_rows(
    cells: ParsedCells,
    identifiers: Identifiers,
    format: NumberAndDateFormat,
    first_row: int,
    fields: Mapping[str, Field],
    scale: int,
) -> ValidatedRows:
    """Read a chunk's rows under their format, numbering them from `first_row`."""
    given, feed = cells.chunk.rows, cells.feed
    read_amount = _read_credit_minus_debit if feed.has_debit_and_credit else _read_amount
    amount, errors = read_amount(cells, format, scale)
    date = cells.days(format)
    if date.has_nulls():
        errors.append(RowError("date", date.is_null(), lambda bad: why_no_day(bad, feed.date_format)))
    for name, symbol in cells.symbols().items():
        is_other = _find_other_currencies(symbol, identifiers.currency)
        errors.append(RowError(name, is_other, "amount is in another currency than its row"))
    errors += identifiers.errors

    row = pl.int_range(first_row, first_row + given.height, eager=True)
    columns = {
        "row": row,
        "id": given["id"] if "id" in fields else row,
        "reference": identifiers.reference,
        "key": identifiers.key,
        "amount": amount if feed.sign == 1 else -amount,
        "currency": identifiers.currency,
        "date": date,
    }
    if "description" in fields:
        columns["description"] = given["description"].cast(pl.String)
    columns |= {name: given[name] for name in fields if name not in (*columns, "credit", "debit", DIRECTION)}
    rows = pl.DataFrame([column.alias(name) for name, column in columns.items()])
    return _split_rows(rows, cells.chunk, errors, feed, fields)


def _split_rows(
    rows: pl.DataFrame, chunk: Chunk, errors: Sequence[RowError], feed: Feed, fields: Mapping[str, Field]
) -> ValidatedRows:
    """Send each row to one place. The first that fits decides.

    | The row                   | Is                                                                |
    | ------------------------- | ----------------------------------------------------------------- |
    | comes of a malformed line | rejected. Its cells may have shifted, so the filter has no say.   |
    | fails the feed's filter   | filtered out, whatever else is wrong with it                      |
    | has errors                | rejected for the first: amount, then date, currency and reference |
    | is any other              | valid                                                             |
    """
    rejected = [rows.clear().hstack(pl.DataFrame(schema=REJECTION))]
    if not errors and chunk.malformed_lines is None and feed.filter is None:
        return ValidatedRows(rows, rejected[0], rows.clear(), rows)
    is_out, filtered = pl.repeat(False, rows.height, eager=True), rows.clear()
    if chunk.malformed_lines is not None:
        is_out = chunk.malformed_lines["reason"].is_not_null()
        if feed.filter is not None:  # A line that may be a total has its cells in place, so the filter can judge it.
            may_be_total = chunk.malformed_lines["reason"].is_in([IN_DOUBT, UNDECIDED]).fill_null(False)
            is_out &= ~may_be_total | chunk.rows[FILTER].fill_null(False)
        column = pl.lit(fields[feed.amount_fields[0]].column).alias("column")
        rejected.append(rows.filter(is_out).hstack(chunk.malformed_lines.filter(is_out).select(column, pl.all())))
    if feed.filter is not None:
        is_filtered = ~chunk.rows[FILTER].fill_null(False) & ~is_out
        is_out, filtered = is_out | is_filtered, rows.filter(is_filtered)
    for error in errors:
        is_new = error.is_bad & ~is_out
        if is_new.any():
            is_out = is_out | is_new
            bad = chunk.rows[error.field].filter(is_new)
            reason = error.reason if isinstance(error.reason, str) else error.reason(bad)
            why = {"column": fields[error.field].column, "value": bad.cast(pl.String), "reason": reason}
            rejected.append(rows.filter(is_new).with_columns(pl.lit(each).alias(name) for name, each in why.items()))
    return ValidatedRows(rows.filter(~is_out), pl.concat(rejected).sort("row"), filtered, rows)


def _read_amount(cells: ParsedCells, format: NumberAndDateFormat, scale: int) -> tuple[pl.Series, list[RowError]]:
    amount, errors = cells.units("amount", format), []
    if amount.has_nulls():
        errors.append(_make_amount_error("amount", amount.is_null(), cells.feed, scale))
    if not isinstance(format.unmarked_sign, int) and not format.unmarked_sign.all():
        written = cells.units("amount", format._replace(unmarked_sign=1))
        is_unknown = (written != 0).fill_null(False) & pl.Series(format.unmarked_sign == 0)
        unknown = "amount has no sign, and no balance before it shows one; name a direction, or set opening_balance"
        errors.append(RowError("amount", is_unknown, unknown))
        amount = amount.set(is_unknown, None)
    if cells.direction is not None and cells.direction.has_nulls():
        unknown = "direction is neither credit nor debit; add it to credit_words or debit_words"
        errors.append(RowError(DIRECTION, cells.direction.is_null(), unknown))
        amount = amount.set(cells.direction.is_null(), None)
    return amount, errors


def _read_credit_minus_debit(
    cells: ParsedCells, format: NumberAndDateFormat, scale: int
) -> tuple[pl.Series, list[RowError]]:
    """A blank cell counts as zero, unless both are blank."""
    given, names, errors = cells.chunk.rows, cells.feed.amount_fields, []
    total = pl.zeros(given.height, pl.Int128, eager=True)
    are_all_blank = pl.repeat(True, given.height, eager=True)
    for name in names:
        units, is_blank = cells.units(name, format), _is_blank(given[name])
        errors.append(_make_amount_error(name, units.is_null() & ~is_blank, cells.feed, scale))
        total += units.set(is_blank, 0).cast(pl.Int128)
        are_all_blank &= is_blank
    amount = to_units(total, 0)
    errors.append(RowError(names[0], are_all_blank, "amount is missing"))
    errors.append(RowError(names[0], amount.is_null(), f"amount is too large for scale {scale}"))
    return amount.set(are_all_blank, None), errors


def _make_amount_error(field: str, is_bad: pl.Series, feed: Feed, scale: int) -> RowError:
    return RowError(field, is_bad, lambda bad: why_no_amount(bad, scale - feed.minor_digits, scale))


def _is_blank(amounts: pl.Series) -> pl.Series:
    if amounts.dtype.is_numeric():
        return amounts.is_null()
    return amounts.cast(pl.String).str.contains(_BLANK_AMOUNT).fill_null(True)


def _read_currency(rows: pl.DataFrame, fields: Mapping[str, Field]) -> tuple[pl.Series, list[RowError]]:
    if "currency" not in fields:
        return pl.Series(dtype=CURRENCY).clear(rows.height), []
    currency, spellings = _encode_currencies(rows["currency"])
    codes = [unicodedata.normalize("NFKC", each).strip().rstrip(".").upper() or None for each in spellings]
    if codes != spellings:
        currency = currency.replace_strict(spellings, codes, return_dtype=CURRENCY)
    return currency, [RowError("currency", currency.is_null(), "currency is missing")] if currency.has_nulls() else []


def _encode_currencies(values: pl.Series) -> tuple[pl.Series, list[str]]:
    """Give the values as `CURRENCY`, and list the distinct ones.

    Most long feeds have only the few that their first rows show, and comparing with each is quicker than hashing.
    """
    if values.dtype == pl.String and len(values) > tuning.CARDINALITY_SAMPLE_ROWS:
        seen = values.head(tuning.CARDINALITY_SAMPLE_ROWS).unique().drop_nulls().head(_MAX_CURRENCIES_COMPARED)
        are_equal = [values == each for each in seen]
        if sum(it.sum() for it in are_equal) == len(values):
            index = functools.reduce(operator.add, (it.cast(pl.UInt8) * n for n, it in enumerate(are_equal)))
            return seen.cast(CURRENCY).gather(index), seen.to_list()
    currency = values if values.dtype == CURRENCY else values.cast(pl.String).cast(CURRENCY)
    return currency, currency.unique().drop_nulls().to_list()


def _find_other_currencies(symbol: pl.Series, currency: pl.Series) -> pl.Series:
    """Mark the amounts whose sign or code cannot be that of their row's currency."""
    pairs = pl.DataFrame({"symbol": symbol, "currency": currency.cast(pl.String)})
    is_other = pl.repeat(False, pairs.height, eager=True)
    for own, of_row in pairs.unique().drop_nulls().iter_rows():
        if contradicts_currency(own, of_row):
            is_other |= pairs["symbol"].eq_missing(own) & pairs["currency"].eq_missing(of_row)
    return is_other


def _read_reference(rows: pl.DataFrame, fields: Mapping[str, Field]) -> tuple[pl.Series, list[RowError]]:
    if "reference" not in fields:
        return pl.Series(dtype=pl.String).clear(rows.height), []
    values, errors = rows["reference"], []
    if values.dtype.is_float():
        values = values.fill_nan(None)  # That is how pandas writes "none".
    text = reference_text(values)
    if text.null_count() > values.null_count():
        is_inexact = text.is_null() & values.is_not_null()
        errors.append(RowError("reference", is_inexact, "reference is not an exact whole number; read it as text"))
    # A spreadsheet rounds a long number to 1.23457E+15. Looking for the plus first is quicker than the pattern.
    if fields["reference"].is_from_sheet and (text.cast(pl.Binary).bin.get(-3, null_on_oob=True) == ord("+")).any():
        is_rounded = text.str.contains(r"^[0-9](?:[.,][0-9]+)?[eE]\+[0-9]{2}$").fill_null(False)
        errors.append(RowError("reference", is_rounded, "reference lost digits in a spreadsheet; save it as text"))
    if fields["reference"].is_from_sheet and (text < "(").any():  # Both "#" and the apostrophe sort before that.
        errors.append(RowError("reference", (text == UNCALCULATED).fill_null(False), WHY_UNCALCULATED))
        text = text.str.replace(_KEPT_AS_TEXT, "${1}")
    return text, errors
