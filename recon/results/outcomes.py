"""A summary's rows, counted by what became of them."""

from dataclasses import dataclass

import polars as pl

from recon.results.config import RunConfig
from recon.schema import SET_ASIDE, TYPES


@dataclass(frozen=True)
class OutcomeCounts:
    """Counts are rows of both sides."""

    by_rule: dict[str, int]  # In the rules' order, including those that matched nothing.
    by_type: dict[str, int]  # In the cascade's order, without those that no row has.
    set_aside: dict[str, int]
    rejected: int

    @classmethod
    def of(cls, summary: pl.DataFrame, setup: RunConfig | None) -> "OutcomeCounts":
        counts = summary.lazy().group_by("outcome").agg(pl.col("rows").sum())
        rows = dict(sorted(counts.collect(engine="in-memory").rows()))
        rejected = rows.pop("rejected", 0)
        by_type = {name: rows.pop(name) for name in TYPES if name in rows}
        set_aside: dict[str, int] = {name: rows.pop(name) for name in SET_ASIDE if name in rows}
        rules = {rule["name"]: 0 for rule in (setup.rules if setup else []) if not rule.get("link")}
        return cls(rules | rows, by_type, set_aside, rejected)

    @property
    def matched(self) -> int:
        return sum(self.by_rule.values())

    @property
    def unmatched(self) -> int:
        return sum(self.by_type.values())

    @property
    def rows(self) -> int:
        return self.matched + self.unmatched + sum(self.set_aside.values()) + self.rejected
