"""The workbook's sheet for the reconciliation statement. Each account has its figures, and then their rows."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from recon.reports.overview import Overview
from recon.reports.sheets import Block
from recon.reports.statement import BANK_STEPS, BOOKS_STEPS, view_statement
from recon.schema import money

MAX_ACCOUNTS = 1_000
MAX_ROWS = 100_000  # Of each kind. All of it fits one sheet.


def lay_out_statement(overview: Overview, notes: list[str]) -> list[Block]:
    view = view_statement(overview.tables, overview.through, MAX_ACCOUNTS, MAX_ROWS)
    notes += view.notes
    blocks = [Block.of_lines("Reconciliation statement", [view.heading, *view.doubts, *view.notes])]
    for line in view.lines.iter_rows(named=True):
        blocks.append(Block(_list_figures(line, overview.tables.scale), line["name"]))
        blocks += map(Block, view.rows_of(line["line"]))
    return blocks


def _list_figures(line: Mapping[str, Any], scale: int) -> pl.DataFrame:
    steps = [
        *BANK_STEPS,
        ("adjusted_target", "Adjusted bank balance"),
        *BOOKS_STEPS,
        ("adjusted_source", "Adjusted book balance"),
        ("unexplained", "Unexplained"),
    ]
    rows = [(label, line[name], line.get(f"{name}_brought_forward"), line.get(f"{name}_rows")) for name, label in steps]
    columns = {"Figure": pl.String(), "Amount": money(scale), "Brought forward": money(scale), "Rows": pl.Int64()}
    return pl.DataFrame(rows, columns, orient="row")
