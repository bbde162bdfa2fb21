"""A one-off run on inputs that do not fit in memory, or that are given to workers.

| Step      | A task takes                | And leaves on disk                                                      |
| --------- | --------------------------- | ----------------------------------------------------------------------- |
| Partition | One split of a feed         | A copy of each chunk, and what the engine needs of it in a block for    |
|           |                             | each partition of the keys                                              |
| Match     | One partition               | What the engine has found, in a block for each chunk that it came from  |
| Gather    | What rules across keys need | The same                                                                |
| Write     | One table                   | A Parquet file, which `assemble.py` puts together a chunk at a time     |

Tasks go from files to files, so they run on threads here or on a cluster alike.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from recon import tuning
from recon.batch.row_arrays import EngineInput
from recon.connectors.base import Size
from recon.engine.run import classify, match, postpone_unfinished_keys
from recon.engine.settings import OutputSchema
from recon.engine.tables import EngineResult
from recon.engine.totals import Totals
from recon.execution.assemble import assemble_table, list_copied_columns
from recon.execution.blocks import INPUT_PARTS, InputPart, SpillBlock, read_blocks, remove_blocks, write_blocks
from recon.execution.budget import MIN_PARTITIONS, Budget, peak_bytes
from recon.execution.spill import Partition, hash_partition, read_in_chunks, split_oversized
from recon.execution.workers import Workers, stop_if_cancelled
from recon.feeds.reader import FeedRows, Reader
from recon.matching.narrative.learnt import Learnt
from recon.parallel import prefetch
from recon.results.cases import list_row_columns, summarize_cases
from recon.schema import KEPT, ROW_TABLES, SIDE, SIDES
from recon.scratch import save_copy, scan_own_files
from recon.stages import count_done, expect_rows, timed_stage

_FILES = (*ROW_TABLES, "cases")

ChunkEnds = Sequence[Sequence[int]]  # For each side, the row before which each of its chunks ended.


@dataclass(frozen=True)
class SpilledFeeds:
    """Both feeds on disk. Every key, within its scope, is whole in one of the partitions."""

    partitions: Sequence[Partition]
    feeds: Sequence[FeedRows]  # Without their rows.
    snapshots: Sequence[pl.LazyFrame | None]
    chunk_ends: ChunkEnds
    chunks: Sequence[Partition]  # The copy of each chunk's valid rows. The source's come first.


class _SpilledChunk(NamedTuple):
    feed: FeedRows  # Without its rows.
    copy: Sequence[SpillBlock]  # One block with its valid rows, unless it has none.
    by_key: Sequence[SpillBlock]
    snapshot: Path | None


class _PassResult(NamedTuple):
    """What one pass of the engine adds to the tables."""

    tables: Mapping[str, Sequence[SpillBlock]]
    totals: Sequence[SpillBlock]
    postponed: Sequence[SpillBlock]
    learnt: Learnt | None


def spill_feeds(
    readers: Sequence[Reader],
    sizes: Sequence[Size],
    kept: Sequence[Sequence[str]],
    schema: OutputSchema,
    budget: Budget,
    workers: Workers,
) -> SpilledFeeds:
    """Stream both feeds into hash partitions by key, and keep a snapshot of the columns `kept`."""
    whole, tasks, is_streamed = Size.total(sizes), [], False
    for side, (reader, size) in enumerate(zip(readers, sizes, strict=True)):
        if reader.looks_across_rows:  # Reading takes about half of what a whole pass does.
            advice = "Raise the memory limit, or work out that column beforehand."
            what = f"{reader.where} has an expression that looks at other rows, and"
            budget.check_fits(what, size.rows, peak_bytes(size) // 2, advice)
        rows = budget.chunk_rows(size, whole)
        splits = reader.split(max(math.ceil(size.rows / rows), MIN_PARTITIONS), workers.executor is not None)
        is_streamed |= any(split.connector.is_streamed for split in splits)
        to_copy = kept[side] if reader.connector.snapshot() is None else ()
        shared = (side, rows, to_copy, schema, budget.count_partitions(whole), workers.folder)
        tasks.append([partial(_spill_split, split, *shared) for split in splits])
    done = workers.run([*tasks[0], *tasks[1]], budget.stream_slots if is_streamed else budget.worker_slots)

    feeds, snapshots, chunk_ends, copies, by_key = [], [], [], [], []
    for reader, columns, splits_done in zip(readers, kept, (done[: len(tasks[0])], done[len(tasks[0]) :]), strict=True):
        ends = [0]
        for split_chunks in splits_done:
            first_row = ends[-1]
            for chunk in split_chunks:
                ends.append(ends[-1] + chunk.feed.rows + chunk.feed.rows_filtered)
                copies.append([block._replace(first_row=first_row) for block in chunk.copy])
                by_key += [block._replace(first_row=first_row) for block in chunk.by_key]
        chunks = [chunk for split_chunks in splits_done for chunk in split_chunks]
        saved = [chunk.snapshot for chunk in chunks if chunk.snapshot]
        feeds.append(FeedRows.concat([chunk.feed for chunk in chunks]))
        snapshots.append(scan_own_files(saved) if saved else reader.connector.snapshot() if columns else None)
        chunk_ends.append(ends[1:])

    blank = EngineInput([_select_for_engine(feed.valid, schema) for feed in feeds], [feed.rejected for feed in feeds])
    has_row_ids = ["id" not in reader.fields for reader in readers]
    everything = Partition(by_key, blank, has_row_ids)
    partitions = split_oversized(everything.by_bucket() or [everything], schema.by, budget, workers)
    return SpilledFeeds(partitions, feeds, snapshots, chunk_ends, list(map(everything.with_blocks, copies)))


def _spill_split(
    reader: Reader, side: int, rows: int, kept: Sequence[str], schema: OutputSchema, partitions: int, folder: Path
) -> list[_SpilledChunk]:
    def spill(chunk: FeedRows) -> _SpilledChunk:
        snapshot = None if chunk.input is None else save_copy(chunk.input.lazy(), folder)
        valid, rejected = InputPart(side), InputPart(side, is_rejected=True)
        copy = write_blocks(chunk.valid.drop("key"), folder, valid)
        frames = ((valid, _select_for_engine(chunk.valid, schema)), (rejected, chunk.rejected))
        by_key = hash_partition(frames, "key", schema.by, partitions, folder)
        return _SpilledChunk(chunk.without_rows(), copy, by_key, snapshot)

    with closing(read_in_chunks(reader, rows, kept)) as chunks:
        wanted = stop_if_cancelled(chunks)
        return list(prefetch(spill, wanted, threads=1) if reader.connector.is_streamed else map(spill, wanted))


def _select_for_engine(valid: pl.DataFrame, schema: OutputSchema) -> pl.DataFrame:
    """Leave out the columns that only the tables need. Text is slow to move into partitions and back."""
    settings = schema.settings
    unused = {name for name in valid.columns if name.startswith(KEPT)}
    if settings.first_crossing_rule is None:
        in_formulas = {name for side in SIDES for formula in settings.formulas(side) for name in formula.names}
        unused |= {"reference", "description"} - in_formulas - set(schema.by)
    return valid[[name for name in valid.columns if name not in unused]]


def run_partitions(
    spilled: SpilledFeeds, schema: OutputSchema, budget: Budget, workers: Workers
) -> tuple[dict[str, Path], Totals, Learnt | None]:
    """Run every partition. Return the files of the row tables and cases, the totals and what was learnt."""
    shared = (schema, spilled.chunk_ends, workers.folder)
    results: list[_PassResult] = []
    with timed_stage("match", sum(it.size.rows for it in spilled.partitions)):
        for is_large, slots in ((False, budget.worker_slots), (True, 1)):
            chosen = [it for it in spilled.partitions if (peak_bytes(it.size) > budget.max_slot) is is_large]
            results += workers.run([partial(_run_keyed_pass, partition, *shared) for partition in chosen], slots)
        postponed = spilled.partitions[0].with_blocks(block for result in results for block in result.postponed)
        crossing = schema.settings.first_crossing_rule
        if crossing is not None and postponed.blocks:
            budget.check_crossing(crossing, postponed.size)
            results += workers.run([partial(_run_last_pass, postponed, *shared)])
    with timed_stage("write"):
        totals = _add_up_totals([block for result in results for block in result.totals], schema)
        tables = {name: [block for result in results for block in result.tables[name]] for name in _FILES}
        # The files grow into the room that the partitions give up.
        copies = [chunk.blocks for chunk in spilled.chunks]
        remove_blocks(workers.folder, but=[block for blocks in (*copies, *tables.values()) for block in blocks])
        expect_rows(sum(block.size.rows for blocks in tables.values() for block in blocks))
        tasks = [partial(assemble_table, *table, spilled.chunks, schema, workers.folder) for table in tables.items()]
        files = dict(zip(_FILES, workers.run(tasks, budget.worker_slots), strict=True))
        remove_blocks(workers.folder)
    return files, totals, results[-1].learnt  # Rules that learn cross keys, and so run in the last pass.


def _run_keyed_pass(partition: Partition, schema: OutputSchema, ends: ChunkEnds, folder: Path) -> _PassResult:
    matching = match(partition.load(), schema, schema.settings.keyed_rules)
    postponed: list[SpillBlock] = []
    if schema.settings.first_crossing_rule is not None:
        matching, later = postpone_unfinished_keys(matching)
        for part, rows in zip(INPUT_PARTS, [*later.valid, *later.rejected], strict=True):
            postponed += write_blocks(rows, folder, part)
    result = _spill_results(classify(matching), ends, folder)
    count_done(partition.size.rows - sum(block.size.rows for block in postponed))
    return result._replace(postponed=postponed)


def _run_last_pass(postponed: Partition, schema: OutputSchema, ends: ChunkEnds, folder: Path) -> _PassResult:
    return _spill_results(classify(match(postponed.load(), schema)), ends, folder)


def _spill_results(result: EngineResult, ends: ChunkEnds, folder: Path) -> _PassResult:
    """Write what a pass has found, cut where the chunks of the input ended, so that one can be sorted at a time."""
    schema, by = result.schema, list(result.schema.by)
    has_references = schema.settings.first_crossing_rule is not None

    def spill(found: pl.LazyFrame, left_out: Sequence[str]) -> Sequence[SpillBlock]:
        rows = found.collect(engine="in-memory")
        sources = int(rows["side"].to_physical().search_sorted(1))
        source, target = np.split(rows["row"].to_numpy(), [sources])
        cuts = [*source.searchsorted(ends[0]).tolist(), *(target.searchsorted(ends[1]) + sources).tolist()]
        return write_blocks(rows.drop(left_out), folder, ends=cuts)

    tables: dict[str, Sequence[SpillBlock]] = {}
    for name in ROW_TABLES:
        copied = list_copied_columns(schema, name)
        columns = [it for it in schema.columns(name) if it == "side" or it not in copied]
        tables[name] = spill(result.table(name, columns, coded=True), ["side"] if copied else [])

    columns = list_row_columns(schema.columns("exceptions"), by)
    exceptions = result.table("exceptions", [it for it in columns if has_references or it != "reference"])
    exceptions = exceptions if has_references else exceptions.with_columns(reference=pl.lit(None, pl.String))
    # A case stands where its first row does, which its id tells.
    first_row = {"side": (pl.col("case_id") % 2).cast(pl.UInt8).cat.to(SIDE), "row": pl.col("case_id") // 2}
    tables["cases"] = spill(summarize_cases(exceptions, by).with_columns(**first_row), ["side"])
    return _PassResult(tables, write_blocks(result.totals.frame, folder), [], result.learnt)


def _add_up_totals(blocks: Sequence[SpillBlock], schema: OutputSchema) -> Totals:
    """With many scopes, the totals of all partitions may be too much to hold, so they are added up as they come."""
    parts, rows = [Totals.empty(schema.columns("summary"))], 0
    for block in blocks:
        parts.append(Totals(read_blocks([block])))
        rows += block.size.rows
        if rows > parts[0].frame.height + tuning.TOTALS_ROWS_AT_A_TIME:
            parts, rows = [Totals.add_up(parts)], 0
    return Totals.add_up(parts)
