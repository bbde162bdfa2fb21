"""The figures that the page and the workbook both show."""

from datetime import UTC, datetime
from pathlib import PurePath

import polars as pl
from polars import col

from recon.reports.balance import Balance
from recon.reports.diagnosis import diagnose
from recon.reports.subjects import Subject
from recon.results.outcomes import Outcomes
from recon.threads import together
from recon.vocabulary import SIDES


class Overview:
    def __init__(self, subject: Subject) -> None:
        self.subject, self.written_at = subject, datetime.now(UTC)
        self.outcomes = Outcomes.of(subject.summary, subject.setup)
        self.balance, self.findings, parts = together(
            lambda: Balance.of(subject.prove()), lambda: diagnose(subject), lambda: _case_parts(subject)
        )
        # A case in several currencies counts once, under that of its largest part.
        self.cases: pl.DataFrame = parts.filter("is_largest").drop("is_largest", "source", "target")
        totals = col("source", "target", "size", "difference").sum()
        self.by_type: pl.DataFrame = (
            parts.group_by("case_type", "currency")
            .agg(totals, cases=col("is_largest").sum())
            .sort("case_type", "currency")
        )

    @property
    def feed_names(self) -> list[str]:
        """Without their folders, which say nothing to whoever the report is forwarded to."""
        return [PurePath(self.subject.feed(side).name).name for side in SIDES]


def _case_parts(subject: Subject) -> pl.DataFrame:
    """One row for each case and currency. Its `size` is the money on its larger side, whatever the signs."""
    rows = subject.table("exceptions", ["case_id", "case_type", "currency", "side", "amount", "difference"])
    amounts = {side: pl.when(col("side") == side).then("amount").otherwise(0) for side in SIDES}
    rows = rows.with_columns(**amounts, **{f"gross_{side}": amount.abs() for side, amount in amounts.items()})
    sums = col(*SIDES, "gross_source", "gross_target", "difference").sum()
    parts = rows.group_by("case_id", "currency").agg(col("case_type").first(), sums)
    parts = parts.with_columns(size=pl.max_horizontal("gross_source", "gross_target"))
    ordered = parts.drop("gross_source", "gross_target").sort(
        "size", "case_id", "currency", descending=[True, False, False]
    )
    return ordered.collect().with_columns(is_largest=col("case_id").is_first_distinct())
