"""The tables of a partitioned run: Parquet files in the scratch folder, in the order of an in-memory run."""

import dataclasses
import itertools
import os
import shutil
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import polars as pl

from recon.batch.row_arrays import EngineInput
from recon.engine.settings import OutputSchema, Table
from recon.engine.tables import EngineResult
from recon.engine.totals import added_up, check_proof, in_order
from recon.errors import ReconError
from recon.execution.assembly import BatchEnds, Pieces, assemble, set_aside
from recon.execution.blocks import Piece, remove_pieces, scan, write_pieces
from recon.execution.budget import Budget, Resources
from recon.execution.partition import Lot, Partition, frames_of, key_hashes
from recon.execution.spill import Partitioned
from recon.execution.workers import Task, open_workers
from recon.results.config import RunConfig
from recon.results.tables import Tables, write_summary
from recon.schema import SIDES, TYPES, Side
from recon.stages import stage


def keyed_pass(partition: Partition, layout: OutputSchema, folder: Path) -> tuple[EngineResult, list[Lot]]:
    """The outcome of the keys that are final here, and the leftovers.

    Where a rule crosses keys, a key is final only if the rules before that one close it. Other keys are left
    over whole, matched rows and all, so that the last pass needs no state: it finds the same matches again.
    """
    books, rules = partition.load(), layout.settings.rules
    keyed = tuple(itertools.takewhile(lambda rule: rule.is_keyed, rules))
    if len(keyed) == len(rules):
        return EngineResult(books, layout), []

    so_far = dataclasses.replace(layout, settings=dataclasses.replace(layout.settings, rules=keyed))
    unmatched = EngineResult(books, so_far).table("exceptions", ["side", "row"]).collect()
    frames = frames_of(books)
    # If two keys share a hash, a closed one is left over too, which does no harm.
    hashes = [key_hashes(rows, layout.by) for rows in frames]
    open_keys = pl.concat(
        hashes[number].gather(frames[number]["row"].search_sorted(unmatched.filter(side=side)["row"]))
        for number, side in enumerate(SIDES)
    )
    is_left = [keys.is_in(open_keys.implode()) for keys in hashes]
    left = enumerate(map(pl.DataFrame.filter, frames, is_left))
    lots = [Lot(frame, piece) for frame, rows in left for piece in write_pieces(rows, [rows.height], folder).values()]
    closed = [rows.filter(~mask) for rows, mask in zip(frames, is_left, strict=True)]
    return EngineResult(EngineInput(closed[:2], closed[2:]), layout), lots


def gathered(leftovers: Partition, layout: OutputSchema, budget: Budget) -> EngineResult:
    rules = layout.settings.rules
    budget.check_crossing(next(rule for rule in rules if not rule.is_keyed), leftovers.size.under(rules))
    return EngineResult(leftovers.load(), layout)


_ROW_TABLES: tuple[Table, ...] = ("matches", "exceptions", "rejected")
_SUMMARY_ROWS_AT_A_TIME = 500_000


class _Part(NamedTuple):
    """What one pass adds to the tables."""

    rows: Mapping[Table, Pieces]
    summary: Sequence[Piece]
    differences: pl.DataFrame  # One row for each currency.
    leftovers: Sequence[Lot]


