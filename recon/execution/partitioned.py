"""A one-off run on inputs that do not fit in memory, or that are given to workers.

| Step      | A task takes                  | And leaves on disk                                              |
| --------- | ----------------------------- | --------------------------------------------------------------- |
| Partition | One split of a feed           | Each chunk's rows, in a block for each partition of the keys    |
| Match     | One partition                 | Its results, in a block for each chunk that the rows came from  |
| Gather    | What rules across keys need   | The same                                                        |
| Write     | One table                     | A Parquet file, put in the order of the input a chunk at a time |

Tasks go from files to files, so they run on threads here or on a cluster alike.
"""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from recon import tuning
from recon.batch.arrays import sort_order
from recon.batch.row_arrays import EngineInput
from recon.connectors.base import Size
from recon.engine.run import classify, match, postpone_unfinished_keys
from recon.engine.settings import OutputSchema
from recon.engine.tables import EngineResult
from recon.engine.totals import Totals
from recon.execution.blocks import INPUT_PARTS, InputPart, SpillBlock, read_blocks, remove_blocks, reorder, write_blocks
from recon.execution.budget import MIN_PARTITIONS, Budget, peak_bytes
from recon.execution.spill import Partition, hash_partition, read_in_chunks, split_oversized
from recon.execution.workers import Workers, stop_if_cancelled
from recon.feeds.reader import FeedRows, Reader
from recon.lazy import stream_frames
from recon.matching.narrative.learnt import Learnt
from recon.parallel import prefetch
from recon.results.cases import case_columns, summarize_cases
from recon.results.parquet import TABLE_KEY, write_parquet
from recon.schema import CURRENCY, ROW_TABLES, SIDE, Dtypes, as_money
from recon.scratch import name_new_file, save_copy, scan_own_files
from recon.stages import count_done, current_stage, expect_rows, timed_stage

_FILES = (*ROW_TABLES, "cases")

ChunkEnds = Sequence[Sequence[int]]  # For each side, the row before which each of its chunks ended.


@dataclass(frozen=True)
class SpilledFeeds:
    """Both feeds on disk. Every key, within its scope, is whole in one of the partitions."""

    partitions: Sequence[Partition]
    feeds: Sequence[FeedRows]  # Without their rows.
    snapshots: Sequence[pl.LazyFrame | None]
    chunk_ends: ChunkEnds
    chunks: Sequence[Partition]  # The valid rows again, by the chunk that they were read in; the source's come first.


class _SpilledChunk(NamedTuple):
    feed: FeedRows  # Without its rows.
    blocks: Sequence[SpillBlock]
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

    feeds, snapshots, chunk_ends, blocks_by_chunk = [], [], [], []
    for reader, columns, splits_done in zip(readers, kept, (done[: len(tasks[0])], done[len(tasks[0]) :]), strict=True):
        ends = [0]
        for split_chunks in splits_done:
            first_row = ends[-1]
            for chunk in split_chunks:
                ends.append(ends[-1] + chunk.feed.rows + chunk.feed.rows_filtered)
                blocks_by_chunk.append([block._replace(first_row=first_row) for block in chunk.blocks])
        chunks = [chunk for split_chunks in splits_done for chunk in split_chunks]
        copies = [chunk.snapshot for chunk in chunks if chunk.snapshot]
        feeds.append(FeedRows.concat([chunk.feed for chunk in chunks]))
        snapshots.append(scan_own_files(copies) if copies else reader.connector.snapshot() if columns else None)
        chunk_ends.append(ends[1:])

    blank = EngineInput([feed.valid for feed in feeds], [feed.rejected for feed in feeds])
    has_row_ids = ["id" not in reader.fields for reader in readers]
    everything = Partition([block for blocks in blocks_by_chunk for block in blocks], blank, has_row_ids)
    partitions = split_oversized(everything.by_bucket() or [everything], schema.by, budget, workers)
    by_chunk = [everything.with_blocks(it for it in blocks if not it.part.is_rejected) for blocks in blocks_by_chunk]
    return SpilledFeeds(partitions, feeds, snapshots, chunk_ends, by_chunk)


def _spill_split(
    reader: Reader, side: int, rows: int, kept: Sequence[str], schema: OutputSchema, partitions: int, folder: Path
) -> list[_SpilledChunk]:
    def spill(chunk: FeedRows) -> _SpilledChunk:
        snapshot = None if chunk.input is None else save_copy(chunk.input.lazy(), folder)
        frames = ((InputPart(side), chunk.valid), (InputPart(side, is_rejected=True), chunk.rejected))
        return _SpilledChunk(
            chunk.without_rows(), hash_partition(frames, "key", schema.by, partitions, folder), snapshot
        )

    with closing(read_in_chunks(reader, rows, kept)) as chunks:
        wanted = stop_if_cancelled(chunks)
        return list(prefetch(spill, wanted, threads=1) if reader.connector.is_streamed else map(spill, wanted))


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
        tasks = []
        for name in _FILES:
            blocks = [block for result in results for block in result.tables[name]]
            expect_rows(sum(block.size.rows for block in blocks))
            tasks.append(
                partial(_assemble, name, blocks, spilled.chunks, schema, workers.folder, workers.executor is None)
            )
        files = dict(zip(_FILES, workers.run(tasks, budget.worker_slots), strict=True))
        remove_blocks(workers.folder)
    return files, totals, results[-1].learnt  # Rules that learn cross keys, and so run in the last pass.


