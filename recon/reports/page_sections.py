"""Chooses and limits the page's figures and tables. A function that takes `notes` adds to them what it leaves out."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import polars as pl
from polars import col

from recon.column_text import format_as_text
from recon.display import format_label
from recon.reports.charts import Chart, Run, chart_durations, chart_new_exceptions
from recon.reports.overview import Overview, add_up_by_currency, name_age_column
from recon.reports.page_text import MAX_REASON_CHARACTERS, clip, show_identifier
from recon.reports.wording import ACTION_WORDS, CONTROL_WORDS, RULE_WORDS, put_in_words
from recon.results.tables import Tables
from recon.schema import SET_ASIDE, SIDES

MAX_FAILED_CONTROLS = 100
MAX_CURRENCIES = 200
MAX_REJECTED = 200
MAX_DECISIONS = 200
MAX_RUNS = 60
_LATEST_RUNS_LISTED = 7  # An earlier run is listed only if it failed or alerted.
_LONG_AMOUNT = 10**8  # Totals stand three currencies abreast, or two where one is this large.


@dataclass(frozen=True)
class Table:
    """A plain table of values, for the macro `table`."""

    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    unbroken: Sequence[str] = ()  # These columns hold short text that must not wrap, such as dates.

    @classmethod
    def of(cls, rows: pl.DataFrame, unbroken: Sequence[str] = ()) -> "Table":
        return cls(rows.columns, rows.rows(), unbroken)

    @functools.cached_property
    def styles(self) -> list[str]:
        """Give each column its CSS class. Numbers are set to the right."""
        styles = []
        for position, name in enumerate(self.header):
            is_numeric = any(isinstance(row[position], int | Decimal) for row in self.rows)
            styles.append("number" if is_numeric else "unbroken" if name in self.unbroken else "text")
        return styles


@dataclass(frozen=True)
class _CaseTotals:
    """A table of open cases with a line for each type or age, and cases, amount and difference for each currency."""

    currencies: list[str | None]
    lines: dict[str, dict[str | None, tuple[Any, ...]]]
    total: dict[str | None, tuple[Any, ...]]


@dataclass(frozen=True)
class _RunHistory:
    charts: list[Chart]
    table: Table


def gather_sections(overview: Overview, notes: list[str]) -> dict[str, object]:
    """Return what the templates show, by the names that they know it by. A section without content is left off."""
    tables, totals, proof = overview.tables, overview.tables.totals, overview.proof
    if proof.money.height > MAX_CURRENCIES:
        notes.append(f"Totals are shown for the {MAX_CURRENCIES} commonest of {proof.money.height:,} currencies.")
    money = proof.money.head(MAX_CURRENCIES)
    currencies = money["Currency"].to_list()
    return {
        "header_fields": overview.header_fields,
        "scopes": tables.by,
        "totals": totals,
        "set_aside": {status: totals.rows(status) for status in SET_ASIDE if totals.rows(status)},
        "rows_by_rule": [(put_in_words(name, RULE_WORDS), name, rows) for name, rows in tables.rows_by_rule().items()],
        "proof": proof,
        "is_reconciled": overview.is_reconciled,
        "control_failure": overview.control_failure,
        "completeness": overview.completeness,
        "failed_controls": _tabulate_failed_controls(overview.controls, notes),
        "open_cases": overview.cases.height,
        "open_money": _tabulate_open_money(overview, currencies),
        "has_mixed_cases": overview.case_parts.height > overview.cases.height,
        "findings": overview.findings,
        "money": _tabulate_by_currency(money),
        "rows_by_side": _tabulate_rows_by_side(proof.rows),
        "by_type": _tabulate_case_totals(overview.by_type, currencies),
        "by_age": [] if overview.by_age is None else _tabulate_case_totals(overview.by_age, currencies),
        "ages_from_date": name_age_column(tables) == "days_outstanding",
        "rejected": _tabulate_rejected(tables, totals.rows("rejected"), notes),
        "history": _gather_run_history(tables.runs, notes),
        "decisions": _tabulate_decisions(tables.decisions, notes),
    }


def _tabulate_open_money(overview: Overview, currencies: list[str | None]) -> Table | None:
    """Show what is open on each side. Money in and money out stand apart, so that nothing cancels out."""
    figures = ["source", "target", "source_gross", "target_gross"]
    parts = [overview.case_parts.select("currency", *figures, Status=pl.lit("Open"))]
    if overview.tables.totals.rows("pending"):
        rows = overview.tables.exceptions(["case_id", "currency", "side", "amount"], ["pending"])
        rows = rows.join(overview.cases.lazy(), on="case_id", how="anti")
        parts.append(
            add_up_by_currency(rows, "case_id").select("currency", *figures, Status=pl.lit("Pending")).collect()
        )
    totals = pl.concat(parts).group_by("Status", "currency").agg(col(figures).sum(), Cases=pl.len())
    order = pl.DataFrame({"currency": currencies}, {"currency": pl.String})
    totals = order.join(totals, on="currency", nulls_equal=True, maintain_order="left")
    totals = totals.sort("Status", maintain_order=True)
    if totals.is_empty():
        return None

    has_money_out = any((totals[side] != totals[f"{side}_gross"]).any() for side in SIDES)
    shown = {}
    for side in SIDES:
        net, gross = col(side), col(f"{side}_gross")
        if has_money_out:
            shown[f"{format_label(side)}, money in"] = (net + gross) / 2
            shown[f"{format_label(side)}, money out"] = (net - gross) / 2
        else:
            shown[f"Unmatched in {side}"] = net
    status = ["Status"] if (totals["Status"] == "Pending").any() else []
    return _tabulate_by_currency(totals.select(col("currency").alias("Currency"), *status, "Cases", **shown))


def _tabulate_failed_controls(controls: pl.DataFrame, notes: list[str]) -> Table | None:
    failed = controls.filter(~col("holds"))
    if failed.height > MAX_FAILED_CONTROLS:
        notes.append(f"The first {MAX_FAILED_CONTROLS} of {failed.height:,} failed controls are listed.")
    shown = failed.head(MAX_FAILED_CONTROLS).select(
        Side=col("side").cast(pl.String).str.to_titlecase(),
        Origin=clip(col("origin")),
        Line="line",
        Account=clip(col("account")),
        Currency=clip(col("currency")),
        Control=col("kind").replace({kind: put_in_words(kind, CONTROL_WORDS) for kind in set(failed["kind"])}),
        Stated="stated",
        Found="found",
    )
    return Table.of(shown, ["Side"]) if shown.height else None


def _tabulate_by_currency(money: pl.DataFrame) -> Table:
    has_currencies = money["Currency"].is_not_null().any()
    return Table.of(money.with_columns(clip(col("Currency"))) if has_currencies else money.drop("Currency"))


def _tabulate_rows_by_side(rows: pl.DataFrame) -> Table:
    """Turn the proof's table of rows on its side, so that it fits half of the page."""
    header = ["Outcome", *(f"{format_label(side)} rows" for side in rows["Side"])]
    return Table(header, [(column.name, *column) for column in rows.drop("Side")])


