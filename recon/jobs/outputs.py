"""What a job writes: tables, reports, and a diagnosis in its record."""

import fnmatch
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

import polars as pl

from recon.engine.layout import Table
from recon.errors import ReconError
from recon.feeds import Feed
from recon.feeds.reader import SKIPPED
from recon.feeds.sources.files import is_location, is_url
from recon.nightly import Store
from recon.nightly.state import Snapshot, tables
from recon.options import check_types
from recon.reports import check_report_path, diagnose, write_report
from recon.reports.subjects.subject import Proof, Rows, Subject
from recon.results import Tables
from recon.results.output import sink
from recon.results.publish import publish
from recon.results.record import RunRecord
from recon.results.setup import Setup
from recon.stages import stage
from recon.vocabulary import Side


@dataclass(frozen=True)
class Output:
    path: str | None = None
    storage_options: Mapping[str, str] | None = field(default=None, repr=False)
    report: str | Sequence[str] = ()

    def __post_init__(self) -> None:
        check_types(self)
        for path in self.reports:
            check_report_path(path)

    @property
    def reports(self) -> Sequence[str]:
        return [self.report] if isinstance(self.report, str) else self.report

    def write_reports(self, what: object) -> None:
        for path in self.reports:
            with stage("report"):
                write_report(what, path)


@dataclass(frozen=True)
class StoreOutputs:
    """The outputs of a job that has a store."""

    output: Output
    feeds: Sequence[Feed]

    def publish(self, snapshot: Snapshot, record: RunRecord, inputs: Sequence[str], commit: Callable[[], None]) -> None:
        with stage("diagnose"):
            record.diagnoses = [dict(finding) for finding in diagnose(_Tonight(snapshot))]
        if self.output.path is None:
            return commit()
        if is_url(self.output.path):  # An upload may well fail, so it comes before the commit.
            export = _Export(snapshot, lambda: None)
            publish(lambda: cast(Tables, export), self.output.path, inputs, self.output.storage_options)
            return commit()
        self._check_apart_from_feeds(os.path.abspath(os.path.join(self.output.path, "matches.parquet")))
        publish(lambda: cast(Tables, _Export(snapshot, commit)), self.output.path, inputs)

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

    def __init__(self, snapshot: Snapshot, commit: Callable[[], None]) -> None:
        self._snapshot, self._commit = snapshot, commit

    def skipped(self, side: Side) -> pl.DataFrame:
        return pl.DataFrame(schema=SKIPPED)  # The run record lists them.

    def write(self, folder: Path) -> None:
        snapshot = self._snapshot
        with stage("write"):
            for name in ("matches", "exceptions", "rejected"):
                sink(tables.table(snapshot, name), folder / f"{name}.parquet", tables.schema_of(snapshot, name))
            tables.summary(snapshot).write_parquet(folder / "summary.parquet", metadata=snapshot.setup.as_metadata())
        self._commit()


class _Tonight(Subject):
    """The rows that this run has placed. A cause that began tonight would be lost among those of all history."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    @property
    def setup(self) -> Setup:
        return self._snapshot.setup

    def prove(self) -> Proof:
        raise NotImplementedError("Only a whole store balances; a night's rows are for diagnosis.")

    def lookup(self, keys: Sequence[str], ids: Sequence[str]) -> Rows:
        return tables.lookup(self._snapshot, keys, ids)

    def table(self, name: Table, columns: Sequence[str] | None = None) -> pl.LazyFrame:
        # A pending row that has no counterpart yet is no break.
        def without_waiting(rows: Any, type: str) -> Any:
            return rows.filter(
                (pl.col("status") != "pending") | ~pl.col(type).cast(pl.String).str.starts_with("missing")
            )

        if name == "summary":
            placed = without_waiting(self._snapshot.added.placed(self._snapshot.shape), "outcome")
            return placed.lazy().drop("status", "difference")
        rows = tables.table(self._snapshot, name, only_added=True)
        rows = without_waiting(rows, "type") if name == "exceptions" else rows
        return rows if columns is None else rows.select(columns)
