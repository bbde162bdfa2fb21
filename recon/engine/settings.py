"""The options of a reconciliation, and the columns of its tables. Both are known before any row is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

import polars as pl
from annotated_types import Interval

from recon.batch.interning import Interning
from recon.errors import ReconError
from recon.matching.presets import rules_from
from recon.matching.rule import Rule
from recon.options import validate_options
from recon.schema import MAX_DECIMALS, REJECTION, SIDE, TYPE, Dtypes, Side, TableName, money

# The columns of rows and tables, which a `by` column would stand beside. Scratch columns start with `recon_`.
_RESERVED = frozenset(
    """side id row reference key amount credit debit date description match_id rule difference score
    exchange_difference type case_type case_id counterpart_id days_apart note column value reason outcome rows
    """.split()  # noqa: SIM905
)


@dataclass(frozen=True)
class Settings:
    """How rows are to be matched. `recon.reconcile` describes the options."""

    rules: Sequence[Rule]
    by: Sequence[str] = ()
    scale: Annotated[int, Interval(ge=0, le=MAX_DECIMALS)] = 4
    interning: Interning = "auto"
    has_default_rules: bool = False  # The user gave none.

    @classmethod
    def from_options(
        cls,
        rules: Sequence[Rule] | str | None = None,
        by: Sequence[str] | str | None = None,
        scale: int = 4,
        interning: Interning = "auto",
    ) -> "Settings":
        """Take the options in any form that users may give them."""
        by = [by] if isinstance(by, str) else () if by is None else by
        return cls(rules_from(rules), by, scale, interning, has_default_rules=rules is None)

    def __post_init__(self) -> None:
        validate_options(self)
        for name in self.by:
            if name in _RESERVED or name.startswith("recon_"):
                raise ReconError(f"by cannot use a column named {name!r}: recon's tables have one. Rename it.")
            if name in ("", "*") or (name[0], name[-1]) == ("^", "$"):
                raise ReconError(f"by cannot use a column named {name!r}: Polars reads that as a pattern. Rename it.")

    @property
    def first_crossing_rule(self) -> Rule | None:
        """The first rule that crosses keys. It must see all unmatched rows together, and so must those after it."""
        return next((rule for rule in self.rules if not rule.is_keyed), None)

    @property
    def keyed_rules(self) -> Sequence[Rule]:
        """The rules before that one, which can run on one partition of the keys at a time."""
        crossing = self.first_crossing_rule
        return self.rules if crossing is None else self.rules[: self.rules.index(crossing)]

    def extra_columns(self, side: Side) -> dict[str, str | pl.Expr]:
        """Return what the scopes and rules need read from a side, beyond the feed's own fields."""
        extra: dict[str, str | pl.Expr] = {name: name for name in self.by if name != "currency"}
        for rule in self.rules:
            for name, column in rule.columns(side).items():
                known = extra.setdefault(name, column)
                if (
                    isinstance(known, pl.Expr)
                    and isinstance(column, pl.Expr)
                    and not (column is known or column.meta.eq(known))
                ):
                    raise ReconError(
                        f"Rule {rule.name!r} is on an expression that prints like another rule's, but differs from it. "
                        "Tell them apart with .alias()."
                    )
        return extra


@dataclass(frozen=True)
class OutputSchema:
    """The settings, with the dtypes in which the tables hold the columns that come from the user."""

    settings: Settings
    id: pl.DataType
    by: Mapping[str, pl.DataType]
    has_description: bool = False

    @classmethod
    def from_sides(cls, settings: Settings, *sides: Mapping[str, pl.DataType]) -> "OutputSchema":
        """Find dtypes that hold both sides, from each side's dtypes of `id`, the `by` columns and any `description`."""
        sides = tuple({name: _portable_dtype(dtype) for name, dtype in side.items()} for side in sides)
        for name in ("id", *settings.by):
            kinds = {side[name].base_type() for side in sides if name in side} - {pl.Null}
            if len(kinds) > 1 and kinds & {pl.Duration, pl.Time}:
                held = " on one side and ".join(sorted(map(str, kinds)))
                raise ReconError(f"The column {name!r} holds {held} on the other. Give both one type.")
        ids = {side["id"] for side in sides} - {pl.Null()}
        by = {
            name: pl.String() if name == "currency" else _find_comparable_dtype([side[name] for side in sides])
            for name in settings.by
        }
        has_description = any("description" in side for side in sides)
        return cls(settings, ids.pop() if len(ids) == 1 else pl.String(), by, has_description)

    def columns(self, table: TableName) -> Dtypes:
        """Return the columns of one of the four tables, in their order."""
        amount = money(self.settings.scale)
        if table == "summary":
            labels = {"side": SIDE, "currency": pl.String(), **self.by}
            return {**labels, "outcome": pl.String(), "rows": pl.Int64(), "amount": amount}
        columns = {"side": SIDE, "id": self.id, "row": pl.Int64(), "reference": pl.String(), "amount": amount}
        columns |= {"currency": pl.String(), "date": pl.Date(), **self.by}
        if table == "matches":
            return columns | {"match_id": pl.Int64(), "rule": pl.String(), "difference": amount, **self.evidence}
        if table == "rejected":
            return columns | REJECTION
        columns |= {"key": pl.String(), "type": TYPE, "case_type": TYPE, "case_id": pl.Int64()}
        columns |= {"counterpart_id": self.id, "days_apart": pl.Int32(), "difference": amount, "note": pl.String()}
        return columns | {"description": pl.String()} if self.has_description else columns

    @property
    def evidence(self) -> Dtypes:
        """The further columns of the matches that some rule fills."""
        filled = {name for rule in self.settings.rules if not rule.link for name in rule.evidence}
        known = {"score": pl.Float64(), "exchange_difference": money(self.settings.scale)}
        return {name: dtype for name, dtype in known.items() if name in filled}


def _portable_dtype(dtype: pl.DataType) -> pl.DataType:
    """Only Polars knows 128-bit integers; other readers of the tables would refuse them."""
    return pl.Decimal(38, 0) if dtype in (pl.Int128, pl.UInt128) else dtype


def _find_comparable_dtype(dtypes: list[pl.DataType]) -> pl.DataType:
    """Return a dtype in which the values of all sides can be compared."""
    dtypes = [dtype for dtype in dtypes if dtype != pl.Null]
    if len(set(dtypes)) == 1:
        return dtypes[0]
    if dtypes and (all(dtype.is_numeric() for dtype in dtypes) or all(dtype.is_temporal() for dtype in dtypes)):
        return pl.concat([pl.DataFrame(schema={"x": dtype}) for dtype in dtypes], how="vertical_relaxed")["x"].dtype
    return pl.String()