def _tabulate_case_totals(totals: pl.DataFrame, currencies: list[str | None]) -> list[_CaseTotals]:
    """Spread totals by type or age over tables of a few currencies each, in the order of `currencies`."""
    with_cases = set(totals["currency"])
    currencies = [currency for currency in currencies if currency in with_cases]
    figures, tables = col("cases", "size", "difference"), []
    step = 2 if (totals["size"] >= _LONG_AMOUNT).any() else 3
    for first in range(0, len(currencies), step):
        abreast = currencies[first : first + step]
        rows = totals.filter(col("currency").is_in(abreast, nulls_equal=True))
        lines: dict[str, dict[str | None, tuple[Any, ...]]] = {}
        for name, currency, *values in rows.select(pl.first(), "currency", figures).rows():
            lines.setdefault(name, {})[currency] = tuple(values)
        total = {row[0]: row[1:] for row in rows.group_by("currency").agg(figures.sum()).rows()}
        tables.append(_CaseTotals(abreast, lines, total))
    return tables


def _tabulate_rejected(tables: Tables, count: int, notes: list[str]) -> Table | None:
    if not count:
        return None
    if count > MAX_REJECTED:
        notes.append(f"The table of rejected rows has the first {MAX_REJECTED} of {count:,} rejected rows.")
    columns = ["side", "row", "id", "reference", "column", "value", "reason"]
    rows = tables.table("rejected", columns).head(MAX_REJECTED).collect()
    text = rows.select(clip(format_as_text(name, dtype)) for name, dtype in rows.schema.items())
    lines = [
        (format_label(side), *(value and show_identifier(value) for value in values), reason)
        for side, *values, reason in text.rows()
    ]
    return Table([format_label(name) for name in columns], lines, ["Side", "Row"])


def _tabulate_decisions(decisions: pl.DataFrame | None, notes: list[str]) -> Table | None:
    if decisions is None or decisions.is_empty():
        return None
    if decisions.height > MAX_DECISIONS:
        notes.append(f"The last {MAX_DECISIONS} of {decisions.height:,} decisions are listed.")
    latest = decisions.tail(MAX_DECISIONS).reverse()
    if (latest["why"].str.len_chars() > MAX_REASON_CHARACTERS).any():
        notes.append(f"A reason longer than {MAX_REASON_CHARACTERS:,} characters is cut, and ends in “…”.")
    action = col("action").replace({name: put_in_words(name, ACTION_WORDS) for name in set(latest["action"])})
    subject = pl.coalesce(pl.format("match #{}", "match_id"), pl.format("case #{}", "case_id"))
    ids = "Ids: " + clip(pl.concat_list(*SIDES).list.join(", "))
    account = "Account: " + clip(col("account"))
    shown = latest.select(
        col("decision").cast(pl.String).alias("No."),
        col("at").dt.strftime("%F %R").alias("When (UTC)"),
        Decision=pl.concat_str(action, subject, separator="\n", ignore_nulls=True),
        By=clip(col("who")),
        Reference=pl.concat_str(clip(col("references")), ids, separator="\n", ignore_nulls=True),
        Currency=clip(col("currency")),
        Source="source_amount",
        Target="target_amount",
        Difference="difference",
        Reason=pl.concat_str(clip(col("why"), MAX_REASON_CHARACTERS), account, separator="\n", ignore_nulls=True),
    )
    return Table.of(shown, ["No.", "When (UTC)", "Decision"])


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
            lines.append([str(run["run"]), run["as_of"], format_label(run["status"]), *counts, seconds, trouble])
    header = ["Run", "As of", "Status", "Rows read", "Rows opened", "Rows cleared", "Rows open", "Seconds", "Alerts"]
    return _RunHistory([chart_new_exceptions(runs), chart_durations(runs)], Table(header, lines, header[:3]))


def _describe_trouble(run: Run) -> str:
    alerts = " ".join(alert["message"] for alert in run["alerts"])
    return (alerts or run["error"] or "")[:500]
