"""The columns of a store's tables. A row in one of them is an **entry**.

Each side has a table for each status, and two more. `unused` has lines that are no rows of the books: those that fail
the filter, and for a database all others too, so that the store can account for every line. `past` has a copy of each
entry that a commit has taken out of the books' tables, which is all that it takes to show the store as it was.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import polars as pl

from recon.engine.settings import OutputSchema, Settings
from recon.errors import ReconError
from recon.schema import CURRENCY, CURRENT, KEPT, REJECTION, SIDES, STATUSES, TYPE, Dtypes, Side, Status, money

StoredTable = Status | Literal["unused", "past"]
STORED_TABLES: tuple[StoredTable, ...] = (*STATUSES, "unused", "past")

# The names of columns in stored files. They must never change.
VERSION = "_version"  # The feed's watermark as an integer, which orders the versions of a row.
IDENTITY = "_identity"  # What a row without an id is known by: its fields, as one text.
NTH = "_nth"  # A row's number among the equal lines of its file. For the first, it is null.
DIGEST = "_digest"  # The hash that a database gave for the row's line.
SINCE = "_since"  # The commit that added the entry. It is null in files of format 1.
UNTIL = "_until"  # In `past`: the commit that removed it.
PAST_STATUS = "_status"  # In `past`: the table that it was in.
CASE_RUN = "_case_run"  # The run that gave a case its id. While `run` is no later, the case has never changed.
PENDING_UNTIL = "_pending_until"  # The last day on which a partner could be dated.
WITHDRAWN = "_withdrawn"  # In `replaced`: why the row left the books, `missing` or `filtered`. Null if it did not.
VOIDED_BY = "_voided_by"  # In `replaced`: the file in which the row came again and failed the filter.

_ORIGIN = pl.Categorical(pl.Categories("origin", "recon"))
# Where a row came from: its version, its file, its line, and the run that last changed it or its case.
PROVENANCE = {
    VERSION: pl.Int64(),
    "origin": _ORIGIN,
    IDENTITY: pl.String(),
    NTH: pl.Int64(),
    DIGEST: pl.Int64(),
    "run": pl.Int64(),
}
FIELDS = {
    "row": pl.Int64(),
    "id": pl.Null(),
    "reference": pl.String(),
    "key": pl.String(),
    "amount": pl.Int64(),
    "currency": CURRENCY,
    "date": pl.Date(),
}
_RESERVED = {
    *("status", "first_seen", "age_days", "days_outstanding", "replaced_in", "is_withdrawn"),
    *(CASE_RUN, PENDING_UNTIL, SINCE, UNTIL, PAST_STATUS, WITHDRAWN, VOIDED_BY, *PROVENANCE),
}


@dataclass(frozen=True)
class StoreSchema:
    """What a store's first deliveries and its rules have fixed about its columns."""

    scale: int = 4
    by: Sequence[str] = ()
    rows: Mapping[Side, Dtypes] = field(default_factory=lambda: dict.fromkeys(SIDES, FIELDS))  # As they are read.
    evidence: Dtypes = field(default_factory=dict)  # The further columns of matches, of every rule that has been run.
    findings: Dtypes = field(default_factory=dict)  # What `compare` and fees have ever added to `case_columns`.

    def output(self, settings: Settings | None = None) -> OutputSchema:
        """Return the schema of the engine's tables for these rows."""
        sides = [{rename_kept(name): dtype for name, dtype in side.items()} for side in self.rows.values()]
        return OutputSchema.from_sides(settings or Settings([], self.by, self.scale), *sides)

    def columns(self, side: Side, table: StoredTable) -> Dtypes:
        """Return the columns of one stored table."""
        match = {"match_id": pl.Int64(), "rule": pl.Categorical(pl.Categories("rule", "recon"))}
        own: Mapping[str, pl.DataType]
        if table == "matched":
            own = {**match, "difference": money(self.scale), **self.evidence}
        elif table == "rejected":
            own = REJECTION
        elif table == "replaced":
            ended = {"replaced_in": pl.Int64(), WITHDRAWN: pl.String(), VOIDED_BY: _ORIGIN}
            own = {**match, "case_id": pl.Int64(), **REJECTION, **ended}
        elif table == "unused":
            said = ("row", "id", "key", "amount", "date", *self.scope(side))
            return {**{name: self.rows[side][name] for name in said}, **PROVENANCE, SINCE: pl.Int64()}
        elif table == "past":
            own = {name: dtype for status in CURRENT for name, dtype in self.columns(side, status).items()}
            own = {**own, PAST_STATUS: pl.String(), UNTIL: pl.Int64()}
        else:
            own = {**self.case_columns(), "first_seen": pl.Date(), CASE_RUN: pl.Int64(), PENDING_UNTIL: pl.Date()}
        return {**self.rows[side], **PROVENANCE, SINCE: pl.Int64(), **own}

    def case_columns(self) -> Dtypes:
        """Return the columns that hold what classification says of a row."""
        columns = {"type": TYPE, "case_type": TYPE, "case_id": pl.Int64(), "counterpart_id": pl.String()}
        columns |= {"days_apart": pl.Int32(), "difference": money(self.scale), "note": pl.String()}
        return columns | self.findings

    def scope(self, side: Side) -> list[str]:
        """Return the `by` columns, within which an id names one row."""
        return [name for name in self.by if name in self.rows[side]]

    def same_row(self, side: Side, identifier: str) -> list[str]:
        """Return the columns in which all lines and entries of one row agree."""
        return [identifier, *self.scope(side), NTH]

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
        output, usual = OutputSchema(settings, pl.Null(), {}), StoreSchema(settings.scale).case_columns()
        given = output.columns("exceptions")
        findings = {
            name: given[name] for name in ("type", "case_type", "overcharge") if given.get(name) != usual.get(name)
        }
        return dataclasses.replace(
            self,
            scale=settings.scale,
            by=list(settings.by),
            evidence=self.evidence | output.evidence,
            findings=self.findings | findings,
        )

    def check_kept_names(self) -> None:
        held = {name for side in self.rows.values() for name in side}
        for name in sorted(held):
            if rename_kept(name) != name and rename_kept(name) in held:
                given, shown = (it.removeprefix(KEPT) for it in (name, rename_kept(name)))
                raise ReconError(f"keep cannot have both {given!r} and {shown!r}: a store shows both as {shown!r}.")

    def with_columns(self, side: Side, columns: Dtypes) -> "StoreSchema":
        return dataclasses.replace(self, rows={**self.rows, side: columns})

    def with_new_side(self, side: Side, further: Mapping[str, pl.DataType]) -> "StoreSchema":
        """Set the columns of a side that has no rows yet, given `id` and those beyond the usual fields."""
        return self.with_columns(side, FIELDS | {name: _widest_dtype(name, dtype) for name, dtype in further.items()})

    def with_further_columns(self, side: Side, delivered: Dtypes, expected: Dtypes) -> "StoreSchema":
        """Add the columns that a side lacks. One that is only `expected` may get its dtype when it is `delivered`."""
        known = {name: dtype for name, dtype in self.rows[side].items() if dtype != pl.Null or name not in delivered}
        further = expected | {name: _widest_dtype(name, dtype) for name, dtype in delivered.items()}
        return self.with_columns(side, known | {name: dtype for name, dtype in further.items() if name not in known})

    def conform(self, side: Side, rows: pl.DataFrame, where: str, may_lose: pl.Expr | bool = False) -> pl.DataFrame:
        """Cast rows to the store's dtypes, as for a CSV file's ids after Parquet's integers.

        Raises if a value would change, except in the rows that `may_lose` it, where it becomes null.
        """
        for name, dtype in self.rows[side].items():
            if name not in rows.columns or rows[name].dtype == dtype:
                continue
            given = rows[name].fill_nan(None) if rows[name].dtype.is_float() else rows[name]
            if given.dtype == pl.Binary and dtype == pl.String:
                given = given.bin.encode("hex")
            stored = _cast(given, dtype)
            if dtype == pl.String:
                rows = rows.with_columns(stored)
                continue
            is_changed = _cast(stored, given.dtype).ne_missing(given)
            lost = given.to_frame().filter(is_changed & ~rows.with_columns(recon=may_lose)["recon"]).to_series()
            if len(lost):
                raise ReconError(
                    f"{where} has the {name} {lost[0]!r}, but the store holds that column as "
                    f"{dtype}. Mend the delivery, or cast the column to text and load it into a new store."
                )
            rows = rows.with_columns(pl.when(~is_changed).then(stored).alias(name))
        return rows


def rename_kept(name: str) -> str:
    """A kept column that is named like one of a store's own is shown with `own_` before it, as in `own_status`."""
    given = name.removeprefix(KEPT)
    return f"{KEPT}own_{given}" if name.startswith(KEPT) and given in _RESERVED else name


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
