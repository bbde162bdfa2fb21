"""What a run did, in numbers."""

import dataclasses
import json
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import polars as pl

from recon.results import Tables
from recon.version import __version__
from recon.vocabulary import SIDES, TYPES


@dataclass(kw_only=True)
class RunRecord:
    """Counts are rows of both sides. Fields can also be read by name: `record["rows_read"]`."""

    status: str = "done"
    started_at: datetime
    duration_s: float
    rows_read: int
    rows_matched: int
    rows_rejected: int
    exceptions_new: int
    exceptions_open: int
    cases_open: int
    matched_by_rule: dict[str, int]
    exceptions_by_type: dict[str, int]
    amounts: list[dict[str, Any]]  # For each currency: both sides' totals, what is unmatched, and the difference.
    feeds: dict[str, dict[str, Any]]  # How each side was read.
    stages_s: dict[str, float]
    alerts: list[dict[str, Any]] = field(default_factory=list)
    version: str = __version__

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    @property
    def needs_attention(self) -> bool:
        return bool(self.rows_rejected or self.alerts)

    def to_json(self) -> str:
        """Amounts are written as text, so that they stay exact."""
        return json.dumps(dataclasses.asdict(self), indent=2, default=_as_text)


def _as_text(value: object) -> str:
    if isinstance(value, datetime):
        return value.isoformat(timespec="seconds")
    return f"{value:f}" if isinstance(value, Decimal) else str(value)


def record_of(tables: Tables, started: datetime, stages: dict[str, float]) -> RunRecord:
    summary = tables.table("summary").collect()
    rows = dict(summary.group_by("outcome", maintain_order=True).agg(pl.col("rows").sum()).rows())
    rejected = rows.pop("rejected", 0)
    by_type = {name: rows.pop(name, 0) for name in TYPES}
    cases = tables.table("exceptions", ["case_id"]).select(pl.col("case_id").n_unique()).collect().item()
    exceptions, matched = sum(by_type.values()), sum(rows.values())
    return RunRecord(
        started_at=started,
        duration_s=round((datetime.now(UTC) - started).total_seconds(), 3),
        rows_read=matched + exceptions + rejected,
        rows_matched=matched,
        rows_rejected=rejected,
        exceptions_new=exceptions,
        exceptions_open=exceptions,
        cases_open=cases,
        matched_by_rule=rows,
        exceptions_by_type=by_type,
        amounts=amounts_of(summary),
        feeds={side: {**tables.details(side), "lines_skipped": tables.skipped(side).height} for side in SIDES},
        stages_s={name: round(seconds, 3) for name, seconds in stages.items()},
    )


def amounts_of(summary: pl.DataFrame) -> list[dict[str, Any]]:
    amount, is_unmatched = pl.col("amount"), pl.col("outcome").is_in(TYPES)
    totals = {side: amount.filter(pl.col("side") == side).sum() for side in SIDES}
    unmatched = {f"unmatched_{side}": amount.filter(pl.col("side") == side, is_unmatched).sum() for side in SIDES}
    by_currency = summary.filter(pl.col("outcome") != "rejected").group_by("currency").agg(**totals, **unmatched)
    return by_currency.with_columns(difference=pl.col("target") - pl.col("source")).sort("currency").to_dicts()
