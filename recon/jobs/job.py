"""A job, and running it."""

import dataclasses
import os
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from recon.engine.settings import Settings
from recon.errors import ReconError
from recon.execution.execute import Plan, execute
from recon.feeds.feed import Feed
from recon.flows.store import FlowStore
from recon.jobs.base_job import BaseJob
from recon.jobs.flow_file import build_flow_job, has_legs
from recon.jobs.flow_job import FlowJob
from recon.jobs.job_file import build_job_options, is_job_file, locate_results, read_alerts, read_job_file
from recon.jobs.steps import check_not_delivered, record_diagnosis, record_one_off
from recon.monitoring.fingerprint import fingerprint
from recon.monitoring.monitor import RunMonitor
from recon.monitoring.record import RunRecord
from recon.reports.report import write_report
from recon.results.tables import Tables
from recon.store.export import list_exports, list_match_parts
from recon.store.preview import Preview, preview_run
from recon.store.run import IncrementalRun
from recon.store.run_options import RunOptions
from recon.store.storage.catalogue import Catalogue
from recon.store.storage.run_log import RunLog
from recon.store.store import Store


@dataclass(frozen=True)
class Job(BaseJob):
    """Two feeds, how they are matched and where the results go. A job that has a `state` is incremental."""

    source: Feed
    target: Feed
    settings: Settings

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Job | FlowJob":
        """Read a job file. Its paths are relative to the file, and `${NAME}` reads the environment."""

        def build(table: dict[str, Any], home: Path, name: str) -> "Job | FlowJob":
            if has_legs(table):
                return build_flow_job(table, home, name)
            return cls(**build_job_options(table, home), name=name)

        return read_job_file(path, build)

    @property
    def store(self) -> Store:
        return Store(self._require_state().path)

    def run(
        self,
        as_of: date | str | None = None,
        *,
        source: object = None,
        target: object = None,
        feed_changed: bool = False,
        rematch: bool = False,
    ) -> RunRecord:
        """Reconcile and write the output. If this raises, the store and a local output folder are untouched.

        Args:
            as_of: For a job with a state, the day that decides which rows are pending; by default, today.
            source: Data to read in place of the job's own, such as a frame. The job's columns still apply.
            target: Likewise.
            feed_changed: The feeds' columns are laid out differently now, but their rows mean the same.
            rematch: Put all of the store's automatic matches through the job's rules again.
        """
        feeds = self._replace_data(source, target)
        if self._is_one_off(as_of, feed_changed, rematch):
            return self._run_once(feeds)
        return self._run_on_store(feeds, self._choose_options(as_of, feed_changed, rematch))

    def plan(
        self,
        as_of: date | str | None = None,
        *,
        source: object = None,
        target: object = None,
        feed_changed: bool = False,
        rematch: bool = False,
    ) -> Preview:
        """Return what `run` would do to the job's store with the same arguments. Nothing is written or sent."""
        options = self._choose_options(as_of, feed_changed, rematch)
        return preview_run(self._describe_run(self._replace_data(source, target), options), self.store.path)

    def _replace_data(self, source: object, target: object) -> list[Feed]:
        given = ((self.source, source), (self.target, target))
        return [feed if data is None else dataclasses.replace(feed, data=data) for feed, data in given]

    def _describe_run(self, feeds: Sequence[Feed], options: RunOptions) -> IncrementalRun:
        return IncrementalRun(feeds=feeds, settings=self.settings, **options.to_keywords())

    def _run_once(self, feeds: Sequence[Feed]) -> RunRecord:
        sink = self.output.sink
        with self._watch_one_off(RunRecord(fingerprint=fingerprint(feeds, self.settings))) as monitor:
            plan = Plan.from_feeds(feeds[0], feeds[1], self.settings, self.resources.temp_dir)
            with sink.open(plan.files) if sink else nullcontext(lambda tables: None) as write:
                tables = execute(plan, self.resources)
                write(tables)
                record_one_off(monitor, feeds, tables)
                self._export(lambda: list_exports(tables))  # If this fails, the folder keeps its earlier tables too.
            self._review(monitor, tables)
        return monitor.record

    def _run_on_store(self, feeds: Sequence[Feed], options: RunOptions) -> RunRecord:
        if FlowStore.is_at(self.store.path):
            raise ReconError(f"{self.store.path} is the store of a job with legs. Point [state] at a new folder.")
        sink = self.output.sink
        with self._describe_run(feeds, options).prepare(self.store.path, self.name) as prepared:
            check_not_delivered([*(sink.files.values() if sink else ()), *self.output.reports], feeds)
            if sink is not None:
                sink.check_place(prepared.inputs)
            prepared.commit()
            tables, monitor = prepared.tables, prepared.monitor
            if sink is not None:
                monitor.attempt_output(lambda: sink.update(tables, list_match_parts(tables)))
            monitor.attempt_output(lambda: self._export(lambda: list_exports(tables)))
            self._review(monitor, tables)
            monitor.finish()
            monitor.save()
        return monitor.record

    def _review(self, monitor: RunMonitor, tables: Tables) -> None:
        findings = record_diagnosis(monitor, tables)
        self._write_reports(monitor, lambda path: write_report(tables, path, findings))


def load_to_run(path: str | os.PathLike[str]) -> Job | FlowJob:
    """Load a job for the command line.

    One that cannot be loaded, as for want of a variable, is a failed run: it alerts and leaves a record.
    """
    try:
        return Job.load(path)
    except ReconError as error:
        alerts = run_log = None
        with suppress(ReconError):
            alerts = read_alerts(path)
        with suppress(ReconError):
            store = open_store(path)
            if isinstance(store, FlowStore):
                store = store.legs[store.route.legs[0]]
            run_log = RunLog(Catalogue(store.path)) if Store.is_at(store.path) else None
        record = RunRecord()
        with ExitStack() as locks, RunMonitor(alerts, record, run_log, Path(path).stem).watch():
            if run_log is not None:
                locks.enter_context(run_log.begin(record))
            raise error


def open_store(path: str | os.PathLike[str]) -> Store | FlowStore:
    """Return the store of a job file, or the one in a folder."""
    place, is_store = locate_results(path) if is_job_file(path) else (path, True)
    if not is_store:
        raise ReconError(f"{path} has no [state], so it keeps no store.")
    return FlowStore(place) if FlowStore.is_at(place) else Store(place)
