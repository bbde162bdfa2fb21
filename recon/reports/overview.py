"""The figures that the page and the workbook both show."""

from datetime import UTC, datetime
from pathlib import PurePath

import polars as pl
from polars import col

from recon.display import format_label
from recon.parallel import together
from recon.reports.balance import Balance
from recon.reports.diagnosis import diagnose
from recon.reports.subjects import OfStore, Subject
from recon.results.outcomes import OutcomeCounts
from recon.schema import SIDES

# Each with the most days that it takes.
_AGE_BANDS = {"Up to 3 days": 3, "4 to 7 days": 7, "8 to 30 days": 30, "31 to 90 days": 90, "Over 90 days": None}


class Overview:
    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.outcomes = OutcomeCounts.of(subject.summary, subject.setup)
        self.balance, self.findings, parts = together(
            lambda: Balance.of(subject), lambda: diagnose(subject), lambda: _case_parts(subject)
        )
        # A case in several currencies counts once, under that of its largest part.
        self.cases: pl.DataFrame = parts.filter("is_largest").drop("is_largest", "source", "target")
        self.by_type = _totals(parts, col("case_type"))
        self.by_age = None
        if subject.has_statuses:
            band = pl.sum_horizontal(col("age_days") > days for days in _AGE_BANDS.values() if days)
            self.by_age = _totals(parts, band.cast(pl.UInt8).cat.to(pl.Enum(list(_AGE_BANDS))).alias("age"))

    @property
    def particulars(self) -> dict[str, str]:
        """What the report is of. Files are named without their folders, which are nobody else's business."""
        named = {format_label(side): PurePath(self.subject.feed(side).name).name[:200] for side in SIDES}
        if isinstance(self.subject, OfStore):
            named["As of"] = str(self.subject.store.as_of)
        named["Written"] = f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC"
        return {name: text for name, text in named.items() if text}


def _totals(parts: pl.DataFrame, by: pl.Expr) -> pl.DataFrame:
    sums = col("source", "target", "size", "difference").sum()
    totals = parts.group_by(by, "currency").agg(col("is_largest").sum().alias("cases"), sums)
    return totals.sort(totals.columns[:2])


def _case_parts(subject: Subject) -> pl.DataFrame:
    """One row for each case and currency. Its `size` is the money on its larger side, whatever the signs."""
    age = ["age_days"] if subject.has_statuses else []
    rows = subject.cases(["case_id", "case_type", "currency", "side", "amount", "difference", *age])
    amounts = {side: pl.when(col("side") == side).then("amount").otherwise(0) for side in SIDES}
    rows = rows.with_columns(**amounts, **{f"gross_{side}": amount.abs() for side, amount in amounts.items()})
    sums = col(*SIDES, "gross_source", "gross_target", "difference").sum()
    parts = rows.group_by("case_id", "currency").agg(col("case_type").first(), sums, *(col(name).max() for name in age))
    parts = parts.with_columns(size=pl.max_horizontal("gross_source", "gross_target"))
    ordered = parts.drop("gross_source", "gross_target").sort(
        "size", "case_id", "currency", descending=[True, False, False]
    )
    return ordered.collect().with_columns(is_largest=col("case_id").is_first_distinct())
