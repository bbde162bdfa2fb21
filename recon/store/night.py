"""Stages all that a run changes. That is usually one pass over the deliveries, but there can be up to four kinds.

| Pass         | When                                                  | Takes in                                     |
| ------------ | ----------------------------------------------------- | -------------------------------------------- |
| Filling      | The job reads a column that the stored rows lack      | That column, from the files read before      |
| The delivery | Always                                                | New files, a database's changes, or frames   |
| Tie-out      | A database's checksum differs from the store's        | The lines that differ                        |
| Rematch      | It is asked for                                       | Nothing: today's rules see all matches again |
"""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

import polars as pl
from polars import col

from recon.connectors.base import Size
from recon.engine.settings import Settings
from recon.errors import ReconError
from recon.execution.budget import Budget, peak_bytes
from recon.execution.sizing import choose_strategy
from recon.feeds.feed import Feed
from recon.feeds.reader import FeedRows
from recon.monitoring.record import RunRecord
from recon.parallel import parallel_map
from recon.results.config import FeedConfig
from recon.schema import SIDES, Side
from recon.scratch import ScratchFolder, remove_abandoned
from recon.stages import timed_stage
from recon.store.bulk import stage_in_partitions
from recon.store.days import choose_day
from recon.store.decisions.endings import list_ended_decisions
from recon.store.intake import tie_out
from recon.store.intake.compatibility import check_compatible, has_new_columns
from recon.store.intake.controls import note_controls
from recon.store.intake.delivery import Delivery, DeliveryFinder
from recon.store.intake.fetcher import Fetcher
from recon.store.plan import Night, note_rules, plan_changes
from recon.store.rematching.affected import RematchRequest
from recon.store.rematching.bookings import plan_bookings
from recon.store.rematching.rematch import rematch
from recon.store.run_options import RunOptions
from recon.store.storage.changeset import Changeset
from recon.store.storage.commit import Transaction

MAX_LINES_LISTED = 20
_VERSION_COUNTS = ("rows_new", "rows_corrected", "rows_redelivered", "rows_outdated", "rows_rejected", "rows_withdrawn")
_REMATCHED_ROW_BYTES = 500  # A stored row is wider than a delivered one, and is held as it was and as it will be.


@dataclass(frozen=True, kw_only=True)
class NightOptions(RunOptions):
    """The two sides of one run, with its options."""

    feeds: Sequence[Feed | None]  # The source's, then the target's.
    settings: Settings
    may_start_empty: bool = False  # A first run need not have anything to read.
    share: Callable[[Delivery], Delivery] = lambda delivery: delivery  # Lets two stores read one delivery once.
    fetchers: Mapping[Side, Fetcher] = field(default_factory=dict)  # Lets them fetch it once, too.

    def __post_init__(self) -> None:
        self.check(SIDES)


def stage_night(transaction: Transaction, options: NightOptions, record: RunRecord) -> list[str]:
    """Stage the run, and fill in its record, which has its number and the day asked for. Return the feeds' files."""
    record.watermarks_before = dict(transaction.state.metadata.cursors.items())
    remove_abandoned(options.resources.temp_dir)
    with ScratchFolder(options.resources.temp_dir) as scratch, ExitStack() as closing:
        stager = _Stager(transaction, options, scratch)
        with timed_stage("open"):
            transaction.repair()
            finder = DeliveryFinder(
                transaction.state, options.settings, options.resources.temp_dir, scratch, closing, options.fetchers
            )
            night, fills = stager.open(finder, record)
        if any(delivery.readers for delivery in fills):
            stager.take_in(Night(options.settings, fills))
        stager.take_in(night)
        deliveries = [stager.tie_out(delivery) for delivery in night.deliveries]
        if options.rematch:
            stager.rematch_all()
        with timed_stage("store"):
            if (cleared := plan_bookings(transaction.before, transaction.state, options.settings)) is not None:
                transaction.stage(cleared)
        stager.close(deliveries, record)
    return [path for delivery in deliveries for path in delivery.inbox.paths.values()]


