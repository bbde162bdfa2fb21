"""Sorts a feed's rows into accepted and rejected."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import polars as pl

from recon.feeds.amounts import units_of, why_no_units
from recon.feeds.dates import days_of, why_no_day
from recon.feeds.feed import Feed
from recon.feeds.fields import Field
from recon.feeds.keys import keys_of, reference_text
from recon.vocabulary import CURRENCY

_NO_CURRENCY = pl.Series([None], dtype=CURRENCY)
_NO_REFERENCE = pl.Series([None], dtype=pl.String)
_NO_REASONS = [pl.Series(name, dtype=pl.String) for name in ("column", "value", "reason")]


@dataclass(frozen=True)
class Fault:
    """The rows on which one field cannot be read."""

    field: str
    is_bad: pl.Series
    reason: Callable[[pl.Series], pl.Series | str]  # From the bad values.


def sort_rows(
    given: pl.DataFrame, first_row: int, feed: Feed, fields: Mapping[str, Field], scale: int
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Accepted and rejected rows, from a frame with one column for each field."""
    faults: list[Fault] = []
    row = pl.int_range(first_row, first_row + given.height, eager=True)
    amount = _amount(given, feed, scale, faults)
    date = days_of(given["date"], feed.date_format, feed.timezone)
    if date.has_nulls():
        faults.append(Fault("date", date.is_null(), lambda bad: why_no_day(bad, feed.date_format)))
    currency = _currency(given, faults)
    reference = _reference(given, faults)
    read = {
        "row": row,
        "id": given["id"] if "id" in fields else row,
        "reference": reference,
        "key": keys_of(reference, feed.normalize, feed.placeholders),
        "amount": amount,
        "currency": currency,
        "date": date,
    }
    if "description" in fields:
        read["description"] = given["description"].cast(pl.String)
    others = {name: given[name] for name in fields if name not in read and name not in ("credit", "debit")}
    rows = pl.DataFrame(read | others)

    if not faults:
        return rows, rows.clear().hstack(_NO_REASONS)
    rejected, is_rejected = [], pl.repeat(False, rows.height, eager=True)
    for fault in faults:
        is_new = fault.is_bad & ~is_rejected
        is_rejected |= is_new
        bad = given[fault.field].filter(is_new)
        why = {"column": fields[fault.field].column, "value": bad.cast(pl.String), "reason": fault.reason(bad)}
        rejected.append(rows.filter(is_new).with_columns(**{name: pl.lit(value) for name, value in why.items()}))
    return rows.filter(~is_rejected), pl.concat(rejected).sort("row")


def _amount(given: pl.DataFrame, feed: Feed, scale: int, faults: list[Fault]) -> pl.Series:
    decimals = scale - feed.minor_digits

    def reason(bad: pl.Series) -> pl.Series:
        return why_no_units(bad, decimals, scale)

    if not feed.has_debit_and_credit:
        amount = units_of(given["amount"], decimals)
        if amount.has_nulls():
            faults.append(Fault("amount", amount.is_null(), reason))
        return amount if feed.sign == 1 else -amount

    total = pl.zeros(given.height, pl.Int128, eager=True)
    are_all_blank = pl.repeat(True, given.height, eager=True)
    names = [name for name in ("credit", "debit") if name in given.columns]
    for name in names:
        units, is_blank = units_of(given[name], decimals), _is_blank(given[name])
        faults.append(Fault(name, units.is_null() & ~is_blank, reason))
        units = units.set(is_blank, 0).cast(pl.Int128)
        total = total + units if name == "credit" else total - units
        are_all_blank &= is_blank
    amount = units_of(total, 0)
    faults.append(Fault(names[0], are_all_blank, reason))
    faults.append(Fault(names[0], amount.is_null(), lambda _: f"amount is too large for scale {scale}"))
    return amount.set(are_all_blank, None) * feed.sign


def _is_blank(values: pl.Series) -> pl.Series:
    if values.dtype.is_numeric():
        return values.is_null()
    return values.cast(pl.String).str.strip_chars().fill_null("") == ""


def _currency(given: pl.DataFrame, faults: list[Fault]) -> pl.Series:
    if "currency" not in given.columns:
        return _NO_CURRENCY.new_from_index(0, given.height)
    currency = given["currency"].cast(pl.String).cast(CURRENCY)
    spellings = currency.unique().drop_nulls().to_list()
    codes = [spelling.strip().upper() or None for spelling in spellings]
    if codes != spellings:
        currency = currency.replace_strict(spellings, codes, return_dtype=CURRENCY)
    if currency.has_nulls():
        faults.append(Fault("currency", currency.is_null(), lambda _: "currency is missing"))
    return currency


def _reference(given: pl.DataFrame, faults: list[Fault]) -> pl.Series:
    if "reference" not in given.columns:
        return _NO_REFERENCE.new_from_index(0, given.height)
    values = given["reference"]
    values = values.fill_nan(None) if values.dtype.is_float() else values  # How pandas writes "none".
    text = reference_text(values)
    if text.null_count() > values.null_count():
        is_bad = text.is_null() & values.is_not_null()
        faults.append(Fault("reference", is_bad, lambda _: "reference is not an exact whole number; read it as text"))
    return text
