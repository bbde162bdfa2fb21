"""A run on a store, from taking the lock to leaving a record."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from recon.monitoring.fingerprint import fingerprint
from recon.monitoring.monitor import RunMonitor
from recon.monitoring.record import RunRecord
from recon.schema import SIDES
from recon.stages import timed_stage
from recon.store.days import parse_day
from recon.store.intake.compatibility import check_currencies_written, check_debits, describe_unknown_columns
from recon.store.night import NightOptions, stage_night
from recon.store.periods.closed_changes import describe_changes_to_closed
from recon.store.storage.catalogue import Catalogue
from recon.store.storage.commit import Transaction, open_transaction
from recon.store.storage.run_log import RunLog
from recon.store.tables import StoreTables
from recon.store.watch import check_night

_MAX_DOUBTS_NAMED = 3


@dataclass(frozen=True)
class PreparedRun:
    """A run whose changes are on disk and proved. It comes to nothing unless it is committed."""

    monitor: RunMonitor
    inputs: Sequence[str]  # All of the feeds' files.
    transaction: Transaction
    run_log: RunLog

    @property
    def tables(self) -> StoreTables:
        """The store as this run leaves it."""
        return StoreTables(self.transaction.state)

    def commit(self) -> None:
        """Make the changes, the record and the alerts part of the store, all at once."""
        self.monitor.finish()
        with self.transaction.state.catalogue.translate_errors():
            self.transaction.commit(lambda db: self.run_log.write(db, self.monitor.record, self.monitor.raised))


@dataclass(frozen=True, kw_only=True)
class IncrementalRun(NightOptions):
    """A night, watched and recorded."""

    def begin_record(self) -> RunRecord:
        return RunRecord(as_of=parse_day(self.as_of), fingerprint=fingerprint(self.feeds, self.settings))

    def make_monitor(self, record: RunRecord, run_log: RunLog, name: str) -> RunMonitor:
        return RunMonitor(self.alerts, record, run_log, name)

    @contextmanager
    def prepare(self, home: Path, name: str) -> Iterator[PreparedRun]:
        """Do all of the run but its commit, which is the block's to make. The store is locked until the block ends.

        If this or the block raises before the commit, the store is as it was, but for the record of a failed run.
        """
        record, catalogue = self.begin_record(), Catalogue(home)
        run_log = RunLog(catalogue)
        monitor = self.make_monitor(record, run_log, name)
        # The monitor sees a failure to get the lock, and delivers the alerts before the lock is given back.
        with ExitStack() as locks, monitor.watch():
            locks.enter_context(run_log.begin(record))
            monitor.start()
            with open_transaction(catalogue) as transaction:
                with catalogue.translate_errors():
                    inputs = self.stage(transaction, monitor)
                    with timed_stage("store"):
                        transaction.compact()
                        transaction.state.prove()
                yield PreparedRun(monitor, inputs, transaction, run_log)

    def stage(self, transaction: Transaction, monitor: RunMonitor) -> list[str]:
        """Stage the night and compare it with earlier ones. Debits of a new sign stop it; odd figures raise alerts."""
        inputs = stage_night(transaction, self, monitor.record)
        done = RunLog(transaction.state.catalogue).recent_records()
        for side, feed in zip(SIDES, self.feeds, strict=True):
            if feed is not None and feed.debit_sign is None and not (self.feed_changed or feed.has_parts):
                check_debits(side, monitor.record, done)
        check_currencies_written([monitor.record, *done])
        monitor.check_controls(StoreTables(transaction.state).controls, StoreTables(transaction.before).controls)
        monitor.check_copies()
        if doubts := transaction.staged.counts.doubts:
            monitor.alert("doubt", " ".join(doubts[:_MAX_DOUBTS_NAMED]))
        for kind, message in check_night(transaction, self.settings, self.alerts, monitor.record, done):
            monitor.alert(kind, message)
        for message in describe_unknown_columns(transaction.before, transaction.state, self.settings):
            monitor.alert("columns", message)
        for message in describe_changes_to_closed(transaction.before, transaction.state):
            monitor.alert("closed", message)
        return inputs
