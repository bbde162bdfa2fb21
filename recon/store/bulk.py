"""A delivery that is too large for memory, such as a first load.

It takes the steps of `plan_changes` a partition at a time, and stages a changeset for each. Rows are partitioned twice:
by id, so that all versions of a row meet; and then the new ones by key, so that all partners meet. A store looks ids
and keys up whatever their scope, so scopes play no part in either.
"""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl

from recon.batch.arrays import release_buffers
from recon.batch.row_arrays import EngineInput
from recon.connectors.base import Size
from recon.execution.blocks import InputPart, SpillBlock, remove_blocks
from recon.execution.budget import Budget
from recon.execution.spill import Partition, hash_partition, split_oversized
from recon.execution.workers import Workers
from recon.feeds.reader import FeedRows
from recon.parallel import parallel_map
from recon.schema import SIDES, UNDECIDED, Side
from recon.stages import count_done, timed_stage, untimed_stage
from recon.store.intake.contents import Contents
from recon.store.intake.delivery import Delivery, row_after
from recon.store.intake.identity import split_by_identifier
from recon.store.intake.renumbering import count_known_ids
from recon.store.intake.snapshots import list_payments
from recon.store.intake.versions import VersionDiff, diff_versions, merge_diffs
from recon.store.plan import Night, finish_delivery, request_rematch
from recon.store.rematching.affected import RematchRequest, find_affected
from recon.store.rematching.rematch import rematch
from recon.store.storage.changeset import Changeset
from recon.store.storage.commit import Transaction
from recon.store.storage.schema import NTH
from recon.store.storage.state import StoreState

TYPICAL_ROW_BYTES = 100


@dataclasses.dataclass(frozen=True)
class _SpilledDelivery:
    delivery: Delivery  # With what only reading it could show.
    blocks: Mapping[str, list[SpillBlock]]  # For each identifier, the lines that it names, partitioned by it.
    feed: FeedRows  # Without its rows.
    next_row: int


def stage_in_partitions(
    transaction: Transaction, night: Night, whole: Size, budget: Budget, folder: Path
) -> list[FeedRows]:
    """Stage all that deliveries change, and return what reading each side has shown. `whole` is the size of both."""
    state, count = transaction.state, budget.count_partitions(whole)
    new_from = state.metadata.next_row
    with timed_stage("partition", whole.rows):
        rows = budget.chunk_rows(whole, whole)
        spilled = parallel_map(lambda it: _spill_by_id(state, it, rows, count, folder), night.deliveries)
    next_row = {side: it.next_row for side, it in zip(SIDES, spilled, strict=True)}
    transaction.stage(Changeset(metadata=dataclasses.replace(state.metadata, next_row=next_row)))

    blank = EngineInput([it.feed.valid for it in spilled], [it.feed.rejected for it in spilled])
    numbered = dataclasses.replace(
        blank, valid=[it.with_columns(pl.lit(None, pl.Int64).alias(NTH)) for it in blank.valid]
    )
    diffs, by_key, days = list[VersionDiff](), list[SpillBlock](), list[pl.Series]()
    with timed_stage("take in", sum(it.feed.rows for it in spilled)):
        for side, delivery in enumerate(it.delivery for it in spilled):
            of_side, contents = [VersionDiff(delivery.side)], [Contents.of(state, delivery, blank.valid[side], None)]
            for identifier, blocks in spilled[side].blocks.items():
                for partition in Partition(blocks, blank).by_bucket():
                    lines = partition.load()
                    diff = diff_versions(
                        transaction.state, delivery, identifier, lines.valid[side], lines.rejected[side]
                    )
                    transaction.stage(diff.changes)
                    contents.append(Contents.of(state, delivery, lines.valid[side], diff))
                    if diff.new is not None:
                        new = pl.concat([numbered.valid[side], diff.new], how="diagonal")
                        by_key += hash_partition([(InputPart(side), new)], "key", {}, count, folder)
                        days.append(new["date"].unique())
                    of_side.append(dataclasses.replace(diff, changes=Changeset(), new=None, held=None))
                    count_done(partition.size.rows)
            diff = finish_delivery(transaction.state, delivery, merge_diffs(of_side), contents, new_from[delivery.side])
            transaction.stage(diff.changes)
            diffs.append(diff)
        if any(delivery.only_fills for delivery in night.deliveries):
            return [it.feed for it in spilled]
        changes, request = request_rematch(transaction.state, night, diffs, new_from)
        transaction.stage(changes)
        remove_blocks(folder, but=by_key)  # The store grows into the room that the partitions by id give up.
        partitions = split_oversized(Partition(by_key, numbered).by_bucket(), {}, budget, Workers(folder))
    with untimed_stage("match", sum(it.size.rows for it in partitions)):
        _rematch_partitions(transaction, night, partitions, dataclasses.replace(request, days=days), budget)
    return [it.feed for it in spilled]


