"""What a store knows a row by: its id or else its content, within its scope, and its number among equal lines."""

from collections.abc import Mapping, Sequence

import polars as pl
from polars import col

from recon.column_text import format_dates
from recon.feeds.reader import FILTERED, FeedRows
from recon.schema import Side, as_money
from recon.store.storage.metadata import Metadata
from recon.store.storage.schema import IDENTITY, NTH, VERSION

MISSING_ID = "id is missing"

is_filtered = col("reason").eq_missing(FILTERED)


def split_by_identifier(metadata: Metadata, side: Side, rows: FeedRows) -> dict[str, tuple[pl.DataFrame, pl.DataFrame]]:
    """Return the valid and the rejected lines that each **identifier** names: the column `id`, or else the identity.

    Where a feed has ids, a line that lacks one is rejected: if it came again with one, it would be counted twice.
    """
    valid, rejected = rows.valid, rows.rejected
    if not metadata.has_ids(side):
        return {"id": (valid.clear(), rejected.clear()), IDENTITY: (_spell_content(valid), _spell_content(rejected))}
    (valid, unnamed), (rejected, unreadable) = map(_split_off_missing_ids, (valid, rejected))
    missing = pl.concat([unnamed, unreadable], how="diagonal").sort("row")
    missing = reject(missing, col("reason").is_null(), MISSING_ID).with_columns(id=pl.lit(None, valid["id"].dtype))
    return {"id": (valid, rejected), IDENTITY: (valid.clear(), _spell_content(missing).select(rejected.columns))}


def number_equal_lines(
    lines: pl.DataFrame, identifier: str, scope: Sequence[str], content: Sequence[str]
) -> pl.DataFrame:
    """Tell apart lines that are equal and in one file, which are as many rows as they are in a one-off run.

    Lines that fail the filter count last, so that a void beside its replacement leaves the replacement alone.
    """
    equal = dict.fromkeys([identifier, *scope, "origin", *([*content, VERSION] if identifier == "id" else ())])
    nth = pl.int_range(pl.len()).over(*equal, order_by=(is_filtered, "row"))
    return add_among_several(lines, identifier, {NTH: nth.replace(0, None)})


def add_among_several(lines: pl.DataFrame, identifier: str, columns: Mapping[str, pl.Expr]) -> pl.DataFrame:
    """Add columns that compare the lines of one id with one another. They are null on a line that is its id's only one.

    Nearly all lines are such, and Polars would take far longer over a million groups of one than over all the rest.
    """
    has_company = lines[identifier].hash().is_duplicated()  # Hashes are quicker, and a line too many does no harm.
    values = lines.filter(has_company).with_columns(**columns).select(*columns)
    place = pl.select(pl.when(has_company).then(has_company.cum_sum().cast(pl.Int64) - 1)).to_series()
    return lines.with_columns(values.select(pl.all().gather(place)))


def reject(lines: pl.DataFrame, is_bad: pl.Expr, reason: str) -> pl.DataFrame:
    """Give some lines a reason for rejection that has to do with their id."""
    why = {"column": pl.lit("id"), "value": col("id").cast(pl.String), "reason": pl.lit(reason)}
    return lines.with_columns(pl.when(is_bad).then(value).otherwise(name).alias(name) for name, value in why.items())


def spell_id(rows: pl.DataFrame, scale: int) -> pl.Expr:
    """Make an id of a row's content, as in `2026-03-02 -12.5000 EUR FEE`. It is stored, and must never change."""
    texts = [
        col(name).cast(pl.String).str.strip_chars() for name in ("reference", "description", "value") if name in rows
    ]
    fields = (it.cast(pl.String) for it in (format_dates(col("date")), as_money(col("amount"), scale), col("currency")))
    return (
        pl.concat_str(*fields, *texts, separator=" ", ignore_nulls=True)
        .str.replace_all("|", "/", literal=True)
        .str.strip_chars()
    )


def _split_off_missing_ids(rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    ids = rows["id"]
    has_id = ids.str.strip_chars().fill_null("") != "" if ids.dtype == pl.String else ids.is_not_null()
    return (rows, rows.clear()) if has_id.all() else (rows.filter(has_id), rows.filter(~has_id))


def _spell_content(rows: pl.DataFrame) -> pl.DataFrame:
    """Fill in the identity. It is stored, so the way that it is spelt must never change."""
    texts = [
        col(name).str.strip_chars() if name in rows else pl.lit("") for name in ("reference", "description", "value")
    ]
    fields = [col("date").to_physical(), col("amount"), col("currency"), *texts]
    return rows.with_columns(
        pl.concat_str((it.cast(pl.String).fill_null("") for it in fields), separator="\x1f").alias(IDENTITY)
    )
