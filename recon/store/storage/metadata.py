"""The small things that a store remembers from one run to the next, and the names that they are stored under."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any

import polars as pl

from recon.monitoring.silence import ACTIVITY
from recon.results.config import FeedConfig, RunConfig
from recon.results.periods import ClosedPeriod
from recon.schema import FIXED_RULES, SIDE, SIDES, Side, make_group_id
from recon.store.storage.schema import IDENTITY, StoreSchema

BLOCKED_PAIRS = {"side": SIDE, "row": pl.Int64(), "group": pl.Int64()}
ENDED_DECISIONS = {"side": SIDE, "row": pl.Int64(), "commit": pl.Int64()}
RATES = {"rule": pl.Int64(), **dict.fromkeys(("base", "quote", "rate", "date"), pl.String())}

# Each key of the stored JSON, which must never change, and the field that it holds.
_STORED = {
    "run": "run",
    "as_of": "as_of",
    "next_row": "next_row",
    "filtered_from": "notes_filtered_from",
    "cases_open": "cases_open",
    "revisit": "cases_to_retry",
    "meaning": "read_as",
    "rules": "rules",
    "compare": "compare",
    "setups": "feeds",
    "watermarks": "cursors",
    "last_heard": "last_delivery_days",
    "commit": "commit",
    "learnt": "learnt",
}


@dataclass(frozen=True)
class Metadata:
    commit: int = 0  # Runs and decisions share these numbers. A store that format 1 wrote is at 0.
    run: int = 0  # The last run that was done.
    as_of: str | None = None  # Its day.
    next_row: Mapping[Side, int] = field(default_factory=lambda: dict.fromkeys(SIDES, 0))
    # Files that were read before this row was numbered have left no note of their lines that fail the filter.
    notes_filtered_from: Mapping[Side, int] = field(default_factory=lambda: dict.fromkeys(SIDES, 0))
    cases_open: int = 0
    cases_to_retry: Sequence[int] = ()  # A decision or a new rate has left these for the rules to try again.
    read_as: Mapping[str, Any] = field(default_factory=dict)  # The options under which the stored rows were read.
    rules: Sequence[Mapping[str, Any]] = ()  # Those of the last run, as tables, without their rates.
    compare: Sequence[Sequence[str]] = ()  # The fields that it compared, as each side has them.
    feeds: Mapping[Side, Mapping[str, Any]] = field(default_factory=dict)  # Each side's stored `FeedConfig`.
    cursors: Mapping[Side, Any] = field(default_factory=dict)  # How far each feed has been read.
    last_delivery_days: Mapping[Side, str] = field(default_factory=dict)  # When each side last brought rows.
    learnt: Mapping[str, Any] | None = None  # What the rules last learnt about the books: a stored `Learnt`.
    schema: StoreSchema = field(default_factory=StoreSchema)
    blocked_pairs: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=BLOCKED_PAIRS))  # Undone matches.
    rates: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=RATES))  # By the number of their rule.
    # Each row whose decision a run has ended, with the commit that last did so.
    ended_decisions: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=ENDED_DECISIONS))
    periods: Sequence[ClosedPeriod] = ()  # Those that are closed, the earliest first.
    controls: Mapping[str, pl.DataFrame] = field(default_factory=dict)  # By their stored names. See `controls.py`.
    activity: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=ACTIVITY))  # When each scope delivers.

    @classmethod
    def from_stored(cls, text: bytes, frames: Mapping[str, pl.DataFrame]) -> "Metadata":
        stored = json.loads(text)
        stored.setdefault("filtered_from", stored["next_row"])
        rows = {side: dict(frames[f"{side} columns"].schema) for side in SIDES}
        evidence = dict(frames["evidence"].drop("row").schema)
        findings = dict(frames["findings"].schema) if "findings" in frames else {}
        return cls(
            **{name: stored[key] for key, name in _STORED.items() if key in stored},
            schema=StoreSchema(stored["meaning"]["scale"], stored["meaning"]["by"], rows, evidence, findings),
            periods=[ClosedPeriod.from_stored(it) for it in stored.get("periods", ())],
            blocked_pairs=frames["apart"],
            ended_decisions=frames.get("ended", pl.DataFrame(schema=ENDED_DECISIONS)),
            rates=frames.get("rates", pl.DataFrame(schema=RATES)),
            activity=frames.get("activity", pl.DataFrame(schema=ACTIVITY)),
            controls={name: frame for name, frame in frames.items() if name.startswith("controls/")},
        )

    def to_stored(self) -> tuple[bytes, dict[str, pl.DataFrame]]:
        """Return the JSON, and the frames by their names. Dtypes are stored as frames without rows."""
        frames = {f"{side} columns": pl.DataFrame(schema=self.schema.rows[side]) for side in SIDES}
        frames["evidence"] = pl.DataFrame(schema={"row": pl.Int64, **self.schema.evidence})
        if self.schema.findings:
            frames["findings"] = pl.DataFrame(schema=self.schema.findings)
        frames["apart"] = self.blocked_pairs
        if self.rates.height:
            frames["rates"] = self.rates
        if self.activity.height:
            frames["activity"] = self.activity
        if self.ended_decisions.height:
            frames["ended"] = self.ended_decisions
        frames |= self.controls
        stored = {key: getattr(self, name) for key, name in _STORED.items()}
        if self.periods:
            stored["periods"] = [it.to_stored() for it in self.periods]
        return json.dumps(stored).encode(), frames

    @property
    def is_closed_leg(self) -> pl.Expr:
        """Mark the entries that are dated in a closed period, and are still in the match that they were closed in."""
        if not self.periods:
            return pl.lit(False)
        last = self.periods[-1]
        return pl.col("match_id").is_not_null() & (pl.col("date") <= last.through) & (pl.col("run") <= last.run)

    @property
    def is_provisional(self) -> pl.Expr:
        """Mark the legs that the rules may decide again. One such leg brings its whole match with it."""
        return ~pl.col("rule").is_in(FIXED_RULES) & ~self.is_closed_leg

    @property
    def day(self) -> date:
        """The day that decides which rows are pending, and how old they are."""
        return date.fromisoformat(self.as_of) if self.as_of else date.today()

    @property
    def config(self) -> RunConfig:
        rules = [
            {**rule, "rates": self.rates.filter(rule=number).drop("rule").to_dicts()} if "rates" in rule else rule
            for number, rule in enumerate(self.rules)
        ]
        return RunConfig(rules=rules, feeds={side: FeedConfig.from_stored(self.feeds.get(side, {})) for side in SIDES})

    def matches_like(self, other: "Metadata") -> bool:
        """Say whether both have the same rules, and compare the same fields."""
        return list(self.rules) == list(other.rules) and list(self.compare) == list(other.compare)

    def has_ids(self, side: Side) -> bool:
        """Say whether a side's feed names its rows. If not, they are known by their content."""
        return bool(self.read_as.get(side, {}).get("fixed", {}).get("has an id", True))

    def identifier(self, side: Side) -> str:
        """Return the column that names a side's valid rows."""
        return "id" if self.has_ids(side) else IDENTITY

    def late_columns(self, side: Side) -> Mapping[str, int]:
        """Return the columns that came after some rows, each with the first row that was read with it.

        In an earlier row, a null there means "not known".
        """
        return self.read_as.get(side, {}).get("late columns", {})

    def take_spare_ids(self, count: int) -> tuple[pl.Series, "Metadata"]:
        """Return ids for matches or cases that no row's number will ever give, and the metadata after that."""
        first = self.next_row["source"]
        after = dataclasses.replace(self, next_row={**self.next_row, "source": first + count})
        return make_group_id(pl.int_range(first, first + count, eager=True), 0), after
