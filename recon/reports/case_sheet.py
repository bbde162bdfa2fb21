"""Lays out a store's open cases as a sheet for people to fill in. `store/decisions/case_sheet.py` reads it back."""

from datetime import date

import polars as pl
from polars import col

from recon.column_text import format_as_text
from recon.errors import first_line
from recon.reports.sheets import Block
from recon.reports.suggest import is_plausible, list_columns, rank_partners
from recon.results.cases import name_scope_column, summarize_cases
from recon.schema import SIDES
from recon.store.decisions.case_sheet import BETWEEN_IDS, CHOICES, COLUMNS_READ, INPUTS, make_stamps
from recon.store.tables import StoreTables

MAX_IDS_SHOWN = 20  # Of one side of a case. The sheet of exceptions has them all.
MAX_SUGGESTIONS = 3
MAX_ROWS_FOR_SUGGESTIONS = 1_000_000

HOW_TO_DECIDE = [
    "On the sheet Cases, fill in the columns with yellow headings. You may sort, filter, and add columns.",
    "Save the workbook, and run: recon decide STORE from FILE.xlsx",
    "All lines are applied, also those that a filter hides. If any is wrong or stale, none is, and each is named.",
]
_HINTS = {
    "action": "Match the case with its partner, write it off, or accept it as right.",
    "partner": "For a match: the id of a row, or #14 for all of case 14. Put | between several.",
    "account": "Where the journal books a write-off, or the difference of a match.",
    "owner": "Who is to work the case.",
    "note": "The reason for the action. Without an action, a note on the case.",
    "confirm": "Yes, to make a match that does not balance.",
}
_FIRST = ("references", "currency", "source_amount", "target_amount", "difference", "first_date")
_SUGGESTED = ("suggestion", "score", "reasons")
_LATER = ("comment", "days_outstanding", "source_ids", "target_ids")


def lay_out_cases(tables: StoreTables, order: pl.Series, through: date | None, notes: list[str]) -> Block:
    """Return a line for each of the open cases, which `order` lists. What has to be left out is added to `notes`.

    A period's last fees and interest are still pending when it is closed, so with `through` its pending cases follow.
    """
    rows = tables.undecided().sort("side", "row").collect()
    if through is not None:
        order = pl.concat([order, rows.filter(col("date") <= through)["case_id"]]).unique(maintain_order=True)
    own = rows.filter(col("case_id").is_in(order.implode()))
    cases = summarize_cases(own.lazy(), tables.by, True, tables.annotations()).collect()
    scopes = [name_scope_column(name) for name in tables.by if name != "currency"]
    added = [_describe_rows(own, tables.description_column), make_stamps(tables, own, cases["case_id", "owner"])]
    added.append(suggestions := _suggest_or_note(tables, rows, notes))
    # A scope such as `account` must not pass for one of the sheet's own columns.
    taken = {*COLUMNS_READ, *(name for frame in added for name in frame.columns)}
    renamed = {name: f"by {name}" if name.strip().lower() in taken else name for name in scopes}
    lines = order.to_frame()
    for frame in (cases.rename(renamed), *added):
        lines = lines.join(frame, on="case_id", how="left", maintain_order="left")
    lines = lines.with_columns(pl.lit(None, pl.String).alias(name) for name in INPUTS if name != "owner")
    details = suggestions.drop("case_id", *_SUGGESTED).columns
    columns = ["case_id", "case_type", *_FIRST, *_SUGGESTED, *INPUTS, *_LATER, *renamed.values()]
    lines = lines[[*columns, *tables.description_column, *details, "stamp"]]
    return Block(lines, inputs={name: (_HINTS[name], CHOICES.get(name, ())) for name in INPUTS})


def _describe_rows(rows: pl.DataFrame, description: list[str]) -> pl.DataFrame:
    """List each case's ids by side, beside the first description that it has."""
    rows = rows.select("case_id", "side", format_as_text("id", rows.schema["id"]), *description)
    cases = rows.group_by("case_id").agg(col(name).drop_nulls().first() for name in description)
    for side in SIDES:
        ids = rows.filter(side=side).group_by("case_id").agg("id")
        ending = pl.when(col("id").list.len() > MAX_IDS_SHOWN).then(pl.lit(f"{BETWEEN_IDS}…")).otherwise(pl.lit(""))
        listed = col("id").list.head(MAX_IDS_SHOWN).list.join(BETWEEN_IDS) + ending
        cases = cases.join(ids.select("case_id", listed.alias(f"{side}_ids")), on="case_id", how="left")
    return cases


def _suggest_or_note(tables: StoreTables, rows: pl.DataFrame, notes: list[str]) -> pl.DataFrame:
    if rows.height > MAX_ROWS_FOR_SUGGESTIONS:
        notes.append(f"No partners are suggested, since more than {MAX_ROWS_FOR_SUGGESTIONS:,} rows are unmatched.")
        return _suggest(tables, rows.clear())
    try:
        return _suggest(tables, rows)
    except (Exception, pl.exceptions.PanicException) as error:  # Suggestions are hints, and the rest stands without.
        notes.append(f"No partners are suggested, since the search for them failed: {first_line(error)}.")
        return _suggest(tables, rows.clear())


def _suggest(tables: StoreTables, rows: pl.DataFrame) -> pl.DataFrame:
    """Return the likeliest plausible partner that each case has in another, and the ids of the next likeliest."""
    pairs = rank_partners(tables, rows[list_columns(tables)]).filter(is_plausible())
    shown = ["reference", "date", "amount", *tables.description_column]
    partners = rows.select(
        col(shown).name.prefix("suggested_"),
        suggestion=format_as_text("id", rows.schema["id"]),
        suggested_case="case_id",
    )
    candidates = partners[pairs["other"]].hstack(
        [rows["case_id"].gather(pairs["own"]), *pairs["score", "reasons", "other"]]
    )
    candidates = (
        candidates.filter(col("case_id") != col("suggested_case"))
        .sort("score", descending=True, maintain_order=True)
        .unique(["case_id", "other"], keep="first", maintain_order=True)
        .with_columns(col("score").round(2))
    )
    others = candidates.group_by("case_id").agg(other_suggestions=col("suggestion").slice(1, MAX_SUGGESTIONS - 1))
    others = others.with_columns(col("other_suggestions").list.join(BETWEEN_IDS).replace("", None))
    return candidates.unique("case_id", keep="first").drop("other").join(others, on="case_id")
