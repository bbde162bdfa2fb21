"""A job with legs, and running it."""

import dataclasses
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from datetime import date
from functools import partial

from recon.errors import ReconError
from recon.execution.budget import Resources
from recon.flows.export import list_flow_exports
from recon.flows.flow import Flow
from recon.flows.night import FlowNight, FlowPreview
from recon.flows.one_off import FlowPlan
from recon.flows.record import FlowRecord
from recon.flows.report import name_leg_reports, write_flow_report
from recon.flows.sink import FlowSink
from recon.flows.store import FlowStore
from recon.flows.tables import FlowTables
from recon.jobs.job_file import Output, State
from recon.jobs.steps import check_not_delivered, record_diagnosis, record_one_off
from recon.monitoring.alerts import Alerts
from recon.monitoring.fingerprint import fingerprint
from recon.monitoring.monitor import RunMonitor
from recon.monitoring.record import RunRecord
from recon.scratch import remove_abandoned
from recon.stages import timed_stage


@dataclass(frozen=True)
class FlowJob:
    """A flow, and where its results go. `Job.load` gives one for a job file that has legs."""

    flow: Flow
    output: Output = field(default_factory=Output)
    resources: Resources = field(default_factory=Resources)
    state: State | None = None
    watermarks: Mapping[str, str] = field(default_factory=dict)  # By feed.
    alerts: Alerts = field(default_factory=Alerts)
    name: str = "recon"

    @property
    def store(self) -> FlowStore:
        if self.state is None:
            raise ReconError("This job has no [state], so it keeps no store.")
        return FlowStore(self.state.path)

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
        if self.state is not None:
            return self._run_on_store(self._describe_night(flow, as_of, feed_changed, rematch))
        if as_of is not None or feed_changed or rematch:
            raise ReconError("as_of, feed_changed and rematch concern a store, and this job has no [state].")
        return self._run_once(flow)

    def plan(
        self,
        as_of: date | str | None = None,
        *,
        feeds: Mapping[str, object] | None = None,
        feed_changed: bool = False,
        rematch: bool = False,
    ) -> FlowPreview:
        """Return what `run` would do in each leg with the same arguments. Nothing is written or sent."""
        home = self.store.path
        return self._describe_night(self.flow.with_data(feeds or {}), as_of, feed_changed, rematch).preview(home)

    @property
    def _sink(self) -> FlowSink | None:
        return None if self.output.sink is None else FlowSink(self.output.sink, self.flow.route)

    def _describe_night(self, flow: Flow, as_of: date | str | None, feed_changed: bool, rematch: bool) -> FlowNight:
        return FlowNight(
            flow=flow,
            watermarks=self.watermarks,
            as_of=as_of,
            alerts=self.alerts,
            resources=self.resources,
            feed_changed=feed_changed,
            rematch=rematch,
        )

    def _run_once(self, flow: Flow) -> FlowRecord:
        """One monitor times the whole run and sends its alerts. Those of the legs only fill in their records."""
        sink, database, record = self._sink, self.output.database, FlowRecord()
        if sink is None and database is None:
            raise ReconError("A job needs a path or a uri in [output], or a path in [state].")
        monitor, legs = RunMonitor(self.alerts, record, None, self.name), dict[str, RunMonitor]()
        for leg, feeds in zip(flow.legs, flow.sides, strict=True):
            leg_record = RunRecord(fingerprint=fingerprint(feeds, leg.settings))
            legs[leg.name] = RunMonitor(self.alerts, leg_record, None, self.name, is_quiet=True)
        with monitor.watch():
            monitor.start()
            remove_abandoned(self.resources.temp_dir)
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
                if database is not None:  # If this fails, the folder keeps its earlier tables too.
                    database.write(list_flow_exports(tables))
            self._review(monitor, legs, tables)
            record.add_up({name: leg.record for name, leg in legs.items()})
            for alert in record.list_leg_alerts():
                monitor.alert(alert["kind"], alert["message"])
            monitor.finish()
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
            if database is not None:
                monitor.attempt_output(lambda: database.write(list_flow_exports(tables)))
            self._review(monitor, legs, tables)
            if sink or database or reports:  # Otherwise there is no trace, which takes a pass over all of history.
                monitor.attempt("trace", lambda: stages.extend(tables.stages.to_dicts()))
            for leg in legs.values():
                leg.finish()
                leg.save()
        return dataclasses.replace(prepared.record, stages=stages)

    def _review(self, monitor: RunMonitor, legs: Mapping[str, RunMonitor], tables: FlowTables) -> None:
        """Diagnose and report on a run whose results are safe. Nothing here can fail it."""
        findings = {name: record_diagnosis(leg, tables.legs[name]) for name, leg in legs.items()}
        for path in self.output.reports:
            with timed_stage("report"):
                monitor.attempt("report", partial(write_flow_report, tables, path, findings))
