"""The proof, laid out for a reader: where each side's rows went, and what explains the difference in money."""

from dataclasses import dataclass

import polars as pl
from polars import col

from recon.reports.subjects import Subject
from recon.schema import SIDES

# For each outcome: the heading over its rows, and that over its part of the difference.
_HEADINGS = {
    "matched": ("Matched", "Absorbed in matches"),
    "unmatched": ("Unmatched", "In open cases"),
    "pending": ("Pending", "Pending"),
    "written_off": ("Written off", "Written off"),
    "accepted": ("Accepted", "Accepted"),
}


@dataclass(frozen=True)
class Balance:
    """The tables' columns are named as they are shown."""

    failure: str | None
    rows: pl.DataFrame  # One line for each side.
    money: pl.DataFrame  # One line for each currency, the commonest first.

    @classmethod
    def of(cls, subject: Subject) -> "Balance":
        proof = subject.prove()

        def total(name: str, **where: str) -> pl.Expr:
            return col(name).filter(**where).sum()

        present = {"matched", "unmatched", *proof.totals["outcome"]}
        headings = {outcome: both for outcome, both in _HEADINGS.items() if outcome in present}
        rows = proof.totals.group_by(Side="side").agg(
            *(total("rows", outcome=outcome).alias(heading) for outcome, (heading, _) in headings.items()),
            total("rows", outcome="rejected").alias("Rejected"),
            col("rows").sum().alias("All rows"),
        )
        source, target = (total("amount", side=side) for side in SIDES)
        accepted = proof.totals.filter(col("outcome") != "rejected")
        if subject.has_statuses:
            accepted = _by_case(accepted, subject.pending_partners)
        money = accepted.group_by(Currency="currency").agg(
            source.alias("Source total"),
            target.alias("Target total"),
            (target - source).alias("Target − source"),
            *(total("difference", outcome=outcome).alias(heading) for outcome, (_, heading) in headings.items()),
            col("rows").sum(),
        )
        return cls(
            proof.failure, rows.sort("Side"), money.sort("rows", "Currency", descending=[True, False]).drop("rows")
        )

    @property
    def totals_agree(self) -> bool:
        return (self.money["Target − source"] == 0).all()


def _by_case(totals: pl.DataFrame, partners: pl.DataFrame) -> pl.DataFrame:
    """A store's money, with that of pending rows moved to the open cases that they belong to."""
    moved = partners.select("side", "currency", "amount", rows=pl.lit(0, pl.Int64))
    entries = [
        moved.with_columns(outcome=pl.lit("unmatched")),
        moved.with_columns(-col("amount"), outcome=pl.lit("pending")),
    ]
    signed = pl.when(col("side") == "target").then("amount").otherwise(-col("amount"))
    return pl.concat([totals, *entries], how="diagonal").with_columns(difference=signed)
