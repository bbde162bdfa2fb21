"""A feed: one side's data, and what its columns mean."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

import polars as pl

from recon.errors import ReconError
from recon.options import check_types
from recon.vocabulary import MOST_DECIMALS


class _Omitted(enum.Enum):
    OMITTED = "omitted"

    def __repr__(self) -> str:
        return "<its own name>"


OMITTED = _Omitted.OMITTED
Column = str | pl.Expr | _Omitted | None


@dataclass(frozen=True, eq=False)
class Feed:
    """One side of a reconciliation.

    A field takes a column name or an expression. Omitted, it uses the column of its own name;
    `None` turns it off.

    Args:
        data: A LazyFrame, a DataFrame, an Arrow stream (PyArrow, pandas, DuckDB), or paths and globs.
        amount: Decimal, integer, float or text. Held exactly, or the row is rejected.
        credit: With `debit`, stands in for `amount` as credit minus debit.
        minor_digits: 2 says that amounts are in cents.
        sign: -1 flips every amount.
        date: A date, a timestamp or text.
        date_format: Spells out text dates, as in `"%d/%m/%Y"`.
        timezone: The zone in which a zoned timestamp counts on its day.
        reference: Text or whole numbers.
        normalize: Whether the key is the reference upper-cased, without whitespace, `-` and `/`.
        placeholders: References that mean "none".
        currency: On both sides or neither.
        currency_code: A constant currency, for data without the column.
        id: A label for the row; by default its position.
        description: Free text.
        storage_options: Polars' options for object-store URLs.
    """

    data: Any = field(repr=False)
    _: KW_ONLY
    amount: Column = OMITTED
    credit: str | pl.Expr | None = None
    debit: str | pl.Expr | None = None
    minor_digits: int = 0
    sign: Literal[1, -1] = 1
    date: Column = OMITTED
    date_format: str | None = None
    timezone: str | None = None
    reference: Column = OMITTED
    normalize: bool = True
    placeholders: Sequence[str] = ("NOTPROVIDED", "NONREF", "N/A", "NULL")
    currency: Column = OMITTED
    currency_code: str | None = None
    id: Column = OMITTED
    description: Column = OMITTED
    storage_options: Mapping[str, str] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        check_types(self)
        if not 0 <= self.minor_digits <= MOST_DECIMALS:
            raise ReconError(f"minor_digits must be from 0 to {MOST_DECIMALS}, not {self.minor_digits}.")
        if self.has_debit_and_credit and is_given(self.amount):
            raise ReconError("Give either amount, or credit and debit, not both.")
        if self.date is None or (self.amount is None and not self.has_debit_and_credit):
            raise ReconError("A feed needs an amount and a date; neither can be turned off.")
        if self.currency_code is not None and (is_given(self.currency) or not self.currency_code.strip()):
            raise ReconError("currency_code takes a code such as 'EUR', in place of a currency column.")
        if self.timezone is not None:
            try:
                pl.Series(dtype=pl.Datetime("us", "UTC")).dt.convert_time_zone(self.timezone)
            except pl.exceptions.PolarsError:
                raise ReconError(f"Unknown timezone {self.timezone!r}. Use a name such as 'Europe/Paris'.") from None

    @property
    def has_debit_and_credit(self) -> bool:
        return self.credit is not None or self.debit is not None


def is_given(column: Column) -> bool:
    return column is not None and column is not OMITTED


def as_feed(side: object) -> Feed:
    return side if isinstance(side, Feed) else Feed(side)
