"""Lays out the reconciliation statement, as the page, the workbook and the command line all show it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

import polars as pl
from polars import col

from recon.display import format_count, format_value
from recon.results.balances import ITEMS, Statement, find_last_day
from recon.results.journal import list_absorbed
from recon.results.periods import find_period, find_period_before
from recon.results.tables import Tables
from recon.schema import SIDES

FIGURE_NAMES = {
    "target_balance": "Bank's balance",
    "in_transit": "Deposits in transit",
    "outstanding": "Outstanding payments",
    "source_balance": "Books' balance",
    "unbooked": "Unbooked items",
    "absorbed": "Absorbed",
    "unexplained": "Unexplained",
}
_SIDE_NAMES = {"source": "books", "target": "bank"}
_MAX_DOUBTS = 10


@dataclass(frozen=True, kw_only=True)
class StatementView:
    """A statement with all that a reader needs to sign it. Each frame has the number of its account as `line`.

    Args:
        heading: The statement's day, and whether and by whom its period was closed.
        lines: Each account's `name` and figures. Each kind of item has its `_rows`, and what was `_brought_forward`.
        items: The reconciling items: of each account and kind, the largest that fit, in order of date.
        late_changes: What has changed in closed periods, and counts in this one.
        doubts: What a person should know before signing.
        notes: What is left out.
    """

    through: date
    heading: str
    lines: pl.DataFrame
    items: pl.DataFrame
    late_changes: pl.DataFrame | None
    doubts: list[str]
    notes: list[str]


def view_statement(tables: Tables, through: date | None, max_items: int) -> StatementView:
    statement = Statement.of(tables, through or find_last_day(tables))
    labels, before = statement.labels, find_period_before(tables.periods, statement.through)
    first_day = statement.through.replace(day=1) if before is None else before.through + timedelta(1)
    numbers = statement.figures.select(labels).with_row_index("line")

    def number(rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.join(numbers.lazy(), on=labels, nulls_equal=True, maintain_order="left")

    late = None if before is None else statement.tables.changes_since(before)
    items = number(statement.items()).with_columns(brought_forward=col("date") < first_day)
    if late is not None:  # A row that came after the close was on no earlier statement.
        has_come = late.lazy().filter(change="added").select("side", "row", is_late=True)
        items = items.join(has_come, on=["side", "row"], how="left")
        items = items.with_columns(col("brought_forward") & col("is_late").is_null())
        late = late.join(numbers, on=labels, how="left", nulls_equal=True, maintain_order="left")

    lines = _add_up_items(statement.figures.with_row_index("line"), items)
    lines = lines.with_columns(name=pl.Series(list(map(name_line, lines.to_dicts())), dtype=pl.String))
    count = sum(lines[f"{item}_rows"].sum() for item in ITEMS)
    notes = []
    if count > max_items:
        place = col("amount").abs().rank("ordinal", descending=True).over("line", "item")
        items = items.bottom_k(max_items, by=[place, "line"])
        notes.append(
            f"The statement lists the largest {max_items:,} of its {count:,} items. Its figures count them all."
        )
    return StatementView(
        through=statement.through,
        heading=describe_period(tables, statement.through),
        lines=lines,
        items=items.sort("line", "item", "date", "row").collect(),
        late_changes=late if late is not None and late.height else None,
        doubts=list_doubts(statement) + _describe_later_changes(tables, statement.through),
        notes=notes,
    )


def list_absorbed_lines(tables: Tables, view: StatementView) -> pl.DataFrame:
    """Return the matches and write-offs behind `absorbed`, each with the number of its account's line."""
    statement = Statement.of(tables, view.through)
    numbers = view.lines.select("line", *statement.labels)
    return (
        list_absorbed(statement)
        .join(numbers, on=statement.labels, nulls_equal=True)
        .sort("line", "date", "match_id", "case_id")
    )


def name_line(line: Mapping[str, Any]) -> str:
    """Name an account by its scope and currency, as in "Main, EUR"."""
    scope = [
        f"no {name[3:]}" if value is None else str(value) for name, value in line.items() if name.startswith("by ")
    ]
    return ", ".join(filter(None, [*scope, line["currency"]])) or "All rows"


def describe_period(tables: Tables, through: date) -> str:
    period = find_period(tables.periods, through)
    if period is None:
        last = f" The last close was through {tables.periods[-1].through}." if tables.periods else ""
        return f"Through {through}. The period is not closed.{last}"
    approval = f"approved by {period.approved_by}" if period.approved_by else "with no approver"
    closed = "Closed" if period.through == through else f"Closed through {period.through}"
    return (
        f"Through {through}. {closed} on {period.at[:10]}: prepared by {period.who}, {approval}. "
        f"Digest {period.digest}."
    )


def list_doubts(statement: Statement) -> list[str]:
    """Say what keeps a statement from being signed as it stands."""
    doubts = list(_find_doubts(statement))
    more = [f"There are {len(doubts) - _MAX_DOUBTS:,} more such doubts."] if len(doubts) > _MAX_DOUBTS else []
    return doubts[:_MAX_DOUBTS] + more


def _find_doubts(statement: Statement) -> Iterator[str]:
    tables = statement.tables
    if failed := int((~tables.controls["holds"]).sum()):
        yield f"{format_count(failed, 'control')} failed, so rows may be missing."
    if tables.totals.rows("rejected"):
        rejected = tables.table("rejected", ["date"]).filter((col("date") <= statement.through).fill_null(True))
        if count := rejected.select(pl.len()).collect().item():
            yield f"The figures leave out {format_count(count, 'rejected row')}."
    for side in SIDES:
        openings = tables.opening_balances(side)
        accounts = openings.drop_nulls("account").group_by(statement.labels).agg(col("account").n_unique())
        if openings.is_empty():
            yield (
                f"The {_SIDE_NAMES[side]} side has no opening balance, so its balance is only the sum of its rows. "
                f"Give the {side} an opening_balance."
            )
        elif (accounts["account"] > 1).any():
            yield f'The {side} has several accounts that are added together here. Keep them apart with by = "account".'
    for line in statement.figures.filter(col("unexplained") != 0).iter_rows(named=True):
        yield f"{name_line(line)}: {format_value(line['unexplained'])} is unexplained."


def _describe_later_changes(tables: Tables, through: date) -> list[str]:
    period = find_period(tables.periods, through)
    if period is None or not (count := tables.changes_since(period).n_unique(["side", "row"])):
        return []
    return [f"{format_count(count, 'row')} changed after the close. That is not shown here, but in the next period."]


def _add_up_items(figures: pl.DataFrame, items: pl.LazyFrame) -> pl.DataFrame:
    sums = {}
    for item in ITEMS:
        sums[f"{item}_rows"] = (col("item") == item).sum()
        sums[f"{item}_brought_forward"] = col("amount").filter("brought_forward", item=item).sum()
    lines = figures.join(items.group_by("line").agg(**sums).collect(), on="line", how="left", maintain_order="left")
    return lines.with_columns(
        col(list(sums)).fill_null(0),
        adjusted_target=col("target_balance") + col("in_transit") + col("outstanding"),
        adjusted_source=col("source_balance") + col("unbooked") + col("absorbed"),
    )
