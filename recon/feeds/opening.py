"""Reads a feed's `opening_balance` option."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import polars as pl

from recon.errors import ReconError
from recon.feeds.feed import Feed
from recon.parsing.amounts import to_units
from recon.schema import balance_columns

_AMOUNT_COLUMNS = ("opening_balance", "balance", "amount")


class _Given(NamedTuple):
    units: int
    currency: str | None  # None stands for the feed's only currency.
    scope: tuple[str | None, ...]  # Its value in each `by` column.


def list_given_balances(feed: Feed, by: Sequence[str], scale: int) -> pl.DataFrame:
    """Read the option in any of its forms, into the columns of `balance_columns`.

    | Form                | Example                                                    |
    | ------------------- | ---------------------------------------------------------- |
    | A number            | `"1200.50"`                                                |
    | By currency         | `{"EUR": "1200.50", "USD": 0}`                             |
    | Rows, or a frame    | `[{"account": "A", "currency": "EUR", "amount": "12.50"}]` |
    """
    if feed.has_parts:
        return pl.concat(list_given_balances(part, by, scale) for part in feed.parts)
    given = feed.opening_balance
    rows: Sequence[Mapping[str, Any]]
    if given is None:
        rows = []
    elif isinstance(given, pl.DataFrame):
        rows = given.to_dicts()
    elif isinstance(given, Mapping):
        rows = [{"currency": currency, "amount": amount} for currency, amount in given.items()]
    else:
        rows = given if isinstance(given, Sequence) and not isinstance(given, str) else [{"amount": given}]
    balances = [_read_row(row, by, feed, scale) for row in rows]
    if len({it[1:] for it in balances}) < len(balances):
        raise ReconError("opening_balance has two rows for one currency and scope. Give each one balance.")
    lines = [
        {"currency": currency, "opening": Decimal(f"{units}E-{scale}"), "basis": "given"}
        | {f"by {name}": value for name, value in zip(by, scope, strict=True)}
        for units, currency, scope in balances
    ]
    return pl.DataFrame(lines, balance_columns(scale, by))


def _read_row(row: Mapping[str, Any], by: Sequence[str], feed: Feed, scale: int) -> _Given:
    names = [name for name in row if name not in ("currency", *by)] if isinstance(row, Mapping) else []
    if len(names) != 1 or names[0] not in _AMOUNT_COLUMNS:
        columns = ", ".join(map(repr, ("amount", "currency", *by)))
        raise ReconError(f"opening_balance takes a number, or a table whose columns are among {columns}; not {row!r}.")
    value = row[names[0]]
    text = f"{value:f}" if isinstance(value, Decimal) else str(value)
    units = to_units(pl.Series([value if isinstance(value, float) else text]), scale).item()
    if units is None:
        raise ReconError(f"opening_balance must be a plain number of at most {scale} decimals, not {value!r}.")
    currency = str(row.get("currency") or feed.currency_code or "").strip().upper()
    row = {**(feed.scope or {}), **row}
    return _Given(units, currency or None, tuple(None if row.get(it) is None else str(row[it]) for it in by))
