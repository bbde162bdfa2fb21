"""Finds a feed's fields among the columns of its data, before any row is read."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from recon.errors import ReconError, choices, first_line
from recon.feeds.feed import OMITTED, Feed

_OPTIONAL = ("currency", "id", "description")
_TEXT = (pl.String, pl.Categorical, pl.Enum, pl.Null)
_ADVICE = {
    "reference": "Name the column with the reference option, or turn it off if there is none.",
    "amount": "Name the column with the amount option, or with credit and debit.",
}


@dataclass(frozen=True)
class Field:
    computed: pl.Expr | None  # None where the field is just a column.
    dtype: pl.DataType
    column: str  # What the user calls it, for messages and the rejected table.

    @property
    def expression(self) -> pl.Expr:
        return pl.selectors.by_name(self.column).as_expr() if self.computed is None else self.computed


def find_fields(feed: Feed, extra: Mapping[str, str | pl.Expr], schema: pl.Schema, where: str) -> dict[str, Field]:
    """The feed's fields that are turned on, and the `extra` columns that scopes and rules need."""
    amounts = ("credit", "debit") if feed.has_debit_and_credit else ("amount",)
    wanted = {name: getattr(feed, name) for name in (*amounts, "date", "reference", *_OPTIONAL)}
    if feed.currency_code is not None:
        wanted["currency"] = pl.lit(feed.currency_code)
    fields = {}
    for name, column in {**wanted, **extra}.items():
        if column is None or (column is OMITTED and name in _OPTIONAL and name not in schema):
            continue
        column = name if column is OMITTED else column
        if isinstance(column, pl.Expr):
            fields[name] = _computed(name, column, schema, where)
        elif column in schema:
            fields[name] = Field(None, schema[column], column)
        else:
            advice = "" if name in extra else _ADVICE.get(name, f"Name the column with the {name} option.")
            raise ReconError(f"{where} has no column {column!r}. {choices(column, schema)} {advice}".strip())
        _check_dtype(name, fields[name], where)
    return fields


def _computed(name: str, expression: pl.Expr, schema: pl.Schema, where: str) -> Field:
    roots = expression.meta.root_names()
    for root in roots:
        if root not in schema:
            raise ReconError(f"{where} has no column {root!r}, which {name} uses. {choices(root, schema)}")
    try:
        dtype = pl.LazyFrame(schema=schema).select(expression.alias(name)).collect_schema()[name]
    except pl.exceptions.PolarsError as error:
        raise ReconError(f"The expression for {name} does not fit {where}: {first_line(error)}") from None
    return Field(expression, dtype, roots[0] if len(set(roots)) == 1 else name)


def _check_dtype(name: str, field: Field, where: str) -> None:
    dtype = field.dtype
    is_text = isinstance(dtype, _TEXT)
    if name in ("amount", "credit", "debit", "reference"):
        fits, wanted = is_text or dtype.is_numeric(), "numbers or text"
    elif name == "date":
        fits, wanted = is_text or dtype.is_integer() or dtype in (pl.Date, pl.Datetime), "dates, timestamps or text"
    else:
        fits, wanted = not (dtype.is_nested() or dtype.is_object()), "plain values"
    if not fits:
        raise ReconError(f"{where}: column {field.column!r} holds {dtype}, but {name} takes {wanted}.")
