"""A run on a store, from taking the lock to leaving a record."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from pathlib import Path
from typing import Protocol

import polars as pl

from recon.engine.settings import Settings
from recon.errors import ReconError
from recon.execution.budget import Resources
from recon.execution.plan import Plan
from recon.execution.sizing import weigh
from recon.feeds.feed import Feed
from recon.matching.presets import rules_without_rates
from recon.monitoring.alerts import Alerts
from recon.monitoring.fingerprint import fingerprint
from recon.monitoring.monitor import RunMonitor
from recon.monitoring.record import RunRecord, amounts_of
from recon.parallel import parallel_map
from recon.results.config import FeedConfig
from recon.schema import SIDES, TYPES, Side
from recon.stages import stage
from recon.store.catalogue import Catalogue
from recon.store.compatibility import admit, check_debits
from recon.store.delivery import Delivery
from recon.store.rematch import wait_days
from recon.store.run_log import RunLog
from recon.store.schema import ACCEPTED
from recon.store.state import StoreState
from recon.store.work import Work


class Outputs(Protocol):
    """What a job writes besides the store."""

    def publish(
        self, snapshot: StoreState, record: RunRecord, inputs: Sequence[str], commit: Callable[[], None]
    ) -> None:
        """Given the store as it is about to be. Calls `commit` once nothing else is likely to fail."""

    def report(self, home: Path) -> None:
        """After the commit. A failure here raises an alert, and the run stands."""


@dataclass(frozen=True, kw_only=True)
class IncrementalRun:
    feeds: Sequence[Feed | None]  # The source's, then the target's.
    settings: Settings
    watermarks: Mapping[Side, str] = field(default_factory=dict)  # The columns that order a row's versions.
    as_of: date | str | None = None
    alerts: Alerts = field(default_factory=Alerts)
    resources: Resources = field(default_factory=Resources)
    feed_changed: bool = False

    def run(self, home: Path, name: str, outputs: Outputs | None = None) -> RunRecord:
        """If this raises, the store is as it was, but for the record of a failed run."""
        record = RunRecord(as_of=_day(self.as_of), fingerprint=fingerprint(self.feeds, self.settings))
        catalogue = Catalogue(home)
        journal = RunLog(catalogue)
        watch = RunMonitor(self.alerts, record, journal, name)
        with watch.running():
            snapshot = StoreState(catalogue)
            with snapshot.explained():
                catalogue.sweep()
                work = self._work(snapshot, record)
                _count(record, work)
                done = journal.done()
                for side, feed in zip(SIDES, self.feeds, strict=True):
                    if feed is not None and feed.debit_sign is None and not self.feed_changed:
                        check_debits(side, record, done)
                watch.judge(done, snapshot.facts.last_heard, lambda day: wait_days(self.settings, day))
                with stage("store"):
                    snapshot.tidy()
                    snapshot.prove()

            def commit() -> None:
                watch.finish()
                with snapshot.explained(), snapshot.committed() as db:
                    for delivery in work.deliveries:
                        delivery.save(db)
                    journal.save(db, record, watch.raised)

            if outputs is None:
                commit()
            else:
                outputs.publish(snapshot, record, [path for it in work.deliveries for path in it.paths], commit)
                watch.attempt("report", lambda: outputs.report(home))
        return record

    def _work(self, snapshot: StoreState, record: RunRecord) -> Work:
        facts, settings, rules = snapshot.facts, self.settings, rules_without_rates(self.settings.rules)
        record.watermarks_before = dict(facts.watermarks)
        with stage("open"):
            snapshot.check_files()
            snapshot.mend_indexes()
            deliveries = parallel_map(
                lambda it: Delivery.of(snapshot, *it, settings, self.watermarks.get(it[0]), self.resources.temp_dir),
                zip(SIDES, self.feeds, strict=True),
            )
            readers = [reader for delivery in deliveries for reader in delivery.readers]
            if not readers and not facts.run:
                raise ReconError("Neither feed has anything to read. Check the paths, or wait for the delivery.")
            admit(snapshot, settings, {delivery.side: delivery.readers for delivery in deliveries}, self.feed_changed)
        work = Work(snapshot, settings, deliveries, retry=rules != facts.rules)
        work.take_rates()
        facts.run, facts.as_of, facts.rules = record.run or 0, str(record.as_of), rules

        # Partitions are settled here, one after another, since each changes the store.
        resources = dataclasses.replace(self.resources, executor=None, scheduler=None)
        weighed = weigh(Plan(readers, snapshot.shape.layout(settings)), resources) if readers else None
        remaining = iter(weighed.readers if weighed else ())
        for delivery in deliveries:
            delivery.readers = [next(remaining) for _ in delivery.readers]
        if weighed is None or weighed.fits:
            work.at_once()
        else:
            from recon.store.bulk import in_partitions

            in_partitions(work, resources, weighed.sizes)

        for delivery, feed in zip(deliveries, self.feeds, strict=True):
            side, counts = delivery.side, work.counts[delivery.side]
            facts.watermarks[side] = delivery.watermark_after()
            if side not in facts.last_heard or any(counts[f"rows_{n}"] for n in ("new", "corrected", "rejected")):
                # A run for an earlier day takes back no news. A day still to come was a slip, and does not stay.
                facts.last_heard[side] = max(facts.as_of, min(facts.last_heard.get(side, ""), str(date.today())))
            if feed is not None:
                facts.setups[side] = dataclasses.asdict(FeedConfig.of(feed, files=delivery.paths))
        return work


def _count(record: RunRecord, work: Work) -> None:
    snapshot, effect = work.snapshot, work.effect
    for delivery in work.deliveries:
        counts = {"rows_read": delivery.rows, **work.counts[delivery.side]}
        record.feeds[delivery.side] = {**counts, **delivery.details()}
        for name, rows in counts.items():
            setattr(record, name, record[name] + rows)
    record.watermarks_after = dict(snapshot.facts.watermarks)
    record.matched_by_rule = dict(sorted(effect.matched_by_rule.items()))
    record.rows_matched = effect.matched_by_rule.total()
    record.exceptions_new, record.exceptions_closed = effect.opened, effect.closed
    record.exceptions_open, record.cases_open = snapshot.rows("open"), snapshot.facts.cases_open
    record.rows_pending, record.rejected_open = snapshot.rows("pending"), snapshot.rows("rejected")
    placed, status = snapshot.totals.placed(snapshot.shape), pl.col("status")
    by_type = placed.filter(status == "open").group_by("outcome").agg(pl.col("rows").sum())
    record.exceptions_by_type = dict.fromkeys(TYPES, 0) | dict(by_type.rows())
    record.amounts = amounts_of(placed.filter(status.is_in(ACCEPTED)), status != "matched")


def _day(as_of: date | str | None) -> date:
    if isinstance(as_of, date):
        return as_of.date() if isinstance(as_of, datetime) else as_of
    try:
        return date.today() if as_of is None else date.fromisoformat(as_of)
    except (ValueError, TypeError):
        raise ReconError(f"as_of must be a date such as 2026-03-31, not {as_of!r}.") from None
