"""The only writer of a store's rows, files and metadata.

`Transaction.stage` writes a changeset's entries to new files, which nobody else can see. `Transaction.commit` lists
them in the catalogue, with the totals, the cursors and the run's record, in one SQLite transaction. A failure or a kill
before that leaves the store as it was, but for some orphaned files.
"""

import dataclasses
import io
import json
import operator
import os
import secrets
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from recon import tuning
from recon.errors import ReconError
from recon.parallel import parallel_map
from recon.results.parquet import write_parquet
from recon.schema import Side, Status
from recon.store.catalogue import DATA, INDEX, Catalogue, StoredFile, checksum_file, is_stored_name, sync
from recon.store.changeset import Changeset
from recon.store.index import (
    IndexEntries,
    IndexFile,
    build_index_entries,
    choose_index_files_to_merge,
    merge_index_files,
    name_hasher,
)
from recon.store.segments import ADDRESS, Segment, SegmentedTable, stored_dtypes
from recon.store.state import StoreState

_KEEP_DROPPED_S = 24 * 3600  # A file that is no longer needed stays this long, for readers that began before.


class Transaction:
    """Changes on their way into a store. Whoever opens one holds the store's lock."""

    def __init__(self, state: StoreState) -> None:
        self.state = state  # The store as it will be, with all that has been staged.
        self.staged = Changeset()  # The files, decisions and counts of that. Its rows are on disk.
        self._earlier_files = {segment.file for table in state.tables.values() for segment in table.segments}

    def stage(self, changes: Changeset) -> None:
        """Write the files of a changeset that was planned on `state`. A large load stages one for each partition."""
        state = self.state.after(changes)
        changes = state.planned

        def apply(place: tuple[Side, Status]) -> SegmentedTable:
            table = state.tables[place]
            removed = [it.rows[ADDRESS] for it in changes.removed if (it.side, it.status) == place]
            if removed:
                table = table.tombstone(pl.concat(removed).to_numpy())
            added = [_select_columns(table, it.rows) for it in changes.added if (it.side, it.status) == place]
            return _append(table, pl.concat(added, how="diagonal")) if added else table

        steps: list[Callable[[], Any]] = [partial(state.totals.after, changes, state.schema)]
        totals, *tables = parallel_map(operator.call, steps + [partial(apply, place) for place in state.tables])
        self.state = StoreState(state.catalogue, state.metadata, dict(zip(state.tables, tables, strict=True)), totals)
        self.staged = self.staged.then(
            Changeset(files=changes.files, decisions=changes.decisions, counts=changes.counts)
        )

    def rebuild_indexes(self) -> None:
        """Write anew the index files that are missing, cut short or made with another hash."""
        self._change_tables(_rebuild_index)

    def merge_indexes(self) -> None:
        self._change_tables(_merge_index_files)

    def compact(self) -> None:
        """Keep the files few and mostly live, so that reading costs what the live entries do."""
        self._change_tables(lambda table: _merge_index_files(_compact(table, self._earlier_files)))

    def commit(self, write_log: Callable[[sqlite3.Connection], None] = lambda db: None) -> int:
        """Prove what has been staged, and make it the store. Return the number of its first decision in the log."""
        state, catalogue = self.state, self.state.catalogue
        state.prove()
        for folder in (catalogue.home / DATA, catalogue.home / INDEX, catalogue.home):
            if folder.exists():
                sync(folder)
        text, frames = state.metadata.to_stored()
        values = {"facts": text} | {name: _to_bytes(it) for name, it in (frames | state.totals.to_stored()).items()}
        files = [(it.side, os.fsencode(it.origin), *it.stamp, it.checksum) for it in self.staged.files]
        with catalogue.transaction(writes=True) as db:
            db.execute("DELETE FROM facts")
            db.executemany("INSERT INTO facts VALUES (?, ?)", values.items())
            _list_files(db, list(state.tables.values()))
            db.executemany("REPLACE INTO delivered VALUES (?, ?, ?, ?, ?)", files)
            first_decision = db.execute("SELECT coalesce(max(decision), 0) + 1 FROM decisions").fetchone()[0]
            db.executemany(
                "INSERT INTO decisions VALUES (NULL, ?)", [(json.dumps(it),) for it in self.staged.decisions]
            )
            write_log(db)
        return first_decision

    def _change_tables(self, change: Callable[[SegmentedTable], SegmentedTable]) -> None:
        tables = dict(zip(self.state.tables, parallel_map(change, self.state.tables.values()), strict=True))
        self.state = dataclasses.replace(self.state, tables=tables)


@contextmanager
def open_transaction(catalogue: Catalogue) -> Iterator[Transaction]:
    """Begin on the store as it is. Whatever has not been committed when the block ends is removed."""
    with catalogue.translate_errors():
        state = StoreState.load(catalogue)
        remove_orphans(catalogue)
        state.check_files()
    try:
        yield Transaction(state)
    finally:
        with suppress(ReconError, OSError):  # The next run tries again.
            remove_orphans(catalogue)


def remove_orphans(catalogue: Catalogue) -> None:
    """Remove the store's files that the catalogue does not list, and has not listed for a day."""
    listed = "SELECT file FROM segments UNION SELECT file FROM spans UNION SELECT file FROM dropped WHERE at > ?"
    needed = {name for (name,) in catalogue.query(listed, time.time() - _KEEP_DROPPED_S)}
    for folder in (DATA, INDEX):
        for path in (catalogue.home / folder).glob("*"):
            if f"{folder}/{path.name}" not in needed and is_stored_name(path.name):
                path.unlink(missing_ok=True)


