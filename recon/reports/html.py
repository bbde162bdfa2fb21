"""Writes the report as one HTML file that needs nothing else.

This module chooses and limits what is shown, and `templates/` holds the markup. Every value is escaped on its way into
a template. The cases travel as JSON, which `report.js` lists; the rest reads without scripts, as in a mail preview.
"""

import base64
import functools
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import polars as pl
from markupsafe import Markup
from polars import col

from recon.column_text import format_as_text
from recon.display import format_count, format_label, format_percent, format_value
from recon.reports.charts import Chart, Run, chart_durations, chart_new_exceptions
from recon.reports.overview import Overview
from recon.reports.wording import NOTE_MEANINGS, TYPE_MEANINGS, flatten_decisions
from recon.results.tables import Tables
from recon.schema import SET_ASIDE, SIDES
from recon.version import __version__

MAX_BYTES = 7_000_000  # As a mail's attachment the page grows by a third, and stays under 10 MB even so.
MAX_CASES = 25_000
MAX_ROWS_A_SIDE = 25
MAX_CHARACTERS = 200
MAX_FAILED_CONTROLS = 100
MAX_CURRENCIES = 200
MAX_REJECTED = 200
MAX_DECISIONS = 200
MAX_RUNS = 60
_LATEST_RUNS_LISTED = 7  # An earlier run is listed only if it failed or alerted.
_CURRENCIES_ABREAST = 3


@dataclass(frozen=True)
class _Table:
    """A plain table of values."""

    header: Sequence[str]
    rows: Sequence[Sequence[object]]

    @functools.cached_property
    def is_numeric(self) -> list[bool]:
        """Say of each column whether it holds numbers, which are set to the right."""
        positions = range(len(self.header))
        return [any(isinstance(row[position], int | Decimal) for row in self.rows) for position in positions]


@dataclass(frozen=True)
class _CaseTotals:
    """A table of open cases with a line for each type or age, and cases, amount and difference for each currency."""

    currencies: list[str | None]
    lines: dict[str, dict[str | None, tuple[Any, ...]]]
    total: dict[str | None, tuple[Any, ...]]


@dataclass(frozen=True)
class _RunHistory:
    charts: list[Chart]
    table: _Table


def write_page(overview: Overview, path: Path) -> list[str]:
    """Write the page, and return its notes on what it leaves out."""
    notes = list(overview.notes)
    context = _gather_sections(overview, notes) | _load_assets()
    template = _load_templates().get_template("report.html")

    # The cases get the room that the rest of the page leaves.
    without_cases = template.render(context, cases_json="", case_notes=[], notes=notes)
    cases = _encode_cases(overview, MAX_BYTES - len(without_cases.encode()))
    case_notes = _note_cases_left_out(cases, overview.cases.height)
    notes = [*case_notes, *notes]
    page = template.render(context, cases_json=_join_json(overview, cases), case_notes=case_notes, notes=notes)
    path.write_bytes(page.encode())
    return notes


@functools.cache
def _load_templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("recon.reports"),
        autoescape=True,
        # So `{{ amount }}` has its thousands marks, and a control character in a user's text is spelt out.
        finalize=lambda value: value if isinstance(value, Markup) else format_value(value),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(label=format_label, counted=format_count, percent_of=format_percent)
    templates.globals.update(TYPE_MEANINGS=TYPE_MEANINGS, MAX_CHARACTERS=MAX_CHARACTERS, version=__version__)
    return templates


def _load_assets() -> dict[str, object]:
    """Read the style and the script. The page's security policy lets only a script with this hash run."""
    folder = resources.files("recon.reports") / "templates"
    script = (folder / "report.js").read_text("utf-8")
    return {
        "style": Markup((folder / "report.css").read_text("utf-8")),
        "script": Markup(script),
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }


def _clip(text: pl.Expr) -> pl.Expr:
    return pl.when(text.str.len_chars() > MAX_CHARACTERS).then(text.str.head(MAX_CHARACTERS) + "…").otherwise(text)


# The sections. A function that takes `notes` adds to them what it leaves out.


