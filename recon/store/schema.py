"""The statuses that a stored row can have, and the columns that go with each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import polars as pl

from recon.engine.settings import OutputSchema, Settings
from recon.errors import ReconError
from recon.schema import CURRENCY, SIDES, TYPE, Side, money

Status = Literal["matched", "pending", "open", "written_off", "accepted", "rejected", "replaced"]
UNSETTLED: tuple[Status, ...] = ("pending", "open")  # What the rules still see.
DECIDED: tuple[Status, ...] = ("written_off", "accepted")
UNMATCHED: tuple[Status, ...] = (*UNSETTLED, *DECIDED)
ACCEPTED: tuple[Status, ...] = ("matched", *UNMATCHED)  # Readable rows, in the sense of `Books.accepted`.
CURRENT: tuple[Status, ...] = (*ACCEPTED, "rejected")
STATUSES: tuple[Status, ...] = (*CURRENT, "replaced")

VERSION = "_version"  # The feed's watermark as an integer: orders the versions of a row.
CASE_RUN = "_case_run"  # The run that gave a case its id. Until `run` is later, the case has had only one look.
WHY_REJECTED = ("column", "value", "reason")
# Where a row came from: its version, its file, and the run that last changed it or its case.
PROVENANCE = {VERSION: pl.Int64(), "origin": pl.Categorical(pl.Categories("origin", "recon")), "run": pl.Int64()}
_FIELDS = {
    "row": pl.Int64(),
    "id": pl.Null(),
    "reference": pl.String(),
    "key": pl.String(),
    "amount": pl.Int64(),
    "currency": CURRENCY,
    "date": pl.Date(),
}
_OWN_NAMES = {"status", "first_seen", "age_days", "replaced_in", CASE_RUN, *PROVENANCE}

Dtypes = dict[str, pl.DataType]


@dataclass
class StoreSchema:
    scale: int = 4
    by: Sequence[str] = ()
    rows: dict[Side, Dtypes] = field(default_factory=lambda: {side: dict(_FIELDS) for side in SIDES})  # As read.
    evidence: Dtypes = field(default_factory=dict)  # Of every rule that the store has run.

    def layout(self, settings: Settings | None = None) -> OutputSchema:
        return OutputSchema.of(settings or Settings([], self.by, self.scale), *self.rows.values())

    def content(self, side: Side) -> list[str]:
        """The columns in which two versions of a row can differ."""
        return [name for name in self.rows[side] if name not in ("row", "id", "key")]

    def schema(self, side: Side, status: Status) -> Dtypes:
        why = dict.fromkeys(WHY_REJECTED, pl.String())
        match = {"match_id": pl.Int64(), "rule": pl.Categorical(pl.Categories("rule", "recon"))}
        outcome: Mapping[str, pl.DataType]
        if status == "matched":
            outcome = {**match, "difference": money(self.scale), **self.evidence}
        elif status == "rejected":
            outcome = why
        elif status == "replaced":
            outcome = {**match, "case_id": pl.Int64(), **why, "replaced_in": pl.Int64()}
        else:
            outcome = {**self.case_columns(), "first_seen": pl.Date(), CASE_RUN: pl.Int64()}
        return {**self.rows[side], **PROVENANCE, **outcome}

    def case_columns(self) -> Dtypes:
        """What classification says of a row."""
        columns = {"type": TYPE, "case_type": TYPE, "case_id": pl.Int64(), "counterpart_id": pl.String()}
        return {**columns, "days_apart": pl.Int32(), "difference": money(self.scale), "note": pl.String()}

    def adopt(self, settings: Settings) -> None:
        if taken := _OWN_NAMES.intersection(settings.by):
            raise ReconError(f"by cannot use a column named {taken.pop()!r}: a store's tables have one. Rename it.")
        self.scale, self.by = settings.scale, list(settings.by)
        usual, whole = (
            OutputSchema(it, pl.Null(), {}).schema("matches") for it in (Settings([], scale=self.scale), settings)
        )
        self.evidence |= {name: dtype for name, dtype in whole.items() if name not in usual}

    def start(self, side: Side, further: Mapping[str, pl.DataType]) -> None:
        """Set the columns of a side that has no rows yet: `id`, and those beyond the usual fields."""
        self.rows[side] = _FIELDS | {name: _widest(name, dtype) for name, dtype in further.items()}

    def conform(self, side: Side, rows: pl.DataFrame, where: str) -> pl.DataFrame:
        """Rows in the dtypes that the store has, such as a CSV file's ids as the integers of earlier Parquet."""
        for name, dtype in self.rows[side].items():
            if name not in rows.columns or (given := rows[name]).dtype == dtype:
                continue
            given = given.fill_nan(None) if given.dtype.is_float() else given
            if given.dtype == pl.Binary and dtype == pl.String:
                given = given.bin.encode("hex")
            stored = _cast(given, dtype)
            if dtype != pl.String and (is_lost := _cast(stored, given.dtype).ne_missing(given)).any():
                raise ReconError(
                    f"{where} has the {name} {given.filter(is_lost)[0]!r}, but the store holds that column as "
                    f"{dtype}. Mend the delivery, or cast the column to text and load it into a new store."
                )
            rows = rows.with_columns(stored)
        return rows


def _cast(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Null where it cannot be done. A whole float is spelt as the integer that it was before pandas saw a null."""
    if dtype == pl.String and values.dtype.is_float():
        return values.cast(pl.String).str.strip_suffix(".0")
    if dtype == pl.Date and values.dtype == pl.String:
        return values.str.to_date("%Y-%m-%d", strict=False)
    try:
        return values.cast(dtype, strict=False)
    except pl.exceptions.PolarsError:
        return values.clear(len(values)).cast(pl.Null).cast(dtype)


def _widest(name: str, dtype: pl.DataType) -> pl.DataType:
    """A dtype that later deliveries of the column will fit too."""
    if name != "description" and dtype.is_integer() and dtype not in (pl.UInt64, pl.Int128, pl.UInt128):
        return pl.Int64()
    if name in ("id", "description") or dtype.is_integer() or isinstance(dtype, pl.Categorical | pl.Enum | pl.Null):
        return pl.String()
    return pl.Decimal(38, dtype.scale) if isinstance(dtype, pl.Decimal) else dtype
