"""A delivery that is too large for memory, such as a first load.

It takes the steps of `plan_changes` a partition at a time, and stages a changeset for each. Rows are partitioned twice:
by id, so that all versions of a row meet; and then the new ones by key, so that all partners meet. A store looks ids
and keys up whatever their scope, so scopes play no part in either.
"""

import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from recon.batch.arrays import release_buffers
from recon.batch.row_arrays import EngineInput
from recon.connectors.base import Size
from recon.execution.blocks import InputPart, SpillBlock
from recon.execution.budget import Budget
from recon.execution.spill import Partition, hash_partition, split_oversized
from recon.execution.workers import Workers
from recon.feeds.reader import FeedRows
from recon.parallel import parallel_map
from recon.schema import SIDES, UNDECIDED, Side
from recon.stages import timed_stage
from recon.store.changeset import Changeset
from recon.store.commit import Transaction
from recon.store.delivery import Delivery, row_after
from recon.store.plan import Night, request_rematch
from recon.store.rematch import RematchRequest, find_affected, rematch
from recon.store.state import StoreState
from recon.store.versions import VersionDiff, diff_missing_ids, diff_versions, split_off_missing_ids

_TYPICAL_ROW_BYTES = 100


@dataclasses.dataclass(frozen=True)
class _SpilledDelivery:
    identified: list[SpillBlock]  # Partitioned by id.
    missing_ids: list[SpillBlock]
    feed: FeedRows  # Without its rows.
    next_row: int


def stage_in_partitions(
    transaction: Transaction, night: Night, whole: Size, budget: Budget, folder: Path
) -> list[FeedRows]:
    """Stage all that a night changes, and return what reading each side has shown. `whole` is the size of both."""
    transaction.stage(night.opening)
    state, count = transaction.state, budget.count_partitions(whole)
    with timed_stage("partition"):
        rows = budget.chunk_rows(whole, whole)
        spilled = parallel_map(lambda it: _spill_by_id(state, it, rows, count, folder), night.deliveries)
    next_row = {side: it.next_row for side, it in zip(SIDES, spilled, strict=True)}
    transaction.stage(Changeset(metadata=dataclasses.replace(state.metadata, next_row=next_row)))

    blank = EngineInput([it.feed.valid for it in spilled], [it.feed.rejected for it in spilled])
    diffs, by_key = list[VersionDiff](), list[SpillBlock]()
    with timed_stage("take in"):
        for side, delivery in enumerate(night.deliveries):
            steps = [(diff_versions, it) for it in Partition(spilled[side].identified, blank).by_bucket()]
            if delivery.readers:
                steps.append((diff_missing_ids, Partition(spilled[side].missing_ids, blank)))
            for compare, partition in steps:
                loaded = partition.load()
                diff = compare(transaction.state, delivery, loaded.valid[side], loaded.rejected[side])
                transaction.stage(diff.changes)
                by_key += hash_partition([(InputPart(side), diff.new)], "key", {}, count, folder)
                diffs.append(dataclasses.replace(diff, changes=Changeset(), new=blank.valid[side]))
        dissolved, request = request_rematch(transaction.state, night, diffs)
        transaction.stage(dissolved)
        partitions = split_oversized(Partition(by_key, blank).by_bucket(), {}, budget, Workers(folder))
    _rematch_partitions(transaction, night, partitions, request, budget)
    return [it.feed for it in spilled]


def _spill_by_id(state: StoreState, delivery: Delivery, rows: int, count: int, folder: Path) -> _SpilledDelivery:
    side, next_row = SIDES.index(delivery.side), state.metadata.next_row[delivery.side]
    identified, missing_ids, parts = [], [], [delivery.blank_rows(state.schema)]
    for chunk in delivery.read(state, rows):
        for part, its_rows in ((InputPart(side), chunk.valid), (InputPart(side, is_rejected=True), chunk.rejected)):
            with_ids, without = split_off_missing_ids(its_rows)
            identified += hash_partition([(part, with_ids)], "id", {}, count, folder)
            missing_ids += hash_partition([(part, without)], "id", {}, 1, folder)
        parts.append(chunk.without_rows())
        next_row = row_after(chunk, next_row)
    return _SpilledDelivery(identified, missing_ids, FeedRows.concat(parts), next_row)


def _rematch_partitions(
    transaction: Transaction, night: Night, partitions: Sequence[Partition], last: RematchRequest, budget: Budget
) -> None:
    """Match the new rows a partition at a time, and then make the `last` request, which is for all other rows.

    Matches are final, so no rule may see a row before all that could be its partner are there. New rows whose keys the
    last request concerns are therefore held back for it, and so are the rules that cross keys.
    """
    settings, crossing = night.settings, night.settings.first_crossing_rule
    early_rules, each = settings.rules, RematchRequest(new_from=night.new_from)
    if crossing is not None:
        early_rules = list(itertools.takewhile(lambda rule: not rule.link, settings.keyed_rules))
        each = dataclasses.replace(each, rules=early_rules, mode="partition")
    stored = find_affected(transaction.state, dataclasses.replace(settings, rules=early_rules), last).values()
    keys = pl.concat([*last.keys, *(rows["key"] for rows in (*stored, *last.arrivals.values()))]).unique()
    last = dataclasses.replace(last, keys=[keys], cases=[rows["case_id"] for rows in stored], everything=False)
    del stored

    held: dict[Side, list[pl.DataFrame]] = {side: [last.arrivals[side]] for side in SIDES}
    for partition in partitions:
        arrivals = dict(zip(SIDES, partition.load().valid, strict=True))
        if len(keys):
            for side, rows in arrivals.items():
                is_held = rows["key"].is_in(keys.implode()).fill_null(False)
                held[side].append(release_buffers(rows.filter(is_held)))
                arrivals[side] = rows.filter(~is_held)
        transaction.stage(rematch(transaction.state, settings, dataclasses.replace(each, arrivals=arrivals)))
        del arrivals
        transaction.merge_indexes()

    last = dataclasses.replace(last, arrivals={side: pl.concat(parts, how="diagonal") for side, parts in held.items()})
    if crossing is not None:
        count = sum(transaction.state.count_rows(side, UNDECIDED) + last.arrivals[side].height for side in SIDES)
        budget.check_crossing(crossing, Size(count, count * _TYPICAL_ROW_BYTES))
        # The partitions have named cases after new rows, so those no longer count as new.
        last = dataclasses.replace(last, everything=True, new_from=None)
    transaction.stage(rematch(transaction.state, settings, last))
    if crossing is not None:  # A linked case has several keys, so more than one partition may have counted it.
        state = transaction.state
        cases = pl.concat(state.read(side, ["open"], columns=["case_id"])["case_id"] for side in SIDES)
        transaction.stage(Changeset(metadata=dataclasses.replace(state.metadata, cases_open=cases.n_unique())))
