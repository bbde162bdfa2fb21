"""Writes the segments and index files of a store's tables, each under a new name that nobody else can see yet."""

import dataclasses
import operator
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from recon import tuning
from recon.parallel import parallel_map
from recon.results.parquet import write_parquet
from recon.store.storage.catalogue import DATA, INDEX, StoredFile, recall_checksum, sync
from recon.store.storage.index import IndexContents, build_index, name_hasher
from recon.store.storage.index_file import (
    Check,
    IndexFile,
    choose_index_files_to_merge,
    merge_index_files,
    write_index_file,
)
from recon.store.storage.schema import SINCE, UNTIL
from recon.store.storage.segments import BOUNDED, Segment, SegmentedTable, describe_bounds, stored_dtypes
from recon.store.storage.state import conform_entries


@dataclass(frozen=True)
class FileWriter:
    """Each method returns the table with its new files. A preview has a `scratch` folder, and they all go there."""

    scratch: Path | None = None

    def append(self, table: SegmentedTable, entries: pl.DataFrame) -> SegmentedTable:
        """Write entries as new segments, each with a file for each of the table's indexes."""
        for part in conform_entries(entries, table.schema).iter_slices(tuning.SEGMENT_ROWS):
            part = pl.DataFrame([column for column in part if column.count()])  # A missing column reads as null.
            steps: list[Callable[[], Any]] = [partial(self._write_segment, table, part)]
            steps += [partial(self._index_segment, table, part[name]) for name in table.indexed if name in part]
            segment, *index_files = parallel_map(operator.call, steps)
            table = dataclasses.replace(
                table, segments=[*table.segments, segment], index_files=[*table.index_files, *index_files]
            )
        return table

    def tidy(self, table: SegmentedTable, files: set[StoredFile]) -> SegmentedTable:
        """Do one round of upkeep, in which only the segments of these `files` may be rewritten."""
        return self.repair(self.merge_indexes(self._compact(table, files)))

    def tidy_fully(self, table: SegmentedTable) -> SegmentedTable:
        while (tidied := self.tidy(table, {segment.file for segment in table.segments})) != table:
            table = tidied
        return table

    def _compact(self, table: SegmentedTable, files: set[StoredFile]) -> SegmentedTable:
        """Rewrite small segments once there are many, and large ones once three quarters of their entries are gone."""
        allowed = [segment for segment in table.segments if segment.file in files]
        small = [segment for segment in allowed if segment.live < tuning.SMALL_SEGMENT_ROWS]
        if len(small) < tuning.COMPACT_FROM_SMALL_SEGMENTS:
            small = []
        wasteful = [
            it for it in allowed if it in small or (it.rows >= tuning.SMALL_SEGMENT_ROWS and it.live < it.rows // 4)
        ]
        chosen = wasteful[: tuning.COMPACT_FROM_SMALL_SEGMENTS]  # The rest can wait, so that no one run is slow.
        if not chosen:
            return table
        table = self.append(table, table.scan(chosen).collect())
        return dataclasses.replace(table, segments=[segment for segment in table.segments if segment not in chosen])

    def merge_indexes(self, table: SegmentedTable) -> SegmentedTable:
        table = dataclasses.replace(table, index_files=[it for it in table.index_files if table.segments_in(it)])
        for column in table.indexed:
            due = choose_index_files_to_merge(table.index_files_of(column))
            if due and all(index.is_usable(table.home, thorough=True) for index in due):
                whole = self._write_index(table, column, due[0].first, due[-1].end, merge_index_files(table.home, due))
                table = dataclasses.replace(
                    table, index_files=[*(index for index in table.index_files if index not in due), whole]
                )
                if whole.file.size > tuning.LARGE_INDEX_MERGE_BYTES:
                    break
        return table

    def repair(self, table: SegmentedTable) -> SegmentedTable:
        """Work out again what follows from the entries: bounds that are missing, and indexes that are of no use."""

        def rebuild(index: IndexFile) -> IndexFile:
            return self._write_index(table, index.column, index.first, index.end, table.derive_index(index))

        def bound(segment: Segment) -> Segment:
            bounded = table.scan([segment]).select(pl.selectors.by_name(BOUNDED, require_all=False))
            return dataclasses.replace(segment, bounds=describe_bounds(_count_from_zero(bounded.collect())))

        return dataclasses.replace(
            table,
            segments=[bound(it) if it.bounds is None else it for it in table.segments],
            index_files=[it if it.is_usable(table.home) else rebuild(it) for it in table.index_files],
        )

    def _write_segment(self, table: SegmentedTable, entries: pl.DataFrame) -> Segment:
        def write(path: Path) -> None:
            write_parquet(
                entries.lazy(),
                path,
                stored_dtypes(entries.schema),
                compression="zstd" if UNTIL in entries else "lz4",  # The past is seldom read, and is kept small.
                row_group_rows=tuning.SEGMENT_ROW_GROUP_ROWS,
            )

        file = self._write_file(table, f"{DATA}/{table.name}-{table.next_address}", "parquet", write)
        bounds = describe_bounds(_count_from_zero(entries))
        return Segment(file, table.next_address, entries.height, entries.height, None, bounds)

    def _index_segment(self, table: SegmentedTable, values: pl.Series) -> IndexFile:
        first, contents = table.next_address, build_index([(values, np.arange(len(values)))], len(values))
        return self._write_index(table, values.name, first, first + len(values), contents)

    def _write_index(
        self, table: SegmentedTable, column: str, first: int, end: int, contents: IndexContents
    ) -> IndexFile:
        stem = f"{INDEX}/{table.name}-{column}-{first}"
        file = self._write_file(table, stem, "u64", lambda path: write_index_file(path, contents))
        return IndexFile(file, column, first, end, name_hasher(), Check(is_sound=True))

    def _write_file(self, table: SegmentedTable, stem: str, suffix: str, write: Callable[[Path], object]) -> StoredFile:
        """Write a file, and wait until it is safely on disk."""
        name = f"{stem}-{secrets.token_hex(4)}.{suffix}"
        if self.scratch is not None:
            name = str(self.scratch / name)  # Joined to the store's folder, an absolute path stays as it is.
        path = table.home / name
        path.parent.mkdir(exist_ok=True)
        write(path)
        sync(path)
        return StoredFile(name, path.stat().st_size, recall_checksum(path))


def _count_from_zero(entries: pl.DataFrame) -> pl.DataFrame:
    """An entry that format 1 wrote belongs to commit 0."""
    return entries.with_columns(pl.col(SINCE).fill_null(0) if SINCE in entries else pl.lit(0).alias(SINCE))
