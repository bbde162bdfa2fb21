"""Watches one run from start to end, however it ends: times it, raises its alerts and sends them."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

import polars as pl

from recon.errors import LIBRARY_ERRORS, ReconError, first_line
from recon.monitoring.alerts import Alert, Alerts, Receivers, write_metrics
from recon.monitoring.checks import Checks
from recon.monitoring.record import RunRecord
from recon.parallel import cached
from recon.results.controls import describe_failures
from recon.results.tables import Tables
from recon.stages import collect_stage_times, log


class RecordKeeper(Protocol):
    """Keeps records and alerts from one run to the next. A store's `RunLog` is one."""

    def save(self, record: RunRecord, alerts: list[Alert]) -> None: ...
    def is_done(self, record: RunRecord) -> bool: ...
    def unsent_alerts(self, run: int | None) -> list[Alert]: ...
    def note_sent(self, alert: Alert, is_complete: bool) -> None: ...


class RunMonitor:
    """A run goes `with monitor.watch()`, and within that calls `start` before its work and `finish` after it."""

    def __init__(
        self, options: Alerts | None, record: RunRecord, keeper: RecordKeeper | None, job: str, is_quiet: bool = False
    ) -> None:
        """A one-off run has no `keeper`. Where a job's `options` cannot be read, its alerts wait for a run that can.

        The alerts of a run that `is_quiet`, as a preview is, go nowhere but into its record.
        """
        self._is_quiet = is_quiet
        self.record, self.raised = record, list[Alert]()
        self._options, self._has_options, self._keeper, self._job = (
            options or Alerts(),
            options is not None,
            keeper,
            job,
        )
        self._stages: dict[str, float] = {}
        record.max_duration_s = float(self._options.max_duration_s)
        self._timer = threading.Timer(min(record.max_duration_s, threading.TIMEOUT_MAX), self._alert_while_running)
        self._timer.daemon = True

    @contextmanager
    def watch(self) -> Iterator[None]:
        """Record any failure of the block. However it ends, send the alerts and write the metrics."""
        with collect_stage_times() as self._stages:
            try:
                yield
            except BaseException as error:
                self._fail(error)
                raise
            finally:
                self._stop_timer()
                self._send_alerts()
                if self._options.prometheus:
                    write_metrics(self._options.prometheus, self._job, self.record)
        log.info("The run is done: %d rows read, %d new exceptions.", self.record.rows_read, self.record.exceptions_new)

    def start(self) -> None:
        """Check the notify URLs now, so that a mistyped one is found on a good night, and start the clock."""
        _ = self._receivers
        self._timer.start()

    def finish(self) -> None:
        """Close the record of a run that has succeeded. A store's commit must then save it, with `raised`."""
        self._stop_timer()
        self.record.note_time(self._stages)
        if (self.record.duration_s or 0) > self._options.max_duration_s:
            self._alert_late()
        self.record.status = "done"

    def alert(self, kind: str, message: str) -> None:
        if not self._is_quiet:
            self.log_alert(kind, message)
        self._add_alert(kind, message)

    def log_alert(self, kind: str, message: str) -> None:
        log.warning("%s", message)

    def name_sender(self, kind: str) -> str | None:
        """Return the name under which alerts of this kind are sent, or None if another monitor sends them."""
        return self._job

    def attempt(self, kind: str, step: Callable[[], object]) -> None:
        """Take a step that comes too late to fail the run. Whatever goes wrong in it becomes an alert."""
        try:
            step()
        except ReconError as error:
            self.alert(kind, str(error))
        except (Exception, *LIBRARY_ERRORS) as error:
            self.alert(kind, f"The run is done, but its {kind} failed ({type(error).__name__}: {first_line(error)}).")

    def attempt_output(self, write: Callable[[], object]) -> None:
        """Write a store's output after its commit. If that fails, the next run makes up for it."""

        def step() -> None:
            try:
                write()
            except ReconError as error:
                reason = str(error).rstrip(".")
                raise ReconError(f"{reason}. The store has this run, and the next will catch up.") from None

        self.attempt("output", step)

    def save(self) -> None:
        """Save the record as it is now.

        If even that fails, alerts are still sent, and the next run finds what it can.
        """
        if self._keeper is not None:
            with suppress(ReconError):
                self._keeper.save(self.record, self.raised)

    def check_one_off(self, tables: Tables) -> None:
        """Make all the checks of a run that has no earlier ones to be compared with."""
        self.check_controls(tables.controls)
        for kind, message in Checks(self._options, self.record, tables).check_books():
            self.alert(kind, message)

    def check_controls(self, controls: pl.DataFrame, earlier: pl.DataFrame | None = None) -> None:
        """Note the controls, and alert if any has failed. Those that had failed `earlier` have had their alert."""
        self.record.count_controls(controls)
        if earlier is not None and earlier.height:  # Before its first run, a store does not know its scale.
            controls = controls.join(earlier, on=controls.columns, how="anti", nulls_equal=True, maintain_order="left")
        if failure := describe_failures(controls):
            for side in controls.filter(kind="not_empty")["side"]:
                if filtered := self.record.feeds[side]["rows_filtered"]:
                    failure += f" The {side}'s filter left out every row, {filtered:,} in all. Check it."
            self.record.control_failure = failure
            self.alert("control", failure)

    def check_copies(self) -> None:
        """Alert where a copy of an old file disagrees with the store. Only a person knows whether it is meant."""
        for side, feed in self.record.feeds.items():
            if feed["files_copied"] and feed["rows_outdated"]:
                self.alert(
                    "copy",
                    f"{feed['files_copied'][0]} is a copy of an earlier file of the {side}, so its versions of rows "
                    "that have changed since were not taken. To go back to them, export them in a file that differs.",
                )

    @cached
    def _receivers(self) -> Receivers:
        return Receivers(self._options)

    def _add_alert(self, kind: str, message: str) -> None:
        self.raised.append(Alert(self.record.run, kind, message))
        self.record.alerts = [alert.describe() for alert in self.raised]

    def _alert_late(self) -> None:
        if not any(alert.kind == "duration" for alert in self.raised):
            self.alert("duration", f"The run has passed its longest duration, {self._options.max_duration_s} s.")

    def _alert_while_running(self) -> None:
        self._alert_late()
        self.save()
        self._send_alerts()

    def _stop_timer(self) -> None:
        self._timer.cancel()
        if self._timer.is_alive():
            self._timer.join()

    def _fail(self, error: BaseException) -> None:
        self._stop_timer()
        if isinstance(error, ReconError):
            reason = str(error)
        else:
            reason = "It was interrupted." if isinstance(error, KeyboardInterrupt) else first_line(error)
        has_committed = False
        if self._keeper is not None and self.record.status == "done":
            with suppress(ReconError):
                has_committed = self._keeper.is_done(self.record)
        if not has_committed:
            self.record.mark_failed(reason)
            self.record.note_time(self._stages)
            self.raised = [alert for alert in self.raised if alert.kind == "duration"]
        # The caller is about to be told, so this one is not logged.
        self._add_alert("failed", f"The run failed{' after it had committed' if has_committed else ''}. {reason}")
        self.save()

    def _send_alerts(self) -> None:
        """Send each alert at least once: in a store it stays unsent until every receiver has taken it.

        A receiver that refuses an alert is not kept waiting on for the rest. But it gets another chance at this run's
        own, so that nothing about an old alert can hold them up.
        """
        try:
            receivers = self._receivers
        except ReconError:  # The run has failed over that already.
            return
        run, stored = self.record.run, list[Alert]()
        if self._keeper is not None:
            with suppress(ReconError):
                stored = self._keeper.unsent_alerts(run)
        numbers = {alert.message: alert.number for alert in stored if alert.run == run}
        for alert in self.raised:
            alert.number = numbers.get(alert.message)
        for alerts in ([alert for alert in stored if alert.run != run], self.raised):
            down: set[str] = set()
            for alert in alerts:
                if (sender := self.name_sender(alert.kind)) is not None:
                    down |= receivers.send(sender, alert, skipped=down)
                if self._keeper is not None and alert.number is not None and self._has_options:
                    with suppress(ReconError):
                        self._keeper.note_sent(alert, is_complete=sender is None or receivers.names <= alert.sent_to)
