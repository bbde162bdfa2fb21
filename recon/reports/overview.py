"""Works out the figures that the page and the workbook both show."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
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
from recon.schema import SIDES

# Each band but the last has the greatest age that it takes.
_AGE_BANDS = {"Up to 3 days": 3, "4 to 7 days": 7, "8 to 30 days": 30, "31 to 90 days": 90, "Over 90 days": None}
# Each status of a row has a heading in the table of rows, and another in the table of money.
_HEADINGS = {
    "matched": ("Matched", "Absorbed in matches"),
    "open": ("Unmatched", "In open cases"),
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
    by_type: pl.DataFrame  # These are the open cases' totals by type and currency.
    by_age: pl.DataFrame | None  # These are the same by age, if the rows have one.
    notes: list[str]  # They say what is left out already.

    @property
    def control_failure(self) -> str | None:
        return describe_failures(self.controls)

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
        cases=parts.filter("is_largest").drop("is_largest", "source", "target"),
        by_type=_add_up_cases(parts, col("case_type")),
        by_age=_add_up_cases(parts, _age_band()) if tables.has_statuses else None,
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


def _split_cases_by_currency(tables: Tables) -> pl.DataFrame:
    """Give one row for each open case and currency, the largest first.

    Its `size` is the money on its larger side, whatever the signs. A case in several currencies is counted once, where
    `is_largest` is true.

        source rows    target rows   currency   source   target   size   is_largest
        100, -30 EUR   60 EUR        EUR        70       60       130    true
        10 EUR         11 USD        USD        0        11       11     true
                                     EUR        10       0        10     false
    """
    ages = ["age_days"] if tables.has_statuses else []
    rows = tables.cases(["case_id", "case_type", "currency", "side", "amount", "difference", *ages])
    source, target = (pl.when(col("side") == side).then("amount").otherwise(0) for side in SIDES)
    rows = rows.with_columns(source=source, target=target, gross_source=source.abs(), gross_target=target.abs())
    parts = rows.group_by("case_id", "currency").agg(
        col("case_type").first(),
        col("source", "target", "gross_source", "gross_target", "difference").sum(),
        *(col(name).max() for name in ages),
    )
    parts = parts.with_columns(size=pl.max_horizontal("gross_source", "gross_target"))
    parts = parts.drop("gross_source", "gross_target")
    largest_first = parts.sort("size", "case_id", "currency", descending=[True, False, False]).collect()
    return largest_first.with_columns(is_largest=col("case_id").is_first_distinct())


def _age_band() -> pl.Expr:
    bands_passed = pl.sum_horizontal(col("age_days") > days for days in _AGE_BANDS.values() if days)
    return bands_passed.replace_strict(dict(enumerate(_AGE_BANDS)), return_dtype=pl.Enum(list(_AGE_BANDS))).alias("age")


def _add_up_cases(parts: pl.DataFrame, group: pl.Expr) -> pl.DataFrame:
    totals = parts.group_by(group, "currency").agg(
        col("is_largest").sum().alias("cases"), col("source", "target", "size", "difference").sum()
    )
    return totals.sort(totals.columns[:2])
