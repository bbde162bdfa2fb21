"""Streams both feeds into hash partitions by key."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import polars as pl

from recon.connectors.frames import Frame
from recon.engine.settings import OutputSchema
from recon.errors import ReconError
from recon.execution.blocks import Piece, new_file, scan
from recon.execution.budget import Budget, Resources, Size
from recon.execution.partition import Lot, Partition, deal
from recon.execution.plan import Plan, books_of
from recon.execution.scratch import Scratch
from recon.execution.shares import Input, Share, joined
from recon.execution.sizing import Weighed, reading_from, weigh
from recon.execution.workers import Workers, open_workers, while_wanted
from recon.feeds.inference import Misread
from recon.feeds.reader import FeedRows, Reader
from recon.stages import stage


@dataclass
class Partitioned:
    """Both feeds on disk. Iterating gives the partitions; every key, within its scope, is whole in one of them."""

    plan: Plan
    partitions: Sequence[Partition]
    readings: Sequence[FeedRows]  # Each side's count, details and skipped lines. Their frames are empty.
    snapshots: Sequence[pl.LazyFrame | None]  # The caller's rows, with `keep_input`.
    batch_ends: Sequence[Sequence[int]]  # For each side, the row before which each batch ended.
    batches: Sequence[Partition]  # The accepted rows again, grouped by those batches.
    budget: Budget
    workers: Workers
    scratch: Scratch
    is_kept: bool = False  # Set by whoever holds on to `scratch` after the block.

    def __iter__(self) -> Iterator[Partition]:
        return iter(self.partitions)


@contextmanager
def partitioned(plan: Plan, resources: Resources, keep_input: bool = False) -> Iterator[Partitioned]:
    """Spill the feeds. The files go when the block ends."""
    plan = weigh(plan, resources, keep_input)
    scratch, is_kept = Scratch(resources.temp_dir), False
    try:
        with open_workers(resources, scratch.path) as workers:
            with stage("partition"):
                partitions = _spill(plan, resources, keep_input, workers, scratch)
            yield partitions
        is_kept = partitions.is_kept
    finally:
        if not is_kept:
            scratch.remove()


class _Batch(NamedTuple):
    """What is remembered of a batch once it is on disk."""

    reading: FeedRows  # With empty frames.
    accepted: dict[int, Piece]  # By partition.
    rejected: dict[int, Piece]
    input: Path | None

    @property
    def span(self) -> int:
        """How many row numbers it uses up."""
        return self.reading.rows + self.reading.details.get("rows_filtered", 0)


def _spill(plan: Weighed, resources: Resources, keep_input: bool, workers: Workers, scratch: Scratch) -> Partitioned:
    stamps = _stamps(plan)
    inputs = [Input.of(*side, workers, keep_input) for side in zip(plan.readers, plan.sizes, strict=True)]
    layout, whole, budget = plan.layout, Size.total(side.size for side in inputs), Budget.of(resources)
    lots: list[list[Lot]] = [[] for _ in range(budget.partitions(whole))]

    readings, snapshots, batch_ends, by_batch = [], [], [], []
    for number, shares in enumerate(_spill_sides(inputs, layout, len(lots), budget, workers, keep_input)):
        ends = [0]
        for share in shares:
            first_row = ends[-1]
            for batch in share:
                ends.append(ends[-1] + batch.span)
                accepted = {place: Lot(number, piece, first_row) for place, piece in batch.accepted.items()}
                rejected = {place: Lot(2 + number, piece, first_row) for place, piece in batch.rejected.items()}
                by_batch.append(list(accepted.values()))
                for place, lot in (*accepted.items(), *rejected.items()):
                    lots[place].append(lot)
        batches = [batch for share in shares for batch in share]
        kept = [batch.input for batch in batches if batch.input]
        readings.append(joined([batch.reading for batch in batches] or [_blank(inputs[number].reader)]))
        snapshots.append(scan(kept) if kept else inputs[number].snapshot if keep_input else None)
        batch_ends.append(ends[1:])
        inputs[number].check_count(ends[-1])
    for path, stamp in _stamps(plan).items():
        if stamp != stamps[path]:
            raise ReconError(f"{path} changed while it was being read. Run again once it is complete.")

    blank = books_of(readings)
    numbered = ["id" not in reader.fields for reader in plan.readers]
    nothing = Partition([], blank, numbered)
    partitions, as_read = within(budget, list(map(nothing.of, lots)), layout, workers), list(map(nothing.of, by_batch))
    return Partitioned(plan, partitions, readings, snapshots, batch_ends, as_read, budget, workers, scratch)


def _stamps(plan: Plan) -> dict[str, tuple[int, int] | None]:
    """A file is opened once for each share, so all of them must find the same file."""
    found = {path: os.stat(path) if os.path.exists(path) else None for path in plan.input_paths}
    return {path: (status.st_size, status.st_mtime_ns) if status else None for path, status in found.items()}


def _spill_sides(
    inputs: Sequence[Input], layout: OutputSchema, partitions: int, budget: Budget, workers: Workers, keep_input: bool
) -> list[list[list[_Batch]]]:
    """For each side and each of its shares, the batches."""
    step, sides = budget.batch(Size.total(side.size for side in inputs)), []
    for side in inputs:
        side.check_can_stream(budget)
        rows = max(step * side.size.rows // max(side.size.need, 1), 1)
        shares = side.shares(rows, workers.executor is not None, keep_input)
        sides.append([partial(_spill_share, share, rows, layout, partitions, workers.folder) for share in shares])
    lanes = budget.lanes if all(side.can_be_sliced for side in inputs) else budget.streams
    spilled = workers.run([*sides[0], *sides[1]], lanes)
    return [spilled[: len(sides[0])], spilled[len(sides[0]) :]]


def _spill_share(share: Share, rows: int, layout: OutputSchema, partitions: int, folder: Path) -> list[_Batch]:
    def spilled(in_one_pass: bool) -> Iterator[_Batch]:
        with closing(share.readings(rows, in_one_pass)) as readings:
            for reading in while_wanted(readings):
                yield _spill_batch(reading, layout, partitions, folder)

    batches = []
    with suppress(Misread):  # Most files are written at their end as at their start.
        for batch in spilled(in_one_pass=True):
            batches.append(batch)
        return batches
    for path in {piece.path for batch in batches for piece in (*batch.accepted.values(), *batch.rejected.values())}:
        os.unlink(path)
    return list(spilled(in_one_pass=False))


def _spill_batch(reading: FeedRows, layout: OutputSchema, partitions: int, folder: Path) -> _Batch:
    frames, path = (reading.accepted, reading.rejected), None
    if reading.input is not None:
        reading.input.write_parquet(path := new_file(folder, "parquet"), compression="lz4", statistics=False)
    # New frames, because `clear` would keep the buffers alive.
    accepted, rejected = (pl.DataFrame(schema=frame.schema) for frame in frames)
    emptied = dataclasses.replace(reading, accepted=accepted, rejected=rejected, input=None)
    dealt = [deal(frame, layout, partitions, folder) for frame in frames]
    return _Batch(emptied, dealt[0], dealt[1], path)


def _blank(reader: Reader) -> FeedRows:
    """The columns of a feed that has no rows."""
    return reading_from(reader, Frame(pl.DataFrame(schema=reader.input_schema))).read()


def within(budget: Budget, partitions: list[Partition], layout: OutputSchema, workers: Workers) -> list[Partition]:
    """Split again whatever has come out too large: busy keys may have met, or later rows been wider than the first."""
    seed = 0
    while large := [partition for partition in partitions if partition.size.need > budget.most]:
        seed += 1
        parts = workers.run([partial(partition.split, layout, budget, workers.folder, seed) for partition in large])
        partitions = [partition for partition in partitions if partition.size.need <= budget.most]
        partitions += [partition for part in parts for partition in part]
    return partitions
