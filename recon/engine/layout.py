"""The columns of the four tables, known before any row is read."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import polars as pl

from recon.engine.settings import Settings
from recon.errors import ReconError
from recon.vocabulary import SIDE, TYPE, money

Table = Literal["matches", "exceptions", "rejected", "summary"]
TABLES: tuple[Table, ...] = ("matches", "exceptions", "rejected", "summary")


@dataclass(frozen=True)
class Layout:
    """Settings, with the dtypes that the two sides share."""

    settings: Settings
    id: pl.DataType
    by: Mapping[str, pl.DataType]
    has_description: bool = False

    @classmethod
    def of(cls, settings: Settings, *sides: Mapping[str, pl.DataType]) -> "Layout":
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
