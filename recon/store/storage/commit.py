"""The only writer of a store's rows, files and metadata.

`Transaction.stage` writes a changeset's entries to new files, which nobody else can see. `Transaction.commit` lists
them in the catalogue, with the totals, the cursors and the run's record, in one SQLite transaction. A failure or a kill
before that leaves the store as it was, but for some orphaned files.
"""

import dataclasses
import json
import operator
import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, date, datetime
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
from polars import col

from recon import tuning
from recon.errors import ReconError
from recon.parallel import parallel_map
from recon.schema import CURRENT, Side
from recon.store.intake.statements import save_copies
from recon.store.storage.catalogue import DATA, INDEX, Catalogue, StoredFile, is_stored_name, sync
from recon.store.storage.changeset import KEPT_SINCE, Changeset, DeliveredFile, Entries
from recon.store.storage.files import FileWriter
from recon.store.storage.past_facts import replace_facts, to_bytes
from recon.store.storage.row_checksum import count_row_checksum
from recon.store.storage.schema import PAST_STATUS, SINCE, UNTIL, StoredTable
from recon.store.storage.segments import ADDRESS, SegmentedTable
from recon.store.storage.state import StoreState, conform_entries

_KEEP_DROPPED_S = 24 * 3600  # A file that is no longer needed stays this long, for readers that began before.


class Transaction:
    """Changes on their way into a store. Whoever opens one holds the store's lock, or gives a `scratch` folder.

    With that, all files are written there, and the transaction is only a preview, which cannot be committed.
    """

    def __init__(self, state: StoreState, scratch: Path | None = None) -> None:
        self.before = state
        self.state = state  # The store as it will be, with all that has been staged.
        self.staged = Changeset()  # The files, decisions and counts of that. Its rows are on disk.
        self._writer = FileWriter(scratch)

    def stage(self, changes: Changeset) -> None:
        """Write the files of a changeset that was planned on `state`. A large load stages one for each partition."""
        commit = self.before.metadata.commit + 1
        metadata = dataclasses.replace(changes.metadata or self.state.metadata, commit=commit)
        state = self.state.after(dataclasses.replace(changes, metadata=metadata))
        changes = state.planned
        added = [*(_stamp(entries, commit) for entries in changes.added), *_copy_to_past(changes, commit)]

        def apply(place: tuple[Side, StoredTable]) -> SegmentedTable:
            table = state.tables[place]
            removed = [it.rows[ADDRESS] for it in changes.removed if (it.side, it.status) == place]
            if removed:
                table = table.tombstone(pl.concat(removed).to_numpy())
            parts = [conform_entries(it.rows, table.schema) for it in added if (it.side, it.status) == place]
            return self._writer.append(table, pl.concat(parts, how="diagonal")) if parts else table

        steps: list[Callable[[], Any]] = [partial(state.totals.after, changes, state.schema)]
        totals, *tables = parallel_map(operator.call, steps + [partial(apply, place) for place in state.tables])
        self.state = StoreState(state.catalogue, state.metadata, dict(zip(state.tables, tables, strict=True)), totals)
        self.staged = self.staged.then(
            Changeset(files=changes.files, decisions=changes.decisions, counts=changes.counts)
        )

    def repair(self) -> None:
        """Write anew the index files that are missing, known to be damaged, or made with another hash."""
        self._change_tables(self._writer.repair)
        if self.state.totals.row_checksum is None:
            totals = dataclasses.replace(self.state.totals, row_checksum=count_row_checksum(self.state.scan))
            self.state = dataclasses.replace(self.state, totals=totals)

    def merge_indexes(self) -> None:
        self._change_tables(self._writer.merge_indexes)

    def compact(self) -> None:
        """Keep the files few and mostly live, so that reading costs what the live entries do.

        An ordinary run does one round of this, and leaves the rest for later ones. A large load leaves nothing, since
        its many files would otherwise slow several nights.
        """
        writer = self._writer
        earlier = {segment.file for table in self.before.tables.values() for segment in table.segments}
        added = sum(it.rows for table in self.state.tables.values() for it in table.segments if it.file not in earlier)
        if added < tuning.LARGE_LOAD_ROWS:
            self._change_tables(lambda table: writer.tidy(table, earlier))
        else:  # One table at a time, to keep within the load's memory.
            tables = {place: writer.tidy_fully(table) for place, table in self.state.tables.items()}
            self.state = dataclasses.replace(self.state, tables=tables)

    def commit(self, write_log: Callable[[sqlite3.Connection], None] = lambda db: None) -> int:
        """Prove what has been staged, and make it the store. Return the number of its first decision in the log."""
        assert self._writer.scratch is None
        state, catalogue = self.state, self.state.catalogue
        state.prove()
        for folder in (catalogue.home / DATA, catalogue.home / INDEX, catalogue.home):
            if folder.exists():
                sync(folder)
        text, frames = state.metadata.to_stored()
        facts = {"facts": text} | {name: to_bytes(it) for name, it in (frames | state.totals.to_stored()).items()}
        with catalogue.transaction(writes=True) as db:
            replace_facts(db, facts, state.metadata.commit)
            list_files(db, list(state.tables.values()))
            files = map(_describe_delivered, self.staged.files)
            db.executemany("REPLACE INTO delivered VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", files)
            for file in self.staged.files:
                save_copies(db, file)
            earlier_decisions = db.execute("SELECT count(*) FROM decisions").fetchone()[0]
            db.executemany(
                "INSERT INTO decisions VALUES (NULL, ?)", [(json.dumps(it),) for it in self.staged.decisions]
            )
            self._log_commit(db, earlier_decisions + len(self.staged.decisions))
            write_log(db)
        return earlier_decisions + 1

    def _log_commit(self, db: sqlite3.Connection, decisions: int) -> None:
        """A run belongs to its own day. A decision belongs to the store's day, plus the days since the last commit."""
        metadata, now = self.state.metadata, datetime.now(UTC)
        is_run, day = metadata.run != self.before.metadata.run, metadata.day
        if not is_run:
            last_day, last_at = db.execute("SELECT day, at FROM commits ORDER BY number DESC LIMIT 1").fetchone()
            days_since = date.today().toordinal() - datetime.fromisoformat(last_at).astimezone().toordinal()
            day = date.fromordinal(date.fromisoformat(last_day).toordinal() + max(days_since, 0))
        values = (metadata.commit, metadata.run, is_run, str(day), now.isoformat(), decisions)
        db.execute("INSERT INTO commits VALUES (?, ?, ?, ?, ?, ?)", values)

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


