"""`compare`: further fields that must agree between the two sides of a match."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from polars import col

from recon.batch.arrays import Mask
from recon.batch.batch import Batch
from recon.batch.interning import dense_codes
from recon.batch.row_arrays import RowArrays
from recon.column_text import format_as_text
from recon.engine.columns import SharedColumn, find_comparable_dtype
from recon.matching.agreement import mark_differing
from recon.matching.formulas import WORKING_DECIMALS
from recon.matching.rule import Matches
from recon.schema import SIDES

MAX_VALUES_NAMED = 3  # For each field and side of a case.


@dataclass(frozen=True)
class ComparedFields:
    """Each field's value for every valid row. Their codes are in `arrays.compared`. Null is a value like any other."""

    arrays: RowArrays
    values: Sequence[pl.Series]

    @classmethod
    def of(cls, arrays: RowArrays, fields: Sequence[SharedColumn]) -> "ComparedFields | None":
        """Work the fields out, unless there are none or a side has no rows."""
        if not fields or not all(rows.height for rows in arrays.input.valid):
            return None
        values = []
        for field in fields:
            both = zip(SIDES, arrays.input.valid, strict=True)
            sides = [field.formula(side).evaluate(rows, side, arrays.scale) for side, rows in both]
            values.append(pl.concat(_make_comparable(field.label, sides), rechunk=True).alias(field.label))
        arrays.compared = [dense_codes(it, arrays.interning) for it in values]
        return cls(arrays, values)

    def split(self, rows: Batch) -> Batch:
        """Split groups into those whose rows agree on every field."""
        return rows.split_by(*(codes.take(rows.position) for codes in self.arrays.compared))

    def differ(self, found: Matches) -> Mask:
        """Mark the legs of the matches that have both sides, and in which some field has more than one value."""
        first_leg, leg = found.first_leg, found.leg
        differs = mark_differing(self.arrays, found)
        if not differs.any():
            return differs
        is_opposite = self.arrays.is_target(leg) != self.arrays.is_target(first_leg)
        return np.isin(first_leg, first_leg[differs]) & np.isin(first_leg, first_leg[is_opposite])

    def describe(self, cases: Batch) -> pl.Series:
        """Say for each row of some cases how its case differs, as in `status: source 'void', target 'settled'`."""
        value = col("value")
        named = pl.format("'{}'", value).fill_null("empty")

        def list_values(is_side: pl.Expr) -> pl.Expr:
            distinct = named.filter(is_side).unique().sort()
            more = pl.when(distinct.len() > MAX_VALUES_NAMED).then(pl.lit(" and others")).otherwise(pl.lit(""))
            return distinct.head(MAX_VALUES_NAMED).str.join(" and ") + more

        rows, phrases = pl.DataFrame({"case": cases.code, "is_target": cases.is_target}), []
        for values in self.values:
            sides = (
                rows.with_columns(_to_text(values.gather(cases.position)))
                .group_by("case", maintain_order=True)
                .agg(source=list_values(~col("is_target")), target=list_values(col("is_target")), n=value.n_unique())
            )
            phrase = pl.format("{}: source {}, target {}", pl.lit(values.name), "source", "target")
            phrases.append(sides.select(pl.when(col("n") > 1).then(phrase)).to_series())
        return pl.select(pl.concat_str(*phrases, separator="; ", ignore_nulls=True)).to_series().gather(cases.code)


def _make_comparable(name: str, sides: Sequence[pl.Series]) -> list[pl.Series]:
    """Give both sides one dtype. Where one has numbers or truth values, the other's text is read as such too.

    So 7.0 equals "7" and "007", and True equals "TRUE". But "7" and "007" differ, since both are text.
    """
    dtypes = [side.dtype for side in sides if side.dtype != pl.Null]
    dtype = find_comparable_dtype(name, dtypes)
    if dtype.is_float() or (dtype == pl.String and any(it.is_numeric() for it in dtypes)):
        return [_spell_numbers(side) for side in sides]
    if dtype != pl.String:
        return [side.cast(dtype) for side in sides]
    texts = [_to_text(side) for side in sides]
    return [text.str.to_lowercase() for text in texts] if pl.Boolean in dtypes else texts


def _spell_numbers(values: pl.Series) -> pl.Series:
    """Spell each number in its shortest way, without a float's noise. Other text stays, and NaN is no value."""
    if values.dtype.is_float():
        values = values.fill_nan(None)
    text = _to_text(values.cast(pl.Int8) if values.dtype == pl.Boolean else values)
    number = text.cast(pl.Decimal(38, WORKING_DECIMALS), strict=False).cast(pl.String)
    return number.str.strip_chars_end("0").str.strip_suffix(".").fill_null(text)


def _to_text(values: pl.Series) -> pl.Series:
    return values.to_frame("value").select(format_as_text("value", values.dtype)).to_series().alias("value")