class OnDisk(Tables):
    def __init__(self, partitions: Partitioned, resources: Resources) -> None:
        self.plan, self.readings, self._snapshots = partitions.plan, partitions.readings, partitions.snapshots
        layout, workers = self.plan.layout, partitions.workers
        with stage("match"):
            parts = _run(partitions)
        with stage("write"):
            self._summary = _summed(parts, layout)
            shared = (partitions.batches, layout, workers.folder, workers.executor is None)
            tasks = [partial(assemble, name, [part.rows[name] for part in parts], *shared) for name in _ROW_TABLES]
            self._files = dict(zip(_ROW_TABLES, workers.run(tasks, partitions.budget.lanes), strict=True))
            remove_pieces(workers.folder)
        self._differences = pl.concat([part.differences for part in parts])
        self._resources, self.temp_dir = resources, partitions.scratch.path
        self._scratch, partitions.is_kept = partitions.scratch, True  # The files now live as long as this does.

    def table(self, name: Table, columns: Sequence[str] | None = None) -> pl.LazyFrame:
        rows = self._summary.lazy() if name == "summary" else scan([self._files[name]])
        return rows if columns is None else rows.select(columns)

    def input(self, side: Side) -> pl.LazyFrame:
        rows = self._snapshots[SIDES.index(side)]
        assert rows is not None, "Only runs that keep their input offer it."
        given, held = self.plan.readers[SIDES.index(side)].input_schema, rows.collect_schema()
        # Categoricals may have been read as text.
        return rows.with_columns(
            pl.selectors.by_name(name).cast(given[name]) for name, dtype in held.items() if dtype != given[name]
        )

    def write(self, folder: Path) -> None:
        with stage("write"):
            self._prove()
            write_summary(self._summary, RunConfig.of(self.plan), folder)
            for name, path in self._files.items():
                self._hand_over(path, folder / f"{name}.parquet")

    def delegate(self, task: Task[None]) -> None:
        with open_workers(self._resources, self.temp_dir) as workers:
            workers.run([task])

    def _hand_over(self, path: Path, destination: Path) -> None:
        # A link costs nothing, but a caller who keeps the result could change it through the output.
        if any(snapshot is None for snapshot in self._snapshots):
            try:
                return os.link(path, destination)
            except OSError:
                pass  # Another file system.
        shutil.copyfile(path, destination)

    def _prove(self) -> None:
        read = {side: reading.rows for side, reading in zip(SIDES, self.readings, strict=True)}
        check_proof(self._summary, self._differences, read)
        outcome = pl.col("outcome")
        counted = (~outcome.is_in([*TYPES, "rejected"]), outcome.is_in(TYPES), outcome == "rejected")
        for name, is_counted in zip(_ROW_TABLES, counted, strict=True):
            written = self.table(name).select(pl.len()).collect().item()
            if written != (expected := self._summary.filter(is_counted)["rows"].sum()):
                raise ReconError(f"The proof failed: {name} should have {expected:,} rows, but has {written:,}.")


def _run(partitions: Partitioned) -> list[_Part]:
    layout, budget, workers, ends = partitions.plan.layout, partitions.budget, partitions.workers, partitions.batch_ends
    parts: list[_Part] = []
    for is_large, lanes in ((False, budget.lanes), (True, 1)):
        chosen = [partition for partition in partitions if (partition.size.need > budget.lane) is is_large]
        parts += workers.run([partial(_run_one, one, layout, ends, workers.folder) for one in chosen], lanes)
    if lots := [lot for part in parts for lot in part.leftovers]:
        leftovers = partitions.partitions[0].of(lots)
        parts += workers.run([partial(_run_leftovers, leftovers, layout, budget, ends, workers.folder)])
    return parts


def _run_one(partition: Partition, layout: OutputSchema, ends: BatchEnds, folder: Path) -> _Part:
    return _kept(*keyed_pass(partition, layout, folder), ends, folder)


def _run_leftovers(leftovers: Partition, layout: OutputSchema, budget: Budget, ends: BatchEnds, folder: Path) -> _Part:
    return _kept(gathered(leftovers, layout, budget), [], ends, folder)


def _kept(outcome: EngineResult, leftovers: Sequence[Lot], ends: BatchEnds, folder: Path) -> _Part:
    differences = outcome.differences().group_by("currency").agg(pl.col("difference").sum())
    summary = list(write_pieces(outcome.summary, [outcome.summary.height], folder).values())
    return _Part(
        {name: set_aside(outcome, name, ends, folder) for name in _ROW_TABLES}, summary, differences, leftovers
    )


def _summed(parts: Sequence[_Part], layout: OutputSchema) -> pl.DataFrame:
    summary = pl.DataFrame(schema=layout.schema("summary"))
    rows_added_up = 0
    for piece in (piece for part in parts for piece in part.summary):
        summary = pl.concat([summary, piece.read()])
        if summary.height > 2 * rows_added_up + _SUMMARY_ROWS_AT_A_TIME:
            rows_added_up = (summary := added_up(summary)).height
    return in_order(added_up(summary))
