"""Streams both feeds into hash partitions by key."""

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from recon.engine import Books, Layout, Outcome
from recon.feeds import Feed, Reader, Reading
from recon.partitions.budget import Budget, Size
from recon.partitions.partition import Lot, Partition, deal
from recon.partitions.passes import gathered, keyed_pass
from recon.partitions.pieces import Piece
from recon.partitions.resources import Resources
from recon.partitions.scratch import Scratch
from recon.partitions.shares import Input, settled, shares_of
from recon.partitions.weighing import weigh
from recon.partitions.workers import Workers, open_workers
from recon.plan import Plan, open_reader
from recon.stages import stage
from recon.threads import each
from recon.vocabulary import SIDES, Side


@dataclass
class Partitioned:
    """Both feeds on disk. Iterating gives the partitions; every key, within its scope, is whole in one of them."""

    plan: Plan
    partitions: Sequence[Partition]
    readings: Sequence[Reading]  # Each side's count, details and skipped lines. Their frames are empty.
    snapshots: Sequence[pl.LazyFrame | None]  # The caller's rows, with `keep_input`.
    batch_ends: Sequence[Sequence[int]]  # For each side, the row before which each batch ended.
    budget: Budget
    workers: Workers
    scratch: Scratch
    is_kept: bool = False  # Set by whoever holds on to `scratch` after the block.

    def __iter__(self) -> Iterator[Partition]:
        return iter(self.partitions)

    def outcomes(self) -> Iterator[Outcome]:
        """Final outcomes, one at a time and in this process. Together they hold every row once."""
        leftovers: list[Lot] = []
        for partition in self.partitions:
            outcome, lots = keyed_pass(partition, self.plan.layout, self.scratch.path)
            leftovers += lots
            yield outcome
            del outcome
        if leftovers:
            yield gathered(self.partitions[0].of(leftovers), self.plan.layout, self.budget)


@contextmanager
def partitioned(plan: Plan, resources: Resources, keep_input: bool = False) -> Iterator[Partitioned]:
    """Spill the feeds. The files go when the block ends."""
    plan = weigh(plan, resources, keep_input)
    scratch, is_kept = Scratch(resources.temp_dir), False
    try:
        with open_workers(resources, scratch.path) as workers:
            with stage("partition"):
                sides = list(zip(plan.readers, plan.sizes, strict=True))
                inputs = each(lambda side: settled(side[0], side[1], workers, keep_input), sides)
                partitions = _spill(plan, inputs, Budget.of(resources), workers, scratch)
            yield partitions
        is_kept = partitions.is_kept
    finally:
        if not is_kept:
            scratch.remove()


class _Batch(NamedTuple):
    """What is remembered of a batch once it is on disk."""

    reading: Reading  # With empty frames.
    accepted: dict[int, Piece]  # By partition.
    rejected: dict[int, Piece]


def _spill(plan: Plan, inputs: Sequence[Input], budget: Budget, workers: Workers, scratch: Scratch) -> Partitioned:
    layout, whole = plan.layout, Size.total(side.size for side in inputs)
    lots: list[list[Lot]] = [[] for _ in range(budget.partitions(whole))]
    tasks = []
    for number, side in enumerate(inputs):
        rows = max(budget.step(whole) * side.size.rows // max(side.size.need, 1), 1)
        shares: Sequence[Feed | Reader] = [side.reader] if workers.executor is None else shares_of(side, rows)
        tasks += [
            (number, partial(_spill_share, s, SIDES[number], rows, layout, len(lots), scratch.path)) for s in shares
        ]

    readings: list[list[Reading]] = [[], []]
    ends: list[list[int]] = [[0], [0]]
    for (number, _), batches in zip(tasks, workers.run([task for _, task in tasks], budget.lanes), strict=True):
        first_row = ends[number][-1]
        for reading, accepted, rejected in batches:
            readings[number].append(reading)
            ends[number].append(ends[number][-1] + reading.rows + reading.details.get("rows_filtered", 0))
            for frame, pieces in ((number, accepted), (2 + number, rejected)):
                for partition, piece in pieces.items():
                    lots[partition].append(Lot(frame, piece, first_row))

    merged = [_merged(reader, parts) for reader, parts in zip(plan.readers, readings, strict=True)]
    blank = Books([reading.accepted for reading in merged], [reading.rejected for reading in merged])
    numbered = ["id" not in reader.fields for reader in plan.readers]
    partitions = _within(budget, [Partition(part, blank, numbered) for part in lots], layout, workers)
    snapshots = [side.snapshot for side in inputs]
    return Partitioned(plan, partitions, merged, snapshots, [end[1:] for end in ends], budget, workers, scratch)


def _spill_share(
    share: Feed | Reader, side: Side, rows: int, layout: Layout, partitions: int, folder: Path
) -> list[_Batch]:
    reader = share if isinstance(share, Reader) else open_reader(share, side, layout.settings)

    def spilled(reading: Reading) -> _Batch:
        # New frames, because `clear` keeps the buffers alive.
        accepted, rejected = (pl.DataFrame(schema=part.schema) for part in (reading.accepted, reading.rejected))
        emptied = dataclasses.replace(reading, accepted=accepted, rejected=rejected)
        return _Batch(
            emptied, *(deal(part, layout, partitions, folder) for part in (reading.accepted, reading.rejected))
        )

    return list(map(spilled, reader.batches(rows)))


def _merged(reader: Reader, readings: Sequence[Reading]) -> Reading:
    if not readings:
        blank = dataclasses.replace(reader.feed, data=pl.DataFrame(schema=reader.input_schema))
        extra = {name: field.expression for name, field in reader.fields.items() if not hasattr(reader.feed, name)}
        return Reader(blank, reader.name, reader.scale, extra).read()
    details: dict[str, Any] = {}
    for reading in readings:
        details |= reading.details
    skipped = pl.concat([reading.skipped for reading in readings])
    return dataclasses.replace(readings[0], rows=sum(r.rows for r in readings), details=details, skipped=skipped)


def _within(budget: Budget, partitions: list[Partition], layout: Layout, workers: Workers) -> list[Partition]:
    """Split again whatever has come out too large: busy keys may have met, or later rows been wider than the first."""
    seed = 0
    while large := [partition for partition in partitions if partition.size.need > budget.most]:
        seed += 1
        parts = workers.run([partial(partition.split, layout, budget, workers.folder, seed) for partition in large])
        partitions = [partition for partition in partitions if partition.size.need <= budget.most]
        partitions += [partition for part in parts for partition in part]
    return partitions
