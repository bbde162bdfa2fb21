"""What a run did, in numbers."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any, Literal

import polars as pl

from recon.results.outcomes import OutcomeCounts
from recon.results.tables import Tables
from recon.schema import SIDES, TYPES
from recon.version import __version__


@dataclass(kw_only=True)
class RunRecord:
    """Counts are rows of both sides. Fields can also be read by name: `record["rows_read"]`."""

    run: int | None = None  # Its number in the store; None for a one-off run.
    status: Literal["running", "done", "failed", "killed"] = "running"
    error: str | None = None
    started_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    as_of: date | None = None
    duration_s: float | None = None

    # What this run did.
    rows_read: int = 0
    rows_new: int = 0
    rows_corrected: int = 0
    rows_redelivered: int = 0
    rows_outdated: int = 0
    rows_rejected: int = 0
    rows_matched: int = 0
    exceptions_new: int = 0
    exceptions_closed: int = 0
    matched_by_rule: dict[str, int] = field(default_factory=dict)

    # How the books stand after it.
    exceptions_open: int = 0
    cases_open: int = 0
    rows_pending: int = 0
    rejected_open: int = 0
    exceptions_by_type: dict[str, int] = field(default_factory=dict)
    amounts: list[dict[str, Any]] = field(default_factory=list)  # See `amounts_of`.

    feeds: dict[str, dict[str, Any]] = field(default_factory=dict)  # How each side was read.
    watermarks_before: dict[str, Any] = field(default_factory=dict)
    watermarks_after: dict[str, Any] = field(default_factory=dict)
    stages_s: dict[str, float] = field(default_factory=dict)
    diagnoses: list[dict[str, Any]] = field(default_factory=list)
    alerts: list[dict[str, Any]] = field(default_factory=list)
    max_duration_s: float | None = None
    exceptions_average: float | None = None
    exceptions_threshold: float | None = None  # More new exceptions than this raise an alert.
    fingerprint: str | None = None
    version: str = __version__

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    @property
    def needs_attention(self) -> bool:
        return bool(self.rows_rejected or self.alerts)

    def clock(self, stages: Mapping[str, float]) -> None:
        """Note how long the run has taken."""
        self.duration_s = round((datetime.now(UTC) - self.started_at).total_seconds(), 3)
        self.stages_s = {name: round(seconds, 3) for name, seconds in stages.items()}

    def to_json(self) -> str:
        """Amounts are written as text, so that they stay exact."""
        return json.dumps(dataclasses.asdict(self), indent=2, default=_as_text)

    @classmethod
    def from_json(cls, text: str) -> "RunRecord":
        kept = {name: value for name, value in json.loads(text).items() if name in cls.__dataclass_fields__}
        kept["started_at"] = datetime.fromisoformat(kept["started_at"])
        kept["as_of"] = kept["as_of"] and date.fromisoformat(kept["as_of"])
        for amounts in kept["amounts"]:
            amounts |= {name: Decimal(value) for name, value in amounts.items() if name != "currency"}
        return cls(**kept)


def _as_text(value: object) -> str:
    if isinstance(value, datetime):
        return value.isoformat(timespec="milliseconds")
    return f"{value:f}" if isinstance(value, Decimal) else str(value)


def count_into(record: RunRecord, tables: Tables) -> None:
    """Fill in the figures of a one-off run."""
    summary = tables.table("summary").collect()
    outcomes = OutcomeCounts.of(summary, None)
    record.rows_read, record.rows_new = outcomes.rows, outcomes.rows - outcomes.rejected
    record.rows_rejected = record.rejected_open = outcomes.rejected
    record.exceptions_by_type = dict.fromkeys(TYPES, 0) | outcomes.by_type
    record.exceptions_new = record.exceptions_open = outcomes.unmatched
    record.matched_by_rule, record.rows_matched = outcomes.by_rule, outcomes.matched
    record.cases_open = tables.count_cases()
    record.amounts = amounts_of(summary.filter(pl.col("outcome") != "rejected"), pl.col("outcome").is_in(TYPES))
    readings = zip(SIDES, tables.readings, strict=True)
    record.feeds = {side: {**reading.details, "lines_skipped": reading.skipped.height} for side, reading in readings}


def amounts_of(accepted: pl.DataFrame, is_unmatched: pl.Expr) -> list[dict[str, Any]]:
    """For each currency of a summary: both sides' totals, what of them is unmatched, and the difference."""
    amount = pl.col("amount")
    totals = {side: amount.filter(pl.col("side") == side).sum() for side in SIDES}
    unmatched = {f"unmatched_{side}": amount.filter(pl.col("side") == side, is_unmatched).sum() for side in SIDES}
    by_currency = accepted.group_by("currency").agg(**totals, **unmatched)
    return by_currency.with_columns(difference=pl.col("target") - pl.col("source")).sort("currency").to_dicts()
