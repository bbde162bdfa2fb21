"""The SQLite file that says what a store holds, and the lock that lets one writer in."""

import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from recon.errors import ReconError
from recon.store.files import DATA, INDEX, File, sync
from recon.store.index import IndexRun
from recon.store.segments import Segment, SegmentedTable

FORMAT = 1
NAME = "catalogue.sqlite"
_WAIT_FOR_WRITER_S = 2.0
_WAIT_FOR_COMMIT_S = 60.0
_KEEP_DROPPED_S = 24 * 3600  # For readers that began before a file was dropped.

_TABLES = (
    "CREATE TABLE facts (name TEXT PRIMARY KEY, value BLOB NOT NULL)",
    "CREATE TABLE segments (file TEXT PRIMARY KEY, size, checksum, shelf, first, rows, live, retired)",
    "CREATE TABLE spans (file TEXT PRIMARY KEY, size, checksum, shelf, indexed, first, end, hasher)",
    "CREATE TABLE dropped (file TEXT PRIMARY KEY, at)",
    "CREATE TABLE delivered (side, path, size, modified_ns, checksum, PRIMARY KEY (side, path))",
    "CREATE TABLE runs (run INTEGER PRIMARY KEY, status, record)",
    "CREATE TABLE alerts (alert INTEGER PRIMARY KEY, run, kind, message, sent_to, is_pending)",
    "CREATE TABLE decisions (decision INTEGER PRIMARY KEY, entry)",
    "CREATE TRIGGER no_rewriting BEFORE UPDATE ON decisions BEGIN SELECT RAISE(ABORT, 'append-only'); END",
    "CREATE TRIGGER no_erasing BEFORE DELETE ON decisions BEGIN SELECT RAISE(ABORT, 'append-only'); END",
)


class Catalogue:
    def __init__(self, home: Path) -> None:
        self.home, self.path = home, home / NAME

    def create(self) -> None:
        """Make an empty store, unless there is one."""
        if not self.path.exists() and any((self.home / name).exists() for name in (DATA, INDEX)):
            raise ReconError(
                f"{self.home} has a {DATA} or {INDEX} folder but no {NAME}. If it is a store, restore that file "
                "from a backup; if not, give the store a folder of its own."
            )
        try:
            self.home.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ReconError(f"Cannot make a store in {self.home}: {error.strerror}. Choose another place.") from None
        with self._connected("rwc", "BEGIN IMMEDIATE") as db:
            if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
                if (self.home / DATA).exists():
                    raise ReconError(f"{self.path} is damaged: it is empty. Restore it from a backup.")
                for statement in (*_TABLES, f"PRAGMA user_version = {FORMAT}"):
                    db.execute(statement)
                sync(self.home.parent)

    @contextmanager
    def transaction(self, writes: bool = False) -> Iterator[sqlite3.Connection]:
        """Commits if the block succeeds. Keep it short: a commit and the readers wait for each other."""
        if not self.path.exists():
            raise ReconError(f"There is no store in {self.home}: {NAME} is missing. Check the path, or run the job.")
        with self._connected("rw", "BEGIN IMMEDIATE" if writes else "BEGIN") as db:
            if (found := db.execute("PRAGMA user_version").fetchone()[0]) != FORMAT:
                advice = "Upgrade recon." if found > FORMAT else "Run the job, or restore the file from a backup."
                raise ReconError(f"{self.path} has format {found}, and this recon reads format {FORMAT}. {advice}")
            yield db

    def query(self, statement: str, *values: object) -> list[Any]:
        with self.transaction() as db:
            return db.execute(statement, values).fetchall()

    @contextmanager
    def locked(self, waits: bool = True) -> Iterator[None]:
        """Be the only writer. The system releases the lock however the process ends."""
        wait_s = _WAIT_FOR_WRITER_S if waits else 0
        with ExitStack() as held:
            try:
                lock = held.enter_context(closing(sqlite3.connect(self.home / "lock", wait_s, isolation_level=None)))
                lock.execute("PRAGMA journal_mode = OFF")
                lock.execute("BEGIN EXCLUSIVE")
            except sqlite3.Error as error:
                if error.sqlite_errorname != "SQLITE_BUSY":
                    raise ReconError(f"Cannot lock the store in {self.home}: {error}.") from None
                raise ReconError(
                    f"Another run or decision is using the store in {self.home}. Try again after it."
                ) from None
            yield

    def sweep(self) -> None:
        """Remove the files that the catalogue does not list. Only the writer may."""
        listed = "SELECT file FROM segments UNION SELECT file FROM spans UNION SELECT file FROM dropped WHERE at > ?"
        needed = {name for (name,) in self.query(listed, time.time() - _KEEP_DROPPED_S)}
        for folder, suffix in ((DATA, "parquet"), (INDEX, "u64")):
            for path in (self.home / folder).glob(f"*-*-[0-9]*-{'[0-9a-f]' * 8}.{suffix}"):
                if f"{folder}/{path.name}" not in needed:
                    path.unlink(missing_ok=True)

    def sync(self) -> None:
        for folder in (self.home / DATA, self.home / INDEX, self.home):
            if folder.exists():
                sync(folder)

    @contextmanager
    def _connected(self, mode: str, begin: str) -> Iterator[sqlite3.Connection]:
        uri = f"{self.path.as_uri()}?mode={mode}"
        try:
            with closing(sqlite3.connect(uri, _WAIT_FOR_COMMIT_S, isolation_level=None, uri=True)) as db:
                db.execute("PRAGMA synchronous = EXTRA")
                db.execute(begin)
                yield db
                db.execute("COMMIT")
        except sqlite3.OperationalError as error:
            raise ReconError(f"Cannot use {self.path}: {error}. Check its disk and its permissions.") from None
        except sqlite3.DatabaseError as error:
            raise ReconError(f"{self.path} is damaged: {error}. Restore the store from a backup.") from None


def load_shelves(db: sqlite3.Connection, shelves: Iterable[SegmentedTable]) -> None:
    by_name = {shelf.name: shelf for shelf in shelves}
    for name, size, checksum, shelf, *rest in db.execute("SELECT * FROM segments ORDER BY first"):
        by_name[shelf].segments.append(Segment(File(name, size, checksum), *rest))
    for name, size, checksum, shelf, *rest in db.execute("SELECT * FROM spans"):
        by_name[shelf].spans.append(IndexRun(File(name, size, checksum), *rest))


def save_shelves(db: sqlite3.Connection, shelves: Sequence[SegmentedTable]) -> None:
    def head(file: File, shelf: SegmentedTable) -> tuple[object, ...]:
        return file.name, file.size, file.checksum, shelf.name

    segments = [(*head(s.file, it), s.first, s.rows, s.live, s.retired) for it in shelves for s in it.segments]
    spans = [(*head(s.file, it), s.column, s.first, s.end, s.hasher) for it in shelves for s in it.spans]
    for table, rows in (("segments", segments), ("spans", spans)):
        stored = set(db.execute(f"SELECT * FROM {table}"))
        gone = {row[0] for row in stored} - {row[0] for row in rows}
        db.executemany(f"DELETE FROM {table} WHERE file = ?", [(name,) for name in gone])
        db.executemany(f"REPLACE INTO {table} VALUES (?, ?, ?, ?, ?, ?, ?, ?)", set(rows) - stored)
        if table == "segments":
            db.execute("DELETE FROM dropped WHERE at < ?", [time.time() - _KEEP_DROPPED_S])
            db.executemany("INSERT INTO dropped VALUES (?, ?)", [(name, time.time()) for name in gone])
