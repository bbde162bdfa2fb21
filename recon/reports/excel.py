"""Writes the report as an Excel workbook: which sheets it has, and what is on each."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl
from polars import col

from recon.display import format_count, format_label, format_percent
from recon.errors import ReconError
from recon.parallel import start_threads
from recon.reports.case_sheet import HOW_TO_DECIDE, lay_out_cases
from recon.reports.overview import Overview
from recon.reports.sheets import Block, SheetWriter, count_altered, describe_altered, open_workbook
from recon.reports.statement_sheet import lay_out_statement
from recon.reports.wording import flatten_decisions
from recon.schema import SET_ASIDE, UNMATCHED
from recon.store.decisions import case_sheet
from recon.store.tables import StoreTables

MAX_EXCEPTIONS = 10_000_000
MAX_SHEET_ROWS = 1_048_576  # This limit is Excel's own.

_FIRST_COLUMNS = ("case_id", "case_type", "side", "id", "reference", "date", "currency", "amount", "difference")


def write_workbook(overview: Overview, path: Path) -> list[str]:
    """Write the workbook, and return its notes on what it leaves out or holds differently."""
    rows_to_list = overview.tables.totals.rows(*UNMATCHED, "rejected")
    if rows_to_list > MAX_EXCEPTIONS:
        raise ReconError(
            f"{rows_to_list:,} unmatched and rejected rows are more than the {MAX_EXCEPTIONS:,} that a workbook takes. "
            "Write an .html report, or query the Parquet tables."
        )
    notes = list(overview.notes)
    with open_workbook(path) as book:
        writer = SheetWriter(book, overview.tables.scale)
        summary = writer.add_sheet("Summary")  # It stands first, but is filled last, since it speaks of the others.
        with start_threads(1) as pool:
            cases = None
            if isinstance(overview.tables, StoreTables):  # Partners are searched for while other sheets are written.
                writer.add_sheet(case_sheet.NAME)
                cases = pool.submit(lay_out_cases, overview.tables, overview.cases["case_id"], overview.through, notes)
            for name, table in _collect_tables(overview):
                _add_sheets(writer, name, Block(table), notes)
            if cases is not None:
                _add_sheets(writer, case_sheet.NAME, cases.result(), notes)
        if overview.has_statement:
            writer.write_blocks(writer.add_sheet("Statement"), lay_out_statement(overview, notes))
        blocks = _list_summary_blocks(overview)
        notes += describe_altered(writer.altered + count_altered(blocks))
        headlines = Block.of_lines("Reconciliation report", [*_list_headlines(overview), *notes])
        writer.write_blocks(summary, [headlines, *blocks])
    return notes


def _add_sheets(writer: SheetWriter, name: str, table: Block, notes: list[str]) -> None:
    parts = list(table.rows.iter_slices(MAX_SHEET_ROWS - 1)) or [table.rows]
    for number, part in enumerate(parts, 1):
        writer.add_table_sheet(name if number == 1 else f"{name} {number}", replace(table, rows=part))
    if len(parts) > 1:
        notes.append(f"{name}: {table.rows.height:,} rows do not fit one sheet, and go on over {len(parts)}.")


def _collect_tables(overview: Overview) -> Iterator[tuple[str, pl.DataFrame]]:
    """Yield the name and rows of each sheet that is only to be read, after the Summary."""
    tables = overview.tables
    ranks = overview.cases.lazy().select("case_id").with_row_index("recon_rank")
    largest_first = tables.cases().join(ranks, on="case_id").sort("recon_rank", "side", "row").drop("recon_rank")
    yield "Exceptions", _put_first(largest_first, _FIRST_COLUMNS).collect()
    yield "Rejected", tables.table("rejected").collect()
    if tables.has_statuses:
        partners = tables.pending_partners.lazy()  # These are listed with their open cases.
        rows = tables.exceptions(statuses=SET_ASIDE).join(partners, on=["side", "row"], how="anti")
        rows = rows.sort("status", "case_id", "side", "row")
        yield "Pending and closed", _put_first(rows, ["status", *_FIRST_COLUMNS]).collect()
    if tables.runs is not None and tables.decisions is not None:
        yield "Decisions", flatten_decisions(tables.decisions)
        yield "Runs", _flatten_runs(tables.runs.lazy()).collect()
    yield "Outcomes", tables.summary


def _put_first(rows: pl.LazyFrame, columns: Sequence[str]) -> pl.LazyFrame:
    return rows.select(col(columns), pl.exclude(columns))


def _flatten_runs(runs: pl.LazyFrame) -> pl.LazyFrame:
    return runs.select(
        col("run", "as_of", "status"),
        col("started_at").dt.replace_time_zone(None).alias("started_utc"),
        col("duration_s", "max_duration_s"),
        pl.selectors.starts_with("rows_"),
        col("exceptions_new", "exceptions_threshold", "exceptions_closed", "exceptions_open", "cases_open", "error"),
        col("alerts").list.eval(pl.element().struct.field("message")).list.join(" "),
    )


def _list_headlines(overview: Overview) -> list[str]:
    totals = overview.tables.totals
    return [
        *filter(None, [overview.control_failure]),
        *(f"{name}: {text}" for name, text in overview.header_fields.items()),
        overview.proof.failure or "The proof holds: every row and every difference is accounted for.",
        f"Complete: {overview.completeness}. Reconciled: {'yes' if overview.is_reconciled else 'no'}.",
        f"{format_percent(totals.rows('matched'), totals.rows())} of {format_count(totals.rows(), 'row')} matched; "
        f"{format_count(overview.cases.height, 'open case')}; {format_count(totals.rows('rejected'), 'rejected row')}.",
    ]


def _list_summary_blocks(overview: Overview) -> list[Block]:
    blocks = []
    if overview.findings:
        lines = [line for finding in overview.findings for line in (finding["message"], finding["setting"]) if line]
        blocks.append(Block.of_lines("Likely causes", lines))
    blocks += [Block(overview.proof.money, "Money"), Block(overview.proof.rows, "Rows")]

    rules = pl.DataFrame(
        list(overview.tables.rows_by_rule().items()), {"Rule": pl.String, "Rows": pl.Int64}, orient="row"
    )
    rules = rules.with_columns(Share=col("Rows") / max(overview.tables.totals.rows(), 1))
    blocks.append(Block(rules, "Match rate by rule", has_percentages=True))

    for title, totals in (("Open cases by type and currency", overview.by_type), ("Ageing", overview.by_age)):
        if totals is not None:
            blocks.append(Block(totals.drop("size").rename(format_label), title))
    if isinstance(overview.tables, StoreTables):
        blocks.append(Block.of_lines("Working the cases", HOW_TO_DECIDE))
    return blocks
