"""A delivery that is too large for memory, such as a first load.

Its rows are dealt onto disk by id, to find those that repeat, and then the new ones by key, to be settled.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from recon.engine import Books
from recon.nightly.night.delivery import Delivery, Rows
from recon.nightly.night.intake import Intake, lacks_id
from recon.nightly.night.work import Work
from recon.nightly.settling import Change
from recon.nightly.state import UNSETTLED
from recon.nightly.state.shape import WHY_REJECTED
from recon.partitions import Partition, Resources
from recon.partitions.budget import Budget, Size
from recon.partitions.partition import Lot, deal
from recon.partitions.pieces import Piece
from recon.partitions.scratch import Scratch
from recon.stages import stage
from recon.threads import each
from recon.vocabulary import SIDES

_BUCKETS_IF_UNKNOWN = 256  # A query's size is known only once it has been read; buckets are then joined to fit.
_TYPICAL_ROW = Size(1, 100)

Bucket = list[Piece]


def in_partitions(work: Work, resources: Resources, sizes: Sequence[Size | None]) -> None:
    """`sizes` are those of the readers, where known."""
    rules, budget = work.settings.rules, Budget.of(resources)
    # Rules that cross keys wait until every partition has been through the rules before them.
    first = list(itertools.takewhile(lambda rule: rule.is_keyed and not rule.link, rules))
    crossing = next((rule for rule in rules if not rule.is_keyed), None)
    count = _BUCKETS_IF_UNKNOWN if None in sizes else budget.partitions(Size.total(filter(None, sizes)))
    scratch = Scratch(resources.temp_dir)
    try:
        with stage("partition"):
            buckets = each(lambda delivery: _by_id(work, delivery, count, budget, scratch.path), work.deliveries)
        with stage("take in"):
            partitions, intakes = _by_key(work, buckets, budget, scratch.path)
        work.settle(work.change_of(intakes))
        for partition in partitions:
            change = Change(arrivals=dict(zip(SIDES, partition.load().accepted, strict=True)), new_from=work.new_from)
            work.settle(change if crossing is None else dataclasses.replace(change, rules=first, pending="all"))
            del change
            for shelf in work.snapshot.shelves:
                shelf.tidy_index()
    finally:
        scratch.remove()
    if crossing is not None:
        rows = sum(work.snapshot.rows(status) for status in UNSETTLED)
        if (size := Size(rows, rows * _TYPICAL_ROW.bytes)).need > budget.most:
            what = f"The rule {crossing.name!r} crosses keys, and the rules before it leave it"
            raise budget.refusal(what, size, "Raise the memory limit, or put more keyed rules before it.")
        work.settle(Change(everything=True, rules=rules[len(first) :]))


def _by_id(work: Work, delivery: Delivery, count: int, budget: Budget, folder: Path) -> list[Bucket]:
    """The first bucket has the rows without an id."""
    buckets: list[Bucket] = [[] for _ in range(1 + count)]
    unscoped = dataclasses.replace(work.snapshot.shape.layout(), by={})
    for batch in delivery.batches(work.snapshot, budget.step(Size(0, 0)) // (2 * _TYPICAL_ROW.need) + 1):
        # `deal` goes by the column called key.
        rows = pl.concat([batch.accepted, batch.rejected], how="diagonal").with_columns(_key="key", key="id")
        is_nameless = lacks_id(rows["id"])
        buckets[0] += deal(rows.filter(is_nameless), unscoped, 1, folder).values()
        for number, piece in deal(rows.filter(~is_nameless), unscoped, count, folder).items():
            buckets[1 + number].append(piece)
    return buckets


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
    layout, blank = work.snapshot.shape.layout(), [work.snapshot.no_rows(side) for side in SIDES]
    whole = Size.total(piece.size for buckets in dealt for bucket in buckets for piece in bucket)
    lots: list[list[Lot]] = [[] for _ in range(budget.partitions(whole))]
    intakes = []
    for side, (delivery, buckets) in enumerate(zip(work.deliveries, dealt, strict=True)):
        for number, rows in enumerate(_joined(buckets, budget.step(whole) // 2)):
            intake = work.take_in(delivery, rows, with_nameless=number == 0)
            new = pl.concat([blank[side], intake.new], how="diagonal")
            for partition, piece in deal(new, layout, len(lots), folder).items():
                lots[partition].append(Lot(side, piece))
            intakes.append(dataclasses.replace(intake, new=blank[side]))

    waiting, ready = [Partition(part, Books(blank, blank), [False, False]) for part in lots if part], []
    for seed in itertools.count(1):
        ready += [partition for partition in waiting if partition.size.need <= budget.most]
        large = [partition for partition in waiting if partition.size.need > budget.most]
        if not (waiting := [part for one in large for part in one.split(layout, budget, folder, seed)]):
            break
    return ready, intakes
