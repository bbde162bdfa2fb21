"""The options of a run on a store that hold whatever it reads: two sides, or the feeds of a flow."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any

from recon.errors import ReconError
from recon.execution.budget import Resources
from recon.monitoring.alerts import Alerts
from recon.options import check_keys


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """`Store.add` describes these."""

    as_of: date | str | None = None
    watermark: str | Mapping[Any, str] | None = None  # One column for all feeds, or one for each by its name.
    alerts: Alerts = field(default_factory=Alerts)
    resources: Resources = field(default_factory=Resources)
    feed_changed: bool = False
    rematch: bool = False

    def check(self, feeds: Sequence[str]) -> None:
        """Raise unless the options are of the right kinds, and name no other feeds than these."""
        if not isinstance(self.alerts, Alerts):
            raise ReconError(f"alerts must be a recon.Alerts, not a {type(self.alerts).__name__}.")
        by_feed = self.watermark if isinstance(self.watermark, Mapping) else dict.fromkeys(feeds, self.watermark)
        if not all(isinstance(column, str | None) for column in by_feed.values()):
            raise ReconError(f"watermark must be the name of a column, or a dict of those for {' or '.join(feeds)}.")
        check_keys({str(feed): column for feed, column in by_feed.items()}, feeds, "watermark")

    def find_watermark(self, feed: str) -> str | None:
        return self.watermark.get(feed) if isinstance(self.watermark, Mapping) else self.watermark

    def to_keywords(self, **changed: Any) -> dict[str, Any]:
        """Return just these options, to make a run of some kind with."""
        return {it.name: getattr(self, it.name) for it in dataclasses.fields(RunOptions)} | changed
