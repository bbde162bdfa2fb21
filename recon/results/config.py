"""How a run was set up. It is kept with the tables, so that reports can explain them later."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from recon.feeds.feed import OMITTED, Feed
from recon.paths import is_url
from recon.references import make_keys
from recon.schema import PLACEHOLDERS, SIDES, Side


@dataclass(frozen=True, kw_only=True)
class FeedConfig:
    """The options of a feed that explanations depend on. Nothing here is a secret."""

    name: str = ""
    workbooks: Sequence[str] = ()  # The files that a report could be written over by mistake.
    reference: str | None = "reference"  # The column, or None where it is computed or turned off.
    sign: int = 1
    minor_digits: int = 0
    normalize: bool = True
    placeholders: Sequence[str] = PLACEHOLDERS

    @classmethod
    def from_feed(cls, feed: Feed, name: str = "", files: Sequence[str] = ()) -> "FeedConfig":
        column = "reference" if feed.reference is OMITTED else feed.reference
        return cls(
            name=name,
            workbooks=[path for path in files if path.lower().endswith(".xlsx") and not is_url(path)],
            reference=column if isinstance(column, str) else None,
            sign=feed.sign,
            minor_digits=feed.minor_digits,
            normalize=feed.normalize,
            placeholders=list(feed.placeholders),
        )

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "FeedConfig":
        return cls(**{field: stored[key] for key, field in _STORED_FEED.items() if key in stored})

    def to_stored(self) -> dict[str, Any]:
        return {key: getattr(self, field) for key, field in _STORED_FEED.items()}

    def make_keys(self, references: pl.Series) -> pl.Series:
        return make_keys(references, self.normalize, self.placeholders)


# Each key in stores and output folders, which must never change, and the field that it holds.
_STORED_FEED = {
    "name": "name",
    "workbooks": "workbooks",
    "reference": "reference",
    "sign": "sign",
    "minor_digits": "minor_digits",
    "normalize": "normalize",
    "placeholders": "placeholders",
}


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """The rules of a run, as the tables of a job file, and the options of its feeds."""

    rules: Sequence[Mapping[str, Any]]
    feeds: Mapping[Side, FeedConfig]

    @classmethod
    def from_json(cls, text: str) -> "RunConfig":
        stored = json.loads(text)
        return cls(rules=stored["rules"], feeds={side: FeedConfig.from_stored(stored["feeds"][side]) for side in SIDES})

    def to_json(self) -> str:
        return json.dumps({"rules": self.rules, "feeds": {side: feed.to_stored() for side, feed in self.feeds.items()}})