class _Stager:
    def __init__(self, transaction: Transaction, options: NightOptions, scratch: ScratchFolder) -> None:
        self._transaction, self._options, self._scratch = transaction, options, scratch
        # Each partition builds on what the one before has staged, so they all run here, one after another.
        self._resources = dataclasses.replace(options.resources, executor=None, scheduler=None)
        self._read: dict[Side, list[FeedRows]] = defaultdict(list)

    def open(self, finder: DeliveryFinder, record: RunRecord) -> tuple[Night, list[Delivery]]:
        """Find the deliveries, check the job against the store, and stage the run's number, day, rules and columns."""
        options, state, as_of = self._options, self._transaction.state, record.as_of
        assert record.run is not None and as_of is not None
        day = record.as_of = choose_day(state, as_of)
        record.as_of_given = as_of

        def find(side: Side, feed: Feed | None) -> tuple[Delivery, Delivery]:
            watermark, fill = options.find_watermark(side), Delivery(side, only_fills=True)
            if has_new_columns(state, options.settings, side, feed):
                fill = finder.find_fills(side, feed, watermark)
            return options.share(dataclasses.replace(finder.find(side, feed, watermark), is_late=as_of < day)), fill

        deliveries, fills = zip(
            *parallel_map(lambda it: find(*it), zip(SIDES, options.feeds, strict=True)), strict=True
        )
        if not any(delivery.readers for delivery in deliveries) and not (state.metadata.run or options.may_start_empty):
            raise ReconError("Neither feed has anything to read. Check the paths, or wait for the delivery.")
        metadata = check_compatible(state, options.settings, deliveries, fills, options.feed_changed)
        metadata = note_rules(state.after(Changeset(metadata=metadata)), options.settings)
        self._transaction.stage(
            Changeset(
                metadata=dataclasses.replace(metadata, run=record.run, as_of=str(day)),
                files=[file for delivery in deliveries for file in delivery.inbox.restamped],
            )
        )
        has_new_rules = not metadata.matches_like(state.metadata) or any(fill.readers for fill in fills)
        has_earlier_day = state.metadata.as_of is not None and day < state.metadata.day
        return Night(options.settings, deliveries, has_new_rules, has_earlier_day), list(fills)

    def take_in(self, night: Night) -> None:
        transaction = self._transaction
        readers = [reader for delivery in night.deliveries for reader in delivery.readers]
        strategy = choose_strategy(readers, night.settings.rules, self._resources, self._scratch)
        sized = dict(zip(readers, strategy.readers, strict=True))
        deliveries = [dataclasses.replace(it, readers=[sized[one] for one in it.readers]) for it in night.deliveries]
        night = dataclasses.replace(night, deliveries=deliveries)
        if strategy.sizes is None:
            changes, read = plan_changes(transaction.state, night, strategy.rows)
            with timed_stage("store"):
                transaction.stage(changes)
        else:
            whole, budget = Size.total(strategy.sizes), Budget.measure(self._resources)
            read = stage_in_partitions(transaction, night, whole, budget, self._scratch.path)
        for delivery, rows in zip(deliveries, read, strict=True):
            if not delivery.only_fills:
                self._read[delivery.side].append(rows)

    def tie_out(self, delivery: Delivery) -> Delivery:
        def take_in(difference: Delivery) -> None:
            deliveries = [difference if side == delivery.side else Delivery(side) for side in SIDES]
            self.take_in(Night(self._options.settings, deliveries))

        if not tie_out.is_due(delivery, self._transaction.state.metadata.day):
            return delivery
        return tie_out.tie_out(self._transaction, delivery, take_in)

    def rematch_all(self) -> None:
        """Put every automatic match through today's rules: as many at a time as fit, or all if a rule crosses keys."""
        settings, budget, state = self._options.settings, Budget.measure(self._resources), self._transaction.state
        rows, passes = sum(state.count_rows(side) for side in SIDES), 1
        size = Size(rows, rows * _REMATCHED_ROW_BYTES)
        if settings.first_crossing_rule is not None:
            budget.check_crossing(settings.first_crossing_rule, size)
        elif peak_bytes(size) > budget.max_pass:
            passes = budget.count_partitions(size)
        for number in range(passes):
            is_due = state.metadata.is_provisional & (col("key").hash() % passes == number)
            matches = [state.read(side, ["matched"], is_due, ["match_id"])["match_id"].unique() for side in SIDES]
            request = RematchRequest(matches=matches, everything=number == 0)
            self._transaction.stage(rematch(self._transaction.state, settings, request))
            self._transaction.merge_indexes()

    def close(self, deliveries: Sequence[Delivery], record: RunRecord) -> None:
        """Remember how far each feed has been read, under what options, and when it last brought anything."""
        metadata, counts = self._transaction.state.metadata, self._transaction.staged.counts
        last_delivery_days, feeds = dict(metadata.last_delivery_days), dict(metadata.feeds)
        for delivery in deliveries:
            side, rows = delivery.side, FeedRows.concat(self._read[delivery.side])
            metadata = dataclasses.replace(metadata, controls=note_controls(metadata, delivery, rows))
            versions = {"rows_read": rows.rows} | {name: counts.versions[side, name] for name in _VERSION_COUNTS}
            record.feeds[side] = versions | rows.describe() | _describe_delivery(delivery, rows)
            for name, count in versions.items():
                setattr(record, name, record[name] + count)
            has_news = any(versions[it] for it in ("rows_new", "rows_corrected", "rows_rejected", "rows_withdrawn"))
            last_day = metadata.as_of if has_news else last_delivery_days.get(side, metadata.as_of)
            last_delivery_days[side] = min(str(last_day), str(metadata.day))
            if delivery.feed is not None:
                feeds[side] = FeedConfig.from_feed(delivery.feed, files=list(delivery.inbox.paths.values())).to_stored()
        cursors = {delivery.side: delivery.cursor for delivery in deliveries}
        metadata = dataclasses.replace(metadata, cursors=cursors, last_delivery_days=last_delivery_days, feeds=feeds)
        self._transaction.stage(Changeset(metadata=metadata))

        state = self._transaction.state
        record.watermarks_after = dict(cursors.items())
        record.count_work(dict(sorted((+counts.matched_by_rule).items())), counts.opened, counts.closed)
        record.count_books(state.totals.combine(state.schema), metadata.cases_open)
        record.decisions_ended = list_ended_decisions(state)
        record.learnt = list(metadata.learnt["sentences"]) if metadata.learnt else []


def _describe_delivery(delivery: Delivery, rows: FeedRows) -> dict[str, object]:
    inbox = delivery.inbox
    skipped = rows.skipped.head(MAX_LINES_LISTED).with_columns(
        col("file").map_batches(inbox.name_objects_in, pl.String)
    )
    described: dict[str, object] = {"files_read": len(inbox.changed), "skipped": skipped.to_dicts()}
    described["files_passed_over"] = list(inbox.passed_over[:MAX_LINES_LISTED])
    copies = [file.label for file in inbox.changed if file.before is None and not file.is_new_export]
    described["files_copied"] = copies[:MAX_LINES_LISTED]
    if delivery.database is not None:
        described["tied_out"] = delivery.cursor["tied_out"]
    return described
