"""The columns of a store's tables. There is one table for each side and status, and a row in one is an **entry**."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from recon.engine.settings import OutputSchema, Settings
from recon.errors import ReconError
from recon.schema import CURRENCY, REJECTION, SIDES, TYPE, Dtypes, Side, Status, money

# The names of columns in stored files. They must never change.
VERSION = "_version"  # The feed's watermark as an integer, which orders the versions of a row.
CASE_RUN = "_case_run"  # The run that gave a case its id. While `run` is no later, the case has never changed.
# Where a row came from: its version, its file, and the run that last changed it or its case.
PROVENANCE = {VERSION: pl.Int64(), "origin": pl.Categorical(pl.Categories("origin", "recon")), "run": pl.Int64()}
FIELDS = {
    "row": pl.Int64(),
    "id": pl.Null(),
    "reference": pl.String(),
    "key": pl.String(),
    "amount": pl.Int64(),
    "currency": CURRENCY,
    "date": pl.Date(),
}
_RESERVED = {"status", "first_seen", "age_days", "replaced_in", CASE_RUN, *PROVENANCE}


@dataclass(frozen=True)
class StoreSchema:
    """What a store's first deliveries and its rules have fixed about its columns."""

    scale: int = 4
    by: Sequence[str] = ()
    rows: Mapping[Side, Dtypes] = field(default_factory=lambda: dict.fromkeys(SIDES, FIELDS))  # As they are read.
    evidence: Dtypes = field(default_factory=dict)  # The further columns of matches, of every rule that has been run.

    def output(self, settings: Settings | None = None) -> OutputSchema:
        """Return the schema of the engine's tables for these rows."""
        return OutputSchema.from_sides(settings or Settings([], self.by, self.scale), *self.rows.values())

    def columns(self, side: Side, status: Status) -> Dtypes:
        """Return the columns of one stored table."""
        match = {"match_id": pl.Int64(), "rule": pl.Categorical(pl.Categories("rule", "recon"))}
        own: Mapping[str, pl.DataType]
        if status == "matched":
            own = {**match, "difference": money(self.scale), **self.evidence}
        elif status == "rejected":
            own = REJECTION
        elif status == "replaced":
            own = {**match, "case_id": pl.Int64(), **REJECTION, "replaced_in": pl.Int64()}
        else:
            own = {**self.case_columns(), "first_seen": pl.Date(), CASE_RUN: pl.Int64()}
        return {**self.rows[side], **PROVENANCE, **own}

    def case_columns(self) -> Dtypes:
        """Return the columns that hold what classification says of a row."""
        columns = {"type": TYPE, "case_type": TYPE, "case_id": pl.Int64(), "counterpart_id": pl.String()}
        return {**columns, "days_apart": pl.Int32(), "difference": money(self.scale), "note": pl.String()}

    def content(self, side: Side) -> list[str]:
        """Return the columns in which two versions of a row can differ."""
        return [name for name in self.rows[side] if name not in ("row", "id", "key")]

    def blank_rows(self, side: Side) -> pl.DataFrame:
        """Return the columns of a side's rows before they have an outcome."""
        return pl.DataFrame(schema={**self.rows[side], **PROVENANCE})

    def with_settings(self, settings: Settings) -> "StoreSchema":
        if reserved := _RESERVED.intersection(settings.by):
            name = min(reserved)
            raise ReconError(f"by cannot use a column named {name!r}: a store's tables have one. Rename it.")
        evidence = self.evidence | OutputSchema(settings, pl.Null(), {}).evidence
        return dataclasses.replace(self, scale=settings.scale, by=list(settings.by), evidence=evidence)

    def with_columns(self, side: Side, columns: Dtypes) -> "StoreSchema":
        return dataclasses.replace(self, rows={**self.rows, side: columns})

    def with_new_side(self, side: Side, further: Mapping[str, pl.DataType]) -> "StoreSchema":
        """Set the columns of a side that has no rows yet, given `id` and those beyond the usual fields."""
        return self.with_columns(side, FIELDS | {name: _widest_dtype(name, dtype) for name, dtype in further.items()})

    def conform(self, side: Side, rows: pl.DataFrame, where: str) -> pl.DataFrame:
        """Cast rows to the store's dtypes, as for a CSV file's ids after Parquet's integers.

        Raises if a value would change.
        """
        for name, dtype in self.rows[side].items():
            if name not in rows.columns or rows[name].dtype == dtype:
                continue
            given = rows[name].fill_nan(None) if rows[name].dtype.is_float() else rows[name]
            if given.dtype == pl.Binary and dtype == pl.String:
                given = given.bin.encode("hex")
            stored = _cast(given, dtype)
            lost = given.clear() if dtype == pl.String else given.filter(_cast(stored, given.dtype).ne_missing(given))
            if len(lost):
                raise ReconError(
                    f"{where} has the {name} {lost[0]!r}, but the store holds that column as "
                    f"{dtype}. Mend the delivery, or cast the column to text and load it into a new store."
                )
            rows = rows.with_columns(stored)
        return rows


def _cast(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Give null where a value does not fit. A whole float is spelt as the integer it was before pandas saw a null."""
    if dtype == pl.String and values.dtype.is_float():
        return values.cast(pl.String).str.strip_suffix(".0")
    if dtype == pl.Date and values.dtype == pl.String:
        return values.str.to_date("%Y-%m-%d", strict=False)
    try:
        return values.cast(dtype, strict=False)
    except pl.exceptions.PolarsError:
        return values.clear(len(values)).cast(pl.Null).cast(dtype)


def _widest_dtype(name: str, dtype: pl.DataType) -> pl.DataType:
    """Return a dtype that later deliveries of the column will fit too."""
    if name != "description" and dtype.is_integer() and dtype not in (pl.UInt64, pl.Int128, pl.UInt128):
        return pl.Int64()
    if name in ("id", "description") or dtype.is_integer() or isinstance(dtype, pl.Categorical | pl.Enum | pl.Null):
        return pl.String()
    return pl.Decimal(38, dtype.scale) if isinstance(dtype, pl.Decimal) else dtype
