"""Formulas: the user's expressions over the rows of one side, in a rule's `where` and `fee`, and in `compare`.

A formula sees `amount`, `date`, `currency` and `reference` as recon has read them, so `amount > 0` works on a CSV file
too. Any other name is a column of the feed. Those columns are read and stored as they are, and the formula is worked
out when the rules run. So a new rate in a fee changes the rule, and no stored row.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import polars as pl
from polars import col

from recon.errors import ReconError, first_line
from recon.options import check_keys
from recon.schema import SIDES, IfPresent, Side, as_money

# Polars rounds a product of Decimals to the longer scale of the two. With this many, a fee is rounded only once.
WORKING_DECIMALS = 12
_ALWAYS_READ = ("amount", "date", "currency", "reference")
_OPTIONAL_FIELDS = ("id", "description")  # These stand in where the feed has no column of their name.

Where = str | pl.Expr | Mapping[str, str | pl.Expr]


@dataclass(frozen=True, eq=False)
class Formula:
    """An expression, with the name of the option that it was given for.

    Args:
        is_optional: It does not apply to a side that lacks one of its columns. Otherwise that is an error.
    """

    expression: pl.Expr
    option: str
    is_optional: bool = False

    def __post_init__(self) -> None:
        # A pattern or a selector does not say which columns must be read, and would silently find none.
        if self.expression.meta.has_multiple_outputs():
            raise ReconError(f"{self.option} must name each column on its own, as in pl.col('a') + pl.col('b').")

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(self.expression.meta.root_names()))

    def columns(self) -> dict[str, str]:
        """Return the feed's columns that must be read for it, under the names by which the rows hold them."""
        return {
            f"column:{name}": IfPresent(name) if self.is_optional or name in _OPTIONAL_FIELDS else name
            for name in self.names
            if name not in _ALWAYS_READ
        }

    def missing_from(self, held: Collection[str]) -> list[str]:
        """Return the names that it uses, and that rows with these columns lack."""
        return [name for name in self.names if _find_column(name, held) is None]

    def evaluate(self, rows: pl.DataFrame, side: Side, scale: int) -> pl.Series:
        """Return its value for each of a side's valid rows."""
        if missing := self.missing_from(rows.columns):
            raise ReconError(f"The {side} has no column {missing[0]!r}, which {self.option} uses.")
        inputs = {name: pl.selectors.by_name(str(_find_column(name, rows.columns))).as_expr() for name in self.names}
        inputs["amount"] = as_money(col("amount"), scale).cast(pl.Decimal(38, max(scale, WORKING_DECIMALS)))
        inputs["currency"] = col("currency").cast(pl.String)
        given, expression = rows.lazy().select(**inputs), self.expression
        try:
            values = given.with_columns(recon_value=expression).select("recon_value").collect().to_series()
            is_row_wise = expression.meta.is_literal() or expression.meta.is_row_separable(
                schema=given.collect_schema()
            )
        except pl.exceptions.PolarsError as error:
            raise ReconError(f"{self.option} cannot be worked out for the {side}: {first_line(error)}") from None
        if not is_row_wise:  # Partitions and nights each see other rows, and would give other results.
            raise ReconError(f"{self.option} looks at other rows than its own. Work that column out beforehand.")
        return values


def _find_column(name: str, held: Collection[str]) -> str | None:
    if f"column:{name}" in held:
        return f"column:{name}"
    return name if name in _ALWAYS_READ or (name in _OPTIONAL_FIELDS and name in held) else None


def parse_where(where: Where | None) -> dict[Side, Formula]:
    """Read a rule's `where` as a formula for each side that it limits."""
    if where is None:
        return {}
    if not isinstance(where, Mapping):
        return dict.fromkeys(SIDES, Formula(_parse_condition(where), "where", is_optional=True))
    check_keys(where, SIDES, "where")
    return {side: Formula(_parse_condition(where[side]), "where") for side in SIDES if side in where}


def _parse_condition(condition: object) -> pl.Expr:
    if isinstance(condition, pl.Expr):
        return condition
    if not isinstance(condition, str):
        raise ReconError(f"where takes an expression or SQL text, not {condition!r}.")
    try:
        return pl.sql_expr(condition)
    except pl.exceptions.PolarsError as error:
        raise ReconError(f"where {condition!r} is not a SQL expression: {first_line(error)}") from None
