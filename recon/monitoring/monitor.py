"""Watches one run from start to end, however it ends."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from datetime import date
from statistics import fmean
from typing import Protocol

from recon.errors import ReconError, first_line
from recon.monitoring.alerts import TRAILING_RUNS, Alert, Alerts, Receivers
from recon.monitoring.metrics import write_metrics
from recon.monitoring.record import RunRecord
from recon.stages import log, time_stages


class RunLog(Protocol):
    """Where a store keeps records and alerts from one run to the next."""

    def running(self, record: RunRecord) -> AbstractContextManager[None]: ...
    def keep(self, record: RunRecord, alerts: list[Alert]) -> None: ...
    def is_done(self, record: RunRecord) -> bool: ...
    def undelivered(self) -> list[Alert]: ...
    def note_delivery(self, alert: Alert, is_pending: bool) -> None: ...
    def sweep(self) -> None: ...


class RunMonitor:
    def __init__(self, alerts: Alerts | None, record: RunRecord, journal: RunLog | None, name: str) -> None:
        """A one-off run has no `journal`. `name` tells the receivers of alerts which job this is.

        Where the options for `alerts` cannot be read, any alerts wait in the journal for a run that can.
        """
        self._options, self._record, self._journal, self._name = alerts or Alerts(), record, journal, name
        self._knows_receivers = False
        self._has_options = alerts is not None
        self.raised: list[Alert] = []
        self._receivers = Receivers(Alerts())
        self._stages: dict[str, float] = {}
        self._is_late = self._has_lock = False
        record.max_duration_s = float(self._options.max_duration_s)
        self._timer = threading.Timer(min(record.max_duration_s, threading.TIMEOUT_MAX), self._alert_late)
        self._timer.daemon = True

    @contextmanager
    def running(self) -> Iterator[None]:
        with time_stages() as self._stages, ExitStack() as held:
            try:
                try:
                    if self._journal is not None:
                        held.enter_context(self._journal.running(self._record))
                    self._has_lock = True
                finally:
                    self._receivers, self._knows_receivers = Receivers(self._options), self._has_options
                self._timer.start()
                yield
            except BaseException as error:
                self._fail(error)
                raise
            finally:
                self._stop_timer()
                self._sweep()
                self._deliver(with_earlier=self._has_lock)
                if self._options.prometheus:
                    write_metrics(self._options.prometheus, self._name, self._record)
        log.info(
            "The run is done: %d rows read, %d new exceptions.", self._record.rows_read, self._record.exceptions_new
        )

    def judge(self, done: list[RunRecord], last_heard: Mapping[str, str], wait_days: Callable[[date], int]) -> None:
        """Raise the alerts that the figures call for, after the runs `done`. Rows are pending for `wait_days`."""
        record, options = self._record, self._options
        assert record.as_of is not None
        earlier, coming_of_age = self._baseline(done, wait_days)
        if earlier:
            record.exceptions_average = fmean(earlier)
            record.exceptions_threshold = float(options.threshold(earlier) + coming_of_age)
            if record.exceptions_new > record.exceptions_threshold:
                self.alert(
                    "exceptions",
                    f"{record.exceptions_new:,} new exceptions, against an average of "
                    f"{record.exceptions_average:,.1f} over the last {len(earlier)} run(s).",
                )
        for side, day in last_heard.items():
            if (silence := (record.as_of - date.fromisoformat(day)).days) > options.max_silence_days:
                self.alert("silent", f"The {side} has been silent for {silence} days: nothing new since {day}.")

    def alert(self, kind: str, message: str) -> None:
        log.warning("%s", message)
        self.raised.append(Alert(self._record.run, kind, message))
        self._record.alerts = [*self._record.alerts, {"kind": kind, "message": message}]

    def attempt(self, kind: str, step: Callable[[], None]) -> None:
        """A step that comes too late to fail the run."""
        try:
            step()
        except ReconError as error:
            self.alert(kind, str(error))
            self._keep()

    def finish(self) -> None:
        """Close the record of a run that has succeeded. A store's commit must then save it, with `raised`."""
        self._stop_timer()
        self._record.clock(self._stages)
        if (self._record.duration_s or 0) > self._options.max_duration_s and not self._is_late:
            self._note_late()
        self._record.status = "done"

    def _baseline(self, done: list[RunRecord], wait_days: Callable[[date], int]) -> tuple[list[int], int]:
        """The new exceptions of the trailing runs, leaving out those that say nothing about a usual night.

        If all are too early to say, they stand, with the number of pending rows that may come of age on top.
        """
        coming_of_age = 0
        runs = [run for run in done if run.rows_new or run.rows_corrected or run.exceptions_new]
        if runs and self._options.exceptions == "beyond_noise":
            # A first load holds many nights' worth; and until its pending rows come of age, there are too few.
            first_day = runs[0].as_of or date.min
            early_days = wait_days(first_day)

            def is_early(run: RunRecord) -> bool:
                return ((run.as_of or date.min) - first_day).days <= early_days

            if not is_early(self._record):
                usual = [run for run in runs if run.rows_pending <= run.exceptions_new or not is_early(run)]
                runs, coming_of_age = usual or runs, 0 if usual else runs[-1].rows_pending
            runs = runs[1:] if len(runs) > 1 and runs[0] is done[0] else runs
        return [run.exceptions_new for run in runs[-TRAILING_RUNS:]], coming_of_age

    def _note_late(self) -> None:
        self._is_late = True
        self.alert("duration", f"The run has passed its longest duration, {self._options.max_duration_s} s.")

    def _alert_late(self) -> None:
        self._note_late()
        self._keep()
        self._deliver(with_earlier=False)
        self._receivers.try_again()

    def _stop_timer(self) -> None:
        self._timer.cancel()
        if self._timer.is_alive():
            self._timer.join()

    def _fail(self, error: BaseException) -> None:
        self._stop_timer()
        record = self._record
        if isinstance(error, ReconError):
            reason = str(error)
        else:
            reason = "It was interrupted." if isinstance(error, KeyboardInterrupt) else first_line(error)
        has_committed = False
        if self._journal is not None and record.status == "done":
            with suppress(ReconError):
                has_committed = self._journal.is_done(record)
        if not has_committed:  # Nothing that it counted has happened.
            kept = ("run", "started_at", "as_of", "fingerprint", "max_duration_s", "watermarks_before")
            vars(record).update(vars(RunRecord(**{name: record[name] for name in kept}, status="failed", error=reason)))
            record.watermarks_after = record.watermarks_before
            self.raised = [alert for alert in self.raised if alert.kind == "duration"]
            record.alerts = [{"kind": alert.kind, "message": alert.message} for alert in self.raised]
            record.clock(self._stages)
        # The caller is about to be told, so this one is not logged.
        message = f"The run failed{' after it had committed' if has_committed else ''}. {reason}"
        self.raised.append(Alert(record.run, "failed", message))
        record.alerts.append({"kind": "failed", "message": message})
        self._sweep()  # On a full disk, this makes room for the record.
        self._keep()

    def _sweep(self) -> None:
        if self._journal is not None and self._has_lock:
            with suppress(ReconError, OSError):  # The next run sweeps too.
                self._journal.sweep()

    def _keep(self) -> None:
        """If even this fails, alerts are still sent, and the next run finds this one killed."""
        if self._journal is not None:
            with suppress(ReconError):
                self._journal.keep(self._record, self.raised)

    def _deliver(self, with_earlier: bool) -> None:
        """At least once each: an alert stays in the journal until every receiver has taken it."""
        kept = []
        if self._journal is not None:
            with suppress(ReconError):
                kept = [a for a in self._journal.undelivered() if with_earlier or a.run == self._record.run]
        own = {alert.message: alert for alert in self.raised}
        for alert in kept:
            if alert.run == self._record.run and alert.message in own:
                own[alert.message].number = alert.number
        for alert in [*(alert for alert in kept if alert.run != self._record.run), *own.values()]:
            title = f"recon: {self._name}{f', run {alert.run}' if alert.run else ''}: {alert.kind}"
            alert.sent_to |= self._receivers.send(title, alert.message, skipped=alert.sent_to)
            if self._journal is not None and alert.number is not None and self._knows_receivers:
                with suppress(ReconError):
                    self._journal.note_delivery(alert, is_pending=not self._receivers.names <= alert.sent_to)