def _spill_by_id(state: StoreState, delivery: Delivery, rows: int, count: int, folder: Path) -> _SpilledDelivery:
    side, next_row = SIDES.index(delivery.side), state.metadata.next_row[delivery.side]
    blocks, parts = defaultdict[str, list[SpillBlock]](list), [delivery.blank_rows(state.schema)]
    scope, payments = state.schema.scope(delivery.side), list[pl.DataFrame]()
    known_ids = []
    for chunk in delivery.read(state, rows):
        known_ids.append(count_known_ids(state, delivery, chunk.valid))
        for identifier, (valid, rejected) in split_by_identifier(state.metadata, delivery.side, chunk).items():
            lines = [(InputPart(side), valid), (InputPart(side, is_rejected=True), rejected)]
            blocks[identifier] += hash_partition(lines, identifier, {}, count, folder)
            if delivery.may_have_several_snapshots:
                payments += [list_payments(part, scope) for part in (valid, rejected)]
        parts.append(chunk.without_rows())
        next_row = row_after(chunk, next_row)
    delivery = dataclasses.replace(delivery, known_ids=known_ids)
    if payments:
        delivery = delivery.with_succession(state.schema, payments)
    return _SpilledDelivery(delivery, blocks, FeedRows.concat(parts), next_row)


def _rematch_partitions(
    transaction: Transaction, night: Night, partitions: Sequence[Partition], last: RematchRequest, budget: Budget
) -> None:
    """Match the new rows a partition at a time, and then make the `last` request, which is for all other rows.

    Each key should go through the engine once, so that a match that ends up as it was keeps its id. New rows whose keys
    the last request concerns are therefore held back for it, and so are the rules that cross keys.
    """
    settings, crossing = night.settings, night.settings.first_crossing_rule
    early_rules, each = settings.rules, RematchRequest(new_from=last.new_from)
    if crossing is not None:
        early_rules = list(itertools.takewhile(lambda rule: not rule.link, settings.keyed_rules))
        each = dataclasses.replace(each, rules=early_rules, mode="partition")
    stored = find_affected(transaction.state, dataclasses.replace(settings, rules=early_rules), last).entries.values()
    keys = pl.concat([*last.keys, *(rows["key"] for rows in (*stored, *last.arrivals.values()))]).unique()
    last = dataclasses.replace(last, keys=[keys], cases=[rows["case_id"] for rows in stored], everything=False)
    del stored

    held: dict[Side, list[pl.DataFrame]] = {
        side: [last.arrivals[side]] if side in last.arrivals else [] for side in SIDES
    }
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
        count_done(partition.size.rows)

    last = dataclasses.replace(
        last, arrivals={it: pl.concat(parts, how="diagonal") for it, parts in held.items() if parts}
    )
    if crossing is not None:
        count = sum(transaction.state.count_rows(side, UNDECIDED) for side in SIDES)
        count += sum(rows.height for rows in last.arrivals.values())
        budget.check_crossing(crossing, Size(count, count * TYPICAL_ROW_BYTES))
        # The partitions have named cases after new rows, so those no longer count as new.
        last = dataclasses.replace(last, everything=True, new_from=None)
    transaction.stage(rematch(transaction.state, settings, last))
    if crossing is not None:  # A linked case has several keys, so more than one partition may have counted it.
        state = transaction.state
        cases = pl.concat(state.read(side, ["open"], columns=["case_id"])["case_id"] for side in SIDES)
        transaction.stage(Changeset(metadata=dataclasses.replace(state.metadata, cases_open=cases.n_unique())))
