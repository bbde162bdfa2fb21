"""What a job with a store writes besides it: whole tables, reports, and a diagnosis in its record."""

import fnmatch
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from recon.errors import ReconError
from recon.feeds.feed import Feed
from recon.jobs.outputs import Output
from recon.monitoring.record import RunRecord
from recon.paths import is_location, is_url
from recon.reports.diagnose import diagnose
from recon.results.output import sink
from recon.results.publish import publish
from recon.results.tables import SKIPPED_LINES, write_summary
from recon.stages import stage
from recon.store import tables
from recon.store.state import StoreState
from recon.store.store import Store


@dataclass(frozen=True)
class StoreOutputs:
    """The outputs of a job that has a store."""

    output: Output
    feeds: Sequence[Feed]

    def publish(
        self, snapshot: StoreState, record: RunRecord, inputs: Sequence[str], commit: Callable[[], None]
    ) -> None:
        with stage("diagnose"):
            record.diagnoses = [dict(finding) for finding in diagnose(Store(snapshot.home).pinned(snapshot))]
        if self.output.path is None:
            return commit()
        if is_url(self.output.path):  # An upload may well fail, so it comes before the commit.
            export = _Export(snapshot, lambda: None)
            publish(lambda: export, self.output.path, inputs, self.output.storage_options)
            return commit()
        self._check_apart_from_feeds(os.path.abspath(os.path.join(self.output.path, "matches.parquet")))
        publish(lambda: _Export(snapshot, commit), self.output.path, inputs)

    def report(self, home: Path) -> None:
        self.output.write_reports(Store(home))

    def _check_apart_from_feeds(self, table: str) -> None:
        for data in (feed.data for feed in self.feeds if is_location(feed.data)):
            for location in map(os.path.abspath, data if isinstance(data, list | tuple) else [data]):
                is_as_deep = "**" in location or location.count(os.sep) == table.count(os.sep)
                if table.startswith(location + os.sep) or (is_as_deep and fnmatch.fnmatch(table, location)):
                    raise ReconError(f"The next run would read the output as a delivery, from {location}. Move it.")


class _Export:
    """A store's whole tables. The run commits once they are written, just before they take their names."""

    def __init__(self, snapshot: StoreState, commit: Callable[[], None]) -> None:
        self._snapshot, self._commit = snapshot, commit

    def skipped(self) -> pl.DataFrame:
        return pl.DataFrame(schema=SKIPPED_LINES)  # The run record lists them.

    def write(self, folder: Path) -> None:
        snapshot = self._snapshot
        with stage("write"):
            for name in ("matches", "exceptions", "rejected"):
                sink(tables.table(snapshot, name), folder / f"{name}.parquet", tables.schema_of(snapshot, name))
            write_summary(tables.summary(snapshot), snapshot.setup, folder)
        self._commit()
