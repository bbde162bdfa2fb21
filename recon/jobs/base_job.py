"""What a job does whether it has two sides or legs: it chooses the kind of run, writes the outputs and reports."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date
from functools import partial

from recon.errors import ReconError
from recon.execution.budget import Resources
from recon.jobs.job_file import Output, State
from recon.monitoring.alerts import Alerts
from recon.monitoring.monitor import RunMonitor
from recon.monitoring.record import RunRecord
from recon.results.exports import Export
from recon.scratch import remove_abandoned
from recon.stages import timed_stage
from recon.store.run_options import RunOptions


@dataclass(frozen=True, kw_only=True)
class BaseJob:
    """Where a job's results go, and what it may use. With a `state`, each of its runs is a night on a store."""

    output: Output = field(default_factory=Output)
    resources: Resources = field(default_factory=Resources)
    state: State | None = None
    alerts: Alerts = field(default_factory=Alerts)
    name: str = "recon"  # In alerts and metrics.

    def _require_state(self) -> State:
        if self.state is None:
            raise ReconError("This job has no [state], so it keeps no store.")
        return self.state

    def _is_one_off(self, as_of: date | str | None, feed_changed: bool, rematch: bool) -> bool:
        """Say whether the job has no store. It then refuses the options that only a night takes."""
        if self.state is None and (as_of is not None or feed_changed or rematch):
            raise ReconError("as_of, feed_changed and rematch concern a store, and this job has no [state].")
        return self.state is None

    def _choose_options(self, as_of: date | str | None, feed_changed: bool, rematch: bool) -> RunOptions:
        return RunOptions(
            as_of=as_of,
            watermark=self._require_state().watermarks,
            alerts=self.alerts,
            resources=self.resources,
            feed_changed=feed_changed,
            rematch=rematch,
        )

    @contextmanager
    def _watch_one_off(self, record: RunRecord) -> Iterator[RunMonitor]:
        """Time a run without a store, which is the block, and send its alerts however it ends."""
        if self.output.path is None and self.output.uri is None:
            raise ReconError("A job needs a path or a uri in [output], or a path in [state].")
        monitor = RunMonitor(self.alerts, record, None, self.name)
        with monitor.watch():
            monitor.start()
            remove_abandoned(self.resources.temp_dir)
            yield monitor
            monitor.finish()

    def _export(self, list_exports: Callable[[], Sequence[Export]]) -> None:
        """Write the tables to the job's database, if it has one."""
        if (database := self.output.database) is not None:
            database.write(list_exports())

    def _write_reports(self, monitor: RunMonitor, write: Callable[[str], object]) -> None:
        """Report on a run whose results are safe. Nothing here can fail it."""
        for path in self.output.reports:
            with timed_stage("report"):
                monitor.attempt("report", partial(write, path))
