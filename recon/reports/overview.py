"""Works out the figures that the page and the workbook both show."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import PurePath

import polars as pl
from polars import col

from recon.display import format_label
from recon.engine.differences import signed_amount
from recon.engine.totals import STATUS
from recon.errors import first_line
from recon.reports.diagnose import diagnose
from recon.reports.findings import Finding
from recon.results.controls import count_controls, describe_completeness, describe_failures
from recon.results.tables import Tables
from recon.schema import SIDES, UNDECIDED

# Each band but the last has the greatest age that it takes.
AGE_BANDS = {"Up to 3 days": 3, "4 to 7 days": 7, "8 to 30 days": 30, "31 to 90 days": 90, "Over 90 days": None}
# Each status of a row has a heading in the table of rows, and another in the table of money.
_HEADINGS = {
    "matched": ("Matched", "Absorbed in matches"),
    "open": ("Unmatched", "Open cases, net"),
    "pending": ("Pending", "Pending"),
    "written_off": ("Written off", "Written off"),
    "accepted": ("Accepted", "Accepted"),
}


@dataclass(frozen=True)
class Proof:
    """The proof, laid out for a reader. The columns of its tables are named as they are shown."""

    failure: str | None
    rows: pl.DataFrame  # It has a line for each side, which says where that side's rows went.
    money: pl.DataFrame  # It has a line for each currency, the commonest first, which explains the difference.

    @property
    def totals_agree(self) -> bool:
        return (self.money["Target − source"] == 0).all()


@dataclass(frozen=True, kw_only=True)
class Overview:
    """What a report says, whichever form it takes."""

    tables: Tables
    header_fields: dict[str, str]
    proof: Proof
    controls: pl.DataFrame  # Those that failed come first. Files are named without their folders.
    findings: Sequence[Finding]
    cases: pl.DataFrame  # It has one row for each open case, the largest first.
    case_parts: pl.DataFrame  # It has one row for each open case and each of its currencies.
    by_type: pl.DataFrame  # These are the open cases' totals by type and currency.
    by_age: pl.DataFrame | None  # These are the same by age, if the rows have one.
    notes: list[str]  # They say what is left out already.
    through: date | None = None  # The day of the reconciliation statement, if one was asked for.

    @property
    def control_failure(self) -> str | None:
        return describe_failures(self.controls)

    @property
    def is_reconciled(self) -> bool:
        return not self.tables.totals.rows(*UNDECIDED, "rejected")

    @property
    def has_statement(self) -> bool:
        """Books that have no balance and no period get a reconciliation statement only if it is asked for."""
        has_balances = any(self.tables.opening_balances(side).height for side in SIDES)
        return has_balances or bool(self.tables.periods) or self.through is not None

    @property
    def completeness(self) -> str:
        return describe_completeness(count_controls(self.controls))


def build_overview(tables: Tables, findings: Sequence[Finding] | None = None) -> Overview:
    """Work out a report's figures. The tables are diagnosed unless their `findings` are given."""
    proof, parts = _lay_out_proof(tables), _split_cases_by_currency(tables)
    notes = []
    if findings is None:
        try:
            findings = diagnose(tables)
        except (Exception, pl.exceptions.PanicException) as error:  # Findings are hints, and the rest stands without.
            findings = []
            notes.append(f"Likely causes are left out, since the search for them failed: {first_line(error)}.")
    return Overview(
        tables=tables,
        header_fields=_list_header_fields(tables),
        proof=proof,
        controls=tables.controls.with_columns(col("origin").str.replace(r"^.*[/\\]", "")).sort(
            "holds", maintain_order=True
        ),
        findings=findings,
        cases=parts.select("case_id", "case_type", "currency", "size").unique(
            "case_id", keep="first", maintain_order=True
        ),
        case_parts=parts,
        by_type=_add_up_cases(parts, col("case_type")),
        by_age=_add_up_cases(parts, band_ages(col("age"))) if tables.has_statuses else None,
        notes=notes,
    )


def _list_header_fields(tables: Tables) -> dict[str, str]:
    """Say what the report is of. Files are named without their folders, which are nobody else's business."""
    fields = {format_label(side): PurePath(tables.feed(side).name).name[:200] for side in SIDES}
    if tables.as_of is not None:
        fields["As of"] = str(tables.as_of)
    fields["Written"] = f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC"
    return {name: text for name, text in fields.items() if text}


