"""Sorts a feed's rows into accepted and rejected."""

import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from recon.feeds.cells import Choices, ParsedCells
from recon.feeds.feed import Feed
from recon.feeds.fields import DIRECTION, FILTER, Field
from recon.parsing.amounts import to_units
from recon.parsing.dates import why_no_day
from recon.parsing.text_amounts import why_no_amount
from recon.parsing.words import CURRENCY_CODE
from recon.references import make_keys, reference_text
from recon.schema import CURRENCY, REJECTION


@dataclass(frozen=True)
class Fault:
    """The rows on which one field cannot be read."""

    field: str
    is_bad: pl.Series
    reason: Callable[[pl.Series], pl.Series | str]  # From the bad values.


class Labels(NamedTuple):
    """What is read of a row without any convention."""

    reference: pl.Series
    key: pl.Series
    currency: pl.Series
    faults: list[Fault]


def labels_of(given: pl.DataFrame, feed: Feed, fields: Mapping[str, Field]) -> Labels:
    faults: list[Fault] = []
    currency, reference = _currency(given, fields, faults), _reference(given, fields, faults)
    return Labels(reference, make_keys(reference, feed.normalize, feed.placeholders), currency, faults)


def sort_rows(
    written: ParsedCells,
    labels: Labels,
    choices: Choices,
    first_row: int,
    feed: Feed,
    fields: Mapping[str, Field],
    scale: int,
) -> tuple[pl.DataFrame, pl.DataFrame, int]:
    """Accepted and rejected rows, and how many were filtered out."""
    given, flaws = written.chunk.rows, written.chunk.flaws
    faults: list[Fault] = []
    row = pl.int_range(first_row, first_row + given.height, eager=True)
    amount = _amount(written, choices, feed, scale, faults)
    date = written.days(choices)
    if date.has_nulls():
        faults.append(Fault("date", date.is_null(), lambda bad: why_no_day(bad, feed.date_format)))
    reference, key, currency, label_faults = labels
    for name, symbol in written.symbols().items():
        is_other = symbol.str.contains(f"^(?:{CURRENCY_CODE})$") & (symbol != currency.cast(pl.String))
        faults.append(Fault(name, is_other.fill_null(False), lambda _: "amount is in another currency than its row"))
    faults += label_faults
    read = {
        "row": row,
        "id": given["id"] if "id" in fields else row,
        "reference": reference,
        "key": key,
        "amount": amount,
        "currency": currency,
        "date": date,
    }
    if "description" in fields:
        read["description"] = given["description"].cast(pl.String)
    others = {name: given[name] for name in fields if name not in read and name not in ("credit", "debit", DIRECTION)}
    rows = pl.DataFrame([column.alias(name) for name, column in (read | others).items()])

    if not faults and flaws is None and feed.filter is None:
        return rows, rows.clear().hstack(pl.DataFrame(schema=REJECTION)), 0
    rejected = [rows.clear().hstack(pl.DataFrame(schema=REJECTION))]
    is_flawed = pl.repeat(False, rows.height, eager=True)
    if flaws is not None:  # Such a line's cells may have shifted, so the filter has no say.
        is_flawed = flaws["reason"].is_not_null()
        why = flaws.filter(is_flawed).select(pl.lit(fields[feed.amount_fields[0]].column).alias("column"), pl.all())
        rejected.append(rows.filter(is_flawed).hstack(why))
    is_out = is_flawed if feed.filter is None else is_flawed | ~given[FILTER].fill_null(False)
    filtered = int(is_out.sum()) - int(is_flawed.sum())
    for fault in faults:
        if (is_new := fault.is_bad & ~is_out).any():
            is_out = is_out | is_new
            bad = given[fault.field].filter(is_new)
            cells = {"column": fields[fault.field].column, "value": bad.cast(pl.String), "reason": fault.reason(bad)}
            rejected.append(rows.filter(is_new).with_columns(**{name: pl.lit(cell) for name, cell in cells.items()}))
    return rows.filter(~is_out), pl.concat(rejected).sort("row"), filtered


def _amount(written: ParsedCells, choices: Choices, feed: Feed, scale: int, faults: list[Fault]) -> pl.Series:
    given = written.chunk.rows

    def reason(bad: pl.Series) -> pl.Series:
        return why_no_amount(bad, scale - feed.minor_digits, scale)

    if not feed.has_debit_and_credit:
        amount = written.units("amount", choices)
        if amount.has_nulls():
            faults.append(Fault("amount", amount.is_null(), reason))
        if written.direction is not None and written.direction.has_nulls():
            unknown = "direction is neither credit nor debit; add it to credit_words or debit_words"
            faults.append(Fault(DIRECTION, written.direction.is_null(), lambda _: unknown))
            amount = amount.set(written.direction.is_null(), None)
        return amount if feed.sign == 1 else -amount

    total = pl.zeros(given.height, pl.Int128, eager=True)
    are_all_blank = pl.repeat(True, given.height, eager=True)
    names = feed.amount_fields
    for name in names:
        units, is_blank = written.units(name, choices), _is_blank(given[name])
        faults.append(Fault(name, units.is_null() & ~is_blank, reason))
        total += units.set(is_blank, 0).cast(pl.Int128)
        are_all_blank &= is_blank
    amount = to_units(total, 0)
    faults.append(Fault(names[0], are_all_blank, lambda _: "amount is missing"))
    faults.append(Fault(names[0], amount.is_null(), lambda _: f"amount is too large for scale {scale}"))
    return amount.set(are_all_blank, None) * feed.sign


def _is_blank(values: pl.Series) -> pl.Series:
    if values.dtype.is_numeric():
        return values.is_null()
    # Accounting formats show a dash for nothing.
    return values.cast(pl.String).str.contains(r"^[\s$€£]*(?:--?|[–—])?[\s€]*$").fill_null(True)


def _currency(given: pl.DataFrame, fields: Mapping[str, Field], faults: list[Fault]) -> pl.Series:
    if "currency" not in fields:
        return pl.Series(dtype=CURRENCY).clear(given.height)
    text = given["currency"].cast(pl.String)
    currency = text.cast(CURRENCY)
    spellings = [spelling for spelling in currency.unique().to_list() if spelling is not None]
    if (codes := list(map(_code, spellings))) != spellings:
        currency = currency.replace_strict(spellings, codes, return_dtype=CURRENCY)
    if currency.has_nulls():
        faults.append(Fault("currency", currency.is_null(), lambda _: "currency is missing"))
    return currency


def _code(spelling: str) -> str | None:
    return unicodedata.normalize("NFKC", spelling).strip().rstrip(".").upper() or None


def _reference(given: pl.DataFrame, fields: Mapping[str, Field], faults: list[Fault]) -> pl.Series:
    if "reference" not in fields:
        return pl.Series(dtype=pl.String).clear(given.height)
    values = given["reference"]
    values = values.fill_nan(None) if values.dtype.is_float() else values  # How pandas writes "none".
    text = reference_text(values)
    if text.null_count() > values.null_count():
        is_bad = text.is_null() & values.is_not_null()
        faults.append(Fault("reference", is_bad, lambda _: "reference is not an exact whole number; read it as text"))
    if fields["reference"].is_from_sheet and (text.cast(pl.Binary).bin.get(-3, null_on_oob=True) == ord("+")).any():
        is_rounded = text.str.contains(r"^[0-9](?:[.,][0-9]+)?[eE]\+[0-9]{2}$").fill_null(False)
        faults.append(
            Fault("reference", is_rounded, lambda _: "reference lost digits in a spreadsheet; save it as text")
        )
    return text
