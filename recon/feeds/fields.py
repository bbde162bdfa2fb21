"""Finds a feed's fields among the columns of its data, before any row is read."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from recon.connectors.headers import find_balance_header, find_header, is_value
from recon.errors import ReconError, first_line, suggest_names
from recon.feeds.feed import OMITTED, Feed
from recon.schema import IfPresent

# Keys for what is read with the fields but is not passed on. No column in `by` is likely to be called so.
DIRECTION, FILTER = "credit or debit", "passes the filter"
BALANCE, ACCOUNT = "running balance", "account of the balance"

_OPTIONAL = ("currency", "id", "description")
_ACCOUNT_HEADERS: tuple[str, ...] = ("account", "account number", "account_number", "account_id", "konto")
_ACCOUNT_HEADERS += ("account no", "account no.", "account name", "auftragskonto", "iban auftragskonto")
_TEXT = (pl.String, pl.Categorical, pl.Enum, pl.Null)
_ADVICE = {
    "reference": "Name the column with the reference option, or turn it off if there is none.",
    "amount": "Name the column with the amount option, or with credit and debit.",
    DIRECTION: "Name the column with the direction option.",
}


@dataclass(frozen=True)
class Field:
    """Where one of a feed's fields comes from."""

    computed: pl.Expr | None  # None where the field is just a column.
    dtype: pl.DataType
    column: str  # What the user calls it, for messages and the rejected table.
    is_from_sheet: bool = False  # Whether a spreadsheet may have had its hands on the values.

    @property
    def expression(self) -> pl.Expr:
        return pl.selectors.by_name(self.column).as_expr() if self.computed is None else self.computed


class InputColumns:
    """The columns of one side's data. Headers that people typed are found in any case and spacing."""

    def __init__(self, schema: pl.Schema, where: str, has_headers: bool) -> None:
        self._schema, self._where, self._has_headers = schema, where, has_headers
        self.aliases: dict[str, str] = {}  # Names in expressions, and the headers that they stand for.

    def fields(self, feed: Feed, extra: Mapping[str, str | pl.Expr]) -> dict[str, Field]:
        """Find the feed's fields that are turned on, and the `extra` columns that scopes and rules need."""
        wanted = {name: feed.column_for(name) for name in (*feed.amount_fields, "date", "reference", *_OPTIONAL)}
        wanted[DIRECTION] = feed.direction
        if feed.currency_code is not None:
            wanted["currency"] = pl.lit(feed.currency_code)
        fields, extra = {}, {**extra, **feed.kept_columns}
        for name, column in {**wanted, **extra}.items():
            is_absent = column is OMITTED and name in _OPTIONAL and self._find(name) is None
            if column is None or is_absent or (isinstance(column, IfPresent) and self._find(column) is None):
                continue
            column = name if column is OMITTED else column
            if isinstance(column, pl.Expr):
                fields[name] = self._check_expression(name, column)
            elif (found := self._find(column)) is not None:
                fields[name] = Field(None, self._schema[found], found, self._has_headers)
            else:
                advice = "" if name in extra else _ADVICE.get(name, f"Name the column with the {name} option.")
                raise self._missing_column_error(column, advice, feed.has_header)
            _check_dtype(name, fields[name], self._where)
        return fields

    def row_filter(self, feed: Feed) -> Field | None:
        if (expression := feed.row_filter()) is None:
            return None
        field = self._check_expression("filter", expression)
        if field.dtype != pl.Boolean:
            raise ReconError(f"{self._where}: filter must be true or false for each row, as in status = 'settled'.")
        return field

    def balance_fields(self, feed: Feed, is_in_order: bool) -> dict[str, Field]:
        """Find the running balance and, if there is one, the column that says whose it is.

        A database gives its rows in no order, so there the balance counts only if the feed names it.
        """
        column = feed.balance
        if column is OMITTED:
            column = find_balance_header(self._schema) if is_in_order else None
            if column is not None and not (
                isinstance(self._schema[column], _TEXT) or self._schema[column].is_numeric()
            ):
                return {}
        if column is None:
            return {}
        if isinstance(column, pl.Expr):
            fields = {BALANCE: self._check_expression("balance", column)}
        elif (found := self._find(column)) is not None:
            fields = {BALANCE: Field(None, self._schema[found], found)}
        else:
            raise self._missing_column_error(column, "Name the column with the balance option.", feed.has_header)
        _check_dtype("balance", fields[BALANCE], self._where)
        accounts = (find_header(name, self._schema) for name in _ACCOUNT_HEADERS)
        account = next((it for it in accounts if it is not None and not self._schema[it].is_nested()), None)
        return fields if account is None else {**fields, ACCOUNT: Field(None, self._schema[account], account)}

    def _missing_column_error(self, column: str, advice: str, expects_header: bool) -> ReconError:
        if self._has_headers and expects_header and any(map(is_value, self._schema)):
            advice = "If the file has no header, set has_header to false and name column_0, column_1..."
        elif "\0" in "".join(self._schema):
            advice = "If the file is UTF-16 without a byte-order mark, set encoding, as in 'utf-16-le'."
        elif self._has_headers and not column.isascii() and not "".join(self._schema).isascii():
            advice += " If the letters look wrong, set encoding, as in 'cp1252'."
        suggestion = suggest_names(column, self._schema)
        return ReconError(f"{self._where} has no column {column!r}. {suggestion} {advice}".strip())

    def _find(self, name: str) -> str | None:
        if name in self._schema:
            return name
        return find_header(name, self._schema) if self._has_headers else None

    def _check_expression(self, name: str, expression: pl.Expr) -> Field:
        """Try an expression on the schema, to learn its type and which columns it stands on."""
        roots = expression.meta.root_names()
        for root in roots:
            if (found := self._find(root)) is None:
                raise ReconError(
                    f"{self._where} has no column {root!r}, which {name} uses. {suggest_names(root, self._schema)}"
                )
            if found != root:
                self.aliases[root] = found
        schema = {**self._schema, **{alias: self._schema[header] for alias, header in self.aliases.items()}}
        try:
            dtype = pl.LazyFrame(schema=schema).select(expression.alias(name)).collect_schema()[name]
        except pl.exceptions.PolarsError as error:
            raise ReconError(f"The expression for {name} does not fit {self._where}: {first_line(error)}") from None
        return Field(expression, dtype, self.aliases.get(roots[0], roots[0]) if len(set(roots)) == 1 else name)


def _check_dtype(name: str, field: Field, where: str) -> None:
    dtype = field.dtype
    is_text = isinstance(dtype, _TEXT)
    if name in ("amount", "credit", "debit", "balance", "reference"):
        fits, wanted = is_text or dtype.is_numeric(), "numbers or text"
    elif name == "date":
        fits, wanted = is_text or dtype.is_integer() or dtype in (pl.Date, pl.Datetime), "dates, timestamps or text"
    else:
        fits, wanted = not (dtype.is_nested() or dtype.is_object()), "plain values"
    if not fits:
        option = name.partition(":")[0].replace("column", "an expression")  # Further columns are named "keep:shop".
        raise ReconError(f"{where}: column {field.column!r} holds {dtype}, but {option} takes {wanted}.")
