"""The proof, worked out again from the row tables: files may have been changed since their run."""

import polars as pl
from polars import col

from recon.display import format_value
from recon.engine.settings import Table
from recon.engine.totals import check_proof
from recon.errors import ReconError
from recon.reports.subjects.subject import Proof, Subject
from recon.schema import SET_ASIDE, SIDES, TYPES


def recount(subject: Subject) -> Proof:
    tables: dict[str, Table] = {"matched": "matches", "unmatched": "exceptions", "rejected": "rejected"}
    totals = pl.concat(pl.collect_all([_totals(subject, table, outcome) for outcome, table in tables.items()]))
    claimed = subject.summary
    rows_read = {side: int(claimed.filter(side=side)["rows"].sum()) for side in SIDES}
    try:
        check_proof(totals, totals, rows_read)
        failure = _disagreement(totals, claimed)
    except ReconError as error:
        failure = str(error)
    return Proof(failure, totals)


def broad_outcome() -> pl.Expr:
    """A summary's outcome, with every type as `unmatched` and every rule as `matched`."""
    outcome = col("outcome")
    broad = pl.when(outcome.is_in(TYPES)).then(pl.lit("unmatched")).when(outcome.is_in(["rejected", *SET_ASIDE]))
    return broad.then(outcome).otherwise(pl.lit("matched"))


def _totals(subject: Subject, table: Table, outcome: str) -> pl.LazyFrame:
    columns, named = ["side", "currency", "amount", "difference"], pl.lit(outcome)
    if table == "rejected":
        rows = subject.table(table, columns[:-1]).with_columns(difference=col("amount") * 0)
    elif table == "exceptions" and subject.has_statuses:
        rows, named = subject.table(table), col("status").replace("open", outcome)
    else:
        rows = subject.table(table, columns)
    groups = rows.with_columns(outcome=named).group_by("side", "currency", "outcome")
    return groups.agg(col("amount", "difference").sum(), rows=pl.len().cast(pl.Int64))


def _disagreement(totals: pl.DataFrame, summary: pl.DataFrame) -> str | None:
    """The report's figures come from the summary, so it must say what the rows do."""
    keys = ["side", "currency", "outcome"]
    claimed = summary.group_by("side", "currency", outcome=broad_outcome()).agg(col("rows", "amount").sum())
    both = totals.join(claimed, on=keys, how="full", coalesce=True, nulls_equal=True).sort(keys)
    wrong = both.filter(col("rows").ne_missing(col("rows_right")) | col("amount").ne_missing(col("amount_right")))
    for row in wrong.head(1).to_dicts():
        return (
            f"The proof failed: the {row['side']} has {row['rows'] or 0:,} {row['outcome']} rows of "
            f"{format_value(row['amount'] or 0)} {row['currency'] or 'in all'}, but the summary says "
            f"{row['rows_right'] or 0:,} of {format_value(row['amount_right'] or 0)}."
        )
    return None
