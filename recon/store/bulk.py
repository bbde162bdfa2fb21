"""A delivery that is too large for memory, such as a first load.

Its rows are dealt onto disk by id, to find those that repeat, and then the new ones by key, to be settled.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from recon.batch.arrays import release_buffers
from recon.batch.row_arrays import EngineInput
from recon.engine.settings import OutputSchema
from recon.execution.blocks import Piece
from recon.execution.budget import Budget, Resources, Size
from recon.execution.partition import Lot, Partition, deal
from recon.execution.scratch import Scratch
from recon.execution.spill import within
from recon.execution.workers import Workers
from recon.parallel import parallel_map
from recon.schema import SIDES
from recon.stages import stage
from recon.store.delivery import Delivery, Rows
from recon.store.rematch import Change, affected
from recon.store.schema import UNSETTLED, WHY_REJECTED
from recon.store.versions import Intake, lacks_id
from recon.store.work import Work

_BUCKETS_IF_UNKNOWN = 256  # A query's size is known only once it has been read; buckets are then joined to fit.
_TYPICAL_ROW = Size(1, 100)

Bucket = list[Piece]


def in_partitions(work: Work, resources: Resources, sizes: Sequence[Size | None]) -> None:
    """`sizes` are those of the readers, where known."""
    budget, scratch = Budget.of(resources), Scratch(resources.temp_dir)
    count = _BUCKETS_IF_UNKNOWN if None in sizes else budget.partitions(Size.total(filter(None, sizes)))
    try:
        with stage("partition"):
            buckets = parallel_map(
                lambda delivery: _by_id(work, delivery, count, budget, scratch.path), work.deliveries
            )
        with stage("take in"):
            partitions, intakes = _by_key(work, buckets, budget, scratch.path)
        _settle(work, partitions, work.change_of(intakes), budget)
    finally:
        scratch.remove()


def _settle(work: Work, partitions: Sequence[Partition], change: Change, budget: Budget) -> None:
    """No rule may see a row before all that could be its partner have come, since matches are final.

    So new rows whose keys the `change` concerns are held back, to be settled together with it at the end.
    Rules that cross keys wait for that too.
    """
    snapshot, rules = work.snapshot, work.settings.rules
    first, each_partition = rules, Change(new_from=work.new_from)
    if (crossing := next((rule for rule in rules if not rule.is_keyed), None)) is not None:
        first = list(itertools.takewhile(lambda rule: rule.is_keyed and not rule.link, rules))
        each_partition = replace(each_partition, rules=first, pending="all")
    stored = affected(snapshot, replace(work.settings, rules=first), change).values()
    keys = pl.concat([*change.keys, *(rows["key"] for rows in (*stored, *change.arrivals.values()))]).unique()
    change = replace(change, keys=[keys], cases=[rows["case_id"] for rows in stored], everything=False)
    del stored

    held = {side: [change.arrivals[side]] for side in SIDES}
    for partition in partitions:
        arrivals = dict(zip(SIDES, partition.load().valid, strict=True))
        for side in SIDES if len(keys) else ():
            is_held = arrivals[side]["key"].is_in(keys.implode()).fill_null(False)
            held[side].append(release_buffers(arrivals[side].filter(is_held)))
            arrivals[side] = arrivals[side].filter(~is_held)
        work.settle(replace(each_partition, arrivals=arrivals))
        del arrivals
        for shelf in snapshot.shelves:
            shelf.tidy_index()

    change = replace(change, arrivals={side: pl.concat(parts, how="diagonal") for side, parts in held.items()})
    if crossing is None:
        return work.settle(change)
    rows = sum(map(snapshot.rows, UNSETTLED)) + sum(arrived.height for arrived in change.arrivals.values())
    budget.check_crossing(crossing, Size(rows, rows * _TYPICAL_ROW.bytes))
    work.settle(replace(change, everything=True, new_from=None))  # The partitions have named cases after new rows.
    # A linked case has several keys, so more than one partition may have counted it.
    open_rows = pl.concat(snapshot.shelf(side, "open").scan().select("case_id") for side in SIDES)
    snapshot.facts.cases_open = open_rows.collect().n_unique()


def _by_id(work: Work, delivery: Delivery, count: int, budget: Budget, folder: Path) -> list[Bucket]:
    """The first bucket has the rows without an id."""
    buckets: list[Bucket] = [[] for _ in range(1 + count)]
    unscoped = _unscoped(work)
    for batch in delivery.batches(work.snapshot, budget.step(Size(0, 0)) // (2 * _TYPICAL_ROW.need) + 1):
        # `deal` goes by the column called key.
        rows = pl.concat([batch.accepted, batch.rejected], how="diagonal").with_columns(_key="key", key="id")
        is_nameless = lacks_id(rows["id"])
        buckets[0] += deal(rows.filter(is_nameless), unscoped, 1, folder).values()
        for number, piece in deal(rows.filter(~is_nameless), unscoped, count, folder).items():
            buckets[1 + number].append(piece)
    return buckets


def _unscoped(work: Work) -> OutputSchema:
    """A store looks ids and keys up whatever their scope, so rows are dealt that way too."""
    return replace(work.snapshot.shape.layout(), by={})


def _joined(buckets: Sequence[Bucket], need: int) -> Iterator[Rows]:
    """Whole buckets, as many at a time as fit."""
    pieces: Bucket = []
    for bucket in buckets:
        pieces += bucket
        if pieces and (bucket is buckets[-1] or Size.total(piece.size for piece in pieces).need >= need):
            rows = pl.concat([piece.read() for piece in pieces], how="diagonal").drop("key").rename({"_key": "key"})
            is_good, pieces = rows["reason"].is_null(), []
            yield Rows(rows.drop(WHY_REJECTED).filter(is_good), rows.filter(~is_good))


def _by_key(
    work: Work, dealt: Sequence[Sequence[Bucket]], budget: Budget, folder: Path
) -> tuple[list[Partition], list[Intake]]:
    """Partitions of the new rows, and the intakes without them."""
    layout, blank = _unscoped(work), [work.snapshot.no_rows(side) for side in SIDES]
    whole = Size.total(piece.size for buckets in dealt for bucket in buckets for piece in bucket)
    lots: list[list[Lot]] = [[] for _ in range(budget.partitions(whole))]
    intakes = []
    for side, (delivery, buckets) in enumerate(zip(work.deliveries, dealt, strict=True)):
        for number, rows in enumerate(_joined(buckets, budget.step(whole) // 2)):
            intake = work.take_in(delivery, rows, with_nameless=number == 0)
            new = pl.concat([blank[side], intake.new], how="diagonal")
            for partition, piece in deal(new, layout, len(lots), folder).items():
                lots[partition].append(Lot(side, piece))
            intakes.append(replace(intake, new=blank[side]))

    partitions = [Partition(part, EngineInput(blank, blank), [False, False]) for part in lots if part]
    return within(budget, partitions, layout, Workers(folder)), intakes
