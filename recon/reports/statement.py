"""Lays out the reconciliation statement, as the page, the workbook and the command line all show it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

import polars as pl
from polars import col

from recon.column_text import format_as_text
from recon.display import format_count, format_value
from recon.results.balances import GROUP, ITEMS, Statement, find_last_day
from recon.results.journal import list_absorbed
from recon.results.periods import ClosedPeriod, find_period, find_period_before
from recon.results.tables import Tables
from recon.schema import SIDES

MAX_ROWS_TO_LIST_ABSORBED = 2_000_000  # Finding what was absorbed takes reading every match.

FIGURE_NAMES = {
    "target_balance": "Bank's balance",
    "in_transit": "Deposits in transit",
    "outstanding": "Outstanding payments",
    "source_balance": "Books' balance",
    "unbooked": "Unbooked items",
    "absorbed": "Absorbed",
    "unexplained": "Unexplained",
}
# Each side's way to the adjusted balance, as pairs of a figure and its name.
BANK_STEPS = [(name, FIGURE_NAMES[name]) for name in ("target_balance", "in_transit", "outstanding")]
BOOKS_STEPS = [(name, FIGURE_NAMES[name]) for name in ("source_balance", "unbooked", "absorbed")]

_ITEM_NAMES = {"in_transit": "Deposit in transit", "outstanding": "Outstanding payment", "unbooked": "Unbooked item"}
_MAX_DOUBTS = 10


@dataclass(frozen=True, kw_only=True)
class StatementView:
    """A statement with all that a reader needs to sign it. Each frame has the number of its account as `line`.

    Args:
        heading: The statement's day, and whether and by whom its period was closed.
        lines: Each account's `name` and figures. Each kind of item has its `_rows`, and what was `_brought_forward`.
        rows: The tables behind the figures, with their columns named as they are shown: the reconciling items, what
            was absorbed, and what has changed in closed periods and counts in this one.
        doubts: What a person should know before signing.
        notes: What is left out.
    """

    heading: str
    lines: pl.DataFrame
    rows: Sequence[pl.DataFrame]
    doubts: list[str]
    notes: list[str]

    def rows_of(self, line: int) -> list[pl.DataFrame]:
        """Return those of an account's tables that have rows."""
        return [own.drop("line") for rows in self.rows if (own := rows.filter(line=line)).height]


def view_statement(tables: Tables, through: date | None, max_accounts: int, max_rows: int) -> StatementView:
    statement = Statement.of(tables, through or find_last_day(tables))
    figures, before = statement.figures, find_period_before(tables.periods, statement.through)
    notes = []
    if figures.height > max_accounts:
        notes.append(f"The statement shows {max_accounts:,} of {figures.height:,} accounts, unexplained ones first.")
        figures = figures.sort(col("unexplained") == 0, maintain_order=True).head(max_accounts)
    figures = figures.with_row_index("line")

    def number(rows: pl.LazyFrame) -> pl.LazyFrame:
        numbers = figures.lazy().select("line", *statement.labels)
        return rows.join(numbers, on=statement.labels, nulls_equal=True, maintain_order="left")

    def limit(rows: pl.LazyFrame, what: str, *order: str) -> pl.DataFrame:
        """Keep the largest rows of each account, as many as fit."""
        count = rows.select(pl.len()).collect().item()
        if count > max_rows:
            notes.append(f"The statement lists the largest {max_rows:,} of {count:,} {what}. Its figures count all.")
            rows = rows.bottom_k(
                max_rows, by=[col("amount").abs().rank("ordinal", descending=True).over("line"), "line"]
            )
        return rows.sort("line", *order).collect()

    items, shown = number(_mark_brought_forward(statement, before)), []
    if tables.totals.rows() <= MAX_ROWS_TO_LIST_ABSORBED:
        shown.append(_show_absorbed(limit(number(list_absorbed(statement).lazy()), "differences", "date", *GROUP)))
    elif (figures["absorbed"] != 0).any():
        notes.append("The statement does not list what was absorbed in so many rows. `recon journal` does.")
    if before is not None:
        late = statement.tables.changes_since(before).lazy()
        shown.append(_show_late_changes(limit(number(late), "late changes", "date", "side", "row", "change")))
    lines = statement.spell_labels(_add_up_items(figures, items))
    return StatementView(
        heading=describe_period(tables, statement.through),
        lines=lines.with_columns(name=pl.Series(list(map(name_line, lines.to_dicts())), dtype=pl.String)),
        rows=[_show_items(limit(items, "items", "item", "date", "row")), *shown],
        doubts=list_doubts(statement) + _describe_later_changes(tables, statement.through),
        notes=notes,
    )


def _mark_brought_forward(statement: Statement, before: ClosedPeriod | None) -> pl.LazyFrame:
    """Return the items, marking those that the close before had or, without one, those of earlier months."""
    if before is None:
        return statement.items().with_columns(brought_forward=col("date") < statement.through.replace(day=1))
    items, same = statement.items(), ["side", "row", "amount", *statement.labels]
    earlier = Statement(statement.tables.at_close(before), before.through).items().select(same)
    earlier = earlier.cast(items.select(same).collect_schema()).with_columns(brought_forward=True)
    items = items.join(earlier, on=same, how="left", nulls_equal=True)
    return items.with_columns(col("brought_forward").fill_null(False))


def _show_items(items: pl.DataFrame) -> pl.DataFrame:
    matched_later = pl.format("Match #{}, with a later row", "match_id")
    return items.select(
        "line",
        Item=col("item").cast(pl.String).replace(_ITEM_NAMES),
        Date="date",
        Id=format_as_text("id", items.schema["id"]),
        Reference="reference",
        **({"Description": "description"} if "description" in items else {}),
        Amount="amount",
        Since=pl.when("brought_forward").then(pl.lit("Brought forward")).otherwise(pl.lit("This period")),
        Where=pl.coalesce(matched_later, pl.format("Case #{}, {}", "case_id", col("status").str.replace("_", " "))),
    )


def _show_absorbed(absorbed: pl.DataFrame) -> pl.DataFrame:
    return absorbed.select("line", Absorbed="description", Date="date", Account="account", Amount="amount")


def _show_late_changes(changes: pl.DataFrame) -> pl.DataFrame:
    verb = pl.when(change="added").then(pl.lit("Added to")).otherwise(pl.lit("Removed from"))
    return changes.select(
        "line",
        pl.format("{} the {}", verb, "side").alias("Changed after a close"),
        Date="date",
        Id=format_as_text("id", changes.schema["id"]),
        Reference="reference",
        Amount="amount",
    )


def name_line(line: Mapping[str, Any]) -> str:
    """Name an account by its scope and currency, as in "Main, EUR"."""
    scope = [f"no {name[3:]}" if value is None else value for name, value in line.items() if name.startswith("by ")]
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
    if tables.as_of is not None and tables.as_of < statement.through:
        yield f"The last run was as of {tables.as_of}, so the rows of the days after that may be missing."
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
            yield f"The {side} has no opening_balance, so its balance is only the sum of its rows."
        elif (accounts["account"] > 1).any():
            yield f'The {side} has several accounts that are added together here. Keep them apart with by = "account".'
    for line in statement.spell_labels(statement.figures).filter(col("unexplained") != 0).iter_rows(named=True):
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
