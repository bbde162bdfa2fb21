"""A run on a store, from taking the lock to leaving a record."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import date, datetime
from pathlib import Path

from recon.connectors.base import Size
from recon.engine.settings import Settings
from recon.errors import ReconError
from recon.execution.budget import Budget, Resources
from recon.execution.sizing import choose_strategy
from recon.feeds.feed import Feed
from recon.feeds.reader import FeedRows
from recon.monitoring.alerts import Alerts
from recon.monitoring.fingerprint import fingerprint
from recon.monitoring.monitor import RunMonitor
from recon.monitoring.record import RunRecord
from recon.options import check_keys
from recon.parallel import parallel_map
from recon.results.config import FeedConfig
from recon.schema import SIDES, Side
from recon.scratch import ScratchFolder
from recon.stages import timed_stage
from recon.store.bulk import stage_in_partitions
from recon.store.catalogue import Catalogue
from recon.store.changeset import Changeset
from recon.store.commit import Transaction, open_transaction
from recon.store.compatibility import check_debits
from recon.store.delivery import Delivery, find_delivery
from recon.store.plan import Night, plan_changes, plan_night
from recon.store.rematch import count_grace_days
from recon.store.run_log import RunLog
from recon.store.tables import StoreTables

_MAX_LINES_LISTED = 20
_VERSION_COUNTS = ("rows_new", "rows_corrected", "rows_redelivered", "rows_outdated", "rows_rejected")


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
class IncrementalRun:
    """The feeds and options of one run. `Store.add` describes them."""

    feeds: Sequence[Feed | None]  # The source's, then the target's.
    settings: Settings
    watermarks: Mapping[Side, str] = field(default_factory=dict)
    as_of: date | str | None = None
    alerts: Alerts = field(default_factory=Alerts)
    resources: Resources = field(default_factory=Resources)
    feed_changed: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.watermarks, Mapping) or not all(
            isinstance(it, str | None) for it in self.watermarks.values()
        ):
            raise ReconError("watermark must be the name of a column, or a dict of those by side.")
        check_keys({str(side): name for side, name in self.watermarks.items()}, SIDES, "watermark")
        if not isinstance(self.alerts, Alerts):
            raise ReconError(f"alerts must be a recon.Alerts, not a {type(self.alerts).__name__}.")

    @contextmanager
    def prepare(self, home: Path, name: str) -> Iterator[PreparedRun]:
        """Do all of the run but its commit, which is the block's to make. The store is locked until the block ends.

        If this or the block raises before the commit, the store is as it was, but for the record of a failed run.
        """
        record = RunRecord(as_of=_parse_day(self.as_of), fingerprint=fingerprint(self.feeds, self.settings))
        catalogue = Catalogue(home)
        run_log = RunLog(catalogue)
        monitor = RunMonitor(self.alerts, record, run_log, name)
        # The monitor sees a failure to get the lock, and delivers the alerts before the lock is given back.
        with ExitStack() as locks, monitor.watch():
            locks.enter_context(run_log.begin(record))
            monitor.start()
            with open_transaction(catalogue) as transaction:
                with catalogue.translate_errors():
                    night = self._stage_changes(transaction, record)
                    self._check_against_earlier_runs(monitor, transaction, run_log.recent_records())
                    with timed_stage("store"):
                        transaction.compact()
                        transaction.state.prove()
                inputs = [path for delivery in night.deliveries for path in delivery.all_paths]
                yield PreparedRun(monitor, inputs, transaction, run_log)

    def _stage_changes(self, transaction: Transaction, record: RunRecord) -> Night:
        """Plan the night, write its files, and fill in its record."""
        settings, temp_dir = self.settings, self.resources.temp_dir
        record.watermarks_before = dict(transaction.state.metadata.cursors.items())
        with timed_stage("open"):
            transaction.rebuild_indexes()
            state = transaction.state
            deliveries = parallel_map(
                lambda it: find_delivery(state, it[0], it[1], settings, self.watermarks.get(it[0]), temp_dir),
                zip(SIDES, self.feeds, strict=True),
            )
            readers = [reader for delivery in deliveries for reader in delivery.readers]
            if not readers and not state.metadata.run:
                raise ReconError("Neither feed has anything to read. Check the paths, or wait for the delivery.")
            assert record.run is not None and record.as_of is not None
            night = plan_night(state, settings, deliveries, record.run, record.as_of, self.feed_changed)

        # Each partition builds on what the one before has staged, so they all run here, one after another.
        resources = dataclasses.replace(self.resources, executor=None, scheduler=None)
        with ScratchFolder(temp_dir) as scratch:
            strategy = choose_strategy(readers, settings.rules, resources, scratch)
            sized = dict(zip(readers, strategy.readers, strict=True))
            deliveries = [
                dataclasses.replace(it, readers=[sized[reader] for reader in it.readers]) for it in deliveries
            ]
            night = dataclasses.replace(night, deliveries=deliveries)
            if strategy.sizes is None:
                changes, read = plan_changes(state, night)
                with timed_stage("store"):
                    transaction.stage(changes)
            else:
                read = stage_in_partitions(
                    transaction, night, Size.total(strategy.sizes), Budget.measure(resources), scratch.path
                )
        transaction.stage(self._note_feeds(transaction, deliveries))
        _fill_record(record, transaction, deliveries, read)
        return dataclasses.replace(night, deliveries=[dataclasses.replace(it, readers=()) for it in deliveries])

    def _note_feeds(self, transaction: Transaction, deliveries: Sequence[Delivery]) -> Changeset:
        """Remember how far each feed has been read, under what options, and when it last brought anything."""
        metadata, counts = transaction.state.metadata, transaction.staged.counts.versions
        last_delivery_days, feeds = dict(metadata.last_delivery_days), dict(metadata.feeds)
        for delivery, feed in zip(deliveries, self.feeds, strict=True):
            side = delivery.side
            if side not in last_delivery_days or any(
                counts[side, it] for it in ("rows_new", "rows_corrected", "rows_rejected")
            ):
                # A run for an earlier day does not turn this back. A day still to come was a slip, and does not stay.
                last_delivery_days[side] = max(
                    str(metadata.day), min(last_delivery_days.get(side, ""), str(date.today()))
                )
            if feed is not None:
                feeds[side] = FeedConfig.from_feed(feed, files=delivery.all_paths).to_stored()
        cursors = {delivery.side: delivery.cursor for delivery in deliveries}
        return Changeset(
            metadata=dataclasses.replace(metadata, cursors=cursors, last_delivery_days=last_delivery_days, feeds=feeds)
        )

    def _check_against_earlier_runs(
        self, monitor: RunMonitor, transaction: Transaction, done: Sequence[RunRecord]
    ) -> None:
        """Compare the run with the earlier ones. Debits of a new sign stop it; unusual figures raise alerts."""
        for side, feed in zip(SIDES, self.feeds, strict=True):
            if feed is not None and feed.debit_sign is None and not self.feed_changed:
                check_debits(side, monitor.record, done)
        monitor.check_exceptions(done, lambda day: count_grace_days(self.settings, day))
        monitor.check_silence(transaction.state.metadata.last_delivery_days)


def _fill_record(
    record: RunRecord, transaction: Transaction, deliveries: Sequence[Delivery], read: Sequence[FeedRows]
) -> None:
    state, counts = transaction.state, transaction.staged.counts
    for delivery, rows in zip(deliveries, read, strict=True):
        versions = {"rows_read": rows.rows} | {name: counts.versions[delivery.side, name] for name in _VERSION_COUNTS}
        listed = {"files_read": len(delivery.files), "skipped": rows.skipped.head(_MAX_LINES_LISTED).to_dicts()}
        record.feeds[delivery.side] = versions | rows.describe() | listed
        for name, count in versions.items():
            setattr(record, name, record[name] + count)
    record.watermarks_after = dict(state.metadata.cursors.items())
    record.count_work(dict(sorted(counts.matched_by_rule.items())), counts.opened, counts.closed)
    record.count_books(state.totals.combine(state.schema), state.metadata.cases_open)


def _parse_day(as_of: date | str | None) -> date:
    if isinstance(as_of, date):
        return as_of.date() if isinstance(as_of, datetime) else as_of
    try:
        return date.today() if as_of is None else date.fromisoformat(as_of)
    except (ValueError, TypeError):
        raise ReconError(f"as_of must be a date such as 2026-03-31, not {as_of!r}.") from None
