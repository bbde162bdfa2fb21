"""A flow's report: where the money stands, for how long, and which cases hold it up.

Each leg's own report is written beside it: `report.html` comes with `report-captured.html` and so on.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import polars as pl
from polars import col

from recon.column_text import format_as_text
from recon.flows.route import Route
from recon.flows.tables import FlowTables
from recon.flows.wording import describe_place
from recon.paths import Location, check_apart
from recon.reports.findings import Finding
from recon.reports.overview import AGE_BANDS, band_ages
from recon.reports.page_text import show_identifier
from recon.reports.report import Report, check_report_path, is_workbook, publish_report, write_report
from recon.schema import DECIDED, SIDES

MAX_CASES_ON_PAGE = 500
MAX_ROWS_A_CASE_ON_PAGE = 50
MAX_LINES_ON_PAGE = 500  # In the table of stages, and in that of ages.
MAX_CHARACTERS = 80
MAX_ROWS_IN_WORKBOOK = 1_000_000  # This is what fits one sheet.

_CASE = ("stopped_at", "case_id", "currency")


@dataclass(frozen=True)
class _Figures:
    """All amounts are those of the first feed's rows."""

    stages: pl.DataFrame
    ages: pl.DataFrame  # For each leg and currency, the undecided money in each band of age.
    cases: pl.DataFrame  # The open and pending cases that hold money up, the largest first.
    held: pl.DataFrame  # The rows of the trace that are in those cases, in the same order.

    @classmethod
    def gather(cls, tables: FlowTables) -> "_Figures":
        standing = tables.standing.filter(~col("status").is_in(DECIDED)).collect()
        held = standing.drop_nulls("case_id")
        in_order = col("stopped_at").cast(pl.Enum(tables.route.legs))
        ages = standing.group_by("stopped_at", "currency").agg(
            col("amount").filter(band_ages(col("days")) == band).sum().alias(band) for band in AGE_BANDS
        )
        cases = held.group_by(_CASE).agg(
            col("case_type").first(), col("status").min(), col("days").max(), rows=pl.len(), amount=col("amount").sum()
        )
        cases = cases.sort(col("amount").abs(), "case_id", descending=[True, False])
        ranks = cases.select(_CASE).with_row_index("rank")
        held = held.join(ranks, on=_CASE, nulls_equal=True).sort("rank", "date", "row")
        return cls(tables.stages, ages.sort(in_order, "currency"), cases, held)


def name_leg_reports(path: Location, route: Route) -> dict[str, Path]:
    file = check_report_path(path)
    return {name: file.with_stem(f"{file.stem}-{name}") for name in route.legs}


def write_flow_report(
    tables: FlowTables, path: Location, findings: Mapping[str, Sequence[Finding] | None] | None = None
) -> Report:
    """Write a page or a workbook, as `path` ends. A job that has diagnosed the legs passes their `findings`."""
    file = check_report_path(path)
    check_apart([str(file)], [it for leg in tables.legs.values() for side in SIDES for it in leg.feed(side).workbooks])
    paths = name_leg_reports(file, tables.route)
    legs = {name: write_report(leg, paths[name], (findings or {}).get(name)) for name, leg in tables.legs.items()}

    def find_first(failure: str) -> str | None:
        return next((f"Leg {name}: {getattr(it, failure)}" for name, it in legs.items() if getattr(it, failure)), None)

    report = Report(file, find_first("proof_failure"), [], find_first("control_failure"))
    figures = _Figures.gather(tables)
    write = _write_workbook if is_workbook(file) else _write_page
    notes = publish_report(file, lambda draft: write(tables, figures, report, legs, draft))
    return dataclasses.replace(report, notes=[*notes, *(f"Leg {name} is in {it.path}" for name, it in legs.items())])


def _list_legs(tables: FlowTables, reports: Mapping[str, Report]) -> pl.DataFrame:
    lines = [
        {
            "leg": name,
            "source": tables.route.feeds[number],
            "target": tables.route.feeds[number + 1],
            **{f"{status}_rows": leg.totals.rows(status) for status in ("matched", "open", "pending", "rejected")},
            "report": reports[name].path.name,
        }
        for number, (name, leg) in enumerate(tables.legs.items())
    ]
    return pl.DataFrame(lines)


def _write_workbook(
    tables: FlowTables, figures: _Figures, report: Report, legs: Mapping[str, Report], path: Path
) -> list[str]:
    from recon.reports.sheets import Block, SheetWriter, describe_altered, open_workbook

    notes = []
    if figures.held.height > MAX_ROWS_IN_WORKBOOK:
        notes.append(f"The first {MAX_ROWS_IN_WORKBOOK:,} of {figures.held.height:,} rows that are held up are listed.")
    failures = list(filter(None, [report.proof_failure, report.control_failure]))
    sheets = {
        **({"Failures": pl.DataFrame({"failure": failures})} if failures else {}),
        "Stages": figures.stages,
        "Ageing": figures.ages,
        "Legs": _list_legs(tables, legs),
        "Cases": figures.cases.head(MAX_ROWS_IN_WORKBOOK),
        "Held up": figures.held.drop("rank", "row").head(MAX_ROWS_IN_WORKBOOK),
    }
    with open_workbook(path) as book:
        writer = SheetWriter(book, tables.first_leg.scale)
        for name, rows in sheets.items():
            writer.add_table_sheet(name, Block(rows))
    return notes + describe_altered(writer.altered)


def _write_page(
    tables: FlowTables, figures: _Figures, report: Report, legs: Mapping[str, Report], path: Path
) -> list[str]:
    from recon.reports.html import make_templates

    listed = {"cases": (figures.cases, MAX_CASES_ON_PAGE), "stages": (figures.stages, MAX_LINES_ON_PAGE)}
    notes = [f"{most} of {it.height:,} {name} are listed." for name, (it, most) in listed.items() if it.height > most]
    # Currencies take turns, so that one of large numbers cannot crowd the others out.
    cases = figures.cases.with_row_index("rank").with_columns(turn=pl.int_range(pl.len()).over("currency"))
    cases = cases.bottom_k(MAX_CASES_ON_PAGE, by=["turn", "rank"]).sort("rank")
    texts = [format_as_text(name, figures.held.schema[name]).str.head(MAX_CHARACTERS) for name in ("id", "reference")]
    held = figures.held.join(cases, on="rank", how="semi", maintain_order="left")
    held = held.group_by("rank").agg(held=pl.struct(*texts, "amount").head(MAX_ROWS_A_CASE_ON_PAGE))
    share = col("amount").cast(pl.Float64).abs()
    stages = figures.stages.with_columns(
        percent=(100 * share / share.sum().over("currency")).fill_nan(0).cast(pl.Int64)
    )

    templates = make_templates("recon.flows")
    templates.filters.update(
        place=describe_place, identifier=show_identifier, link=lambda name: quote(name, errors="replace")
    )
    page = templates.get_template("flow.html").render(
        route=tables.route,
        day=tables.day,
        failures=list(filter(None, [report.proof_failure, report.control_failure])),
        stages=stages.head(MAX_LINES_ON_PAGE).to_dicts(),
        bands=list(AGE_BANDS),
        ages=figures.ages.head(MAX_LINES_ON_PAGE).to_dicts(),
        legs=_list_legs(tables, legs).to_dicts(),
        cases=cases.join(held, on="rank", how="left", maintain_order="left").to_dicts(),
        notes=notes,
    )
    path.write_bytes(page.encode())
    return notes
