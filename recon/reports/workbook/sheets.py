"""What goes on each sheet."""

from pathlib import Path

import polars as pl

from recon.display import format_count, format_label, format_percent
from recon.errors import ReconError
from recon.reports.overview import Overview
from recon.reports.subjects.store import OfStore, as_listed
from recon.reports.workbook import xlsx
from recon.reports.workbook.xlsx import Block, Workbook
from recon.schema import SET_ASIDE

MOST_EXCEPTIONS = 10_000_000

_FIRST_COLUMNS = ("case_id", "case_type", "side", "id", "reference", "date", "currency", "amount", "difference")
_ALTERED = {
    "digits": f"Numbers written as text, since Excel would round them to {xlsx.MOST_DIGITS} digits",
    "dates": "Dates written as text, since Excel's calendar does not have them",
    "text": f"Texts cut at Excel's {xlsx.MOST_CHARACTERS:,} characters, and marked [cut]",
}


def write_workbook(overview: Overview, path: Path) -> list[str]:
    """Returns the notes: what Excel cannot hold as it is."""
    subject, outcomes = overview.subject, overview.outcomes
    if (rows := outcomes.rows - outcomes.matched) > MOST_EXCEPTIONS:
        raise ReconError(
            f"{rows:,} unmatched and rejected rows are more than the {MOST_EXCEPTIONS:,} that a workbook takes. "
            "Write an .html report, or query the Parquet tables."
        )
    tables = {"Exceptions": _exceptions(overview), "Rejected": subject.table("rejected").collect()}
    if subject.has_statuses:
        partners = subject.pending_partners.lazy()  # These are listed with their open cases.
        aside = subject.exceptions(statuses=SET_ASIDE).join(partners, on=["side", "row"], how="anti")
        aside = aside.sort("status", "case_id", "side", "row")
        tables["Pending and closed"] = aside.select(_first("status", *_FIRST_COLUMNS)).collect()
    if isinstance(subject, OfStore):
        tables |= _of_store(subject)
    tables["Outcomes"] = subject.summary
    notes, per_sheet = [], xlsx.MOST_ROWS - 1
    with Workbook(path, subject.scale) as book:
        for name, table in tables.items():
            parts = list(table.iter_slices(per_sheet)) or [table]
            for number, part in enumerate(parts, 1):
                book.add_table(f"{name} {number}" if number > 1 else name, part)
            if len(parts) > 1:
                notes.append(f"{name}: {table.height:,} rows do not fit one sheet, and go on over {len(parts)}.")
        blocks = _summary(overview)
        for block in blocks:
            book.count_altered(block.rows)
        notes += [f"{_ALTERED[kind]}: {count:,}." for kind, count in book.altered.items() if count]
        book.add_front_sheet("Summary", [_lines("Reconciliation report", [*_headlines(overview), *notes]), *blocks])
    return notes


def _exceptions(overview: Overview) -> pl.DataFrame:
    """The largest case first, with each case's rows together."""
    ranks = overview.cases.lazy().select("case_id").with_row_index("recon_rank")
    rows = overview.subject.cases().join(ranks, on="case_id").sort("recon_rank", "side", "row")
    return rows.select(_first(*_FIRST_COLUMNS)).drop("recon_rank").collect()


def _first(*columns: str) -> list[pl.Expr]:
    return [pl.col(columns), pl.exclude(columns)]


def _of_store(subject: OfStore) -> dict[str, pl.DataFrame]:
    runs = subject.store.runs.select(
        *("run", "as_of", "status", pl.col("started_at").dt.replace_time_zone(None).alias("started_utc")),
        *("duration_s", "max_duration_s", pl.selectors.starts_with("rows_"), "exceptions_new", "exceptions_threshold"),
        *("exceptions_closed", "exceptions_open", "cases_open", "error"),
        pl.col("alerts").list.eval(pl.element().struct.field("message")).list.join(" "),
    )
    return {
        "Decisions": as_listed(subject.store.decisions.collect()),
        "Runs": runs.collect(),
    }


def _headlines(overview: Overview) -> list[str]:
    outcomes = overview.outcomes
    return [
        *(f"{name}: {text}" for name, text in overview.particulars.items()),
        overview.balance.failure or "The proof holds: every row and every difference is accounted for.",
        f"{format_percent(outcomes.matched, outcomes.rows)} of {format_count(outcomes.rows, 'row')} matched; "
        f"{format_count(overview.cases.height, 'open case')}; {format_count(outcomes.rejected, 'rejected row')}.",
    ]


def _summary(overview: Overview) -> list[Block]:
    outcomes, balance = overview.outcomes, overview.balance
    causes = [line for finding in overview.findings for line in (finding["message"], finding["setting"]) if line]
    rules = pl.DataFrame(list(outcomes.by_rule.items()), {"Rule": pl.String, "Rows": pl.Int64}, orient="row")
    cases = {"Open cases by type and currency": overview.by_type, "Ageing": overview.by_age}
    return [
        *([_lines("Likely causes", causes)] if causes else []),
        Block(balance.money, "Money"),
        Block(balance.rows, "Rows"),
        Block(rules.with_columns(Share=pl.col("Rows") / max(outcomes.rows, 1)), "Match rate by rule", has_shares=True),
        *(Block(rows.drop("size").rename(format_label), title) for title, rows in cases.items() if rows is not None),
    ]


def _lines(title: str, lines: list[str]) -> Block:
    return Block(pl.DataFrame({"text": lines}), title, has_header=False)