def _gather_sections(overview: Overview, notes: list[str]) -> dict[str, object]:
    """Return what the templates show, by the names that they know it by. A section without content is left off."""
    tables, totals, proof = overview.tables, overview.tables.totals, overview.proof
    set_aside = {status: totals.rows(status) for status in SET_ASIDE if totals.rows(status)}
    if set_aside:
        listed = ", ".join(f"{rows:,} {format_label(status).lower()}" for status, rows in set_aside.items())
        notes.append(f"Only open cases are listed. The balance also has these rows: {listed}.")
    if proof.money.height > MAX_CURRENCIES:
        notes.append(f"Totals are shown for the {MAX_CURRENCIES} commonest of {proof.money.height:,} currencies.")
    money = proof.money.head(MAX_CURRENCIES)
    currencies = money["Currency"].to_list()
    return {
        "header_fields": overview.header_fields,
        "totals": totals,
        "set_aside": set_aside,
        "rows_by_rule": tables.rows_by_rule(),
        "proof": proof,
        "control_failure": overview.control_failure,
        "completeness": overview.completeness,
        "failed_controls": _tabulate_failed_controls(overview.controls, notes),
        "open_cases": overview.cases.height,
        "findings": overview.findings,
        "money": _tabulate_money(money),
        "rows_by_side": _tabulate_rows_by_side(proof.rows),
        "by_type": _tabulate_case_totals(overview.by_type, currencies),
        "by_age": [] if overview.by_age is None else _tabulate_case_totals(overview.by_age, currencies),
        "rejected": _tabulate_rejected(tables, totals.rows("rejected"), notes),
        "history": _gather_run_history(tables.runs, notes),
        "decisions": _tabulate_decisions(tables.decisions, notes),
    }


def _tabulate_failed_controls(controls: pl.DataFrame, notes: list[str]) -> _Table | None:
    failed = controls.filter(~col("holds"))
    if failed.height > MAX_FAILED_CONTROLS:
        notes.append(f"The first {MAX_FAILED_CONTROLS} of {failed.height:,} failed controls are listed.")
    shown = failed.head(MAX_FAILED_CONTROLS).select(
        col("side").cast(pl.String),
        _clip(col("origin")),
        "line",
        _clip(col("account")),
        _clip(col("currency")),
        col("kind").str.replace_all("_", " "),
        "stated",
        "found",
    )
    return _Table(list(map(format_label, shown.columns)), shown.rows()) if shown.height else None


def _tabulate_money(money: pl.DataFrame) -> _Table:
    has_currencies = money["Currency"].is_not_null().any()
    money = money.with_columns(_clip(col("Currency"))) if has_currencies else money.drop("Currency")
    return _Table(money.columns, money.rows())


def _tabulate_rows_by_side(rows: pl.DataFrame) -> _Table:
    """Turn the proof's table of rows on its side, so that it fits half of the page."""
    header = ["Outcome", *map(format_label, rows["Side"])]
    return _Table(header, [(column.name, *column) for column in rows.drop("Side")])


def _tabulate_case_totals(totals: pl.DataFrame, currencies: list[str | None]) -> list[_CaseTotals]:
    """Spread totals by type or age over tables of a few currencies each, in the order of `currencies`."""
    with_cases = set(totals["currency"])
    currencies = [currency for currency in currencies if currency in with_cases]
    figures, tables = col("cases", "size", "difference"), []
    for first in range(0, len(currencies), _CURRENCIES_ABREAST):
        abreast = currencies[first : first + _CURRENCIES_ABREAST]
        rows = totals.filter(col("currency").is_in(abreast, nulls_equal=True))
        lines: dict[str, dict[str | None, tuple[Any, ...]]] = {}
        for name, currency, *values in rows.select(pl.first(), "currency", figures).rows():
            lines.setdefault(name, {})[currency] = tuple(values)
        total = {row[0]: row[1:] for row in rows.group_by("currency").agg(figures.sum()).rows()}
        tables.append(_CaseTotals(abreast, lines, total))
    return tables


def _tabulate_rejected(tables: Tables, count: int, notes: list[str]) -> _Table | None:
    if not count:
        return None
    if count > MAX_REJECTED:
        notes.append(f"The first {MAX_REJECTED} of {count:,} rejected rows are listed.")
    columns = ["side", "row", "id", "reference", "column", "value", "reason"]
    return _tabulate_as_text(tables.table("rejected", columns).head(MAX_REJECTED).collect())


def _tabulate_decisions(decisions: pl.DataFrame | None, notes: list[str]) -> _Table | None:
    if decisions is None or decisions.is_empty():
        return None
    if decisions.height > MAX_DECISIONS:
        notes.append(f"The last {MAX_DECISIONS} of {decisions.height:,} decisions are listed.")
    latest_first = flatten_decisions(decisions.tail(MAX_DECISIONS).reverse())
    return _tabulate_as_text(latest_first.with_columns(col("at_utc").dt.strftime("%F %R")))


def _tabulate_as_text(rows: pl.DataFrame) -> _Table:
    text = rows.select(_clip(format_as_text(name, dtype)) for name, dtype in rows.schema.items())
    return _Table([format_label(name) for name in rows.columns], text.rows())