def list_files(db: sqlite3.Connection, tables: Sequence[SegmentedTable]) -> None:
    """Make the catalogue list exactly these segments and index files."""

    def describe(file: StoredFile, table: SegmentedTable) -> tuple[object, ...]:
        return file.name, file.size, file.checksum, table.name

    segments = {
        (*describe(it.file, table), it.first, it.rows, it.live, it.tombstones, it.bounds)
        for table in tables
        for it in table.segments
    }
    index_files = {(*describe(r.file, it), r.column, r.first, r.end, r.hasher) for it in tables for r in it.index_files}
    for name, rows in (("segments", segments), ("spans", index_files)):
        listed = set(db.execute(f"SELECT * FROM {name}"))
        gone = {row[0] for row in listed} - {row[0] for row in rows}
        db.executemany(f"DELETE FROM {name} WHERE file = ?", [(file,) for file in gone])
        for row in rows - listed:
            db.execute(f"REPLACE INTO {name} VALUES ({', '.join('?' * len(row))})", row)
        if name == "segments":  # A reader can do without an index, but not without its rows.
            db.execute("DELETE FROM dropped WHERE at < ?", [time.time() - _KEEP_DROPPED_S])
            db.executemany("INSERT INTO dropped VALUES (?, ?)", [(file, time.time()) for file in gone])


def _stamp(entries: Entries, commit: int) -> Entries:
    since = col(KEPT_SINCE) if KEPT_SINCE in entries.rows else pl.lit(commit, pl.Int64)
    return entries._replace(rows=entries.rows.with_columns(since.alias(SINCE)))


def _copy_to_past(changes: Changeset, commit: int) -> Iterator[Entries]:
    """Yield the removed entries that an earlier commit has shown, and that are not just being refreshed."""
    for side, status, rows in changes.removed:
        if status in CURRENT:
            for it in changes.added:
                if (it.side, it.status) == (side, status) and KEPT_SINCE in it.rows:
                    rows = rows.join(it.rows.select("row"), on="row", how="anti")
            rows = rows.filter(col(SINCE).ne_missing(commit))
            if rows.height:
                ended = pl.lit(status).alias(PAST_STATUS), pl.lit(commit, pl.Int64).alias(UNTIL)
                yield Entries(side, "past", rows.with_columns(*ended))


def _describe_delivered(file: DeliveredFile) -> tuple[object, ...]:
    (size, modified_ns, tag), rows = file.stamp, None if file.rows is None else file.rows.to_bytes()
    return (
        file.side,
        os.fsencode(file.origin),
        size,
        modified_ns,
        file.checksum,
        tag,
        rows,
        file.has_rolled,
        file.is_empty,
        file.sha256,
    )
