"""The run record: what a run did, in numbers. Its field names are documented and stored, so they never change."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any, Literal

import polars as pl

from recon.engine.totals import Totals
from recon.results.controls import count_controls, describe_failures
from recon.version import __version__

_LEFT_OVER = ("exceptions_open", "rows_pending", "rejected_open")
_NEW_MONEY = ("opened", "largest_case", "threshold", "matched")


@dataclass(kw_only=True)
class RunRecord:
    """Counts are rows of both sides. Fields can also be read by name, as in `record["rows_read"]`."""

    run: int | None = None  # Its number in the store, or None for a one-off run.
    status: Literal["running", "done", "failed", "killed"] = "running"
    error: str | None = None
    started_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    as_of: date | None = None  # The store's day after the run.
    as_of_given: date | None = None  # The day that the run was asked for, which may be earlier.
    duration_s: float | None = None

    # What this run did.
    rows_read: int = 0
    rows_new: int = 0
    rows_corrected: int = 0
    rows_redelivered: int = 0
    rows_outdated: int = 0
    rows_rejected: int = 0
    rows_withdrawn: int = 0
    rows_matched: int = 0
    exceptions_new: int = 0
    exceptions_closed: int = 0
    matched_by_rule: dict[str, int] = field(default_factory=dict)
    decisions_ended: list[dict[str, Any]] = field(default_factory=list)  # Their rows were corrected or withdrawn.
    # For each `currency`: the money `opened`, the `largest_case` of that and its `threshold`; and the source's money
    # `matched`, in `rows_matched`.
    new_money: list[dict[str, Any]] | None = None  # A one-off run and a first load have none.

    # How the books stand after it.
    exceptions_open: int = 0
    cases_open: int = 0
    rows_pending: int = 0
    rejected_open: int = 0
    exceptions_by_type: dict[str, int] = field(default_factory=dict)
    amounts: list[dict[str, Any]] = field(default_factory=list)  # See `Totals.amounts`.

    # The three things that a run can say. None of them follows from another.
    accounted_for: bool = False  # Every row read is in one table, and the differences add up.
    complete: bool | None = None  # The controls of both sides hold. It is None if none fails, but a side has none.
    reconciled: bool = False  # No row is open, pending or rejected.
    controls: dict[str, dict[str, int]] = field(default_factory=dict)  # By side: how many are `checked`, and `failed`.
    control_failure: str | None = None  # The first control that failed, in words.

    feeds: dict[str, dict[str, Any]] = field(default_factory=dict)  # How each side was read.
    watermarks_before: dict[str, Any] = field(default_factory=dict)
    watermarks_after: dict[str, Any] = field(default_factory=dict)
    stages_s: dict[str, float] = field(default_factory=dict)
    learnt: list[str] = field(default_factory=list)  # What the rules learnt about the books, in sentences.
    diagnoses: list[dict[str, Any]] = field(default_factory=list)
    alerts: list[dict[str, Any]] = field(default_factory=list)
    max_duration_s: float | None = None
    max_case_amount: dict[str, str] | None = None  # By currency. One for all currencies stands under "".
    max_age_days: int | None = None
    exceptions_average: float | None = None
    exceptions_threshold: float | None = None  # More new exceptions than this raise an alert.
    fingerprint: str | None = None
    version: str = __version__

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    @property
    def needs_attention(self) -> bool:
        return bool(self.rows_rejected or self.alerts)

    def count_work(self, matched_by_rule: dict[str, int], opened: int, closed: int = 0) -> None:
        """Note what the run matched, and how many exceptions it opened and closed."""
        self.matched_by_rule, self.rows_matched = matched_by_rule, sum(matched_by_rule.values())
        self.exceptions_new, self.exceptions_closed = opened, closed

    def count_books(self, totals: Totals, cases_open: int) -> None:
        """Note how the books stand after the run."""
        self.exceptions_open, self.cases_open = totals.rows("open"), cases_open
        self.rows_pending, self.rejected_open = totals.rows("pending"), totals.rows("rejected")
        self.exceptions_by_type, self.amounts = totals.rows_by_type(), totals.amounts()
        self.accounted_for = True  # A run whose proof fails is marked as failed, which takes this back.
        self.reconciled = not any(self[name] for name in _LEFT_OVER)

    def count_controls(self, controls: pl.DataFrame) -> None:
        """Note how the controls stand after the run."""
        self.controls, self.control_failure = count_controls(controls), describe_failures(controls)
        is_checked = all(side["checked"] for side in self.controls.values())
        self.complete = False if self.control_failure else True if is_checked else None

    def note_time(self, stages: Mapping[str, float]) -> None:
        self.duration_s = round((datetime.now(UTC) - self.started_at).total_seconds(), 3)
        self.stages_s = {name: round(seconds, 3) for name, seconds in stages.items()}

    def mark_failed(self, reason: str) -> None:
        """Take back all that the run had counted, since none of it has happened."""
        kept = ("run", "started_at", "as_of", "fingerprint", "max_duration_s", "watermarks_before")
        failed = RunRecord(**{name: self[name] for name in kept}, status="failed", error=reason)
        for name in failed.__dataclass_fields__:
            setattr(self, name, failed[name])
        self.watermarks_after = self.watermarks_before

    def to_json(self) -> str:
        """Amounts are written as text, so that they stay exact."""
        return json.dumps(dataclasses.asdict(self), indent=2, default=_as_text)

    @classmethod
    def from_json(cls, text: str) -> "RunRecord":
        kept = {name: value for name, value in json.loads(text).items() if name in cls.__dataclass_fields__}
        kept.setdefault("accounted_for", kept["status"] == "done")  # Early stores did not keep these two.
        kept.setdefault("reconciled", kept["accounted_for"] and not any(kept[name] for name in _LEFT_OVER))
        kept["started_at"] = datetime.fromisoformat(kept["started_at"])
        kept |= {name: date.fromisoformat(kept[name]) for name in ("as_of", "as_of_given") if kept.get(name)}
        for amounts in kept["amounts"]:
            amounts |= {name: Decimal(value) for name, value in amounts.items() if name != "currency"}
        for line in kept.get("new_money") or ():
            line |= {name: Decimal(line[name]) for name in _NEW_MONEY if line[name] is not None}
        return cls(**kept)


def _as_text(value: object) -> str:
    if isinstance(value, datetime):
        return value.isoformat(timespec="milliseconds")
    return f"{value:f}" if isinstance(value, Decimal) else str(value)