def _lay_out_proof(tables: Tables) -> Proof:
    audit = tables.audit()
    totals = audit.totals.frame.select("side", "currency", "rows", "amount", "difference", status=STATUS)
    present = {"matched", "open", *totals["status"]}
    headings = {status: pair for status, pair in _HEADINGS.items() if status in present}

    def total(name: str, **where: str) -> pl.Expr:
        return col(name).filter(**where).sum()

    rows = totals.group_by(Side="side").agg(
        *(total("rows", status=status).alias(heading) for status, (heading, _) in headings.items()),
        total("rows", status="rejected").alias("Rejected"),
        col("rows").sum().alias("All rows"),
    )
    valid = totals.filter(col("status") != "rejected")
    if tables.has_statuses:
        valid = _move_partners_to_open_cases(valid, tables.pending_partners)
    money = valid.group_by(Currency="currency").agg(
        total("amount", side="source").alias("Source total"),
        total("amount", side="target").alias("Target total"),
        signed_amount().sum().alias("Target − source"),
        *(total("difference", status=status).alias(heading) for status, (_, heading) in headings.items()),
        col("rows").sum(),
    )
    money = money.sort("rows", "Currency", descending=[True, False]).drop("rows")
    return Proof(audit.failure, rows.sort("Side"), money)


def _move_partners_to_open_cases(totals: pl.DataFrame, partners: pl.DataFrame) -> pl.DataFrame:
    """Count the money of a pending row with the open case that it belongs to, as the list of cases does."""
    moved = partners.select("side", "currency", "amount", rows=pl.lit(0, pl.Int64))
    entries = [
        moved.with_columns(status=pl.lit("open")),
        moved.with_columns(-col("amount"), status=pl.lit("pending")),
    ]
    return pl.concat([totals, *entries], how="diagonal").with_columns(difference=signed_amount())


def add_up_by_currency(rows: pl.LazyFrame, group: str, *further: pl.Expr) -> pl.LazyFrame:
    """Give one row for each currency of each case or match. `size` is the money on its larger side, whatever the signs.

    source rows    target rows   currency   source   target   difference   source_gross   target_gross   size
    100, -30 EUR   60 EUR        EUR        70       60       -10          130            60             130
    10 EUR         11 USD        EUR        10       0        -10          10             0              10
                                 USD        0        11       11           0              11             11
    """
    amounts: dict[str, pl.Expr] = {side: pl.when(col("side") == side).then("amount").otherwise(0) for side in SIDES}
    figures = {**amounts, **{f"{side}_gross": amount.abs() for side, amount in amounts.items()}}
    rows = rows.with_columns(amount.alias(f"recon_{name}") for name, amount in figures.items())
    parts = rows.group_by(group, "currency").agg(
        *further, *(col(f"recon_{name}").sum().alias(name) for name in figures)
    )
    return parts.with_columns(
        difference=col("target") - col("source"), size=pl.max_horizontal("source_gross", "target_gross")
    )


def name_age_column(tables: Tables) -> str | None:
    """Rows age from their own date. The output of an earlier release has only the days since they were first seen."""
    if not tables.has_statuses:
        return None
    return "days_outstanding" if "days_outstanding" in tables.table("exceptions").collect_schema() else "age_days"


def _split_cases_by_currency(tables: Tables) -> pl.DataFrame:
    """Give one row for each open case and currency, the largest first. A case has the age of its oldest row."""
    ages = list(filter(None, [name_age_column(tables)]))
    rows = tables.cases(["case_id", "case_type", "currency", "side", "amount", *ages])
    parts = add_up_by_currency(rows, "case_id", col("case_type").first(), *(col(it).max().alias("age") for it in ages))
    if ages:
        parts = parts.with_columns(col("age").max().over("case_id"))
    return parts.sort("size", "case_id", "currency", descending=[True, False, False]).collect()


def band_ages(age: pl.Expr) -> pl.Expr:
    bands_passed = pl.sum_horizontal(age > days for days in AGE_BANDS.values() if days)
    return bands_passed.replace_strict(dict(enumerate(AGE_BANDS)), return_dtype=pl.Enum(list(AGE_BANDS))).alias("age")


def _add_up_cases(parts: pl.DataFrame, group: pl.Expr) -> pl.DataFrame:
    """A case in several currencies counts under each of them, since each has some of its money."""
    totals = parts.group_by(group, "currency").agg(
        pl.len().alias("cases"), col("source", "target", "size", "difference").sum()
    )
    return totals.sort(totals.columns[:2])
