"""A job with legs, and running it."""

import dataclasses
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import date
from functools import partial

from recon.flows.export import list_flow_exports
from recon.flows.flow import Flow
from recon.flows.night import FlowNight, FlowPreview
from recon.flows.one_off import FlowPlan
from recon.flows.record import FlowRecord
from recon.flows.report import name_leg_reports, write_flow_report
from recon.flows.sink import FlowSink
from recon.flows.store import FlowStore
from recon.flows.tables import FlowTables
from recon.jobs.base_job import BaseJob
from recon.jobs.steps import check_not_delivered, record_diagnosis, record_one_off
from recon.monitoring.fingerprint import fingerprint
from recon.monitoring.monitor import RunMonitor
from recon.monitoring.record import RunRecord


@dataclass(frozen=True)
class FlowJob(BaseJob):
    """A flow, and where its results go. `Job.load` gives one for a job file that has legs."""

    flow: Flow

    @property
    def store(self) -> FlowStore:
        return FlowStore(self._require_state().path)

    def run(
        self,
        as_of: date | str | None = None,
        *,
        feeds: Mapping[str, object] | None = None,
        feed_changed: bool = False,
        rematch: bool = False,
    ) -> FlowRecord:
        """Run all the legs, as `Job.run` does one. `feeds` has data to read in place of the job's own, by feed."""
        flow = self.flow.with_data(feeds or {})
        if self._is_one_off(as_of, feed_changed, rematch):
            return self._run_once(flow)
        options = self._choose_options(as_of, feed_changed, rematch)
        return self._run_on_store(FlowNight(flow=flow, **options.to_keywords()))

    def plan(
        self,
        as_of: date | str | None = None,
        *,
        feeds: Mapping[str, object] | None = None,
        feed_changed: bool = False,
        rematch: bool = False,
    ) -> FlowPreview:
        """Return what `run` would do in each leg with the same arguments. Nothing is written or sent."""
        options = self._choose_options(as_of, feed_changed, rematch)
        return FlowNight(flow=self.flow.with_data(feeds or {}), **options.to_keywords()).preview(self.store.path)

    @property
    def _sink(self) -> FlowSink | None:
        return None if self.output.sink is None else FlowSink(self.output.sink, self.flow.route)

    def _run_once(self, flow: Flow) -> FlowRecord:
        """One monitor times the whole run and sends its alerts. Those of the legs only fill in their records."""
        sink, record, legs = self._sink, FlowRecord(), dict[str, RunMonitor]()
        for leg, feeds in zip(flow.legs, flow.sides, strict=True):
            leg_record = RunRecord(fingerprint=fingerprint(feeds, leg.settings))
            legs[leg.name] = RunMonitor(self.alerts, leg_record, None, self.name, is_quiet=True)
        with self._watch_one_off(record) as monitor:
            plan = FlowPlan(flow, self.resources)
            with sink.open(plan.files) if sink else nullcontext(lambda tables: None) as write:
                results = plan.execute()
                tables = FlowTables(flow.route, results)
                write(tables)
                for name, feeds in zip(legs, flow.sides, strict=True):
                    record_one_off(legs[name], feeds, results[name])
                    legs[name].record.status = "done"
                    legs[name].record.note_time({})
                record.stages = tables.stages.to_dicts()
                self._export(lambda: list_flow_exports(tables))  # If this fails, the folder keeps its tables too.
            self._review(monitor, legs, tables)
            record.add_up({name: leg.record for name, leg in legs.items()})
            for alert in record.list_leg_alerts():
                monitor.alert(alert["kind"], alert["message"])
        return record

    def _run_on_store(self, night: FlowNight) -> FlowRecord:
        """The first leg's monitor also keeps what concerns the whole, such as an output that could not be written."""
        sink, database, stages = self._sink, self.output.database, []
        reports = [str(it) for path in self.output.reports for it in name_leg_reports(path, self.flow.route).values()]
        with night.prepare(self.store.path, self.name) as prepared:
            outputs = [*(sink.files if sink else ()), *self.output.reports, *reports]
            check_not_delivered(outputs, list(night.flow.feeds.values()))
            if sink is not None:
                sink.check_place(prepared.inputs)
            prepared.commit()
            tables, legs = prepared.tables, {name: leg.monitor for name, leg in prepared.legs.items()}
            monitor = legs[self.flow.route.legs[0]]
            if sink is not None:
                monitor.attempt_output(partial(sink.update, tables))
            monitor.attempt_output(lambda: self._export(lambda: list_flow_exports(tables)))
            self._review(monitor, legs, tables)
            if sink or database or reports:  # Otherwise there is no trace, which takes a pass over all of history.
                monitor.attempt("trace", lambda: stages.extend(tables.stages.to_dicts()))
            for leg in legs.values():
                leg.finish()
                leg.save()
        return dataclasses.replace(prepared.record, stages=stages)

    def _review(self, monitor: RunMonitor, legs: Mapping[str, RunMonitor], tables: FlowTables) -> None:
        findings = {name: record_diagnosis(leg, tables.legs[name]) for name, leg in legs.items()}
        self._write_reports(monitor, lambda path: write_flow_report(tables, path, findings))