def _select_columns(table: SegmentedTable, entries: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame([entries[name] for name in table.schema if name in entries.columns])


def _append(table: SegmentedTable, entries: pl.DataFrame) -> SegmentedTable:
    """Write entries as new segments, each with a file for each of the table's indexes."""
    for part in entries.iter_slices(tuning.SEGMENT_ROWS):
        steps: list[Callable[[], Any]] = [partial(_write_segment, table, part)]
        steps += [partial(_index_segment, table, part[column]) for column in table.indexed]
        segment, *index_files = parallel_map(operator.call, steps)
        table = dataclasses.replace(
            table, segments=[*table.segments, segment], index_files=[*table.index_files, *index_files]
        )
    return table


def _write_segment(table: SegmentedTable, entries: pl.DataFrame) -> Segment:
    def write(path: Path) -> None:
        dtypes = stored_dtypes(entries.schema)
        write_parquet(entries.lazy(), path, dtypes, compression="lz4", row_group_rows=tuning.SEGMENT_ROW_GROUP_ROWS)

    file = _write_file(table.home, f"{DATA}/{table.name}-{table.next_address}", "parquet", write)
    return Segment(file, table.next_address, entries.height, entries.height)


def _index_segment(table: SegmentedTable, values: pl.Series) -> IndexFile:
    first, entries = table.next_address, build_index_entries(values, np.arange(len(values)))
    return _write_index_file(table, values.name, first, first + len(values), entries)


def _write_index_file(table: SegmentedTable, column: str, first: int, end: int, entries: IndexEntries) -> IndexFile:
    file = _write_file(
        table.home, f"{INDEX}/{table.name}-{column}-{first}", "u64", lambda it: it.write_bytes(entries.data)
    )
    return IndexFile(file, column, first, end, name_hasher())


def _write_file(home: Path, stem: str, suffix: str, write: Callable[[Path], object]) -> StoredFile:
    """Write a file under a new name, and wait until it is safely on disk."""
    name = f"{stem}-{secrets.token_hex(4)}.{suffix}"
    path = home / name
    path.parent.mkdir(exist_ok=True)
    write(path)
    sync(path)
    return StoredFile(name, path.stat().st_size, checksum_file(path))


def _compact(table: SegmentedTable, earlier_files: set[StoredFile]) -> SegmentedTable:
    """Rewrite small segments once there are many, and large ones once three quarters of their entries are gone."""
    earlier = [segment for segment in table.segments if segment.file in earlier_files]
    small = [segment for segment in earlier if segment.live < tuning.SMALL_SEGMENT_ROWS]
    if len(small) < tuning.COMPACT_FROM_SMALL_SEGMENTS:
        small = []
    wasteful = [
        it for it in earlier if it in small or (it.rows >= tuning.SMALL_SEGMENT_ROWS and it.live < it.rows // 4)
    ]
    chosen = wasteful[: tuning.COMPACT_FROM_SMALL_SEGMENTS]  # The rest can wait, so that no one run is slow.
    if not chosen:
        return table
    table = _append(table, _select_columns(table, table.scan(chosen).collect()))
    return dataclasses.replace(table, segments=[segment for segment in table.segments if segment not in chosen])


def _merge_index_files(table: SegmentedTable) -> SegmentedTable:
    table = dataclasses.replace(table, index_files=[index for index in table.index_files if table.segments_in(index)])
    for column in table.indexed:
        due = choose_index_files_to_merge(table.index_files_of(column))
        if due and all(index.is_usable(table.home) for index in due):
            whole = _write_index_file(table, column, due[0].first, due[-1].end, merge_index_files(table.home, due))
            table = dataclasses.replace(
                table, index_files=[*(index for index in table.index_files if index not in due), whole]
            )
            if whole.file.size > tuning.LARGE_INDEX_MERGE_BYTES:
                break
    return table


def _rebuild_index(table: SegmentedTable) -> SegmentedTable:
    def rebuild(index: IndexFile) -> IndexFile:
        return _write_index_file(table, index.column, index.first, index.end, table.read_index(index))

    return dataclasses.replace(
        table, index_files=[it if it.is_usable(table.home) else rebuild(it) for it in table.index_files]
    )


def _list_files(db: sqlite3.Connection, tables: Sequence[SegmentedTable]) -> None:
    """Make the catalogue list exactly these segments and index files."""

    def describe(file: StoredFile, table: SegmentedTable) -> tuple[object, ...]:
        return file.name, file.size, file.checksum, table.name

    segments = {(*describe(s.file, it), s.first, s.rows, s.live, s.tombstones) for it in tables for s in it.segments}
    index_files = {(*describe(r.file, it), r.column, r.first, r.end, r.hasher) for it in tables for r in it.index_files}
    for name, rows in (("segments", segments), ("spans", index_files)):
        listed = set(db.execute(f"SELECT * FROM {name}"))
        gone = {row[0] for row in listed} - {row[0] for row in rows}
        db.executemany(f"DELETE FROM {name} WHERE file = ?", [(file,) for file in gone])
        db.executemany(f"REPLACE INTO {name} VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows - listed)
        if name == "segments":  # A reader can do without an index, but not without its rows.
            db.execute("DELETE FROM dropped WHERE at < ?", [time.time() - _KEEP_DROPPED_S])
            db.executemany("INSERT INTO dropped VALUES (?, ?)", [(file, time.time()) for file in gone])


def _to_bytes(frame: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    frame.write_parquet(buffer)
    return buffer.getvalue()