def _run_keyed_pass(partition: Partition, schema: OutputSchema, ends: ChunkEnds, folder: Path) -> _PassResult:
    matching = match(partition.load(), schema, schema.settings.keyed_rules)
    postponed: list[SpillBlock] = []
    if schema.settings.first_crossing_rule is not None:
        matching, later = postpone_unfinished_keys(matching)
        for part, rows in zip(INPUT_PARTS, [*later.valid, *later.rejected], strict=True):
            postponed += write_blocks(rows, [rows.height], folder, part)
    result = _spill_results(classify(matching), ends, folder)
    count_done(partition.size.rows - sum(block.size.rows for block in postponed))
    return result._replace(postponed=postponed)


def _run_last_pass(postponed: Partition, schema: OutputSchema, ends: ChunkEnds, folder: Path) -> _PassResult:
    return _spill_results(classify(match(postponed.load(), schema)), ends, folder)


def _spill_results(result: EngineResult, ends: ChunkEnds, folder: Path) -> _PassResult:
    """Write a pass's tables, cut where the chunks of the input ended, so that one chunk can be sorted at a time."""

    def spill(rows: pl.DataFrame) -> Sequence[SpillBlock]:
        sources = int((rows["side"] == "source").sum())
        source, target = (pl.Series(side, dtype=pl.Int64) for side in ends)
        cuts = [*rows["row"][:sources].search_sorted(source), *(rows["row"][sources:].search_sorted(target) + sources)]
        return write_blocks(rows, cuts, folder)

    tables: dict[str, Sequence[SpillBlock]] = {}
    for name in ROW_TABLES:
        columns = [it for it in result.schema.columns(name) if it not in _columns_on_disk(result.schema, name)]
        tables[name] = spill(result.table(name, columns, coded=name == "matches").collect(engine="in-memory"))
    # A case stands where its first row does, which its id tells.
    cases = summarize_cases(result.table("exceptions"), list(result.schema.by))
    first_row = {"side": (pl.col("case_id") % 2).cast(pl.UInt8).cat.to(SIDE), "row": pl.col("case_id") // 2}
    tables["cases"] = spill(cases.with_columns(**first_row).collect(engine="in-memory"))
    return _PassResult(
        tables, write_blocks(result.totals.frame, [result.totals.frame.height], folder), [], result.learnt
    )


def _columns_of_file(schema: OutputSchema, name: str) -> Dtypes:
    return schema.columns(name) if name in ROW_TABLES else case_columns(schema.columns("exceptions"), list(schema.by))


def _columns_on_disk(schema: OutputSchema, name: str) -> list[str]:
    """Most rows match, so `matches` takes these columns from the partitions rather than have them written twice."""
    return ["id", "reference", "amount", "currency", "date", *schema.by] if name == "matches" else []


def _add_up_totals(blocks: Sequence[SpillBlock], schema: OutputSchema) -> Totals:
    """With many scopes, the totals of all partitions may be too much to hold, so they are added up as they come."""
    parts, rows = [Totals.empty(schema.columns("summary"))], 0
    for block in blocks:
        parts.append(Totals(read_blocks([block])))
        rows += block.size.rows
        if rows > parts[0].frame.height + tuning.TOTALS_ROWS_AT_A_TIME:
            parts, rows = [Totals.add_up(parts)], 0
    return Totals.add_up(parts)


def _assemble(
    name: str,
    blocks: Sequence[SpillBlock],
    chunks: Sequence[Partition],
    schema: OutputSchema,
    folder: Path,
    is_only_attempt: bool,
) -> Path:
    """Put one table back in the order of the input, and write it as one Parquet file."""
    dtypes = _columns_of_file(schema, name)
    held_as = {"amount": pl.Int64(), "currency": CURRENCY}
    on_disk = {column: held_as.get(column, dtypes[column]) for column in _columns_on_disk(schema, name)}

    def fetch(results: Partition) -> list[tuple[pl.DataFrame, pl.Series]]:
        """Return the frames that stand side by side in one chunk of the table, each with the order of its rows."""
        found = read_blocks(results.blocks)
        row = found["row"].to_numpy()
        order = sort_order(row)
        if not on_disk:
            return [(found, pl.Series(order, dtype=pl.UInt32))]
        chunk = chunks[results.blocks[0].bucket]
        given = chunk.read(chunk.blocks, ["row", *on_disk])
        if is_only_attempt:  # The table then grows into the room that the partitions give up.
            os.unlink(chunk.blocks[0].path)
        given_row = given["row"].to_numpy()
        first = given_row.min()
        index = np.empty(int(given_row.max() - first) + 1, np.uint32)  # From a row's number to its index in `given`.
        index[given_row - first] = np.arange(given.height, dtype=np.uint32)
        given = pl.DataFrame([given[column].cast(dtype) for column, dtype in on_disk.items()])
        return [(found, pl.Series(order, dtype=pl.UInt32)), (given, pl.Series(index.take(row.take(order) - first)))]

    # Fetching a chunk takes about twice as long as writing it.
    fetched = stop_if_cancelled(prefetch(fetch, chunks[0].with_blocks(blocks).by_bucket(), threads=2))
    stage = current_stage()

    def in_order() -> Iterator[pl.DataFrame]:
        step = tuning.OUTPUT_ROW_GROUP_ROWS
        for parts in fetched:
            for start in range(0, len(parts[0][1]), step):
                yield pl.DataFrame([it for frame, order in parts for it in reorder(frame, order[start : start + step])])
            stage.count(len(parts[0][1]))
            del parts

    rows = pl.LazyFrame(schema=dtypes)
    if blocks:
        rows = stream_frames({**blocks[0].schema, **on_disk}, in_order())
        rows = rows.with_columns(as_money(pl.col("amount"), schema.settings.scale)) if on_disk else rows
    path = name_new_file(folder, "parquet")
    write_parquet(rows.select(*dtypes), path, dtypes, metadata={TABLE_KEY: name})
    return path
