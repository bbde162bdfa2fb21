"""The table of cases: the one query that turns unmatched rows into a row for each case."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np
import polars as pl
from polars import col

from recon import tuning
from recon.batch.arrays import run_starts, sort_order
from recon.schema import SIDES, UNMATCHED, Dtypes, Side

MAX_REFERENCES = 5  # A case that has more ends its list with "…".
ANNOTATIONS: Dtypes = {"case_id": pl.Int64(), "owner": pl.String(), "comment": pl.String()}

_ROW_COLUMNS = ("case_id", "case_type", "side", "currency", "amount", "date", "reference", "key")
_FINDINGS = ("overcharge",)  # The exceptions have these only under some rules, and on one row of a case.
_AGES = ("age_days", "days_outstanding")
# One open row makes a case open, even if its partner is still pending.
_STATUS = pl.Enum(["open", *(status for status in UNMATCHED if status != "open")])


def case_columns(exceptions: Mapping[str, pl.DataType], by: list[str]) -> Dtypes:
    """Return the columns of the cases, given those of the exceptions and the names of the scopes."""
    scopes = {name_scope_column(name): exceptions[name] for name in by if name != "currency"}
    own = _own_columns(exceptions["case_type"], exceptions["amount"])
    findings = {name: exceptions[name] for name in _FINDINGS if name in exceptions}
    return {name: own[name] for name in ("case_id", "case_type", "status")} | scopes | own | findings


def name_scope_column(name: str) -> str:
    """A scope keeps its name, unless the cases have such a column of their own: `owner` then becomes `by owner`."""
    return f"by {name}" if name in _own_columns(pl.Null(), pl.Null()) else name


def _own_columns(case_type: pl.DataType, amount: pl.DataType) -> Dtypes:
    return {
        "case_id": pl.Int64(),
        "case_type": case_type,
        **dict.fromkeys(("status", "currency"), pl.String()),
        **dict.fromkeys(("source_rows", "target_rows"), pl.Int64()),
        **dict.fromkeys(("source_amount", "target_amount", "difference"), amount),
        **dict.fromkeys(("first_date", "last_date"), pl.Date()),
        **dict.fromkeys(_AGES, pl.Int32()),
        **dict.fromkeys(("references", "owner", "comment"), pl.String()),
    }


def list_row_columns(exceptions: Collection[str], by: list[str]) -> list[str]:
    """Name those columns of a one-off run's exceptions that `summarize_cases` reads."""
    return list(dict.fromkeys([*_ROW_COLUMNS, *by, *(name for name in _FINDINGS if name in exceptions)]))


def summarize_cases(
    exceptions: pl.LazyFrame, by: list[str], has_statuses: bool = False, annotations: pl.DataFrame | None = None
) -> pl.LazyFrame:
    """Return one row for each case, in the order of their first rows among the exceptions.

    Money in different currencies is never added. Such a case names them all, the source's first, and has no difference.

        source rows     target rows   currency   source_amount   target_amount   difference
        100, -30 EUR    60 EUR        EUR        70              60              -10
        10 EUR          11 USD        EUR/USD    10              11              null
        10 EUR, 5 USD   11 USD        EUR/USD    null            null            null
    """
    schema = exceptions.collect_schema()
    cases = exceptions.group_by("case_id", maintain_order=True).agg(
        col("case_type", "currency").first(),
        *(col(name).first().alias(name_scope_column(name)) for name in by if name != "currency"),
        *([col("status").cast(_STATUS).min()] if has_statuses else []),
        *(col(name).max() for name in _AGES if has_statuses and name in schema),
        *(col(name).max() for name in _FINDINGS if name in schema),
        *(_is_on(side).sum().alias(f"{side}_rows") for side in SIDES),
        *(pl.when(_is_on(side)).then("amount").sum().alias(f"{side}_amount") for side in SIDES),
        first_date=col("date").min(),
        last_date=col("date").max(),
        references=col("reference").first(),
        recon_is_mixed=pl.any_horizontal(col(name).ne_missing(col(name).first()).any() for name in ("currency", "key")),
    )
    # Joining text is slow, so it is done only for the few cases that have several currencies or keys.
    mixed = exceptions.join(cases.filter("recon_is_mixed"), on="case_id", how="semi", maintain_order="left")
    cases = cases.join(_describe_mixed_cases(mixed), on="case_id", how="left", maintain_order="left")
    if annotations is not None and annotations.height:
        cases = cases.join(annotations.lazy(), on="case_id", how="left", maintain_order="left")

    values = {name: col(name) for name in cases.collect_schema()}
    values.setdefault("status", pl.lit("open"))
    values["currency"] = pl.coalesce("recon_currencies", "currency")
    values["references"] = pl.coalesce("recon_references", "references")
    values["difference"] = pl.when(col("recon_currencies").is_null()).then(col("target_amount") - col("source_amount"))
    for name in ("source_amount", "target_amount"):
        values[name] = pl.when(col("recon_has_mixed_side").ne_missing(True)).then(name)
    columns = case_columns(schema, by)
    return cases.select(values.get(name, pl.lit(None)).cast(dtype).alias(name) for name, dtype in columns.items())


def summarize_cases_by_slice(exceptions: pl.DataFrame, by: list[str]) -> Iterator[pl.DataFrame]:
    """Yield the cases of a one-off run in parts. Where little has matched, all at once would pass the memory limit."""
    if exceptions.height <= tuning.CASE_SLICE_ROWS:
        yield summarize_cases(exceptions.lazy(), by).collect(engine="in-memory")
        return
    ids = exceptions["case_id"].to_numpy()
    order = sort_order(ids & 1, ids >> 1)  # An id tells the side and the row with which its case starts.
    starts = np.flatnonzero(run_starts(ids.take(order)))
    cuts = starts[run_starts(starts // tuning.CASE_SLICE_ROWS)]
    for positions in np.split(order, cuts[1:]):
        yield summarize_cases(exceptions[positions].lazy(), by).collect(engine="in-memory")


def _describe_mixed_cases(rows: pl.LazyFrame) -> pl.LazyFrame:
    """List the currencies of each case, if it has several, and its references, each in its first spelling."""
    currencies = col("currency").sort_by("side", maintain_order=True).fill_null("none").unique(maintain_order=True)
    references = col("reference").filter(col("key").is_first_distinct() & col("key").is_not_null())
    listed = rows.group_by("case_id").agg(
        currencies,
        references.head(MAX_REFERENCES + 1),
        recon_has_mixed_side=pl.any_horizontal(col("currency").filter(_is_on(side)).n_unique() > 1 for side in SIDES),
    )
    ending = pl.when(col("reference").list.len() > MAX_REFERENCES).then(pl.lit(", …")).otherwise(pl.lit(""))
    return listed.select(
        "case_id",
        "recon_has_mixed_side",
        recon_currencies=pl.when(col("currency").list.len() > 1).then(col("currency").list.join("/")),
        recon_references=(col("reference").list.head(MAX_REFERENCES).list.join(", ") + ending).replace("", None),
    )


def _is_on(side: Side) -> pl.Expr:
    return col("side") == side