def _gather_run_history(log: pl.DataFrame | None, notes: list[str]) -> _RunHistory | None:
    finished = None if log is None else log.filter(col("status") != "running")
    if finished is None or finished.is_empty():
        return None
    if finished.height > MAX_RUNS:
        notes.append(f"The last {MAX_RUNS} of {finished.height:,} runs are shown.")
    runs = finished.tail(MAX_RUNS).to_dicts()
    lines = []
    for number, run in enumerate(reversed(runs)):
        trouble = _describe_trouble(run)
        if number < _LATEST_RUNS_LISTED or trouble:
            counts = [run[name] for name in ("rows_read", "exceptions_new", "exceptions_closed", "exceptions_open")]
            seconds = None if run["duration_s"] is None else Decimal(f"{run['duration_s']:.2f}")
            lines.append([str(run["run"]), run["as_of"], run["status"], *counts, seconds, trouble])
    header = ["Run", "As of", "Status", "Rows read", "New exceptions", "Closed", "Open", "Seconds", "Alerts"]
    return _RunHistory([chart_new_exceptions(runs), chart_durations(runs)], _Table(header, lines))


def _describe_trouble(run: Run) -> str:
    alerts = " ".join(alert["message"] for alert in run["alerts"])
    return (alerts or run["error"] or "")[:500]


# The list of cases.


def _encode_cases(overview: Overview, max_bytes: int) -> pl.DataFrame:
    """Choose the cases that fit the page, and give each its `json`. They are returned with the largest first.

    Types and currencies take turns, so that a currency of large numbers cannot crowd the others out. With room for
    three of these cases, all of one type, those of 900 JPY, 5 EUR and 800 JPY are listed:

        size   currency   rank   turn
        900    JPY        0      0
        800    JPY        1      1
        700    JPY        2      2
        5      EUR        3      0
    """
    ranked = overview.cases.with_row_index("rank")
    ranked = ranked.with_columns(turn=pl.int_range(pl.len()).over("case_type", "currency"))
    cases = ranked.bottom_k(MAX_CASES, by=["turn", "rank"]).sort("turn", "rank")
    rows = _collect_case_rows(overview.tables, cases["case_id"])
    for side in SIDES:
        listed = (
            rows.filter(side=side)
            .group_by("case_id")
            .agg(col("values").alias(side), col("count").first().alias(f"{side}_count"))
        )
        cases = cases.join(listed, on="case_id", how="left", maintain_order="left")

    case = pl.struct(
        col("case_id", "size", "difference").cast(pl.String),  # JavaScript's numbers would round them.
        "case_type",
        _clip(col("currency")),
        col("source", "target", "source_count", "target_count"),
        pl.selectors.by_name("age_days", require_all=False),
    )
    cases = cases.with_columns(json=case.struct.json_encode().str.replace_all("<", r"\u003c", literal=True))
    bytes_so_far = (col("json").str.len_bytes().cast(pl.Int64) + 1).cum_sum()
    return cases.filter(bytes_so_far <= max_bytes).sort("rank")


def _collect_case_rows(tables: Tables, case_ids: pl.Series) -> pl.DataFrame:
    """Read the first rows of each case's sides, as `values` in text, with the `count` of all rows on that side."""
    # `asRow` in report.js reads the values in this order.
    fields = ["id", "reference", "date", "amount", "currency", "note", *tables.by, *tables.description_column]
    rows = tables.cases(["case_id", "side", "row", *fields])
    rows = rows.filter(col("case_id").is_in(case_ids.implode())).sort("case_id", "side", "row")
    rows = rows.with_columns(recon_count=pl.len().over("case_id", "side"))
    rows = rows.filter(pl.int_range(pl.len()).over("case_id", "side") < MAX_ROWS_A_SIDE)
    schema = rows.collect_schema()
    values = pl.concat_list(_clip(format_as_text(name, schema[name])) for name in fields)
    return rows.select("case_id", "side", count="recon_count", values=values).collect()


def _join_json(overview: Overview, cases: pl.DataFrame) -> Markup:
    """Put together what the script reads. No `<` is left in it, so no text can end the element that holds it."""
    about = {
        "meanings": TYPE_MEANINGS,
        "notes": NOTE_MEANINGS,
        "by": overview.tables.by,
        "total": overview.cases.height,
    }
    members = json.dumps(about).replace("<", r"\u003c").removeprefix("{").removesuffix("}")
    return Markup(f'{{{members}, "cases": [{",".join(cases["json"])}]}}')


def _note_cases_left_out(listed: pl.DataFrame, total: int) -> list[str]:
    notes = []
    if listed.height < total:
        notes.append(
            f"{listed.height:,} of {total:,} cases are listed: the largest of each type and currency. The other "
            f"{total - listed.height:,} are in the totals, the Excel report and the exceptions table."
        )
    long = listed.filter(pl.max_horizontal("source_count", "target_count") > MAX_ROWS_A_SIDE).height
    if long:
        notes.append(f"In {long:,} of the cases listed, only the first {MAX_ROWS_A_SIDE} rows of a side are shown.")
    if listed["json"].str.contains('…"', literal=True).any():
        notes.append(f"Text longer than {MAX_CHARACTERS} characters is cut, and ends in “…”.")
    return notes
