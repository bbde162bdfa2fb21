"""A summary's rows, counted by what became of them."""

from dataclasses import dataclass

import polars as pl

from recon.results.setup import Setup
from recon.vocabulary import TYPES


@dataclass(frozen=True)
class Outcomes:
    """Counts are rows of both sides."""

    by_rule: dict[str, int]  # In the rules' order, including those that matched nothing.
    by_type: dict[str, int]  # In the cascade's order, without those that no row has.
    rejected: int

    @classmethod
    def of(cls, summary: pl.DataFrame, setup: Setup | None) -> "Outcomes":
        rows = dict(summary.group_by("outcome").agg(pl.col("rows").sum()).sort("outcome").rows())
        rejected = rows.pop("rejected", 0)
        by_type = {name: rows.pop(name) for name in TYPES if name in rows}
        return cls({rule["name"]: 0 for rule in (setup.rules if setup else [])} | rows, by_type, rejected)

    @property
    def matched(self) -> int:
        return sum(self.by_rule.values())

    @property
    def unmatched(self) -> int:
        return sum(self.by_type.values())

    @property
    def rows(self) -> int:
        return self.matched + self.unmatched + self.rejected
