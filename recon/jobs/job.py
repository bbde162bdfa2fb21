"""A job, and running it."""

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

from recon.engine.settings import Settings
from recon.errors import ReconError
from recon.execution.budget import Resources
from recon.execution.execute import execute
from recon.execution.plan import Plan
from recon.feeds.feed import Feed
from recon.jobs.outputs import Output
from recon.monitoring.alerts import Alerts
from recon.monitoring.fingerprint import fingerprint
from recon.monitoring.monitor import RunMonitor
from recon.monitoring.record import RunRecord, count_into
from recon.reports.diagnose import diagnose
from recon.results.deferred import Once
from recon.results.publish import publish
from recon.schema import Side
from recon.stages import stage

if TYPE_CHECKING:  # Imported late, so that a one-off run does not wait for it.
    from recon.store.store import Store


@dataclass(frozen=True)
class State:
    path: str
    watermarks: Mapping[Side, str] = field(default_factory=dict)  # The columns that order the versions of a row.


@dataclass(frozen=True)
class Job:
    """Incremental if it has a `state`."""

    source: Feed
    target: Feed
    settings: Settings
    output: Output = field(default_factory=Output)
    resources: Resources = field(default_factory=Resources)
    state: State | None = None
    alerts: Alerts = field(default_factory=Alerts)
    name: str = "recon"  # In alerts and metrics.

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Job":
        """Read a job file. Its paths are relative to the file, and `${NAME}` reads the environment."""
        from recon.jobs.job_file import load_job

        return load_job(Path(path).expanduser())

    @property
    def store(self) -> "Store":
        if self.state is None:
            raise ReconError("This job has no [state], so it keeps no store.")
        from recon.store.store import Store

        return Store(self.state.path)

    def run(
        self,
        as_of: date | str | None = None,
        *,
        source: object = None,
        target: object = None,
        feed_changed: bool = False,
    ) -> RunRecord:
        """Reconcile and write the output. If this raises, earlier output and state are untouched.

        Args:
            as_of: The day that decides which rows are pending; by default, today. For a job with a state.
            source: Data to read in place of the job's own, such as a frame. The job's columns still apply.
            feed_changed: The feeds' columns are laid out differently now, but their rows mean the same.
        """
        given = ((self.source, source), (self.target, target))
        feeds = [feed if data is None else dataclasses.replace(feed, data=data) for feed, data in given]
        if self.state is None:
            if as_of is not None or feed_changed:
                raise ReconError("An as-of date or a changed feed concerns a store, and this job has no [state].")
            return self._run_once(*feeds)
        from recon.jobs.store_outputs import StoreOutputs
        from recon.store.run import IncrementalRun

        night = IncrementalRun(
            feeds=feeds,
            settings=self.settings,
            watermarks=self.state.watermarks,
            as_of=as_of,
            alerts=self.alerts,
            resources=self.resources,
            feed_changed=feed_changed,
        )
        return night.run(self.store.path, self.name, StoreOutputs(self.output, feeds))

    def _run_once(self, source: Feed, target: Feed) -> RunRecord:
        if self.output.path is None:
            raise ReconError("A job needs a path in [output] or in [state].")
        record = RunRecord(fingerprint=fingerprint([source, target], self.settings))
        watch = RunMonitor(self.alerts, record, None, self.name)
        with watch.running():
            plan = Plan.of(source, target, self.settings, self.resources.temp_dir)
            tables = Once(lambda: execute(plan, self.resources, keep_input=False))
            publish(tables, self.output.path, plan.input_paths, self.output.storage_options)
            with stage("diagnose"):
                count_into(record, tables())
                record.diagnoses = [dict(finding) for finding in diagnose(tables())]
            watch.attempt("report", lambda: self.output.write_reports(tables()))
            watch.finish()
        return record
