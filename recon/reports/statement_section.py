"""The page's section for the reconciliation statement, which `templates/statement.html` shows."""

import polars as pl

from recon.column_text import format_as_text
from recon.reports.overview import Overview
from recon.reports.page_sections import Table
from recon.reports.page_text import clip
from recon.reports.statement import BANK_STEPS, BOOKS_STEPS, view_statement

MAX_ACCOUNTS = 50
MAX_ROWS = 200


def gather_statement(overview: Overview, notes: list[str]) -> dict[str, object] | None:
    if not overview.has_statement:
        return None
    view = view_statement(overview.tables, overview.through, MAX_ACCOUNTS, MAX_ROWS)
    notes += view.notes
    accounts = [
        {"figures": figures, "tables": list(map(_tabulate, view.rows_of(figures["line"])))}
        for figures in view.lines.with_columns(clip(pl.col("name"))).to_dicts()
    ]
    steps = {"bank_steps": BANK_STEPS, "books_steps": BOOKS_STEPS}
    return {"heading": view.heading, "doubts": view.doubts, "accounts": accounts, **steps}


def _tabulate(rows: pl.DataFrame) -> Table:
    """A day is given as text, since Python's calendar may not have it."""
    texts = [clip(format_as_text(name, dtype)) for name, dtype in rows.schema.items() if not dtype.is_decimal()]
    return Table.of(rows.with_columns(texts), ["Date"])
