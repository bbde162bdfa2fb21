"""How a run was set up, kept in its summary.parquet so that reports can explain the tables later."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from recon.execution.plan import Plan
from recon.feeds.feed import OMITTED, Feed
from recon.matching.presets import rules_to_tables
from recon.references import make_keys
from recon.schema import SIDES, Side

METADATA_KEY = "recon:setup"


@dataclass(frozen=True, kw_only=True)
class FeedConfig:
    """The options of a feed that explanations depend on. Nothing here is a secret."""

    name: str = ""
    workbooks: Sequence[str] = ()  # The files that a report could be written over by mistake.
    reference: str | None = "reference"  # The column; None where it is computed or turned off.
    sign: int = 1
    minor_digits: int = 0
    normalize: bool = True
    placeholders: Sequence[str] = Feed.placeholders

    @classmethod
    def of(cls, feed: Feed, name: str = "", files: Sequence[str] = ()) -> "FeedConfig":
        column = "reference" if feed.reference is OMITTED else feed.reference
        return cls(
            name=name,
            workbooks=[path for path in files if path.lower().endswith(".xlsx")],
            reference=column if isinstance(column, str) else None,
            sign=feed.sign,
            minor_digits=feed.minor_digits,
            normalize=feed.normalize,
            placeholders=list(feed.placeholders),
        )

    def keys_of(self, references: pl.Series) -> pl.Series:
        return make_keys(references, self.normalize, self.placeholders)


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    rules: Sequence[Mapping[str, Any]]  # As the tables of a job file.
    feeds: Mapping[Side, FeedConfig]

    @classmethod
    def of(cls, plan: Plan) -> "RunConfig":
        feeds = [FeedConfig.of(reader.feed, reader.source.name, reader.source.files()) for reader in plan.readers]
        return cls(rules=rules_to_tables(plan.layout.settings.rules), feeds=dict(zip(SIDES, feeds, strict=True)))

    def as_metadata(self) -> dict[str, str]:
        return {METADATA_KEY: json.dumps(self, default=vars)}

    @classmethod
    def read(cls, summary: Path) -> "RunConfig | None":
        """None for a file that another program has rewritten."""
        if (text := pl.read_parquet_metadata(summary).get(METADATA_KEY)) is None:
            return None
        kept = json.loads(text)
        return cls(rules=kept["rules"], feeds={side: FeedConfig(**kept["feeds"][side]) for side in SIDES})
