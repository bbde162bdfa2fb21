"""The columns of the four tables, known before any row is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, cast

import polars as pl

from recon.batch.interning import Interning
from recon.errors import ReconError
from recon.matching.presets import rules_from
from recon.matching.rule import Rule
from recon.options import validate_options
from recon.schema import MAX_DECIMALS, SIDE, TYPE, Side, money

# Columns of the rows and tables, which a `by` column would stand beside.
_RESERVED = frozenset(
    """side id row reference key amount credit debit date description match_id rule difference score
    exchange_difference type case_type case_id counterpart_id days_apart note column value reason outcome rows
    """.split()  # noqa: SIM905
)


@dataclass(frozen=True)
class Settings:
    rules: Sequence[Rule]
    by: Sequence[str] = ()
    scale: int = 4
    interning: Interning = "auto"
    has_default_rules: bool = False  # Because none were given.

    @classmethod
    def of(
        cls,
        rules: Sequence[Rule] | str | None = None,
        by: Sequence[str] | str | None = None,
        scale: int = 4,
        interning: Interning = "auto",
    ) -> "Settings":
        """From the options as users give them."""
        by = [by] if isinstance(by, str) else () if by is None else by
        return cls(rules_from(rules), by, scale, interning, has_default_rules=rules is None)

    def __post_init__(self) -> None:
        validate_options(self)
        if not 0 <= self.scale <= MAX_DECIMALS:
            raise ReconError(f"scale must be from 0 to {MAX_DECIMALS}, not {self.scale}.")
        for name in self.by:
            if name in _RESERVED or name.startswith("recon_"):
                raise ReconError(f"by cannot use a column named {name!r}: recon's tables have one. Rename it.")
            if name in ("", "*") or (name[0], name[-1]) == ("^", "$"):
                raise ReconError(f"by cannot use a column named {name!r}: Polars reads that as a pattern. Rename it.")

    def extra_columns(self, side: Side) -> dict[str, str | pl.Expr]:
        """What scopes and rules need read from a side, beyond the feed's own fields."""
        extra: dict[str, str | pl.Expr] = {name: name for name in self.by if name != "currency"}
        for rule in self.rules:
            for name, column in rule.columns(side).items():
                known = extra.setdefault(name, column)
                are_two = known is not column and isinstance(known, pl.Expr)
                if are_two and isinstance(column, pl.Expr) and not column.meta.eq(cast(pl.Expr, known)):
                    raise ReconError(
                        f"Rule {rule.name!r} is on an expression that prints like another rule's, but differs from it. "
                        "Tell them apart with .alias()."
                    )
        return extra


Table = Literal["matches", "exceptions", "rejected", "summary"]
TABLES: tuple[Table, ...] = ("matches", "exceptions", "rejected", "summary")


@dataclass(frozen=True)
class OutputSchema:
    """Settings, with the dtypes that the two sides share."""

    settings: Settings
    id: pl.DataType
    by: Mapping[str, pl.DataType]
    has_description: bool = False

    @classmethod
    def of(cls, settings: Settings, *sides: Mapping[str, pl.DataType]) -> "OutputSchema":
        """From the dtypes of `id`, the `by` columns and any `description` on each side."""
        sides = tuple({name: _portable(dtype) for name, dtype in side.items()} for side in sides)
        for name in ("id", *settings.by):
            kinds = {side[name].base_type() for side in sides if name in side} - {pl.Null}
            if len(kinds) > 1 and kinds & {pl.Duration, pl.Time}:
                held = " on one side and ".join(sorted(map(str, kinds)))
                raise ReconError(f"The column {name!r} holds {held} on the other. Give both one type.")
        ids = {side["id"] for side in sides} - {pl.Null()}
        by = {
            name: pl.String() if name == "currency" else _shared([side[name] for side in sides]) for name in settings.by
        }
        return cls(
            settings, ids.pop() if len(ids) == 1 else pl.String(), by, any("description" in side for side in sides)
        )

    def schema(self, table: Table) -> dict[str, pl.DataType]:
        amount = money(self.settings.scale)
        if table == "summary":
            head = {"side": SIDE, "currency": pl.String(), **self.by}
            return {**head, "outcome": pl.String(), "rows": pl.Int64(), "amount": amount}
        columns = {"side": SIDE, "id": self.id, "row": pl.Int64(), "reference": pl.String(), "amount": amount}
        columns |= {"currency": pl.String(), "date": pl.Date(), **self.by}
        if table == "matches":
            columns |= {"match_id": pl.Int64(), "rule": pl.String(), "difference": amount}
            filled = {name for rule in self.settings.rules if not rule.link for name in rule.evidence}
            evidence = {"score": pl.Float64(), "exchange_difference": amount}
            columns |= {name: dtype for name, dtype in evidence.items() if name in filled}
        elif table == "exceptions":
            columns |= {"key": pl.String(), "type": TYPE, "case_type": TYPE, "case_id": pl.Int64()}
            columns |= {"counterpart_id": self.id, "days_apart": pl.Int32(), "difference": amount, "note": pl.String()}
            columns |= {"description": pl.String()} if self.has_description else {}
        else:
            columns |= dict.fromkeys(("column", "value", "reason"), pl.String())
        return columns


def _portable(dtype: pl.DataType) -> pl.DataType:
    """Only Polars knows 128-bit integers; other readers of the tables would refuse them."""
    return pl.Decimal(38, 0) if dtype in (pl.Int128, pl.UInt128) else dtype


def _shared(dtypes: list[pl.DataType]) -> pl.DataType:
    """A dtype in which the values of all sides can be compared."""
    dtypes = [dtype for dtype in dtypes if dtype != pl.Null]
    if len(set(dtypes)) == 1:
        return dtypes[0]
    if dtypes and (all(dtype.is_numeric() for dtype in dtypes) or all(dtype.is_temporal() for dtype in dtypes)):
        return pl.concat([pl.DataFrame(schema={"x": dtype}) for dtype in dtypes], how="vertical_relaxed")["x"].dtype
    return pl.String()
