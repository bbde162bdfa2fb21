"""The names and dtypes that every stage shares."""

from typing import Literal

import polars as pl

Side = Literal["source", "target"]
SIDES: tuple[Side, Side] = ("source", "target")
SIDE = pl.Enum(SIDES)

TYPES = (
    "duplicate_in_source",
    "duplicate_in_target",
    "split_payment",
    "consolidated_payment",
    "amount_mismatch",
    "date_mismatch",
    "missing_in_target",
    "missing_in_source",
)
TYPE = pl.Enum(TYPES)
SET_ASIDE = ("pending", "written_off", "accepted")  # A store's unmatched rows that count as no exception.

# One mapping for all feeds, so that equal currencies have equal codes. Tables show them as text.
CURRENCY = pl.Categorical(pl.Categories("currency", namespace="recon"))
NO_CURRENCY = pl.Series([None], dtype=CURRENCY)  # A mapping lives only as long as a column that uses it.

PLACEHOLDERS = ("NOTPROVIDED", "NONREF", "N/A", "NULL")  # References that mean "none".

MOST_DECIMALS = 18
LARGEST_AMOUNT = 2**63 - 1  # In units of the scale; the same on either side of zero, so negating is safe.


def money(scale: int) -> pl.Decimal:
    """The dtype of amounts in tables: wide enough that a user's sums cannot overflow."""
    return pl.Decimal(38, scale)


def as_money(units: pl.Expr, scale: int) -> pl.Expr:
    """Whole units of 10^-scale as a Decimal."""
    return units.cast(pl.Int128).reinterpret(dtype=money(scale))
